"""How the search went: its progress, its rounds, and its time."""

from typing import TYPE_CHECKING

import numpy as np
from matplotlib import ticker

from . import drawing
from .drawing import BLUE, MUTED, NO_SCORES, ORANGE, RED, Blank, Figure, styled
from .text import duration, label

if TYPE_CHECKING:
    from ..study import Result

_ROUNDS = 200
"""The most rounds that are drawn."""


@styled()
def plot_progress(result: "Result") -> Figure:
    """Plot each trial's score in order, and the best so far among complete trials."""
    columns, sign = result.columns(), drawing.sign(result)
    scores, status = columns["score"], columns["status"]
    if not len(ranking := result.ranking()):
        return Blank(NO_SCORES)
    figure = Figure()
    axes = figure.add_subplot()
    for name, color in ("complete", BLUE), ("stopped", MUTED):
        if len(shown := drawing.thinned(np.flatnonzero(status == name))):
            drawing.dots(axes, shown, scores[shown], color=color, label=name)
    if len(failed := drawing.thinned(np.flatnonzero(status == "failed"), 200)):
        edge, floor = axes.get_xaxis_transform(), np.full(len(failed), 0.5 + 0.48 * sign)
        axes.plot(failed, floor, "x", ms=4, color=RED, transform=edge, label="failed")
    if len(complete := np.flatnonzero(status == "complete")):
        record = np.minimum.accumulate(sign * scores[complete])
        steps = drawing.thinned(np.flatnonzero(np.diff(record, prepend=np.inf)))
        x, y = [*complete[steps], len(scores) - 1], sign * record[[*steps, -1]]
        axes.step(x, y, where="post", color=ORANGE, label="best so far")
    drawing.mark_best(axes, ranking[0], scores[ranking[0]])
    cut = drawing.scale_scores(axes, scores, result)
    axes.set(xlabel="trial", ylabel=label(result.metric) + " (outliers cut off)" * cut)
    drawing.count_ticks(axes.xaxis)
    drawing.legend(axes)
    return figure


@styled()
def plot_rounds(result: "Result") -> Figure:
    """Plot each round's complete scores, and how widely its population is spread over the space.

    The spread is the standard deviation of the positions, averaged over the parameters, as a share
    of that of uniform draws.
    """
    columns = result.columns()
    scored = np.flatnonzero(columns["status"] == "complete")  # The others trained for less time.
    if not len(scored):
        return Blank(NO_SCORES)
    rounds, starts = np.unique(columns["round"][scored], return_index=True)
    shown = np.unique(np.linspace(0, len(rounds) - 1, _ROUNDS).round().astype(int))
    bounds = np.append(starts, len(scored))
    members = [scored[bounds[index] : bounds[index + 1]] for index in shown]
    levels = [0, 0.25, 0.5, 0.75, 1][:: int(drawing.sign(result))]
    best, good, median, bad, _ = np.transpose(
        [np.quantile(columns["score"][trials], levels) for trials in members]
    )
    figure, x = Figure(), rounds[shown]
    above, below = figure.subplots(2, sharex=True, height_ratios=[3, 1])
    marker = "o" if len(x) <= 30 else None
    above.plot(x, best, color=ORANGE, marker=marker, ms=4, label="best")
    above.plot(x, median, color=BLUE, marker=marker, ms=4, label="median")
    above.fill_between(x, good, bad, color=BLUE, alpha=0.15, linewidth=0, label="middle half")
    if len(scored) <= 400:
        drawing.dots(above, columns["round"][scored], columns["score"][scored], color=MUTED, s=7)
    drawing.scale_scores(above, columns["score"][scored], result)
    above.set_ylabel(label(result.metric))
    drawing.legend(above)
    spans = np.searchsorted(columns["round"], np.stack([x, x + 1], axis=1))
    spread = [_spread(result, drawing.thinned(np.arange(*span))) for span in spans]
    below.plot(x, spread, color=MUTED, marker=marker, ms=3, clip_on=False)
    below.set(xlabel="round", ylabel="spread", ylim=(0, np.nanmax([1, *spread]) * 1.1))
    below.yaxis.set_major_formatter(ticker.PercentFormatter(1, decimals=0))
    drawing.count_ticks(below.xaxis)
    return figure


def _spread(result: "Result", trials: np.ndarray) -> float:
    codes = result.codes[trials]
    varied = [parameter.size != 1 for parameter in result.space.parameters.values()]
    active = result.space.active(codes) & varied
    if not (usable := active.sum(axis=0) > 1).any():
        return np.nan
    positions = result.space.positions(codes)[:, usable]
    return float(positions.std(axis=0, ddof=1, where=active[:, usable]).mean() * np.sqrt(12))


@styled()
def plot_time(result: "Result") -> Figure:
    """Plot the time that went into searching, tracing, compiling and training."""
    spent = {name: seconds for name, seconds in result.timings.items() if seconds > 0}
    if not spent:
        return Blank("No time has been recorded yet.")
    figure, total = Figure(height=0.3 + 0.4 * len(spent)), sum(spent.values())
    axes = figure.add_subplot()
    bars = axes.barh([label(name) for name in spent], list(spent.values()), 0.6, color=BLUE)
    axes.bar_label(bars, [f"{duration(s)}  ({s / total:.0%})" for s in spent.values()], padding=5)
    drawing.bare_bars(axes, max(spent.values()) * 1.3)
    return figure
