"""Which parameters a function reads, and a cache keyed by just those."""

import gc
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Generic, TypeVar

from ..errors import suggestion

T = TypeVar("T")

_ABSENT = object()
_KEPT = 256
"""Entries in a cache: enough for a round's repeats, few enough that memory levels off."""


class Recorder(Mapping[str, Any]):
    """A config that notes the names asked of it, the absent ones too."""

    def __init__(self, config: Mapping[str, Any]) -> None:
        self._config = config
        self.names: set[str] = set()
        self.listed = False

    def __getitem__(self, name: str) -> Any:
        self.names.add(name)
        if name not in self._config:
            raise KeyError(f"The config has no {name!r}.{suggestion(name, self._config)}")
        return self._config[name]

    def __contains__(self, name: object) -> bool:
        self.names.add(str(name))
        return name in self._config

    def get(self, name: str, default: Any = None) -> Any:
        self.names.add(name)
        return self._config.get(name, default)

    def __iter__(self) -> Iterator[str]:
        self.listed = True
        return iter(self._config)

    def __len__(self) -> int:
        self.listed = True
        return len(self._config)

    def __hash__(self) -> int:
        # By identity, or a cache in the user's code could answer without a read being noted.
        return id(self)

    def __deepcopy__(self, _: Any) -> "Recorder":
        return self  # Nothing can change it, and a copy's reads would go unnoticed.

    def __copy__(self) -> "Recorder":
        return self

    def __repr__(self) -> str:
        return repr(dict(self))


def token(value: Any) -> Any:
    """Return a key that tells apart even the values that compare equal, like 1, 1.0 and True.

    Other objects go by identity, as two that compare equal may still trace differently.
    """
    if value is None or isinstance(value, int | float | complex | str | bytes):
        return type(value), repr(value)
    if isinstance(value, tuple | list):
        return type(value), tuple(map(token, value))
    if isinstance(value, dict):
        return type(value), token(list(value.items()))
    return id(value)


@contextmanager
def _no_collections() -> Iterator[None]:
    """Tracing makes so many short-lived objects that Python would scan the whole heap for them."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


class ReadCache(Generic[T]):
    """Results of `make(config, *arguments)`, shared by configs that agree on all that it read."""

    def __init__(self, make: Callable[..., T]) -> None:
        self._make = make
        self._patterns: dict[tuple[tuple[str, ...], bool], None] = {}
        self._entries: OrderedDict[Hashable, tuple[T, Recorder]] = OrderedDict()

    def clear(self) -> None:
        """Forget all results."""
        self._patterns, self._entries = {}, OrderedDict()

    def __call__(self, config: Mapping[str, Any], *arguments: Hashable) -> T:
        def key(names: tuple[str, ...], listed: bool) -> Hashable:
            values = tuple(token(plain.get(name, _ABSENT)) for name in names)
            return names, values, tuple(plain) if listed else None, arguments

        plain = config._config if isinstance(config, Recorder) else config
        keys = (key(*pattern) for pattern in self._patterns)
        found = next((k for k in keys if k in self._entries), None)
        if found is None:
            # The entry holds the recorder and so the config, which keeps the ids in its key unique.
            recorder = Recorder(plain)
            with _no_collections():
                result = self._make(recorder, *arguments)
            pattern = tuple(sorted(recorder.names)), recorder.listed
            self._patterns[pattern] = None
            found = key(*pattern)
            self._entries[found] = result, recorder
            if len(self._entries) > _KEPT:
                self._entries.popitem(last=False)
        self._entries.move_to_end(found)
        result, recorder = self._entries[found]
        if isinstance(config, Recorder):
            config.names |= recorder.names
        return result
