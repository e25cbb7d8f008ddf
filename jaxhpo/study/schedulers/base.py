"""What a scheduler is, and what it may ask of a round."""

import abc
from collections.abc import Hashable, Iterable, Sequence
from typing import ClassVar, NamedTuple, Protocol

import numpy as np

from ...space import Space


class Step(NamedTuple):
    """A stretch of one trial's training.

    Attributes:
        number: The trial.
        code: The config to train with.
        until: The duration at which to pause, or None to train to the end and finish the trial.
        parent: The trial whose state from the stage before it starts from, or None for a new one.
        done: The duration that this state has been trained for.
        tier: How many stages the trial will still be short of the end.
    """

    number: int
    code: np.ndarray
    until: int | None = None
    parent: int | None = None
    done: int = 0
    tier: int = 0


class Round(Protocol):
    """A round of trials, as a scheduler sees it.

    Attributes:
        codes: The config that each trial started with, by its number.
    """

    index: int
    seed: int
    population: int
    space: Space
    codes: dict[int, np.ndarray]

    def duration(self, code: np.ndarray) -> int:
        """Return a config's full duration, or 0 if it cannot be built."""

    def layout(self, code: np.ndarray) -> Hashable:
        """Return a value that is equal for configs that can take each other's states."""

    def stepping(self, code: np.ndarray) -> Hashable:
        """Return a value that is equal for configs that take the same steps from one state."""

    def horizon(self) -> int:
        """Return the longest duration in the study's first round, the same for all its rounds."""

    def train(self, steps: Sequence[Step]) -> dict[int, float]:
        """Run the next stage, and return each trial's loss: lower is better, and inf a failure."""

    def stop(self, numbers: Iterable[int]) -> None:
        """End paused trials."""


class Scheduler(abc.ABC):
    """Trains a round in stages.

    `play` must depend on nothing but the round. A resumed study plays its rounds again, and the
    stages that had finished are answered from storage.
    """

    mutates: ClassVar[bool] = False
    """Whether trials change their configs as they train."""

    @abc.abstractmethod
    def population(self, budget: int, usual: int) -> int:
        """Return the default population, given the one that the algorithm would choose."""

    @abc.abstractmethod
    def play(self, round: Round) -> None:
        """Train the round until none of its trials is pending."""

    def check(self, space: Space) -> None:  # noqa: B027
        """Raise if the options do not suit `space`."""
