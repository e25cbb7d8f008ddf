"""The oracle for the fusion tests: each function, run alone at its true shapes by plain JAX."""

import os

import jax
import jax.numpy as jnp
import numpy as np

from jaxhpo import fusion

CASES = int(os.environ.get("JAXHPO_FUSION_CASES", "1"))
"""Multiplies the number of random cases."""

# These tests compile hundreds of tiny programs, and run each once.
QUICK = {"xla_backend_optimization_level": 0, "xla_llvm_disable_expensive_passes": True}


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def integers(high, *shape, low=0):
    return np.random.default_rng([high, *shape]).integers(low, high, shape).astype(np.int32)


def with_gradient(function):
    def both(*args):
        result, pull = jax.vjp(function, *args)
        return result, pull(jax.tree.map(jnp.cos, result))

    return both


def is_key(x):
    return jax.dtypes.issubdtype(x.dtype, jax.dtypes.prng_key)


def host(x):
    return np.asarray(jax.random.key_data(x) if is_key(x) else x)


def with_garbage(x, shape):
    """Pad `x` to `shape` with NaN, or with integers that are both valid and wild as indices."""
    data = host(x)
    full = (*shape, *data.shape[len(shape) :])
    if jnp.issubdtype(data.dtype, np.inexact):
        result = np.full(full, np.nan, data.dtype)
    else:
        result = np.resize(np.array([1, 0, 2**31 - 1, -7, 2]).astype(data.dtype), full)
    result[tuple(map(slice, data.shape))] = data
    return jax.random.wrap_key_data(result, impl=jax.random.key_impl(x)) if is_key(x) else result


def uneven(traces, slack):
    """Return padded sizes that are an elementwise function of the sizes, but do not add up."""
    largest = np.max([trace.sizes for trace in traces], axis=0)
    return largest + (largest * 7 + 1) % (slack + 1)


def run(function, *args):
    return jax.jit(function, compiler_options=QUICK)(*args)


def check(cases, *, unseen=(), batched=False, platform=None, slack=3, sizes=None, tolerance=2e-5):
    """Merge `cases`, each (function, *args), and compare every lane with the function alone.

    The `unseen` cases take no part in the merge, but must be accepted and be right as well.
    """
    everything = [*cases, *unseen]
    with jax.default_matmul_precision("highest"):
        traces = [fusion.trace(*case) for case in everything]
        for trace in traces:
            assert trace.key == traces[0].key, fusion.difference(traces[0], trace)
        sizes = uneven(traces, slack) if sizes is None else sizes
        merged = fusion.merge(traces[: len(cases)], sizes, platform=platform)
        lanes = []
        for trace, (_, *args) in zip(traces, everything, strict=True):
            assert merged.accepts(trace)
            pairs = zip(jax.tree.leaves(args), merged.inputs, strict=True)
            lanes.append((merged.values(trace), *(with_garbage(x, s.shape) for x, s in pairs)))
        if batched:
            stacked = jax.tree.map(lambda *xs: jnp.stack(xs), *lanes)
            axes = (None, *[0] * len(stacked))
            outputs = run(jax.vmap(merged.__call__, axes), merged.shared, *stacked)
            results = [[host(x)[lane] for x in outputs] for lane in range(len(lanes))]
        else:
            program = jax.jit(merged.__call__, compiler_options=QUICK)
            results = [program(merged.shared, *lane) for lane in lanes]
        for lane, ((function, *args), result) in enumerate(zip(everything, results, strict=True)):
            expected = jax.tree.leaves(run(function, *args))
            for index, (want, got) in enumerate(zip(expected, result, strict=True)):
                assert host(got).shape[: want.ndim] == merged.outputs[index].shape
                compare(host(got), host(want), tolerance, f"lane {lane}, output {index}")
    return merged


def compare(got, want, tolerance, where):
    assert got.dtype == want.dtype, where
    got = got[tuple(map(slice, want.shape))]
    if jnp.issubdtype(want.dtype, np.floating):
        got, want = got.astype(np.float64), want.astype(np.float64)
        scale = max(np.abs(want[np.isfinite(want)]).max(initial=0), 1)
        np.testing.assert_allclose(got, want, rtol=0, atol=tolerance * scale, err_msg=where)
    else:
        np.testing.assert_array_equal(got, want, err_msg=where)
