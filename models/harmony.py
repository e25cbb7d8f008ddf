"""The studies of the harmony search paper (Liu, Ouyang, Li, Zhang and Zhan, 2023).

LACHS searches the 20-parameter VGG with a few epochs for each candidate. The winner is then
trained for much longer, on augmented images: see `final_task`.
"""

import dataclasses
import math
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import jaxhpo as hp

from .vgg import SPACE, build_vgg

MEMORY = 10

SEARCH: dict[str, Any] = {
    "algorithm": partial(hp.algorithms.lachs, memory=MEMORY, untuned="random"),
    # The paper improvises one harmony at a time, which is population=1.
    "population": 10,
    "budget": 40,
}

AUGMENT = hp.Augment(rotation=10, shift=0.1, shear=0.1, zoom=0.1, flip=True)


def _vector(*values: Any) -> dict[str, Any]:
    return dict(zip(SPACE.parameters, values, strict=True))


WINNERS = {
    # The paper lists four dropout rates for this one. The fifth, 0.3, is ours.
    "fashion": _vector(
        *(64, 3, 128, 5, 96, 4, 128, 4, 60, 100, "elu", "elu"),
        *(0.2, 0.3, 0.3, 0.4, 0.3, 0.001, 0.99, 64),
    ),
    "cifar10": _vector(
        *(96, 4, 128, 3, 128, 4, 128, 5, 60, 100, "elu", "elu"),
        *(0.3, 0.3, 0.4, 0.2, 0.3, 0.001, 0.95, 32),
    ),
}
"""The configs that the paper reports."""


@dataclasses.dataclass(frozen=True)
class Epochs:
    """A candidate's epochs: more for a lower learning rate, and more for a larger batch.

        ceil(a (lr_max - lr) / (lr_max - lr_min) + b (bs - bs_min) / (bs_max - bs_min) + c)

    The paper gives a, b, c and the formula's inputs. The formula is our reconstruction.
    """

    a: float
    b: float
    c: float

    def __call__(self, config: Mapping[str, Any]) -> int:
        def place(name: str) -> float:
            parameter: Any = SPACE.parameters[name]
            low, high = min(parameter.values), max(parameter.values)
            return (config[name] - low) / (high - low)

        return math.ceil(self.a * (1 - place("lr")) + self.b * place("batch_size") + self.c - 1e-6)


@dataclasses.dataclass(frozen=True)
class Experiment:
    """The paper's settings for one data set, and what `hp.data.load` calls that set."""

    data: str
    title: str
    epochs: Epochs
    final_epochs: int


_CIFAR, _SAVEE = (Epochs(2, 1, 2), 100), (Epochs(10, 5, 10), 500)
EXPERIMENTS = {
    "fashion": Experiment("fashion_mnist", "Fashion-MNIST", Epochs(1, 0.5, 1), 50),
    "cifar10": Experiment("cifar10", "CIFAR-10", *_CIFAR),
    "cifar10-jpeg": Experiment("cifar10_jpeg", "a lossy copy of CIFAR-10", *_CIFAR),
    "cifar10-subset": Experiment("cifar10_subset", "a subset of CIFAR-10", *_CIFAR),
    "savee": Experiment("savee", "your own copy of SAVEE", *_SAVEE),
    "faces": Experiment("cmu_faces", "CMU Faces, a stand-in for SAVEE", *_SAVEE),
}


def load(name: str, data_dir: Path | None = None) -> hp.data.Dataset:
    """Return the data set of one of `EXPERIMENTS`. A stand-in says so in its name."""
    data = hp.data.load(EXPERIMENTS[name].data, data_dir)
    return dataclasses.replace(data, name=f"{data.name} (stand-in)") if name == "faces" else data


def search_task(
    data: hp.data.Dataset, epochs: Epochs | int, *, build: Callable[..., Any] = build_vgg
) -> hp.Supervised:
    """Return the task that scores a candidate, without augmentation."""
    return hp.Supervised(build, data, optimizer="sgd", epochs=epochs)


def final_task(
    data: hp.data.Dataset, epochs: int, *, build: Callable[..., Any] = build_vgg
) -> hp.Supervised:
    """Return the task whose `refit(config)` is the paper's final training."""
    return hp.Supervised(build, data, optimizer="sgd", epochs=epochs, augment=AUGMENT)


def _study(name: str) -> Callable[[Path | None], dict[str, Any]]:
    def study(data_dir: Path | None) -> dict[str, Any]:
        task = search_task(load(name, data_dir), EXPERIMENTS[name].epochs)
        return {"task": task, "space": SPACE, **SEARCH}

    study.__doc__ = f"The harmony paper's search for a VGG on {EXPERIMENTS[name].title}."
    return study


STUDIES = {f"harmony-{name}": _study(name) for name in EXPERIMENTS}
