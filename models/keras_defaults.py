"""The layers and optimizers of Keras 2.3 at their default settings, in Flax and optax."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from flax import nnx

EPSILON = 1e-7
BETA1, BETA2 = 0.9, 0.999

glorot = nnx.initializers.glorot_uniform()
Dense = partial(nnx.Linear, kernel_init=glorot)
Conv = partial(nnx.Conv, kernel_init=glorot, padding="SAME")


def flatten(x: jax.Array) -> jax.Array:
    """Return a batch with each row as one vector."""
    return x.reshape(len(x), -1)


def _forget_bias(key: jax.Array, shape: Any, dtype: Any = jnp.float32) -> jax.Array:
    """Return zeros, with ones for the second of an LSTM's four gates."""
    units = shape[0] // 4
    return jnp.pad(jnp.ones(units, dtype), (units, 2 * units))


LSTMCell = partial(nnx.OptimizedLSTMCell, kernel_init=glorot, bias_init=_forget_bias)


class _Moments(NamedTuple):
    steps: jax.Array
    mean: Any
    size: Any


def _with_moments(
    grow: Callable[[jax.Array, jax.Array], jax.Array],
    scale: Callable[[jax.Array], jax.Array],
    rate: Callable[[jax.Array], jax.Array],
) -> optax.GradientTransformation:
    """Return the rule that steps by rate(t) * mean / (scale(size) + epsilon).

    The bias corrections are in `rate`, a scalar, so each weight costs a single division.
    """

    def init(weights: Any) -> _Moments:
        zeros = jax.tree.map(jnp.zeros_like, weights)
        return _Moments(jnp.zeros((), jnp.int32), zeros, zeros)

    def update(gradients: Any, state: Any, params: Any = None) -> tuple[Any, _Moments]:
        steps = state.steps + 1
        mean = optax.tree.update_moment(gradients, state.mean, BETA1, 1)
        size = jax.tree.map(grow, state.size, gradients)
        factor = -rate(steps.astype(jnp.float32))
        changes = jax.tree.map(lambda m, s: factor * m / (scale(s) + EPSILON), mean, size)
        return changes, _Moments(steps, mean, size)

    return optax.GradientTransformation(init, update)


def adam(lr: float = 0.001) -> optax.GradientTransformation:
    """Adam, with epsilon added before the bias correction. optax adds it after."""
    return _with_moments(
        lambda size, g: BETA2 * size + (1 - BETA2) * g * g,
        jnp.sqrt,
        lambda t: lr * jnp.sqrt(1 - BETA2**t) / (1 - BETA1**t),
    )


def adamax(lr: float = 0.002) -> optax.GradientTransformation:
    """Adamax, with epsilon outside the running maximum. optax has it inside."""
    return _with_moments(
        lambda size, g: jnp.maximum(BETA2 * size, jnp.abs(g)),
        lambda size: size,
        lambda t: lr / (1 - BETA1**t),
    )


def adagrad(lr: float = 0.01) -> optax.GradientTransformation:
    """Adagrad, with sums that start at 0 and epsilon outside the root. optax has neither."""

    def update(gradients: Any, sums: Any, params: Any = None) -> tuple[Any, Any]:
        sums = jax.tree.map(lambda total, g: total + g * g, sums, gradients)
        return jax.tree.map(lambda g, s: -lr * g / (jnp.sqrt(s) + EPSILON), gradients, sums), sums

    return optax.GradientTransformation(optax.tree.zeros_like, update)


# The order is that of the whale paper's code, where it is a coordinate of the search.
OPTIMIZERS: dict[str, Callable[[], optax.GradientTransformation]] = {
    "sgd": partial(optax.sgd, 0.01),
    "rmsprop": partial(optax.rmsprop, 0.001, decay=0.9, eps=EPSILON, eps_in_sqrt=False),
    "adam": adam,
    "adadelta": partial(optax.adadelta, 1.0, rho=0.95, eps=EPSILON),
    "adagrad": adagrad,
    "adamax": adamax,
}
