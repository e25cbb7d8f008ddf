"""One lane of supervised training, around its merged pieces."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ..engine.candidate import Lane, Loop
from ..engine.leaves import as_key
from ..fusion import Merged, fit
from .feeder import Feeder, Feeds
from .optimizers import NamedOptimizer
from .scoring import Scoring

Augment = Callable[[jax.Array, Any], Any]


@dataclass(frozen=True, eq=False)
class Course:
    """What all of a task's candidates share."""

    feeder: Feeder
    scoring: Scoring
    augment: Augment | None
    class_weights: np.ndarray | None
    """One row for each fold."""


@dataclass(frozen=True)
class SupervisedLoop(Loop):
    """The state is the `trained` leaves, the `carried` ones, and then the optimizer's.

    Attributes:
        optimizer: None if the pieces "begin" and "update" hold a user's chain.
    """

    course: Course
    optimizer: NamedOptimizer | None
    trained: int
    carried: int

    @property
    def stepped(self) -> tuple[str, ...]:
        return ("gradient",) if self.optimizer else ("gradient", "update")

    def first_shapes(self, pieces: Mapping[str, Merged]) -> Sequence[jax.ShapeDtypeStruct]:
        return pieces["gradient"].inputs[: self.trained + self.carried]

    def start(self, lane: Lane, leaves: list[jax.Array]) -> list[jax.Array]:
        weights = leaves[: self.trained]
        if self.optimizer is None:
            return leaves + lane.pieces["begin"](*weights)
        return leaves + self.optimizer.start(lane.numbers, weights)

    def step(self, lane: Lane, state: list[jax.Array], index: jax.Array) -> list[jax.Array]:
        own = self.trained + self.carried
        weights, slots = state[: self.trained], state[own:]
        results = self.gradient(lane, state[:own], index)
        gradients = [fit(g, w.shape) for g, w in zip(results, weights, strict=False)]
        if self.optimizer is None:
            updated = lane.pieces["update"](*weights, *slots, *gradients)
        else:
            updated = self.optimizer.update(lane.numbers, index, weights, slots, gradients)
        return updated[: self.trained] + results[self.trained :] + updated[self.trained :]

    def gradient(self, lane: Lane, own: list[jax.Array], index: jax.Array) -> list[jax.Array]:
        """Return the gradients of a step's batch, and then the carried leaves."""
        piece = lane.pieces["gradient"]
        width = width_of(piece.merged)
        x, y, counted = self.course.feeder.batch(lane, index, width)
        weights = self.weights(lane, y, counted)
        return piece(*own, *self.arguments(lane, index, x, y, weights, np.arange(width)))

    def weights(self, lane: Lane, y: jax.Array, times: jax.Array) -> jax.Array:
        """Return the weight of each label in a batch, given how many `times` each row counts."""
        weights = self.course.scoring.counted(y, times).astype(np.float32)
        weights /= jnp.maximum(weights.sum(), 1)
        if self.course.class_weights is not None:
            weights *= jnp.asarray(self.course.class_weights)[lane.feed["fold"], y]
        return weights

    def arguments(
        self, lane: Lane, index: jax.Array, x: Any, y: jax.Array, weights: jax.Array, places: Any
    ) -> list[jax.Array]:
        """Return the gradient piece's last arguments, for the rows at `places` of a batch."""
        course = self.course
        encoding, stats = course.feeder.dataset.encoding, course.feeder.stats(lane)
        x, key = encoding.inputs(stats, x), jax.random.fold_in(as_key(lane.feed["key"]), index)
        if course.augment is not None:
            # Keys go by a row's place, which padding does not change.
            key, root = jax.random.split(key)
            x = jax.vmap(course.augment)(jax.vmap(jax.random.fold_in, (None, 0))(root, places), x)
        return jax.tree.leaves((x, encoding.targets(stats, y), weights, jax.random.key_data(key)))

    def measure(self, lane: Lane, state: list[jax.Array]) -> Any:
        feeder = self.course.feeder
        own, stats = state[: self.trained + self.carried], feeder.stats(lane)

        def chunk(x: Any, y: jax.Array, rows: jax.Array) -> Any:
            seen = jax.tree.leaves(feeder.dataset.encoding.inputs(stats, x))
            [outputs] = lane.pieces["predict"](*own, *seen)
            return self.course.scoring.measure(stats, outputs, y, rows)

        return feeder.map_validation(lane, chunk)

    def metrics(self, measured: Sequence[Any]) -> dict[str, float]:
        return self.course.scoring.finish(measured)

    def batch_elements(self, pieces: Mapping[str, Merged]) -> int:
        return sum(array.size for array in pieces["gradient"].inputs[self.trained + self.carried :])

    def data(self, device: Any) -> Any:
        return self.course.feeder.on(device)

    def training_window(
        self, pieces: Mapping[str, Merged], feeds: Feeds, first: np.ndarray
    ) -> tuple[Any, int | None]:
        if not self.course.feeder.streams:
            return None, None
        return self.course.feeder.training_window(feeds, first, width_of(pieces["gradient"]))

    def measuring_windows(self, feeds: Feeds) -> Iterable[Any]:
        feeder = self.course.feeder
        return feeder.validation_windows(feeds) if feeder.streams else [None]

    def difference(self, other: Any) -> str:
        if self.optimizer != other.optimizer:
            return "another optimizer or schedule"
        same = (self.trained, self.carried) == (other.trained, other.carried)
        return "how a batch is cut into parts" if same else "another number of layers"


def width_of(gradient: Merged) -> int:
    """Return the padded number of rows that a gradient piece takes."""
    return gradient.inputs[-2].shape[0]
