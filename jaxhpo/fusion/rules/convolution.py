"""Convolutions, with their gradients: those are convolutions too, with the axes in other roles."""

from typing import Any

from jax import lax
from jax.extend.core import JaxprEqn

from jaxhpo.fusion.padded import Padded, fit_axis
from jaxhpo.fusion.rules.rule import Call, Form, Rule, params_without, signed
from jaxhpo.fusion.rules.slicing import shifted

_COUNTS = ("feature_group_count", "batch_group_count")


def _describe(eqn: JaxprEqn) -> Form:
    lhs, rhs = (atom.aval.shape for atom in eqn.invars)
    lhs_spec, rhs_spec, _ = eqn.params["dimension_numbers"]
    features, batches = (eqn.params[name] for name in _COUNTS)
    numbers = [features, batches, *signed(low for low, _ in eqn.params["padding"])]
    # More groups only add channels at the end, but larger groups would move them.
    pinned: tuple[Any, ...] = ()
    if features > 1:
        pinned = ("features", rhs[rhs_spec[1]], rhs[rhs_spec[0]] // features)
    elif batches > 1:
        pinned = ("batches", lhs[lhs_spec[0]] // batches, rhs[rhs_spec[0]] // batches)
    return Form(params_without(eqn, "padding", *_COUNTS) | {"groups": pinned}, numbers, pinned)


def _emit(call: Call, lhs: Padded, rhs: Padded) -> Any:
    params = dict(call.params)
    lhs_spec, rhs_spec, out_spec = params.pop("dimension_numbers")
    groups = params.pop("groups")
    features, batches, *lows = call.numbers
    x, kernel = lhs.zeroed(lhs_spec[1:]), rhs.zeroed(rhs_spec[1:])
    if groups:
        kind, inner, outer = groups
        count, axis = (features, lhs_spec[1]) if kind == "features" else (batches, lhs_spec[0])
        x = fit_axis(x, axis, count.padded * inner)
        kernel = fit_axis(kernel, rhs_spec[0], count.padded * outer)
    dilations, padding = list(params.pop("lhs_dilation")), []
    for index, axis in enumerate(lhs_spec[2:]):
        up, down = lows[2 * index : 2 * index + 2]
        length = (call.shape[out_spec[2 + index]] - 1) * params["window_strides"][index]
        length += (kernel.shape[rhs_spec[2 + index]] - 1) * params["rhs_dilation"][index] + 1
        if up.varies or down.varies:
            x = shifted(x, axis, (up, down), length, dilations[index], 0)
            dilations[index] = 1
            padding.append((0, 0))
        else:
            low = up.true - down.true
            padding.append((low, length - low - (x.shape[axis] - 1) * dilations[index] - 1))
    rank = x.ndim
    x = lax.transpose(x, (lhs_spec[0], *lhs_spec[2:], lhs_spec[1]))
    kernel = lax.transpose(kernel, (*rhs_spec[2:], rhs_spec[1], rhs_spec[0]))
    x, kernel = lax.optimization_barrier((x, kernel))
    last = (0, rank - 1, *range(1, rank - 1))
    y = lax.conv_general_dilated(
        x,
        kernel,
        padding=padding,
        lhs_dilation=dilations,
        dimension_numbers=lax.ConvDimensionNumbers(
            last, (rank - 1, rank - 2, *range(rank - 2)), last
        ),
        feature_group_count=features.padded,
        batch_group_count=batches.padded,
        **params,
    )
    y = lax.optimization_barrier(y)
    order = (out_spec[0], *out_spec[2:], out_spec[1])
    return lax.transpose(y, [order.index(axis) for axis in range(rank)])


RULES = {"conv_general_dilated": Rule(_emit, _describe)}
