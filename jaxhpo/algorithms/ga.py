"""A genetic algorithm."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxhpo.algorithms.base import (
    Algorithm,
    Rule,
    assemble,
    generation_size,
    in_rounds,
    number,
    prepare,
    unscored,
)
from jaxhpo.algorithms.draws import Draws
from jaxhpo.errors import whole_number
from jaxhpo.space import Space


class GaState(NamedTuple):
    members: Array  # (members, d)
    losses: Array  # (members,)


def ga(
    space: Space,
    *,
    population: int,
    budget: int,
    tournament: int = 2,
    crossover: float = 0.9,
    mutation: float | None = None,
    elite: int = 1,
) -> Algorithm:
    """A generational genetic algorithm.

    Each parent is the best of `tournament` random members. With probability `crossover` a child
    takes each gene from either parent, and otherwise copies the first. Each gene is then redrawn
    with probability `mutation`: by default 1 / d, and at most a half. The `elite` best parents
    take the places of the worst children, without being evaluated again.
    """
    cube = prepare(space, population, budget)
    size = generation_size(population)
    shape = (size, cube.dimensions)
    tournament = whole_number("tournament", tournament, most=size)
    elite = whole_number("elite", elite, least=0, most=size - 1)
    crossover = number("crossover", crossover, 0, 1)
    default = 1 / max(2, int(cube.free.sum()))
    rate = number("mutation", default if mutation is None else mutation, 0, 1)

    def init(draws: Draws) -> GaState:
        return GaState(jnp.zeros(shape), unscored(size))

    def ask(draws: Draws, state: GaState) -> tuple[Array, GaState]:
        def parents(name: str) -> Array:
            rows = draws.below(name, (size, tournament), size)
            return state.members[rows[jnp.arange(size), state.losses[rows].argmin(1)]]

        crossed = draws.uniform("crossover", (size, 1)) < crossover
        swapped = crossed & (draws.uniform("swap", shape) < 0.5)
        children = jnp.where(swapped, parents("father"), parents("mother"))
        mutated = (draws.uniform("mutation", shape) < rate) | (state.losses.min() == jnp.inf)
        return jnp.where(mutated, cube.start(draws, size), children), state

    def tell(state: GaState, positions: Array, losses: Array) -> GaState:
        if not elite:
            return GaState(positions, losses)
        best, worst = state.losses.argsort()[:elite], losses.argsort()[-elite:]
        kept = state.losses[best] < jnp.inf
        survivors = jnp.where(kept[:, None], state.members[best], positions[worst])
        return GaState(
            positions.at[worst].set(survivors),
            losses.at[worst].set(jnp.where(kept, state.losses[best], losses[worst])),
        )

    rule = in_rounds(Rule(init, ask, tell), cube, population, size)
    return assemble("ga", rule, cube, population)
