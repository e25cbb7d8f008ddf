"""Digests of constants, and spellings of params that never make different things look equal."""

import enum
import hashlib
import uuid
import weakref
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import jax
import numpy as np
from jax.extend import core

from jaxhpo.fusion.padded import is_key

_PLAIN = frozenset({type(None), bool, int, float, complex, str, bytes})


def digest(*parts: Any) -> bytes:
    """Return 16 bytes that identify a sequence of contiguous buffers."""
    state = hashlib.sha256()
    for part in parts:
        state.update(memoryview(part).nbytes.to_bytes(8, "little"))
        state.update(part)
    return state.digest()[:16]


@lru_cache(maxsize=1024, typed=True)
def _token(value: Hashable) -> str:
    """Name an object by its own equality, as JAX's caches do. A name is never given twice."""
    return uuid.uuid4().hex


def spell(value: Any, spell_jaxpr: Callable[[Any], str]) -> str:
    """Return a text that is the same for two params only if they mean the same."""
    if type(value) in _PLAIN:
        return repr(value)
    if isinstance(value, tuple | list):
        return f"({','.join([spell(item, spell_jaxpr) for item in value])})"
    if isinstance(value, np.integer):
        return str(value)
    if isinstance(value, np.dtype | np.generic | enum.Enum):
        return repr(value)
    if isinstance(value, core.Jaxpr | core.ClosedJaxpr):
        return spell_jaxpr(value)
    if isinstance(value, core.Primitive):
        return primitive_name(value)
    try:
        return _token(value)
    except TypeError:
        return uuid.uuid4().hex


_PRIMITIVES = {
    value.name: value
    for module in (core.primitives, jax.lax)
    for value in vars(module).values()
    if isinstance(value, core.Primitive)
}


def primitive_name(primitive: core.Primitive) -> str:
    """Return the name of a primitive, marked if another primitive already has it."""
    if _PRIMITIVES.setdefault(primitive.name, primitive) is primitive:
        return primitive.name
    return f"{primitive.name}#{_token(primitive)}"


@lru_cache(maxsize=256)
def dtype_name(dtype: Any) -> str:
    """Return a dtype's name, which NumPy is slow to make."""
    return str(dtype)


@dataclass(frozen=True, eq=False)
class Constant:
    """An array that a traced function closed over. Equal arrays are held once."""

    value: Any
    digest: bytes


_constants: weakref.WeakValueDictionary[bytes, Constant] = weakref.WeakValueDictionary()
# A JAX array cannot change, so it is read once. Its constant keeps it, and so its id, alive.
_device_constants: weakref.WeakValueDictionary[int, Constant] = weakref.WeakValueDictionary()


def constant(value: Any, dtype: Any) -> Constant:
    """Return the constant with this content."""
    if isinstance(value, jax.Array):
        if (known := _device_constants.get(id(value))) is None:
            known = Constant(value, _content(host_data(value), dtype))
            _device_constants[id(value)] = known
        return _constants.setdefault(known.digest, known)
    array = np.asarray(value, dtype)
    content = _content(array, dtype)
    # The copy protects the trace from later writes to the user's array.
    return _constants.get(content) or _constants.setdefault(
        content, Constant(array.copy(), content)
    )


def host_data(value: Any) -> np.ndarray:
    """Return an array, or the raw data of random keys, in NumPy."""
    return np.asarray(jax.random.key_data(value) if is_key(value.dtype) else value)


def _content(array: np.ndarray, dtype: Any) -> bytes:
    data = np.ravel(array).view(np.uint8) if array.nbytes else b""
    return digest(f"{dtype_name(dtype)}{array.shape}".encode(), data)
