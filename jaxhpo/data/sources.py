"""Arrays that are read a few rows at a time, so that a memory map is never loaded whole."""

import dataclasses
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Protocol

import numpy as np

CHUNK_BYTES = 2**20


class Source(Protocol):
    """Anything that gives its rows by index. A NumPy array is one."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype: ...

    def __getitem__(self, rows: np.ndarray, /) -> np.ndarray: ...


@dataclasses.dataclass(frozen=True, eq=False)
class Joined:
    """Several sources end to end, converted to one dtype as they are read."""

    parts: Sequence[Source]
    dtype: np.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return (sum(part.shape[0] for part in self.parts), *self.parts[0].shape[1:])

    def __getitem__(self, rows: np.ndarray, /) -> np.ndarray:
        if len(self.parts) == 1:
            return np.asarray(self.parts[0][rows], self.dtype)
        taken = np.empty((*rows.shape, *self.shape[1:]), self.dtype)
        start = 0
        for part in self.parts:
            inside = np.flatnonzero((rows >= start) & (rows < start + part.shape[0]))
            for chunk in chunks(part, inside):
                taken[chunk] = part[rows[chunk] - start]
            start += part.shape[0]
        return taken


@dataclasses.dataclass(frozen=True, eq=False)
class Picked:
    """Some rows of a source."""

    source: Source
    rows: np.ndarray

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.rows), *self.source.shape[1:])

    @property
    def dtype(self) -> np.dtype:
        return self.source.dtype

    def __getitem__(self, rows: np.ndarray, /) -> np.ndarray:
        return self.source[self.rows[rows]]


def row_bytes(source: Source) -> int:
    """Return the size of one row."""
    return math.prod(source.shape[1:]) * source.dtype.itemsize


def chunks(source: Source, rows: np.ndarray | None = None) -> Iterator[np.ndarray]:
    """Yield `rows` (by default all) in runs that each take about a megabyte to read."""
    count = source.shape[0] if rows is None else len(rows)
    step = max(1, CHUNK_BYTES // max(1, row_bytes(source)))
    for start in range(0, count, step):
        stop = min(start + step, count)
        yield np.arange(start, stop) if rows is None else rows[start:stop]


def moments(blocks: Iterable[np.ndarray], width: int) -> dict[str, np.ndarray]:
    """Return the mean and standard deviation along each of `width` last-axis columns.

    NaN is skipped. A column that is constant or empty gets the scale 1.
    """
    count, mean, squares = np.zeros((3, width))
    for block in blocks:
        block = block.reshape(-1, width).astype(np.float64)
        present = ~np.isnan(block)
        block_count = present.sum(axis=0)
        block_mean = block.sum(axis=0, where=present) / np.maximum(block_count, 1)
        # Chan's update: the naive sum of squares cancels when the mean dwarfs the spread.
        shift, share = block_mean - mean, block_count / np.maximum(count + block_count, 1)
        squares += np.square(block - block_mean).sum(axis=0, where=present)
        squares += shift**2 * count * share
        mean += shift * share
        count += block_count
    scale = np.sqrt(squares / np.maximum(count, 1))
    constant = scale <= np.maximum(1e-10 * np.abs(mean), np.finfo(np.float32).tiny)
    return {
        "mean": mean.astype(np.float32),
        "scale": np.where(constant, 1, scale).astype(np.float32),
    }
