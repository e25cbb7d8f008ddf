"""Pooling and its gradient. Windows and strides are static; the pooled sizes may vary."""

import itertools
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import JaxprEqn

from jaxhpo.fusion.lowering.barriers import stored
from jaxhpo.fusion.padded import Padded, Size, highest, lowest, pad, padded_shape, window
from jaxhpo.fusion.rules.rule import Call, Form, Rule, params_without, signed
from jaxhpo.fusion.rules.slicing import shifted

# A gradient is unrolled over the positions of a window up to this many.
_LARGEST_UNROLLED = 16
_DILATIONS = ("base_dilation", "window_dilation")


def _describe(eqn: JaxprEqn) -> Form:
    lows, highs = zip(*eqn.params["padding"], strict=True) if eqn.params["padding"] else ((), ())
    overhangs = [max(int(high), 0) for high in highs]
    return Form(params_without(eqn, "padding"), [*signed(lows), *overhangs])


def _lows(call: Call) -> list[tuple[Size, Size]]:
    return [(call.numbers[2 * a], call.numbers[2 * a + 1]) for a in range(len(call.sizes))]


def _framed(call: Call, x: Padded, pooled: tuple[int, ...], fill: Any) -> Any:
    """Return `x` with its edges made explicit, just large enough for `pooled` windows."""
    params, rank = call.params, len(pooled)
    # Only windows that hang over the true end can see garbage.
    array = x.filled([axis for axis in range(rank) if call.numbers[2 * rank + axis].padded], fill)
    for axis, low in enumerate(_lows(call)):
        base, step = (params.get(name, (1,) * rank)[axis] for name in _DILATIONS)
        length = (pooled[axis] - 1) * params["window_strides"][axis]
        length += (params["window_dimensions"][axis] - 1) * step + 1
        array = shifted(array, axis, low, length, base, fill)
    return array


def _pool(identity: Callable[[Any], Any]) -> Rule:
    def emit(call: Call, x: Padded) -> Any:
        array = _framed(call, x, call.shape, identity(x.array.dtype))
        return call.bind(array, padding=((0, 0),) * array.ndim, base_dilation=(1,) * array.ndim)

    return Rule(emit, _describe)


def _unpool(call: Call, source: Padded, x: Padded) -> Any:
    """Send each pooled gradient to the position that won its window."""
    select, lengths = call.params["select_prim"], call.params["window_dimensions"]
    strides = call.params["window_strides"]
    identity = lowest if select is lax.ge_p else highest
    array = _framed(call, x, padded_shape(source.sizes), identity(x.array.dtype))
    # The garbage among the gradients stays in the padding only on axes that pooling leaves alone.
    moving = [
        axis
        for axis, (up, down) in enumerate(_lows(call))
        if up.padded
        or down.padded
        or lengths[axis] * strides[axis] > 1
        or source.sizes[axis] is not x.sizes[axis]
    ]
    gradient = source.zeroed(moving)
    if call.platform == "cpu" and np.prod(lengths) <= _LARGEST_UNROLLED:
        result = _unrolled(select, gradient, array, lengths, strides)
    else:
        result = call.bind(gradient, array, padding=((0, 0),) * array.ndim)
    for axis, (up, down) in enumerate(_lows(call)):
        bounds = (-down.padded, up.padded)
        result = window(result, axis, up.true - down.true, bounds, call.shape[axis])
    return result


def _unrolled(
    select: Any, gradient: Any, array: Any, lengths: tuple[int, ...], strides: tuple[int, ...]
) -> Any:
    """`select_and_scatter_add` from slices and pads: XLA runs it on a CPU as a scalar loop."""
    corners = list(itertools.product(*map(range, lengths)))
    spans = [(n - 1) * stride + 1 for n, stride in zip(gradient.shape, strides, strict=True)]
    best, winner = None, lax.full(gradient.shape, 0, np.int32)
    for index, corner in enumerate(corners):
        value = lax.slice(array, corner, np.add(corner, spans).tolist(), strides)
        if best is None:
            best = value
            continue
        # A select would become a branch, which the processor mispredicts half of the time.
        winner = lax.max(winner, (~select.bind(best, value)).astype(np.int32) * index)
        best = (lax.max if select is lax.ge_p else lax.min)(best, value)
    gradient, winner = stored((gradient, winner), "cpu")
    if all(length <= stride for length, stride in zip(lengths, strides, strict=True)):
        return _tiled(gradient, winner, lengths, strides)
    result = lax.full_like(array, 0)
    for index, corner in enumerate(corners):
        share = lax.select(winner == index, gradient, lax.full_like(gradient, 0))
        edges = {a: (c, lengths[a] - 1 - c, strides[a] - 1) for a, c in enumerate(corner)}
        result = result + pad(share, edges)
    return result


def _tiled(gradient: Any, winner: Any, lengths: tuple[int, ...], strides: tuple[int, ...]) -> Any:
    """Spread the gradients of windows that do not overlap, each over its own tile."""
    tile = np.full(strides, -1, np.int32)
    tile[tuple(map(slice, lengths))] = np.arange(np.prod(lengths)).reshape(lengths)
    counts = [n if stride > 1 else 1 for n, stride in zip(gradient.shape, strides, strict=True)]
    # One axis at a time: XLA then keeps the image's shape, and vectorises along the channels.
    for axis, stride in enumerate(strides):
        gradient, winner = (jnp.repeat(a, stride, axis) for a in (gradient, winner))
    return jnp.where(winner == np.tile(tile, counts), gradient, 0)


RULES = {
    "reduce_window_sum": _pool(lambda dtype: 0),
    "reduce_window_max": _pool(lowest),
    "reduce_window_min": _pool(highest),
    "select_and_scatter_add": Rule(_unpool, _describe),
}
