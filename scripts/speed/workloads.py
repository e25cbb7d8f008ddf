"""What is timed. Every side gets the same rows and the same candidates, drawn from a seed."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

Config = dict[str, Any]


class Size(NamedTuple):
    """How much of a workload a back end gets, and the sample that a looping peer is timed on."""

    candidates: int
    rows: int
    epochs: int
    sample: int


@dataclass(frozen=True)
class Workload:
    """A sweep.

    Attributes:
        sizes: For each parameter of the network, a value, a range or a list to draw from.
        grid: Lists whose every combination is a candidate, in place of the draws.
    """

    network: str
    sizes: Mapping[str, Any]
    cpu: Size | None
    gpu: Size | None
    data: str = "fashion_mnist"
    folds: int = 1
    grid: Mapping[str, Any] = field(default_factory=dict)

    @property
    def equal_shapes(self) -> bool:
        """Whether the candidates differ in the learning rate alone."""
        return not self.grid and not any(isinstance(v, range | list) for v in self.sizes.values())

    def configs(self, size: Size, seed: int) -> list[Config]:
        """Return the candidates."""
        rng = np.random.default_rng(seed)
        fixed = {"epochs": size.epochs}
        if self.grid:
            points = itertools.product(*self.grid.values())
            return [{**fixed, **self.sizes, **dict(zip(self.grid, p, strict=True))} for p in points]

        def draw(values: Any) -> Any:
            return values[rng.integers(len(values))] if isinstance(values, range | list) else values

        return [
            {**fixed, **{name: draw(values) for name, values in self.sizes.items()}}
            | {"lr": float(10 ** rng.uniform(-3.5, -2.3))}
            for _ in range(size.candidates)
        ]


def sample(configs: list[Config], count: int) -> list[int]:
    """Return the positions of `count` of the shortest configs, spread from small to large."""

    def size(index: int) -> tuple[float, float]:
        config = configs[index]
        return config["batch_size"], math.prod(v for v in config.values() if isinstance(v, int))

    shortest = min(config["epochs"] for config in configs)
    pool = sorted((i for i, c in enumerate(configs) if c["epochs"] == shortest), key=size)
    count = min(count, len(pool))
    return [pool[int((turn + 0.5) * len(pool) / count)] for turn in range(count)]


_WIDTHS, _BATCHES = range(16, 129), [32, 64, 128]
_PAPER_BATCHES = [8, 16, 32, 64, 128, 256, 512]
_PAPER_GRID = {
    "optimizer": ["sgd", "rmsprop", "adam", "adadelta", "adagrad", "adamax"],
    "epochs": range(5, 51, 5),
}
_VGG = {f"filters_{block}": [32, 64, 96, 128] for block in range(1, 5)}
_VGG |= {f"kernel_{block}": [3, 4, 5] for block in range(1, 5)}

WORKLOADS = {
    "tiny-mlp": Workload(
        "mlp",
        {"width": 32, "batch_size": 32},
        Size(1024, 1797, 10, 32),
        Size(4096, 1797, 40, 8),
        data="digits",
    ),
    "small-mlp": Workload(
        "mlp", {"width": 32, "batch_size": 32}, Size(64, 60000, 3, 4), Size(1024, 60000, 10, 1)
    ),
    "small-mlp-few": Workload(
        "mlp", {"width": 32, "batch_size": 32}, Size(8, 60000, 3, 2), Size(8, 60000, 10, 1)
    ),
    "small-mlp-mixed": Workload(
        "mlp",
        {"width": _WIDTHS, "second_width": _WIDTHS, "batch_size": _BATCHES},
        Size(200, 1797, 40, 12),
        Size(200, 1797, 1000, 3),
        data="digits",
    ),
    "mlp-mixed": Workload(
        "mlp",
        {"width": _WIDTHS, "second_width": _WIDTHS, "batch_size": _BATCHES},
        Size(64, 60000, 3, 6),
        Size(200, 60000, 10, 3),
    ),
    "wide-mlp": Workload(
        "mlp",
        {"width": 512},
        Size(0, 60000, 1, 14),
        None,
        grid={"batch_size": _PAPER_BATCHES, "lr": [2e-4 * n for n in range(1, 7)]},
    ),
    "whale-table-2": Workload(
        "mlp",
        {"width": 512, "batch_size": 128},
        Size(0, 6000, 0, 6),
        Size(0, 60000, 0, 2),
        folds=3,
        grid=_PAPER_GRID,
    ),
    "whale-table-5": Workload(
        "mlp",
        {"width": 512},
        None,
        Size(0, 60000, 0, 0),
        folds=3,
        grid=_PAPER_GRID | {"batch_size": _PAPER_BATCHES},
    ),
    "cnn": Workload(
        "cnn",
        {"filters": 8, "second_filters": 16, "kernel": 3, "batch_size": 32},
        Size(64, 15000, 1, 2),
        Size(128, 60000, 5, 2),
    ),
    "cnn-mixed": Workload(
        "cnn",
        {"filters": range(4, 17), "second_filters": range(8, 33), "kernel": [3, 4, 5]}
        | {"batch_size": 32},
        Size(32, 30000, 1, 6),
        Size(128, 60000, 3, 3),
    ),
    "lstm": Workload(
        "lstm", {"width": 32, "batch_size": 32}, Size(32, 30000, 2, 2), Size(128, 60000, 5, 2)
    ),
    "lstm-mixed": Workload(
        "lstm",
        {"width": range(8, 65), "batch_size": 32},
        Size(32, 30000, 2, 4),
        Size(128, 60000, 3, 3),
    ),
    "transformer": Workload(
        "transformer", {"width": 32, "batch_size": 32}, Size(64, 15000, 1, 2), Size(64, 60000, 5, 1)
    ),
    "transformer-mixed": Workload(
        "transformer",
        {"width": range(16, 65, 8), "batch_size": 32},
        Size(16, 30000, 2, 4),
        Size(64, 60000, 3, 2),
    ),
    "vgg-mixed": Workload(
        "vgg", _VGG | {"batch_size": 64}, Size(6, 1200, 1, 2), Size(10, 60000, 2, 2)
    ),
}
