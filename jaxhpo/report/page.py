"""The report: one HTML file that asks for nothing else."""

import base64
import hashlib
import os
from importlib import resources
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jinja2

from ..errors import InputError
from . import facts, text
from .listing import MAX_PARAMETERS, listing

if TYPE_CHECKING:
    from ..study import Result

_MARK = '<meta name="generator" content="jaxhpo">'
_REASONS = 20


def save(
    result: "Result", path: str | os.PathLike[str], *, final: Any = None, title: str | None = None
) -> Path:
    """Write the report of a study to the file `path`, and return that path.

    Args:
        final: What `result.refit()` returned. It adds the test score and the confusion matrix.
        title: The heading. By default the name of the study or of its folder.
    """
    file = Path(path).expanduser()
    if file.is_dir():
        raise InputError(f"{file} is a folder. Name a file, such as {file / 'report.html'}.")
    page = html(result, final=final, title=title)
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(page, encoding="utf-8", newline="\n")
    return file


def is_report(file: Path) -> bool:
    """Whether `save` wrote this file. An empty one is what a crash leaves."""
    if not file.is_file():
        return False
    with file.open("rb") as stream:
        head = stream.read(200)
    return not head or _MARK.encode() in head


def html(result: "Result", *, final: Any = None, title: str | None = None) -> str:
    """Return the page that `save` writes."""
    from ..study import Result
    from .forest import importances
    from .parameter_plots import leading

    if not isinstance(result, Result):
        raise InputError(
            f"A report needs a Result, from tune, hp.load or study.result, not {result!r}."
        )
    about, winner = result.notes.get(facts.ABOUT, {}), facts.winner_of(result, final)
    shares, script = importances(result), _resource("page.js")
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters |= {"label": text.label, "number": text.number, "duration": text.duration}
    environment.filters["searched"] = _searched
    return environment.from_string(_resource("page.html")).render(
        title=title or about.get("name") or (result.path.name if result.path else "Study"),
        result=result,
        about=about,
        winner=winner,
        best=next(iter(result.top(1)), None),
        counts=facts.counts(result),
        guess=facts.guess(winner),
        plots=_plots(result, final, shares),
        table=listing(result, leading(result, MAX_PARAMETERS, shares)),
        failures=list(result.failures().items()),
        most_reasons=_REASONS,
        style=_resource("page.css"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _plots(result: "Result", final: Any, shares: dict[str, float]) -> dict[str, dict[str, str]]:
    """Return each plot as an image's address, or the reason that there is none."""
    from . import parameter_plots as parameters
    from . import search_plots as search
    from . import training_plots as training
    from .drawing import Blank

    panels, axes = (
        parameters.leading(result, most, shares)
        for most in (parameters.MAX_PANELS, parameters.MAX_AXES)
    )
    figures = {
        "progress": search.plot_progress(result),
        "rounds": search.plot_rounds(result),
        "time": search.plot_time(result),
        "parameters": parameters.plot_parameters(result, names=panels),
        "importance": parameters.plot_importance(result, shares=shares),
        "parallel": parameters.plot_parallel(result, names=axes),
        "curves": training.plot_curves(result, final=final),
        "confusion": training.plot_confusion(result, final=final),
    }
    return {
        name: {"reason": figure.reason}
        if isinstance(figure, Blank)
        else {"source": _address(figure.rendered("svg"))}
        for name, figure in figures.items()
    }


def _address(svg: bytes) -> str:
    # As an image, an SVG can run no script and fetch nothing.
    return f"data:image/svg+xml;base64,{base64.b64encode(svg).decode()}"


def _searched(parameter: Any) -> str:
    """Say in a few words which values a parameter could take."""
    if hasattr(parameter, "values"):
        listed = ", ".join(text.label(value, 20) for value in parameter.values[:6])
        return listed + f" and {parameter.size - 6:,} more" * (parameter.size > 6)
    bounds = f"{text.label(parameter.low)} to {text.label(parameter.high)}"
    return bounds + f" by {parameter.step}" * bool(parameter.step) + ", log" * bool(parameter.log)


def _resource(name: str) -> str:
    return resources.files(__package__).joinpath(name).read_text(encoding="utf-8")
