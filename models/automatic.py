"""A network and a space for data that comes with neither.

Each kind of data gets one structure, because a structure costs a compilation and a size does not.
A `build` reads only its config and the spec, so that a saved winner loads without its data.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

import jaxhpo as hp

Config = Mapping[str, Any]

MAX_IDS = 100_000
"""Larger whole numbers are taken for amounts, not for token ids."""
_CHUNK = 4096


class Dense(nnx.Module):
    """Two hidden layers beside a linear path, which carries a trend beyond the training rows."""

    def __init__(self, config: Config, spec: hp.data.Spec, rngs: nnx.Rngs) -> None:
        inputs = sum(leaf.size for leaf in jax.tree.leaves(spec.batch(1)))
        width = config["width"]
        self.hidden = nnx.Sequential(
            nnx.Linear(inputs, width, rngs=rngs),
            nnx.silu,
            nnx.Linear(width, width, rngs=rngs),
            nnx.silu,
            nnx.Dropout(config["dropout"], rngs=rngs),
            nnx.Linear(width, spec.outputs, rngs=rngs),
        )
        self.linear = nnx.Linear(
            inputs, spec.outputs, kernel_init=nnx.initializers.zeros, rngs=rngs
        )

    def __call__(self, x: Any) -> jax.Array:
        flat = jnp.hstack([_numbers(leaf).reshape(len(leaf), -1) for leaf in jax.tree.leaves(x)])
        return self.hidden(flat) + self.linear(flat)


class Images(nnx.Module):
    """Three strided convolutions, down to a coarse grid that still says where things are."""

    def __init__(self, config: Config, spec: hp.data.Spec, rngs: nnx.Rngs) -> None:
        sides, channels = spec.input_shape[:2], math.prod(spec.input_shape[2:])
        filters = config["filters"]
        # The first layer leaves at most 16 x 16 cells, so the rest costs the same for any image.
        strides = [math.ceil(side / 16) for side in sides]
        self.first = nnx.Conv(channels, filters, [s + 2 for s in strides], strides, rngs=rngs)
        self.second = nnx.Conv(filters, 2 * filters, (3, 3), 2, rngs=rngs)
        self.third = nnx.Conv(2 * filters, 2 * filters, (3, 3), 2, rngs=rngs)
        self.dropout = nnx.Dropout(config["dropout"], rngs=rngs)
        cells = math.prod(math.ceil(side / s / 4) for side, s in zip(sides, strides, strict=True))
        self.head = nnx.Linear(cells * 2 * filters, spec.outputs, rngs=rngs)

    def __call__(self, x: jax.Array) -> jax.Array:
        x = _numbers(x).reshape(*x.shape[:3], -1)
        for convolution in self.first, self.second, self.third:
            x = nnx.relu(convolution(x))
        return self.head(self.dropout(x.reshape(len(x), -1)))


class Sequences(nnx.Module):
    """Two convolutions along readings or embedded ids, for a label a row or a label a step."""

    def __init__(self, config: Config, spec: hp.data.Spec, rngs: nnx.Rngs) -> None:
        filters, self.ids = config["filters"], config.get("ids")
        self.per_step = config.get("labels") == "per_step"
        if self.ids:
            self.embed = nnx.Embed(self.ids + 1, filters, rngs=rngs)
        channels = filters if self.ids else math.prod(spec.input_shape[1:])
        self.first = nnx.Conv(channels, filters, 5, rngs=rngs)
        self.second = nnx.Conv(filters, filters, 3, kernel_dilation=2, rngs=rngs)
        self.dropout = nnx.Dropout(config["dropout"], rngs=rngs)
        self.head = nnx.Linear(filters * (1 if self.per_step else 3), spec.outputs, rngs=rngs)

    def __call__(self, x: jax.Array) -> jax.Array:
        if self.ids:  # Ids that training never saw share the last row.
            x = self.embed(jnp.where((x >= 0) & (x < self.ids), x, self.ids))
        x = nnx.relu(self.first(_numbers(x).reshape(*x.shape[:2], -1)))
        x = x + nnx.relu(self.second(x))
        if not self.per_step:  # The last step matters most to a forecast.
            x = jnp.hstack([x.mean(axis=1), x.max(axis=1), x[:, -1]])
        return self.head(self.dropout(x))


def dense(config: Config, spec: hp.data.Spec, rngs: nnx.Rngs) -> nnx.Module:
    """Build the network for a table."""
    return Dense(config, spec, rngs)


def images(config: Config, spec: hp.data.Spec, rngs: nnx.Rngs) -> nnx.Module:
    """Build the network for images."""
    return Images(config, spec, rngs)


def sequences(config: Config, spec: hp.data.Spec, rngs: nnx.Rngs) -> nnx.Module:
    """Build the network for sequences of readings or of token ids."""
    return Sequences(config, spec, rngs)


def study(dataset: hp.data.Dataset) -> dict[str, Any]:
    """Return the keywords of `hp.tune` for any data set."""
    build, sizes = _network(dataset)
    rows = len(dataset.split().folds[0][0])
    # Batches grow with the data, and a trial's length is set in steps: a small data set gets many
    # passes, and a huge one about two.
    batch_size = int(np.clip(2 ** round(math.log2(rows) / 2), 32, 512))
    longest = 1500 if build is dense else 400
    steps = max(round(longest * max(1, rows / 4000) ** 0.4), 2 * rows // batch_size)
    epochs = min(math.ceil(steps * batch_size / rows), 200 if build is dense else 40)
    task = hp.Supervised(
        build,
        dataset,
        optimizer="adamw",
        schedule="warmup_cosine",
        batch_size=batch_size,
        curve=True,
    )
    space = hp.Space(
        lr=hp.Float(3e-4 if build is dense else 1e-3, 2e-2, log=True),
        weight_decay=hp.Float(1e-3, 1.0, log=True),
        dropout=hp.Float(0.01, 0.5),
        epochs=hp.Int(math.ceil(epochs / (5 if build is dense else 2)), epochs, log=True),
        **sizes,
    )
    budget = 40 if build is dense else 16
    return {"task": task, "space": space, "budget": budget}


def _network(dataset: hp.data.Dataset) -> tuple[Callable[..., nnx.Module], dict[str, Any]]:
    """Choose a build, and the parameters that it reads, from the shapes of a row and its label."""
    row, spec = dataset.spec.batch(1), dataset.spec
    per_step = spec.kind == "classes" and dataset.take([0])[1].ndim > 1
    shape: Any = row.shape[1:] if isinstance(row, jax.ShapeDtypeStruct) else ()
    if per_step and not shape:
        raise hp.InputError("Labels for each step need one input array, or a model of your own.")
    ids = _ids(dataset, per_step) if len(shape) == 1 and row.dtype.kind == "i" else None
    pixels = len(shape) == 3
    if len(shape) == 2 and shape[1] >= 8:  # A recording is seldom square, or made of bytes.
        pixels = shape[0] == shape[1] or dataset.take([0])[0].dtype == np.uint8
    if pixels and not per_step:
        return images, {"filters": hp.Int(8, 32, log=True)}
    if per_step or ids or len(shape) == 2:
        facts = {"ids": ids, "labels": per_step and "per_step"}
        fixed = {name: hp.Choice([value]) for name, value in facts.items() if value}
        return sequences, {"filters": hp.Int(16, 64, log=True), **fixed}
    return dense, {"width": hp.Int(16, 128, log=True)}


def _ids(dataset: hp.data.Dataset, per_step: bool) -> int | None:
    """Return the size of the vocabulary, if rows of whole numbers look like token ids.

    The columns of a table each have a range of their own. Those of a text share one vocabulary.
    """
    rows = dataset.split().fit
    chunks = (dataset.take(part)[0] for part in np.array_split(rows, len(rows) // _CHUNK + 1))
    ranges = np.array([(chunk.min(axis=0), chunk.max(axis=0)) for chunk in chunks], np.int64)
    least, tops = ranges[:, 0].min(), ranges[:, 1].max(axis=0)
    if least < -1 or tops.max() >= MAX_IDS:  # -1 is a common padding.
        return None
    pixels_or_counts = tops.max() < 20 or tops.max() == 255
    shared = len(tops) >= 8 and np.quantile(tops, 0.25) > tops.max() / 2
    return int(tops.max()) + 1 if per_step or (shared and not pixels_or_counts) else None


def _numbers(x: jax.Array) -> jax.Array:
    """Whole numbers arrive unscaled, so their logarithm stands in for them."""
    return jnp.arcsinh(x) if jnp.issubdtype(x.dtype, jnp.integer) else x
