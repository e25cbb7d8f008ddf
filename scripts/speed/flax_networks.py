"""The networks in stock Flax. torch_networks.py has their twins."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from itertools import pairwise
from typing import Any

import jax
from flax import nnx

from jaxhpo_models.cuckoo import LastState
from jaxhpo_models.keras_defaults import flatten

Config = Mapping[str, Any]
_pool = partial(nnx.max_pool, window_shape=(2, 2), strides=(2, 2))


def _rows(images: jax.Array) -> jax.Array:
    return images[..., 0]


def mlp(config: Config, spec: Any, rngs: nnx.Rngs) -> nnx.Module:
    widths = [config[name] for name in ("width", "second_width") if name in config]
    layers: list[Callable[..., Any]] = [flatten]
    for inputs, outputs in pairwise([math.prod(spec.input_shape), *widths]):
        layers += [nnx.Linear(inputs, outputs, rngs=rngs), nnx.relu]
    return nnx.Sequential(*layers, nnx.Linear(widths[-1], 10, rngs=rngs))


def cnn(config: Config, spec: Any, rngs: nnx.Rngs) -> nnx.Module:
    layers: list[Callable[..., Any]] = []
    for inputs, outputs in pairwise([1, config["filters"], config["second_filters"]]):
        layers += [nnx.Conv(inputs, outputs, (config["kernel"],) * 2, rngs=rngs), nnx.relu, _pool]
    return nnx.Sequential(*layers, flatten, nnx.Linear(49 * outputs, 10, rngs=rngs))


def lstm(config: Config, spec: Any, rngs: nnx.Rngs) -> nnx.Module:
    width = config["width"]
    return nnx.Sequential(_rows, LastState(28, width, rngs=rngs), nnx.Linear(width, 10, rngs=rngs))


class Transformer(nnx.Module):
    """One pre-norm block over an image's rows."""

    def __init__(self, config: Config, spec: Any, rngs: nnx.Rngs) -> None:
        width = config["width"]
        self.embed = nnx.Linear(28, width, rngs=rngs)
        self.places = nnx.Param(0.02 * jax.random.normal(rngs.params(), (28, width)))
        self.attend = nnx.Sequential(
            nnx.LayerNorm(width, rngs=rngs),
            nnx.MultiHeadAttention(4, width, decode=False, rngs=rngs),
        )
        self.mix = nnx.Sequential(
            nnx.LayerNorm(width, rngs=rngs),
            nnx.Linear(width, 2 * width, rngs=rngs),
            nnx.relu,
            nnx.Linear(2 * width, width, rngs=rngs),
        )
        self.head = nnx.Linear(width, 10, rngs=rngs)

    def __call__(self, images: jax.Array) -> jax.Array:
        x = self.embed(_rows(images)) + self.places[...]
        x += self.attend(x)
        return self.head((x + self.mix(x)).mean(axis=1))


def vgg(config: Config, spec: Any, rngs: nnx.Rngs) -> nnx.Module:
    layers: list[Callable[..., Any]] = []
    channels = 1
    for block in range(1, 5):
        filters, kernel = config[f"filters_{block}"], (config[f"kernel_{block}"],) * 2
        for inputs in channels, filters:
            layers.append(nnx.Conv(inputs, filters, kernel, use_bias=False, rngs=rngs))
            layers += [nnx.BatchNorm(filters, momentum=0.9, rngs=rngs), nnx.relu]
        layers += [_pool, nnx.Dropout(0.2, rngs=rngs)]
        channels = filters
    head = nnx.Linear(channels, 100, rngs=rngs), nnx.relu, nnx.Linear(100, 10, rngs=rngs)
    return nnx.Sequential(*layers, flatten, *head)


NETWORKS: dict[str, Callable[..., nnx.Module]] = {
    "mlp": mlp,
    "cnn": cnn,
    "lstm": lstm,
    "transformer": Transformer,
    "vgg": vgg,
}
