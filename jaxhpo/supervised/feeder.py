"""A data set's folds, on the device if they fit there and streamed from the host if not."""

import threading
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ..data import Dataset
from ..engine.backend import local_backend
from ..engine.candidate import Lane
from .order import batch_places, shuffled
from .twins import Twins, find_twins

CHUNK = 256
"""The most rows that a model scores at once."""
WINDOW_BYTES = 2**26
"""About what one transfer of streamed batches holds."""

Feeds = Mapping[str, np.ndarray]


def chunk_size(rows: int) -> int:
    """Return the size of the fewest equal chunks that cover `rows`."""
    return -(-rows // -(-rows // CHUNK))


def _table(parts: Sequence[np.ndarray], width: int) -> np.ndarray:
    """Stack row numbers of unequal length. The filling repeats rows, so it is never garbage."""
    return np.stack([np.resize(part, width) for part in parts]).astype(np.int32)


class Feeder:
    """Serves the batches and validation chunks of some folds, and never any other row.

    Args:
        folds: The training rows and the validation rows of each fold.
        stream: Whether the rows stay on the host, or None to decide by their size.
    """

    def __init__(
        self, data: Dataset, folds: Sequence[tuple[np.ndarray, np.ndarray]], stream: bool | None
    ) -> None:
        self.dataset, self.folds, self._stream = data, folds, stream
        self.sizes = np.array([[len(part) for part in fold] for fold in folds], np.uint32)
        most_train, most_validation = self.sizes.max(axis=0).tolist()
        self.chunk = chunk_size(most_validation)
        self._train = _table([train for train, _ in folds], most_train)
        padded = -(-most_validation // self.chunk) * self.chunk
        self._validation = _table([rows for _, rows in folds], padded)
        self._used = np.flatnonzero(np.bincount(np.append(self._train, self._validation)))
        self._on_device: dict[Any, Any] = {}
        self._lock = threading.Lock()

    @cached_property
    def streams(self) -> bool:
        """Whether batches come from the host."""
        if self._stream is not None:
            return self._stream
        return len(self._used) * self.dataset.row_bytes > local_backend().memory / 3

    @cached_property
    def statistics(self) -> list[Any]:
        """The preprocessing of each fold, fitted on its training rows alone."""
        return [self.dataset.statistics(train) for train, _ in self.folds]

    @cached_property
    def twins(self) -> Twins | None:
        """The equal rows among those on the device, or None if few are."""
        return find_twins(self.dataset, self._used)

    def on(self, device: Any) -> dict[str, Any]:
        """Return what lanes on `device` read. It is sent there once."""
        with self._lock:
            if device not in self._on_device:
                stats = jax.tree.map(lambda *leaves: np.stack(leaves), *self.statistics)
                data = {"sizes": self.sizes, "stats": stats}
                if not self.streams:
                    data["rows"] = self.dataset.take(self._used)
                    for name, table in {"train": self._train, "check": self._validation}.items():
                        data[name] = np.searchsorted(self._used, table).astype(np.uint32)
                self._on_device[device] = jax.device_put(data, device)
            return self._on_device[device]

    def stats(self, lane: Lane) -> Any:
        """Return the preprocessing of a lane's fold."""
        return jax.tree.map(lambda leaf: leaf[lane.feed["fold"]], lane.data["stats"])

    def batch(self, lane: Lane, step: jax.Array, width: int) -> tuple[Any, Any, jax.Array]:
        """Return the stored x and y of a lane's step, and which of their `width` rows count."""
        rows, counted = self.pick(lane, step, width)
        if self.streams:
            first, window = lane.window
            x, y = jax.tree.map(lambda leaf: leaf[step - first], window)
        else:
            x, y = self.read(lane, rows)
        return x, y, counted

    def pick(self, lane: Lane, step: jax.Array, width: int) -> tuple[Any, jax.Array]:
        """Return where on the device the `width` rows of a step are, and which of them count."""
        fold, rows = lane.feed["fold"], lane.data["sizes"][lane.feed["fold"], 0]
        epoch, places, counted = batch_places(step, rows, lane.feed["batch_size"], width)
        if self.streams:
            return None, counted
        picked = _gather(
            lane.data["train"], (fold, shuffled(jnp, places, rows, lane.feed["key"], epoch))
        )
        # Without the barrier, XLA would shuffle once more for every column that it gathers.
        return jax.lax.optimization_barrier(picked), counted

    def read(self, lane: Lane, rows: jax.Array) -> tuple[Any, Any]:
        """Return the stored x and y of rows on the device."""
        return _gather(lane.data["rows"], rows)

    def map_validation(self, lane: Lane, function: Any) -> Any:
        """Stack `function(x, y, counted)` over the validation chunks that are on the device."""
        fold = lane.feed["fold"]
        if self.streams:
            return jax.tree.map(lambda leaf: leaf[None], function(*lane.window))
        rows = lane.data["check"][fold].reshape(-1, self.chunk)
        counted = np.arange(rows.size).reshape(rows.shape) < lane.data["sizes"][fold, 1]
        return jax.lax.map(
            lambda chunk: function(*self.read(lane, chunk[0]), chunk[1]), (rows, counted)
        )

    def training_window(self, feeds: Feeds, first: np.ndarray, width: int) -> tuple[Any, int]:
        """Gather on the host each feed's batches from its step `first` on, and say how many."""
        count = int(np.clip(WINDOW_BYTES // (len(first) * width * self.dataset.row_bytes), 1, 256))
        fold, batch = feeds["fold"][:, None, None], feeds["batch_size"][:, None, None]
        steps = first[:, None, None] + np.arange(count, dtype=np.uint32)[:, None]
        epoch, places, _ = batch_places(steps, self.sizes[fold, 0], batch, width)
        order = shuffled(np, places, self.sizes[fold, 0], feeds["key"][:, None], epoch)
        return (first, self.dataset.take(self._train[fold, order])), count

    def validation_windows(self, feeds: Feeds) -> Iterator[Any]:
        """Gather on the host each feed's validation chunks, one at a time."""
        fold = feeds["fold"][:, None]
        for places in np.arange(self._validation.shape[1]).reshape(-1, self.chunk):
            yield *self.dataset.take(self._validation[fold, places]), places < self.sizes[fold, 1]


def _gather(rows: Any, picked: Any) -> Any:
    return jax.tree.map(lambda leaf: leaf.at[picked].get(mode="promise_in_bounds"), rows)
