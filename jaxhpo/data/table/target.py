"""A table's target column: labels or amounts."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxhpo.data import targets
from jaxhpo.data.spec import Kind
from jaxhpo.data.table import dates, numbers
from jaxhpo.data.table.cells import Cells, is_text, present
from jaxhpo.data.table.columns import Decimals, as_text, category_of, distinct, holds_numbers
from jaxhpo.errors import InputError


def drop_unlabelled(cells: Cells, name: str, classes: Sequence[Any] | None) -> None:
    """Leave out the rows that have no target, with a note."""
    column = cells.columns[name]
    if is_text(column):
        listed = set(map(str, () if classes is None else classes))
        markers = numbers.NO_VALUE if holds_numbers(column) else numbers.MISSING
        is_na = pc.equal(column, "NA").fill_null(False).to_numpy()
        if markers is numbers.MISSING and classes is None and is_na.any():
            raise cells.refuse(
                name,
                column,
                is_na,
                "which may be a label or a missing one. Empty such cells, or list every label in "
                "classes=.",
            )
        column = numbers.without(column, tuple(m for m in markers if m not in listed))
    labelled = present(column)
    if not labelled.any():
        raise InputError(f"The target column {name!r} is empty.")
    if not labelled.all():
        cells.notes.append(
            f"Left out {(~labelled).sum():,} rows that have no {name!r}, the first being row "
            f"{cells.rows[labelled.argmin()]} below the header."
        )
    cells.keep(labelled)


def read(
    cells: Cells,
    name: str,
    column: pa.ChunkedArray,
    decimals: Decimals,
    *,
    kind: Kind | None,
    classes: Sequence[Any] | None,
) -> tuple[targets.Target, np.ndarray]:
    """Return the target that a column stands for, and its stored values."""
    targets.check_kind(kind)
    if pa.types.is_dictionary(column.type):
        column, kind = column.cast(column.type.value_type), kind or "classes"
    if classes is not None:
        kind = kind or "classes"
    if kind != "classes" and dates.looks_dated(column):
        raise InputError(f"The target {name!r} holds dates. Turn them into numbers, such as days.")
    reading = decimals.read(column) if holds_numbers(column) else None
    are_words = classes is not None and any(isinstance(label, str) for label in classes)
    if kind == "classes" and reading and reading.bad is not None:
        reading = None
    if kind != "regression" and (reading is None or are_words):
        labels, index = _words(cells, name, as_text(name, column), merge=classes is None)
        if kind is None and len(labels) > max(targets.FEW_CLASSES, len(index) / 2):
            raise InputError(
                f"The target {name!r} has {len(labels):,} different values in {len(index):,} rows, "
                "like ids or free text. Is it the right column?"
            )
        outputs, y = _classes(name, labels, index, classes)
        if (single := np.flatnonzero(np.bincount(y) == 1)).size and outputs.classes:
            label = outputs.classes[single[0]]
            cells.notes.append(f"The label {label!r:.40} is in only one row. Is it misspelt?")
        return outputs, y

    values = decimals.settle(name, column, reading or decimals.read(as_text(name, column)))
    levels = np.unique(values)
    are_whole = not (levels % 1).any()
    if kind is None and are_whole:
        kind = "classes" if _are_labels(name, levels, len(values)) else "regression"
        other = "regression" if kind == "classes" else "classes"
        cells.notes.append(f"Read the whole numbers in {name!r} as {kind}; or pass kind={other!r}.")
    if kind != "classes":
        return targets.encode({name: values}, {}, kind="regression", classes=classes)
    are_flags = str(column[0].as_py()).casefold() in ("true", "false")
    label_type = bool if are_flags else int if are_whole else float
    return _classes(
        name, [label_type(level) for level in levels], levels.searchsorted(values), classes
    )


def _are_labels(name: str, levels: np.ndarray, rows: int) -> bool:
    if len(levels) <= 2:
        return True
    if re.search(r"(?i)(^|[\W_])(label|class|category|digit)s?([\W_]id)?$", name):
        return len(levels) <= rows / 2
    is_compact = len(levels) <= 5 or np.ptp(levels) < 2 * targets.FEW_CLASSES
    return bool(is_compact and len(levels) <= min(targets.FEW_CLASSES, rows / 2))


def _words(
    cells: Cells, name: str, column: pa.ChunkedArray, *, merge: bool
) -> tuple[list[str], np.ndarray]:
    """Return the labels and each row's position in them. "Yes" and "yes" become the commoner."""
    spellings, index = distinct(column)
    if not merge:
        return spellings, index
    chosen: dict[str, str] = {}
    for _, spelling in sorted(zip(-np.bincount(index), spellings, strict=True)):
        chosen.setdefault(category_of(spelling), spelling)
    labels = [chosen[category_of(spelling)] for spelling in spellings]
    if merged := [pair for pair in zip(spellings, labels, strict=True) if pair[0] != pair[1]]:
        cells.notes.append(f"In {name!r}, read {merged[0][0]!r} as {merged[0][1]!r}, and the like.")
    return labels, index


def _classes(
    name: str, labels: list[Any], index: np.ndarray, classes: Sequence[Any] | None
) -> tuple[targets.Target, np.ndarray]:
    listed = sorted(set(labels)) if classes is None else classes
    target, codes = targets.encode({name: labels}, {}, kind="classes", classes=listed)
    return target, codes[index]
