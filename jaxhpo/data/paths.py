"""Choosing a reader by what a path is."""

import os
from pathlib import Path

from jaxhpo.data.dataset import Dataset
from jaxhpo.errors import InputError

TABLE_SUFFIXES = (
    *(".csv", ".tsv", ".tab", ".txt"),
    *(".parquet", ".pq"),
    *(".xlsx", ".xlsm", ".xls", ".ods"),
)


def from_path(path: str | os.PathLike[str], target: str | None = None) -> Dataset:
    """Read a table, an .npz file, a folder of images or a prepared TFDS folder, with defaults."""
    from jaxhpo import data  # which imports only the reader that is used

    path = Path(path).expanduser()
    if not path.exists():
        raise InputError(f"There is no file or folder {path}.")
    if (path / "dataset_info.json").is_file():
        return data.from_tfds(path, target=target)
    if path.is_dir():
        if target is not None:
            raise InputError(f"The images in {path} are labelled by their folders: give no target.")
        return data.from_images(path)
    if path.suffix.lower() == ".npz":
        return data.from_npz(path, target)
    if path.suffix.lower() in TABLE_SUFFIXES:
        return data.from_table(path, target)
    raise InputError(
        f"{path} is no kind of data that jaxhpo reads: a table ({', '.join(TABLE_SUFFIXES)}), an "
        ".npz file, or a folder of images for each class."
    )
