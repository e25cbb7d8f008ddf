"""Data sets from TensorFlow Datasets, read without TensorFlow."""

import dataclasses
import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jaxhpo.data import limits, pictures
from jaxhpo.data.arrays import from_arrays
from jaxhpo.data.dataset import Dataset
from jaxhpo.data.holdouts import HELD_OUT
from jaxhpo.data.images import SPLIT_NAMES, fitting_size
from jaxhpo.data.spec import Kind
from jaxhpo.errors import InputError, JaxhpoError, unknown

SIZE_SAMPLE = 100  # images looked at to choose a size


def from_tfds(
    name: str | os.PathLike[str],
    *,
    data_dir: str | os.PathLike[str] | None = None,
    inputs: str | Sequence[str] | None = None,
    target: str | None = None,
    kind: Kind | None = None,
    size: int | tuple[int, int] | None = None,
    validation: float = HELD_OUT,
    test: float | None = HELD_OUT,
    seed: int = 0,
) -> Dataset:
    """Read a prepared TFDS data set into memory. Nothing is downloaded.

    Args:
        name: Its name, such as "beans" or "beans:0.1.0", or the folder of one version.
        data_dir: Where it was prepared. By default TFDS's own folder.
        inputs: The input feature, or several for a dict. By default its supervised input.
        target: The target feature. By default its supervised target.
        kind: "classes" or "regression". By default it follows from the target.
        size: As in `from_images`. Images of one fixed size are kept as they are by default.
        validation: The fraction to hold out, unless it has a labelled split of that name.
        test: Likewise.
        seed: Seeds the splits.
    """
    builder = _builder(name, data_dir)
    info = builder.info
    default_inputs, default_target = (info.supervised_keys or (None, None))[:2]
    inputs, target = inputs or default_inputs, target or default_target
    features = list(info.features.keys())
    if inputs is None or not isinstance(target, str):
        raise InputError(f"Pass inputs= and target=. The features of {name} are {features}.")
    keys = [inputs] if isinstance(inputs, str) else list(inputs)
    for key in (*keys, target):
        if key not in features:
            raise unknown("feature", key, features)
    splits = {SPLIT_NAMES[split]: split for split in info.splits if split in SPLIT_NAMES}
    if "train" not in splits:
        raise InputError(f"{name} has no train split, only {list(info.splits)}.")
    try:
        records = {role: builder.as_data_source(split) for role, split in splits.items()}
    except NotImplementedError as error:
        raise InputError(f"{name} is not in a format that can be read. {_how(name)}") from error

    shapes = {key: _shape(info.features[key], records["train"], key, size) for key in keys}
    rows = sum(map(len, records.values()))
    limits.check_memory(str(name), rows * sum(_bytes(info.features[k], shapes[k]) for k in keys))
    labels = getattr(info.features[target], "names", None) if kind != "regression" else None
    parts: dict[str, Any] = {"validation": validation, "test": test}
    notes = []
    for role, source in records.items():
        x, y = _read(source, info.features, shapes, target)
        if labels:
            known = y >= 0  # TFDS writes -1 where a label is withheld
            if not known.all():
                notes.append(f"Left out {(~known).sum():,} unlabelled rows of {splits[role]!r}.")
                x, y = {key: array[known] for key, array in x.items()}, y[known]
            y = np.array(labels)[y]
        if len(y) or role == "train":
            parts[role] = (x[inputs] if isinstance(inputs, str) else x, y)
    x, y = parts.pop("train")
    dataset = from_arrays(x, y, **parts, kind=kind, classes=labels, seed=seed, name=info.name)
    return dataclasses.replace(pictures.accept_files(dataset), notes=tuple(notes))


def _how(name: object) -> str:
    return f"Prepare it with: tfds build {name} --file_format=array_record"


def _builder(name: str | os.PathLike[str], data_dir: str | os.PathLike[str] | None) -> Any:
    """Open the prepared files alone: tfds.builder would go to the network if there were none."""
    try:
        import tensorflow_datasets as tfds
        from tensorflow_datasets.core import read_only_builder
    except ImportError as error:
        raise JaxhpoError("from_tfds needs more packages: pip install 'jaxhpo[tfds]'.") from error

    if Path(name, "dataset_info.json").is_file():
        return tfds.builder_from_directory(name)
    try:
        return read_only_builder.builder_from_files(str(name), data_dir=data_dir)
    except (tfds.core.DatasetNotFoundError, ValueError) as error:
        where = data_dir or "TFDS's data folder"
        raise InputError(f"The TFDS data set {name} is not in {where}. {_how(name)}") from error


def _is_image(feature: Any) -> bool:
    import tensorflow_datasets as tfds

    return isinstance(feature, tfds.features.Image) and feature.np_dtype == np.uint8


def _shape(
    feature: Any, source: Any, key: str, size: int | tuple[int, int] | None
) -> tuple[int, ...]:
    if _is_image(feature) and (size is not None or None in feature.shape):
        rows = range(0, len(source), max(1, len(source) // SIZE_SAMPLE))
        sizes = np.array([source[row][key].shape[:2] for row in rows])
        return (*fitting_size(sizes, size), 1 if feature.shape[-1] == 1 else 3)
    is_array = isinstance(feature.shape, tuple) and None not in feature.shape
    if not is_array or np.dtype(feature.np_dtype).kind not in "biuf":
        raise InputError(
            f"The feature {key!r} is not an image or numbers of one shape. Turn it into arrays, "
            "and use from_arrays."
        )
    return feature.shape


def _bytes(feature: Any, shape: tuple[int, ...]) -> int:
    return math.prod(shape) * np.dtype(feature.np_dtype).itemsize


def _read(
    source: Any, features: Any, shapes: dict[str, tuple[int, ...]], target: str
) -> tuple[dict[str, np.ndarray], np.ndarray]:
    from PIL import Image

    x = {k: np.empty((len(source), *shape), features[k].np_dtype) for k, shape in shapes.items()}
    y = []
    for row, example in enumerate(source):
        for key, shape in shapes.items():
            value = np.asarray(example[key])
            if value.shape != shape and _is_image(features[key]):
                image = Image.fromarray(value[..., 0] if value.shape[2:] == (1,) else value)
                value = pictures.read(image, shape, f"Row {row} of {key!r}")
            x[key][row] = value
        y.append(example[target])
    return x, np.array(y)
