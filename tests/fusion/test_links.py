"""Random runs of reshapes, transposes, broadcasts and sums, at sizes that are often 1."""

import collections

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from fusion_checks import CASES, check, normal, uneven

from jaxhpo import fusion


def rearrangement(seed, extra):
    def function(x):
        random = np.random.default_rng(seed)
        for _ in range(5):
            axis, move = int(random.integers(x.ndim)), random.integers(7)
            if move == 0:
                x = x.transpose(random.permutation(x.ndim))
            elif move == 1 and x.ndim > 1:
                x = x.sum(axis)
            elif move == 2:
                x = x - x.sum(axis, keepdims=True)
            elif move == 3:
                shape = (*x.shape[:axis], extra, *x.shape[axis:])
                x = jnp.broadcast_to(jnp.expand_dims(x, axis), shape)
            elif move == 4 and axis:
                x = x.reshape(*x.shape[: axis - 1], -1, *x.shape[axis + 1 :])
            elif move == 5:
                x = x.reshape(x.shape[::-1])
            else:
                x = jnp.sin(x)
        return x

    return jax.value_and_grad(lambda x: jnp.sum(function(x) ** 2) / 50), function


@pytest.mark.parametrize("seed", range(8 * CASES))
def test_every_accepted_trace_is_computed_rightly(seed):
    random, groups = np.random.default_rng(seed), collections.defaultdict(list)
    for _ in range(8):
        *shape, extra = random.choice([1, 2, 3, 4], 4).tolist()
        parts = rearrangement(seed, extra)
        case = (lambda x, parts=parts: [part(x) for part in parts], normal(*shape))
        trace = fusion.trace(*case)
        groups[trace.key].append((case, trace))
    cases, traces = zip(*max(groups.values(), key=len), strict=True)
    merged = fusion.merge(traces[:4], uneven(traces, 3))
    unseen = [case for case, t in zip(cases[4:], traces[4:], strict=True) if merged.accepts(t)]
    check(cases[:4], unseen=unseen, sizes=uneven(traces, 3), batched=seed % 2, tolerance=2e-4)


def test_links_that_truly_differ_are_chosen_by_lane():
    sums = [(lambda x, axis=axis: jnp.exp(x.sum(axis)), normal(4, 4)) for axis in (0, 1)]
    check([*sums, (sums[0][0], normal(2, 3))], batched=True)
    flags = [(lambda x: ~x, normal(3, 4) > 0), (lambda x: ~x.T, normal(1, 5) > 0)]
    check(flags)


def test_a_link_that_no_route_serves_is_refused():
    rows, columns = (fusion.trace(lambda x, a=a: x.sum(a), normal(4, 4)) for a in (0, 1))
    assert rows.identity != columns.identity
    assert not fusion.merge([rows], rows.sizes).accepts(columns)


def test_an_axis_that_broadcasts_in_one_lane_only():
    shapes = [((3, 4), (3, 4)), ((3, 4), (1, 4)), ((2, 1), (2, 5)), ((1, 1), (1, 1))]
    function = jax.value_and_grad(lambda a, b: jnp.sin(a * b).sum(), (0, 1))
    check([(function, normal(*a), normal(*b, seed=1)) for a, b in shapes])
