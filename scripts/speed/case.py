"""One workload as a side receives it, and what the side reports."""

import json
import resource
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from .workloads import Config

Report = dict[str, Any]


@dataclass(frozen=True)
class Case:
    """The candidates and rows in a folder, which each side's own process reads.

    Attributes:
        sample: The positions of the configs that a looping peer is timed on.
    """

    folder: Path
    network: str
    configs: list[Config]
    sample: list[int]
    gpu: bool

    def save(self, x: np.ndarray, y: np.ndarray, folds: list[Any]) -> None:
        """Write the case, with the training and validation rows of each fold."""
        rows = {f"{part}{n}": fold[part] for n, fold in enumerate(folds) for part in (0, 1)}
        np.savez(self.folder / "rows.npz", x=x, y=y, **rows)
        fields = [self.network, self.configs, self.sample, self.gpu]
        (self.folder / "case.json").write_text(json.dumps(fields))

    @classmethod
    def load(cls, folder: str | Path) -> "Case":
        """Read what `save` wrote."""
        return cls(Path(folder), *json.loads(Path(folder, "case.json").read_text()))

    def rows(self) -> tuple[np.ndarray, np.ndarray, list[tuple[np.ndarray, np.ndarray]]]:
        """Return x, y and the folds."""
        with np.load(self.folder / "rows.npz") as file:
            folds = [(file[f"0{n}"], file[f"1{n}"]) for n in range(len(file.files) // 2 - 1)]
            return file["x"], file["y"], folds

    def whole(self, sample_seconds: float) -> float:
        """Scale the sample's time up to all candidates, by their epochs."""
        epochs = [config["epochs"] for config in self.configs]
        return sample_seconds * sum(epochs) / sum(epochs[index] for index in self.sample)


def peak_bytes(who: int = resource.RUSAGE_SELF) -> int:
    """Return the most host memory that this process has held."""
    return resource.getrusage(who).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
