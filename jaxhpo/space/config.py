"""A config, and what it means for two values to be the same."""

from collections.abc import Hashable, Mapping
from typing import Any, NoReturn

import numpy as np


class _Unhashable:
    """Lets a value without a hash be part of a key."""

    def __init__(self, value: object) -> None:
        self.value = value

    def __hash__(self) -> int:
        return 0

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Unhashable) and (
            self.value is other.value or (self.value == other.value) is True
        )


def fingerprint(value: Any) -> Hashable:
    """Return a key that is equal for equal values of equal type, so 1, 1.0 and True all differ."""
    kind: object = type(value)
    if isinstance(value, float):
        return kind, value.hex()  # NaN is the same as NaN.
    if isinstance(value, tuple | list):
        return kind, tuple(map(fingerprint, value))
    if isinstance(value, set | frozenset):
        return kind, frozenset(map(fingerprint, value))
    if isinstance(value, Mapping):
        return kind, frozenset(map(fingerprint, value.items()))
    if hasattr(value, "__array__") and not isinstance(value, type):
        array = np.asarray(value)
        return kind, array.dtype.str, array.shape, array.tobytes()
    try:
        hash(value)
    except TypeError:
        return kind, _Unhashable(value)
    return kind, value


class Config(dict[str, Any]):
    """A read-only, hashable mapping from parameter names to plain Python values.

    It equals a dict with the same items. Two configs are equal only if their values also agree in
    type, so that a choice between 1 and True gives two different configs.
    """

    __slots__ = ()

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(fingerprint(self))

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Config):
            return fingerprint(self) == fingerprint(other)
        return super().__eq__(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __reduce__(self) -> tuple[type, tuple[dict[str, Any]]]:
        return Config, (dict(self),)

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        raise TypeError("A config is read-only. For a changed copy, write {**config, name: value}.")

    __setitem__ = __delitem__ = __ior__ = _refuse  # type: ignore[assignment]
    clear = pop = popitem = setdefault = update = _refuse  # type: ignore[assignment]
