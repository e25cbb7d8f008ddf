"""Inputs that are arrays: how they are checked and stored, and what the model sees of them."""

import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar, Literal, Protocol

import jax
import jax.numpy as jnp
import numpy as np

from jaxhpo.data import array_files, sources, trees
from jaxhpo.data.sources import Source
from jaxhpo.errors import InputError

Scale = Literal["none", "pixels", "standard"]


class Features(Protocol):
    """The input side of an `Encoding`."""

    tag: ClassVar[str]

    @property
    def seen(self) -> Any:
        """One row as the model sees it: a pytree of `jax.ShapeDtypeStruct`."""

    def fit(self, x: Any, rows: np.ndarray) -> dict[str, Any]:
        """Return the statistics of `rows` of `x`, a pytree of sources."""

    def apply(self, stats: dict[str, Any], x: Any) -> Any:
        """Turn a stored batch into what the model sees, in pure JAX."""

    def store(self, raw: Any) -> Any:
        """Check the user's rows and return them in stored form."""

    def names(self, raw: Any) -> list[str] | None:
        """Return a name for each of the user's rows, if they have names."""

    def to_json(self) -> dict[str, Any]:
        """Return plain values for the class's `from_json`."""


@dataclasses.dataclass(frozen=True)
class Leaf:
    """One input array: a row's shape, the stored dtype, the scaling, and any column names."""

    shape: tuple[int, ...]
    dtype: str
    scale: Scale
    columns: tuple[str, ...] | None = None

    @property
    def seen_dtype(self) -> np.dtype:
        integers = np.dtype(self.dtype).kind in "iu" and self.scale == "none"
        return np.dtype(np.int32 if integers else np.float32)

    def array(self, raw: Any, name: str) -> np.ndarray:
        """Return `raw` as an array of rows of this shape, without reading a memory map."""
        if self.columns and hasattr(raw, "columns"):
            by_name = {str(column): column for column in raw.columns}
            if absent := [column for column in self.columns if column not in by_name]:
                raise InputError(f"{name} lacks the columns {absent}.")
            raw = raw[[by_name[column] for column in self.columns]]
        array = as_numbers(raw, name)
        if array.ndim > 1 and (*array.shape[1:], 1) == self.shape:
            return array[..., None]
        if array.ndim == 0 or array.shape[1:] != self.shape:
            hint = " For a single row, pass x[None]." if array.shape == self.shape else ""
            raise InputError(
                f"{name} has shape {array.shape}, but must hold rows of shape {self.shape}.{hint}"
            )
        return array

    def check(self, array: np.ndarray, name: str) -> None:
        """Raise unless every value of `array` survives being stored."""
        dtype = np.dtype(self.dtype)
        if array.dtype.kind in "biu" and np.can_cast(array.dtype, dtype):
            return
        for rows in sources.chunks(array):
            block = array[rows[0] : rows[-1] + 1]
            with np.errstate(over="ignore", invalid="ignore"):
                stored = block.astype(dtype, copy=False)
            good = np.isfinite(stored) if dtype.kind == "f" else stored == block
            if not good.all():
                at = tuple(np.argwhere(~good)[0])
                raise InputError(
                    f"{name} has {block[at]} in row {rows[at[0]]}. {self._advice(block[at])}"
                )

    def _advice(self, value: Any) -> str:
        if not np.isfinite(value):
            return "Remove or fill NaN and infinite values; from_table fills empty cells itself."
        if self.scale == "pixels" and self.dtype == "uint8":
            return "Pixels must be whole numbers from 0 to 255, as in the training data."
        return f"These inputs are stored as {self.dtype}, which cannot hold that value."


@dataclasses.dataclass(frozen=True)
class ArrayFeatures:
    """A pytree of arrays. `layout` is that pytree, with positions in `leaves` as its leaves."""

    tag: ClassVar[str] = "arrays"
    layout: Any
    leaves: Sequence[Leaf]

    @property
    def seen(self) -> Any:
        rows = [jax.ShapeDtypeStruct(leaf.shape, leaf.seen_dtype) for leaf in self.leaves]
        return trees.rebuild(self.layout, rows)

    def fit(self, x: Any, rows: np.ndarray) -> dict[str, Any]:
        return {
            str(position): sources.moments(
                (source[chunk] for chunk in sources.chunks(source, rows)), (1, *leaf.shape)[-1]
            )
            for position, (leaf, source) in enumerate(
                zip(self.leaves, jax.tree.leaves(x), strict=True)
            )
            if leaf.scale == "standard"
        }

    def apply(self, stats: dict[str, Any], x: Any) -> Any:
        seen = []
        for position, (leaf, array) in enumerate(zip(self.leaves, jax.tree.leaves(x), strict=True)):
            array = jnp.asarray(array, leaf.seen_dtype)
            if leaf.scale == "pixels":
                array = array / 255
            elif leaf.scale == "standard":
                array = (array - stats[str(position)]["mean"]) / stats[str(position)]["scale"]
            seen.append(array)
        return trees.rebuild(self.layout, seen)

    def arrays(self, raw: Any, name: str) -> dict[str, np.ndarray]:
        """Return the arrays of `raw` by their names, with structure, shapes and lengths checked."""
        found = {}
        for path, position in jax.tree.leaves_with_path(self.layout):
            leaf_name, node = name + jax.tree_util.keystr(path), raw
            try:
                for step in path:
                    node = _child(node, step)
            except (LookupError, TypeError, AttributeError):
                raise InputError(
                    f"{leaf_name} is missing: {name} must be laid out like the training inputs."
                ) from None
            found[leaf_name] = self.leaves[position].array(node, leaf_name)
        same_length({key: len(array) for key, array in found.items()})
        return found

    def store(self, raw: Any) -> Any:
        if isinstance(raw, str | os.PathLike):
            raw = array_files.read_inputs(Path(raw), by_name=isinstance(self.layout, dict))
        stored = []
        for leaf, (name, array) in zip(self.leaves, self.arrays(raw, "x").items(), strict=True):
            leaf.check(array, name)
            stored.append(np.asarray(array, leaf.dtype))
        return trees.rebuild(self.layout, stored)

    def names(self, raw: Any) -> list[str] | None:
        return None

    def to_json(self) -> dict[str, Any]:
        leaves = [trees.to_json(dataclasses.astuple(leaf)) for leaf in self.leaves]
        return {"layout": trees.to_json(self.layout), "leaves": leaves}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "ArrayFeatures":
        leaves = [Leaf(*trees.from_json(leaf)) for leaf in stored["leaves"]]
        return cls(trees.from_json(stored["layout"]), leaves)


def _child(node: Any, step: Any) -> Any:
    if isinstance(step, jax.tree_util.GetAttrKey):
        return getattr(node, step.name)
    if isinstance(step, jax.tree_util.DictKey):
        return node[step.key]
    if not isinstance(node, list | tuple):
        raise TypeError  # indexing an array would take a row for a leaf
    return node[step.idx]


def as_array(raw: Any, name: str) -> np.ndarray:
    """Return `raw` as a NumPy array, without copying one."""
    if hasattr(raw, "toarray"):
        raise InputError(f"{name} is a sparse matrix. Pass {name}.toarray().")
    if isinstance(raw, np.ma.MaskedArray) and np.ma.is_masked(raw):
        raise InputError(f"{name} has masked values. Fill them first, with {name}.filled(value).")
    try:
        return np.asarray(raw)
    except ValueError as error:
        raise InputError(f"The rows of {name} differ in shape. Pad them to one shape.") from error


def as_numbers(raw: Any, name: str) -> np.ndarray:
    """Return `raw` as a NumPy array of real numbers or booleans."""
    array = as_array(raw, name)
    if array.dtype.kind == "O":
        try:
            return array.astype(np.float64)
        except (TypeError, ValueError):
            pass
    elif array.dtype.kind in "biuf" or jnp.issubdtype(array.dtype, jnp.floating):
        return array
    raise InputError(
        f"{name} must hold real numbers, not {type(raw).__name__} of {array.dtype}. "
        "from_table reads text columns and empty cells."
    )


def same_length(lengths: dict[str, int]) -> int:
    """Return the one number of rows that all the named arrays have."""
    if len(set(lengths.values())) > 1:
        listed = ", ".join(f"{name} has {length:,}" for name, length in lengths.items())
        raise InputError(f"The arrays differ in length: {listed} rows.")
    return next(iter(lengths.values()))


def stored_dtype(source: Source) -> str:
    """Return the compact dtype, of at most 32 bits, in which to keep an array."""
    dtype = source.dtype
    if dtype.kind in "iu" and dtype.itemsize >= 4:
        return "int32"
    return dtype.name if dtype.kind in "biu" or dtype.name == "float16" else "float32"
