"""Gathers and scatters: embeddings, integer labels and array indexing."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import JaxprEqn

from jaxhpo.fusion.padded import Padded, Sizes, fit, keep, padded_shape
from jaxhpo.fusion.rules.rule import Call, Form, Rule, params_without, types
from jaxhpo.fusion.rules.slicing import as_int32, room

Mode = lax.GatherScatterMode
_MODES = (Mode.CLIP, Mode.FILL_OR_DROP, Mode.PROMISE_IN_BOUNDS)
_SCATTERS = ("scatter", "scatter-add", "scatter-sub", "scatter-mul", "scatter-min", "scatter-max")
# Indices in the padding are garbage, and keep no promise.
_NO_PROMISES = {"indices_are_sorted": False, "unique_indices": False}


def window_axes(numbers: Any, rank: int) -> dict[int, int]:
    """Map each axis of the operand that a window spans to its axis in the result or updates."""
    window, collapsed, _, batched, _ = numbers
    spanned = [axis for axis in range(rank) if axis not in collapsed and axis not in batched]
    return dict(zip(spanned, window, strict=True))


def _bounded(indices: Padded, operand: Padded, moved: Sizes, numbers: Any, clamp: bool) -> Any:
    """Clamp the indices to the true operand, or else put those outside it out of bounds."""
    axes = window_axes(numbers, len(operand.sizes))
    starts = as_int32(indices.array)
    last = [
        operand.sizes[axis].true - (moved[axes[axis]].true if axis in axes else 1)
        for axis in numbers[2]
    ]
    limit = lax.broadcast(jnp.asarray(last, np.int32), starts.shape[:-1])
    return jnp.clip(starts, 0, limit) if clamp else jnp.where(starts <= limit, starts, -1)


def _describe_gather(eqn: JaxprEqn) -> Form | None:
    return Form(params_without(eqn, "slice_sizes")) if eqn.params["mode"] in _MODES else None


def _gather(call: Call, operand: Padded, indices: Padded) -> Any:
    numbers = call.params["dimension_numbers"]
    axes = window_axes(numbers, len(operand.sizes))
    lengths = tuple(call.shape[axes[a]] if a in axes else 1 for a in range(len(operand.sizes)))
    if not any(size.varies for size in (*operand.sizes, *call.sizes)):
        return call.bind(operand.array, indices.array, slice_sizes=lengths)
    shape = list(padded_shape(operand.sizes))
    for axis, place in axes.items():
        shape[axis] = room(operand.sizes[axis], call.sizes[place])
    fills = call.params["mode"] == Mode.FILL_OR_DROP
    return call.bind(
        fit(operand.array, shape),
        _bounded(indices, operand, call.sizes, numbers, clamp=not fills),
        slice_sizes=lengths,
        mode=Mode.FILL_OR_DROP if fills else Mode.CLIP,
        **_NO_PROMISES,
    )


def _describe_scatter(eqn: JaxprEqn) -> Form | None:
    operand, _, updates, _ = (aval.shape for aval in types(eqn))
    numbers = eqn.params["dimension_numbers"]
    # Without an index there is no way to drop the updates in the padding.
    if eqn.params["mode"] not in _MODES or not numbers.scatter_dims_to_operand_dims:
        return None
    # The garbage in a window may land only in padding, so it must span its axis, or be exact.
    pinned = tuple(
        (axis, updates[place])
        for axis, place in window_axes(numbers, len(operand)).items()
        if updates[place] != operand[axis]
    )
    return Form(eqn.params, pinned=pinned)


def _scatter(call: Call, operand: Padded, indices: Padded, updates: Padded) -> Any:
    if not any(size.varies for size in (*operand.sizes, *updates.sizes)):
        return call.bind(operand.array, indices.array, updates.array)
    numbers = call.params["dimension_numbers"]
    starts = _bounded(indices, operand, updates.sizes, numbers, call.params["mode"] == Mode.CLIP)
    rows = {axis: size.inside for axis, size in enumerate(indices.sizes) if size.varies}
    shape = list(padded_shape(operand.sizes))
    for axis, place in window_axes(numbers, len(shape)).items():
        shape[axis] = room(operand.sizes[axis], updates.sizes[place])
    return call.bind(
        fit(operand.array, shape),
        keep(starts, rows, -1),
        updates.array,
        mode=Mode.FILL_OR_DROP,
        **_NO_PROMISES,
    )


def batch_unit_axes(eqn: JaxprEqn) -> tuple[Any, tuple[int, ...]] | None:
    """Rewrite the gather or scatter of `take_along_axis` so that axes of size 1 are batch axes.

    Returns the new dimension numbers and the new shape of the indices, if there are such axes.
    """
    if eqn.primitive.name not in ("gather", "scatter-add"):
        return None
    numbers = eqn.params["dimension_numbers"]
    # The third is a gather's result, or a scatter's updates.
    operand, _, moved = (aval.shape for aval in types(eqn)[:3])
    window, collapsed, indexed, batched, batched_indices = numbers
    axes = window_axes(numbers, len(operand))
    rows = [axis for axis in range(len(moved)) if axis not in window]
    aligned = (
        len(moved) == len(operand)
        and collapsed == indexed
        and all(axis == place for axis, place in axes.items())
        and tuple(rows[axis] for axis in batched_indices) == batched
    )
    units = [axis for axis in axes if operand[axis] == 1]
    if not aligned or not units:
        return None
    rows, batched = sorted([*rows, *units]), tuple(sorted([*batched, *units]))
    window = tuple(axis for axis in window if axis not in units)
    numbers = type(numbers)(window, collapsed, indexed, batched, tuple(map(rows.index, batched)))
    return numbers, (*(moved[axis] for axis in rows), len(indexed))


RULES = {
    "gather": Rule(_gather, _describe_gather),
    **dict.fromkeys(_SCATTERS, Rule(_scatter, _describe_scatter)),
}
