"""The harmony memory, which the five harmony searches share."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxhpo.algorithms.base import prepare, unscored
from jaxhpo.algorithms.draws import Draws
from jaxhpo.errors import whole_number
from jaxhpo.space import Space

MAX_MEMORY = 1024


class Memory(NamedTuple):
    positions: Array  # (memory, d)
    losses: Array  # (memory,)
    told: Array  # Evaluations so far, the ones that filled the memory included.


class Improviser:
    """Builds a round of harmonies from one frozen memory. With rounds of one, it is sequential."""

    def __init__(self, space: Space, population: int, budget: int, memory: int | None) -> None:
        self.cube = prepare(space, population, budget)
        self.population = population
        self.shape = (population, space.dimensions)
        default = min(max(population, 5), MAX_MEMORY)
        self.size = whole_number("memory", default if memory is None else memory, most=MAX_MEMORY)
        self._improvisations = float(max(budget - self.size, 1))

    def init(self, draws: Draws) -> Memory:
        # Failures never enter the memory, so these points stay until good ones are found.
        positions = draws.uniform("placeholders", (self.size, self.cube.dimensions))
        return Memory(positions, unscored(self.size), jnp.int32(0))

    def progress(self, memory: Memory) -> Array:
        """Return t / T for each slot, as a column. The first improvisation is t = 1."""
        t = memory.told - self.size + 1 + jnp.arange(self.population)
        return (t / self._improvisations)[:, None]

    def recall(self, draws: Draws, memory: Memory) -> Array:
        """Return harmonies that take each coordinate from a random row of the memory."""
        rows = draws.below("row", self.shape, self.size)
        return jnp.take_along_axis(memory.positions, rows, axis=0, mode="promise_in_bounds")

    def adjust(self, draws: Draws, positions: Array, bandwidth: Array | float) -> Array:
        """Return `positions` moved by up to `bandwidth`, a discrete one by at least one value."""
        step = bandwidth * draws.signed("pitch", self.shape)
        cells = jnp.sign(step) * jnp.maximum(1, jnp.round(abs(step) * (self.cube.sizes - 1)))
        return self.cube.shift(positions, cells, positions + step)

    def finish(self, draws: Draws, memory: Memory, positions: Array, keep: Array) -> Array:
        """Return `positions` where `keep` holds and the memory is ready, else uniform draws."""
        ready = (memory.told >= self.size) & (memory.losses.min() < jnp.inf)
        return jnp.where(keep & ready, positions, self.cube.start(draws, self.population))

    def keep_best(self, memory: Memory, positions: Array, losses: Array) -> Memory:
        """Replace the worst row by each strictly better harmony. The result is sorted by loss."""
        losses = jnp.concatenate([memory.losses, losses])
        best = jnp.argsort(losses, stable=True)[: self.size]
        positions = jnp.concatenate([memory.positions, positions])
        return Memory(positions[best], losses[best], memory.told + self.population)
