"""Random bits, equal to those of the unpadded program.

With `jax_threefry_partitionable`, each element is a hash of the key and of its own row-major
position. So the padded program hashes the positions that its elements have in the true array.
"""

from typing import Any

import jax
import numpy as np
from jax import lax
from jax.extend.core import JaxprEqn

from jaxhpo.fusion.fingerprints import dtype_name
from jaxhpo.fusion.lowering.barriers import stored
from jaxhpo.fusion.padded import Padded, true_positions
from jaxhpo.fusion.rules.rule import Call, Form, Rule, params_without, types

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_PARITY = np.uint32(0x1BD11BDA)


@jax.jit
def _threefry(first: Any, second: Any, count: Any) -> tuple[Any, Any]:
    """Threefry-2x32 with 20 rounds (Salmon et al., 2011), of the counter (0, `count`).

    JAX's own is a loop on a CPU. Unrolled, it is one kernel, which compiles and runs faster.
    """
    schedule = (first, second, first ^ second ^ _PARITY)
    a, b = first, count + second
    for block in range(1, 6):
        for bits in _ROTATIONS[(block - 1) % 2]:
            a = a + b
            b = a ^ ((b << np.uint32(bits)) | (b >> np.uint32(32 - bits)))
        a = a + schedule[block % 3]
        b = b + (schedule[(block + 1) % 3] + np.uint32(block))
    return a, b


def _threefry_only(eqn: JaxprEqn) -> Form | None:
    # Other generators draw for a batch of keys as a whole, so padding would change their numbers.
    dtypes = [dtype_name(aval.dtype) for aval in types(eqn)]
    covered = "key<fry>" in dtypes and eqn.params.get("num_streams", 1) == 1
    if covered and types(eqn)[-1].size < 2**32:
        return Form(params_without(eqn, "shape"))
    return None


def _hashes(keys: Padded, counts: Any) -> tuple[Any, Any]:
    """Hash each of the `counts` with the key that its leading axes belong to."""
    data, axes = jax.random.key_data(keys.array), range(len(keys.sizes))
    words = [lax.index_in_dim(data, word, -1, keepdims=False) for word in (0, 1)]
    if axes:
        words = [lax.broadcast_in_dim(word, counts.shape, axes) for word in words]
    return _threefry(*words, counts)


def _positions(call: Call, keys: Padded) -> Any:
    batch = len(keys.sizes)
    return lax.broadcast(true_positions(call.sizes[batch:], np.uint32), call.shape[:batch])


def _bits(call: Call, keys: Padded) -> Any:
    high, low = _hashes(keys, _positions(call, keys))
    dtype = np.dtype(f"uint{call.params['bit_width']}")
    if dtype == np.uint64:
        bits = (high.astype(dtype) << np.uint64(32)) | low.astype(dtype)
    else:
        bits = lax.convert_element_type(high ^ low, dtype)
    bits = stored(bits, call.platform)
    return [bits] if call.primitive.multiple_results else bits


def _new_keys(call: Call, keys: Padded, counts: Any) -> Any:
    # Both words come from one kernel if each is picked from a hash of its own.
    shape = (*counts.shape, 2)
    words = _hashes(keys, lax.broadcast_in_dim(counts, shape, range(counts.ndim)))
    data = lax.select_n(lax.broadcasted_iota(np.int32, shape, counts.ndim), *words)
    return jax.random.wrap_key_data(stored(data, call.platform), impl="threefry2x32")


def _split(call: Call, keys: Padded) -> Any:
    return _new_keys(call, keys, _positions(call, keys))


def _fold_in(call: Call, keys: Padded, data: Padded) -> Any:
    return _new_keys(call, keys, lax.convert_element_type(data.array, np.uint32))


RULES = {
    "random_bits": Rule(_bits, _threefry_only, needs_partitionable=True),
    "random_split": Rule(_split, _threefry_only, needs_partitionable=True),
    "random_fold_in": Rule(_fold_in, _threefry_only, elementwise=True),
    "random_seed": Rule(describe=_threefry_only, elementwise=True),
    "random_clone": Rule(elementwise=True),
    "random_wrap": Rule(),
    "random_unwrap": Rule(),
    "threefry2x32": Rule(elementwise=True),
}
