"""Differential evolution."""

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
from jaxhpo.space import Space


class DeState(NamedTuple):
    members: Array  # (members, d)
    losses: Array  # (members,)


def de(
    space: Space, *, population: int, budget: int, weight: float = 0.5, crossover: float = 0.9
) -> Algorithm:
    """Differential evolution, rand/1/bin (Storn and Price, 1997).

    Three other members give a mutant, a + weight * (b - c). A member takes one of its
    coordinates, and each other one with probability `crossover`, and keeps the result if it is
    no worse.
    """
    cube = prepare(space, population, budget)
    weight, crossover = number("weight", weight), number("crossover", crossover, 0, 1)
    size = generation_size(population)
    shape = (size, cube.dimensions)

    def init(draws: Draws) -> DeState:
        return DeState(jnp.zeros(shape), unscored(size))

    def ask(draws: Draws, state: DeState) -> tuple[Array, DeState]:
        others = draws.distinct("others", (size, 3), size - 1)
        others += others >= jnp.arange(size)[:, None]
        a, b, c = state.members[others.T]
        forced = draws.below("forced", (size, 1), cube.dimensions) == jnp.arange(cube.dimensions)
        crossed = forced | (draws.uniform("crossover", shape) < crossover)
        positions = jnp.where(crossed, a + weight * (b - c), state.members)
        return jnp.where(state.losses.min() < jnp.inf, positions, cube.start(draws, size)), state

    def tell(state: DeState, positions: Array, losses: Array) -> DeState:
        members = jnp.where((losses <= state.losses)[:, None], positions, state.members)
        return DeState(members, jnp.minimum(losses, state.losses))

    rule = in_rounds(Rule(init, ask, tell), cube, population, size)
    return assemble("de", rule, cube, population)
