"""Primitives that move blocks of elements, by offsets that follow the true sizes."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import JaxprEqn

from jaxhpo.fusion.padded import Padded, Size, fit, is_key, keep, pad, take, window
from jaxhpo.fusion.rules.rule import Call, Form, Rule, signed, types, without


def _describe_slice(eqn: JaxprEqn) -> Form:
    starts = eqn.params["start_indices"]
    return Form({"strides": eqn.params["strides"] or (1,) * len(starts)}, starts)


def _slice(call: Call, x: Padded) -> Any:
    array, strides = x.array, call.params["strides"]
    for axis, (start, size, stride) in enumerate(
        zip(call.numbers, call.shape, strides, strict=True)
    ):
        array = window(array, axis, start.true, (0, start.padded), (size - 1) * stride + 1)
    if all(stride == 1 for stride in strides):
        return array
    return lax.slice(array, (0,) * array.ndim, array.shape, strides)


def shifted(
    array: Any, axis: int, low: tuple[Size, Size], length: int, dilation: int, fill: Any
) -> Any:
    """Dilate an axis, move it up by the signed `low`, and return its first `length` positions."""
    up, down = low
    array = pad(array, {axis: (0, 0, dilation - 1)}, fill)
    return window(array, axis, down.true - up.true, (-up.padded, down.padded), length, fill)


def _describe_pad(eqn: JaxprEqn) -> Form | None:
    config = eqn.params["padding_config"]
    if is_key(types(eqn)[-1].dtype):
        return None
    return Form({"interior": [step for _, _, step in config]}, signed(low for low, _, _ in config))


def _pad(call: Call, x: Padded, value: Padded) -> Any:
    steps, fill = call.params["interior"], jnp.asarray(value.array)
    lows = list(zip(call.numbers[::2], call.numbers[1::2], strict=True))
    changed = [
        axis
        for axis, (up, down) in enumerate(lows)
        if up.padded or down.padded or steps[axis] or x.sizes[axis] is not call.sizes[axis]
    ]
    array = x.filled(changed, fill)
    for axis in changed:
        array = shifted(array, axis, lows[axis], call.shape[axis], int(steps[axis]) + 1, fill)
    return array


def _concatenate(call: Call, *pieces: Padded) -> Any:
    axis = call.params["dimension"]
    sizes = [piece.sizes[axis] for piece in pieces]
    if not any(size.varies for size in sizes[:-1]):
        return call.bind(*(piece.array for piece in pieces))
    # Each piece overwrites the garbage at the end of the one before.
    shape = list(call.shape)
    shape[axis] = sum(size.padded for size in sizes)
    result, start = lax.full(shape, 0, pieces[0].array.dtype), 0
    for piece, size in zip(pieces, sizes, strict=True):
        result = lax.dynamic_update_slice_in_dim(
            result, piece.array, start, axis, allow_negative_indices=False
        )
        start = start + size.true
    return result


def _split(call: Call, x: Padded) -> list[Any]:
    axis, pieces, start, most = call.params["axis"], [], 0, 0
    for sizes in call.results:
        size = sizes[axis]
        pieces.append(window(x.array, axis, start, (0, most), size.padded))
        start, most = start + size.true, most + size.padded
    return pieces


def _rev(call: Call, x: Padded) -> Any:
    array = call.bind(x.array)
    for axis in call.params["dimensions"]:
        size = x.sizes[axis]
        array = window(array, axis, size.padded - size.true, (0, size.padded), size.padded)
    return array


def _tile(call: Call, x: Padded) -> Any:
    array = x.array
    for axis, (old, new) in enumerate(zip(x.sizes, call.sizes, strict=True)):
        if old is not new:
            array = take(array, lax.iota(np.int32, new.padded) % old.true, axis)
    return array


def as_int32(index: Any) -> Any:
    """Convert indices, such that those that are too large stay too large."""
    if jnp.iinfo(index.dtype).max > np.iinfo(np.int32).max:
        least = max(jnp.iinfo(index.dtype).min, np.iinfo(np.int32).min)
        index = jnp.clip(index, *np.array([least, np.iinfo(np.int32).max], index.dtype))
    return lax.convert_element_type(index, np.int32)


def _offset(start: Padded, whole: Size, part: Size) -> Any:
    """Clamp a start as XLA would in the true array."""
    if whole is part:
        return np.int32(0)
    return jnp.clip(as_int32(start.array), 0, whole.true - part.true)


def room(whole: Size, part: Size) -> int:
    """Return a length in which the padded `part` fits after any start that is truly in bounds."""
    return (
        whole.padded + part.padded
        if part.varies and part is not whole
        else max(whole.padded, part.padded)
    )


def _dynamic_slice(call: Call, x: Padded, *starts: Padded) -> Any:
    shape, offsets = [], []
    for start, whole, part in zip(starts, x.sizes, call.sizes, strict=True):
        shape.append(room(whole, part))
        offsets.append(_offset(start, whole, part))
    return lax.dynamic_slice(fit(x.array, shape), offsets, call.shape, allow_negative_indices=False)


def _dynamic_update_slice(call: Call, x: Padded, update: Padded, *starts: Padded) -> Any:
    shape, offsets, masks = [], [], {}
    for axis, (start, whole, part) in enumerate(zip(starts, x.sizes, update.sizes, strict=True)):
        shape.append(room(whole, part))
        offsets.append(_offset(start, whole, part))
        if part.varies and part is not whole:
            masks[axis] = part.inside
    array, new = fit(x.array, shape), update.array
    if masks:
        old = lax.dynamic_slice(array, offsets, new.shape, allow_negative_indices=False)
        new = lax.select(keep(jnp.ones(new.shape, bool), masks, False), new, old)
    return lax.dynamic_update_slice(array, new, offsets, allow_negative_indices=False)


RULES = {
    "slice": Rule(_slice, _describe_slice),
    "pad": Rule(_pad, _describe_pad),
    "concatenate": Rule(_concatenate),
    "split": Rule(_split, without("sizes")),
    "stack": Rule(),
    "unstack": Rule(),
    "rev": Rule(_rev),
    "tile": Rule(_tile, without("reps")),
    "dynamic_slice": Rule(_dynamic_slice, without("slice_sizes")),
    "dynamic_update_slice": Rule(_dynamic_update_slice),
}
