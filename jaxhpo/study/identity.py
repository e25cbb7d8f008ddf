"""What a study was made with, so that a resumed one never mixes in trials of something else."""

import json
import warnings
from collections.abc import Mapping
from typing import Any, Self

from ..errors import InputError
from .digests import Digest, digest


class Identity:
    """A digest of each of a study's settings, by name."""

    def __init__(self, entries: Mapping[str, Digest]) -> None:
        self._entries = dict(entries)

    @classmethod
    def of(cls, settings: Mapping[str, Any], shown: Mapping[str, str]) -> Self:
        """Digest `settings`. `shown` has the words for those that do not print well.

        A setting of None is left out, so that a later version can add settings.
        """
        entries = {name: digest(value) for name, value in settings.items() if value is not None}
        return cls(entries | {name: entries[name]._replace(shown=shown[name]) for name in shown})

    def text(self) -> str:
        return json.dumps(self._entries)

    @classmethod
    def parse(cls, text: str | bytes) -> Self:
        return cls({name: Digest(*entry) for name, entry in json.loads(text).items()})

    def require(self, earlier: Self, problem: str, advice: str) -> Self:
        """Raise, naming each change, unless this is `earlier`. Return the two in one."""
        changes, merged, loose = [], {}, []
        for name in {**earlier._entries, **self._entries}:
            old, new = earlier._entries.get(name), self._entries.get(name)
            if old is None or new is None:
                changes.append(_change(name, old and old.shown, new and new.shown))
            elif _differ(old.hashes, new.hashes):
                changes.append(_change(name, old.shown, new.shown) + _culprits(old, new))
            else:
                parts = {n: old.parts.get(n, {}) | own for n, own in new.parts.items()}
                merged[name] = new._replace(hashes=old.hashes | new.hashes, parts=parts)
                if new.code and len(old.hashes.keys() & new.hashes.keys()) == 1:
                    loose.append(name)
        if changes:
            lines = [f"{problem}:", *(f"  {change}" for change in changes), advice]
            raise InputError("\n".join(lines).rstrip())
        if loose:
            warnings.warn(
                f"This is another version of Python, so the code of the {', '.join(loose)} was "
                "compared only by its names, constants and operators.",
                stacklevel=2,
            )
        return type(self)(merged)


def _differ(old: Mapping[str, str], new: Mapping[str, str]) -> bool:
    return any(old[scope] != new[scope] for scope in old.keys() & new.keys())


def _change(name: str, old: str | None, new: str | None) -> str:
    if old == new:
        return f"the {name} has changed"
    return f"the {name} was {old or 'not set'}, and is now {new or 'not set'}"


def _culprits(old: Digest, new: Digest) -> str:
    """Return the names of the helpers and constants that differ."""
    names = [name for name, own in new.parts.items() if _differ(old.parts.get(name, {}), own)]
    return f" (look at {', '.join(names[:8])})" if names else ""
