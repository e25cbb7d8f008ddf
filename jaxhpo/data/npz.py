"""Data sets from NumPy's .npz files."""

import os
import re
from pathlib import Path
from typing import Any

import numpy as np

from jaxhpo.data import array_files, pictures
from jaxhpo.data.arrays import from_arrays
from jaxhpo.data.dataset import Dataset
from jaxhpo.data.features import Scale
from jaxhpo.data.holdouts import HELD_OUT
from jaxhpo.data.images import SPLIT_NAMES
from jaxhpo.data.spec import Kind
from jaxhpo.errors import InputError

TARGET_NAMES = ("y", "targets", "target", "labels", "label", "arr_1")


def from_npz(
    path: str | os.PathLike[str],
    target: str | None = None,
    *,
    kind: Kind | None = None,
    scale: Scale | None = None,
    validation: float = HELD_OUT,
    test: float | None = HELD_OUT,
    seed: int = 0,
) -> Dataset:
    """Make a data set from a file's arrays `x` and `y`, and `groups` and `mask` if it has them.

    Names such as `x_train`, `y_val` and `test_labels` give the splits. `target` names the targets
    if they are not called y, labels or targets. Floating-point inputs are standardised unless
    `scale` says otherwise; the other options are those of `from_arrays`.
    """
    path = Path(path).expanduser()
    parts: dict[str, dict[str, np.ndarray]] = {}
    arrays = array_files.read(path)
    for name, array in arrays.items():
        split, role = _parse(name)
        parts.setdefault(split, {})[role] = array
    train = parts.get("train", {})
    y = next((n for n in ([_parse(target)[1]] if target else TARGET_NAMES) if n in train), None)
    others = [name for name in train if name not in (y, "groups", "mask")]
    x = next(
        (name for name in array_files.INPUT_NAMES if name in others),
        others[0] if len(others) == 1 else None,
    )
    if x is None or y is None:
        raise InputError(
            f"{path} has the arrays {list(arrays)}, but needs x and {target or 'y'}. Save it with "
            "np.savez(path, x=..., y=...), or name the target."
        )
    held: dict[str, Any] = {"validation": validation, "test": test}
    groups = [train.get("groups")]
    for split in (split for split in held if split in parts):
        if x not in parts[split] or y not in parts[split]:
            raise InputError(f"{path} needs both {x} and {y} for its {split} split.")
        held[split] = (parts[split][x], parts[split][y], parts[split].get("mask"))
        groups.append(parts[split].get("groups"))
    known_groups = [part for part in groups if part is not None]
    dataset = from_arrays(
        train[x],
        train[y],
        **held,
        groups=np.concatenate(known_groups) if len(known_groups) == len(groups) else groups[0],
        mask=train.get("mask"),
        kind=kind,
        scale=scale or ("standard" if train[x].dtype.kind == "f" else None),
        seed=seed,
        name=path.stem,
    )
    return pictures.accept_files(dataset)


def _parse(name: str) -> tuple[str, str]:
    """Split "X_test" into ("test", "x")."""
    words = re.split("[_-]", name.lower())
    split = next((SPLIT_NAMES[word] for word in words if word in SPLIT_NAMES), "train")
    return split, "_".join(word for word in words if word not in SPLIT_NAMES)
