"""Accuracy surfaces from the grid, with the path of the pod."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from . import figures, tables
from .ledger import slug
from .tables import Record

_LABEL: Record = {
    "ha": "center",
    "va": "center",
    "fontsize": 7,
    "bbox": {"boxstyle": "round,pad=0.2", "facecolor": "white", "edgecolor": "crimson"},
}


def surfaces(folder: Path, rows: Sequence[Record]) -> None:
    """Save a surface for each table whose grid is finished, with its first whale search."""
    for group in tables.grouped(rows, "experiment"):
        grid = next((row for row in group if row["method"] == "grid"), None)
        pod = next((row for row in group if row["method"].startswith("whale")), None)
        if grid is None:
            continue
        points = pd.DataFrame(curve_points(grid["search"]["trials"]))
        upward = "batch_size" if "batch_size" in points else "optimizer"
        # Three dimensions take a panel for each optimizer.
        apart = {"optimizer", "batch_size"} <= set(points)
        slices = list(points.groupby("optimizer", sort=False)) if apart else [(None, points)]
        figure, axes = figures.panels(len(slices), size=(5, 3.4) if apart else (7.5, 4.6))
        # Nearly all of the colours go to the top three quarters, where the searches compete.
        low, high = 100 * points["score"].quantile([0.25, 1])
        for axis, (optimizer, part) in zip(axes, slices, strict=True):
            surface = 100 * part.pivot_table("score", upward, "epochs", sort=False)
            levels = list(surface.index)
            mesh = axis.pcolormesh(
                surface.columns, range(len(levels)), surface, vmin=low, vmax=high, shading="nearest"
            )
            axis.set_yticks(range(len(levels)), map(str, levels))
            axis.xaxis.set_major_locator(MaxNLocator(integer=True))
            axis.set(xlabel="epochs", ylabel=upward.replace("_", " "), title=optimizer)
            if pod is not None:
                _path(axis, pod["search"], upward, levels, optimizer)
        figure.colorbar(mesh, ax=axes, label="accuracy over the folds (%)", extend="min")
        note = f"\nThe whales of seed {pod['seed']}, numbered by generation" if pod else ""
        figure.suptitle(figures.heading(grid["experiment"], 80) + note, fontsize=10)
        figure.savefig(folder / f"surface-{slug(grid['experiment'].split(':')[0])}.png")


def curve_points(trials: Sequence[Record]) -> list[Record]:
    """Return a config with its "score" for every epoch that the grid's trainings passed."""
    return [
        trial["config"] | {"epochs": epochs, "score": score}
        for trial in trials
        for epochs, score in trial["history"]
    ]


def _path(axis: Axes, search: Record, upward: str, levels: list[object], only: object) -> None:
    whales, trials = search["population"], search["trials"]
    for whale in range(whales):
        configs = [trial["config"] for trial in trials[whale::whales]]
        lane = 0.7 * ((whale + 0.5) / whales - 0.5)  # Whales on one point stay apart.
        x = [c["epochs"] if only in (None, c.get("optimizer")) else np.nan for c in configs]
        y = [levels.index(config[upward]) + lane for config in configs]
        axis.plot(x, y, color="crimson", linewidth=1)
        visits: dict[tuple[float, float], list[str]] = {}
        for generation, point in enumerate(zip(x, y, strict=True), 1):
            visits.setdefault(point, []).append(str(generation))
        for point, generations in visits.items():
            axis.annotate(",".join(generations), point, **_LABEL)
