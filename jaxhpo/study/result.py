"""What every driver returns."""

import collections
import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from ..errors import InputError, JaxhpoError, whole_number
from ..space import Space
from . import frames, storage
from .description import Description
from .table import FAILED, STATUSES, Table, Trials
from .trial import Trial

if TYPE_CHECKING:
    import pandas as pd

MAX_NOTES = 16_000_000
"""Bytes of JSON in all of a study's notes."""

ACTIVITIES = ("search", "tracing", "compiling", "training")


class Retrainer(Protocol):
    """Trains a study's configs again."""

    def refit(self, trial: Trial) -> Any: ...

    def confirm(self, trials: Sequence[Trial], repeats: int) -> list[Trial]: ...


class Result:
    """A study's trials, and the best of them. It grows while the study runs.

    Attributes:
        space: What was searched. In a loaded study it has no `where` constraints.
        direction: "maximize" or "minimize".
        metric: The name of the score.
        algorithm: The algorithm's name. For "auto" it also says what was chosen.
        scheduler: The scheduler with its options, or None.
        path: The study's folder, or None.
        timings: Seconds of search, tracing, compiling and training, over all runs of the study.
        notes: What `attach` has been given since the last trial finished.
    """

    def __init__(self, description: Description, table: Table, path: Path | None) -> None:
        self.space: Space = description.space
        self.direction, self.metric = description.direction, description.metric
        self.algorithm, self.scheduler = description.algorithm, description.scheduler
        self.budget, self.population = description.budget, description.population
        self.seed = description.seed
        self.path = path
        self.timings = dict.fromkeys(ACTIVITIES, 0.0)
        self.notes: dict[str, Any] = {}
        self._table = table
        self._finals: dict[int, Any] = {}
        # The driver fills these in.
        self._retrainer: Retrainer | None = None
        self._writer: storage.Writer | None = None
        self._writes = True

    @property
    def trials(self) -> Sequence[Trial]:
        """All trials, in order."""
        return Trials(self._table, range(len(self._table)))

    @property
    def best(self) -> Trial:
        """The best trial. Raises `JaxhpoError` if none has a score."""
        if self._table.best is not None:
            return self._table.trials([self._table.best])[0]
        if top := self.top(1):
            return top[0]
        if not (failures := self.failures()):
            raise JaxhpoError("No trial has finished yet.")
        lines = [f"  {count:,} x {reason}" for reason, count in list(failures.items())[:5]]
        if len(failures) > 5:
            lines.append(f"  and {len(failures) - 5:,} other reasons")
        total = sum(failures.values())
        raise JaxhpoError("\n".join([f"All {total:,} finished trials failed:", *lines]))

    def top(self, k: int = 5) -> list[Trial]:
        """Return the best `k` trials with distinct configs, best first.

        Failures are left out. A trial that stopped early comes after all that trained for longer.
        """
        return self._table.trials(self.ranking()[: whole_number("k", k, least=0)])

    def ranking(self) -> np.ndarray:
        """Return the numbers of the trials that `top` chooses from, best first."""
        return self._table.ranking()

    @property
    def counts(self) -> dict[str, int]:
        """The number of trials with each status."""
        counts = np.bincount(self._table.rows["status"], minlength=len(STATUSES))
        return dict(zip(STATUSES, counts.tolist(), strict=True))

    def failures(self) -> dict[str, int]:
        """Return how many trials failed for each reason, the commonest first."""
        failed = np.flatnonzero(self._table.rows["status"] == FAILED).tolist()
        reasons = (str(self._table.details_of(number).error) for number in failed)
        return dict(collections.Counter(reasons).most_common())

    @property
    def codes(self) -> np.ndarray:
        """The trials' configs (n, d), in the form that the methods of `space` take."""
        codes = self._table.rows["code"]
        codes.flags.writeable = False
        return codes

    def columns(self) -> dict[str, np.ndarray]:
        """Return each trial's number, round, status, score, seconds and repeat_of (-1: none)."""
        return frames.columns(self._table)

    def to_dataframe(self) -> "pd.DataFrame":
        """Return a row for each trial: `columns`, then its error, parameters and metrics."""
        return frames.data_frame(self._table, self.space)

    def refit(self, trial: Trial | None = None) -> Any:
        """Train the best config, or that of `trial`, and return the task's final model.

        This is the one place where the test split is read. A second call returns the same object.
        """
        retrainer = self._need_task("refit")
        trial = self.best if trial is None else self._own(trial)
        if trial.number not in self._finals:
            self._finals[trial.number] = retrainer.refit(trial)
        return self._finals[trial.number]

    def confirm(self, top: int = 5, repeats: int = 10) -> list[Trial]:
        """Train the `top` best configs on `repeats` fresh seeds, and return them, best first.

        The best of many noisy scores is too good. These trials hold only the fresh scores, with
        their `standard_error`. The study itself does not change.
        """
        retrainer = self._need_task("confirm")
        leaders = self.top(whole_number("top", top)) or [self.best]
        trials = retrainer.confirm(leaders, whole_number("repeats", repeats, least=2))
        sign = self._table.sign
        return sorted(trials, key=lambda t: np.inf if t.error is not None else sign * t.score)

    def pareto(
        self,
        first: str = "score",
        second: str = "parameters",
        *,
        directions: Mapping[str, str] | None = None,
    ) -> list[Trial]:
        """Return the complete trials that no other beats on both figures, best in `first` first.

        Args:
            first: "score", "seconds", a metric or a numeric parameter.
            second: Likewise.
            directions: "maximize" or "minimize" for a figure whose direction is not known.
        """
        known = {"score": self.direction, self.metric: self.direction, **(directions or {})}
        return self._table.trials(frames.pareto(self._table, self.space, (first, second), known))

    def attach(self, name: str, value: Any) -> None:
        """Keep a JSON value in `notes`, and with the stored study, until more trials finish."""
        try:
            text = json.dumps({**self.notes, name: value})
        except (TypeError, ValueError) as error:
            raise InputError(f"The note {name!r} is not JSON: {error}.") from None
        whole_number("The size of the notes in bytes", len(text), most=MAX_NOTES)
        if self._writer is not None:
            self._writer.write({"notes": text})
        elif self.path is not None and self._writes:
            text = self._attach_later(self.path, name, value)
        self.notes = json.loads(text)

    def _attach_later(self, path: Path, name: str, value: Any) -> str:
        writer = storage.Writer(path)
        try:
            stored = writer.read()
            if stored is None or stored.trials.rows.tobytes() != self._table.rows.tobytes():
                raise JaxhpoError(f"The study in {path} has changed since this result was made.")
            text = json.dumps({**json.loads(stored.entries["notes"]), name: value})
            writer.write({"notes": text})
        finally:
            writer.close()
        return text

    def _need_task(self, action: str) -> Retrainer:
        if self._retrainer is None:
            raise JaxhpoError(
                f"{action}() needs a result from hp.tune, which knows the task. For a stored "
                "study, make the same hp.tune call again: finished trials are not trained twice."
            )
        return self._retrainer

    def _own(self, trial: Trial) -> Trial:
        known = isinstance(trial, Trial) and trial.number < len(self._table)
        if not known or self.trials[trial.number].config != trial.config:
            raise InputError(f"Expected one of this study's trials, not {trial!r}.")
        return self.trials[trial.number]

    def __repr__(self) -> str:
        counts = ", ".join(f"{count:,} {status}" for status, count in self.counts.items() if count)
        best = "".join(f"; best {self.metric} {t.score:.6g} with {t.config}" for t in self.top(1))
        return f"<Result of {self.algorithm}: {counts or 'no trials'}{best}>"


def load(path: str | os.PathLike[str]) -> Result:
    """Return the result stored in a study's folder. It needs no task, and runs no stored code."""
    folder = folder_of(path)
    description, entries, trials = storage.read(folder)
    space = description.space
    table = Table(space.configs, space.dimensions, description.direction, len(trials.numbers))
    table.apply(trials)
    result = Result(description, table, folder)
    result.timings, result.notes = json.loads(entries["timings"]), json.loads(entries["notes"])
    return result


def folder_of(path: str | os.PathLike[str]) -> Path:
    """Return a study's `path` in a form that a later change of directory does not move."""
    if not isinstance(path, str | os.PathLike) or not os.fspath(path):
        raise InputError(f"path must name a folder, not {path!r}.")
    if "://" in os.fspath(path):
        raise InputError(f"path must be a folder on a mounted file system, not {path!r}.")
    return Path(path).expanduser().absolute()
