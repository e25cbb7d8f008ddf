"""Trials by column: for reports, data frames and trade-offs."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from ..engine.task import check_direction
from ..errors import InputError, unknown
from ..space import Space
from .table import COMPLETE, FAILED, OWN, STATUSES, Table

if TYPE_CHECKING:
    import pandas as pd

_DIRECTIONS = {
    **dict.fromkeys(["accuracy", "f1", "auc", "r2"], "maximize"),
    **dict.fromkeys(["parameters", "seconds", "duration", "loss", "rmse", "mae"], "minimize"),
}


def columns(table: Table) -> dict[str, np.ndarray]:
    """Return the columns that every trial has."""
    rows = table.rows
    return {
        "number": np.arange(len(rows)),
        "round": rows["round"].copy(),
        "status": np.array(STATUSES, object)[rows["status"]],
        "score": np.where(np.isfinite(rows["score"]), rows["score"], np.nan),
        "seconds": rows["seconds"].copy(),
        "repeat_of": rows["source"].copy(),
    }


def metrics(table: Table) -> dict[str, np.ndarray]:
    """Return each metric and the duration trained, with NaN for the trials that lack them."""
    found: dict[str, np.ndarray] = {}
    for number in table.details:
        details = table.details_of(number)
        duration = {"duration": details.history[-1][0]} if details.history else {}
        for name, value in (duration | details.metrics).items():
            if name not in found:
                found[name] = np.full(len(table), np.nan)
            found[name][number] = value
    found.pop("score", None)  # A plain task's one metric is the score itself.
    source = table.rows["source"]
    answering = np.where(source == OWN, np.arange(len(table)), source)
    return {name: values[answering] for name, values in found.items()}


def data_frame(table: Table, space: Space) -> "pd.DataFrame":
    """Return all columns. A name that is already taken gets the prefix "config." or "metrics."."""
    import pandas as pd  # It is slow to import, and a study can do without.

    def nullable(values: np.ndarray, present: np.ndarray) -> Any:
        if values.dtype == object:  # None may be a value, so it cannot also mean "absent".
            return pd.Series(np.where(present, values, np.array(pd.NA)), dtype=object)
        if present.all() or values.dtype == float:
            return values if present.all() else np.where(present, values, np.nan)
        return pd.Series(pd.array(values)).where(present)

    frame: dict[str, Any] = dict(columns(table))
    frame["repeat_of"] = nullable(frame["repeat_of"], frame["repeat_of"] != OWN)
    frame["error"] = np.full(len(table), None)
    for number in np.flatnonzero(table.rows["status"] == FAILED).tolist():
        frame["error"][number] = table.details_of(number).error
    codes = table.rows["code"]
    values = zip(space.columns(codes).items(), space.active(codes).T, strict=True)
    for (name, column), active in values:
        frame[f"config.{name}" if name in frame else name] = nullable(column, active)
    for name, column in metrics(table).items():
        frame[f"metrics.{name}" if name in frame else name] = column
    return pd.DataFrame(frame)


def pareto(
    table: Table, space: Space, names: tuple[str, str], directions: Mapping[str, str]
) -> np.ndarray:
    """Return the numbers of the trials on the front of two figures, best in the first one first."""
    rows = table.rows
    values = zip(space.columns(rows["code"]).items(), space.active(rows["code"]).T, strict=True)
    figures = {name: np.where(on, c, np.nan) for (name, c), on in values if c.dtype.kind in "if"}
    figures |= metrics(table) | {"score": rows["score"], "seconds": rows["seconds"]}
    if strangers := [name for name in (*names, *directions) if name not in figures]:
        raise unknown("figure", strangers[0], figures)
    losses = []
    for name in names:
        if (direction := directions.get(name, _DIRECTIONS.get(name))) is None:
            raise InputError(
                f"Is more or less {name!r} better? Pass directions={{{name!r}: 'minimize'}}, "
                "or 'maximize'."
            )
        losses.append(figures[name] * (-1 if check_direction(direction) == "maximize" else 1))
    first, second = losses
    usable = (rows["status"] == COMPLETE) & (rows["source"] == OWN) & np.isfinite(first + second)
    numbers = np.flatnonzero(usable)
    numbers = numbers[np.lexsort((second[numbers], first[numbers]))]
    before = np.minimum.accumulate(np.append(np.inf, second[numbers]))[:-1]
    return numbers[second[numbers] < before]
