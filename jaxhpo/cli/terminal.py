"""Results for people and for programs."""

import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

from rich import box
from rich.console import Console
from rich.table import Column, Table

from ..report import facts
from ..report.text import label, number, plain

if TYPE_CHECKING:
    from ..study import Result, Trial


def print_result(
    result: "Result",
    stdout: TextIO,
    *,
    top: int,
    as_json: bool,
    files: Mapping[str, Path] | None = None,
) -> None:
    """Print a study's outcome, and its `top` trials."""
    leaders, winner = result.top(max(top, 1)), result.notes.get(facts.WINNER, {})
    if as_json:
        found = _summary(result, leaders[0] if leaders else None)
        found["top"] = [_trial(trial) for trial in (leaders if top else result.top())]
        _print_json(found | {name: str(file) for name, file in (files or {}).items()}, stdout)
        return
    lines = {"Trials": f"{facts.counts(result)}, by {result.algorithm}"}
    if leaders:
        best, tested = leaders[0], winner.get("test_score") is not None
        pairs = (f"{name}={label(value, None)}" for name, value in best.config.items())
        lines["Best config"] = f"{', '.join(pairs)} (trial {best.number})"
        lines["Validation" if tested else "Best"] = f"{result.metric} {number(best.score)}"
        if tested:
            lines["Test"] = (
                f"{result.metric} {number(winner['test_score'])}, "
                f"against {number(winner['baseline'])} for {facts.guess(winner)}"
            )
    for rank, (reason, count) in enumerate(list(result.failures().items())[:3]):
        lines["Failed" + " " * rank] = f"{count:,} x {label(reason, 300)}"
    _print_facts(lines | {name.title(): str(file) for name, file in (files or {}).items()}, stdout)
    if top and leaders:
        _print_trials(result, leaders, stdout)


def _print_facts(lines: Mapping[str, str], stdout: TextIO) -> None:
    """Print a fact a line, unwrapped so that a config can be copied."""
    console = _console(stdout)
    for name, text in lines.items():
        console.print(f"{name:<13}", style="bold", end="")
        console.print(plain(text), soft_wrap=True)


def print_catalog(catalog: Mapping[str, Any], stdout: TextIO, *, as_json: bool) -> None:
    """Print the names that `run` takes."""
    if as_json:
        _print_json(catalog, stdout)
        return
    console, table = _console(stdout), Table.grid(Column(no_wrap=True), "", padding=(0, 2))
    for name, summary in catalog["studies"].items():
        table.add_row(plain(name), plain(summary))
    for heading, body in {
        "Studies (jaxhpo run NAME)": table,
        "\nData sets, tuned with an automatic network": ", ".join(catalog["data_sets"]),
        "\nAlgorithms (--algorithm NAME)": ", ".join(catalog["algorithms"]),
    }.items():
        console.print(heading, style="bold")
        console.print(body)


def _console(stdout: TextIO) -> Console:
    # Users' names pass through here, and brackets or colons in them must stay as they are.
    width = None if stdout.isatty() else 120
    return Console(file=stdout, markup=False, emoji=False, highlight=False, width=width)


def _print_trials(result: "Result", trials: list["Trial"], stdout: TextIO) -> None:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for heading in ("trial", label(result.metric), "status"):
        table.add_column(heading, no_wrap=True)
    table.add_column("config", overflow="fold")
    for trial in trials:
        config = ", ".join(f"{label(name)}={label(value)}" for name, value in trial.config.items())
        table.add_row(str(trial.number), number(trial.score), trial.status, config)
    _console(stdout).print("", table)


def _summary(result: "Result", best: "Trial | None") -> dict[str, Any]:
    winner, about = (result.notes.get(name, {}) for name in (facts.WINNER, facts.ABOUT))
    return {
        "best": best and _trial(best),
        **{name: winner.get(name) for name in ("test_score", "baseline", "test_metrics")},
        "trials": len(result.trials),
        "counts": result.counts,
        "failures": dict(list(result.failures().items())[:20]),
        **{
            name: getattr(result, name)
            for name in ("metric", "direction", "algorithm", "budget", "population", "seed")
        },
        "seconds": result.timings,
        "data": about.get("data"),
        "notes": about.get("notes", []),
    }


def _trial(trial: "Trial") -> dict[str, Any]:
    return {name: getattr(trial, name) for name in ("number", "config", "score", "metrics")}


def _print_json(value: Any, stdout: TextIO) -> None:
    print(json.dumps(_strict(value), allow_nan=False), file=stdout, flush=True)


def _strict(value: Any) -> Any:
    """Return `value` in JSON's own types. NaN is null, and anything else is its name."""
    if isinstance(value, Mapping):
        return {str(key): _strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_strict(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    return value if isinstance(value, str | int | float | None) else label(value, None)
