"""Targets: the user's labels or units, to and from what the loss works on."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxhpo.data import limits
from jaxhpo.data.features import as_array, as_numbers
from jaxhpo.data.spec import Kind
from jaxhpo.errors import InputError, unknown

FEW_CLASSES = 20  # whole numbers with no more distinct values than this are taken for classes
MASKED = -1


@dataclasses.dataclass(frozen=True)
class Target:
    """The output side of an `Encoding`.

    Attributes:
        classes: The user's labels in index order, or None for regression.
        shape: For regression, the shape of one row's target as the user gave it.
    """

    classes: tuple[Any, ...] | None
    shape: tuple[int, ...] = ()

    @property
    def outputs(self) -> int:
        return (1, *self.shape)[-1] if self.classes is None else len(self.classes)

    def labels(self, outputs: np.ndarray) -> np.ndarray:
        if self.classes is None:
            return outputs.reshape(len(outputs), *self.shape)
        return np.asarray(self.classes)[outputs.argmax(axis=-1)]


def check_kind(kind: object) -> None:
    """Raise unless `kind` is one of the two, or None."""
    if kind not in (None, "classes", "regression"):
        raise unknown("kind", kind, ["classes", "regression"])


def encode(
    ys: dict[str, Any],
    masks: dict[str, Any],
    *,
    kind: Kind | None,
    classes: Sequence[Any] | None,
) -> tuple[Target, np.ndarray]:
    """Return the target and the stored form of `ys`, end to end. The first is the training set's.

    `masks` has the mask of each part that has one, under the same name.
    """
    check_kind(kind)
    arrays = {name: _plain(y, name, masks.get(name)) for name, y in ys.items()}
    first = next(iter(arrays.values()))
    for name, y in arrays.items():
        if y.shape[1:] != first.shape[1:]:
            raise InputError(
                f"{name} has rows of shape {y.shape[1:]}, but y has {first.shape[1:]}."
            )
    if masks or classes is not None:
        if kind == "regression":
            raise InputError("mask= and classes= go with class labels, not with regression.")
        kind = "classes"
    if kind != "regression" and not masks:
        if all(map(_is_one_hot, arrays.values())):
            arrays = {name: y.argmax(axis=1) for name, y in arrays.items()}
            if classes is not None and len(classes) != first.shape[1]:
                raise InputError(
                    f"y has {first.shape[1]} one-hot columns for {len(classes)} classes."
                )
            names = tuple(range(first.shape[1]) if classes is None else _listed(classes))
            return Target(names), np.concatenate(list(arrays.values())).astype(np.int32)
        kind = kind or _kind(first)
    if kind == "regression":
        return _regression(arrays)
    return _classes(arrays, masks, classes)


def _plain(raw: Any, name: str, mask: Any) -> np.ndarray:
    """Return labels as an array of one plain type, with nothing missing outside the mask."""
    y = as_array(raw, name)
    if y.dtype.kind == "U" and isinstance(raw, list | tuple):
        y = np.asarray(raw, dtype=object)  # NumPy would turn a NaN among strings into "nan"
    if mask is not None:
        kept = _mask(mask, y, name)
        y = np.where(kept, y, y[kept][:1])  # whatever is masked out must not count as a label
    if y.dtype.kind in "OT":
        values = y.ravel().tolist()
        for at, value in enumerate(values):
            if not isinstance(value, str | bytes | int | float | np.generic) or value != value:
                row = np.unravel_index(at, y.shape)[0]
                raise InputError(f"{name} has {value!r} in row {row}, where a label must be.")
        y = np.array(values).reshape(y.shape)
    if y.dtype.kind == "S":
        y = np.strings.decode(y, "utf-8")
    if y.dtype.kind != "U":
        y = as_numbers(y, name)
        if not (finite := np.isfinite(y)).all():
            bad = tuple(np.argwhere(~finite)[0])
            raise InputError(f"{name} has {y[bad]} in row {bad[0]}. Targets must be finite.")
    return y


def _mask(raw: Any, y: np.ndarray, name: str) -> np.ndarray:
    mask = as_numbers(raw, "mask")
    if y.ndim < 2 or mask.shape != y.shape:
        raise InputError(
            f"A mask goes with per-token labels of the same shape, (rows, tokens), but {name} has "
            f"shape {y.shape} and its mask {mask.shape}."
        )
    if not np.isin(mask, (0, 1)).all() or not mask.any():
        raise InputError(f"The mask of {name} must be 1 at tokens that count, and 0 at the rest.")
    return mask.astype(bool)


def _is_one_hot(y: np.ndarray) -> bool:
    if y.ndim != 2 or y.shape[1] < 2 or y.dtype.kind == "U":
        return False
    return bool((y.sum(axis=1) == 1).all() and ((y == 0) | (y == 1)).all())


def _kind(y: np.ndarray) -> Kind:
    if y.dtype.kind in "bU":
        return "classes"
    integers, per_row = y.dtype.kind in "iu", y.size == len(y)
    if not per_row:
        return "classes" if integers else "regression"
    values = np.unique(y)
    if not integers:
        codes = [np.arange(len(values)), np.arange(len(values)) + 1, np.array([-1, 1])]
        coded = len(values) <= min(FEW_CLASSES, len(y) // 2)
        return (
            "classes" if coded and any(np.array_equal(values, c) for c in codes) else "regression"
        )
    numbered = values[0] <= 1 and values[-1] < 2 * len(values) <= len(y)
    if len(values) <= FEW_CLASSES or numbered:
        return "classes"
    raise InputError(
        f"y holds {len(values):,} different whole numbers from {values[0]} to {values[-1]}, which "
        "could be labels or amounts. Pass kind='classes' or kind='regression'."
    )


def _regression(arrays: dict[str, np.ndarray]) -> tuple[Target, np.ndarray]:
    y = np.concatenate([as_numbers(y, name) for name, y in arrays.items()])
    if y.ndim > 2 or y.size == 0:
        raise InputError(
            f"Regression targets have shape (rows,) or (rows, columns), not {y.shape}."
        )
    if (largest := float(np.abs(y).max())) > float(np.finfo(np.float32).max):
        raise InputError(f"y reaches {largest}, which float32 cannot hold. Rescale it.")
    return Target(None, y.shape[1:]), y.reshape(len(y), -1).astype(np.float32)


def _listed(classes: Sequence[Any]) -> list[Any]:
    listed = np.asarray(classes).tolist()
    if np.ndim(listed) != 1 or len(set(listed)) != len(listed):
        raise InputError(f"classes must list each label once, not {classes!r}.")
    return listed


def _classes(
    arrays: dict[str, np.ndarray], masks: dict[str, Any], listed: Sequence[Any] | None
) -> tuple[Target, np.ndarray]:
    if not masks:
        arrays = {name: y[:, 0] if y.shape[1:] == (1,) else y for name, y in arrays.items()}
    classes = _found_classes(arrays) if listed is None else _listed(listed)
    if len(classes) < 2:
        raise InputError(f"y has only the class {classes}: there is nothing to tell apart.")
    index = {label: position for position, label in enumerate(classes)}
    parts = []
    for name, y in arrays.items():
        values, inverse = np.unique(y, return_inverse=True)
        if strange := [value for value in values.tolist() if value not in index]:
            where = "classes=" if listed is not None else "the training labels"
            raise InputError(
                f"{name} has the label {strange[0]!r}, which is out of range: not in {where}. "
                "If it is meant to be a class, list every class in classes=."
            )
        part = np.array([index[value] for value in values.tolist()], np.int32)[inverse]
        if name in masks:
            part[np.asarray(masks[name]) == 0] = MASKED
        parts.append(part)
    return Target(tuple(classes)), np.concatenate(parts)


def _found_classes(arrays: dict[str, np.ndarray]) -> list[Any]:
    first = next(iter(arrays.values()))
    per_token = first.ndim > 1
    # A held-out text may well have a token that the training text lacks.
    values = np.unique(np.concatenate(list(arrays.values())) if per_token else first)
    if values.dtype.kind in "iuf":
        if (fractional := values[values % 1 != 0]).size:
            raise InputError(f"y has {fractional[0]}, which is no class label. Is it regression?")
        if values[0] < 0 and (per_token or values.tolist() != [-1, 1]):
            fix = "To skip tokens, pass mask=y >= 0" if per_token else "Remove unlabelled rows"
            raise InputError(
                f"y has the negative label {values[0]}, which is out of range. {fix}; if it is "
                "a class, list every class in classes=; for amounts, pass kind='regression'."
            )
    # Token ids keep their numbers, so that output i is input token i.
    as_numbered = per_token and values.dtype.kind in "iuf"
    count = int(values[-1]) + 1 if as_numbered else len(values)
    if count > limits.CLASSES:
        raise InputError(f"y has {count:,} classes, but the limit is {limits.CLASSES:,}.")
    return list(range(count)) if as_numbered else values.tolist()
