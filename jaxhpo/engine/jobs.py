"""What the engine is asked for, and what it answers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

State = list[list[Any]]
"""A job's training state: a list of arrays for each fold and seed, perhaps padded."""


@dataclass(frozen=True, eq=False)
class Job:
    """One config to train, on every fold and on each of `seeds`.

    Attributes:
        config: The candidate's parameters.
        seeds: Repeat indices. Randomness depends on these and on the engine's seed alone.
        duration: Where to stop, or None for the config's own duration.
        state: An earlier outcome's state to carry on from.
        done: The duration that `state` has been trained for.
        keep: Whether the outcome holds the final state.
    """

    config: Mapping[str, Any]
    seeds: Sequence[int] = (0,)
    duration: int | None = None
    state: State | None = None
    done: int = 0
    keep: bool = False


@dataclass(frozen=True, eq=False)
class Outcome:
    """The answer to the job at `index`. A failed job has an `error` and a NaN score.

    Attributes:
        score: The mean of `scores`, whose shape is (folds, seeds).
        metrics: The means of all metrics at the end, and the number of `parameters`.
        history: (duration, score) at each point where the job was scored.
        curves: Each metric at those same points.
        seconds: The job's share of the time that its lanes took.
    """

    index: int
    score: float
    scores: np.ndarray
    metrics: dict[str, float] = field(default_factory=dict)
    history: tuple[tuple[int, float], ...] = ()
    error: str | None = None
    state: State | None = None
    seconds: float = 0.0
    curves: dict[str, list[float]] = field(default_factory=dict)


def describe(error: BaseException) -> str:
    """Return an exception as a trial's reason for failing."""
    return f"{type(error).__name__}: {error}"
