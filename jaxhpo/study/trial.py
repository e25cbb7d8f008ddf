"""One config, and what became of it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from ..space import Config

Status = Literal["pending", "complete", "failed", "stopped"]


@dataclass(frozen=True)
class Trial:
    """A snapshot of one trial. Trials compare by number, config and outcome, never by time.

    Attributes:
        number: Its place in the study, from 0.
        config: Its parameters. Under `PBT`, those that it ended with.
        score: The mean of `scores`. NaN if it failed, or has no score yet.
        status: "complete", "failed", "stopped" (early, by a scheduler) or "pending".
        error: Why it failed.
        scores: Its score on each fold and seed, of shape (folds, seeds).
        metrics: The task's other figures, and the number of `parameters` in the model.
        history: (duration, score) at each point where it was scored.
        schedule: Under `PBT`, (duration, config) for each config that trained its weights.
        round: The round in which it was asked for, from 0.
        seconds: Its share of the time that its batch took.
        repeat_of: The earlier trial with the same config, whose results it was given.
    """

    number: int
    config: Config
    score: float
    status: Status
    error: str | None = None
    scores: np.ndarray = field(default_factory=lambda: np.empty((0, 0)), compare=False, repr=False)
    metrics: Mapping[str, float] = field(default_factory=dict, compare=False, repr=False)
    history: tuple[tuple[int, float], ...] = field(default=(), compare=False, repr=False)
    schedule: tuple[tuple[int, Config], ...] = field(default=(), repr=False)
    round: int = field(default=0, compare=False, repr=False)
    seconds: float = field(default=0.0, compare=False, repr=False)
    repeat_of: int | None = field(default=None, repr=False)

    @property
    def standard_error(self) -> float:
        """The standard error of `score` over seeds, or NaN if there is only one."""
        seeds = self.scores.shape[1]
        if seeds < 2:
            return math.nan
        # Every seed sees the same folds, so only the seeds are independent draws.
        return float(self.scores.mean(axis=0).std(ddof=1) / math.sqrt(seeds))
