"""Data sets from arrays. Every other reader ends here too."""

from collections.abc import Mapping, Sequence, Sized
from typing import Any

import jax
import numpy as np

from jaxhpo.data import limits, sources, targets, trees
from jaxhpo.data.dataset import Dataset
from jaxhpo.data.encoding import Encoding
from jaxhpo.data.features import (
    ArrayFeatures,
    Leaf,
    Scale,
    as_numbers,
    same_length,
    stored_dtype,
)
from jaxhpo.data.holdouts import HELD_OUT, HeldOut, divide
from jaxhpo.data.spec import Kind
from jaxhpo.errors import InputError, unknown


def from_arrays(
    x: Any,
    y: Any,
    *,
    validation: HeldOut | tuple[Any, ...] = HELD_OUT,
    test: HeldOut | tuple[Any, ...] = HELD_OUT,
    groups: Any = None,
    mask: Any = None,
    kind: Kind | None = None,
    classes: Sequence[Any] | None = None,
    scale: Scale | None = None,
    shuffle: bool = True,
    seed: int = 0,
    name: str = "arrays",
) -> Dataset:
    """Make a data set from arrays. They are not copied, and a memory map stays on disk.

    Args:
        x: An array with one row for each example, or dicts, tuples and lists of such arrays.
        y: Labels (rows,), one-hot labels (rows, classes), per-token labels (rows, tokens), or
            regression targets (rows,) or (rows, columns).
        validation: A fraction of the rows, an array of row numbers, or a set of its own:
            `(x, y)` or `(x, y, mask)`.
        test: Likewise; 0 or None for no test split.
        groups: A value for each row of `x`. Rows with one value are never split apart. It may go
            on to cover the validation and test sets, in that order.
        mask: For per-token labels, true where a token counts.
        kind: "classes" or "regression". By default it follows from `y`.
        classes: Every label, in the order of the model's outputs. By default those in `y`, sorted.
        scale: "pixels" divides by 255; "standard" standardises the last axis on each fold's
            training rows; "none" does nothing. By default uint8 images are "pixels", and all else
            is "none": integers reach the model as int32, and the rest as float32.
        shuffle: False if rows are in time order: the last are held out, and folds are blocks.
        seed: Seeds the splits.
        name: What reports call the data set.
    """
    parts: dict[str, tuple[Any, ...]] = {"": (x, y, mask)}
    held: dict[str, Any] = {"validation": validation, "test": test}
    for split, given in held.items():
        if isinstance(given, tuple | list) and any(np.iterable(item) for item in given):
            if len(given) not in (2, 3):
                raise InputError(f"{split} must be (x, y) or (x, y, mask), not {len(given)} items.")
            parts[f"{split} "] = (*given, None)[:3]

    features = describe(x, row_count(y, "y"), scale)
    inputs = [features.arrays(part[0], f"{prefix}x") for prefix, part in parts.items()]
    rows = 0
    for (prefix, part), arrays in zip(parts.items(), inputs, strict=True):
        lengths = {key: len(array) for key, array in arrays.items()}
        count = same_length(lengths | {f"{prefix}y": row_count(part[1], f"{prefix}y")})
        if prefix:
            held[prefix.strip()] = np.arange(rows, rows + count)
        rows += count
    limits.check_arrays(rows, sum(a.nbytes for arrays in inputs for a in arrays.values()))

    target, stored_y = targets.encode(
        {f"{prefix}y": part[1] for prefix, part in parts.items()},
        {f"{prefix}y": part[2] for prefix, part in parts.items() if part[2] is not None},
        kind=kind,
        classes=classes,
    )
    stored_x = []
    for leaf, *named in zip(features.leaves, *(arrays.items() for arrays in inputs), strict=True):
        for leaf_name, array in named:
            leaf.check(array, leaf_name)
        stored_x.append(sources.Joined([array for _, array in named], np.dtype(leaf.dtype)))
    division = divide(stored_y, **held, groups=groups, shuffle=shuffle, seed=seed, own=len(y))
    stored = trees.rebuild(features.layout, stored_x)
    return Dataset(name, Encoding(features, target), stored, stored_y, division)


def row_count(array: Any, name: str) -> int:
    """Return the number of rows, which must be at least one."""
    if isinstance(array, str | Mapping) or not isinstance(array, Sized) or _is_scalar(array):
        raise InputError(f"{name} must be an array with a row for each example, not {array!r:.60}.")
    if len(array) == 0:
        raise InputError(f"{name} is empty: it has no rows.")
    return len(array)


def _is_scalar(array: Any) -> bool:
    return getattr(array, "ndim", 1) == 0


def describe(x: Any, rows: int, scale: Scale | None) -> ArrayFeatures:
    """Choose how to store and scale each array of `x`."""
    if scale not in (None, "none", "pixels", "standard"):
        raise unknown("scale", scale, ["none", "pixels", "standard"])

    def is_array(node: Any) -> bool:
        """A list is the rows themselves, unless it holds arrays that each have all the rows."""
        if not isinstance(node, list):
            return False
        inside = jax.tree.leaves(node[:1])[:1]
        return len(node) == rows or not inside or np.shape(inside[0])[:1] != (rows,)

    named, structure = jax.tree.flatten_with_path(x, is_leaf=is_array)
    if not named:
        raise InputError("x is empty: it has no arrays.")
    layout = jax.tree.unflatten(structure, range(len(named)))
    if not _is_plain(layout):
        raise InputError("x must be an array, or dicts, tuples and lists of arrays.")
    leaves = []
    for path, raw in named:
        name = "x" + jax.tree_util.keystr(path)
        array = as_numbers(raw, name)
        if array.ndim == 0 or array.size == 0:
            raise InputError(f"{name} is empty or has no rows: its shape is {array.shape}.")
        columns = tuple(map(str, getattr(raw, "columns", ())))
        unique_columns = columns if columns and len(set(columns)) == len(columns) else None
        dtype, default = _default_form(array)
        leaves.append(Leaf(array.shape[1:], dtype, scale or default, unique_columns))
    return ArrayFeatures(layout, leaves)


def _is_plain(layout: Any) -> bool:
    if isinstance(layout, dict):
        return all(isinstance(key, str | int) and _is_plain(v) for key, v in layout.items())
    if isinstance(layout, list | tuple):
        return all(map(_is_plain, layout))
    return layout is None or isinstance(layout, int)


def _default_form(array: np.ndarray) -> tuple[str, Scale]:
    limits.check_arrays(len(array), array.nbytes)
    # Bytes along one axis may be token ids, and zeros and ones are flags, not dark pixels.
    is_image = (
        array.dtype == np.uint8
        and array.ndim >= 3
        and any(array[rows].max() > 1 for rows in sources.chunks(array))
    )
    return stored_dtype(array), "pixels" if is_image else "none"
