"""CSV that a spreadsheet opens as data, never as formulas."""

import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

import pandas as pd

from .text import label, plain

if TYPE_CHECKING:
    from ..study import Result

# A lone sign and a signed number are common labels, and neither is a formula.
_FORMULA = re.compile(r"(?![+-](\d*\.?\d+([eE][+-]?\d+)?)?\Z)\s*[=+\-@]")


def save_csv(result: "Result", path: str | os.PathLike[str]) -> Path:
    """Write every trial, with the columns of `result.to_dataframe()`, and return the path."""
    file, frame = Path(path).expanduser(), result.to_dataframe()
    file.parent.mkdir(parents=True, exist_ok=True)
    with file.open("w", encoding="utf-8", newline="") as stream:
        write_csv(frame, stream)
    return file


def write_csv(frame: pd.DataFrame, stream: TextIO) -> None:
    """Write a frame, with an apostrophe before any text that would be read as a formula."""
    safe = frame.apply(
        lambda column: column if pd.api.types.is_numeric_dtype(column) else column.map(_cell)
    )
    safe.to_csv(stream, header=list(map(_cell, frame.columns)), index=False, lineterminator="\n")


def _cell(value: Any) -> str:
    if value is pd.NA or (isinstance(value, float) and value != value):
        return ""
    text = plain(value) if isinstance(value, str) else label(value, None)
    return f"'{text}" if _FORMULA.match(text) else text
