"""Elementwise primitives, reductions and linear algebra. Sums are links, and need no rule."""

from collections.abc import Callable
from typing import Any

import numpy as np
from jax import lax
from jax.extend.core import JaxprEqn

from jaxhpo.fusion.lowering.products import multiply
from jaxhpo.fusion.padded import Padded, highest, lowest
from jaxhpo.fusion.rules.rule import Call, Form, Rule, types, unchanged, without

# Not here: igamma, random_gamma and the like, which loop until every element has converged.
_ELEMENTWISE = """
    abs acos acosh add_any asin asinh atan atanh bessel_i0e bessel_i1e cbrt ceil clamp clz conj
    convert_element_type cos cosh digamma erf erf_inv erfc exp exp2 expm1 floor fma fmuladd imag
    integer_pow is_finite lgamma log log1p log2 logistic neg not one_minus_square population_count
    real reduce_precision round rsqrt select_n sign sin sinh sqrt square tan tanh
"""
_BINARY = """
    add and atan2 complex div eq eq_to ge gt le le_to lt lt_to max min mul ne nextafter or pow rem
    shift_left shift_right_arithmetic shift_right_logical sub xor
"""


def _binary(call: Call, *operands: Padded) -> Any:
    result = unchanged(call, *operands)
    return result if result.ndim else lax.broadcast(result, call.shape)


def _same_width(eqn: JaxprEqn) -> Form | None:
    operand, result = types(eqn)
    return Form(eqn.params) if operand.shape == result.shape else None


def _reduction(identity: Callable[[Any], Any]) -> Rule:
    def emit(call: Call, x: Padded) -> Any:
        return call.bind(x.filled(call.params["axes"], identity(x.array.dtype)))

    return Rule(emit)


def _cumulative(identity: Callable[[Any], Any]) -> Rule:
    def emit(call: Call, x: Padded) -> Any:
        # Going forwards the padding comes last, and reaches nothing.
        axes = [call.params["axis"]] if call.params["reverse"] else []
        return call.bind(x.filled(axes, identity(x.array.dtype)))

    return Rule(emit)


def _all_bits(dtype: Any) -> Any:
    return ~np.zeros((), dtype)


def _dot(call: Call, lhs: Padded, rhs: Padded) -> Any:
    # Both sides are masked, since zero times NaN is NaN.
    (left, right), _ = call.params["dimension_numbers"]
    return multiply(lhs.zeroed(left), rhs.zeroed(right), call.params, call.platform)


def _qr(call: Call, x: Padded) -> Any:
    # Rows and columns of zeros change none of the true matrix's Householder reflections.
    return call.bind(x.zeroed((-2, -1)))


def _pinning(param: str) -> Callable[[JaxprEqn], Form]:
    """Describe a primitive that works along the one axis named by `param`, at its exact size."""
    return lambda eqn: Form(eqn.params, pinned=(types(eqn)[0].shape[eqn.params[param]],))


RULES = {
    **dict.fromkeys(_ELEMENTWISE.split(), Rule(elementwise=True)),
    **dict.fromkeys(_BINARY.split(), Rule(_binary, elementwise=True, takes_scalars=True)),
    "bitcast_convert_type": Rule(describe=_same_width, elementwise=True),
    "copy": Rule(lambda call, x: x.array, elementwise=True),
    "optimization_barrier": Rule(),
    "iota": Rule(lambda call: call.bind(shape=call.shape), without("shape")),
    "empty": Rule(lambda call: call.bind(shape=call.shape), without("shape")),
    "reduce_max": _reduction(lowest),
    "reduce_min": _reduction(highest),
    "reduce_prod": _reduction(lambda dtype: 1),
    "reduce_and": _reduction(_all_bits),
    "reduce_or": _reduction(lambda dtype: 0),
    "reduce_xor": _reduction(lambda dtype: 0),
    # Ties go to the first position, so the padding never wins.
    "argmax": _reduction(lowest),
    "argmin": _reduction(highest),
    "cumsum": _cumulative(lambda dtype: 0),
    "cumprod": _cumulative(lambda dtype: 1),
    "cummax": _cumulative(lowest),
    "cummin": _cumulative(highest),
    "cumlogsumexp": _cumulative(lowest),
    "dot_general": Rule(_dot),
    "qr": Rule(_qr, lambda eqn: None if eqn.params["pivoting"] else Form(eqn.params)),
    "sort": Rule(describe=_pinning("dimension")),
    "top_k": Rule(describe=_pinning("axis")),
}
