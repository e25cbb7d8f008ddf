"""What a task hands to the engine: traced candidates, and a loop that runs their merged traces."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import jax
import numpy as np

from ..fusion import Merged, Trace, fit


@dataclass(frozen=True, eq=False)
class Candidate:
    """One config on one fold, traced with its plain values and true shapes.

    Attributes:
        init: From a key to the first leaves. It is compiled apart from the pieces, so that an
            initialiser without a padding rule never keeps training programs apart.
        pieces: The traces that the loop calls.
        loop: Runs the pieces. Candidates share a program only if their loops are equal.
        duration: The config's full length, in the task's unit.
        layout: Equal for candidates whose states are interchangeable.
        parameters: The size of the model.
        unit: Steps in one unit of duration.
        passes: About how often one step calls its pieces. A fraction is a call partly filled.
        numbers: Lane values that the loop reads, and that no trace depends on.
        feed: Lane values that pick the data. Lanes that agree on them read one batch.
    """

    init: Trace
    pieces: Mapping[str, Trace]
    loop: "Loop"
    duration: int
    layout: Hashable
    parameters: int
    unit: int = 1
    passes: float = 1
    numbers: Mapping[str, float] = field(default_factory=dict)
    feed: Mapping[str, int] = field(default_factory=dict)

    @cached_property
    def structure(self) -> Hashable:
        """Equal for candidates that one program can train."""
        return self.loop, tuple(piece.key for piece in self.pieces.values())

    @cached_property
    def traces(self) -> Hashable:
        """Equal for candidates whose pieces compute the same functions."""
        return tuple(piece.identity for piece in self.pieces.values())

    @cached_property
    def stepping(self) -> Hashable:
        """Equal for candidates that take the same steps from the same state."""
        values = tuple(self.numbers.items()), tuple(self.feed.items())
        return self.loop, self.traces, self.unit, values

    @cached_property
    def identity(self) -> Hashable:
        """Equal for candidates that start alike and take the same steps, however many of them."""
        return self.init.identity, self.stepping


class Piece(NamedTuple):
    """A merged trace with one lane's values."""

    merged: Merged
    shared: Any
    values: Any

    def __call__(self, *leaves: Any) -> list[Any]:
        pairs = zip(leaves, self.merged.inputs, strict=True)
        return self.merged(self.shared, self.values, *(fit(a, to.shape) for a, to in pairs))


class Lane(NamedTuple):
    """All that a loop sees of one lane, while its program is traced."""

    pieces: Mapping[str, Piece]
    numbers: Mapping[str, jax.Array]
    feed: Mapping[str, jax.Array]
    """The candidate's feed, and its random `key`."""
    data: Any
    window: Any


class Loop(ABC):
    """How one lane trains. It is traced once for a program, not once for a candidate.

    A state is a flat list of arrays, padded with garbage that only the pieces know how to ignore.
    """

    @property
    def stepped(self) -> tuple[str, ...]:
        """The pieces that run at every step."""
        return ("step",)

    @abstractmethod
    def start(self, lane: Lane, leaves: list[jax.Array]) -> list[jax.Array]:
        """Return the first state, given the leaves from the candidate's `init`."""

    @abstractmethod
    def first_shapes(self, pieces: Mapping[str, Merged]) -> Sequence[jax.ShapeDtypeStruct]:
        """Return the padded shapes of the leaves that `start` takes."""

    @abstractmethod
    def step(self, lane: Lane, state: list[jax.Array], index: jax.Array) -> list[jax.Array]:
        """Return the state after step number `index`."""

    @abstractmethod
    def measure(self, lane: Lane, state: list[jax.Array]) -> Any:
        """Return the arrays that `metrics` needs."""

    @abstractmethod
    def metrics(self, measured: Sequence[Any]) -> dict[str, float]:
        """Return one lane's metrics, on the host, from what each window measured."""

    def batch_elements(self, pieces: Mapping[str, Merged]) -> int:
        """Return the padded size of the data that one step reads."""
        return 0

    def data(self, device: Any) -> Any:
        """Return the arrays that all lanes read, on `device`."""
        return None

    def training_window(
        self, pieces: Mapping[str, Merged], feeds: Mapping[str, np.ndarray], first: np.ndarray
    ) -> tuple[Any, int | None]:
        """Return data from the host for each feed's steps from `first` on, and for how many."""
        return None, None

    def measuring_windows(self, feeds: Mapping[str, np.ndarray]) -> Iterable[Any]:
        """Yield data from the host for each feed, for one call of `measure` at a time."""
        return [None]

    def difference(self, other: "Loop") -> str:
        """Return the name of what makes `other` another loop."""
        return "the loop"
