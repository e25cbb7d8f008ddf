"""A folder of finished searches, refits and rows, which several processes can fill at once."""

import hashlib
import json
import math
import os
import platform
import re
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
from filelock import FileLock

import jaxhpo as hp

from . import tables
from .tables import Record


def hardware() -> str:
    """Describe the machine that trains."""
    device = jax.devices()[0]
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    host = f"{cores} {platform.machine()} CPU cores, JAX {jax.__version__}"
    return (
        host if device.platform == "cpu" else f"{jax.device_count()} x {device.device_kind}, {host}"
    )


def trial_records(trials: Sequence[hp.Trial]) -> list[Record]:
    """Return the trials as JSON values. A failed trial's score is None."""
    return [
        {
            "config": dict(trial.config),
            "score": trial.score if math.isfinite(trial.score) else None,
            "round": trial.round,
            "seconds": trial.seconds,
            "history": [point for point in trial.history if math.isfinite(point[1])],
        }
        for trial in trials
    ]


@dataclass(frozen=True)
class Ledger:
    """The results of one paper at one scale.

    A *row* is one method on one experiment with one seed. The tables are rewritten from all rows
    in the folder whenever one is added, so it does not matter which process made which.

    Attributes:
        folder: Where everything is kept.
        title: The heading of the tables.
        scale: The preset's settings, for the summary.
        methods: The order of the rows.
    """

    folder: Path
    title: str
    scale: Mapping[str, Any]
    methods: Sequence[str]

    def once(self, kind: str, name: str, compute: Callable[[Path], Record]) -> Record:
        """Return a stored record. If there is none, `compute(folder)` makes it, in one process."""
        file = self._file(kind, name)
        with FileLock(file.with_suffix(".lock")):
            if not file.exists():
                start = time.perf_counter()
                record = compute(file.with_suffix(""))
                facts = {"seconds": time.perf_counter() - start, "hardware": hardware()}
                _write(file, facts | record)
            return _read(file)

    def search(self, name: str, task: hp.Task, space: hp.Space, **options: Any) -> Record:
        """Return the "trials" and "seconds" of `hp.tune`, which resumes where it was stopped."""

        def tune(path: Path) -> Record:
            result = hp.tune(task, space, path=path, **options)
            return {
                "trials": trial_records(result.trials),
                "algorithm": result.algorithm,
                "population": result.population,
                "seconds": sum(result.timings.values()),  # These span interruptions.
                "compiling": result.timings["compiling"],
            }

        return self.once("searches", name, tune)

    def refit(self, name: str, task: hp.Supervised, config: Mapping[str, Any], seed: int) -> Record:
        """Return the "test" score of a config. Methods that find the same config share it."""

        def train(path: Path) -> Record:
            final = task.refit(config, seed=seed, checkpoints=path)
            return {
                "test": final.test_score,
                "baseline": final.baseline,
                "history": final.history,
                "confusion": final.confusion.tolist() if final.confusion is not None else None,
                "classes": [str(label) for label in final.classes or ()],
            }

        digest = hashlib.sha256(json.dumps(dict(config), sort_keys=True).encode()).hexdigest()
        return self.once("refits", f"{name} {digest[:12]} {seed}", train)

    def add(self, row: Record) -> None:
        """Store a row and rewrite the tables. A refit that the row had before is kept."""
        file = self._file("rows", f"{row['experiment']} {row['method']} {row['seed']}")
        with FileLock(self.folder / "tables.lock"):
            earlier = _read(file) if file.exists() else {}
            _write(file, earlier | row)
        self.write_tables()

    def finish(self, row: Record, task: hp.Supervised | None, name: str) -> None:
        """Store and print a row. With a `task`, refit its config too, under `name`."""
        row = {"config": tables.winner(row), **row} if "search" in row else row
        self.add(row)  # First without the refit, which may take longer than the search did.
        if task is not None and row["config"] is not None:
            try:
                row = row | {"refit": self.refit(name, task, row["config"], row["seed"])}
            except hp.InputError:
                raise
            except hp.JaxhpoError as error:  # One diverged training must not end the comparison.
                print(error, file=sys.stderr)
            else:
                self.add(row)
        print(tables.line(row), flush=True)

    def rows(self) -> list[Record]:
        """Return all rows, in the order of the tables."""

        def place(row: Record) -> tuple[Any, ...]:
            method = row["method"]  # A variant is called "method (how it differs)".
            return row["experiment"], self.methods.index(method.split()[0]), method, row["seed"]

        return sorted(map(_read, self.folder.glob("rows/*.json")), key=place)

    def write_tables(self) -> None:
        """Write the tables and summary.json from what is finished."""
        if not any(self.folder.glob("rows/*.json")):
            raise hp.InputError(f"{self.folder} has no finished rows. Check --out and --preset.")
        with FileLock(self.folder / "tables.lock"):
            rows = self.rows()
            parts = [_read(file) for kind in _WORK for file in self.folder.glob(f"{kind}/*.json")]
            comparison = tables.comparison(rows)
            summary = {
                "title": self.title,
                "preset": self.folder.name,
                "scale": {n: v for n, v in self.scale.items() if n not in ("seeds", "data")},
                "hardware": sorted({part["hardware"] for part in parts}),
                "wall_seconds": round(sum(part["seconds"] for part in parts), 1),
                "comparison": [{n: v for n, v in e.items() if v is not None} for e in comparison],
            }
            _write(self.folder / "summary.json", summary)
            title = f"{self.title}, {self.folder.name} preset"
            tables.write(self.folder / "comparison", title, tables.readable(comparison))
            tables.write(self.folder / "top_four", title, tables.top_four(rows))

    def _file(self, kind: str, name: str) -> Path:
        (self.folder / kind).mkdir(parents=True, exist_ok=True)
        return self.folder / kind / f"{slug(name)}.json"


_WORK = ("searches", "refits")


def slug(name: str) -> str:
    """Return a name that suits a file."""
    return "-".join(re.findall(r"[a-z0-9]+", name.lower()))


def _read(file: Path) -> Record:
    return json.loads(file.read_text(encoding="utf-8"))


def _write(file: Path, record: Record) -> None:
    """Replace the file in one move, so that an interruption leaves no half of it."""
    draft = file.with_suffix(".draft")
    draft.write_text(json.dumps(record), encoding="utf-8")
    draft.replace(file)
