"""Stock Flax networks and optax chains: fused initialisation and steps against unfused ones."""

import collections
import functools
import itertools

import fusion_networks as nets
import jax
import numpy as np
import optax
import pytest
from flax import nnx
from fusion_checks import CASES, check, integers, is_key, normal

from jaxhpo import fusion

KEY = jax.random.key(7)


def training(functions, optimizer, x, y):
    """Return the cases that initialise a network, and that train it for one step."""
    init, apply = functions
    random = np.random.default_rng(0)

    def invented(low):
        def leaf(struct):
            if is_key(struct):
                return KEY
            scale = 6 if np.issubdtype(struct.dtype, np.integer) else 1
            return np.asarray(scale * random.uniform(low, 0.6, struct.shape), struct.dtype)

        return leaf

    # A state in mid-training shows more than a fresh one, whose biases and moments are zero.
    params, rest = jax.eval_shape(init, KEY)
    state = rest, jax.eval_shape(optimizer.init, params)
    state = jax.tree.map(invented(-0.6), params), *jax.tree.map(invented(0.1), state)
    return (init, KEY), (nets.training_step(apply, optimizer), *state, x, y)


def classifier(network, row, batch, **sizes):
    functions = nets.nnx_functions(functools.partial(network, **sizes))
    return training(functions, optax.rmsprop(0.1 / batch), normal(batch, *row), integers(3, batch))


def check_training(candidates, unseen=(), *, initialise=CASES > 1, **options):
    """Plain JAX is slow to compile initialisers, so a quick run checks only some of them."""
    for piece in (0, 1) if initialise else (1,):
        seen = [candidate[piece] for candidate in candidates]
        check(seen, unseen=[candidate[piece] for candidate in unseen], **options)


def test_cnn_lstm():
    def candidate(batch, filters, kernel, units):
        sizes = {"filters": filters, "kernel": kernel, "units": units}
        return classifier(nets.cnn_lstm, (10, 6), batch, **sizes)

    # The unseen one has sizes of 1, for which JAX traces other primitives.
    seen = [candidate(5, 7, 4, 3), candidate(2, 3, 9, 11)]
    check_training(seen, [candidate(1, 1, 1, 1)], initialise=True)


def test_vgg_under_vmap():
    candidates = [
        classifier(nets.vgg, (8, 8, 1), 4, filters=(3, 5), kernels=(3, 4), width=6, rate=0.2),
        classifier(nets.vgg, (8, 8, 1), 6, filters=(4, 2), kernels=(5, 3), width=9, rate=0.4),
    ]
    check_training(candidates, batched=True)


def test_transformer():
    def candidate(batch, length, **sizes):
        functions = nets.nnx_functions(functools.partial(nets.transformer, **sizes))
        tokens = integers(3, batch, length)
        return training(functions, optax.sgd(0.1), tokens, tokens[::-1])

    check_training(
        [candidate(2, 5, heads=2, depth=3, hidden=7), candidate(3, 4, heads=1, depth=8, hidden=5)]
    )


def test_linen():
    def candidate(batch, *sizes):
        x = normal(batch, 7, 2)
        functions = nets.linen_functions(nets.LinenNetwork(*sizes), x)
        return training(functions, optax.sgd(0.1), x, integers(3, batch))

    check_training([candidate(3, 4, 2, 5), candidate(4, 6, 5, 1)])


def test_factored_moments_of_wide_and_tall_matrices():
    optimizer = optax.adafactor(0.1, min_dim_size_to_factor=2)

    def update(params, gradient):
        return optimizer.update(gradient, optimizer.init(params), params)[0]

    check([(update, normal(*shape), normal(*shape, seed=1)) for shape in [(3, 5), (6, 2), (4, 4)]])


def grid(**values):
    return [dict(zip(values, row, strict=True)) for row in itertools.product(*values.values())]


@pytest.mark.parametrize(
    ("network", "row", "sizes"),
    [
        (nets.mlp, (6,), grid(batch=[1, 3], first=[1, 6], second=[1, 3])),
        (nets.cnn, (10, 6), grid(batch=[1, 10], filters=[1, 6], kernel=[1, 10])),
        (nets.lstm, (10, 6), grid(batch=[1, 10], units=[1, 6, 256])),
        (nets.cnn_lstm, (10, 6), grid(batch=[1, 3], filters=[1, 128], kernel=[2], units=[1, 3])),
    ],
    ids=["mlp", "cnn", "lstm", "cnn-lstm"],
)
def test_sizes_of_one_and_equal_sizes_share_a_key(network, row, sizes):
    candidates = [classifier(network, row, **one) for one in sizes]
    for cases in zip(*candidates, strict=True):
        assert len({fusion.trace(*case).key for case in cases}) == 1


def random_layer(choose, size, rngs, shape):
    """Return a layer for sequences of `shape`. `choose` picks the structure, `size` the sizes."""
    length, width = shape
    new = size(1, 9)
    activation = choose([nnx.relu, nnx.gelu, nnx.tanh, nnx.leaky_relu, nnx.silu, nnx.softmax])

    def dense(outputs=new):
        return nnx.Linear(width, outputs, rngs=rngs)

    def conv():
        padding = choose(["SAME", "VALID", "CAUSAL"])
        kernel = size(1, min(length, 4) if padding == "VALID" else 6)
        return nnx.Conv(width, new, (kernel,), choose([1, 2]), padding=padding, rngs=rngs)

    def pool():
        kind, options = choose([nnx.max_pool, nnx.avg_pool]), (choose([(2,), (3,)]), (2,), "SAME")
        return lambda x: kind(x, *options)

    def gated(x, layer):
        first, second = jax.numpy.split(layer(x), 2, axis=-1)
        return first * nnx.sigmoid(second)

    def recurrent():
        cell = choose([nnx.GRUCell, nnx.OptimizedLSTMCell])
        return nnx.RNN(cell(width, new, rngs=rngs), reverse=choose([False, True]), rngs=rngs)

    makers = [
        lambda: nnx.Sequential(dense(), activation),
        lambda: nnx.Sequential(conv(), activation),
        pool,
        recurrent,
        lambda: choose([nnx.BatchNorm, nnx.LayerNorm, nnx.RMSNorm])(width, epsilon=0.1, rngs=rngs),
        lambda: nnx.Dropout(size(1, 6) / 10, rngs=rngs),
        lambda: nets.Network(lambda x, layer: x + activation(layer(x)), dense(width)),
        lambda: nets.Network(lambda x, layer: jax.numpy.concatenate([layer(x), x], -1), dense()),
        lambda: nets.Network(gated, dense(2 * new)),
        lambda: nnx.MultiHeadAttention(2, width, 2 * new, decode=False, rngs=rngs),
        lambda: lambda x: x.cumsum(1) / length,
    ]
    return choose(makers)()


def random_optimizer(choose, size):
    steps, rate = size(4, 30), size(1, 9) / 20
    schedule = choose(
        [
            rate,
            optax.warmup_cosine_decay_schedule(rate / 2, rate, steps // 3, steps),
            optax.exponential_decay(rate, steps, 0.5),
            optax.piecewise_constant_schedule(rate, {steps: 0.1}),
        ]
    )
    clip = [optax.identity(), optax.clip_by_global_norm(rate), optax.clip_by_block_rms(rate / 9)]
    rules = [
        optax.sgd(schedule, momentum=size(1, 9) / 10, nesterov=True),
        optax.adamw(schedule, weight_decay=size(1, 9) / 100),
        optax.adamax(schedule),
        optax.adadelta(schedule),
        optax.lamb(schedule),
        optax.adafactor(schedule),
        optax.novograd(schedule),
    ]
    return optax.chain(choose(clip), choose(rules))


def random_candidate(structure, lane):
    """Return a candidate. Those with one `structure` seed differ only in sizes and constants."""

    def draws(part):
        shared, own = (np.random.default_rng([structure, part, n]) for n in (0, lane + 1))
        return (
            lambda options: options[shared.integers(len(options))],
            lambda low, high: int(own.integers(low, high + 1)),
        )

    choose, size = draws(0)
    x = normal(size(1, 6), size(5, 9), size(1, 4))

    shapes = [x]

    def build(rngs):
        (choose, size), layers = draws(1), []
        for index in range(3):
            layers.append(random_layer(choose, size, rngs, shapes[index].shape[1:]))
            if len(shapes) == len(layers):
                shapes.append(
                    jax.eval_shape(
                        lambda y: nnx.clone(nnx.Sequential(layers[-1]))(y), shapes[index]
                    )
                )
        head = choose([nets.flatten, nets.last, lambda x: x.mean(1), lambda x: x.max(1)])
        width = jax.eval_shape(head, shapes[-1]).shape[1]
        return nnx.Sequential(*layers, head, nnx.Linear(width, 3, rngs=rngs))

    functions = nets.nnx_functions(build)
    return training(functions, random_optimizer(choose, size), x, integers(3, len(x)))


@pytest.mark.parametrize("seed", range(3 * CASES))
def test_random_networks_and_optimizers(seed):
    groups = collections.defaultdict(list)
    # A slice or pad that JAX drops can split a key, so draw until three candidates share one.
    for lane in range(12):
        candidate = random_candidate(seed, lane)
        group = groups[fusion.trace(*candidate[0]).key, fusion.trace(*candidate[1]).key]
        group.append(candidate)
        if len(group) == 3:
            break
    assert len(group) == 3
    check_training(group, batched=seed % 2, slack=seed % 4, tolerance=2e-4)
