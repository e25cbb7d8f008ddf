"""Cuckoo search for mixed integer and continuous parameters."""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxhpo.algorithms.base import (
    Algorithm,
    Best,
    Rule,
    assemble,
    generation_size,
    geometric,
    in_rounds,
    number,
    one_of,
    pair,
    prepare,
    unscored,
)
from jaxhpo.algorithms.draws import Draws
from jaxhpo.algorithms.flights import Flights
from jaxhpo.space import Space


class ImprovedCuckooState(NamedTuple):
    nests: Array  # (nests, d)
    losses: Array  # (nests,)
    best: Best  # Kept apart, since the best nest can be abandoned.
    abandoned: Array  # (nests,): which must accept the move that was asked for.
    chaos: Array  # (nests, d)
    generations: Array


def improved_cuckoo(
    space: Space,
    *,
    population: int,
    budget: int,
    variant: str = "repaired",
    mode: str = "fused",
    alpha: float | None = None,
    beta: float = 1.5,
    pa: float = 0.25,
    jump: float = 0.1,
    adaptive: bool = False,
    alphas: tuple[float, float] = (1.0, 0.01),
    chaotic: bool = False,
    radius: float = 0.5,
) -> Algorithm:
    """Improved mixed-variable cuckoo search (Wuhan Univ. J. Nat. Sci. 30(2), 2025, Algorithm 1).

    A nest makes the flight of `cuckoo`, and keeps it if it is strictly better. With probability
    `pa` a whole nest is abandoned: it goes to x + jump * Levy(beta), for better or worse. Discrete
    coordinates are rounded after every move. `variant` is as for `cuckoo`.

    With `mode="literal"`, flights and abandonment take a round each, as in the paper's listing;
    nests that stay are asked for again. With "fused", each nest makes one of the two moves in a
    single round, which gives the number of evaluations that the paper states.

    `adaptive` lets alpha fall geometrically over `alphas`. `chaotic` sends an abandoned nest to
    best + radius * (1 - t / T) * (2 z - 1), where z follows the logistic map. The paper only
    names these two ideas: their formulas are ours, as are "fused", `pa` and `jump`.
    """
    cube = prepare(space, population, budget)
    flights, alphas = Flights(cube, variant, alpha, beta), pair("alphas", alphas, 1e-30)
    pa, jump, radius = number("pa", pa, 0, 1), number("jump", jump), number("radius", radius)
    phases = 1 if one_of("mode", mode, "fused", "literal") == "fused" else 2
    size = generation_size(population)
    shape = (size, cube.dimensions)
    iterations = float(max(1, math.ceil((budget - size) / (phases * size))))

    def init(draws: Draws) -> ImprovedCuckooState:
        nobody, chaos = jnp.zeros(size, bool), draws.uniform("chaos", shape)
        return ImprovedCuckooState(
            jnp.zeros(shape), unscored(size), Best.nothing(cube), nobody, chaos, jnp.int32(0)
        )

    def ask(draws: Draws, state: ImprovedCuckooState) -> tuple[Array, ImprovedCuckooState]:
        t, phase = jnp.divmod(state.generations - 1, phases)
        flying, abandoning = phase == 0, phase == phases - 1
        progress = (t / iterations).clip(0, 1)
        scale = geometric(alphas, progress) if adaptive else flights.alpha
        flown = flights.fly(draws, state.nests, state.best.position, scale)
        chaos = state.chaos
        if chaotic:
            chaos = jnp.where(abandoning & (t >= 0), _logistic(draws, chaos), chaos)
            fled = state.best.position + radius * (1 - progress) * (2 * chaos - 1)
        else:
            fled = state.nests + jump * flights.levy(draws, "jump", shape)
        abandoned = (abandoning & (draws.uniform("pa", (size,)) < pa)) | ~state.best.found
        positions = jnp.where(abandoned[:, None], fled, jnp.where(flying, flown, state.nests))
        positions = jnp.where(state.best.found, positions, cube.start(draws, size))
        return cube.snap(positions), state._replace(abandoned=abandoned, chaos=chaos)

    def tell(state: ImprovedCuckooState, positions: Array, losses: Array) -> ImprovedCuckooState:
        accepted = state.abandoned | (losses < state.losses)
        return state._replace(
            nests=jnp.where(accepted[:, None], positions, state.nests),
            losses=jnp.where(accepted, losses, state.losses),
            best=state.best.update(positions, losses),
            generations=state.generations + 1,
        )

    rule = in_rounds(Rule(init, ask, tell), cube, population, size)
    return assemble("improved_cuckoo", rule, cube, population)


def _logistic(draws: Draws, chaos: Array) -> Array:
    chaos = 4 * chaos * (1 - chaos)
    stuck = (chaos < 1e-6) | (abs(chaos - 0.75) < 1e-6) | (chaos > 1 - 1e-6)
    return jnp.where(stuck, draws.uniform("chaos", chaos.shape), chaos)
