"""What the plots share: their look, their axes, and a sample that keeps large studies light."""

import contextlib
import io
import warnings
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import matplotlib
import numpy as np
from matplotlib import colors, figure, ticker
from matplotlib.axes import Axes

from .text import number

if TYPE_CHECKING:
    from ..study import Result

INK, MUTED, BLUE, ORANGE, RED = "#1b2433", "#667085", "#2f6fde", "#e8730c", "#c93434"
BLUES = colors.LinearSegmentedColormap.from_list("blues", ["#ffffff", "#9dbdf3", BLUE, "#10275c"])
HALF, FULL = 5.6, 11.6
"""Widths in inches, at which text comes out the same size all over the page."""
SAMPLE = 2000
"""The most trials that a plot draws one by one."""

_STYLE: dict[Any, Any] = {
    # Users' names are text, whatever dollar signs or backslashes they hold.
    "text.parse_math": False,
    "text.usetex": False,
    "axes.formatter.use_mathtext": False,
    "axes.formatter.useoffset": False,
    "font.size": 9,
    "font.family": "sans-serif",
    "font.sans-serif": ["Helvetica", "Arial", "Liberation Sans", "DejaVu Sans"],
    "figure.facecolor": "white",
    "axes.facecolor": "white",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#c5cad3",
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#eef0f3",
    "legend.frameon": False,
    "text.color": INK,
    "axes.labelcolor": INK,
    **{f"{axis}tick.color": MUTED for axis in "xy"},
    **{f"{axis}tick.{kind}.size": 0 for axis in "xy" for kind in ("major", "minor")},
    # The browser then draws the text, in any script that the reader has a font for.
    "svg.fonttype": "none",
    "svg.hashsalt": "jaxhpo",
}


@contextlib.contextmanager
def styled() -> Iterator[None]:
    """Apply our look for a while, also as a decorator, and then the user's own again."""
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


class Figure(figure.Figure):
    """A figure that shows in a notebook without pyplot.

    Tick labels are made only when a figure is drawn, so drawing needs the style too.
    """

    def __init__(self, width: float = HALF, height: float = 3.2) -> None:
        super().__init__(figsize=(width, height), layout="constrained")

    def savefig(self, fname: Any, **options: Any) -> None:  # type: ignore[override]
        with styled():
            super().savefig(fname, **options)

    def rendered(self, format: str) -> bytes:
        """Return the figure as "svg" or "png"."""
        buffer = io.BytesIO()
        self.savefig(buffer, format=format, dpi=130, metadata={"Date": None})
        return buffer.getvalue()

    def _repr_png_(self) -> bytes:
        return self.rendered("png")


class Blank(Figure):
    """Stands in for a plot that has nothing to show, and says why."""

    def __init__(self, reason: str) -> None:
        super().__init__(height=0.8)
        self.reason = reason
        self.text(0.5, 0.5, reason, ha="center", va="center", color=MUTED)


NO_SCORES = "No trial has a score yet."


def sign(result: "Result") -> float:
    """Return the factor that turns a score into a loss."""
    return -1.0 if result.direction == "maximize" else 1.0


def thinned(items: np.ndarray, most: int = SAMPLE) -> np.ndarray:
    """Return at most `most` of `items` in their order, drawn evenly, with the first among them."""
    if len(items) <= most:
        return items
    # At random, since a stride could fall in step with the rounds or with a grid.
    drawn = 1 + np.random.default_rng(0).choice(len(items) - 1, most - 1, replace=False)
    return items[np.sort(np.append(0, drawn))]


def dots(axes: Axes, x: Any, y: Any, **options: Any) -> None:
    """Scatter points, smaller and fainter the more there are."""
    many = len(x) > 200
    look: dict[str, Any] = {"s": 7 if many else 20, "alpha": 0.4 if many else 0.65, "linewidths": 0}
    axes.scatter(x, y, rasterized=many, **look | options)


def mark_best(axes: Axes, x: float, y: float, **options: Any) -> None:
    """Mark the best trial."""
    axes.scatter([x], [y], s=210, marker="*", color=ORANGE, edgecolors="white", zorder=5, **options)


def legend(axes: Axes) -> None:
    """Put the legend above the plot, where it hides nothing."""
    axes.legend(
        loc="lower left", bbox_to_anchor=(0, 1), ncols=6, columnspacing=1, handletextpad=0.4
    )


def plain_ticks(axis: Any, *, log: bool = False) -> None:
    """Label an axis without mathtext, which the style has turned off."""
    if log:
        low, high = axis.get_view_interval()
        subs = (1,) if high > 150 * low else (1, 3) if high > 20 * low else (1, 2, 5)
        narrow = high < 5 * low
        axis.set_major_locator(
            ticker.MaxNLocator(4) if narrow else ticker.LogLocator(subs=subs, numticks=6)
        )
        axis.set_minor_locator(ticker.NullLocator())
    axis.set_major_formatter(lambda value, _: number(value, 6 if log else 9))


def name_ticks(axes: Axes, places: np.ndarray, names: list[str], *, crowded: bool) -> None:
    """Put names along the x axis, slanted if they would collide."""
    axes.set_xticks(places, names, rotation=40 * crowded, ha="right" if crowded else "center")


def count_ticks(axis: Any) -> None:
    """Put ticks on whole numbers only."""
    axis.set_major_locator(ticker.MaxNLocator(6, integer=True, min_n_ticks=1))
    axis.set_major_formatter("{x:,.0f}")


def scale_scores(axes: Axes, scores: np.ndarray, result: "Result") -> bool:
    """Scale the y axis so that a few terrible scores do not flatten the rest.

    Returns:
        Whether some scores lie beyond the axis.
    """
    losses = sign(result) * scores[np.isfinite(scores)]
    best, middle, upper, worst = np.quantile(losses, [0, 0.5, 0.75, 1], method="lower")
    fence = upper + 6 * max(upper - best, abs(middle) * 1e-3)
    log = result.direction == "minimize" and best > 0 and min(worst, fence) > 30 * best
    cut = bool(not log and worst > fence > best)
    if log:
        axes.set_yscale("log")
    elif cut:
        worst = losses[losses <= fence].max()
        margin = (worst - best) * 0.06 or (fence - best)
        axes.set_ylim(*sorted(sign(result) * np.array([best - margin, worst + margin])))
    plain_ticks(axes.yaxis, log=log)
    return cut


def bare_bars(axes: Axes, longest: float) -> None:
    """Strip a chart of labelled horizontal bars down to the bars, with the first at the top."""
    axes.set(xticks=[], xlim=(0, longest))
    axes.tick_params(labelcolor=INK)
    axes.invert_yaxis()
    axes.grid(False)
    axes.spines["bottom"].set_visible(False)
