"""Traces: one function at one candidate's true shapes."""

import copy
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax.interpreters import partial_eval

from jaxhpo.fusion.cost import Cost, channels, cost
from jaxhpo.fusion.fingerprints import digest
from jaxhpo.fusion.flatten import Flattened
from jaxhpo.fusion.links import Link
from jaxhpo.fusion.program import Program


@dataclass(frozen=True, eq=False)
class Wiring:
    """The link of every edge. Traces differ in it only by sizes of 1, so most share one."""

    links: tuple[Link, ...]


# Held weakly, so that a structure lives exactly as long as the traces that use it.
_programs: weakref.WeakValueDictionary[bytes, Program] = weakref.WeakValueDictionary()
_wirings: weakref.WeakValueDictionary[bytes, Wiring] = weakref.WeakValueDictionary()

_SHAPES_BETWEEN_CLEARINGS = 1000
_shapes_seen: set[int] = set()


class Trace:
    """A traced function: a shared program, with this candidate's sizes and constants.

    Attributes:
        key: Traces with equal keys can be merged.
        identity: Traces with equal identities compute the same function.
        sizes: The value of each slot, aligned among the traces of one key.
    """

    __slots__ = ("_tree", "arrays", "identity", "key", "program", "scalars", "sizes", "wiring")

    def __init__(self, flat: Flattened, tree: Any) -> None:
        self.key = flat.key.hex()
        self.identity = flat.identity().hex()
        self.program = _programs.get(flat.key) or _programs.setdefault(flat.key, flat.program())
        self.wiring = _wirings.setdefault(flat.wiring, Wiring(tuple(flat.links)))
        self.sizes = np.array(flat.sizes, np.int64)
        self.sizes.flags.writeable = False
        self.scalars = np.frombuffer(b"".join(flat.scalars), np.uint8)
        self.arrays = tuple(flat.arrays)
        self._tree = tree

    @property
    def outputs(self) -> Any:
        """The function's results, as a pytree of `ShapeDtypeStruct` with their true shapes."""
        variables, sizes = self.program.variables, self.sizes.tolist()
        return self._tree.unflatten(
            jax.ShapeDtypeStruct([sizes[slot] for slot in shape], variables[variable].dtype)
            for variable, _, shape in self.program.main.outputs
        )

    @property
    def channels(self) -> np.ndarray:
        """Marks the `sizes` that are the output channels of convolutions."""
        return np.isin(np.arange(len(self.sizes)), channels(self.program))

    def cost(self, sizes: np.ndarray) -> Cost:
        """Estimate one call at each of the padded size vectors `sizes`, of shape (..., slots)."""
        return cost(self.program, sizes)

    def resized(self, sizes: np.ndarray) -> "Trace":
        """Return the same operations and constants at other sizes, which must fit together."""
        other = copy.copy(self)
        other.sizes, other.identity = sizes, digest(self.identity.encode(), sizes).hex()
        return other


def trace(fn: Callable[..., Any], *args: Any) -> Trace:
    """Trace `fn` on `args`: pytrees of arrays or of `ShapeDtypeStruct`, with true shapes."""
    # JAX caches by function, and would miss a change in what `fn` closes over.
    closed, outputs = jax.make_jaxpr(lambda *args: fn(*args), return_shape=True)(*args)
    jaxpr, _ = partial_eval.dce_jaxpr(closed.jaxpr, [True] * len(closed.out_avals), True)
    result = Trace(Flattened(jaxpr, closed.consts), jax.tree.structure(outputs))
    _limit_jax_caches(result)
    return result


def _limit_jax_caches(trace: Trace) -> None:
    """Clear JAX's caches now and then: it keeps each `jnp` function at every shape, for ever.

    That is about 0.4 MB for each small network. Programs compiled ahead of time are not affected.
    """
    _shapes_seen.add(hash(trace.sizes.tobytes()))
    if len(_shapes_seen) >= _SHAPES_BETWEEN_CLEARINGS:
        _shapes_seen.clear()
        jax.clear_caches()


def difference(a: Trace, b: Trace) -> str:
    """Say in a few words why two traces have different keys; "" if they do not."""
    pairs = list(zip(a.program.lines, b.program.lines, strict=False))
    # Another primitive often shows first as another input or constant, which would say less.
    steps = [[name for name, _ in t.program.lines if name != "a constant"] for t in (a, b)]
    for first, second in zip(*steps, strict=False):
        if first != second:
            return f"{first} against {second}"
    return next((first[0] for first, second in pairs if first != second), "")
