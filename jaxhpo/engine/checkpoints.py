"""A long training's progress on disk, so that a kill costs minutes at most."""

import hashlib
import json
import re
import shutil
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from .arrays import load_arrays, save_arrays
from .planner import Pack

INTERVAL = 120.0
"""Seconds of training between two checkpoints of a pack."""

_in_orbax = threading.Lock()


def wait_for_orbax() -> None:
    """Let a save or restore end. Orbax prints tracebacks if the interpreter exits under it."""
    with _in_orbax:
        pass


class Checkpoint:
    """The saved progress of one pack.

    Args:
        root: The folder for all checkpoints, or None to keep none.
        label: Tells this call of the engine, and the pack's configs, from others.
    """

    def __init__(self, root: Path | None, label: object, pack: Pack) -> None:
        self._saved, self._runs, self._folder = time.monotonic(), pack.runs, None
        self._label = label
        if root is not None:
            runs = [(run.jobs, run.key.tolist(), run.done, sorted(run.marks)) for run in pack.runs]
            name = repr((label, pack.shape.lanes, pack.shape.bucket.sizes.tolist(), runs))
            # A function among a config's values has another address in each process.
            name = re.sub(r" at 0x\w+", "", name)
            self._folder = root / hashlib.sha256(name.encode()).hexdigest()[:24]

    def of(self, part: Pack) -> "Checkpoint":
        """Return the checkpoint for a part of this pack, which is discarded with this one."""
        return Checkpoint(self._folder, self._label, part)

    def _numbers(self) -> list[int]:
        # Orbax writes under a longer name, and renames the folder once it is whole.
        names = [p.name for p in self._folder.glob("*")] if self._folder else []
        return sorted(int(name) for name in names if name.isdigit())

    def restore(self, stopped: Callable[[], bool]) -> tuple[list[np.ndarray], np.ndarray] | None:
        """Return the newest state and each lane's step, and give the runs their scores so far."""
        if self._folder is None or not (numbers := self._numbers()):
            return None
        with _in_orbax:
            if stopped():
                return None
            try:
                note, position, *state = load_arrays(self._folder / str(numbers[-1]))
            except Exception:  # A kill may have cut `discard` short. Training again is safe.
                return None
        for run, (metrics, errors) in zip(self._runs, json.loads(note.tobytes()), strict=True):
            run.metrics, run.errors = dict(metrics), dict(errors)
        return state, position

    def save_if_due(
        self, state: Sequence[Any], position: np.ndarray, stopped: Callable[[], bool]
    ) -> None:
        """Save the progress if the last checkpoint is old enough."""
        if self._folder is None or time.monotonic() - self._saved < INTERVAL:
            return
        older = self._numbers()
        note = json.dumps([(list(r.metrics.items()), list(r.errors.items())) for r in self._runs])
        arrays = [np.frombuffer(note.encode(), np.uint8), position, *state]
        with _in_orbax:
            if stopped():
                return
            save_arrays(self._folder / str(max(older, default=0) + 1), arrays)
        for number in older:
            shutil.rmtree(self._folder / str(number))
        self._saved = time.monotonic()

    def discard(self) -> None:
        """Delete the progress, once the results are safe."""
        if self._folder is not None:
            shutil.rmtree(self._folder, ignore_errors=True)
