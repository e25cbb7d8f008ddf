"""The trials that a model-based rule remembers, and the design that it starts from."""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxhpo.algorithms.base import one_of, unscored
from jaxhpo.algorithms.cube import Cube
from jaxhpo.algorithms.draws import Draws
from jaxhpo.errors import whole_number

CAPACITY = 1024
"""The trials remembered, and the largest population of a model-based rule."""


class History(NamedTuple):
    """Fixed-size buffers, newest trial first, so that nothing recompiles as they fill."""

    positions: Array  # (rows, d)
    losses: Array  # (rows,): +inf for a failure, and for a row not yet filled.
    told: Array

    @classmethod
    def empty(cls, cube: Cube) -> "History":
        return cls(jnp.zeros((CAPACITY, cube.dimensions)), unscored(CAPACITY), jnp.int32(0))

    @property
    def filled(self) -> Array:
        return jnp.arange(len(self.losses)) < self.told

    def add(self, positions: Array, losses: Array) -> "History":
        positions = jnp.concatenate([positions, self.positions])
        joined = History(positions, jnp.concatenate([losses, self.losses]), self.told + len(losses))
        return joined.keep(CAPACITY)

    def keep(self, rows: int) -> "History":
        """Return `rows` trials: the best fill up to half of them, and the newest the rest."""
        ordinary = self.losses.argsort().argsort() >= rows // 2
        chosen = ordinary.argsort()[:rows].sort()
        return History(self.positions[chosen], self.losses[chosen], self.told)

    def digests(self, cube: Cube) -> Array:
        """Return the digests of the remembered configs, which a rule must not ask for again."""
        return jnp.where(self.filled, cube.digest(self.positions), 0)


def model_rows(budget: int, most: int) -> int:
    """Return how many trials to model. A small study should not pay for rows it never fills."""
    return min(most, max(64, 2 ** math.ceil(math.log2(budget))))


class Design:
    """The whole rounds that come before the model: at least `startup` trials, and one success."""

    def __init__(self, cube: Cube, population: int, startup: int, design: str) -> None:
        whole_number("The population of a model-based algorithm", population, most=CAPACITY)
        self._cube, self._population = cube, population
        self._latin = one_of("design", design, "latin", "uniform") == "latin"
        startup = whole_number("startup", startup, most=CAPACITY)
        self.size = population * math.ceil(startup / population)

    def strata(self, draws: Draws) -> Array:
        """Return, for a Latin hypercube, the slice of each axis that each trial falls in."""
        return draws.bits("strata", (self.size, self._cube.dimensions)).argsort(axis=0)

    def finished(self, history: History) -> Array:
        return (history.told >= self.size) & (history.losses.min() < jnp.inf)

    def ask(self, draws: Draws, strata: Array, history: History) -> Array:
        uniform = self._cube.start(draws, self._population)
        if not self._latin:
            return uniform
        rows = history.told + jnp.arange(self._population)
        latin = (strata[rows % self.size] + uniform) / self.size
        return jnp.where(history.told < self.size, latin, uniform)
