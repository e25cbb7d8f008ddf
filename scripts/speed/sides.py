"""Which sides run a workload, and running them one after another."""

import importlib.util
import json
import subprocess
import sys
import tempfile
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

import jaxhpo as hp

from .case import Case, Report
from .workloads import WORKLOADS, Size, Workload, sample


class Side(NamedTuple):
    """A way to run a sweep, the package that it needs, and the workloads that it can run."""

    function: str
    package: str
    applies: Callable[[Workload, bool], bool] = lambda workload, gpu: True


def _tiny(workload: Workload, gpu: bool) -> bool:
    return workload is WORKLOADS["tiny-mlp"]


SIDES = {
    "jaxhpo": Side("ours:tune", "jaxhpo"),
    "jaxhpo-evaluate": Side("ours:evaluate", "jaxhpo", _tiny),
    "jaxhpo-command": Side("ours:command_line", "jaxhpo", _tiny),
    "torch-loop": Side("torch_peers:loop", "torch"),
    "torch-processes": Side("torch_peers:processes", "torch"),
    "torch-graphs": Side("torch_peers:graphs", "torch", lambda w, gpu: gpu and not w.grid),
    "torch-vmap": Side(
        "torch_peers:vmap", "torch", lambda w, gpu: w.equal_shapes and w.network != "lstm"
    ),
    "jax-vmap": Side("jax_peers:vmap", "jax", lambda w, gpu: w.equal_shapes),
    "optuna-flax": Side(
        "jax_peers:optuna_loop", "optuna", lambda w, gpu: w is WORKLOADS["small-mlp-mixed"]
    ),
}


def _write_case(folder: Path, workload: Workload, size: Size, gpu: bool, seed: int) -> Case:
    data = hp.data.load(workload.data)
    x, y = data.take(np.random.default_rng(seed).permutation(len(data))[: size.rows])
    parts = np.array_split(np.arange(len(y)), workload.folds if workload.folds > 1 else 6)
    folds = [(np.setdiff1d(np.arange(len(y)), part), part) for part in parts[: workload.folds]]
    configs = workload.configs(size, seed)
    case = Case(folder, workload.network, configs, sample(configs, size.sample), gpu)
    case.save(x, y, folds)
    return case


def run(name: str, size: Size, sides: Collection[str], gpu: bool, seed: int) -> Iterator[Report]:
    """Yield a row for each side that runs the workload. A peer's accuracy comes with ours."""
    workload, ours = WORKLOADS[name], None
    with tempfile.TemporaryDirectory() as folder:
        case = _write_case(Path(folder), workload, size, gpu, seed)
        for label, side in SIDES.items():
            peer = side.package != "jaxhpo"
            if label not in sides or not side.applies(workload, gpu) or (peer and not case.sample):
                continue
            row: Report = {"workload": name, "side": label, "candidates": len(case.configs)}
            if importlib.util.find_spec(side.package) is None:
                yield row | {"skipped": f"{side.package} is not installed"}
                continue
            command = [sys.executable, "-m", "speed", side.function, folder]
            if subprocess.run(command, cwd=Path(__file__).parents[1], check=False).returncode:
                yield row | {"skipped": "it failed"}
                continue
            row |= json.loads((case.folder / "report.json").read_text())
            scores = row.pop("scores")
            scores = {int(i): s for i, s in scores.items()} if peer else dict(enumerate(scores))
            row |= {"timed": len(scores), "accuracy": float(np.mean(list(scores.values())))}
            if label == "jaxhpo":
                ours = row["seconds"], scores
            elif ours is not None:
                row["ratio"] = row["seconds"] / ours[0]
                row["our_accuracy"] = float(np.mean([ours[1][index] for index in scores]))
            yield row
