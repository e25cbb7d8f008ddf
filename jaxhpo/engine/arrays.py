"""Arrays on disk, in Orbax's format."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np


def _checkpointer() -> Any:
    import orbax.checkpoint as ocp  # A second to import, and most sweeps never need it.

    # Each host writes its own folders, so Orbax must not wait for the others.
    host = jax.process_index()
    alone = ocp.options.MultiprocessingOptions(
        primary_host=host, active_processes={host}, barrier_sync_key_prefix=f"host{host}"
    )
    handler = ocp.StandardCheckpointHandler(multiprocessing_options=alone)
    return ocp.Checkpointer(handler, multiprocessing_options=alone)


def save_arrays(folder: str | os.PathLike[str], arrays: Sequence[Any]) -> None:
    """Write `arrays` to a new folder, which appears whole or not at all."""
    tree = {"count": np.array([len(arrays)])}
    for index, array in enumerate(map(np.asarray, arrays)):
        if array.size:
            tree[f"array{index}"] = array
        else:  # Orbax refuses empty arrays.
            tree[f"array{index}"] = np.zeros(1, array.dtype)
            tree[f"empty{index}"] = np.array(array.shape)
    Path(folder).absolute().parent.mkdir(parents=True, exist_ok=True)
    try:
        _checkpointer().save(Path(folder).absolute(), tree)
    except ValueError as error:  # Orbax's storage layer reports a full disk this way.
        raise OSError(str(error)) from error


def load_arrays(folder: str | os.PathLike[str]) -> list[np.ndarray]:
    """Read what `save_arrays` wrote, as NumPy arrays."""
    tree = _checkpointer().restore(Path(folder).absolute())
    arrays = [np.asarray(tree[f"array{index}"]) for index in range(int(tree["count"][0]))]
    return [
        np.zeros(tree[f"empty{index}"], array.dtype) if f"empty{index}" in tree else array
        for index, array in enumerate(arrays)
    ]
