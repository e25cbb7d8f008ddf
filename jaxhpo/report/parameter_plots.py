"""How the score depends on the parameters."""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from ..errors import InputError, unknown
from ..space import Parameter
from . import drawing
from .drawing import BLUE, BLUES, FULL, INK, MUTED, NO_SCORES, ORANGE, RED, Blank, Figure, styled
from .forest import MIN_TRIALS, importances
from .text import label

if TYPE_CHECKING:
    from ..study import Result

MAX_PANELS, MAX_AXES, MAX_BARS = 20, 10, 12
_LINES = 300


def leading(result: "Result", most: int, shares: Mapping[str, float] | None = None) -> list[str]:
    """Return the parameters that vary, in the space's order: the most important, if too many."""
    parameters = result.space.parameters
    names = [name for name in parameters if parameters[name].size != 1] or list(parameters)
    if len(names) <= most:
        return names
    shares = importances(result) if shares is None else shares
    kept = set(sorted(names, key=lambda name: -shares.get(name, 0))[:most])
    return [name for name in names if name in kept]


def _axes_of(result: "Result", names: Sequence[str] | None, most: int) -> dict[str, int]:
    known = list(result.space.parameters)
    names = leading(result, most) if names is None else [names] if isinstance(names, str) else names
    if not names:
        raise InputError("names is empty: give at least one parameter to plot.")
    if strangers := [name for name in names if name not in known]:
        raise unknown("parameter", strangers[0], known)
    return {name: known.index(name) for name in names}


@styled()
def plot_parameters(result: "Result", *, names: Sequence[str] | None = None) -> Figure:
    """Plot the score against each of `names`: by default all, or the 20 that matter most.

    Later trials are darker. A conditional parameter shows only the trials in which it was active.
    """
    chosen, columns, space = _axes_of(result, names, MAX_PANELS), result.columns(), result.space
    if not len(ranking := result.ranking()):
        return Blank(NO_SCORES)
    failed = drawing.thinned(np.flatnonzero(columns["status"] == "failed"), 100)
    shown = np.concatenate([np.sort(drawing.thinned(ranking)), failed])
    codes, scores, status = result.codes[shown], columns["score"][shown], columns["status"][shown]
    active, best = space.active(codes), shown == ranking[0]
    colors = BLUES(0.3 + 0.6 * shown / max(1, shown.max()))
    colors[status != "complete"] = 0.7, 0.72, 0.75, 1
    down = math.ceil(len(chosen) / 5)
    across = math.ceil(len(chosen) / down)
    figure, first = Figure(FULL, 0.3 + 2.3 * down), None
    for place, (name, axis) in enumerate(chosen.items()):
        axes = figure.add_subplot(down, across, place + 1, sharey=first)
        first, on = first or axes, active[:, axis]
        x = _horizontal(axes, space.parameters[name], codes[:, axis], best, 40 // across)
        scored, lost = on & (status != "failed"), on & (status == "failed")
        drawing.dots(axes, x[scored], scores[scored], c=colors[scored])
        floor = np.full(lost.sum(), 0.5 + 0.48 * drawing.sign(result))
        axes.plot(x[lost], floor, "x", ms=4, color=RED, transform=axes.get_xaxis_transform())
        if (on & best).any():
            drawing.mark_best(axes, x[best][0], scores[best][0])
        axes.set_title(label(name, 30), fontsize=9, fontweight="bold")
        axes.set_ylabel("" if place % across else label(result.metric, 30))
        axes.tick_params(labelleft=not place % across)
    drawing.scale_scores(figure.axes[0], scores, result)
    return figure


def _horizontal(
    axes: Axes, parameter: Parameter, codes: np.ndarray, exact: np.ndarray, room: int
) -> np.ndarray:
    """Lay out a parameter's axis, with `room` for so many short labels, and place `codes` on it."""
    if hasattr(parameter, "values") or (parameter.size or math.inf) <= 5:
        ticks = _tick_codes(parameter, 2 * room)
        texts = [label(parameter.value(code), 18) for code in ticks]
        crowded = max(map(len, texts)) * len(texts) > 3.5 * room
        drawing.name_ticks(axes, ticks, texts, crowded=crowded)
        axes.set_xlim(-0.5, (parameter.size or 1) - 0.5)
        return codes + np.random.default_rng(0).uniform(-0.18, 0.18, len(codes)) * ~exact
    low, high = map(float, parameter.column(parameter.decode(np.array([0.0, 1.0]))))
    if log := getattr(parameter, "log", False):
        axes.set_xscale("log")
        margin = (high / low) ** 0.05 if high / low < math.inf else 1
        axes.set_xlim(low / margin, high * margin)
    else:
        axes.set_xlim(low - (high - low) / 20, high + (high - low) / 20)
        axes.locator_params("x", nbins=4, integer=isinstance(parameter.value(0.0), int))
    drawing.plain_ticks(axes.xaxis, log=log)
    return parameter.column(codes).astype(float)


def _tick_codes(parameter: Parameter, most: int) -> np.ndarray:
    if parameter.size and parameter.size <= most:
        return np.arange(parameter.size, dtype=float)
    codes = np.unique(parameter.decode(np.linspace(0, 1, 5)))
    if parameter.size is None:  # Its codes are its values, and round ones read better.
        rounded = np.array([float(f"{code:.2g}") for code in codes])
        near = abs(parameter.positions(rounded) - parameter.positions(codes)) < 0.03
        codes[1:-1] = np.where(near, rounded, codes)[1:-1]
    return codes


@styled()
def plot_importance(result: "Result", *, shares: Mapping[str, float] | None = None) -> Figure:
    """Plot `shares`, which are by default `importances(result)`."""
    shares = importances(result) if shares is None else shares
    if not shares:
        return Blank(f"This needs at least {MIN_TRIALS} scored trials that differ.")
    varied = [name for name in shares if result.space.parameters[name].size != 1]
    names, values = [label(name, 28) for name in varied], [shares[name] for name in varied]
    if len(names) > MAX_BARS:
        names[MAX_BARS - 1 :] = [f"{len(names) - MAX_BARS + 1:,} others"]
        values[MAX_BARS - 1 :] = [sum(values[MAX_BARS - 1 :])]
    figure = Figure(height=0.3 + len(names) * (0.4 if len(names) < 8 else 0.28))
    axes = figure.add_subplot()
    bars = axes.barh(range(len(names)), values, 0.6, color=BLUE, tick_label=names)
    axes.bar_label(bars, [f"{value:.0%}" for value in values], padding=5)
    drawing.bare_bars(axes, max(values) * 1.15)
    return figure


@styled()
def plot_parallel(result: "Result", *, names: Sequence[str] | None = None) -> Figure:
    """Plot each trial as a line across `names`: by default all, or the 10 that matter most.

    Better trials are darker. A line passes below the axis of a parameter that is inactive.
    """
    chosen, space = _axes_of(result, names, MAX_AXES), result.space
    if not len(ranking := result.ranking()):
        return Blank(NO_SCORES)
    shown = drawing.thinned(ranking, _LINES)[::-1]  # The best is drawn last, on top.
    codes, scores = result.codes[shown], result.columns()["score"][shown]
    heights = np.where(space.active(codes), space.positions(codes), -0.12)[:, [*chosen.values()]]
    # Scores are placed by rank, best on top, so that the good ones do not all meet in one point.
    levels, places = np.unique(scores, return_inverse=True)
    steps = np.linspace(0, 1, len(levels)) if len(levels) > 1 else np.array([0.5])
    steps = steps if result.direction == "maximize" else 1 - steps
    heights = np.column_stack([heights, steps[places]])
    figure, x = Figure(FULL, 3.6), np.arange(len(chosen) + 1)
    axes, merit = figure.add_subplot(), np.linspace(1, 0, len(shown))[::-1]
    lines = np.stack(np.broadcast_arrays(x, heights), axis=-1)
    colors = BLUES(0.3 + 0.6 * merit**3, alpha=0.4 + 0.4 * merit**3)
    axes.add_collection(LineCollection(list(lines), colors=colors, linewidths=0.7 + 0.6 * merit**3))
    axes.plot(x, heights[-1], color=ORANGE, linewidth=2.4, marker="o", ms=5, zorder=2.6)
    for place, name in enumerate(chosen):
        parameter = space.parameters[name]
        ticks = _tick_codes(parameter, 10)
        marks = dict(zip(parameter.positions(ticks), map(parameter.value, ticks), strict=True))
        _vertical(axes, place, marks | ({-0.12: "inactive"} if parameter.when else {}))
    picks = np.linspace(0, len(levels) - 1, 5).round().astype(int)
    _vertical(axes, len(chosen), dict(zip(steps[picks], levels[picks].tolist(), strict=True)))
    axes.set_xticks(x, [label(name, 160 // len(x)) for name in (*chosen, result.metric)])
    axes.set(xlim=(-0.055 * len(x), x[-1] + 0.04 * len(x)), yticks=[])
    axes.set_ylim(-0.17 if any(space.parameters[name].when for name in chosen) else -0.05, 1.05)
    axes.tick_params(labeltop=True, labelbottom=False, labelcolor=INK)
    axes.spines[:].set_visible(False)
    axes.grid(False)
    return figure


def _vertical(axes: Axes, place: int, marks: Mapping[float, object]) -> None:
    axes.plot([place, place], [0, 1], color=MUTED, linewidth=0.8, zorder=2.5)
    backing = {"facecolor": "white", "alpha": 0.8, "linewidth": 0, "pad": 1}
    for height, value in marks.items():
        axes.annotate(
            label(value, 14),
            (place, height),
            (-5, 0),
            textcoords="offset points",
            ha="right",
            va="center",
            fontsize=8,
            bbox=backing,
        )
