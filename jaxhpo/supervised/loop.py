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
        results = lane.pieces["gradient"](*state[:own], *self._batch(lane, index))
        gradients = [fit(g, w.shape) for g, w in zip(results, weights, strict=False)]
        if self.optimizer is None:
            updated = lane.pieces["update"](*weights, *slots, *gradients)
        else:
            updated = self.optimizer.update(lane.numbers, index, weights, slots, gradients)
        return updated[: self.trained] + results[self.trained :] + updated[self.trained :]

    def _batch(self, lane: Lane, index: jax.Array) -> list[jax.Array]:
        """Return the gradient piece's last arguments: x, y, each label's weight, and a key."""
        course, width = self.course, _width(lane.pieces["gradient"].merged)
        encoding, stats = course.feeder.dataset.encoding, course.feeder.stats(lane)
        x, y, rows = course.feeder.batch(lane, index, width)
        x, key = encoding.inputs(stats, x), jax.random.fold_in(as_key(lane.feed["key"]), index)
        if course.augment is not None:
            # Keys go by a row's place, which padding does not change.
            key, root = jax.random.split(key)
            keys = jax.vmap(jax.random.fold_in, (None, 0))(root, np.arange(width))
            x = jax.vmap(course.augment)(keys, x)
        weights = course.scoring.counted(y, rows).astype(np.float32)
        weights /= jnp.maximum(weights.sum(), 1)
        if course.class_weights is not None:
            weights *= jnp.asarray(course.class_weights)[lane.feed["fold"], y]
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
        return self.course.feeder.training_window(feeds, first, _width(pieces["gradient"]))

    def measuring_windows(self, feeds: Feeds) -> Iterable[Any]:
        feeder = self.course.feeder
        return feeder.validation_windows(feeds) if feeder.streams else [None]

    def difference(self, other: Any) -> str:
        same = self.optimizer == other.optimizer
        return "another number of layers" if same else "another optimizer or schedule"


def _width(gradient: Merged) -> int:
    """Return the padded batch size."""
    return gradient.inputs[-2].shape[0]
