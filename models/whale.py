"""The studies of "The Whale Optimization Algorithm Approach for Deep Neural Networks" (2021).

Five whales search the optimizer, the epochs and the batch size of a fixed dense network, for four
generations. The score is the mean accuracy over three folds.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import optax
from flax import nnx

import jaxhpo as hp

from .keras_defaults import OPTIMIZERS, Dense, flatten

EPOCHS = 50
BATCH_SIZES = (8, 16, 32, 64, 128, 256, 512)
SPACE = hp.Space(
    optimizer=hp.Choice(list(OPTIMIZERS)),
    epochs=hp.Int(1, EPOCHS),
    batch_size=hp.Ordinal(BATCH_SIZES),
)
FIXED: dict[str, Any] = {"optimizer": "adam", "batch_size": 128}
"""The value that a two-dimensional space gives to the parameter that it leaves out."""

SEARCH: dict[str, Any] = {
    "algorithm": partial(hp.algorithms.whale, variant="paper"),
    "population": 5,
    "budget": 20,
}


def dense_network(hidden: Sequence[int], spec: hp.data.Spec, rngs: nnx.Rngs) -> nnx.Module:
    """Return dense layers of the `hidden` widths with ReLU, and then the logits."""
    layers: list[Callable[..., Any]] = [flatten]
    for inputs, outputs in pairwise([math.prod(spec.input_shape), *hidden]):
        layers += [Dense(inputs, outputs, rngs=rngs), nnx.relu]
    return nnx.Sequential(*layers, Dense(hidden[-1], spec.outputs, rngs=rngs))


def build_fashion(config: Mapping[str, Any], spec: hp.data.Spec, rngs: nnx.Rngs) -> nnx.Module:
    """Return the 784-512-10 network."""
    return dense_network([512], spec, rngs)


def build_reuters(config: Mapping[str, Any], spec: hp.data.Spec, rngs: nnx.Rngs) -> nnx.Module:
    """Return the 10000-64-64-46 network."""
    return dense_network([64, 64], spec, rngs)


def optimizer(config: Mapping[str, Any], steps: int) -> optax.GradientTransformation:
    """Return the config's optimizer as Keras sets it up.

    It ignores `steps`, so configs that differ only in their epochs are one training run.
    """
    return OPTIMIZERS[config.get("optimizer", FIXED["optimizer"])]()


def batch_size(config: Mapping[str, Any]) -> int:
    """Return the config's batch size."""
    return config.get("batch_size", FIXED["batch_size"])


def task(build: Callable[..., Any], data: hp.data.Dataset, *, curve: bool = False) -> hp.Supervised:
    """Return the paper's task, which serves `SPACE` and both of its two-dimensional slices."""
    return hp.Supervised(
        build, data, optimizer=optimizer, batch_size=batch_size, folds=3, curve=curve
    )


def fashion(data_dir: Path | None) -> dict[str, Any]:
    """The whale paper's search for a 784-512-10 network on Fashion-MNIST."""
    data = hp.data.load("fashion_mnist", data_dir)
    return {"task": task(build_fashion, data), "space": SPACE, **SEARCH}


def reuters(data_dir: Path | None) -> dict[str, Any]:
    """The whale paper's search for a 10000-64-64-46 network on Reuters topics."""
    data = hp.data.load("reuters", data_dir)
    return {"task": task(build_reuters, data), "space": SPACE, **SEARCH}


STUDIES = {"whale-fashion": fashion, "whale-reuters": reuters}
