"""Data sets from tables."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from jaxhpo.data.dataset import Dataset
from jaxhpo.data.encoding import Encoding
from jaxhpo.data.features import as_array, same_length
from jaxhpo.data.holdouts import HELD_OUT, divide
from jaxhpo.data.spec import Kind
from jaxhpo.data.table import cells as cell_reader
from jaxhpo.data.table import columns, header
from jaxhpo.data.table import target as target_reader
from jaxhpo.data.table.cells import Cells
from jaxhpo.data.table.features import TableFeatures
from jaxhpo.data.targets import Target
from jaxhpo.errors import InputError


def from_table(
    table: Any,
    target: str | None = None,
    *,
    kind: Kind | None = None,
    classes: Sequence[Any] | None = None,
    validation: float = HELD_OUT,
    test: float | None = HELD_OUT,
    groups: Any = None,
    shuffle: bool = True,
    seed: int = 0,
    ignore: Sequence[str] = (),
    categorical: Sequence[str] = (),
    decimal: str | None = None,
    dayfirst: bool | None = None,
    encoding: str = "utf-8",
    sheet: str | None = None,
) -> Dataset:
    """Make a data set from a table. Print it to see what was left out, and why.

    Args:
        table: A CSV, TSV, Parquet or Excel file, a DataFrame, or an Arrow table.
        target: The column to predict. Letter case does not matter in any column's name.
        kind: "classes" or "regression". By default text and a few whole numbers are classes.
        classes: Every label, in the order of the model's outputs.
        validation: The fraction of the rows to validate on.
        test: The fraction to test on.
        groups: A column's name, or a value for each row. Rows with one value are never split
            apart, and the column is not an input.
        shuffle: False if rows are in time order: the last are held out, and folds are blocks.
        seed: Seeds the splits.
        ignore: Columns that are not inputs.
        categorical: Columns to read as categories even if they look like numbers or ids.
        decimal: "." or ",", for a file in which 1.234 could mean either.
        dayfirst: Whether 01/02/2024 is in February, for a file that does not show it.
        encoding: A text file's encoding.
        sheet: A workbook's sheet. By default the first that has the target.
    """
    cells = cell_reader.read(
        table, [] if target is None else [target], encoding=encoding, sheet=sheet
    )
    names = list(cells.columns)
    if target is None:
        raise InputError(f"Name the target column. The table has: {', '.join(names)}.")
    target = header.resolve(target, names)
    ignored, declared = (_resolved(given, names) for given in (ignore, categorical))
    if target in declared:
        kind = kind or "classes"
    (groups,) = _label_rows(cells, target, classes, [groups])
    labels = cells.columns.pop(target)
    cells.columns = {name: column for name, column in cells.columns.items() if name not in ignored}

    decimals = columns.Decimals(cells, decimal)
    if columns.holds_numbers(labels):
        decimals.read(labels)  # the target may be the one column that shows the decimal mark
    found = columns.infer(cells, decimals, categorical=declared, dayfirst=dayfirst)
    outputs, y = target_reader.read(cells, target, labels, decimals, kind=kind, classes=classes)
    del labels
    pa.default_memory_pool().release_unused()
    if not found:
        raise InputError(" ".join([f"No column is left to predict {target!r} from.", *cells.notes]))
    features = TableFeatures([c for c, _ in found], encoding, cells.delimiter, decimals.mark)
    return Dataset(
        Path(table).stem if isinstance(table, str | os.PathLike) else "table",
        Encoding(features, outputs),
        features.arrange([values for _, values in found]),
        y,
        divide(y, validation=validation, test=test, groups=groups, shuffle=shuffle, seed=seed),
        tuple(cells.notes),
    )


def read_channels(
    table: Any,
    target: str,
    keys: Sequence[Any],
    *,
    channels: Sequence[str] | None,
    kind: Kind | None,
    classes: Sequence[Any] | None,
) -> tuple[np.ndarray, Target, np.ndarray, list[Any], list[str]]:
    """Return a sensor table's readings, target, stored targets, the values of `keys`, and notes."""
    cells = cell_reader.read(table, [target], encoding="utf-8")
    target = header.resolve(target, list(cells.columns))
    before, count = cells.rows, len(cells.rows)
    key_values = _label_rows(cells, target, classes, keys)
    if len(cells.rows) < count:
        raise InputError(
            f"Row {np.setdiff1d(before, cells.rows)[0]} below the header has no {target!r}. "
            "Windows need unbroken readings: give such rows a label of their own."
        )
    labels = cells.columns.pop(target)
    if channels is None:
        channels = [name for name, column in cells.columns.items() if _is_channel(name, column)]
        cells.notes.append(f"The channels are {channels}.")
    if not channels:
        raise InputError("The table has no column of numbers to cut into windows.")
    decimals = columns.Decimals(cells, None)
    chosen = {name: cells.columns[name] for name in _resolved(channels, list(cells.columns))}
    readings = {name: decimals.read(column) for name, column in chosen.items()}
    x = np.empty((count, len(chosen)), np.float32)
    for position, (name, column) in enumerate(chosen.items()):
        x[:, position] = decimals.settle(name, column, readings.pop(name))
        if (gaps := np.isnan(x[:, position])).any():
            raise cells.refuse(name, column, gaps, "but windows need every reading. Fill the gaps.")
    outputs, y = target_reader.read(cells, target, labels, decimals, kind=kind, classes=classes)
    return x, outputs, y, key_values, cells.notes


def _is_channel(name: str, column: Any) -> bool:
    """A clock is no channel: labels come in runs, so it would give them away."""
    if header.key(name) in ("time", "timestamp", "t") or columns.ID_NAME.search(name):
        return False
    return columns.holds_numbers(column)


def _resolved(given: Sequence[str], names: list[str]) -> list[str]:
    listed = given if np.iterable(given) and not isinstance(given, str) else [given]
    return [header.resolve(name, names) for name in listed]


def _label_rows(
    cells: Cells, target: str, classes: Sequence[Any] | None, keys: Sequence[Any]
) -> list[Any]:
    """Drop unlabelled rows. Return each key's values, taking out any column that it names."""
    before = cells.rows
    target_reader.drop_unlabelled(cells, target, classes)
    values, names = [], list(cells.columns)
    named = {key: header.resolve(key, names) for key in keys if isinstance(key, str)}
    for key in keys:
        if isinstance(key, str):
            column = cells.columns[named[key]]
            if not (filled := cell_reader.present(column)).all():
                raise cells.refuse(key, column, ~filled, "but every row needs its group.")
            key = columns.distinct(columns.as_text(key, column))[1]
        elif key is not None:
            key = np.atleast_1d(as_array(key, "groups"))
            same_length({"the table": len(before), "groups": len(key)})
            key = key[np.isin(before, cells.rows)]
        values.append(key)
    for name in set(named.values()) - {target}:
        del cells.columns[name]
    return values
