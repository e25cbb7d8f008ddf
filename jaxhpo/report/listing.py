"""The report's table of trials."""

import math
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from .text import label, number

if TYPE_CHECKING:
    from ..study import Result

MAX_ROWS, MAX_CELLS, MAX_PARAMETERS, MAX_METRICS = 1000, 15_000, 40, 8
"""What keeps the page light. A larger study lists its best trials."""


class Cell(NamedTuple):
    """What a cell shows, and the number that it sorts by if the text does not give that."""

    text: str
    key: str | None = None


class Listing(NamedTuple):
    headings: list[str]
    rows: list[tuple[str, list[Cell]]]
    """Each trial's status and cells, best first."""


def listing(result: "Result", names: list[str]) -> Listing:
    """List the trials with their parameters in `names`."""
    ranking = result.ranking()
    rest = np.setdiff1d(np.arange(len(result.trials)), ranking, assume_unique=True)
    most = min(MAX_ROWS, MAX_CELLS // (len(names) + 5))
    trials = [result.trials[index] for index in np.append(ranking, rest)[:most].tolist()]
    found = dict.fromkeys(name for trial in trials for name in trial.metrics)
    metrics = [name for name in found if name not in (result.metric, "score")][:MAX_METRICS]
    rows = []
    for trial in trials:
        status = trial.status if trial.repeat_of is None else f"repeats {trial.repeat_of}"
        cells = [_cell(trial.number), _cell(trial.score), Cell(status), _cell(trial.round)]
        cells += [_cell(trial.config[name]) if name in trial.config else Cell("") for name in names]
        cells += [_cell(trial.metrics.get(name, math.nan)) for name in metrics]
        rows.append((trial.status, [*cells, _cell(trial.seconds, 3)]))
    headings = ["trial", result.metric, "status", "round", *names, *metrics, "seconds"]
    return Listing([label(heading, 30) for heading in headings], rows)


def _cell(value: Any, digits: int = 4) -> Cell:
    if not isinstance(value, float):
        return Cell(label(value, 24))
    return Cell("") if math.isnan(value) else Cell(_figures(value, digits), str(value))


def _figures(value: float, digits: int) -> str:
    """Trailing zeros stay, so that a column of fractions lines up."""
    return (
        number(value)
        if value % 1 == 0 or abs(value) >= 1000
        else f"{value:#.{digits}g}".rstrip(".")
    )
