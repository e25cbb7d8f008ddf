"""The commands, their options and their help."""

import ast
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from . import process

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # Importing rich for the help would double the time that it takes.
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


def _path(kind: Any, metavar: str, text: str) -> Any:
    """Describe an `Argument` or `Option` that is a path. A shell does not expand --out=~/a."""
    return kind(metavar=metavar, help=text, parser=lambda given: Path(given).expanduser())


Folder = Annotated[Path, _path(Argument, "DIR", "The folder of a study.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object, and nothing else.")]


def _number(text: str, least: int = 1) -> Any:
    return Option(metavar="N", min=least, help=text)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"jaxhpo {version('jaxhpo')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Tune neural networks on JAX, a whole population at a time.

    \b
      jaxhpo run digits
      jaxhpo run houses.csv --target price --out runs/houses
      jaxhpo predict runs/houses new.csv
    """


@app.command()
def run(
    source: Annotated[
        str,
        Argument(
            metavar="NAME_OR_FILE",
            help="A name from `jaxhpo list`, a Python file that defines `task` and `space`, a "
            "table, an .npz file, or a folder with a folder of images for each class.",
        ),
    ],
    out: Annotated[
        Path | None,
        _path(Option, "DIR", "Keep the study, the trained winner and a report here."),
    ] = None,
    budget: Annotated[int | None, _number("The total number of trials.")] = None,
    algorithm: Annotated[
        str | None, Option(metavar="NAME", help="How to search: auto, or see `jaxhpo list`.")
    ] = None,
    population: Annotated[int | None, _number("The number of trials in a round.")] = None,
    seed: Annotated[int | None, _number("Seeds the search and the training.", 0)] = None,
    data_dir: Annotated[
        Path | None,
        _path(Option, "DIR", "Where public data sets are. By default $JAXHPO_DATA."),
    ] = None,
    target: Annotated[
        str | None, Option(metavar="COLUMN", help="The column of a table to predict.")
    ] = None,
    read: Annotated[
        list[str] | None,
        Option(
            metavar="NAME=VALUE",
            help="An option for the reader of your data, such as kind=regression, decimal=, or "
            "groups=patient. It may be repeated.",
        ),
    ] = None,
    json: Json = False,
) -> None:
    """Search for the best config, train it, and score it on test data.

    With --out, the same command resumes, and a larger --budget extends the study.
    """
    given = {"budget": budget, "algorithm": algorithm, "population": population, "seed": seed}
    reading = _given({"target": target}) | _pairs(read or [])
    with process.reserved_stdout() as stdout:
        process.keep_compilations()
        from . import sweep

        sweep.run(source, _given(given), reading, data_dir, out, stdout, as_json=json)


@app.command("list")
def list_studies(json: Json = False) -> None:
    """List the named studies, the data sets and the algorithms."""
    with process.reserved_stdout() as stdout:
        from . import sources, terminal

        terminal.print_catalog(sources.catalog(), stdout, as_json=json)


@app.command()
def show(
    folder: Folder,
    top: Annotated[int, _number("How many of the best trials to list.", 0)] = 5,
    json: Json = False,
    csv: Annotated[bool, Option("--csv", help="Print every trial as CSV.")] = False,
) -> None:
    """Print a study's best trials, even while it runs."""
    if json and csv:
        raise typer.BadParameter("Give --json or --csv, not both.")
    with process.reserved_stdout() as stdout:
        from ..report.sheets import write_csv
        from ..study import load
        from . import terminal

        if csv:
            write_csv(load(folder).to_dataframe(), stdout)
        else:
            terminal.print_result(load(folder), stdout, top=top, as_json=json)


@app.command()
def report(
    folder: Folder,
    out: Annotated[
        Path | None, _path(Option, "FILE", "Where to write it. By default DIR/report.html.")
    ] = None,
) -> None:
    """Write a study's report, as one HTML file that works offline."""
    from ..report import save
    from ..study import load
    from . import layout

    print(save(load(folder), out or layout.report_file(folder)))


@app.command()
def predict(
    folder: Annotated[Path, _path(Argument, "DIR", "The --out folder of a run, or a saved model.")],
    inputs: Annotated[
        list[Path],
        _path(Argument, "INPUT...", "A table, an .npy or .npz file, or images and folders."),
    ],
    out: Annotated[
        Path | None, _path(Option, "FILE", "Write the CSV here, in place of printing it.")
    ] = None,
    probabilities: Annotated[
        bool, Option("--probabilities", help="Add a column for each class.")
    ] = False,
    study: Annotated[
        str | None,
        Option(metavar="NAME_OR_FILE", help="The Python file that was run, if it is your own."),
    ] = None,
) -> None:
    """Predict raw rows or images with a study's winner, as CSV.

    No code in DIR is run, unless you name it with --study.
    """
    with process.reserved_stdout() as stdout:
        process.keep_compilations()
        from . import prediction

        prediction.predict(folder, inputs, out, stdout, study=study, probabilities=probabilities)


def _given(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _pairs(texts: list[str]) -> dict[str, Any]:
    """Read NAME=VALUE. A value is a Python literal or else text, and a repeated name a list."""
    found: dict[str, list[Any]] = {}
    for text in texts:
        name, equals, value = text.partition("=")
        if not equals or not name.isidentifier():
            raise typer.BadParameter(f"{text!r} is not NAME=VALUE.", param_hint="--read")
        try:
            parsed = ast.literal_eval(value.title() if value in ("true", "false") else value)
        except (ValueError, SyntaxError):
            parsed = value
        if name in ("groups", "ignore", "categorical") and not isinstance(
            parsed, list | tuple | str
        ):
            parsed = value  # A column's name, such as 2020.
        found.setdefault(name, []).append(parsed)
    return {name: values if values[1:] else values[0] for name, values in found.items()}
