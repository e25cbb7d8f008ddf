"""The memory of configs: which trial was the first to have each."""

import numpy as np

from .table import OWN, Table

_CHUNK = 65_536


class Memory:
    """A hash table of trial numbers, which is probed for a whole round at once.

    A dict would need a key for each config, and so more time and memory than all the rest of a
    cheap study. Here the keys are the codes that the table holds anyway.
    """

    def __init__(self, dimensions: int) -> None:
        self._weights = np.random.default_rng(0).integers(2**64, size=2 * dimensions, dtype="u8")
        self._slots = np.full(64, OWN)
        self._codes = np.empty((0, dimensions))
        self._distinct = 0

    def __len__(self) -> int:
        return self._distinct

    def learn(self, table: Table) -> None:
        """Take in the trials that are new in `table`."""
        first, self._codes = len(self._codes), table.rows["code"]
        if 3 * len(table) > len(self._slots):  # Probing is short only while most slots are free.
            self._slots, self._distinct, first = np.full(8 * len(table), OWN), 0, 0
        for start in range(first, len(table), _CHUNK):
            numbers = start + np.flatnonzero(table.rows["source"][start : start + _CHUNK] == OWN)
            places = self._hashes(self._codes[numbers])
            self._distinct += len(numbers)
            while len(numbers):
                places %= len(self._slots)
                free = self._slots[places] == OWN
                self._slots[places[free]] = numbers[free]
                beaten = self._slots[places] != numbers
                numbers, places = numbers[beaten], places[beaten] + 1

    def sources(self, codes: np.ndarray) -> np.ndarray:
        """Return the trial that each row would repeat, or OWN, if they were the next trials."""
        codes = np.ascontiguousarray(codes)
        places, sources = self._hashes(codes), np.full(len(codes), OWN)
        rows, ordered = np.arange(len(codes)), np.sort(places)
        if (ordered[1:] == ordered[:-1]).any():
            whole = codes.view(f"V{codes.shape[1] * 8}").ravel()
            _, firsts, groups = np.unique(whole, return_index=True, return_inverse=True)
            sources = np.where(firsts[groups] == rows, OWN, len(self._codes) + firsts[groups])
        while len(rows):
            numbers = self._slots[places % len(self._slots)]
            taken = numbers != OWN
            rows, places, numbers = rows[taken], places[taken], numbers[taken]
            same = (self._codes[numbers] == codes[rows]).all(axis=1)
            sources[rows[same]] = numbers[same]
            rows, places = rows[~same], places[~same] + 1
        return sources

    def _hashes(self, codes: np.ndarray) -> np.ndarray:
        # Only a product's high bits depend on all of its input, so they are mixed into the rest.
        sums = codes.view(np.uint32) @ self._weights
        mixed = (sums ^ (sums >> 32)) * np.uint64(0x9E3779B97F4A7C15)
        return (mixed >> 20).view(np.int64)
