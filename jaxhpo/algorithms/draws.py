"""Cheap random numbers for the rules.

On a CPU one call to `jax.random` costs more than a whole generation of a simple rule. So a rule
hashes a counter with its key instead, which fuses with the arithmetic around it, and gives the
same bits on every back end and under `vmap`.
"""

import math
import zlib

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

Shape = tuple[int, ...]


def mix(bits: Array) -> Array:
    """Scramble uint32 values one to one, with the finaliser of MurmurHash3."""
    bits = (bits ^ (bits >> 16)) * np.uint32(0x85EBCA6B)
    bits = (bits ^ (bits >> 13)) * np.uint32(0xC2B2AE35)
    return bits ^ (bits >> 16)


class Draws:
    """Independent streams from one key. The same name always gives the same numbers."""

    def __init__(self, key: Array) -> None:
        self._words = jax.random.key_data(key)

    def fold(self, index: Array | int) -> "Draws":
        """Return other streams, for step `index` of a loop."""
        salt = mix(jnp.asarray(index).astype(jnp.uint32) + np.uint32(1))
        return Draws(jax.random.wrap_key_data(self.bits("fold", (2,)) ^ salt, impl="threefry2x32"))

    def bits(self, name: str, shape: Shape) -> Array:
        counter = lax.iota(jnp.uint32, math.prod(shape)).reshape(shape)
        spread = counter * np.uint32(0x9E3779B9) + np.uint32(zlib.crc32(name.encode()))
        return mix(mix(spread ^ self._words[0]) + self._words[-1])

    def uniform(self, name: str, shape: Shape) -> Array:
        """Return draws from [0, 1)."""
        return (self.bits(name, shape) >> 8).astype(jnp.int32).astype(float) * 2.0**-24

    def signed(self, name: str, shape: Shape) -> Array:
        """Return draws from (-1, 1), never zero."""
        return 2 * self.uniform(name, shape) - (1 - 2.0**-24)

    def normal(self, name: str, shape: Shape) -> Array:
        """Return standard normal draws, never zero or infinite."""
        return math.sqrt(2) * lax.erf_inv(self.signed(name, shape))

    def truncated(
        self, name: str, mean: Array, scale: Array | float, low: float, high: float
    ) -> Array:
        """Return normal draws within [low, high], in the shape of `mean`."""
        start, end = (lax.erf((edge - mean) / (math.sqrt(2) * scale)) for edge in (low, high))
        within = start + (end - start) * self.uniform(name, mean.shape)
        return (mean + math.sqrt(2) * scale * lax.erf_inv(within)).clip(low, high)

    def below(self, name: str, shape: Shape, limit: Array | np.ndarray | int) -> Array:
        """Return whole numbers from 0 to `limit` - 1."""
        return (self.uniform(name, shape) * limit).astype(jnp.int32)

    def permutation(self, name: str, size: int) -> Array:
        return jnp.argsort(self.bits(name, (size,)))

    def distinct(self, name: str, shape: tuple[int, int], limit: int) -> Array:
        """Return rows of whole numbers below `limit`, each drawn without replacement."""
        columns = np.arange(shape[1])
        picks = self.below(name, shape, limit - columns)
        # Pick k counts among the numbers that the earlier picks left, so it steps over those.
        for column in reversed(range(shape[1] - 1)):
            picks += (columns > column) & (picks >= picks[:, column, None])
        return picks
