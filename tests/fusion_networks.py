"""Stock Flax networks, and a training step for them, as pure functions of flat arrays."""

import jax
import jax.numpy as jnp
import optax
from flax import linen, nnx


class Network(nnx.Module):
    """Runs `forward(x, *layers)`."""

    def __init__(self, forward, *layers):
        self.forward, self.layers = forward, nnx.List(layers)

    def __call__(self, x):
        return self.forward(x, *self.layers)


def flatten(x):
    return x.reshape(len(x), -1)


def last(x):
    return x[:, -1]


def mlp(rngs, *, first, second, rate=0.2):
    return nnx.Sequential(
        nnx.Linear(6, first, rngs=rngs),
        nnx.relu,
        nnx.Dropout(rate, rngs=rngs),
        nnx.Linear(first, second, rngs=rngs),
        nnx.relu,
        nnx.Linear(second, 3, rngs=rngs),
    )


def cnn(rngs, *, filters, kernel):
    conv = nnx.Conv(6, filters, (kernel,), rngs=rngs)
    return nnx.Sequential(conv, nnx.relu, flatten, nnx.Linear(10 * filters, 3, rngs=rngs))


def lstm(rngs, *, units, features=6, cell=nnx.OptimizedLSTMCell):
    rnn = nnx.RNN(cell(features, units, rngs=rngs), rngs=rngs)
    return nnx.Sequential(rnn, last, nnx.Linear(units, 3, rngs=rngs))


def cnn_lstm(rngs, *, filters, kernel, units):
    conv = nnx.Conv(6, filters, (kernel,), rngs=rngs)
    return nnx.Sequential(conv, nnx.relu, lstm(rngs, units=units, features=filters))


def vgg(rngs, *, filters, kernels, width, rate, side=8):
    layers, channels = [], 1
    for count, kernel in zip(filters, kernels, strict=True):
        layers += [
            nnx.Conv(channels, count, (kernel, kernel), rngs=rngs),
            nnx.BatchNorm(count, rngs=rngs),
            nnx.elu,
            lambda x: nnx.max_pool(x, (2, 2), (2, 2)),
            nnx.Dropout(rate, rngs=rngs),
        ]
        channels, side = count, side // 2
    dense = nnx.Linear(side * side * channels, width, rngs=rngs)
    return nnx.Sequential(*layers, flatten, dense, nnx.elu, nnx.Linear(width, 3, rngs=rngs))


def transformer(rngs, *, heads, depth, hidden):
    def forward(tokens, embed, places, norm, attention, rms, up, down, head):
        x = embed(tokens) + places(jnp.arange(tokens.shape[1]))
        x = x + attention(norm(x), mask=nnx.make_causal_mask(tokens))
        return head(x + down(nnx.gelu(up(rms(x)))))

    width = heads * depth
    return Network(
        forward,
        nnx.Embed(3, width, rngs=rngs),
        nnx.Embed(16, width, rngs=rngs),
        nnx.LayerNorm(width, rngs=rngs),
        nnx.MultiHeadAttention(heads, width, decode=False, rngs=rngs),
        nnx.RMSNorm(width, rngs=rngs),
        nnx.Linear(width, hidden, rngs=rngs),
        nnx.Linear(hidden, width, rngs=rngs),
        nnx.Linear(width, 3, rngs=rngs),
    )


class LinenNetwork(linen.Module):
    filters: int
    kernel: int
    units: int

    @linen.compact
    def __call__(self, x):
        x = linen.Conv(self.filters, (self.kernel,), strides=2, use_bias=False)(x)
        x = linen.relu(linen.BatchNorm(use_running_average=False)(x))
        x = linen.RNN(linen.LSTMCell(self.units))(x)
        return linen.Dense(3)(linen.Dropout(0.3, deterministic=False)(last(x)))


def nnx_functions(build):
    """Return `init(key) -> (params, rest)` and `apply(params, rest, x) -> (logits, rest)`."""

    def split(key):
        return nnx.split(build(nnx.Rngs(key)), nnx.Param, ...)

    found = []
    jax.eval_shape(lambda key: found.append(jax.tree.structure(split(key))), jax.random.key(0))

    def init(key):
        _, params, rest = split(key)
        return jax.tree.leaves(params), jax.tree.leaves(rest)

    def apply(params, rest, x):
        model = nnx.merge(*found[0].unflatten([*params, *rest]), copy=True)
        return model(x), jax.tree.leaves(nnx.state(model, nnx.Not(nnx.Param)))

    return init, apply


def linen_functions(module, x):
    def init(key):
        rest = module.init(key, jnp.zeros(x.shape, x.dtype))
        return rest.pop("params"), rest

    def apply(params, rest, x):
        rngs = {"dropout": jax.random.key(1)}
        return module.apply({"params": params, **rest}, x, mutable=list(rest), rngs=rngs)

    return init, apply


def training_step(apply, optimizer):
    def loss(params, rest, x, y):
        logits, rest = apply(params, rest, x)
        return optax.softmax_cross_entropy_with_integer_labels(logits, y).mean(), rest

    def step(params, rest, moments, x, y):
        (value, rest), gradient = jax.value_and_grad(loss, has_aux=True)(params, rest, x, y)
        updates, moments = optimizer.update(gradient, moments, params)
        return optax.apply_updates(params, updates), rest, moments, value

    return step
