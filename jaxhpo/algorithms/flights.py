"""The Lévy flights that both cuckoo searches make."""

import math

import jax.numpy as jnp
from jax import Array

from jaxhpo.algorithms.base import number, one_of
from jaxhpo.algorithms.cube import Cube
from jaxhpo.algorithms.draws import Draws


class Flights:
    """Flights of the "paper" variant, or of the "repaired" one, which can move an integer."""

    def __init__(self, cube: Cube, variant: str, alpha: float | None, beta: float) -> None:
        self._cube = cube
        self._repaired = one_of("variant", variant, "repaired", "paper") == "repaired"
        default = 1.0 if self._repaired else 0.01
        self.alpha = number("alpha", default if alpha is None else alpha)
        self._beta = beta = number("beta", beta, 0.3, 1.99)
        above = math.gamma(1 + beta) * math.sin(math.pi * beta / 2)
        below = math.gamma((1 + beta) / 2) * beta * 2 ** ((beta - 1) / 2)
        self._sigma = (above / below) ** (1 / beta)

    def levy(self, draws: Draws, name: str, shape: tuple[int, ...]) -> Array:
        """Return Mantegna's steps, sigma * N / |N'| ** (1 / beta)."""
        divisor = jnp.log(abs(draws.normal(f"{name} divisor", shape)))
        return self._sigma * draws.normal(name, shape) * jnp.exp(divisor * (-1 / self._beta))

    def fly(self, draws: Draws, nests: Array, best: Array, alpha: Array | float) -> Array:
        """Return a step of alpha * L * (x - best) * N from each nest, or if repaired the best."""
        cube, noise = self._cube, draws.normal("noise", nests.shape)
        steps = alpha * self.levy(draws, "flight", nests.shape) * (nests - best) * noise
        moved = ((best if self._repaired else nests) + steps).clip(0, 1)
        if not (self._repaired and cube.discrete.any()):
            return moved
        # One random coordinate, if it is discrete and stayed in its cell, goes to the next one.
        chosen = draws.below("nudge", (len(nests), 1), cube.dimensions)
        index = cube.index(nests)
        stuck = (chosen == jnp.arange(cube.dimensions)) & (cube.index(moved) == index)
        up = (index == 0) | ((noise > 0) & (index < cube.sizes - 1))
        return jnp.where(stuck, cube.shift(nests, jnp.where(up, 1, -1), moved), moved)
