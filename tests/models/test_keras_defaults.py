import jax
import numpy as np
import optax
import pytest
from flax import nnx

from jaxhpo_models.keras_defaults import OPTIMIZERS, Dense, LSTMCell


def keras_steps(name, gradients):
    """The update equations of Keras 2.3 at its defaults, in float64."""
    m = v = w = 0.0
    for t, g in enumerate(gradients, 1):
        m = 0.9 * m + 0.1 * g
        if name == "sgd":
            yield 0.01 * g
        elif name == "rmsprop":
            v = 0.9 * v + 0.1 * g**2
            yield 0.001 * g / (np.sqrt(v) + 1e-7)
        elif name == "adam":
            v = 0.999 * v + 0.001 * g**2
            yield 0.001 * np.sqrt(1 - 0.999**t) / (1 - 0.9**t) * m / (np.sqrt(v) + 1e-7)
        elif name == "adamax":
            v = np.maximum(0.999 * v, abs(g))
            yield 0.002 / (1 - 0.9**t) * m / (v + 1e-7)
        elif name == "adagrad":
            v = v + g**2
            yield 0.01 * g / (np.sqrt(v) + 1e-7)
        else:
            v = 0.95 * v + 0.05 * g**2
            step = g * np.sqrt(w + 1e-7) / np.sqrt(v + 1e-7)
            w = 0.95 * w + 0.05 * step**2
            yield step


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_an_optimizer_takes_the_steps_of_keras(name):
    # Gradients near epsilon tell its placements apart.
    scales = np.array([1, 1e-3, 1e-6, 1e-7, 1e-8, 0])
    gradients = np.random.default_rng(0).uniform(0.1, 1, (30, 6)) * scales * [1, -1, 1, -1, 1, 1]
    rule = OPTIMIZERS[name]()

    @jax.jit
    def run(gradients):
        zeros = optax.tree.zeros_like(gradients[0])
        return jax.lax.scan(
            lambda s, g: rule.update(g, s, zeros)[::-1], rule.init(zeros), gradients
        )

    steps = -run(gradients.astype(np.float32))[1]
    np.testing.assert_allclose(steps, list(keras_steps(name, gradients)), rtol=2e-4)


def test_initial_weights_are_those_of_keras():
    @jax.jit
    def weights():
        dense, cell = Dense(200, 100, rngs=nnx.Rngs(0)), LSTMCell(5, 3, rngs=nnx.Rngs(0))
        return [p[...] for layer in (dense, cell.dense_h) for p in (layer.kernel, layer.bias)]

    kernel, bias, recurrent, gate_bias = map(np.asarray, weights())
    limit = np.sqrt(6 / 300)
    np.testing.assert_allclose(
        [abs(kernel).max(), kernel.std()], [limit, limit / 3**0.5], rtol=0.02
    )
    assert not bias.any()
    np.testing.assert_allclose(recurrent @ recurrent.T, np.eye(3), atol=2e-3)
    np.testing.assert_array_equal(gate_bias, np.repeat([0, 1, 0, 0], 3))
