"""Convolutions, with their gradients: those are convolutions too, with the axes in other roles.

A smaller kernel is a larger one with taps of zero. What remains is the padding before each spatial
axis, which follows the kernel's size. It is made static by moving the kernel (or, in a kernel's
gradient, the result), and failing that by moving the image, which costs more.
"""

from typing import Any

from jax.extend.core import JaxprEqn

from jaxhpo.fusion.lowering.convolutions import Convolution, convolve, is_kernel_gradient
from jaxhpo.fusion.padded import Padded, fit_axis, window
from jaxhpo.fusion.rules.rule import Call, Form, Rule, params_without, signed, types
from jaxhpo.fusion.rules.slicing import shifted

_COUNTS = ("feature_group_count", "batch_group_count")


def _describe(eqn: JaxprEqn) -> Form:
    lhs, rhs, out = (aval.shape for aval in types(eqn))
    lhs_spec, rhs_spec, out_spec = specs = eqn.params["dimension_numbers"]
    features, batches = numbers = [eqn.params[name] for name in _COUNTS]
    shape, spec = (out, out_spec) if is_kernel_gradient(specs) else (rhs, rhs_spec)
    for axis, (low, _) in zip(spec[2:], eqn.params["padding"], strict=True):
        # The last is the reach: the number of taps from the one that meets the first pixel.
        numbers += [*signed([low]), max(shape[axis] - low, 0)]
    # More groups only add channels at the end, but larger groups would move them.
    groups: tuple[Any, ...] = ()
    if features > 1:
        groups = ("features", rhs[rhs_spec[1]], rhs[rhs_spec[0]] // features)
    elif batches > 1:
        groups = ("batches", lhs[lhs_spec[0]] // batches, rhs[rhs_spec[0]] // batches)
    return Form(params_without(eqn, "padding", *_COUNTS) | {"groups": groups}, numbers, groups)


def _emit(call: Call, lhs: Padded, rhs: Padded) -> Any:
    params, (features, batches, *edges) = call.params, call.numbers
    lhs_spec, rhs_spec, _ = specs = params["dimension_numbers"]
    x, kernel = lhs.zeroed(lhs_spec[1:]), rhs.zeroed(rhs_spec[1:])
    if params["groups"]:
        kind, inner, outer = params["groups"]
        count, axis = (features, lhs_spec[1]) if kind == "features" else (batches, lhs_spec[0])
        x = fit_axis(x, axis, count.padded * inner)
        kernel = fit_axis(kernel, rhs_spec[0], count.padded * outer)
    dilations, padding, moves = list(params["lhs_dilation"]), [], []
    gradient = is_kernel_gradient(specs)
    for i, (axis, tap_axis, out_axis) in enumerate(zip(*(s[2:] for s in specs), strict=True)):
        up, down, reach = edges[3 * i : 3 * i + 3]
        stride, spacing = params["window_strides"][i], params["rhs_dilation"][i]
        outputs, taps = call.shape[out_axis], kernel.shape[tap_axis]
        low, span = up.padded - down.padded, up.padded + reach.padded
        step, length = (stride, outputs) if gradient else (spacing, taps)
        movable = up.varies and not down.padded and step == 1 and span <= length
        if movable and gradient:
            moves.append((out_axis, up.padded - up.true, (0, up.padded), outputs))
            outputs = span
        elif movable:
            kernel = window(kernel, tap_axis, up.true - up.padded, (-up.padded, 0), span)
            taps = span
        needed = (outputs - 1) * stride + (taps - 1) * spacing + 1
        if (up.varies or down.varies) and not movable:
            x = shifted(x, axis, (up, down), needed, dilations[i], 0)
            low, dilations[i] = 0, 1
        padding.append((low, needed - low - (x.shape[axis] - 1) * dilations[i] - 1))
    conv = Convolution(
        params["window_strides"],
        tuple(padding),
        tuple(dilations),
        params["rhs_dilation"],
        specs,
        features.padded,
        batches.padded,
        params["precision"],
        params["preferred_element_type"],
    )
    result = convolve(conv, x, kernel, call.platform)
    for move in moves:
        result = window(result, *move)
    return result


RULES = {"conv_general_dilated": Rule(_emit, _describe)}
