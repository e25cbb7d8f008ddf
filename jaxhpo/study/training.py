"""A task as the objective: each round goes to the engine, in one stage or in a scheduler's many."""

import contextlib
import math
import shutil
import threading
from collections.abc import Generator, Hashable, Iterable, Sequence
from typing import Any

import numpy as np

from ..engine import Engine, Job, Outcome, Task
from ..engine.jobs import State
from ..space import Config
from .loop import Loop
from .schedulers import Scheduler, Step
from .states import States
from .storage import writing
from .table import COMPLETE, FAILED, OWN, PENDING, STOPPED, Batch, Details


class _OutOfTime(Exception):
    """A stage ended before all its trials had."""


def winner_label(number: int) -> str:
    """Return the label of a trial's final state."""
    return f"winner-{number}"


class Trainer:
    """Trains a loop's trials on `task`. Close it to free the engine."""

    def __init__(
        self, task: Task, loop: Loop, *, repeats: int, scheduler: Scheduler | None
    ) -> None:
        self.loop, self.scheduler, self.seeds = loop, scheduler, range(repeats)
        scratch, leads = loop.scratch, loop.hosts.index == 0
        checkpoints = scratch / "checkpoints" if scratch else None
        self.engine = Engine(task, seed=loop.result.seed, checkpoints=checkpoints)
        self.states = States(scratch / "states" if scratch and leads else None)
        self.horizon = 0
        self._played, self._counted = 0, self.engine.timings

    def close(self) -> None:
        """Free the engine, and delete what is on disk for trials that have all finished."""
        self.engine.close()
        if (scratch := self.loop.scratch) and not len(self.loop.waiting()):
            shutil.rmtree(scratch / "checkpoints", ignore_errors=True)
            if self.loop.hosts.index == 0:
                self.drop_states()
                for folder in (scratch / "states", scratch):
                    with contextlib.suppress(OSError):  # Only if it is empty.
                        folder.rmdir()

    def evaluate(self, _: np.ndarray) -> None:
        """Train the latest round.

        On resuming, the earlier rounds are played first. Their stages train nothing, but the engine
        plans them, so that it pads and rounds the rest as it would have without the break.
        """
        try:
            for index in range(self._played, self.loop.table.rounds):
                round = _Round(self, index)
                if self.scheduler is None:
                    round.train([Step(number, code) for number, code in round.codes.items()])
                else:
                    self.scheduler.play(round)
                self._played = index + 1
            self.drop_states()
        except _OutOfTime:
            pass

    def drop_states(self, *needed: str) -> None:
        """Delete all states but the winner's and those with the labels `needed`."""
        best = self.loop.table.best
        self.states.keep_only([*needed, *([] if best is None else [winner_label(best)])])

    def count_time(self) -> None:
        """Add the engine's latest seconds to the result's."""
        before, self._counted = self._counted, self.engine.timings
        for activity, seconds in self._counted.items():
            self.loop.result.timings[activity] += seconds - before[activity]


class _Round:
    """The `Round` that schedulers play. Stages that have finished are answered from the table."""

    def __init__(self, trainer: Trainer, index: int) -> None:
        self._trainer, self._loop, self._table = trainer, trainer.loop, trainer.loop.table
        self._mutates = trainer.scheduler is not None and trainer.scheduler.mutates
        self._stage = -1
        facts, span = trainer.loop.result, self._table.round(index)
        self.index, self.seed, self.population = index, facts.seed, facts.population
        self.space = facts.space
        own = span.start + np.flatnonzero(self._table.rows["source"][span] == OWN)
        self.codes = {
            number: np.array(
                self._table.details_of(number).origin or self._table.rows["code"][number]
            )
            for number in own.tolist()
        }

    def _config(self, code: np.ndarray) -> Config:
        return self._table.configs(code[None])[0]

    def duration(self, code: np.ndarray) -> int:
        try:
            return self._trainer.engine.duration(self._config(code))
        except Exception:  # The engine fails the trial, with this reason, when it comes to train.
            return 0

    def layout(self, code: np.ndarray) -> Hashable:
        return self._trainer.engine.layout(self._config(code))

    def stepping(self, code: np.ndarray) -> Hashable:
        return self._trainer.engine.stepping(self._config(code))

    def horizon(self) -> int:
        if not self._trainer.horizon:
            self._trainer.horizon = max(map(self.duration, self.codes.values()), default=0)
        return self._trainer.horizon

    def train(self, steps: Sequence[Step]) -> dict[int, float]:
        self._stage += 1
        if not steps:
            return {}
        scores = self._scores(steps)
        known = frozenset(index for index, step in enumerate(steps) if step.number in scores)
        jobs = self._jobs(steps, known)
        if len(known) == len(steps):
            self._trainer.engine.rehearse(jobs)
        else:
            self._run(steps, jobs, known)
            if len(scores := self._scores(steps)) < len(steps):
                raise _OutOfTime
            self._trainer.drop_states(self._label(self._stage))
        sign = self._table.sign
        return {
            n: sign * score if math.isfinite(score) else math.inf for n, score in scores.items()
        }

    def stop(self, numbers: Iterable[int]) -> None:
        ending = np.array(sorted(numbers), np.int64)
        ending = ending[self._table.rows["status"][ending] == PENDING]
        if len(ending):
            rows = self._table.take(ending)
            rows["status"] = np.where(np.isfinite(rows["score"]), STOPPED, FAILED)
            details = {number: self._table.details[number] for number in ending.tolist()}
            self._loop.record(Batch(ending, rows, details))
            self._trainer.states.release(self._label(self._stage), ending.tolist())

    def _label(self, stage: int) -> str:
        return f"round-{self.index}-stage-{stage}"

    def _scores(self, steps: Sequence[Step]) -> dict[int, float]:
        """Return the scores of the steps that have finished this stage."""
        stages = {s.number: dict(self._table.details_of(s.number).stages) for s in steps}
        return {n: own[self._stage] for n, own in stages.items() if self._stage in own}

    def _jobs(self, steps: Sequence[Step], known: frozenset[int]) -> list[Job]:
        needed = {step.parent for index, step in enumerate(steps) if index not in known}
        states = self._states(sorted(parent for parent in needed if parent is not None))
        configs = self._table.configs(np.array([step.code for step in steps]))
        return [
            Job(
                config,
                self._trainer.seeds,
                step.until,
                None if step.parent is None else states.get(step.parent),
                step.done,
                keep=step.until is not None or self._mutates,
            )
            for step, config in zip(steps, configs, strict=True)
        ]

    def _states(self, numbers: list[int]) -> dict[int, State]:
        """Return states from the last stage. After a restart only host 0 has them, on its disk."""
        states, hosts, label = self._trainer.states, self._loop.hosts, self._label(self._stage - 1)
        if numbers and not all(hosts.gather(states.holds(label, numbers))):
            found = hosts.lead(lambda: states.get(label, numbers))
        else:
            found = states.get(label, numbers)
        return dict(zip(numbers, found, strict=True))

    def _run(self, steps: Sequence[Step], jobs: list[Job], known: frozenset[int]) -> None:
        loop, hosts = self._loop, self._loop.hosts

        def produce(stop: threading.Event) -> Generator[list[dict[str, Any]], None, None]:
            share = hosts.index, hosts.count
            batches = self._trainer.engine.run(
                jobs, known=known, share=share, deadline=loop.deadline, stop=stop
            )
            try:
                for outcomes in batches:
                    yield [_message(outcome) for outcome in outcomes]
            finally:
                batches.close()

        with writing(loop.scratch.parent) if loop.scratch else contextlib.nullcontext():
            hosts.pool(produce, lambda messages: self._record(steps, messages))

    def _record(self, steps: Sequence[Step], messages: list[dict[str, Any]]) -> None:
        steps = [steps[message["index"]] for message in messages]
        numbers = np.array([step.number for step in steps])
        rows, details = self._table.take(numbers), {}
        for row, step, message in zip(rows, steps, messages, strict=True):
            ending = COMPLETE if math.isfinite(message["score"]) else FAILED
            row["status"] = ending if step.until is None else PENDING
            row["score"], row["tier"], row["code"] = message["score"], step.tier, step.code
            row["seconds"] += message["seconds"]
            details[step.number] = self._details(step, message).text()
        kept = [(s, m) for s, m in zip(steps, messages, strict=True) if m["state"] is not None]
        # States go to the disk before the results that promise them.
        states = self._trainer.states
        states.put(self._label(self._stage), {s.number: m["state"] for s, m in kept if s.until})
        if finals := [(self._table.sign * m["score"], s.number, m) for s, m in kept if not s.until]:
            loss, number, message = min(finals, key=lambda final: final[:2])
            best = self._table.best
            if best is None or (loss, number) < (
                self._table.sign * self._table.rows["score"][best],
                best,
            ):
                states.put(winner_label(number), {number: message["state"]})
        self._trainer.count_time()
        self._loop.record(Batch(numbers, rows, details))

    def _details(self, step: Step, message: dict[str, Any]) -> Details:
        """Return a trial's details after `step`. Its past is that of the weights it took over."""
        details = Details.parse(message["details"])
        before = self._table.details_of(step.number)
        past = Details() if step.parent is None else self._table.details_of(step.parent)
        details.stages = [*before.stages, [self._stage, message["score"]]]
        details.history[:0] = [point for point in past.history if point[0] <= step.done]
        if self._mutates:
            details.origin = self.codes[step.number].tolist()
            details.schedule = [entry for entry in past.schedule if entry[0] < step.done]
            if not details.schedule or details.schedule[-1][1] != step.code.tolist():
                details.schedule.append([step.done, step.code.tolist()])
        return details


def _message(outcome: Outcome) -> dict[str, Any]:
    """Return an outcome in a form that can go to other hosts."""
    details = Details(
        outcome.error,
        outcome.scores.tolist(),
        {name: np.asarray(value).item() for name, value in outcome.metrics.items()},
        [[int(duration), float(score)] for duration, score in outcome.history],
    )
    return {
        "index": outcome.index,
        "score": float(outcome.score),
        "seconds": float(outcome.seconds),
        "details": details.text(),
        "state": outcome.state,
    }
