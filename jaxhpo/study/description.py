"""What a study is, as JSON from which its space and configs come back exactly."""

import json
import math
from dataclasses import dataclass
from typing import Any, Self

from ..space import Choice, Float, Int, Ordinal, Parameter, Space

_KINDS: dict[str, Any] = {kind.__name__: kind for kind in (Float, Int, Ordinal, Choice)}
_COLLECTIONS: dict[str, Any] = {kind.__name__: kind for kind in (tuple, list, set, frozenset)}


@dataclass(frozen=True)
class Placeholder:
    """Stands for a value that could not be stored, such as a function, in a loaded study.

    Attributes:
        name: What the value was called.
        position: Its index among the parameter's values.
    """

    name: str
    position: int

    def __repr__(self) -> str:
        return self.name


@dataclass(frozen=True)
class Description:
    """The facts about a study that a result reports."""

    space: Space
    direction: str
    metric: str
    algorithm: str
    budget: int
    population: int
    seed: int
    scheduler: str | None = None

    def text(self) -> str:
        return json.dumps({**vars(self), "space": _encode_space(self.space)})

    @classmethod
    def parse(cls, text: str) -> Self:
        facts = json.loads(text)
        return cls(**{**facts, "space": _decode_space(facts["space"])})


def name_of(value: Any) -> str:
    """Return a short name for any value, with no address in it."""
    if isinstance(name := getattr(value, "__name__", None), str):
        return name
    text = " ".join(repr(value).split())
    return text if len(text) <= 80 and " at 0x" not in text else type(value).__name__


def definitions(space: Space) -> dict[str, dict[str, Any]]:
    """Return each parameter's kind and arguments. `when` maps parents to codes."""
    names = list(space.parameters)
    found: dict[str, dict[str, Any]] = {}
    for name, parameter in space.parameters.items():
        kind = next(k for k, cls in _KINDS.items() if isinstance(parameter, cls))
        arguments = ["low", "high", "log", "step"] if kind in ("Float", "Int") else ["values"]
        found[name] = {"kind": kind, **{a: getattr(parameter, a) for a in arguments}, "when": {}}
    for child, parent, codes in space.conditions:
        found[names[child]]["when"][names[parent]] = codes.tolist()
    return found


def _encode_space(space: Space) -> dict[str, Any]:
    found = definitions(space)
    for entry in found.values():
        if "values" in entry:
            entry["values"] = [_encode(value) for value in entry["values"]]
        else:
            entry["log"] = bool(entry["log"])
    return found


def _decode_space(entries: dict[str, Any]) -> Space:
    def parameter(entry: dict[str, Any], when: dict[str, Any]) -> Parameter:
        arguments = {k: v for k, v in entry.items() if k not in ("kind", "when")}
        if "values" in arguments:
            arguments["values"] = [_decode(v, index) for index, v in enumerate(entry["values"])]
        return _KINDS[entry["kind"]](**arguments, when=when)

    def wanted(parent: str, codes: list[float]) -> Any:
        values = [bare[parent].value(code) for code in codes]
        return values[0] if len(values) == 1 else values

    bare = {name: parameter(entry, {}) for name, entry in entries.items()}
    return Space(
        {
            name: parameter(entry, {p: wanted(p, codes) for p, codes in entry["when"].items()})
            for name, entry in entries.items()
        }
    )


def _encode(value: Any) -> Any:
    """Return JSON's own values as they are, and any other as {its type: its content}."""
    kind = type(value)  # Exactly, since an enum may also be an int or a string.
    if kind is int and abs(value) > 2**53:
        return {"int": hex(value)}
    if kind is float and not math.isfinite(value):
        return {"float": repr(value)}
    if value is None or kind in (bool, int, float, str):
        return value
    if kind is complex:
        return {"complex": repr(value)}
    if kind is bytes:
        return {"bytes": value.hex()}
    if kind is dict:
        return {"dict": [[_encode(key), _encode(item)] for key, item in value.items()]}
    if kind in _COLLECTIONS.values():
        return {kind.__name__: [_encode(item) for item in value]}
    return {"name": name_of(value)}


def _decode(stored: Any, position: int) -> Any:
    if not isinstance(stored, dict):
        return stored
    [(kind, content)] = stored.items()
    match kind:
        case "int":
            return int(content, 16)
        case "float":
            return float(content)
        case "complex":
            return complex(content)
        case "bytes":
            return bytes.fromhex(content)
        case "dict":
            return {_decode(key, position): _decode(item, position) for key, item in content}
        case "name":
            return Placeholder(content, position)
    return _COLLECTIONS[kind](_decode(item, position) for item in content)
