"""Padded arrays, whose true data sits in the leading corner, and the moves that rules make."""

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax


@dataclass(frozen=True, eq=False)
class Size:
    """A length or an offset: `true` in this lane, and at most `padded` in any.

    Sizes that are equal in every lane are one object. `inside` marks the true positions.
    """

    padded: int
    true: Any
    inside: Any = None

    @property
    def varies(self) -> bool:
        return self.inside is not None

    @property
    def is_one(self) -> bool:
        return self.padded == 1 and not self.varies


Sizes = tuple[Size, ...]


def padded_shape(sizes: Iterable[Size]) -> tuple[int, ...]:
    return tuple(size.padded for size in sizes)


def is_key(dtype: Any) -> bool:
    return not isinstance(dtype, np.dtype) and jax.dtypes.issubdtype(dtype, jax.dtypes.prng_key)


def on_data(move: Callable[[Any], Any], array: Any) -> Any:
    """Apply a `move` of leading axes to an array, or to the raw data of random keys."""
    if not is_key(array.dtype):
        return move(array)
    data = move(jax.random.key_data(array))
    return jax.random.wrap_key_data(data, impl=jax.random.key_impl(array))


def fit(array: Any, shape: Sequence[int]) -> Any:
    """Crop or zero-pad the leading corner of `array` to `shape`. NumPy arrays stay on the host."""
    if array.shape == tuple(shape):
        return array
    if isinstance(array, np.ndarray):
        corner = tuple(slice(min(pair)) for pair in zip(array.shape, shape, strict=True))
        result = np.zeros(shape, array.dtype)
        result[corner] = array[corner]
        return result
    edges = {axis: (0, n - array.shape[axis], 0) for axis, n in enumerate(shape)}
    return on_data(lambda data: pad(data, edges), array)


def pad(array: Any, edges: dict[int, tuple[int, int, int]], fill: Any = 0) -> Any:
    """Pad (low, high, interior) along some axes; negative edges crop."""
    config = [edges.get(axis, (0, 0, 0)) for axis in range(array.ndim)]
    if not any(map(any, config)):
        return array
    if all(low <= 0 and high <= 0 and not interior for low, high, interior in config):
        limits = [n + high for n, (_, high, _) in zip(array.shape, config, strict=True)]
        if all(-low <= limit for (low, _, _), limit in zip(config, limits, strict=True)):
            return lax.slice(array, [-low for low, _, _ in config], limits)
    return lax.pad(array, _scalar(fill, array.dtype), config)


def _scalar(fill: Any, dtype: Any) -> Any:
    return fill if isinstance(fill, jax.Array) else np.asarray(fill, dtype)


def fit_axis(array: Any, axis: int, length: int) -> Any:
    """Crop or zero-pad the end of one axis."""
    return on_data(lambda data: pad(data, {axis: (0, length - data.shape[axis], 0)}), array)


def window(
    array: Any, axis: int, start: Any, bounds: tuple[int, int], length: int, fill: Any = 0
) -> Any:
    """Return `length` positions from `start`, which lies within `bounds`; `fill` lies outside."""
    least, most = (start, start) if isinstance(start, int) else bounds

    def move(data: Any) -> Any:
        # With room for every start, `dynamic_slice` never clamps.
        data = pad(data, {axis: (-least, most + length - data.shape[axis], 0)}, fill)
        if least == most:
            return data
        offset = start - least if least else start
        return lax.dynamic_slice_in_dim(data, offset, length, axis, allow_negative_indices=False)

    return on_data(move, array)


def keep(array: Any, masks: dict[int, Any], fill: Any) -> Any:
    """Replace with `fill` every element that the mask of one of its axes leaves out."""
    if not masks:
        return array
    # Counting compiles faster than `and`, for which LLVM copies a loop for each outer mask.
    counts = [
        lax.broadcast_in_dim(lax.convert_element_type(mask, np.int32), array.shape, (axis,))
        for axis, mask in masks.items()
    ]
    inside = lax.eq(functools.reduce(lax.add, counts), np.int32(len(masks)))
    return lax.select(inside, array, lax.broadcast(_scalar(fill, array.dtype), array.shape))


def true_positions(sizes: Sequence[Size], dtype: Any = np.int32) -> Any:
    """Return, for each padded element, its row-major position in the true array."""
    shape = padded_shape(sizes)
    position = lax.broadcasted_iota(dtype, shape, 0) if shape else np.zeros((), dtype)
    for axis, size in enumerate(sizes[1:], 1):
        stride = lax.convert_element_type(size.true, dtype)
        position = lax.add(lax.mul(position, stride), lax.broadcasted_iota(dtype, shape, axis))
    return position


def take(array: Any, indices: Any, axis: int) -> Any:
    """Pick positions along an axis. Indices made from padding may be anything, and are clamped."""
    return on_data(lambda data: jnp.take(data, indices, axis, mode="clip"), array)


def regroup(array: Any, axis: int, old: Sizes, new: Sizes) -> Any:
    """Reshape the axes `old`, flattened into `axis`, to the axes `new`, flattened likewise."""
    if old[1:] == new[1:] or not any(size.varies for size in (*old[1:], *new[1:])):
        return fit_axis(array, axis, math.prod(padded_shape(new)))
    rest = true_positions(new).reshape(-1)
    indices, stride = lax.full_like(rest, 0), 1
    for size in old[:0:-1]:
        length = lax.max(lax.convert_element_type(size.true, np.int32), np.int32(1))
        indices, rest = indices + lax.rem(rest, length) * stride, lax.div(rest, length)
        stride *= size.padded
    return take(array, indices + rest * stride, axis)


def lowest(dtype: Any) -> Any:
    """Return the identity of `max`."""
    if jnp.issubdtype(dtype, np.integer):
        return jnp.iinfo(dtype).min
    return False if dtype == np.bool_ else -np.inf


def highest(dtype: Any) -> Any:
    """Return the identity of `min`."""
    if jnp.issubdtype(dtype, np.integer):
        return jnp.iinfo(dtype).max
    return True if dtype == np.bool_ else np.inf


class Padded:
    """An array with garbage beyond its true `sizes`.

    `zeroed` makes the same array with zeros there, if the caller knows a cheaper way than masking.
    """

    def __init__(self, array: Any, sizes: Sizes, zeroed: Callable[[], Any] | None = None) -> None:
        self.array = array
        self.sizes = sizes
        self._make_zeroed = zeroed
        self._zeroed: Any = None
        self._sums: dict[tuple[int, ...], Any] = {}

    def copy(self) -> "Padded":
        """Return this value for use in an inner block, whose own results must not leak out."""
        copy = Padded(self.array, self.sizes)
        copy._zeroed = self._zeroed
        return copy

    def filled(self, axes: Iterable[int], fill: Any) -> Any:
        """Return the array with `fill` in the padding of `axes`."""
        masks = {axis: self.sizes[axis].inside for axis in axes if self.sizes[axis].varies}
        return keep(self.array, masks, fill)

    def zeroed(self, axes: Iterable[int] | None = None) -> Any:
        """Return the array with zeros in the padding of `axes` (by default, all).

        One masked copy serves all users, whichever axes they ask for.
        """
        sizes = self.sizes if axes is None else [self.sizes[axis] for axis in axes]
        if not any(size.varies for size in sizes):
            return self.array
        if self._zeroed is None:
            make = self._make_zeroed
            self._zeroed = make() if make else self.filled(range(len(self.sizes)), 0)
        return self._zeroed

    def summed(self, axes: tuple[int, ...]) -> Any:
        """Return the sum of the true elements over `axes`."""
        if axes in self._sums:
            return self._sums[axes]
        static = tuple(axis for axis in axes if not self.sizes[axis].varies)
        # Summing the static axes first leaves less to mask, but would round narrow floats twice.
        if 0 < len(static) < len(axes) and self.array.dtype.itemsize >= 4:
            rest = [axis for axis in range(len(self.sizes)) if axis not in static]
            partial = Padded(self.summed(static), tuple(self.sizes[axis] for axis in rest))
            total = partial.summed(tuple(rest.index(axis) for axis in axes if axis in rest))
        else:
            total = lax.reduce_sum(self.zeroed(axes), axes)
        return self._sums.setdefault(axes, total)


def invariant(operands: list[Padded]) -> list[Padded]:
    """Mask a loop's constants once, before it. Masks that its body never reads are dead code."""
    for operand in operands:
        if operand.sizes and not is_key(operand.array.dtype):
            operand.zeroed()
    return operands
