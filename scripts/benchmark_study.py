"""What a study itself costs for each trial: with storage, and at a million trials beside Optuna.

    python scripts/benchmark_study.py

Each row is measured in a new process. Times count compilation but not imports. Memory is the
process's peak.
"""

import argparse
import importlib.util
import json
import multiprocessing
import resource
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from jaxhpo.space import Float, Space
from jaxhpo.study import Study, load, minimize

Row = dict[str, Any]


def sphere(values: Iterable[Any]) -> Any:
    return sum((value - 0.3) ** 2 for value in values)


def cube(dimensions: int) -> Space:
    return Space({f"x{axis}": Float(-1, 1) for axis in range(dimensions)})


def peak_megabytes() -> float:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / 1e6 if sys.platform == "darwin" else peak * 1024 / 1e6


def timed(name: str, trials: int, dimensions: int, work: Callable[[], object]) -> Row:
    began, cpu = time.perf_counter(), time.process_time()
    work()
    return {
        "what": name,
        "trials": trials,
        "dimensions": dimensions,
        "us_per_trial": (time.perf_counter() - began) / trials * 1e6,
        "cpu_us_per_trial": (time.process_time() - cpu) / trials * 1e6,
        "peak_mb": peak_megabytes(),
    }


def stored(trials: int, population: int = 50, dimensions: int = 10) -> list[Row]:
    """Time ask and tell with every round stored, and then reading the study back."""

    def work(folder: Path, budget: int) -> None:
        study = Study(
            cube(dimensions),
            direction="minimize",
            budget=budget,
            algorithm="random",
            population=population,
            path=folder,
        )
        while asked := study.ask():
            study.tell(asked, [sphere(trial.config.values()) for trial in asked])

    with tempfile.TemporaryDirectory() as root:
        work(Path(root, "warm"), 2 * population)
        before, folder = peak_megabytes(), Path(root, "study")
        name = f"Study, stored, rounds of {population}"
        row = timed(name, trials, dimensions, lambda: work(folder, trials))
        row["memory_bytes_per_trial"] = (row["peak_mb"] - before) * 1e6 / trials
        row["disk_bytes_per_trial"] = (folder / "study.db").stat().st_size / trials
        return [row, timed("load", trials, dimensions, lambda: load(folder))]


def minimized(trials: int, dimensions: int, algorithm: str) -> list[Row]:
    def work() -> object:
        space = cube(dimensions)
        return minimize(
            lambda c: sphere(c.values()), space, budget=trials, algorithm=algorithm
        ).best

    return [timed(f"minimize, {algorithm}", trials, dimensions, work)]


def optuna_random(trials: int, dimensions: int) -> list[Row]:
    import optuna

    def objective(trial: optuna.Trial) -> float:
        return sphere(trial.suggest_float(f"x{axis}", -1, 1) for axis in range(dimensions))

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(seed=0))
    return [timed("Optuna, random", trials, dimensions, lambda: study.optimize(objective, trials))]


def apart(measure: Callable[..., list[Row]], *arguments: Any) -> list[Row]:
    """Measure in a new process, which has a peak of its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(measure, *arguments).result()


def rows(scale: float = 1.0) -> list[Row]:
    """Return all measurements, with `scale` times the usual numbers of trials.

    Optuna runs 5,000 trials in memory, which favours it: its cost for a trial grows with the study.
    """
    found = [row for trials in (10_000, 100_000) for row in apart(stored, int(trials * scale))]
    for dimensions in (2, 20):
        ours = [
            row
            for algorithm in ("random", "auto")
            for row in apart(minimized, int(1_000_000 * scale), dimensions, algorithm)
        ]
        found += ours
        if importlib.util.find_spec("optuna"):
            [peer] = apart(optuna_random, max(1, int(5_000 * scale)), dimensions)
            found.append(peer)
            for row in ours:
                row["times_optuna"] = peer["us_per_trial"] / row["us_per_trial"]
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the numbers of trials")
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    for row in rows(arguments.scale):
        figures = (f"{k}={v:,.{1 if isinstance(v, float) else 0}f}" for k, v in [*row.items()][1:])
        print(json.dumps(row) if arguments.json else f"{row['what']:30}{'  '.join(figures)}")


if __name__ == "__main__":
    main()
