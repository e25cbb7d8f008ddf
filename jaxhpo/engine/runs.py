"""From jobs to the runs that answer them, and from finished runs to outcomes."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np

from .candidate import Candidate
from .jobs import Job, Outcome

CURVE_POINTS = 50
MOST_STEPS = 2**31 - 2**20
"""A lane counts its steps in 32 bits."""


@lru_cache(maxsize=1024)
def _keys(seed: int, repeat: int, fold: int) -> np.ndarray:
    return np.random.SeedSequence([seed, repeat, fold]).generate_state(4).reshape(2, 2)


@dataclass(eq=False)
class Run:
    """One training, in one lane. It serves every job that differs from it only in duration."""

    candidate: Candidate
    init_key: np.ndarray
    key: np.ndarray
    source: list[Any] | None
    """The state to carry on from. A run that is only planned, or is known already, may lack it."""
    done: int
    keep: bool
    marks: set[int] = field(default_factory=set)
    """The durations at which to score."""
    jobs: list[int] = field(default_factory=list)

    metrics: dict[int, dict[str, float]] = field(default_factory=dict)
    errors: dict[int, str] = field(default_factory=dict)
    state: list[Any] | None = None
    seconds: float = 0.0

    @property
    def steps(self) -> int:
        """The number of steps to take."""
        return (max(self.marks) - self.done) * self.candidate.unit

    @property
    def work(self) -> int:
        """About how often the run calls its pieces, and at least once."""
        return max(self.steps, 1) * math.ceil(self.candidate.passes)

    @property
    def stream(self) -> Hashable:
        """Equal for runs that read the same data and random keys at each step."""
        first = self.done * self.candidate.unit
        return tuple(self.candidate.feed.items()), self.key.tobytes(), first


@dataclass(eq=False)
class Order:
    """A job with its runs, fold by fold and seed by seed."""

    index: int
    job: Job
    marks: list[int]
    runs: list[Run]

    def outcome(self, metric: str) -> Outcome:
        """Gather the finished runs."""
        shape = -1, len(self.job.seeds)
        seconds = sum(run.seconds / len(run.jobs) for run in self.runs)
        errors = [run.errors[m] for run in self.runs for m in self.marks if m in run.errors]
        if errors:
            scores = np.full(len(self.runs), np.nan).reshape(shape)
            return Outcome(self.index, np.nan, scores, error=errors[0], seconds=seconds)
        end = self.marks[-1]
        curves = {
            name: [sum(r.metrics[m][name] for r in self.runs) / len(self.runs) for m in self.marks]
            for name in self.runs[0].metrics[end]
        }
        score, error = curves[metric][-1], None
        if not np.isfinite(score):
            error = (
                f"The {metric} is {score}: the training diverged, or its outputs are not finite."
            )
        metrics = {name: values[-1] for name, values in curves.items()}
        return Outcome(
            self.index,
            np.nan if error else score,
            np.array([run.metrics[end][metric] for run in self.runs]).reshape(shape),
            metrics | {"parameters": self.runs[0].candidate.parameters},
            tuple(zip(self.marks, curves[metric], strict=True)),
            error,
            [run.state or [] for run in self.runs] if self.job.keep and not error else None,
            seconds,
            curves,
        )


class Runs:
    """The runs for a set of jobs, with none trained twice."""

    def __init__(self, seed: int, curve: bool) -> None:
        self._seed, self._curve = seed, curve
        self.by_identity: dict[Hashable, Run] = {}
        self.orders: dict[int, Order] = {}

    def add(self, index: int, job: Job, folds: Sequence[Candidate]) -> None:
        """Add a job, given its candidate on each fold."""
        full = folds[0].duration
        end = full if job.duration is None else job.duration
        every = -(-full // CURVE_POINTS)
        along = range((job.done // every + 1) * every, end, every) if self._curve else ()
        order = self.orders[index] = Order(index, job, [*along, end], [])
        for fold, candidate in enumerate(folds):
            for repeat in job.seeds:
                source = None if job.state is None else job.state[len(order.runs)]
                # A state is kept only at a run's end, so such a run serves one duration.
                kept = end if job.keep else None
                identity = candidate.identity, fold, repeat, index if job.done else None, kept
                if identity not in self.by_identity:
                    init_key, key = _keys(self._seed, int(repeat), fold)
                    run = Run(candidate, init_key, key, source, job.done, job.keep)
                    self.by_identity[identity] = run
                run = self.by_identity[identity]
                run.marks.update(order.marks)
                run.jobs.append(index)
                order.runs.append(run)
