"""VGG-like networks: the harmony search paper's 20-parameter family, and its VGG16 control.

The paper says only that its base is VGG-like, and gives two winning vectors. The meaning of each
position, the lists of values and the layers are our reconstruction.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx

import jaxhpo as hp

from .keras_defaults import Conv, Dense, flatten

BLOCKS = (1, 2, 3, 4)


def _rectifier(x: jax.Array, *, slope: float = 0.0, curve: float = 0.0) -> jax.Array:
    return jnp.where(x > 0, x, slope * x + curve * jnp.expm1(jnp.where(x > 0, 0, x)))


# One formula with different constants, so the nine pairs of activations share a program.
# With nnx.relu, nnx.leaky_relu and nnx.elu, each pair would compile one of its own.
ACTIVATIONS: dict[str, Callable[[jax.Array], jax.Array]] = {
    "relu": _rectifier,
    "leaky_relu": partial(_rectifier, slope=0.3),
    "elu": partial(_rectifier, curve=1.0),
}

_BLOCK = {"filters": hp.Ordinal([32, 64, 96, 128]), "kernel": hp.Ordinal([3, 4, 5])}
SPACE = hp.Space(
    {
        **{f"{name}_{block}": values for block in BLOCKS for name, values in _BLOCK.items()},
        **{f"dense_{layer}": hp.Ordinal([60, 100, 120]) for layer in (1, 2)},
        **{f"{part}_activation": hp.Choice(list(ACTIVATIONS)) for part in ("conv", "dense")},
        **{f"dropout_{part}": hp.Ordinal([0.2, 0.3, 0.4]) for part in (*BLOCKS, "head")},
        "lr": hp.Ordinal([0.001, 0.003, 0.01, 0.03]),
        "momentum": hp.Ordinal([0.9, 0.95, 0.99]),
        "batch_size": hp.Ordinal([32, 64, 128, 256]),
    }
)
"""The parameters, in the order of the paper's vectors."""

Layers = list[Callable[..., Any]]


def _convolutions(
    inputs: int,
    widths: Sequence[int],
    kernel: int,
    activation: Callable[[jax.Array], jax.Array],
    batch_norm: bool,
    rngs: nnx.Rngs,
) -> Layers:
    layers: Layers = []
    for width in widths:
        layers.append(Conv(inputs, width, (kernel, kernel), use_bias=not batch_norm, rngs=rngs))
        if batch_norm:
            # At Keras's 0.99, the running statistics lag too far for a one-epoch trial to score.
            layers.append(nnx.BatchNorm(width, momentum=0.9, epsilon=1e-3, rngs=rngs))
        layers.append(activation)
        inputs = width
    return layers


_pool = partial(nnx.max_pool, window_shape=(2, 2), strides=(2, 2))


def build_vgg(
    config: Mapping[str, Any],
    spec: hp.data.Spec,
    rngs: nnx.Rngs,
    *,
    convolutions: int = 2,
    batch_norm: bool = True,
    thinning: int = 1,
) -> nnx.Module:
    """Return four blocks of `convolutions`, pooling and dropout, and then three dense layers.

    `thinning` divides the filters, for runs on a small machine.
    """
    height, width, channels = spec.input_shape
    shrink = 2 ** len(BLOCKS)
    if min(height, width) < shrink:
        raise hp.InputError(f"The VGG needs images of {shrink} pixels a side, not {height, width}.")
    layers: Layers = []
    conv, dense = ACTIVATIONS[config["conv_activation"]], ACTIVATIONS[config["dense_activation"]]
    for block in BLOCKS:
        filters, kernel = config[f"filters_{block}"] // thinning, config[f"kernel_{block}"]
        layers += _convolutions(channels, [filters] * convolutions, kernel, conv, batch_norm, rngs)
        layers += [_pool, nnx.Dropout(config[f"dropout_{block}"], rngs=rngs)]
        channels = filters
    return nnx.Sequential(
        *layers,
        flatten,
        Dense((height // shrink) * (width // shrink) * channels, config["dense_1"], rngs=rngs),
        dense,
        Dense(config["dense_1"], config["dense_2"], rngs=rngs),
        dense,
        nnx.Dropout(config["dropout_head"], rngs=rngs),
        Dense(config["dense_2"], spec.outputs, rngs=rngs),
    )


VGG16 = {"filters": 64, "dense": 512, "dropout": 0.5, "lr": 0.01, "momentum": 0.9, "batch_size": 64}
"""The control's config. The first block's filters are VGG16's, and the rest is our choice."""


def build_vgg16(config: Mapping[str, Any], spec: hp.data.Spec, rngs: nnx.Rngs) -> nnx.Module:
    """Return the thirteen convolutions and three dense layers of VGG16, with batch norm."""
    height, width, channels = spec.input_shape
    layers: Layers = []
    for factor, depth in (1, 2), (2, 2), (4, 3), (8, 3), (8, 3):
        filters = factor * config["filters"]
        layers += _convolutions(channels, [filters] * depth, 3, nnx.relu, True, rngs)
        # Rounding up lets five poolings leave a pixel of a 28-pixel image.
        layers.append(partial(_pool, padding="SAME"))
        height, width, channels = -(-height // 2), -(-width // 2), filters
    layers.append(flatten)
    for inputs in height * width * channels, config["dense"]:
        layers += [Dense(inputs, config["dense"], rngs=rngs), nnx.relu]
        layers.append(nnx.Dropout(config["dropout"], rngs=rngs))
    return nnx.Sequential(*layers, Dense(config["dense"], spec.outputs, rngs=rngs))
