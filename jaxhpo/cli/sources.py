"""From what `jaxhpo run` is given to the keywords of `tune`."""

import dataclasses
import inspect
import os
import re
import sys
import types
from collections.abc import Callable, Mapping
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

from .. import data
from ..errors import InputError, JaxhpoError, suggestion
from .process import STUDY_MODULE, say

STUDIES, AUTOMATIC = "jaxhpo.studies", "jaxhpo.automatic"
FILE_KEYWORDS = (
    *("task", "space", "budget", "algorithm", "population", "seed", "initial"),
    *("timeout", "callbacks", "repeats", "scheduler"),
)
_READER_KEYWORD = re.compile(
    r"(?<= )(kind|classes|validation|test|groups|shuffle|ignore|categorical|decimal|dayfirst"
    r"|encoding|sheet|size|scale|inputs)="
)

Recipe = Callable[[Path | None], dict[str, Any]]


def named_studies(beginning: str | None = None) -> dict[str, Recipe]:
    """Return the installed studies: all, or those of the entry points that a name begins with."""
    studies: dict[str, Recipe] = {}
    for entry in entry_points(group=STUDIES):
        if beginning is None or beginning.startswith(entry.name):
            try:
                studies |= entry.load()
            except ImportError as error:  # One broken package must not hide the others' studies.
                say(f"The studies in {entry.module} cannot be loaded: {error}.")
    return dict(sorted(studies.items()))


def catalog() -> dict[str, Any]:
    """Return all that can be asked for by name."""
    from ..algorithms import FACTORIES

    return {
        "studies": {
            name: (inspect.getdoc(getattr(recipe, "func", recipe)) or "").partition("\n")[0]
            for name, recipe in named_studies().items()
        },
        "data_sets": data.names(),
        "algorithms": list(FACTORIES),
    }


def keywords(source: str, reading: Mapping[str, Any], data_dir: Path | None) -> dict[str, Any]:
    """Return `tune`'s keywords for a name, a Python file or a user's data.

    Args:
        reading: Options for the reader of a user's data.
    """
    path, recipe = Path(source).expanduser(), named_studies(source).get(source)
    if data_dir is not None:
        if not data_dir.is_dir():
            raise InputError(f"--data-dir: there is no folder {data_dir}.")
        os.environ["JAXHPO_DATA"] = str(data_dir.absolute())  # For `hp.data.load` in a file.
    if source and not recipe and path.exists() and path.suffix != ".py":
        return _automatic(_read(path, reading))
    if not (recipe or path.is_file() or source in data.names()):
        known = [*named_studies(), *data.names()]
        near = [str(other) for other in path.parent.iterdir()] if path.parent.is_dir() else []
        raise InputError(
            f"There is no study, data set or file called {source!r}."
            f"{suggestion(source, known + near)} `jaxhpo list` prints the names."
        )
    if reading:
        raise InputError(f"--target and --read are for your own data, not for {source}.")
    if recipe:
        if path.exists():
            say(f"Running the study named {source}. For the path of that name, write ./{source}")
        return dict(recipe(data_dir))
    if not path.is_file():
        return _automatic(data.load(source, data_dir))
    defined = execute(path)
    if missing := [name for name in ("task", "space") if name not in defined]:
        raise InputError(
            f"{path} must define `task` and `space` at its top level, but has no `{missing[0]}`."
        )
    found = {name: defined[name] for name in FILE_KEYWORDS if name in defined}
    return {name: value for name, value in found.items() if not inspect.ismodule(value)}


def execute(file: Path) -> dict[str, Any]:
    """Run a user's Python file as a module beside its neighbours, and return what it defines."""
    try:
        code = compile(file.read_bytes(), str(file), "exec")
    except SyntaxError as error:
        raise InputError(f"{file}, line {error.lineno}: SyntaxError: {error.msg}") from None
    module = sys.modules[STUDY_MODULE] = types.ModuleType(STUDY_MODULE)
    module.__file__ = str(file.absolute())
    sys.path.insert(0, str(file.absolute().parent))
    # A file that parses its own arguments would otherwise choke on ours.
    arguments, sys.argv = sys.argv, [str(file)]
    try:
        exec(code, vars(module))
    finally:
        sys.argv = arguments
    return vars(module)


def installed_build(stored: str) -> Callable[..., Any] | None:
    """Return the build that a saved model names, if it belongs to an installed study.

    The name comes from a file that anyone may have written. So it is only compared with functions
    that the entry points have loaded: it never decides what is imported.
    """
    module, _, name = stored.partition(":")
    entries = [*entry_points(group=AUTOMATIC), *entry_points(group=STUDIES)]
    for entry in sorted(entries, key=lambda entry: entry.module != module):
        if entry.module.partition(".")[0] != module.partition(".")[0]:
            continue
        entry.load()
        if module in sys.modules:
            build: Any = vars(sys.modules[module]).get(name)
            own = inspect.isfunction(build) and build.__module__ == module
            fits = own and list(inspect.signature(build).parameters) == ["config", "spec", "rngs"]
            return build if fits else None
    return None


def _read(path: Path, reading: Mapping[str, Any]) -> data.Dataset:
    try:
        dataset = data.from_path(path, **reading)
    except InputError as error:
        raise InputError(_as_options(str(error))) from error
    return dataclasses.replace(dataset, notes=tuple(map(_as_options, dataset.notes)))


def _as_options(advice: str) -> str:
    """Reword a reader's advice, which names Python keywords, for the command line."""
    advice = advice.replace("Name the target column.", "Name a column with --target COLUMN.")
    return _READER_KEYWORD.sub(r"--read \1=", advice.replace(" target=", " --target="))


def _automatic(dataset: data.Dataset) -> dict[str, Any]:
    for entry in entry_points(group=AUTOMATIC):
        return dict(entry.load()(dataset))
    raise JaxhpoError(f"No package provides the entry point {AUTOMATIC}. Install jaxhpo again.")
