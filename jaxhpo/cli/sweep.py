"""`jaxhpo run`: search, refit, keep and print."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, TextIO

import jax

from .. import report
from ..report import facts
from ..study import Interrupted, tune
from . import layout, sources, terminal
from .process import say

BUDGET = 50
"""For a study that names none."""


def run(
    source: str,
    given: Mapping[str, Any],
    reading: Mapping[str, Any],
    data_dir: Path | None,
    out: Path | None,
    stdout: TextIO,
    *,
    as_json: bool,
) -> None:
    """Run the study that `source` stands for, with the `given` keywords in place of its own."""
    # Both are checked now, so that nothing stands in the way after hours of training.
    files = {"model": layout.model_folder(out), "report": layout.report_file(out)} if out else {}
    keywords = sources.keywords(source, reading, data_dir) | dict(given)
    if keywords.get("algorithm") != "grid":
        keywords.setdefault("budget", BUDGET)
    about = facts.about(Path(source).resolve().name, getattr(keywords["task"], "data", None))
    for line in [about["data"], *about["notes"]] if about["data"] else []:
        say(line)

    try:
        result = tune(**keywords | {"path": out})
    except Interrupted as stop:
        raise SystemExit(stop.code) from None  # Typer would give 130 after SIGTERM too.
    if jax.process_index():
        return  # The first host speaks for all.
    result.attach(facts.ABOUT, about)
    try:
        final = result.refit()
    except BaseException:
        say(f"Best config: {dict(result.best.config)}")  # Without --out it is nowhere else.
        raise
    result.attach(facts.WINNER, facts.winner(final))
    if not hasattr(final, "save"):
        files.pop("model", None)
    terminal.print_result(result, stdout, top=0, as_json=as_json, files=files)
    if out:
        if "model" in files:
            final.save(files["model"])
        report.save(result, files["report"])
        if not as_json:
            terminal.print_facts({name.title(): str(f) for name, f in files.items()}, stdout)
