"""Local autonomous competitive harmony search."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxhpo.algorithms.base import (
    Algorithm,
    Rule,
    assemble,
    geometric,
    linear,
    number,
    one_of,
    pair,
)
from jaxhpo.algorithms.draws import Draws
from jaxhpo.algorithms.memory import Improviser, Memory
from jaxhpo.errors import whole_number
from jaxhpo.space import Space


class LachsState(NamedTuple):
    memory: Memory
    stalled: Array  # Harmonies since the best last improved.
    rivals: Array  # (population, sample): the rows that each slot will compete with.


def lachs(
    space: Space,
    *,
    population: int,
    budget: int,
    memory: int | None = None,
    hmcr: float = 0.8,
    par: tuple[float, float] = (0.1, 1.0),
    changes: tuple[float, float] | None = None,
    stall: tuple[int, int] = (5, 10),
    sample: int = 3,
    untuned: str = "memory",
) -> Algorithm:
    """Local autonomous competitive harmony search (Liu, Ouyang, Li, Zhang and Zhan, 2023).

    With probability hmcr * par, a harmony is a copy of a base row with some coordinates redrawn.
    Their number, `changes`, falls geometrically: by default from d - 1 to 1. The base is the best
    row; after stall[0] harmonies without a new best, the best of `sample` random rows; after
    stall[1], the worst of them. A harmony replaces the worst of a new sample if it is better.

    Any other harmony is a uniform point with `untuned="random"`, which is the paper's rule. With
    "memory", one that passed the `hmcr` test takes each coordinate from a random row.

    The paper's formulas were not available: reading its bandwidth as a number of coordinates, and
    the values of `stall` and `sample`, are our reconstruction.
    """
    band = Improviser(space, population, budget, memory)
    cube, most = band.cube, max(1, space.dimensions - 1)
    hmcr, par, waits = number("hmcr", hmcr, 0, 1), pair("par", par, 0, 1), pair("stall", stall)
    counts = pair("changes", (most, 1) if changes is None else changes, 1)
    samples = (population, min(whole_number("sample", sample), band.size))
    one_of("untuned", untuned, "memory", "random")

    def init(draws: Draws) -> LachsState:
        return LachsState(band.init(draws), jnp.int32(0), jnp.zeros(samples, jnp.int32))

    def base_rows(draws: Draws, state: LachsState) -> Array:
        losses, slots = state.memory.losses, jnp.arange(population)
        stalled = state.stalled + slots  # As if the earlier slots had failed.
        rows = draws.distinct("bases", samples, band.size)
        picks = jnp.where(stalled < waits[1], losses[rows].argmin(1), losses[rows].argmax(1))
        return jnp.where(stalled < waits[0], losses.argmin(), rows[slots, picks])

    def ask(draws: Draws, state: LachsState) -> tuple[Array, LachsState]:
        progress = band.progress(state.memory)
        base = state.memory.positions[base_rows(draws, state)]
        # A parameter with a single value has no other one, so it comes last.
        ranks = (draws.uniform("order", band.shape) + ~cube.free).argsort(1).argsort(1)
        changed = ranks < jnp.round(geometric(counts, progress)).clip(1, most)
        tuned = jnp.where(changed, cube.other(base, draws.uniform("redraw", band.shape)), base)
        recalled = draws.uniform("hmcr", (population, 1)) < hmcr
        tuning = draws.uniform("par", (population, 1)) < linear(par, progress)
        positions = jnp.where(tuning, tuned, band.recall(draws, state.memory))
        keep = recalled if untuned == "memory" else recalled & tuning
        rivals = draws.distinct("rivals", samples, band.size)
        return band.finish(draws, state.memory, positions, keep), state._replace(rivals=rivals)

    def compete(
        carry: tuple[Memory, Array], slot: tuple[Array, Array, Array]
    ) -> tuple[tuple[Memory, Array], None]:
        ((positions, losses, told), stalled), (position, loss, rivals) = carry, slot
        filling = told < band.size
        row = jnp.where(filling, told, rivals[losses[rivals].argmax()])
        stalled = jnp.where(filling | (loss < losses.min()), 0, stalled + 1)
        positions = positions.at[row].set(jnp.where(loss < losses[row], position, positions[row]))
        return (Memory(positions, losses.at[row].min(loss), told + 1), stalled), None

    def tell(state: LachsState, positions: Array, losses: Array) -> LachsState:
        start = (state.memory, state.stalled)
        (memory, stalled), _ = lax.scan(compete, start, (positions, losses, state.rivals))
        return LachsState(memory, stalled, state.rivals)

    return assemble("lachs", Rule(init, ask, tell), cube, population)
