"""`Study`: the loop, driven by its user."""

import numbers
import time
from collections.abc import Iterable
from typing import Any, Self

import numpy as np

from ..engine.jobs import describe
from ..errors import InputError, JaxhpoError
from ..space import Config, Space
from .hosts import Hosts
from .loop import Callback
from .opening import AlgorithmLike, Configs, Goal, Options, PathLike, open_loop
from .result import Result
from .table import Details
from .trial import Trial


class Study:
    """Asks for trials and is told their scores, which may come from anywhere.

    The options are those of `tune`. With `path`, the study holds the folder's lock until `ask`
    returns nothing, or until it is closed or dropped.

    Example:
        >>> study = Study(Space(x=Float(-1, 1)), direction="minimize", budget=30)
        >>> while trials := study.ask():
        ...     study.tell(trials, [trial.config["x"] ** 2 for trial in trials])
        >>> best = study.result.best
    """

    def __init__(
        self,
        space: Space,
        *,
        direction: str,
        budget: int | None = None,
        algorithm: AlgorithmLike = "auto",
        population: int | None = None,
        seed: int = 0,
        path: PathLike | None = None,
        initial: Configs | None = None,
        timeout: float | None = None,
        callbacks: Iterable[Callback] | None = None,
    ) -> None:
        options = Options(budget, algorithm, population, seed, path, initial, timeout, callbacks)
        self._loop = open_loop(space, options, Goal(direction), Hosts(alone=True))
        self._closed, self._since = False, time.perf_counter()
        self._asked: dict[int, Config] = {}

    @property
    def result(self) -> Result:
        """The trials so far."""
        return self._loop.result

    def ask(self) -> list[Trial]:
        """Return the trials that need a score, or an empty list when the study is over.

        A new round begins once all of the last one has been told. Until then, `ask` returns the
        trials that are still pending. A config that repeats an earlier one is answered from memory.
        """
        if self._closed:
            return []
        before = len(self._loop.table)
        waiting = self._loop.ask()
        if len(self._loop.table) > before:
            self._since = time.perf_counter()
        if not len(self._loop.waiting()):
            self.close()
        trials = self._loop.table.trials(waiting)
        self._asked = {trial.number: trial.config for trial in trials}
        return trials

    def tell(self, trials: Trial | Iterable[Trial], scores: Any) -> None:
        """Record the scores of some pending trials, in any order. On an error nothing changes.

        Args:
            trials: Trials from `ask`, or one of them.
            scores: A number for each. A NaN, an infinity or an exception marks its trial as failed.
        """
        if isinstance(trials, Trial):
            trials, scores = [trials], [scores]
        trials, scores = _listed("trials", trials), _listed("scores", scores)
        if len(trials) != len(scores):
            raise InputError(f"tell got {len(trials):,} trials but {len(scores):,} scores.")
        told = self._pending(trials)
        values = np.array([_score(n, score) for n, score in zip(told, scores, strict=True)])
        if not told:
            return
        if self._closed:
            raise JaxhpoError("This study is closed. Open it again to tell its pending trials.")
        errors = {
            number: Details(error=describe(score)).text()
            for number, score in zip(told, scores, strict=True)
            if isinstance(score, Exception)
        }
        seconds = (now := time.perf_counter()) - self._since
        self.result.timings["training"] += seconds
        self._since = now
        self._loop.finish(np.array(told), values, seconds / len(told), errors)
        self._loop.announce()
        if self._loop.table.finished >= self.result.budget and not len(self._loop.waiting()):
            self.close()

    def close(self) -> None:
        """Let another writer have the study's folder. Pending trials come back on resuming."""
        self._closed = True
        self._loop.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _pending(self, trials: list[Any]) -> list[int]:
        """Return the numbers of `trials`, or raise unless each is ours and waits for a score."""
        table = self._loop.table
        for trial in trials:
            if not isinstance(trial, Trial):
                raise InputError(f"tell takes the trials that ask returned, not {trial!r}.")
            if not 0 <= trial.number < len(table):
                raise InputError(f"Trial {trial.number} is not from this study.")
        told = [trial.number for trial in trials]
        waiting = set(self._loop.waiting().tolist())
        for trial in trials:
            # Comparing configs is slow, and only needed for a trial that has been copied.
            handed_out = trial.config is self._asked.get(trial.number)
            if not handed_out and trial.config != self.result.trials[trial.number].config:
                raise InputError(
                    f"Trial {trial.number} is not from this study: its config differs."
                )
            if trial.number not in waiting:
                raise InputError(f"Trial {trial.number} cannot be told twice.")
            waiting.remove(trial.number)
        return told


def _listed(name: str, values: Any) -> list[Any]:
    if hasattr(values, "shape") and len(values.shape):
        return list(np.asarray(values))  # One transfer from the device, not one for each score.
    if (
        isinstance(values, str | bytes | dict | set)
        or hasattr(values, "shape")
        or not isinstance(values, Iterable)
    ):
        raise InputError(f"{name} must be a list, not {values!r}.")
    return list(values)


def _score(number: int, value: Any) -> float:
    if isinstance(value, Exception):
        return np.nan
    plain = value.item() if getattr(value, "shape", None) == () else value
    if isinstance(plain, bool) or not isinstance(plain, numbers.Real):
        raise InputError(
            f"The score of trial {number} must be a number, not {value!r}. "
            "For a failure, tell NaN or the exception."
        )
    try:
        return float(plain)
    except OverflowError:
        raise InputError(f"The score of trial {number} is too large for a float.") from None
