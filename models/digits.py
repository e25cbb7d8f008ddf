"""A first sweep that needs no download: a small dense network on scikit-learn's 8x8 digits."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from flax import nnx

import jaxhpo as hp


def build(config: Mapping[str, Any], spec: hp.data.Spec, rngs: nnx.Rngs) -> nnx.Module:
    """Return two hidden layers, each of its own width."""
    first, second = config["width1"], config["width2"]
    return nnx.Sequential(
        nnx.Linear(spec.input_shape[-1], first, rngs=rngs),
        nnx.relu,
        nnx.Linear(first, second, rngs=rngs),
        nnx.relu,
        nnx.Dropout(config["dropout"], rngs=rngs),
        nnx.Linear(second, spec.outputs, rngs=rngs),
    )


def digits(data_dir: Path | None) -> dict[str, Any]:
    """A dense network on 1,797 handwritten digits. It needs no download."""
    task = hp.Supervised(
        build,
        hp.data.load("digits", data_dir),
        optimizer="adamw",
        schedule="cosine",
        batch_size=64,
        epochs=20,
        curve=True,
    )
    space = hp.Space(
        lr=hp.Float(2e-3, 3e-2, log=True),
        weight_decay=hp.Float(1e-3, 1.0, log=True),
        width1=hp.Int(64, 256, log=True),
        width2=hp.Int(24, 64, log=True),
        dropout=hp.Float(0.01, 0.3),
    )
    return {"task": task, "space": space, "budget": 40, "population": 10}


STUDIES = {"digits": digits}
