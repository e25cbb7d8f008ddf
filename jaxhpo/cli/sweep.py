"""`jaxhpo run`: search, refit, keep and print."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, TextIO

import jax

from .. import report
from ..algorithms.registry import named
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
    keywords = sources.keywords(source, reading, data_dir)
    keywords.update(given, path=out)
    if named(keywords.get("algorithm")) != "grid":
        keywords.setdefault("budget", BUDGET)
    dataset, path = getattr(keywords["task"], "data", None), Path(source)
    # A folder's own name may be "." or a version number.
    about = facts.about(getattr(dataset, "name", source) if path.is_dir() else path.name, dataset)
    for line in [about["data"], *about["notes"]] if about["data"] else []:
        say(line)

    try:
        result = tune(**keywords)
    except Interrupted as stop:
        raise SystemExit(stop.code) from None  # Typer would give 130 after SIGTERM too.
    if jax.process_index():
        return  # The first host speaks for all.
    try:
        final = result.refit()
        if out and hasattr(final, "save"):
            final.save(files["model"])
        else:
            files.pop("model", None)
        result.attach(facts.ABOUT, about)
        result.attach(facts.WINNER, facts.winner(final))
        if out:
            report.save(result, files["report"])
    except BaseException:
        say(f"Best config: {dict(result.best.config)}")  # Without --out it is nowhere else.
        raise
    terminal.print_result(result, stdout, top=0, as_json=as_json, files=files)
