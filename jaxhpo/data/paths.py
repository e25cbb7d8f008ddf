"""Choosing a reader by what a path is."""

import inspect
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from jaxhpo.data.dataset import Dataset
from jaxhpo.errors import InputError, unknown

TABLE_SUFFIXES = (
    *(".csv", ".tsv", ".tab", ".txt"),
    *(".parquet", ".pq"),
    *(".xlsx", ".xlsm", ".xls", ".ods"),
)


def from_path(path: str | os.PathLike[str], target: str | None = None, **options: Any) -> Dataset:
    """Read a table, an .npz file, a folder of images or a prepared TFDS folder.

    `options` go to `from_table`, `from_npz`, `from_images` or `from_tfds`, whichever reads it.
    """
    path = Path(path).expanduser()
    reader = _reader(path)
    known = list(inspect.signature(reader).parameters)[1:]
    if target is not None:
        if "target" not in known:
            raise InputError(f"The images in {path} are labelled by their folders: give no target.")
        options["target"] = target
    for name in options:
        if name not in known:
            raise unknown("option", name, known)
    return reader(path, **options)


def _reader(path: Path) -> Callable[..., Dataset]:
    from jaxhpo import data  # which imports only the reader that is used

    if not path.exists():
        raise InputError(f"There is no file or folder {path}.")
    if path.is_dir():
        return data.from_tfds if (path / "dataset_info.json").is_file() else data.from_images
    if path.suffix.lower() == ".npz":
        return data.from_npz
    if path.suffix.lower() in TABLE_SUFFIXES:
        return data.from_table
    raise InputError(
        f"{path} is no kind of data that jaxhpo reads: a table ({', '.join(TABLE_SUFFIXES)}), an "
        ".npz file, or a folder of images for each class."
    )
