"""Pytrees of dicts, lists and tuples, to JSON and back."""

import collections
from typing import Any

import jax


def rebuild(layout: Any, leaves: Any) -> Any:
    """Return `layout`, a pytree whose leaves are positions, with `leaves` in those positions."""
    return jax.tree.map(lambda position: leaves[position], layout)


def to_json(tree: Any) -> Any:
    """Return a form of `tree` in which JSON loses neither the containers' nor the keys' types."""
    if isinstance(tree, dict):
        return {"dict": [[key, to_json(value)] for key, value in sorted(tree.items())]}
    if isinstance(tree, list):
        return [to_json(value) for value in tree]
    if isinstance(tree, tuple):
        values = [to_json(value) for value in tree]
        if hasattr(tree, "_fields"):
            return {"tuple": values, "name": type(tree).__name__, "fields": list(tree._fields)}
        return {"tuple": values}
    return tree


def from_json(stored: Any) -> Any:
    """Invert `to_json`. A named tuple comes back as a new class with the same name and fields."""
    if isinstance(stored, list):
        return [from_json(value) for value in stored]
    if not isinstance(stored, dict):
        return stored
    if "dict" in stored:
        return {key: from_json(value) for key, value in stored["dict"]}
    values = from_json(stored["tuple"])
    if "fields" in stored:
        return collections.namedtuple(stored["name"], stored["fields"])(*values)
    return tuple(values)
