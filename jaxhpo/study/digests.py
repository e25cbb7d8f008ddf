"""A digest of any setting: plain values, data, and the user's code with all that it refers to.

It must be the same in every process, and after an upgrade. So there is one hash for each scope in
which hashes can be compared: everywhere, within one version of Python (bytecode), and within the
same versions of the libraries (what their objects and closures hold).
"""

import collections
import contextlib
import dataclasses
import enum
import functools
import hashlib
import importlib
import importlib.util
import numbers
import platform
import sys
import sysconfig
from collections.abc import Iterable, Mapping
from pathlib import Path, PurePath
from types import FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import jax
import numpy as np

from . import bytecode
from .description import name_of

_FRAMEWORKS = {"jaxhpo", "jax", "jaxlib", "flax", "optax", "chex", "numpy", "scipy", "sklearn"}
_TRANSPARENT = {"flax", "optax", "sklearn", "jax", "types", "argparse"}
"""Packages whose objects hold settings in their public attributes, and no passing state."""
_MUTATORS = {"append", "appendleft", "extend", "insert", "add", "update", "setdefault", "pop"}
_EVERYWHERE, _PYTHON, _LIBRARIES = range(3)


class Digest(NamedTuple):
    """A setting's hashes, by scope.

    Attributes:
        shown: The value in a few words.
        parts: The hashes of the helpers and constants that it refers to, by name.
        code: Whether any of the user's code is in it.
    """

    shown: str
    hashes: dict[str, str]
    parts: dict[str, dict[str, str]]
    code: bool


def digest(value: Any) -> Digest:
    """Return the digest of `value`."""
    hashes, data = {}, dict[int, tuple[Any, str]]()
    parts: dict[str, dict[str, str]] = collections.defaultdict(dict)
    for level in (_EVERYWHERE, _PYTHON, _LIBRARIES):
        walk = _Walk(level, data)
        text = walk.describe(value)
        python = [f"python {platform.python_version()}"] if level else []
        scope = ", ".join([*python, *sorted(walk.libraries)])
        hashes[scope] = _hash(text)
        for name, texts in walk.parts.items():
            parts[name][scope] = _hash(repr(sorted(texts)))
    return Digest(_shown(value), hashes, dict(parts), walk.code)


def _shown(value: Any) -> str:
    if isinstance(value, functools.partial):
        options = [
            *map(_shown, value.args),
            *(f"{k}={_shown(v)}" for k, v in value.keywords.items()),
        ]
        return f"{_shown(value.func)}({', '.join(options)})"
    return name_of(value)


def _hash(content: str | np.ndarray) -> str:
    data = content.encode(errors="surrogatepass") if isinstance(content, str) else content.data
    return hashlib.sha256(data).hexdigest()[:32]


def _home(value: Any) -> tuple[str, str | None]:
    """Return the package and the file that a function, class or module comes from."""
    if isinstance(value, FunctionType):
        space = value.__globals__  # Unlike __module__, a decorator does not replace these.
    elif isinstance(value, ModuleType):
        space = vars(value)
    else:
        module = sys.modules.get(value.__module__)
        space = {"__name__": value.__module__} if module is None else vars(module)
    return str(space.get("__name__")).partition(".")[0], space.get("__file__")


def _installed(file: str | None) -> bool:
    return file is not None and not {"site-packages", "dist-packages"}.isdisjoint(Path(file).parts)


class _Walk:
    """One pass over a value, for one scope.

    Args:
        data: The hashes of large values, which the passes share.
    """

    def __init__(self, level: int, data: dict[int, tuple[Any, str]]) -> None:
        self._level, self._data = level, data
        self._seen: dict[int, tuple[Any, str]] = {}
        self._own_package: str | None = None
        self.libraries: set[str] = set()
        self.parts: dict[str, set[str]] = collections.defaultdict(set)
        self.code = False

    def describe(self, value: Any) -> str:
        """Return a short text that changes when the meaning of `value` does."""
        if isinstance(value, enum.Enum):
            return f"{value.name}={self.describe(value.value)}"
        if isinstance(value, np.generic):
            value = value.item()
        if isinstance(value, numbers.Number | str | bytes | range | slice | None | np.dtype):
            return hex(value) if type(value) is int else repr(value)
        if id(value) not in self._seen:
            # Holding the value keeps its id from being reused.
            self._seen[id(value)] = value, "cycle"
            self._seen[id(value)] = value, _hash(self._compound(value))
        return self._seen[id(value)][1]

    def _all(self, values: Iterable[Any]) -> str:
        return f"[{','.join(map(self.describe, values))}]"

    def _named(self, values: Mapping[Any, Any]) -> str:
        return str(sorted(f"{self.describe(k)}:{self.describe(v)}" for k, v in values.items()))

    def _compound(self, value: Any) -> str:
        kind = type(value)
        if isinstance(value, FunctionType | type | ModuleType):
            if not self._is_users(value):
                return self._library_code(value)
            if isinstance(value, ModuleType):
                return self._module(value, [name for name in vars(value) if name[0] != "_"])
            return self._class(value) if isinstance(value, type) else self._function(value)
        if isinstance(value, MethodType):
            return self._all([value.__func__, value.__self__])
        if isinstance(value, functools.partial | functools.partialmethod):
            return self._all([value.func, value.args, value.keywords])
        if isinstance(value, PurePath):
            return value.name  # A project may be moved as a whole.
        if (data := self._data_hash(value)) is not None:
            return data
        own = self.describe(kind) if self._is_users(kind, claim=callable(value)) else ""
        if isinstance(value, Mapping):
            return own + self._named(value)
        if isinstance(value, set | frozenset):
            return own + self._named(dict.fromkeys(value))
        if isinstance(value, tuple | list | collections.deque):
            return own + self._all(value)
        return own + self._named(self._attributes(value)) if own else self._library_object(value)

    def _data_hash(self, value: Any) -> str | None:
        if id(value) not in self._data:
            package = _home(type(value))[0]
            if package == "jaxhpo" and hasattr(value, "digest"):
                text = value.digest()
            elif package == "pandas" and hasattr(value, "to_numpy"):
                text = _hash(sys.modules["pandas"].util.hash_pandas_object(value).to_numpy())
            elif isinstance(value, np.ndarray | jax.Array):
                is_key = jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key)
                array = np.asarray(jax.random.key_data(value) if is_key else value)
                if array.dtype.hasobject:
                    return self.describe(array.tolist())
                text = f"{array.dtype}{array.shape}{_hash(array.ravel().view(np.uint8))}"
            else:
                return None
            self._data[id(value)] = value, text
        return self._data[id(value)][1]

    def _is_users(self, value: Any, *, claim: bool = True) -> bool:
        """Return whether a function, class or module is the user's, and not a library's."""
        package, file = _home(value)
        if package in _FRAMEWORKS:
            return False
        if not _installed(file):
            standard = file is None or file.startswith(sysconfig.get_path("stdlib"))
            return not (standard and package in sys.stdlib_module_names)
        # The user's code may itself be installed: it is the package that the setting comes from.
        if claim and not self.code and self._own_package is None:
            self._own_package = package
        return package == self._own_package

    def _function(self, function: FunctionType) -> str:
        self.code, code = True, function.__code__
        read, assigned = bytecode.references(code)
        outer = collections.ChainMap(_closure(function), function.__globals__)
        found = [(path, *self._resolve(outer, path)) for path in read if path[0] in outer]
        # A counter, a log or a cache that the function keeps is no part of what it computes.
        assigned += [
            used
            for path, used, value in found
            if isinstance(value, list | dict | set | collections.deque)
            and not _MUTATORS.isdisjoint(path[len(used) :][:1])
        ]
        referred = {
            _spelled(used): value
            for _, used, value in found
            if not any(used[: len(a)] == a[: len(used)] for a in assigned)
        }
        texts = [(bytecode.exact if self._level else bytecode.loose)(code, self.describe)]
        texts += [self._all([function.__defaults__, function.__kwdefaults__])]
        texts += [self._part(name, referred[name]) for name in sorted(referred)]
        for name in bytecode.imports(code):
            if module := self._imported(name, function.__globals__.get("__package__")):
                texts.append(self._module(module, bytecode.names(code)))
        return " ".join(texts)

    def _resolve(self, outer: Mapping[str, Any], path: bytecode.Path) -> tuple[bytecode.Path, Any]:
        """Follow a path while it only selects, so that args.width is apart from args.budget."""
        value, length = outer[path[0]], 1
        for step in path[1:]:
            home = value if isinstance(value, ModuleType) else type(value)
            if isinstance(step, bytecode.Key):
                members, name = value if isinstance(value, dict) else {}, step.value
            elif self._is_users(home) or home.__name__.endswith("Namespace"):
                members, name = getattr(value, "__dict__", {}), step
            else:
                break
            if name not in members:
                break
            value, length = members[name], length + 1
        return path[:length], value

    def _part(self, name: str, value: Any) -> str:
        self.parts[name].add(text := self.describe(value))
        return f"{name}={text}"

    def _imported(self, name: str, package: str | None) -> ModuleType | None:
        """Return a module of the user's that a function would import when called."""
        with contextlib.suppress(ImportError, ValueError, TypeError):
            name = importlib.util.resolve_name(name, package)
            if spec := importlib.util.find_spec(name.partition(".")[0]):
                stub = ModuleType(spec.name)
                stub.__file__ = spec.origin if spec.has_location else None
                if self._is_users(stub):
                    return importlib.import_module(name)
        return None

    def _module(self, module: ModuleType, names: Iterable[str]) -> str:
        members = vars(module)
        return " ".join(self._part(name, members[name]) for name in sorted(members.keys() & names))

    def _class(self, cls: type) -> str:
        self.code, named = True, self._names_in(cls)
        members = {
            name: member
            for name, member in vars(cls).items()
            if self._code_of(member)
            # Flax and dataclasses add members of their own, which change between versions.
            or (name in named and name[:2] != "__" and member is not None)
            or (name[0] != "_" and isinstance(member, numbers.Number | str | tuple | list | dict))
        }
        if dataclasses.is_dataclass(cls):
            fields = [f for f in dataclasses.fields(cls) if f.name not in ("parent", "name")]
            members["fields"] = [(f.name, f.default, f.default_factory) for f in fields]
        members["fields of a tuple"] = [
            getattr(cls, a, None) for a in ("_fields", "_field_defaults")
        ]
        return self._all(cls.__bases__) + self._named(members)

    def _code_of(self, member: Any) -> FunctionType | None:
        """Return the function that the user wrote for a class member, under any wrappers."""
        while not (isinstance(member, FunctionType) and self._is_users(member, claim=False)):
            if isinstance(member, type) or (member := _unwrapped(member)) is None:
                return None
        # Dataclasses and named tuples write these from templates.
        generated = "__create_fn__" in member.__code__.co_qualname
        return None if generated or _home(member)[0].startswith("namedtuple_") else member

    def _names_in(self, cls: type) -> set[str]:
        classes = [base for base in cls.__mro__ if self._is_users(base, claim=False)]
        functions = (self._code_of(member) for base in classes for member in vars(base).values())
        return {name for f in functions if f is not None for name in bytecode.names(f.__code__)}

    def _attributes(self, value: Any) -> dict[str, Any]:
        """Return what an object of the user's holds, without what its base classes keep private."""
        kind, named = type(value), self._names_in(type(value))
        slots = [name for base in kind.__mro__ for name in vars(base).get("__slots__", ())]
        held = {name: getattr(value, name, None) for name in slots} | getattr(value, "__dict__", {})
        return {
            name: item
            for name, item in held.items()
            if (name[0] != "_" or (name in named and name[:2] != "__"))
            and item is not None
            and not isinstance(getattr(kind, name, None), functools.cached_property)
        }

    def _look_inside(self, value: Any) -> bool:
        """Return whether this scope covers a library's internals, and if so note its version."""
        if self._level == _LIBRARIES:
            package = _home(value)[0]
            self.libraries.add(f"{package} {getattr(sys.modules.get(package), '__version__', '')}")
        return self._level == _LIBRARIES

    def _library_code(self, value: FunctionType | type | ModuleType) -> str:
        if isinstance(value, FunctionType):
            if hasattr(value, "__wrapped__"):
                return self._library_object(value)
            # Such as an optax schedule, or an initialiser.
            if value.__closure__ and self._look_inside(value):
                return value.__qualname__ + self._named(_closure(value))
        return value.__name__.rpartition(".")[2]

    def _library_object(self, value: Any) -> str:
        kind, held = type(value), getattr(value, "__dict__", {})
        public = {name: item for name, item in held.items() if name[0] != "_"}
        if inner := self._code_of(value):  # Such as jax.jit(f), or f with a custom gradient.
            rules = {name: item for name, item in public.items() if self._code_of(item)}
            return self.describe(inner) + self._named(rules)
        if callable(value) and isinstance(name := getattr(value, "__name__", None), str):
            return name
        package = _home(kind)[0]
        if package == "jaxhpo" and dataclasses.is_dataclass(value):
            # Only what was set, so that a later version can add options.
            fields = {
                f.name: (getattr(value, f.name), f.default) for f in dataclasses.fields(value)
            }
            return kind.__name__ + self._named({n: v for n, (v, d) in fields.items() if v != d})
        leaves = jax.tree.leaves(value)
        is_tree = not (len(leaves) == 1 and leaves[0] is value)
        if (is_tree or package in _TRANSPARENT) and self._look_inside(kind):
            settings = self._named(public) if package in _TRANSPARENT else ""
            return kind.__name__ + settings + self._all(leaves if is_tree else ())
        return kind.__name__


def _unwrapped(wrapper: Any) -> Any:
    """Return what a decorator, a property or one of Linen's descriptors wraps, or None."""
    if isinstance(wrapper, staticmethod | classmethod | property):
        return wrapper.fget if isinstance(wrapper, property) else wrapper.__func__
    held = getattr(wrapper, "__dict__", {})
    return next((held[name] for name in ("__wrapped__", "wrapped", "func") if name in held), None)


def _closure(function: FunctionType) -> dict[str, Any]:
    found = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # The variable has no value yet.
            found[name] = cell.cell_contents
    return found


def _spelled(path: bytecode.Path) -> str:
    steps = (f"[{s.value!r}]" if isinstance(s, bytecode.Key) else f".{s}" for s in path[1:])
    return path[0] + "".join(steps)
