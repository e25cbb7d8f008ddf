"""A progress bar, on a terminal only."""

import contextlib
import datetime
import sys
import time

from rich.console import Console, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table as Grid
from rich.text import Text

from .table import Table


def progress_bar(
    table: Table, *, budget: int, metric: str, deadline: float | None
) -> contextlib.AbstractContextManager[object]:
    """Return a context in which stderr shows the trials, the best score and the time left.

    The bar reads the table from its own thread, so the study spends no time on it.
    """
    if sys.stderr is None or not sys.stderr.isatty():
        return contextlib.nullcontext()
    began, before = time.monotonic(), table.finished
    seen, ends = before, None

    def draw() -> RenderableType:
        nonlocal seen, ends
        now, finished, best = time.monotonic(), table.finished, table.best
        if finished > seen:
            seen, ends = finished, now + (now - began) * (budget - finished) / (finished - before)
        words = [f"{finished:,}/{budget:,} trials"]
        if best is not None:
            words.append(f"best {_printable(metric)} {table.rows['score'][best]:.5g}")
        if limits := [end for end in (ends, deadline) if end is not None]:
            words.append(f"{_clock(min(limits) - now)} left")
        else:
            words.append(f"{_clock(now - began)} so far")
        line = Grid.grid(padding=(0, 2))
        line.add_row(ProgressBar(budget, finished, width=24), Text("  ".join(words)))
        return line

    # Lines that the user prints go above the bar, unless they are on their way to a file.
    return Live(
        console=Console(stderr=True), get_renderable=draw, redirect_stdout=sys.stdout.isatty()
    )


def _clock(seconds: float) -> str:
    return str(datetime.timedelta(seconds=round(min(max(seconds, 0), 1e9))))


def _printable(text: str) -> str:
    return text if text.isprintable() else repr(text)
