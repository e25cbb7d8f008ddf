"""The studies of the cuckoo search paper (Wuhan Univ. J. Nat. Sci. 30(2), 2025).

Twenty-five nests tune a CNN, an LSTM and a CNN-LSTM that recognise activities from windows of
sensor readings. The ranges and the hand-set values are the paper's. The linear scales, the
epochs, the CNN's head and the CNN-LSTM's hand-set batch size are ours.
"""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx

import jaxhpo as hp

from .keras_defaults import Conv, Dense, LSTMCell, flatten

EPOCHS = 20

_TRAINING: dict[str, Any] = {
    "lr": hp.Float(0.001, 0.1),
    "rho": hp.Float(0.1, 0.99),
    "batch_size": hp.Int(1, 1000),
}
_CONVOLUTION: dict[str, Any] = {"num_filters": hp.Int(1, 128), "filter_size": hp.Int(1, 10)}
_RECURRENCE: dict[str, Any] = {"num_units": hp.Int(1, 256)}
SPACES = {
    "cnn": hp.Space(**_TRAINING, **_CONVOLUTION),
    "lstm": hp.Space(**_TRAINING, **_RECURRENCE),
    "cnn-lstm": hp.Space(**_TRAINING, **_CONVOLUTION, **_RECURRENCE),
}

_BY_HAND = {"lr": 0.001, "rho": 0.9, "num_filters": 64, "filter_size": 5, "num_units": 128}
HAND_SET = {
    model: {
        name: size if name == "batch_size" else _BY_HAND[name] for name in SPACES[model].parameters
    }
    for model, size in {"cnn": 100, "lstm": 200, "cnn-lstm": 100}.items()
}

SEARCH: dict[str, Any] = {
    "algorithm": partial(hp.algorithms.improved_cuckoo, variant="paper", mode="fused"),
    "population": 25,
    "budget": 100,
}


class LastState(nnx.Module):
    """An LSTM that maps (batch, steps, features) to its last hidden state, (batch, units)."""

    def __init__(self, features: int, units: int, *, rngs: nnx.Rngs) -> None:
        self.cell = LSTMCell(features, units, rngs=rngs)

    def __call__(self, x: jax.Array) -> jax.Array:
        zeros = jnp.zeros((len(x), self.cell.hidden_features))
        (_, hidden), _ = jax.lax.scan(
            lambda carry, step: (self.cell(carry, step)[0], None), (zeros, zeros), x.swapaxes(0, 1)
        )
        return hidden


def _convolution(config: Mapping[str, Any], spec: hp.data.Spec, rngs: nnx.Rngs) -> nnx.Conv:
    return Conv(spec.input_shape[-1], config["num_filters"], (config["filter_size"],), rngs=rngs)


def build_cnn(config: Mapping[str, Any], spec: hp.data.Spec, rngs: nnx.Rngs) -> nnx.Module:
    """Return a convolution over time, flattened into the logits."""
    return nnx.Sequential(
        _convolution(config, spec, rngs),
        nnx.relu,
        flatten,
        Dense(spec.input_shape[0] * config["num_filters"], spec.outputs, rngs=rngs),
    )


def build_lstm(config: Mapping[str, Any], spec: hp.data.Spec, rngs: nnx.Rngs) -> nnx.Module:
    """Return an LSTM whose last state gives the logits."""
    return nnx.Sequential(
        LastState(spec.input_shape[-1], config["num_units"], rngs=rngs),
        Dense(config["num_units"], spec.outputs, rngs=rngs),
    )


def build_cnn_lstm(config: Mapping[str, Any], spec: hp.data.Spec, rngs: nnx.Rngs) -> nnx.Module:
    """Return a convolution over time, and then an LSTM whose last state gives the logits."""
    return nnx.Sequential(
        _convolution(config, spec, rngs),
        nnx.relu,
        LastState(config["num_filters"], config["num_units"], rngs=rngs),
        Dense(config["num_units"], spec.outputs, rngs=rngs),
    )


BUILDS = {"cnn": build_cnn, "lstm": build_lstm, "cnn-lstm": build_cnn_lstm}

DATA = {
    "adlnormal": "the CASAS smart flat",
    "kasteren": "van Kasteren's house",
    "hapt": "UCI HAPT, a stand-in for its physical-activity set",
}


def task(model: str, data: hp.data.Dataset, *, epochs: int = EPOCHS) -> hp.Supervised:
    """Return the paper's task for one of `BUILDS`, on any data set of (steps, channels) windows."""
    return hp.Supervised(BUILDS[model], data, optimizer="rmsprop", epochs=epochs)


def _study(name: str, model: str) -> Callable[[Path | None], dict[str, Any]]:
    def study(data_dir: Path | None) -> dict[str, Any]:
        return {"task": task(model, hp.data.load(name, data_dir)), "space": SPACES[model], **SEARCH}

    study.__doc__ = f"The cuckoo paper's search for its {model.upper()} on {DATA[name]}."
    return study


STUDIES = {f"cuckoo-{name}-{model}": _study(name, model) for name in DATA for model in BUILDS}
