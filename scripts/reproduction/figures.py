"""The figures that suit any of the comparisons."""

import math
import textwrap
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from . import tables
from .tables import Record


def panels(count: int, *, size: tuple[float, float] = (5, 3.6)) -> tuple[Figure, list[Axes]]:
    """Return a figure with `count` axes, three to a line."""
    columns, lines = min(count, 3), math.ceil(count / 3)
    figure = Figure(figsize=(size[0] * columns, size[1] * lines), layout="constrained")
    return figure, [figure.add_subplot(lines, columns, place + 1) for place in range(count)]


def heading(text: str, width: int = 50) -> str:
    """Return a title that fits above one panel."""
    return textwrap.fill(text, width)


def style(place: int) -> Record:
    """Return the look of a figure's line number `place`. The colours repeat after ten."""
    return {"color": f"C{place}", "linestyle": "-" if place < 10 else "--"}


def by_experiment(
    file: Path, rows: Sequence[Record], draw: Callable[[Axes, list[Record]], Any]
) -> None:
    """Save a panel for each experiment that has rows."""
    if groups := tables.grouped(rows, "experiment"):
        figure, axes = panels(len(groups))
        for axis, group in zip(axes, groups, strict=True):
            draw(axis, group)
            axis.set_title(heading(group[0]["experiment"]), fontsize=10)
        lines = {line.get_label(): line for axis in axes for line in axis.get_lines()}
        if named := [line for label, line in lines.items() if not str(label).startswith("_")]:
            figure.legend(handles=named, loc="outside right center", fontsize=8)
            figure.set_figwidth(figure.get_figwidth() + 1.5)
        figure.savefig(file)


def _convergence(methods: list[str], axis: Axes, rows: list[Record]) -> None:
    for group in tables.grouped(rows, "method"):
        scores = np.array([[t["score"] for t in row["search"]["trials"]] for row in group], float)
        best = 100 * np.fmax.accumulate(scores, axis=1)
        trials = np.arange(1, best.shape[1] + 1)
        method = group[0]["method"]
        look = style(methods.index(method))
        axis.step(trials, best.mean(axis=0), where="post", label=method, **look)
        if len(group) > 1:
            low, high = best.min(axis=0), best.max(axis=0)
            axis.fill_between(trials, low, high, step="post", color=look["color"], alpha=0.12)
    # The first few trials can be so poor that they would flatten the rest.
    later = [np.asarray(line.get_ydata())[len(trials) // 5] for line in axis.get_lines()]
    bottom, top = np.nanmin([*later, 100]), axis.dataLim.y1
    axis.set_ylim(bottom - 0.1 * (top - bottom) - 0.05, top + 0.1 * (top - bottom) + 0.05)
    axis.set(xlabel="trials", ylabel="best score so far (%)")
    axis.xaxis.set_major_locator(MaxNLocator(integer=True))


def convergence(file: Path, rows: Sequence[Record]) -> None:
    """Save the best score by trial: the mean over the seeds, within their range."""
    searches = [row for row in rows if len(row.get("search", {}).get("trials", [])) > 1]
    methods = list(dict.fromkeys(row["method"] for row in searches))
    by_experiment(file, searches, partial(_convergence, methods))


def dots(file: Path, rows: Sequence[Record], name: str, label: str) -> None:
    """Save one of `tables.figures` for each method, with a dot for each seed."""

    def draw(axis: Axes, rows: list[Record]) -> None:
        values = [tables.figures(row)[name] for row in rows]
        axis.scatter(values, [row["method"] for row in rows], alpha=0.7)
        axis.margins(y=0.15)
        axis.invert_yaxis()
        axis.grid(axis="y", alpha=0.3)
        axis.set_xlabel(label)
        if name.endswith("seconds"):
            axis.set_xlim(0, 1.05 * max(values))

    by_experiment(file, [row for row in rows if name in tables.figures(row)], draw)
