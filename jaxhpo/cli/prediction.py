"""`jaxhpo predict`: a saved winner and raw rows in, CSV out."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, TextIO

import pandas as pd

from ..errors import InputError
from ..report import facts
from ..report.sheets import write_csv
from ..space import Space
from ..study import Placeholder, load
from ..study.description import name_of
from ..supervised.final import Final, load_model, read_description
from . import layout, sources
from .process import say


def predict(
    folder: Path,
    inputs: Sequence[Path],
    out: Path | None,
    stdout: TextIO,
    *,
    study: str | None,
    probabilities: bool,
) -> None:
    """Write a row of CSV for each row or image in `inputs`."""
    for path in inputs:
        if not path.exists():
            raise InputError(f"There is no file or folder {path}.")
        if out and out.exists() and out.samefile(path):
            raise InputError(f"--out would overwrite the input {path}. Choose another file.")
    final = _winner(folder, study)
    frames = [_predictions(final, raw, probabilities) for raw in _raw(final, inputs)]
    frame = pd.concat(frames, ignore_index=True)
    if out is None:
        write_csv(frame, stdout)
        return
    out.parent.mkdir(parents=True, exist_ok=True)
    with out.open("w", encoding="utf-8", errors="replace", newline="") as file:
        write_csv(frame, file)
    say(f"Wrote {len(frame):,} predictions to {out}")


def _winner(folder: Path, study: str | None) -> Final:
    saved = folder / layout.MODEL if (folder / layout.MODEL).is_dir() else folder
    if not layout.holds_model(saved):
        raise InputError(
            f"There is no saved model in {folder}. `jaxhpo run ... --out {folder}` saves one when "
            "it ends, and so does final.save in Python."
        )
    description = read_description(saved)
    if study is None:
        if (build := sources.installed_build(str(description.get("build")))) is None:
            raise InputError(
                f"The model in {folder} was built by {description.get('build')!r}, which is not "
                "among the installed studies, and no code is run from a folder. Name the Python "
                "file that defines it: --study FILE.py"
            )
        return load_model(saved, build)
    file = Path(study)
    own = file.suffix == ".py" and file.is_file()
    defined = sources.execute(file) if own else sources.keywords(study, {}, None)
    if (build := getattr(defined.get("task"), "build", defined.get("build"))) is None:
        raise InputError(f"{study} defines neither a Supervised `task` nor a `build`.")
    lost = None in description["config"].values() and "space" in defined and saved != folder
    return load_model(saved, build, config=_unstored(folder, defined["space"]) if lost else None)


def _unstored(folder: Path, space: Space) -> dict[str, Any]:
    """Return the winner's values that were stored only by position, such as functions."""
    result = load(folder)
    if facts.WINNER not in result.notes:
        raise InputError(f"The study in {folder} is newer than its model. Run it to its end first.")
    config = {}
    for name, stored in result.best.config.items():
        if isinstance(stored, Placeholder):
            values = getattr(space.parameters.get(name), "values", ())[stored.position :]
            if not values or name_of(values[0]) != stored.name:
                raise InputError(f"The values of {name!r} have changed since {stored} won.")
            config[name] = values[0]
    return config


def _raw(final: Final, inputs: Sequence[Path]) -> list[Any]:
    """Return batches of raw rows, in forms that the model's encoding stores."""
    reader = final.encoding.features.tag
    arrays = all(path.suffix.lower() in (".npy", ".npz") for path in inputs)
    if reader == "arrays" and not arrays:
        raise InputError("This model was trained on arrays. Give its rows as an .npy or .npz file.")
    return [list(inputs)] if reader == "images" and not arrays else list(inputs)


def _predictions(final: Final, raw: Any, probabilities: bool) -> pd.DataFrame:
    predicted = final.predict(raw)
    table = pd.DataFrame(predicted.reshape(len(predicted), -1))
    several = table.shape[1] > 1
    table.columns = [f"prediction_{index}" if several else "prediction" for index in table.columns]
    if (names := final.encoding.row_names(raw)) is not None:
        table.insert(0, "file", names)
    if not probabilities:
        return table
    chances = final.probabilities(raw)
    if chances.ndim > 2:
        raise InputError("--probabilities needs one label for each row, not one for each token.")
    headings = [f"probability_{name}" for name in final.classes or ()]
    return pd.concat([table, pd.DataFrame(chances, columns=headings)], axis=1)
