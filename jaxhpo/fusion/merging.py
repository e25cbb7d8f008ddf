"""Merging: what all traces agree on stays static, and the rest becomes lane values."""

import weakref
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax import lax

from jaxhpo.errors import InputError, unknown
from jaxhpo.fusion import links
from jaxhpo.fusion.fingerprints import Constant, dtype_name, host_data
from jaxhpo.fusion.interpreter import Interpreter
from jaxhpo.fusion.padded import Size, fit, is_key
from jaxhpo.fusion.program import Program, Slots
from jaxhpo.fusion.tracing import Trace, Wiring, difference

_PLATFORMS = ("cpu", "gpu", "tpu")
# Constants with more elements are arguments: XLA would copy them into each program, and fold them.
_LARGEST_EMBEDDED = 1024


class _Sizes:
    """Sorts slots into static ones, and classes that are equal in every trace."""

    def __init__(self, traces: Sequence[Trace], padded: np.ndarray) -> None:
        table = np.stack([trace.sizes for trace in traces], axis=1)
        varies = (table != table[:, :1]).any(axis=1)
        first: dict[bytes, int] = {}
        self._leader = np.arange(len(table))
        for slot in np.flatnonzero(varies).tolist():
            self._leader[slot] = first.setdefault(table[slot].tobytes(), slot)
        most = np.zeros(len(table), np.int64)
        np.maximum.at(most, self._leader, padded)
        self.padded = np.where(varies, most[self._leader], table[:, 0])
        self._least = np.where(varies, 0, self.padded)
        self._lane_slots = np.array([s for s in first.values() if self.padded[s]], np.int64)

    def accepts(self, sizes: np.ndarray) -> bool:
        within = (self._least <= sizes) & (sizes <= self.padded)
        return bool((within & (sizes == sizes[self._leader])).all())

    def values(self, sizes: np.ndarray) -> np.ndarray:
        return sizes[self._lane_slots].astype(np.int32)

    def read(self, values: Any) -> list[Size]:
        """Return the size in each slot, for a lane with these values."""
        padded, lanes = self.padded.tolist(), {}
        for index, slot in enumerate(self._lane_slots.tolist()):
            true = lax.index_in_dim(values, index, keepdims=False)
            lanes[slot] = Size(padded[slot], true, lax.lt(lax.iota(np.int32, padded[slot]), true))
        static = {size: Size(size, size) for size in set(padded)}
        return [lanes.get(slot) or static[padded[slot]] for slot in self._leader.tolist()]


class _Routes:
    """Finds the routes of each edge. Where an edge needs several, a lane value picks one."""

    def __init__(self, traces: Sequence[Trace]) -> None:
        wirings = {trace.wiring for trace in traces}
        self._seen = [set(edge) for edge in zip(*(one.links for one in wirings), strict=True)]
        self.routes = [links.routes(edge) for edge in self._seen]
        self.forks = [edge for edge, routes in enumerate(self.routes) if len(routes) > 1]
        self._choices: weakref.WeakKeyDictionary[Wiring, Any] = weakref.WeakKeyDictionary()

    def choices(self, wiring: Wiring) -> np.ndarray | None:
        """Return the route to take at each fork, or None if some link has no route."""
        if wiring not in self._choices:
            served = all(
                link in seen or self._choice(edge, link) is not None
                for edge, (link, seen) in enumerate(zip(wiring.links, self._seen, strict=True))
            )
            chosen = [self._choice(edge, wiring.links[edge]) for edge in self.forks]
            self._choices[wiring] = np.array(chosen, np.int32) if served else None
        return self._choices[wiring]

    def _choice(self, edge: int, link: links.Link) -> int | None:
        routes = self.routes[edge]
        return next((i for i, route in enumerate(routes) if links.serves(route, link)), None)


class _Scalars:
    """Compares scalar constants by their bits, so that -0.0 is not 0.0 and NaN is NaN."""

    def __init__(self, traces: Sequence[Trace], program: Program) -> None:
        self._first = traces[0].scalars
        differs = (np.stack([trace.scalars for trace in traces]) != self._first).any(axis=0)
        self._fixed = np.ones(len(self._first), bool)
        self._static: dict[int, np.ndarray] = {}
        self._lanes: dict[np.dtype, list[int]] = {}
        positions: dict[np.dtype, list[int]] = {}
        end = 0
        for variable in program.scalars:
            dtype = program.variables[variable].dtype
            start, end = end, end + dtype.itemsize
            if differs[start:end].any():
                self._fixed[start:end] = False
                self._lanes.setdefault(dtype, []).append(variable)
                positions.setdefault(dtype, []).extend(range(start, end))
            else:
                self._static[variable] = self._first[start:end].copy().view(dtype).reshape(())
        self._positions = {dtype: np.array(where) for dtype, where in positions.items()}

    def accepts(self, scalars: np.ndarray) -> bool:
        return not ((scalars != self._first) & self._fixed).any()

    def values(self, scalars: np.ndarray) -> dict[str, np.ndarray]:
        return {dtype_name(d): scalars[where].view(d) for d, where in self._positions.items()}

    def read(self, values: dict[str, Any]) -> dict[int, Any]:
        """Return the scalar in each variable, for a lane with these values."""
        return self._static | {
            variable: lax.index_in_dim(values[dtype_name(dtype)], index, keepdims=False)
            for dtype, variables in self._lanes.items()
            for index, variable in enumerate(variables)
        }


class _Arrays:
    """Array constants: embedded or shared if all traces agree on them, else lane values."""

    def __init__(self, traces: Sequence[Trace], program: Program, padded: np.ndarray) -> None:
        self._variables = program.arrays
        self._first = traces[0].arrays
        self._shapes = [tuple(padded[program.variables[v].shape].tolist()) for v in program.arrays]
        # One array that is used in several places is passed once.
        first: dict[tuple[Any, ...], int] = {}
        columns = list(zip(*(trace.arrays for trace in traces), strict=True))
        self._leader = [
            first.setdefault((column, self._shapes[use]), use) for use, column in enumerate(columns)
        ]
        self._lanes = [use for use in first.values() if len(set(columns[use])) > 1]
        self._fixed = [use for use in first.values() if use not in self._lanes]
        self._shared = [u for u in self._fixed if self._first[u].value.size > _LARGEST_EMBEDDED]
        self.shared = [self._first[use].value for use in self._shared]

    def accepts(self, arrays: Sequence[Constant]) -> bool:
        return all(arrays[use] is self._first[use] for use in self._fixed) and all(
            array is arrays[leader] for array, leader in zip(arrays, self._leader, strict=True)
        )

    def values(self, arrays: Sequence[Constant]) -> list[np.ndarray]:
        found = [(host_data(arrays[use].value), self._shapes[use]) for use in self._lanes]
        return [fit(data, (*shape, *data.shape[len(shape) :])) for data, shape in found]

    def read(self, shared: Sequence[Any], values: Sequence[Any]) -> dict[int, Any]:
        """Return the array in each variable, for a lane with these values."""
        arrays = {use: self._first[use].value for use in self._fixed}
        arrays.update(zip(self._shared, shared, strict=True))
        for use, data in zip(self._lanes, values, strict=True):
            like = self._first[use].value
            impl = jax.random.key_impl(like) if is_key(like.dtype) else None
            arrays[use] = data if impl is None else jax.random.wrap_key_data(data, impl=impl)
        return {v: arrays[leader] for v, leader in zip(self._variables, self._leader, strict=True)}


class Merged:
    """One padded program that computes, for one lane, any trace that it accepts.

    Attributes:
        inputs: The padded shape of each flat input.
        outputs: The padded shape of each flat output.
        shared: The large constants that all lanes have in common.
    """

    def __init__(self, traces: Sequence[Trace], sizes: np.ndarray, platform: str) -> None:
        self._key, self._program, self._platform = traces[0].key, traces[0].program, platform
        self._sizes = _Sizes(traces, sizes)
        self._routes = _Routes(traces)
        self._scalars = _Scalars(traces, self._program)
        self._arrays = _Arrays(traces, self._program, self._sizes.padded)
        self.shared = self._arrays.shared
        main, variables = self._program.main, self._program.variables
        self.inputs = [self._struct(v, variables[v].shape) for v in main.inputs]
        self.outputs = [self._struct(edge.variable, edge.shape) for edge in main.outputs]

    def _struct(self, variable: int, shape: Slots) -> jax.ShapeDtypeStruct:
        dtype = self._program.variables[variable].dtype
        return jax.ShapeDtypeStruct(self._sizes.padded[shape.start : shape.stop].tolist(), dtype)

    def accepts(self, trace: Trace) -> bool:
        """Say whether this program can compute `trace`, which it need not have seen."""
        return (
            trace.key == self._key
            and self._sizes.accepts(trace.sizes)
            and self._scalars.accepts(trace.scalars)
            and self._arrays.accepts(trace.arrays)
            and self._routes.choices(trace.wiring) is not None
        )

    def values(self, trace: Trace) -> dict[str, Any]:
        """Return the lane values that make this program compute `trace`."""
        if not self.accepts(trace):
            raise InputError("This merged program does not accept the trace.")
        sizes, choices = self._sizes.values(trace.sizes), self._routes.choices(trace.wiring)
        return {
            "sizes": sizes if len(sizes) else None,
            "routes": choices if self._routes.forks else None,
            "scalars": self._scalars.values(trace.scalars),
            "arrays": self._arrays.values(trace.arrays),
        }

    def __call__(self, shared: Sequence[Any], values: dict[str, Any], *inputs: Any) -> list[Any]:
        """Compute one lane. The padding of inputs and outputs is garbage."""
        given, wanted = ([np.shape(x) for x in arrays] for arrays in (inputs, self.inputs))
        if given != wanted:
            raise InputError(f"The merged program takes inputs of shapes {wanted}, not {given}.")
        interpreter = Interpreter(
            self._program,
            sizes=self._sizes.read(values["sizes"]),
            routes=self._routes.routes,
            choices={edge: values["routes"][i] for i, edge in enumerate(self._routes.forks)},
            constants=self._scalars.read(values["scalars"])
            | self._arrays.read(shared, values["arrays"]),
            platform=self._platform,
        )
        return interpreter.run(self._program.main, inputs)


def merge(traces: Sequence[Trace], sizes: np.ndarray, *, platform: str | None = None) -> Merged:
    """Merge traces of one key into one program.

    Args:
        traces: They show which sizes and constants vary. Some may be too large for `sizes`.
        sizes: The padded size of each slot. Slots on which all traces agree are not padded.
        platform: "cpu", "gpu" or "tpu"; by default, JAX's default back end.
    """
    platform = platform or jax.default_backend()
    if platform not in _PLATFORMS:
        raise unknown("platform", platform, _PLATFORMS)
    if not traces:
        raise InputError("There are no traces to merge.")
    for other in traces:
        if other.key != traces[0].key:
            raise InputError(f"These traces differ in {difference(traces[0], other)}.")
    if np.shape(sizes) != traces[0].sizes.shape:
        raise InputError(f"sizes must have shape {traces[0].sizes.shape}, not {np.shape(sizes)}.")
    return Merged(traces, np.asarray(sizes, np.int64), platform)
