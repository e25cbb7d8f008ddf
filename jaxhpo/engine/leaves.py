"""Any pytree as a flat list of plain arrays, which is all that a program carries."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ..errors import InputError
from ..fusion import fit

KEY = jax.ShapeDtypeStruct((2,), np.uint32)
"""A random key as it crosses into a program: the data of a threefry key."""


def as_key(data: Any) -> jax.Array:
    """Return the typed key for data shaped like `KEY`."""
    return jax.random.wrap_key_data(data, impl="threefry2x32")


def _is_key(leaf: Any) -> bool:
    return isinstance(leaf, jax.Array) and jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def flatten(tree: Any) -> list[Any]:
    """Return the leaves of `tree` as arrays, with each typed key as its data."""
    return [
        jax.random.key_data(leaf) if _is_key(leaf) else jnp.asarray(leaf)
        for leaf in jax.tree.leaves(tree)
    ]


@dataclass(frozen=True)
class Layout:
    """How to put a flattened tree together again, and the true shapes of its leaves."""

    treedef: Any
    key_types: tuple[Any, ...]
    shapes: tuple[jax.ShapeDtypeStruct, ...]

    @classmethod
    def of(cls, tree: Any) -> "Layout":
        """Return the layout of `tree`."""
        leaves, treedef = jax.tree.flatten(tree)
        key_types = tuple(jax.random.key_impl(leaf) if _is_key(leaf) else None for leaf in leaves)
        shapes = tuple(jax.ShapeDtypeStruct(leaf.shape, leaf.dtype) for leaf in flatten(leaves))
        return cls(treedef, key_types, shapes)

    @property
    def elements(self) -> int:
        """The number of scalars in the leaves."""
        return sum(math.prod(leaf.shape) for leaf in self.shapes)

    def flatten_alike(self, tree: Any, maker: str, name: str) -> list[Any]:
        """Return the leaves of the `tree` from `maker`, or raise if it has another layout."""
        if jax.tree.structure(tree) != self.treedef:
            raise InputError(
                f"{maker} must return a {name} like the one from init, {self.treedef}, "
                f"not {jax.tree.structure(tree)}."
            )
        paths, leaves = [path for path, _ in jax.tree.leaves_with_path(tree)], flatten(tree)
        for path, new, old in zip(paths, leaves, self.shapes, strict=True):
            check_unchanged(maker, f"{name}{jax.tree_util.keystr(path)}", old, new)
        return leaves

    def join(self, flat: Sequence[Any]) -> Any:
        """Return the tree with these leaves."""
        return self.treedef.unflatten(
            leaf if impl is None else jax.random.wrap_key_data(leaf, impl=impl)
            for leaf, impl in zip(flat, self.key_types, strict=True)
        )


def check_unchanged(maker: str, name: str, old: Any, new: Any) -> None:
    """Raise if a step gave a leaf another shape or type, which a loop cannot carry."""
    if (new.shape, new.dtype) != (old.shape, old.dtype):
        raise InputError(
            f"{maker} turns {name} from {old.dtype}{list(old.shape)} into "
            f"{new.dtype}{list(new.shape)}. Its shape and type must stay the same."
        )


def unpadded(leaves: Sequence[Any], shapes: Sequence[jax.ShapeDtypeStruct]) -> list[jax.Array]:
    """Return the first of a state's leaves, cut to these true shapes."""
    pairs = zip(leaves, shapes, strict=False)
    return jax.device_put([fit(np.asarray(leaf), true.shape) for leaf, true in pairs])
