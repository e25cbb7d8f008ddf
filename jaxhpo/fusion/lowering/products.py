"""Matrix products, in the forms that a CPU's kernels run fastest."""

from typing import Any

from jax import lax

# From this many columns on, a product is wide enough to repay transposing its smaller operand.
_WIDE = 128
# With no more rows than these, a product takes less time than a pass over its other operand.
_FEW_ROWS = 16


def multiply(lhs: Any, rhs: Any, params: dict[str, Any], platform: str) -> Any:
    """Compute the `dot_general` with these `params`."""
    (left, right), (batch, _) = params["dimension_numbers"]
    matrices = lhs.ndim == rhs.ndim == 2 and not batch and lhs.dtype == rhs.dtype
    if platform == "cpu" and matrices:
        # Both are gradients of `x @ weights`, whose fast form sums over the rows of its right side.
        of_weights = tuple(left) == tuple(right) == (0,) and lhs.shape[1] >= _WIDE
        of_inputs = tuple(left) == tuple(right) == (1,) and len(lhs) <= _FEW_ROWS
        plain = params | {"dimension_numbers": (((1,), (0,)), ((), ()))}
        if of_weights:
            return lax.dot_general_p.bind(lax.optimization_barrier(rhs.T), lhs, **plain).T
        if of_inputs and min(rhs.shape) >= _WIDE:
            product = lax.dot_general_p.bind(rhs, lax.optimization_barrier(lhs.T), **plain)
            return lax.optimization_barrier(product).T
    return lax.dot_general_p.bind(lhs, rhs, **params)
