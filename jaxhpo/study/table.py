"""A study's trials, held as rows of one array. `Trial` objects are made on demand."""

import bisect
import json
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self, get_args, overload

import numpy as np

from ..space import Config
from .trial import Status, Trial

STATUSES: tuple[Status, ...] = get_args(Status)
PENDING, COMPLETE, FAILED, STOPPED = range(4)
OWN = -1
"""The `source` of a trial that repeats no earlier one."""


def row_type(dimensions: int) -> np.dtype:
    """Return the type of a trial's row.

    `source` is the earlier trial that it repeats. `tier` is the number of scheduled stages that it
    is short of its full duration: scores are comparable within a tier, and a lower tier is better.
    """
    numbers = [("round", "<i8"), ("source", "<i8"), ("status", "<i4"), ("tier", "<i4")]
    return np.dtype(
        [*numbers, ("score", "<f8"), ("seconds", "<f8"), ("code", "<f8", (dimensions,))]
    )


@dataclass
class Details:
    """What a trial has beyond its row. It is held and stored as JSON.

    Attributes:
        stages: [stage, score] for each stage of its round that it has finished.
        schedule: [duration, code] for each config that trained its weights, if they vary.
        origin: Its first code, if it has changed since.
    """

    error: str | None = None
    scores: list[list[float]] = field(default_factory=list)
    metrics: dict[str, float] = field(default_factory=dict)
    history: list[Any] = field(default_factory=list)
    stages: list[Any] = field(default_factory=list)
    schedule: list[Any] = field(default_factory=list)
    origin: list[float] | None = None

    @classmethod
    def parse(cls, text: str | None) -> Self:
        return cls(**json.loads(text)) if text else cls()

    def text(self) -> str:
        return json.dumps({k: v for k, v in vars(self).items() if v}, separators=(",", ":"))


class Batch(NamedTuple):
    """New or changed trials, which take effect together."""

    numbers: np.ndarray
    rows: np.ndarray
    details: Mapping[int, str]


class Table:
    """The trials of a study.

    Args:
        configs: From codes (n, d) to their configs.
        direction: Which way is better.
        expected: How many trials there may come to be.
    """

    def __init__(
        self,
        configs: Callable[[np.ndarray], list[Config]],
        dimensions: int,
        direction: str,
        expected: int,
    ) -> None:
        self.configs = configs
        self.sign = -1.0 if direction == "maximize" else 1.0
        self.details: dict[int, str] = {}
        self._expected = expected
        self._room = np.empty(0, row_type(dimensions))
        self.rows = self._room
        self.finished = 0
        self.best: int | None = None
        """The best complete trial. Of equals, the first."""

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def rounds(self) -> int:
        """The number of rounds that have begun."""
        return int(self.rows[-1]["round"]) + 1 if len(self) else 0

    def round(self, index: int) -> slice:
        """Return where the trials of a round are."""
        rounds = self.rows["round"]
        return slice(bisect.bisect_left(rounds, index), bisect.bisect_right(rounds, index))

    def apply(self, batch: Batch) -> None:
        """Add or replace trials. Only a pending trial is ever replaced."""
        numbers, rows, details = batch
        if not len(numbers):
            return
        count = max(len(self), int(numbers.max()) + 1)
        if count > len(self._room):
            self._grow(count)
        self.details.update(details)
        _whole(self._room)[numbers] = _whole(rows)
        self.rows = self._room[:count]
        self.finished += int(np.count_nonzero(rows["status"]))
        complete = numbers[rows["status"] == COMPLETE]
        if len(complete):
            if self.best is not None:
                complete = np.append(complete, self.best)
            losses = self.sign * self.rows["score"][complete]
            self.best = int(complete[losses == losses.min()].min())

    def take(self, numbers: np.ndarray) -> np.ndarray:
        """Return a copy of some rows."""
        return _whole(self.rows)[numbers].view(self.rows.dtype)

    def _grow(self, count: int) -> None:
        # Pages that are never touched cost nothing. With steps that end on the expected size, the
        # last copy is an eighth of the table, not all of it.
        size = self._expected if self._expected >= count else 2 * count
        while size // 8 >= count:
            size //= 8
        room = np.empty(size, self._room.dtype)
        _whole(room)[: len(self)] = _whole(self.rows)
        self._room = room

    def ranking(self) -> np.ndarray:
        """Return the trials that have a score, one for each config, best first."""
        rows = self.rows
        numbers = np.flatnonzero(np.isfinite(rows["score"]) & (rows["source"] == OWN))
        numbers = numbers[np.lexsort((self.sign * rows["score"][numbers], rows["tier"][numbers]))]
        if self.details:  # Only trained trials can come to share a config, by PBT's copying.
            _, firsts = np.unique(rows["code"][numbers], axis=0, return_index=True)
            return numbers[np.sort(firsts)]
        return numbers

    def details_of(self, number: int) -> Details:
        """Return a trial's details, which for a repeat are those of its source."""
        source, score = self.rows["source"][number], self.rows["score"][number]
        details = Details.parse(self.details.get(int(number if source == OWN else source)))
        if self.rows["status"][number] != FAILED:
            details.error = None
        elif details.error is None:
            details.error = f"The score is {score}."
        return details

    def trials(self, numbers: Sequence[int] | np.ndarray) -> list[Trial]:
        """Return the trials with these numbers."""
        numbers = np.asarray(numbers, np.int64)
        rows = self.take(numbers)
        plain = rows[["round", "source", "status", "score", "seconds"]].tolist()
        found = zip(numbers.tolist(), self.configs(rows["code"]), plain, strict=True)
        return [self._trial(number, config, *row) for number, config, row in found]

    def _trial(
        self,
        number: int,
        config: Config,
        round: int,
        source: int,
        status: int,
        score: float,
        seconds: float,
    ) -> Trial:
        details = self.details_of(number)
        score = score if math.isfinite(score) else math.nan
        schedule = [(start, self.configs(np.array([code]))[0]) for start, code in details.schedule]
        return Trial(
            number,
            config,
            score,
            STATUSES[status],
            details.error,
            np.array(details.scores or [[score]]),
            details.metrics,
            tuple((duration, value) for duration, value in details.history),
            tuple(schedule),
            round,
            seconds,
            None if source == OWN else source,
        )


def _whole(rows: np.ndarray) -> np.ndarray:
    """Return rows as plain bytes, which NumPy copies many times faster than field by field."""
    return rows.view(f"V{rows.itemsize}")


class Trials(Sequence[Trial]):
    """A run of a study's trials. It reads like a list, and makes each trial when asked for it."""

    def __init__(self, table: Table, numbers: range) -> None:
        self._table, self._numbers = table, numbers

    def __len__(self) -> int:
        return len(self._numbers)

    @overload
    def __getitem__(self, index: int) -> Trial: ...
    @overload
    def __getitem__(self, index: slice) -> list[Trial]: ...
    def __getitem__(self, index: int | slice) -> Trial | list[Trial]:
        if isinstance(index, slice):
            return self._table.trials(self._numbers[index])
        return self._table.trials([self._numbers[index]])[0]

    def __iter__(self) -> Iterator[Trial]:
        for start in range(0, len(self), 256):
            yield from self[start : start + 256]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Trials | list | tuple) and list(self) == list(other)

    def __repr__(self) -> str:
        if len(self) <= 10:
            return repr(list(self))
        return f"[{self[0]}, ... {len(self) - 2:,} more ..., {self[-1]}]"
