"""Gradients summed from parts of a batch, against plain JAX on the whole batch."""

from functools import partial

import fusion_networks as networks
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx
from fusion_checks import CASES, compare, integers, normal, run
from jax import lax

from jaxhpo import fusion

# The rows are as many as the columns, so that a size alone never tells which axis is which.
ROWS, PART = 6, 2


def gradient_of(apply):
    def loss(params, x, weights):
        return jnp.sum(weights * jnp.sin(apply(params, x)).reshape(ROWS, -1).sum(axis=1))

    return jax.grad(loss)


def part_of(gradient, params, x):
    count, trace = len(params), fusion.trace(gradient, params, x, np.ones(ROWS, np.float32))
    return fusion.with_rows(trace, PART, rows=[count, count + 1], weights=count + 1, sums=count)


def check_sum(gradient, params, x):
    """Row 0 occurs twice in the batch. The parts take it once, and the rows in another order."""
    part = part_of(gradient, params, x)
    merged = fusion.merge([part], part.sizes)
    x, weights = np.concatenate([x[:-1], x[:1]]), normal(ROWS)
    joined = np.r_[weights[0] + weights[-1], weights[1:-1], np.float32(0)]

    def one(rows):
        batch = jnp.asarray(x)[rows], jnp.asarray(joined)[rows]
        return merged(merged.shared, merged.values(part), *params, *batch)

    parts = run(partial(lax.map, one), np.array([[3, 0], [5, 2], [1, 4]]))
    for got, want in zip(parts, run(gradient, params, x, weights), strict=True):
        compare(np.asarray(got).sum(axis=0), np.asarray(want), 1e-4, "a gradient")


def pooled(rngs):
    return nnx.Sequential(
        nnx.Conv(6, 6, (3,), feature_group_count=6, rngs=rngs),
        partial(nnx.max_pool, window_shape=(2,), strides=(2,)),
        nnx.Conv(6, 4, (2,), strides=2, rngs=rngs),
        partial(nnx.avg_pool, window_shape=(2,), padding="SAME"),
    )


def stacked(rngs):
    cell = partial(nnx.GRUCell, recurrent_kernel_init=nnx.initializers.normal())
    both = nnx.Bidirectional(*(nnx.RNN(cell(6, 3, rngs=rngs), rngs=rngs) for _ in "ab"), rngs=rngs)
    return nnx.Sequential(both, networks.lstm(rngs, units=4, cell=cell))


@pytest.mark.parametrize(
    ("build", "x"),
    [
        (partial(networks.cnn_lstm, filters=5, kernel=2, units=6), normal(ROWS, 6, 6)),
        (partial(networks.transformer, heads=2, depth=3, hidden=5), integers(3, ROWS, 6)),
        (pooled, normal(ROWS, 12, 6)),
        (stacked, normal(ROWS, 4, 6)),
    ],
    ids=["cnn-lstm", "transformer", "pooled", "stacked"],
)
def test_stock_networks_are_sums_over_their_rows(build, x):
    init, apply = networks.nnx_functions(build)
    shapes, rest = jax.eval_shape(init, jax.random.key(0))
    params = [0.4 * normal(*leaf.shape, seed=seed) for seed, leaf in enumerate(shapes)]
    rest = [jax.random.key(0) if leaf.dtype != np.uint32 else jnp.uint32(0) for leaf in rest]
    check_sum(gradient_of(lambda params, x: apply(params, rest, x)[0]), params, x)


def with_backward(backward):
    function = jax.custom_vjp(lambda h: h)
    function.defvjp(lambda h: (h, None), lambda _, g: (backward(g),))
    return function


def cumulative(h):
    return lax.scan(lambda total, row: (jnp.tanh(total + row),) * 2, jnp.zeros(len(h[0])), h)[1]


APART = {
    "softmax": jax.nn.softmax,
    "layer norm": jax.nn.standardize,
    "roll": lambda h: jnp.roll(h, 1, axis=1),
    "flip": lambda h: h[:, ::-1],
    "cumsum": lambda h: h.cumsum(axis=1),
    "scan": lambda h: cumulative(h.T).T,
    "picked columns": lambda h: jnp.take_along_axis(h, h.argmax(axis=1, keepdims=True), axis=1),
    "permuted columns": lambda h: h[:, np.array([1, 1, 0, 5, 3, 2])],
    "column numbers": lambda h: h * jnp.arange(h.shape[1]),
    "batch size": lambda h: h / len(h),
    "outer": lambda h: jnp.einsum("bi,bj,bj->bi", h, h, jnp.cos(h)),
    "reversed gradient": with_backward(jnp.negative),
}
MIXING = {
    "softmax": partial(jax.nn.softmax, axis=0),
    "batch norm": partial(jax.nn.standardize, axis=0),
    "constant mean": lambda h: h * lax.stop_gradient(h.mean(axis=0)),
    "largest": lambda h: h - lax.stop_gradient(h.max()),
    "roll": lambda h: jnp.roll(h, 1, axis=0),
    "shift": lambda h: lax.pad(h, 0.0, [(1, -1, 0), (0, 0, 0)]),
    "flip": lambda h: h[::-1],
    "cumsum": lambda h: h.cumsum(axis=0),
    "scan": cumulative,
    "first row": lambda h: h + h[0],
    "picked rows": lambda h: h[jnp.argmax(h, axis=1)],
    "picked by column": lambda h: jnp.take_along_axis(h, (h > 0).astype(int), axis=0),
    "permuted rows": lambda h: h[np.array([1, 1, 0, 5, 3, 2])],
    "changed row": lambda h: h.at[2].add(1.0),
    "row numbers": lambda h: h * jnp.arange(len(h))[:, None],
    "row table": lambda h: h * np.arange(len(h), dtype="f4")[:, None],
    "transpose": jnp.transpose,
    "reshape": lambda h: h.reshape(4, 9).T.reshape(h.shape),
    "attention": lambda h: h @ h.T @ h,
    "pooling": lambda h: nnx.avg_pool(h[None], (2,), padding="SAME")[0],
    "convolution": lambda h: lax.conv(h.T[:, None], jnp.ones((1, 1, 3)), (1,), "SAME")[:, 0].T,
    "dropout": lambda h: h * jax.random.bernoulli(jax.random.key(0), 0.5, h.shape),
    "branch": lambda h: lax.cond(h.sum() > 0, jnp.sin, jnp.cos, h),
    "clipped gradient": with_backward(lambda g: g.clip(-0.1, 0.1)),
    "centred gradient": with_backward(lambda g: g - g.mean(axis=0)),
    "shifted gradient": with_backward(lambda g: g + 1),
}
PARAMS, X = [normal(ROWS, ROWS, seed=seed) / 2 for seed in (1, 2)], normal(ROWS, ROWS)


def around(*layers):
    def apply(params, x):
        h = x @ params[0]
        for layer in layers:
            h = h / 2 + jnp.tanh(layer(h))  # The first term keeps the rounding small.
        return h @ params[1]

    return gradient_of(apply)


@pytest.mark.parametrize("name", MIXING)
def test_whatever_mixes_or_numbers_the_rows_is_refused(name):
    assert part_of(around(MIXING[name]), PARAMS, X) is None


@pytest.mark.parametrize("seed", range(2 * CASES))
def test_any_chain_of_row_wise_layers_is_a_sum_until_one_layer_mixes(seed):
    rng = np.random.default_rng(seed)
    layers = list(rng.permutation(list(APART.values())))
    check_sum(around(*layers), PARAMS, X)
    layers.insert(rng.integers(len(layers)), rng.choice(list(MIXING.values())))
    assert part_of(around(*layers), PARAMS, X) is None


def test_inputs_that_mix_before_any_weight_and_parameters_by_row_are_refused():
    for apply in lambda p, x: (x - x.mean(axis=0)) @ p[0] @ p[1], lambda p, x: x @ p[0] + p[1]:
        assert part_of(gradient_of(apply), PARAMS, X) is None


def test_other_outputs_must_ignore_the_rows():
    def part(other):
        def function(count, x, weights):
            return weights @ optax.squared_error(x), other(count, x, weights)

        trace = fusion.trace(function, np.float32(0), X, np.ones(ROWS, np.float32))
        return fusion.with_rows(trace, PART, rows=[1, 2], weights=2, sums=1)

    assert part(lambda count, x, weights: count + 1) is not None
    assert part(lambda count, x, weights: count + x.mean()) is None
    assert part(lambda count, x, weights: weights.sum()) is None
    assert part(lambda count, x, weights: x) is None
