"""The final population, the training curves and the confusion matrices."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from jaxhpo_models.vgg import SPACE

from . import figures, tables
from .ledger import slug
from .tables import Record


def draw(folder: Path, rows: Sequence[Record]) -> None:
    """Save the figures of each experiment, from the first seed of each method."""
    firsts = [group[0] for group in tables.grouped(rows, "experiment", "method")]
    for group in tables.grouped(firsts, "experiment"):
        name = slug(group[0]["experiment"])
        if searched := [row for row in group if row.get("memory")]:
            _population(folder / f"final_population-{name}.png", searched[0])
        if trained := [row for row in group if "refit" in row]:
            _curves(folder / f"training-{name}.png", trained)
            figure, axes = figures.panels(len(trained), size=(4.6, 4.4))
            for axis, row in zip(axes, trained, strict=True):
                _confusion(axis, row)
            figure.suptitle(group[0]["experiment"], fontsize=10)
            figure.savefig(folder / f"confusion-{name}.png")


def _population(file: Path, row: Record) -> None:
    members = row["memory"]
    parameters: dict[str, Any] = dict(SPACE.parameters)
    figure, [axis] = figures.panels(1, size=(13, 2 + 0.3 * len(members)))
    places = [
        [p.values.index(member["config"][n]) / (len(p.values) - 1) for n, p in parameters.items()]
        for member in members
    ]
    axis.imshow(places, cmap="Blues", vmin=0, vmax=2, aspect="auto")
    for y, member in enumerate(members):
        for x, name in enumerate(parameters):
            axis.text(x, y, member["config"][name], ha="center", va="center", fontsize=7)
    axis.set_xticks(range(len(parameters)), parameters, rotation=40, ha="right")
    axis.set_yticks(range(len(members)), [f"{100 * member['score']:.2f}" for member in members])
    title = f"{row['experiment']}: the final memory of {row['method']}, seed {row['seed']}"
    axis.set(ylabel="score (%)", title=title)
    figure.savefig(file)


def _curves(file: Path, rows: Sequence[Record]) -> None:
    figure, axes = figures.panels(2)
    for axis, metric in zip(axes, ("accuracy", "loss"), strict=True):
        for place, row in enumerate(rows):
            history = row["refit"]["history"]
            look = figures.style(place)
            axis.plot(history["duration"], history[metric], label=row["method"], **look)
        axis.set(xlabel="epochs", ylabel=f"{metric} on a sample of the training rows")
        axis.xaxis.set_major_locator(MaxNLocator(integer=True))
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside right center", fontsize=8)
    figure.suptitle(f"{rows[0]['experiment']}: the final training", fontsize=10)
    figure.savefig(file)


def _confusion(axis: Axes, row: Record) -> None:
    counts, classes = np.array(row["refit"]["confusion"]), row["refit"]["classes"]
    axis.imshow(counts, cmap="Blues", vmin=0)
    for (y, x), count in np.ndenumerate(counts):
        colour = "white" if count > counts.max() / 2 else "black"
        axis.text(x, y, str(count), ha="center", va="center", fontsize=7, color=colour)
    slant = 45 * (max(map(len, classes)) > 2)
    axis.set_xticks(range(len(classes)), classes, rotation=slant, ha="right" if slant else "center")
    axis.set_yticks(range(len(classes)), classes)
    axis.set(xlabel="predicted", ylabel="true")
    axis.set_title(f"{row['method']}: {100 * row['refit']['test']:.2f}% on test", fontsize=10)
