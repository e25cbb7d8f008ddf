"""NumPy's files, read without pickle."""

import zipfile
import zlib
from pathlib import Path

import numpy as np

from jaxhpo.data import limits
from jaxhpo.errors import InputError

SUFFIXES = (".npy", ".npz")
INPUT_NAMES = ("x", "inputs", "features", "images", "data", "arr_0")


def read(path: Path) -> dict[str, np.ndarray]:
    """Return a file's arrays by name."""
    try:
        if path.suffix.lower() == ".npy":
            return {"x": np.load(path, mmap_mode="r", allow_pickle=False)}
        with zipfile.ZipFile(path) as zipped:
            limits.check_memory(str(path), sum(info.file_size for info in zipped.infolist()))
        with np.load(path, allow_pickle=False) as stored:
            return dict(stored)
    except InputError:
        raise
    except (OSError, ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        pickled = "allow_pickle" in str(error)
        cause = "it holds Python objects, and loading those could run code" if pickled else error
        raise InputError(f"{path} cannot be read as NumPy arrays: {cause}.") from error


def read_inputs(path: Path, *, by_name: bool) -> np.ndarray | dict[str, np.ndarray]:
    """Return the rows to predict on: one array, or all of them `by_name` for dict inputs."""
    if by_name:
        return read(path)
    arrays = {name.lower(): array for name, array in read(path).items()}
    name = next((name for name in INPUT_NAMES if name in arrays), None)
    if name is None and len(arrays) != 1:
        raise InputError(f"{path} has the arrays {list(arrays)}. Call the one to predict on x.")
    return arrays[name or next(iter(arrays))]
