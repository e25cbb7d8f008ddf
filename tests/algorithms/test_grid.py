import itertools

import numpy as np
import pytest
from rule_runs import loop, scan

from jaxhpo.algorithms import grid, resolve
from jaxhpo.errors import InputError
from jaxhpo.space import Choice, Float, Int, Space

CONDITIONAL = Space(
    momentum=Float(0, 0.9, step=0.1, when={"optimizer": "sgd"}),
    optimizer=Choice(["sgd", "adam", "rmsprop"]),
    width=Int(1, 7, log=True),
)


def flat(positions):
    return positions[:, 0] * 0


def visited(space, positions):
    return space.configs(space.decode(positions.reshape(-1, space.dimensions)))


def test_a_whole_grid_goes_in_order_and_needs_no_budget():
    space = Space(a=Int(1, 3), b=Choice(["x", "y"]))
    rule, budget = resolve("grid", space)
    assert (budget, rule.population, rule.points) == (6, 6, 6)
    expected = [{"a": a, "b": b} for a, b in itertools.product([1, 2, 3], "xy")]
    assert visited(space, loop(rule, flat, 1)[0]) == expected


@pytest.mark.parametrize("budget", [20, None])
def test_every_config_comes_once_also_when_the_budget_is_extended(budget):
    early, _, state = loop(grid(CONDITIONAL, population=4, budget=budget), flat, 5)
    late, _, _ = loop(grid(CONDITIONAL, population=4, budget=1000), flat, 16, state=state)
    assert len(set(visited(CONDITIONAL, np.concatenate([early, late])))) == (10 + 2) * 7


def test_part_of_a_huge_grid_is_a_fair_sample_without_repeats():
    space = Space({f"x{axis}": Int(0, 9999) for axis in range(3)})
    rule = grid(space, population=1000, budget=5000)
    codes = space.decode(loop(rule, flat, 5)[0].reshape(-1, 3))
    assert len(np.unique(codes, axis=0)) == 5000
    for column in codes.T.astype(int):
        assert np.bincount(column // 1000).min() > 400
        assert np.bincount(column % 10).min() > 400


def test_the_numbers_of_points_may_pass_32_bits():
    space = Space(a=Int(0, 999_999), b=Int(0, 999_999))
    rule = grid(space, population=1000)
    _, _, state = loop(rule, flat, 1)
    positions, _, _ = loop(rule, flat, 1, state=state._replace(rounds=np.int32(10**9 - 1)))
    assert visited(space, positions)[-1] == {"a": 999_999, "b": 999_999}


def test_a_scan_under_vmap_equals_the_plain_loop():
    rule = grid(CONDITIONAL, population=4, budget=12)
    expected = [loop(rule, flat, 3, seed)[0] for seed in range(2)]
    np.testing.assert_array_equal(scan(rule, flat, 3, seeds=2)[0], expected)
    assert not np.array_equal(*expected)


@pytest.mark.parametrize(
    ("space", "message"),
    [
        (Space(a=Int(0, 10**9)), "too many values"),
        (Space(a=Int(1, 10**6, log=True)), "too many values"),
        (Space({f"x{axis}": Int(0, 9) for axis in range(19)}), "limit of 1e18"),
    ],
)
def test_a_grid_past_the_limits_is_refused(space, message):
    with pytest.raises(InputError, match=message):
        resolve("grid", space)
