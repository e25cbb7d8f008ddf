"""Random bits, equal to those of the unpadded program.

With `jax_threefry_partitionable`, each element is a hash of the key and of its own row-major
position. So the padded program hashes the positions that its elements have in the true array.
"""

from typing import Any

import jax
import numpy as np
from jax import lax
from jax.extend.core import JaxprEqn
from jax.extend.random import threefry2x32_p

from jaxhpo.fusion.fingerprints import dtype_name
from jaxhpo.fusion.padded import Padded, true_positions
from jaxhpo.fusion.rules.rule import Call, Form, Rule, params_without


def _threefry_only(eqn: JaxprEqn) -> Form | None:
    # Other generators draw for a batch of keys as a whole, so padding would change their numbers.
    dtypes = [dtype_name(atom.aval.dtype) for atom in (*eqn.invars, *eqn.outvars)]
    covered = "key<fry>" in dtypes and eqn.params.get("num_streams", 1) == 1
    if covered and eqn.outvars[0].aval.size < 2**32:
        return Form(params_without(eqn, "shape"))
    return None


def _hashes(call: Call, keys: Padded, drawn: int) -> tuple[Any, Any]:
    """Return the two words for each element, of which the last `drawn` axes are drawn by a key."""
    shape, batch = call.shape, len(keys.sizes)
    data = jax.random.key_data(keys.array)
    words = [lax.broadcast_in_dim(data[..., word], shape, range(batch)) for word in (0, 1)]
    positions = true_positions(call.sizes[batch:], np.uint32)
    positions = lax.broadcast_in_dim(positions, shape, range(batch, batch + drawn))
    return threefry2x32_p.bind(*words, lax.full_like(positions, 0), positions)


def _in_place(call: Call, keys: Padded) -> bool:
    """Say whether the true elements keep their positions, as they do if only rows are added."""
    return not any(size.varies for size in call.sizes[len(keys.sizes) + 1 :])


def _bits(call: Call, keys: Padded) -> Any:
    shape = call.shape[len(keys.sizes) :]
    if _in_place(call, keys):
        return call.bind(keys.array, shape=shape)
    high, low = _hashes(call, keys, len(shape))
    dtype = np.dtype(f"uint{call.params['bit_width']}")
    if dtype == np.uint64:
        bits = (high.astype(dtype) << np.uint64(32)) | low.astype(dtype)
    else:
        bits = lax.convert_element_type(high ^ low, dtype)
    return [bits] if call.primitive.multiple_results else bits


def _split(call: Call, keys: Padded) -> Any:
    shape = call.shape[len(keys.sizes) :]
    if _in_place(call, keys):
        return call.bind(keys.array, shape=shape)
    data = jax.numpy.stack(_hashes(call, keys, len(shape)), axis=-1)
    return jax.random.wrap_key_data(data, impl="threefry2x32")


RULES = {
    "random_bits": Rule(_bits, _threefry_only, needs_partitionable=True),
    "random_split": Rule(_split, _threefry_only, needs_partitionable=True),
    "random_fold_in": Rule(describe=_threefry_only, elementwise=True),
    "random_seed": Rule(describe=_threefry_only, elementwise=True),
    "random_clone": Rule(elementwise=True),
    "random_wrap": Rule(),
    "random_unwrap": Rule(),
    "threefry2x32": Rule(elementwise=True),
}
