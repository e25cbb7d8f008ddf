"""What a report needs beyond the trials, as JSON that a stored study can carry in its notes."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from .text import label

if TYPE_CHECKING:
    from ..study import Result

ABOUT, WINNER = "report.about", "report.winner"
MAX_CLASSES = 30
"""A larger confusion matrix cannot be read, and is cut to the classes that are confused most."""


def about(name: str, dataset: Any) -> dict[str, Any]:
    """Describe a study by its name and its data set, which may be None."""
    from ..data import Dataset

    if not isinstance(dataset, Dataset):
        return {"name": name, "data": None, "notes": []}
    spec = dataset.spec
    outputs = f"{spec.outputs:,} classes" if spec.kind == "classes" else "regression"
    data = f"{dataset.name}: {len(dataset):,} rows, {outputs}"
    return {"name": name, "data": data, "notes": list(dataset.notes)}


def winner(final: Any) -> dict[str, Any]:
    """Describe what `Result.refit` returned, for any kind of task."""
    figures = ("test_score", "baseline", "test_metrics", "history")
    found = {name: getattr(final, name, None) for name in figures}
    classes, confusion = getattr(final, "classes", None), getattr(final, "confusion", None)
    found["classes"] = None if classes is None else len(classes)
    if classes is not None and confusion is not None:
        errors = confusion.sum(axis=0) + confusion.sum(axis=1) - 2 * confusion.diagonal()
        kept = np.sort(np.argsort(-errors, kind="stable")[:MAX_CLASSES])
        found["labels"] = [label(str(classes[index]), 24) for index in kept]
        found["confusion"] = confusion[np.ix_(kept, kept)].tolist()
        found["rows"] = confusion.sum(axis=1)[kept].tolist()
    return found


def winner_of(result: "Result", final: Any) -> dict[str, Any]:
    """Describe `final` if it is given, or else the winner that the command line noted, if any."""
    return result.notes.get(WINNER, {}) if final is None else winner(final)


def guess(winner: Mapping[str, Any]) -> str:
    """Say what the baseline is."""
    return "always the commonest class" if winner.get("classes") else "always the mean"


def counts(result: "Result") -> str:
    """Say how many trials have each status."""
    found = (f"{count:,} {status}" for status, count in result.counts.items() if count)
    return ", ".join(sorted(found, key=lambda part: "complete" not in part)) or "none yet"
