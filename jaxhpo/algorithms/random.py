"""Random search."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxhpo.algorithms.base import Algorithm, Rule, assemble, prepare
from jaxhpo.algorithms.draws import Draws
from jaxhpo.space import Space


class RandomState(NamedTuple):
    rounds: Array


def random(space: Space, *, population: int, budget: int) -> Algorithm:
    """Independent uniform draws. A study replaces any that repeat a config."""
    cube = prepare(space, population, budget)

    def init(draws: Draws) -> RandomState:
        return RandomState(jnp.int32(0))

    def ask(draws: Draws, state: RandomState) -> tuple[Array, RandomState]:
        return cube.start(draws, population), state

    def tell(state: RandomState, positions: Array, losses: Array) -> RandomState:
        return RandomState(state.rounds + 1)

    return assemble("random", Rule(init, ask, tell), cube, population, distinct=True)
