"""Numbers as people write them: 1,234.5 and 1.234,5, $12, 12 %, (12) and 12 kg."""

import dataclasses

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxhpo.data.table.cells import BAD_CELL_ADVICE, Cells, is_text

# What stands for an empty cell in any column, and what does so only among numbers and dates.
MISSING = ("NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NAN", "NULL", "null", "\\N", "?")
NO_VALUE = (
    *MISSING,
    *("#DIV/0!", "#VALUE!", "#NUM!", "#REF!", "#NAME?", "#NULL!"),
    "na",
    "n.a.",
    "None",
    "none",
    "NaT",
    "missing",
    ".",
    "-",
    "--",
    "\u2013",
    "\u2014",
)

PROBE = 1000  # cells tried first, so that a column which will fail does so quickly
_SPACING = " '\u00a0\u2009\u202f\u2019"
_CURRENCY = r"[A-Z]{0,2}\p{Sc}|USD|EUR|GBP|CHF"
_UNIT = r"[kmµ]?g|[kcm]?m[²³]?|m?[lL]|m?s|min|h|lbs?|°[CF]?|[kKMGT]B"  # these need no space
_WRITTEN = (
    rf"^['\"]?(?P<before>[-+\x{{2212}}(]?)\pZ*(?P<prefix>{_CURRENCY})?\pZ*(?P<sign>[-\x{{2212}}(]?)"
    rf"(?P<digits>[.,]?\d(?:[\d.,{_SPACING}]*[\d.])?(?:[eE][-+]?\d+)?)"
    rf"(?P<suffix>\pZ*(?:%|{_CURRENCY}|{_UNIT})|\pZ+[\pL°/²]{{1,8}})?(?P<after>[-)]?)\"?$"
)
_GROUPING = {".": ",", ",": "."}
_EITHER_WAY = r"^[-+]?(?:\d+|[1-9]\d{0,2}[.,]\d{3})$"


def _pattern(mark: str) -> str:
    other = _GROUPING[mark]
    # Digits are grouped in threes, or the Indian way: 12,34,567.
    grouped = (
        rf"[1-9]\d{{0,2}}(?:[{other}{_SPACING}]\d{{3}})+|[1-9]\d?(?:[{other}]\d\d)+[{other}]\d{{3}}"
    )
    return rf"^(?:(?:\d+|{grouped})(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][-+]?\d+)?$"


@dataclasses.dataclass(frozen=True)
class Reading:
    """A column read as numbers, with NaN for empty cells.

    Attributes:
        by_mark: The values under each decimal mark that reads every cell. Empty if neither does,
            and one array under both if the mark makes no difference.
        bad: If neither does, where the better of the two fails.
    """

    by_mark: dict[str, np.ndarray]
    bad: np.ndarray | None = None

    @property
    def is_ambiguous(self) -> bool:
        return len(self.by_mark) == 2 and self.by_mark["."] is not self.by_mark[","]


def without(column: pa.ChunkedArray, markers: tuple[str, ...]) -> pa.ChunkedArray:
    """Return a text column with `markers` turned into empty cells."""
    marked = pc.is_in(column, pa.array(markers, column.type))
    return pc.if_else(marked, None, column) if pc.any(marked).as_py() else column


def is_numeric(column: pa.ChunkedArray) -> bool:
    """Whether a column's own type is a kind of number."""
    kinds = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean)
    return any(is_kind(column.type) for is_kind in (*kinds, pa.types.is_null))


def looks_numeric(column: pa.ChunkedArray) -> bool:
    """Whether at least half of the different values in a sample of a text column are numbers."""
    values = sample(column)
    if are_plain(values):
        return True
    written = pc.match_substring_regex(values, _WRITTEN + "|(?i)^(true|false)$")
    return 2 * (pc.sum(written).as_py() or 0) >= len(values)


def are_plain(values: pa.Array) -> bool:
    """Whether all of a sample is bare numbers, which spares compiling a pattern for each column."""
    return any(_plainly(pa.chunked_array([values]), mark) is not None for mark in ".,")


def sample(column: pa.ChunkedArray) -> pa.Array:
    """Return the different values among cells spread over a text column."""
    step = max(1, (len(column) - column.null_count) // PROBE)
    # Chunk by chunk, since taking from the whole column would first copy it.
    filled = (chunk.drop_null() for chunk in column.chunks)
    picks = [chunk.take(np.arange(0, len(chunk), step)) for chunk in filled]
    values = pc.unique(pa.chunked_array(picks, column.type))
    return without(values, NO_VALUE).drop_null()


def read(column: pa.ChunkedArray) -> Reading:
    """Read a column of numbers, or of text that should be numbers."""
    if not is_text(column):
        return Reading(dict.fromkeys(".,", _floats(column)))
    column = without(column, NO_VALUE)
    for mark in ".,":
        if (values := _plainly(column, mark)) is None:
            continue
        if not _has(column, mark):
            return Reading(dict.fromkeys(".,", values))
        if not _all_match(column, _EITHER_WAY):
            return Reading({mark: values})
    if _all_match(column, "(?i)^(true|false)$"):
        return Reading(dict.fromkeys(".,", _floats(pc.equal(pc.utf8_lower(column), "true"))))
    return _as_written(column)


def settle(
    cells: Cells, name: str, column: pa.ChunkedArray, reading: Reading, mark: str | None
) -> np.ndarray:
    """Return a reading's values, given the table's decimal `mark` if that is known."""
    if reading.bad is not None:
        raise cells.refuse(
            name,
            column,
            reading.bad,
            f"which is not a number written like the others. {BAD_CELL_ADVICE}",
        )
    if reading.is_ambiguous and mark is None:
        raise cells.refuse(
            name,
            column,
            np.abs(reading.by_mark["."] - reading.by_mark[","]) > 0,
            "where the mark may separate decimals or thousands. Pass decimal='.' or decimal=','.",
        )
    values = reading.by_mark.get(mark or "", next(iter(reading.by_mark.values())))
    if (huge := (values > 1e37) | (values < -1e37)).any():
        raise cells.refuse(name, column, huge, "which is infinite or too large for float32.")
    return values


def _floats(column: pa.ChunkedArray) -> np.ndarray:
    return column.cast(pa.float64(), safe=False).to_numpy()


def _has(column: pa.ChunkedArray, mark: str) -> bool:
    return any(pc.any(pc.match_substring(chunk, mark)).as_py() for chunk in column.chunks)


def _all_match(column: pa.ChunkedArray, pattern: str) -> bool:
    return all(
        pc.all(pc.match_substring_regex(part, pattern), min_count=0).as_py()
        for part in (column[:PROBE], *column.chunks)
    )


def _plainly(column: pa.ChunkedArray, mark: str) -> np.ndarray | None:
    """Read bare digits around one decimal mark, which is nearly every column, at full speed."""
    values, start = np.empty(len(column)), 0
    if mark == "," and _has(column, "."):
        return None
    try:
        for chunk in (*column[:PROBE].chunks, *column[PROBE:].chunks):
            text = chunk if mark == "." else pc.replace_substring(chunk, ",", ".")
            values[start : start + len(chunk)] = text.cast(pa.float64()).to_numpy(False)
            start += len(chunk)
    except pa.ArrowInvalid:
        return None
    return values


def _as_written(column: pa.ChunkedArray) -> Reading:
    encoded = column.dictionary_encode().combine_chunks()
    parts = pc.extract_regex(encoded.dictionary, _WRITTEN)

    def part(name: str) -> pa.Array:
        return pc.struct_field(parts, name).fill_null("")

    def joined(*names: str) -> pa.Array:
        return pc.binary_join_element_wise(*map(part, names), pa.scalar("", part("sign").type))

    def matches(text: pa.Array, pattern: str) -> np.ndarray:
        return pc.match_substring_regex(text, pattern).to_numpy(False)

    # Amounts in two units cannot be compared, but a bare one takes the others' unit.
    units = pc.utf8_trim_whitespace(joined("prefix", "suffix")).dictionary_encode()
    names, unit = np.array(units.dictionary.to_pylist()), units.indices.to_numpy()
    usual = np.argmax(np.bincount(unit) * (names != ""))
    same_unit = (unit == usual) | ((names == "")[unit] & (names[usual] != "%"))
    negative = matches(joined("before", "sign", "after"), r"[-\x{2212}(]")
    factor = np.where(negative, -1.0, 1.0) / (100 if names[usual] == "%" else 1)

    index = encoded.indices.fill_null(len(parts)).to_numpy()
    by_mark, failures = {}, []
    for mark in ".,":
        good = matches(part("digits"), _pattern(mark)) & same_unit
        if good.all():
            bare = pc.replace_substring_regex(part("digits"), f"[{_GROUPING[mark]}{_SPACING}]", "")
            bare = pc.replace_substring_regex(bare, ",", ".")
            by_mark[mark] = np.append(bare.cast(pa.float64()).to_numpy() * factor, np.nan)[index]
        failures.append(np.append(~good, False)[index])
    if len(by_mark) == 2 and np.array_equal(by_mark["."], by_mark[","], equal_nan=True):
        by_mark[","] = by_mark["."]
    return Reading(by_mark, None if by_mark else min(failures, key=np.count_nonzero))
