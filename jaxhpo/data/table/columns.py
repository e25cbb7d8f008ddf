"""What each input column of a table is, and its values in stored form."""

import dataclasses
import re
from collections.abc import Collection, Sequence
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxhpo.data.table import dates, header, numbers
from jaxhpo.data.table.cells import Cells, is_text, present
from jaxhpo.errors import InputError

SLOTS = 64  # the most inputs that one text column gets
CATEGORIES = 30_000  # the most that it may have, so that codes are int16
EMPTY, UNSEEN = 0, 1  # the codes before the categories' own
ID_NAME = re.compile(r"(?i:(^|[\W_])(id|index|uuid)$|^unnamed: |^row\W?num|^#$)|[a-z](Id|ID)$")


@dataclasses.dataclass(frozen=True)
class Column:
    """One input column.

    Attributes:
        name: Its name.
        kind: What it holds.
        has_gaps: Whether it has empty cells, which then get an input of their own.
        origin: Subtracted before storing, where float32 would lose the differences.
        periods: A date's cycles.
        dayfirst: How its dates were written, for rows that leave it open.
        categories: A text's values, in the order of their codes.
    """

    name: str
    kind: Literal["number", "date", "text"]
    has_gaps: bool
    origin: float = 0.0
    periods: tuple[str, ...] = ()
    dayfirst: bool | None = None
    categories: tuple[str, ...] = ()

    @property
    def slots(self) -> int:
        """The width of a text's one-hot vector."""
        return min(SLOTS, len(self.categories) + self.has_gaps)

    def store(self, values: np.ndarray) -> list[np.ndarray]:
        """Return the stored columns for numbers, or for dates in days."""
        return [(values - self.origin).astype(np.float32), *dates.cycles(values, self.periods)]

    def codes(self, spellings: Sequence[str], index: np.ndarray) -> np.ndarray:
        """Return the stored column for text, given as `distinct` returns it."""
        known = {category: code for code, category in enumerate(self.categories, UNSEEN + 1)}
        codes = [known.get(category_of(spelling), UNSEEN) for spelling in spellings]
        return np.array([*codes, EMPTY], np.int16)[index]


class Decimals:
    """Works out a table's decimal mark from the columns that can be read in only one way."""

    def __init__(self, cells: Cells, given: str | None, usual: str | None = None) -> None:
        if given not in (None, ".", ","):
            raise InputError(f"decimal must be '.' or ',', not {given!r}.")
        self._cells, self._given, self._usual = cells, given, usual
        self._shown: set[str] = set()

    def read(self, column: pa.ChunkedArray) -> numbers.Reading:
        """Read a column, and note what it shows."""
        reading = numbers.read(column)
        if len(reading.by_mark) == 1:
            self._shown |= set(reading.by_mark)
        return reading

    @property
    def mark(self) -> str | None:
        """The mark, or None if nothing tells."""
        if self._given or len(self._shown) == 1:
            return self._given or next(iter(self._shown))
        return self._usual or ("." if self._cells.delimiter == "," else None)

    def settle(self, name: str, column: pa.ChunkedArray, reading: numbers.Reading) -> np.ndarray:
        """Return a column's values. If it is ambiguous, call this after reading all the others."""
        mark = self.mark
        if mark is None and reading.is_ambiguous and self._cells.delimiter != ";":
            # Outside the countries of semicolons, nobody means a thousand by 1.234.
            mark = None if pc.any(pc.match_substring(column, ",")).as_py() else "."
        return numbers.settle(self._cells, name, column, reading, mark)


def holds_numbers(column: pa.ChunkedArray) -> bool:
    """Whether a column is of numbers, by its type or by most of its text."""
    if is_text(column):
        return numbers.looks_numeric(column) and not dates.looks_dated(column)
    return numbers.is_numeric(column)


def category_of(text: str) -> str:
    """Return one spelling for the ways in which files write the same category."""
    text = header.plain(text)
    if re.fullmatch(r"\d+(\.0+)?", text):
        return text.partition(".")[0].lstrip("0") or "0"
    # In short codes, such as the genotypes AA, Aa and aa, letter case is the meaning.
    return text.casefold() if len(text) > 2 or text.casefold() == "no" else text


def as_text(name: str, column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return a column's values as text."""
    try:
        return column if is_text(column) else column.cast(pa.string())
    except pa.ArrowException as error:
        raise InputError(
            f"Column {name!r} holds {column.type}, not numbers, dates or text. List it in ignore=."
        ) from error


def distinct(column: pa.ChunkedArray) -> tuple[list[str], np.ndarray]:
    """Return a text column's different values, and each row's position in them (-1 if empty)."""
    values = pc.unique(column).drop_null()
    index = pc.index_in(column, values).fill_null(-1).to_numpy()
    return [value.strip() for value in values.to_pylist()], index


def infer(
    cells: Cells, decimals: Decimals, *, categorical: Collection[str], dayfirst: bool | None
) -> list[tuple[Column, list[np.ndarray]]]:
    """Take every column out of `cells`, and return those of use with their stored values."""
    order = list(cells.columns)
    found, ambiguous = {}, {}
    for name in order:
        column = cells.columns.pop(name)
        if not present(column).any():
            cells.notes.append(f"Left out the column {name!r}, which is empty.")
        elif name in categorical or pa.types.is_dictionary(column.type):
            found[name] = _text(cells, name, column, declared=name in categorical)
        elif dates.looks_dated(column):
            found[name] = _date(name, dates.read(cells, name, column, dayfirst))
        elif holds_numbers(column):
            reading = decimals.read(column)
            if reading.is_ambiguous:
                ambiguous[name] = column
            elif reading.bad is not None and _are_codes(column, reading.bad):
                found[name] = _text(cells, name, column, declared=False)
            else:
                found[name] = _number(cells, name, decimals.settle(name, column, reading))
        else:
            found[name] = _text(cells, name, column, declared=False)
        del column
        pa.default_memory_pool().release_unused()
    for name, column in ambiguous.items():
        found[name] = _number(cells, name, decimals.settle(name, column, numbers.read(column)))
    return [result for name in order if (result := found.get(name))]


def _are_codes(column: pa.ChunkedArray, bad: np.ndarray) -> bool:
    """Tell codes ("A/5 211", "3+"), which are often no numbers, from numbers with slips in them."""
    others = column.filter(bad)
    if bad.sum() < max(5, 0.02 * len(bad)):
        return False
    if len(others) == len(column) - column.null_count:
        return True
    has_letters = pc.match_substring_regex(others, r"^\pL.*\d|\d\pL+\d")
    return len(pc.unique(others.filter(has_letters))) > 20 or len(pc.unique(column)) <= 8


def _numeric(name: str, kind: Literal["number", "date"], values: np.ndarray) -> Column:
    low, high = np.nanmin(values), np.nanmax(values)
    origin = float(low) if abs(low) > 100 * (high - low) else 0.0
    return Column(name, kind, bool(np.isnan(values).any()), origin)


def _number(cells: Cells, name: str, values: np.ndarray) -> tuple[Column, list[np.ndarray]] | None:
    if np.isnan(values).all():
        cells.notes.append(f"Left out the column {name!r}, which is empty.")
        return None
    if ID_NAME.search(name) and not (values % 1).any() and len(np.unique(values)) == len(values):
        cells.notes.append(f"Left out the column {name!r}, which only identifies the rows.")
        return None
    column = _numeric(name, "number", values)
    return column, column.store(values)


def _date(name: str, reading: dates.Reading) -> tuple[Column, list[np.ndarray]]:
    column = dataclasses.replace(
        _numeric(name, "date", reading.days),
        periods=dates.periods(reading.days),
        dayfirst=reading.dayfirst,
    )
    return column, column.store(reading.days)


def _text(
    cells: Cells, name: str, raw: pa.ChunkedArray, *, declared: bool
) -> tuple[Column, list[np.ndarray]] | None:
    text = numbers.without(as_text(name, raw), numbers.MISSING)
    filled, count = len(text) - text.null_count, 0
    for chunk_count in (2 * CATEGORIES, len(text)):  # a million ids need not all be hashed
        if (count := pc.count_distinct(text[:chunk_count]).as_py()) > CATEGORIES:
            break
    if count > CATEGORIES or (not declared and count > max(10, 0.8 * filled)):
        cells.notes.append(
            f"Left out the column {name!r}: like ids or free text, it has too many values."
        )
        return None
    spellings, index = distinct(text)
    categories = tuple(sorted(set(map(category_of, spellings))))
    column = Column(name, "text", bool(text.null_count), categories=categories)
    numeric = [category for category in categories if re.match(r"\W*\d", category)]
    if not declared and 2 * len(numeric) >= len(categories):
        examples = f"{categories[0]!r:.40} and {categories[-1]!r:.40}"
        cells.notes.append(f"Read {name!r} as categories, not as numbers: it has {examples}.")
    if len(categories) > SLOTS:
        cells.notes.append(
            f"{name!r} has {len(categories):,} values. The {SLOTS} commonest are told apart."
        )
    return column, [column.codes(spellings, index)]
