"""A table's inputs: imputed, standardised and one-hot encoded by each fold's training rows."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import pyarrow as pa

from jaxhpo.data import sources, trees
from jaxhpo.data.table import cells as cell_reader
from jaxhpo.data.table import dates, header, numbers
from jaxhpo.data.table.columns import UNSEEN, Column, Decimals, as_text, distinct
from jaxhpo.errors import InputError


@dataclasses.dataclass(frozen=True, eq=False)
class SideBySide:
    """A source of rows across separate columns, which saves copying them into one array."""

    columns: Sequence[np.ndarray]

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.columns[0]), len(self.columns))

    @property
    def dtype(self) -> np.dtype:
        return self.columns[0].dtype

    def __getitem__(self, rows: np.ndarray, /) -> np.ndarray:
        return np.stack([column[rows] for column in self.columns], axis=1)


@dataclasses.dataclass(frozen=True)
class TableFeatures:
    """A table's input columns, and how its file was written.

    Stored, a row is `{"numbers": float32 with NaN, "codes": int16}`. The model sees one vector:
    the standardised numbers, a flag for each that may be empty, then the one-hot texts.
    """

    tag: ClassVar[str] = "table"
    columns: Sequence[Column]
    encoding: str
    delimiter: str | None
    decimal: str | None

    @functools.cached_property
    def _texts(self) -> list[Column]:
        return [column for column in self.columns if column.kind == "text"]

    @functools.cached_property
    def _flagged(self) -> np.ndarray:
        """For each stored number, whether the model is told when it is empty."""
        numeric = [column for column in self.columns if column.kind != "text"]
        flags = [[column.has_gaps] + [False, False] * len(column.periods) for column in numeric]
        return np.array([flag for group in flags for flag in group], bool)

    @property
    def seen(self) -> jax.ShapeDtypeStruct:
        width = len(self._flagged) + self._flagged.sum() + sum(text.slots for text in self._texts)
        return jax.ShapeDtypeStruct((int(width),), np.float32)

    def arrange(self, stored: Sequence[Sequence[np.ndarray]]) -> dict[str, SideBySide]:
        """Return the stored form, given the stored values of each column."""
        parts: dict[str, list[np.ndarray]] = {}
        for column, values in zip(self.columns, stored, strict=True):
            parts.setdefault("codes" if column.kind == "text" else "numbers", []).extend(values)
        return {name: SideBySide(columns) for name, columns in parts.items()}

    def fit(self, x: Any, rows: np.ndarray) -> dict[str, Any]:
        stats: dict[str, Any] = {}
        if "numbers" in x:
            stats |= self._fit_numbers(x["numbers"], rows)
        if "codes" in x:
            stats["slot_codes"] = self._fit_codes(x["codes"], rows)
        return stats

    def _fit_numbers(self, source: sources.Source, rows: np.ndarray) -> dict[str, np.ndarray]:
        width = source.shape[1]
        stats = sources.moments((source[chunk] for chunk in sources.chunks(source, rows)), width)
        varies, gaps = np.zeros((2, width), bool)
        for chunk in sources.chunks(source, rows):
            block = source[chunk]
            gaps |= np.isnan(block).any(axis=0)
            varies |= (np.abs(block - stats["mean"]) > 0).any(axis=0)
        # An input that never varied in training has untrained weights, so it must stay at zero.
        return {
            "mean": stats["mean"],
            "gain": varies / stats["scale"],
            "flag": gaps[self._flagged].astype(np.float32),
        }

    def _fit_codes(self, source: sources.Source, rows: np.ndarray) -> np.ndarray:
        """Return the code that lights each one-hot slot, or -1 for a slot with no category."""
        counts = [np.zeros(UNSEEN + 1 + len(text.categories), int) for text in self._texts]
        for chunk in sources.chunks(source, rows):
            for count, codes in zip(counts, source[chunk].T, strict=True):
                count += np.bincount(codes, minlength=len(count))
        slot_codes = []
        for text, count in zip(self._texts, counts, strict=True):
            commonest = np.argsort(-count, kind="stable")[: text.slots]
            seen = np.sort(commonest[count[commonest] > 0])
            slot_codes.append(np.pad(seen, (0, text.slots - len(seen)), constant_values=-1))
        return np.concatenate(slot_codes).astype(np.int16)

    def apply(self, stats: dict[str, Any], x: Any) -> jax.Array:
        parts = []
        if "numbers" in x:
            empty = jnp.isnan(x["numbers"])
            parts.append(jnp.where(empty, 0, (x["numbers"] - stats["mean"]) * stats["gain"]))
            parts.append(empty[..., np.flatnonzero(self._flagged)] * stats["flag"])
        start = 0
        for position, text in enumerate(self._texts):
            slot_codes = stats["slot_codes"][start : start + text.slots]
            parts.append(x["codes"][..., position, None] == slot_codes)
            start += text.slots
        return jnp.concatenate(parts, axis=-1, dtype=jnp.float32)

    def store(self, raw: Any) -> dict[str, np.ndarray]:
        names = [column.name for column in self.columns]
        cells = cell_reader.read(raw, names, encoding=self.encoding)
        alike: dict[str, list[str]] = {}
        for name in cells.columns:
            alike.setdefault(header.key(name), []).append(name)
        if absent := [name for name in names if header.key(name) not in alike]:
            raise InputError(f"The table lacks the columns {absent}, which the model needs.")
        given = {n: cells.columns[header.resolve(n, alike[header.key(n)])] for n in names}
        # A few rows may not show their decimal mark, but a like file has the training file's.
        decimals = Decimals(
            cells, None, self.decimal if cells.delimiter == self.delimiter else None
        )
        readings = {}
        for column in self.columns:
            if column.kind == "number":
                if not numbers.is_numeric(given[column.name]):
                    given[column.name] = as_text(column.name, given[column.name])
                readings[column.name] = decimals.read(given[column.name])

        def stored(column: Column, values: pa.ChunkedArray) -> list[np.ndarray]:
            if column.kind == "text":
                text = numbers.without(as_text(column.name, values), numbers.MISSING)
                return [column.codes(*distinct(text))]
            if column.kind == "date":
                return column.store(dates.read(cells, column.name, values, column.dayfirst).days)
            return column.store(decimals.settle(column.name, values, readings.pop(column.name)))

        x = self.arrange([stored(column, given[column.name]) for column in self.columns])
        return {name: source[np.arange(len(cells.rows))] for name, source in x.items()}

    def names(self, raw: Any) -> list[str] | None:
        return None

    def to_json(self) -> dict[str, Any]:
        return trees.to_json(dataclasses.asdict(self))

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "TableFeatures":
        fields = trees.from_json(stored)
        return cls(**fields | {"columns": [Column(**column) for column in fields["columns"]]})
