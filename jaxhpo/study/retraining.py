"""Training a finished study's configs again: for the final model, and on fresh seeds."""

import dataclasses
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..engine import Engine, Job, Outcome, Task
from ..errors import JaxhpoError
from .states import States
from .training import winner_label
from .trial import Trial


@dataclasses.dataclass(frozen=True)
class TaskRetrainer:
    """What `Result.refit` and `Result.confirm` need. The study used the seeds below `repeats`."""

    task: Task
    seed: int
    repeats: int
    states: States
    scratch: Path | None
    """Where a long refit may save its progress."""

    def refit(self, trial: Trial) -> Any:
        if not trial.schedule:
            # Each trial has its own folder, since an extended study may have another winner.
            folder = self.scratch / f"refit-{trial.number}" if self.scratch else None
            return self.task.refit(trial.config, seed=self.seed, checkpoints=folder)
        if self.states.has(label := winner_label(trial.number)):
            return self.task.final(trial.config, self.states.get(label, [trial.number])[0])
        [outcome] = self._train([trial], range(1), keep=True)
        if outcome.state is None:
            raise JaxhpoError(f"Training trial {trial.number} again failed. {outcome.error}")
        return self.task.final(trial.config, outcome.state)

    def confirm(self, trials: Sequence[Trial], repeats: int) -> list[Trial]:
        outcomes = self._train(trials, range(self.repeats, self.repeats + repeats), keep=False)
        return [
            dataclasses.replace(
                trial,
                score=float(outcome.score) if outcome.error is None else math.nan,
                status="complete" if outcome.error is None else "failed",
                error=outcome.error,
                scores=outcome.scores,
                metrics=outcome.metrics,
                history=outcome.history,
                seconds=outcome.seconds,
            )
            for trial, outcome in zip(trials, outcomes, strict=True)
        ]

    def _train(self, trials: Sequence[Trial], seeds: range, *, keep: bool) -> list[Outcome]:
        """Train the trials together from the start, each by its schedule if it has one."""
        schedules = [trial.schedule or ((0, trial.config),) for trial in trials]
        outcomes: dict[int, Outcome] = {}
        with Engine(self.task, seed=self.seed) as engine:
            for part in range(max(map(len, schedules))):
                jobs = {}
                for index, schedule in enumerate(schedules):
                    last = outcomes.get(index)
                    if part < len(schedule) and (last is None or last.error is None):
                        done, config = schedule[part]
                        until = schedule[part + 1][0] if part + 1 < len(schedule) else None
                        state = None if last is None else last.state
                        jobs[index] = Job(config, seeds, until, state, done, keep or bool(until))
                indices = list(jobs)
                for batch in engine.run(list(jobs.values())):
                    for outcome in batch:
                        index = indices[outcome.index]
                        outcomes[index] = _continued(outcomes.get(index), outcome)
        return [outcomes[index] for index in range(len(trials))]


def _continued(earlier: Outcome | None, later: Outcome) -> Outcome:
    """Return `later`, with the history and the time of the part that came before it."""
    if earlier is None:
        return later
    history, seconds = earlier.history + later.history, earlier.seconds + later.seconds
    return dataclasses.replace(later, history=history, seconds=seconds)
