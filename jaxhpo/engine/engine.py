"""Jobs in, outcomes out."""

import threading
import time
from collections.abc import Collection, Generator, Hashable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from ..errors import InputError
from .backend import local_backend
from .buckets import lane_bytes, size_vector
from .candidate import Candidate
from .clock import Clock
from .flights import Flights, own_jobs
from .jobs import Job, Outcome, describe
from .planner import Pack, Planner
from .reading import Recorder, token
from .runs import MOST_STEPS, Order, Runs
from .workers import Workers

if TYPE_CHECKING:
    from .task import Task

_WAVE = 64
"""Architectures that are traced before the first of them start to train."""


class Wave(NamedTuple):
    """A part of a round that is planned together."""

    packs: list[Pack]
    orders: Mapping[int, Order]
    failures: list[Outcome]


class Engine:
    """Trains a task's candidates, and keeps their programs from round to round.

    Args:
        task: What to train.
        seed: With a job's repeat index and fold, decides all its randomness.
        checkpoints: A folder in which long trainings save their progress.
    """

    def __init__(self, task: "Task", *, seed: int = 0, checkpoints: Path | None = None) -> None:
        self._task, self._seed, self._checkpoints = task, seed, checkpoints
        task.forget()
        self._backend, self._clock = local_backend(), Clock()
        self._planner = Planner(self._backend)
        self._workers = Workers(self._backend, self._clock)
        self._fitting: set[Hashable] = set()
        self._calls = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """End the engine's threads and free its programs."""
        self._workers.close()

    @property
    def timings(self) -> dict[str, float]:
        """Wall seconds so far, split into tracing, compiling and training."""
        return dict(self._clock.seconds)

    @property
    def compiled(self) -> int:
        """The number of training programs so far."""
        return self._workers.compiled

    def reads(self, config: Mapping[str, Any]) -> frozenset[str]:
        """Return the names that this candidate reads."""
        recorder = Recorder(config)
        self._candidate(recorder, 0)
        return frozenset(recorder.names)

    def duration(self, config: Mapping[str, Any]) -> int:
        """Return the candidate's full duration."""
        return self._candidate(config, 0).duration

    def layout(self, config: Mapping[str, Any]) -> Hashable:
        """Return a value that is equal for candidates whose states are interchangeable."""
        return self._candidate(config, 0).layout

    def stepping(self, config: Mapping[str, Any]) -> Hashable:
        """Return a value that is equal for candidates that take the same steps from one state."""
        return self._candidate(config, 0).stepping

    def rehearse(self, jobs: Sequence[Job]) -> list[Wave]:
        """Plan the jobs as `run` would, and compile nothing."""
        return list(self._waves(jobs))

    def run(
        self,
        jobs: Sequence[Job],
        *,
        known: Collection[int] = frozenset(),
        share: tuple[int, int] = (0, 1),
        deadline: float | None = None,
        stop: threading.Event | None = None,
    ) -> Generator[list[Outcome], None, None]:
        """Train the jobs, and yield their outcomes as packs finish.

        Args:
            jobs: All are planned, so that the plan does not depend on the other arguments.
            known: Indices of jobs that need no outcome.
            share: This host's number and the number of hosts. One host answers each job.
            deadline: A `time.monotonic()` at which to stop, with no outcome for unfinished jobs.
            stop: Setting it, from any thread, acts like the deadline.
        """
        self._workers.keep_only(self._planner.kept())
        halt = threading.Event()

        def stopped() -> bool:
            late = deadline is not None and time.monotonic() >= deadline
            return late or halt.is_set() or (stop is not None and stop.is_set())

        checkpoints = self._checkpoints, (self._calls, self._seed, share[0])
        flights = Flights(self._workers, self._task.metric, checkpoints, stopped)
        try:
            for packs, orders, failures in self._waves(jobs):
                if failures := [f for f in failures if f.index not in known and share[0] == 0]:
                    yield failures
                flights.launch(packs, orders, own_jobs(packs, *share) - set(known))
                yield from flights.collect(wait=False)
                if stopped():
                    break
            yield from flights.collect(wait=True)
        finally:
            halt.set()

    def _candidate(self, config: Mapping[str, Any], fold: int) -> Candidate:
        with self._clock.timing("tracing"):
            return self._task.candidate(config, fold)

    def _check_limits(self, candidate: Candidate) -> None:
        if candidate.duration * candidate.unit > MOST_STEPS:
            steps = candidate.duration * candidate.unit
            raise InputError(f"It would take {steps:,} steps, but the limit is {MOST_STEPS:,}.")
        if candidate.traces not in self._fitting:
            needed, memory = lane_bytes(candidate, size_vector(candidate)), self._backend.memory
            if needed > memory:
                raise MemoryError(
                    f"It needs about {needed / 1e9:,.1f} GB, but a device has {memory / 1e9:.1f}."
                )
            self._fitting.add(candidate.traces)

    def _waves(self, jobs: Sequence[Job]) -> Iterator[Wave]:
        """Trace and plan the jobs a part at a time, so that training overlaps with tracing."""
        self._calls += 1

        def likeness(index: int) -> Hashable:
            items = jobs[index].config.items()
            return tuple((n, token(v)) for n, v in items if n not in self._task.durations)

        # Jobs that may share a run stay in one wave.
        alike: dict[Hashable, list[int]] = {}
        for index in range(len(jobs)):
            alike.setdefault(likeness(index), []).append(index)
        groups = list(reversed(alike.values()))
        while groups:
            runs, failures = Runs(self._seed, self._task.curve), []
            traced: set[Hashable] = set()
            self._fitting.clear()
            # A small rest joins this wave, where it needs no programs of its own.
            while groups and (len(traced) < _WAVE or len(groups) < _WAVE // 2):
                for index in groups.pop():
                    job, count = jobs[index], self._task.fold_count
                    try:
                        folds = [self._candidate(job.config, fold) for fold in range(count)]
                        for candidate in folds:
                            self._check_limits(candidate)
                    except Exception as error:
                        scores = np.full((count, len(job.seeds)), np.nan)
                        failures.append(Outcome(index, np.nan, scores, error=describe(error)))
                    else:
                        runs.add(index, job, folds)
                        traced.add(folds[0].traces)
            with self._clock.timing("tracing"):
                packs = self._planner.plan(runs.by_identity.values())
            yield Wave(packs, runs.orders, failures)
