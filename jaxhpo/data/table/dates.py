"""Dates and times of day, and the numbers that a model gets for them."""

import dataclasses
import re
import warnings

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxhpo.data.table import numbers
from jaxhpo.data.table.cells import BAD_CELL_ADVICE, Cells, is_text

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_CLOCK = r"\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[ap]m)?"
_YEAR_FIRST = r"\d{4}[-/.]\d\d?[-/.]\d\d?"
_YEAR_LAST = r"(?P<first>\d\d?)(?P<mark>[-/.])(?P<second>\d\d?)[-/.](?:\d{4}|\d\d)"
_WORDED = (
    rf"\d\d?(?:st|nd|rd|th|\.)?[- ]{_MONTH},?[- ]\d{{2,4}}|{_MONTH} \d\d?(?:st|nd|rd|th)?,? \d{{4}}"
)
_DATE = rf"(?:[a-z]{{3,9}}, )?(?:{_YEAR_FIRST}|{_YEAR_LAST}|{_WORDED})"
_WRITTEN = rf"(?i)^(?:{_DATE}(?:(?:T|,? ){_CLOCK}.{{0,7}})?|{_CLOCK}|\d{{4}}-(?:0[1-9]|1[0-2]))$"

PERIODS = {"year": 365.2425, "week": 7.0, "day": 1.0}  # in days


@dataclasses.dataclass(frozen=True)
class Reading:
    """A column as days since 1970, and whether its text put the day before the month."""

    days: np.ndarray
    dayfirst: bool | None = None


def looks_dated(column: pa.ChunkedArray) -> bool:
    """Whether a column holds dates or times, by its type or by most of a sample of its text."""
    if not is_text(column):
        return pa.types.is_temporal(column.type)
    values = numbers.sample(column)
    if numbers.are_plain(values):
        return False
    return 2 * (pc.sum(pc.match_substring_regex(values, _WRITTEN)).as_py() or 0) > len(values)


def read(cells: Cells, name: str, column: pa.ChunkedArray, dayfirst: bool | None) -> Reading:
    """Read a column of dates. `dayfirst` decides only what the column itself leaves open."""
    if pa.types.is_duration(column.type):
        return Reading(column.to_numpy() / np.timedelta64(1, "D"))
    if pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
        return Reading(_days(column.to_numpy()))
    column = numbers.without(column.cast(pa.string()), numbers.NO_VALUE)
    if column.null_count == len(column):
        return Reading(np.full(len(column), np.nan))
    encoded = column.dictionary_encode().combine_chunks()
    text, index = encoded.dictionary, encoded.indices.fill_null(-1).to_numpy()

    def refuse(bad: np.ndarray, problem: str) -> Exception:
        return cells.refuse(name, column, np.append(bad, False)[index], problem)

    if not (written := pc.match_substring_regex(text, _WRITTEN).to_numpy(False)).all():
        raise refuse(~written, f"which is not a date like the others. {BAD_CELL_ADVICE}")
    parts = pc.extract_regex(text, "^" + _YEAR_LAST)
    year_last = parts.is_valid().to_numpy(False)
    if year_last.any():
        parts = parts.drop_null()
        first, second = (parts.field(at).cast(pa.int8()).to_numpy() for at in ("first", "second"))
        if first.max() > 12 or second.max() > 12:
            dayfirst = bool((first > 12).sum() >= (second > 12).sum())
        elif dayfirst is None and pc.all(pc.equal(parts.field("mark"), ".")).as_py():
            dayfirst = True  # no country puts the month first between dots
        elif dayfirst is None and (first != second).any():
            raise refuse(
                year_last,
                "where the day or the month may come first. Pass dayfirst=True or dayfirst=False, "
                "or write dates as 2024-12-31.",
            )
        # pandas would swap the two wherever that makes a date.
        if (impossible := (second if dayfirst else first) > 12).any():
            year_last[year_last] = impossible
            raise refuse(
                year_last, f"but other rows order day and month the other way. {BAD_CELL_ADVICE}"
            )
    text = pc.replace_substring_regex(text, rf"(?i)^({_CLOCK})$", r"1970-01-01 \1")
    days = np.empty(len(text))
    for rows, day_leads in ((year_last, bool(dayfirst)), (~year_last, False)):
        days[rows] = _parse(text.filter(rows), day_leads)
    if np.isnan(days).any():
        raise refuse(np.isnan(days), f"which is no date. {BAD_CELL_ADVICE}")
    return Reading(np.append(days, np.nan)[index], dayfirst)


def periods(days: np.ndarray) -> tuple[str, ...]:
    """Return the cycles that a column can show: the day's only if it has times."""
    return tuple(period for period in PERIODS if period != "day" or (days % 1 > 0).any())


def cycles(days: np.ndarray, names: tuple[str, ...]) -> list[np.ndarray]:
    """Return the sine and cosine of the position within each cycle."""
    angles = (2 * np.pi * (days / PERIODS[name] % 1) for name in names)
    # Rounded, or the 1e-16 of a sine that should be 0 would be scaled up like a real difference.
    return [
        wave(angle).round(6).astype(np.float32) for angle in angles for wave in (np.sin, np.cos)
    ]


def _parse(text: pa.Array, dayfirst: bool) -> np.ndarray:
    import pandas as pd

    days = np.full(len(text), np.nan)
    # One format for all is a hundred times faster than "mixed", which takes what is left.
    is_iso = len(text) and re.match(r"\d{4}", text[0].as_py())
    with warnings.catch_warnings(action="ignore"):
        for form in ("ISO8601" if is_iso else None, "mixed"):
            left = np.flatnonzero(np.isnan(days))
            for start in range(0, len(left), 2**16):
                rows = left[start : start + 2**16]
                times = pd.to_datetime(
                    text.take(rows).to_pylist(), "coerce", dayfirst, utc=True, format=form
                )
                days[rows] = _days(times.tz_localize(None).to_numpy())
    return days


def _days(times: np.ndarray) -> np.ndarray:
    return (times.astype("datetime64[us]") - np.datetime64("1970-01-01")) / np.timedelta64(1, "D")
