"""How the networks learned, and what the winner gets wrong."""

from typing import TYPE_CHECKING, Any

import numpy as np

from . import drawing, facts
from .drawing import BLUE, BLUES, HALF, INK, ORANGE, Blank, Figure, styled
from .text import label

if TYPE_CHECKING:
    from ..study import Result

_LEADERS, _OTHERS, _POINTS = 5, 60, 200


@styled()
def plot_curves(result: "Result", *, final: Any = None) -> Figure:
    """Plot the score during training: of the best trials and a sample of the rest, and of `final`.

    A trial has a curve if its task has `curve=True`, or if a scheduler scored it along the way.
    """
    ranking = result.ranking()
    numbers = [*ranking[:_LEADERS], *drawing.thinned(ranking[_LEADERS:], _OTHERS)]
    curves = [np.array(result.trials[int(number)].history).reshape(-1, 2) for number in numbers]
    refit = facts.winner_of(result, final).get("history") or {}
    refitted = len(refit.get(result.metric, ())) > 1
    if not refitted and all(len(curve) < 2 for curve in curves):
        return Blank("No curves were recorded. A task records them with curve=True.")
    figure = Figure()
    axes, named = figure.add_subplot(), set()
    looks = {"best": (ORANGE, 2.2, 4), "next best": (BLUE, 1.1, 3), "others": ("#c9ced8", 0.7, 2)}
    for rank, curve in enumerate(curves if any(len(c) > 1 for c in curves) else []):
        name = "best" if rank == 0 else "next best" if rank < _LEADERS else "others"
        color, width, layer = looks[name]
        points = curve[:: -1 - len(curve) // _POINTS][::-1]
        (line,) = axes.plot(*points.T, color=color, linewidth=width, zorder=layer)
        line.set(label="" if name in named else name, marker="." if len(curve) < 5 else "")
        named.add(name)
    if refitted:
        name = "refit, on training rows"
        axes.plot(refit["duration"], refit[result.metric], "--", color=INK, lw=1, label=name)
    drawn = np.concatenate([np.asarray(line.get_ydata(), float) for line in axes.lines])
    if np.isfinite(drawn).any():
        drawing.scale_scores(axes, drawn, result)
    axes.set(xlabel="epochs or steps", ylabel=label(result.metric))
    drawing.count_ticks(axes.xaxis)
    drawing.legend(axes)
    return figure


@styled()
def plot_confusion(result: "Result", *, final: Any = None) -> Figure:
    """Plot the test rows of `final = result.refit()` by their true and their predicted class.

    Shading is the share of the true class. Past 30 classes, those confused most are shown.
    """
    winner = facts.winner_of(result, final)
    if "confusion" not in winner:
        return Blank("This needs a classifier with test rows: pass final=result.refit().")
    counts, names = np.array(winner["confusion"]), [label(name) for name in winner["labels"]]
    shares = counts / np.maximum(1, winner["rows"])[:, None]
    figure = Figure(HALF, 3.2 if len(names) <= 12 else HALF)
    axes, size = figure.add_subplot(), 9 if len(names) <= 12 else 6
    # The root makes a few errors visible beside a full diagonal.
    axes.pcolormesh(np.sqrt(shares), cmap=BLUES, vmin=0, vmax=1.15, edgecolors="#eef0f3", lw=0.3)
    for row, column in np.argwhere(counts):
        count, color = counts[row, column], "white" if shares[row, column] > 0.35 else INK
        text = f"{count / 1000:.0f}k" if count >= 1000 and len(names) > 12 else str(count)
        axes.text(column + 0.5, row + 0.5, text, ha="center", va="center", color=color, size=size)
    crowded = max(map(len, names)) * len(names) * size > 500
    centres = np.arange(len(names)) + 0.5
    drawing.name_ticks(axes, centres, names, crowded=crowded)
    axes.set_yticks(centres, names)
    part = f" ({len(names)} of {winner['classes']:,})" * (len(names) < winner["classes"])
    axes.set(xlabel="predicted class", ylabel=f"true class{part}", ylim=(len(names), 0))
    axes.tick_params(labelsize=size, labelcolor=INK)
    axes.spines[:].set_visible(False)
    axes.grid(False)
    return figure
