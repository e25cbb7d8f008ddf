"""Keeping XLA from fusing what is cheaper apart."""

from typing import Any

import jax.numpy as jnp
from jax import lax


def stored(values: Any, platform: str) -> Any:
    """Make a CPU compute `values` once, and not again inside each kernel that uses them.

    Older versions of XLA fuse across a barrier, but none across a loop, even one that never runs.
    """
    if platform != "cpu":
        return values
    never = lax.optimization_barrier(jnp.zeros((), bool))
    return lax.while_loop(lambda _: never, lax.optimization_barrier, values)
