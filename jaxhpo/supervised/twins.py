"""Rows that are equal in their inputs and target, as those of a quiet sensor are."""

import hashlib
from dataclasses import dataclass

import jax
import numpy as np

from ..data import Dataset

_SAMPLE = 512
_WORTHWHILE = 0.05
"""The share of repeats in the sample from which looking for them in each batch pays."""


@dataclass(frozen=True, eq=False)
class Twins:
    """For each row, the position of the `first` one that equals it."""

    first: np.ndarray

    def distinct(self, batch: int) -> int:
        """Return about how many different rows a batch holds."""
        return len(np.unique(self.first[_sample(len(self.first), batch)]))


def find_twins(data: Dataset, rows: np.ndarray) -> Twins | None:
    """Return the twins among `rows`, or None if a sample shows that a batch would hold few."""
    sample = rows[_sample(len(rows), _SAMPLE)]
    if len(np.unique(_digests(data, sample))) > (1 - _WORTHWHILE) * len(sample):
        return None
    _, first, group = np.unique(_digests(data, rows), return_index=True, return_inverse=True)
    return Twins(first[group].astype(np.uint32))


def _sample(rows: int, count: int) -> np.ndarray:
    return np.random.default_rng(0).choice(rows, min(count, rows), replace=False)


def _digests(data: Dataset, rows: np.ndarray) -> np.ndarray:
    digests = bytearray()
    for start in range(0, len(rows), _SAMPLE):
        for row in zip(*jax.tree.leaves(data.take(rows[start : start + _SAMPLE])), strict=True):
            digests += hashlib.sha256(b"".join(leaf.tobytes() for leaf in row)).digest()
    return np.frombuffer(digests, "V32")
