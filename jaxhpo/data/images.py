"""Data sets from a folder of images for each class."""

import dataclasses
import os
import re
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from jaxhpo.data import pictures
from jaxhpo.data.arrays import from_arrays
from jaxhpo.data.dataset import Dataset
from jaxhpo.data.holdouts import HELD_OUT
from jaxhpo.errors import InputError, whole_number

LONGEST_SIDE = 64  # by default, since a sweep trains hundreds of networks
SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}
EXIF_ORIENTATION = 0x0112


def from_images(
    folder: str | os.PathLike[str],
    *,
    size: int | tuple[int, int] | None = None,
    validation: float = HELD_OUT,
    test: float = HELD_OUT,
    seed: int = 0,
) -> Dataset:
    """Make a data set from `folder/<class>/`, or from `folder/<train, val or test>/<class>/`.

    Args:
        folder: The folder. Images may lie at any depth within a class's folder.
        size: The side, or (height, width), to stretch every image to. By default their median
            size, reduced until the longer side is at most 64.
        validation: The fraction to hold out, unless there is a folder for it.
        test: Likewise.
        seed: Seeds the splits.
    """
    root = Path(folder).expanduser()
    if not root.is_dir():
        raise InputError(f"There is no folder {root}.")
    files, stray = pictures.walk(root)
    paths = {file: file.relative_to(root).parts for file in files}
    splits = _split_folders(root, paths.values())
    depth = int(bool(splits))
    paths = {
        file: parts
        for file, parts in paths.items()
        if len(parts) >= depth + 2 and (not splits or parts[0] in splits)
    }
    stray += [file for file in files if file not in paths]
    labels = np.array([parts[depth] for parts in paths.values()])
    if len(set(labels)) < 2:
        raise InputError(
            f"{root} needs a folder of images for each of at least two classes, such as "
            f"{root / 'cat' / '1.jpg'}, but has {sorted(set(labels.tolist())) or 'none'}."
        )
    split = np.array([splits.get(parts[0], "train") for parts in paths.values()])
    if untrained := sorted(set(labels.tolist()) - set(labels[split == "train"])):
        raise InputError(f"The classes {untrained} have no training images in {root}.")

    x = pictures.read_all(list(paths), _shape(list(paths), size))
    dataset = from_arrays(
        x,
        labels,
        validation=split == "validation" if "validation" in split else validation,
        test=split == "test" if "test" in split else test,
        scale="pixels",
        seed=seed,
        name=root.resolve().name,
    )
    notes = [f"Images are read at {x.shape[1]} x {x.shape[2]} pixels."]
    if stray:
        notes.append(
            f"Skipped {len(stray):,} files that are no class's images, such as {stray[0]}."
        )
    return dataclasses.replace(pictures.accept_files(dataset), notes=tuple(notes))


def _split_folders(root: Path, paths: Iterable[tuple[str, ...]]) -> dict[str, str]:
    """Return the split that each top folder stands for, or nothing if they are the classes."""
    inside: dict[str, set[str]] = {}
    for top, *rest in (parts for parts in paths if len(parts) > 1):
        inside.setdefault(top, set()).update(rest[:-1][:1])
    # Downloads have names such as "seg_train" and "test_set".
    words = {top: re.findall("[a-z]+", top.lower()) for top in inside}
    splits = {top: SPLIT_NAMES[w] for top in inside for w in words[top] if w in SPLIT_NAMES}
    if {"train"} < set(splits.values()):
        return splits
    for top in (top for top in inside if SPLIT_NAMES.get(top.lower()) == "train"):
        if len(inside) == 1:
            return splits
        if len(inside[top]) > 1:
            raise InputError(
                f"{root / top} may be a training split or a class. If it is the split, pass that "
                "folder. If it is a class, rename it."
            )
    return {}


def fitting_size(sizes: np.ndarray, size: int | tuple[int, int] | None) -> tuple[int, int]:
    """Return the (height, width) that `size` asks for, for images of these (height, width)."""
    if size is None:
        median = np.median(sizes, axis=0)
        sides = np.maximum(1, np.rint(median * min(1, LONGEST_SIDE / median.max()))).astype(int)
    elif np.shape(size) in ((), (2,)):
        sides = np.broadcast_to(size, 2)
    else:
        raise InputError(f"size must be a side or (height, width), not {size!r}.")
    height, width = (whole_number("size", side) for side in sides.tolist())
    return height, width


def _shape(files: list[Path], size: int | tuple[int, int] | None) -> tuple[int, int, int]:
    """Choose the rows' shape from the files' headers alone."""
    sizes, grey = [], True
    for file in files:
        with pictures.opened(file, str(file)) as image:
            # Asked for EXIF data that it lacks, a PNG decodes itself. A TIFF's size is upright.
            turned = "exif" in image.info and image.getexif().get(EXIF_ORIENTATION) in range(5, 9)
            sizes.append(image.size if turned else image.size[::-1])
            grey &= image.mode in ("1", "L", "LA", "F") or image.mode.startswith("I")
    return (*fitting_size(np.array(sizes), size), 1 if grey else 3)
