"""Where the command line puts a winner and a report, in a study's folder."""

from pathlib import Path

from ..errors import InputError

MODEL, REPORT = "model", "report.html"


def holds_model(folder: Path) -> bool:
    """Say whether a model was saved to `folder`."""
    return (folder / "model.json").is_file()


def model_folder(study: Path) -> Path:
    """Return the folder for a study's winner, or raise if something else is there."""
    folder = study / MODEL
    empty = folder.is_dir() and not any(folder.iterdir())
    if folder.exists() and not empty and not holds_model(folder):
        raise InputError(f"{folder} is not a saved model. Move it, or choose another --out.")
    return folder


def report_file(study: Path) -> Path:
    """Return the file for a study's report, or raise if something else is there."""
    from ..report.page import is_report

    file = study / REPORT
    if file.exists() and not is_report(file):
        raise InputError(f"{file} is not a jaxhpo report. Move it, or choose another --out.")
    return file
