import math
from decimal import Decimal

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxhpo.errors import InputError
from jaxhpo.space import Choice, Float, Int, Ordinal, Space

quick = settings(max_examples=60, derandomize=True, deadline=None, database=None)


def values_at(parameter, positions):
    space = Space(p=parameter)
    return [config["p"] for config in space.configs(space.decode(np.c_[positions]))]


def every_value(parameter):
    space = Space(p=parameter)
    return [config["p"] for config in space.configs(space.numbered(np.arange(space.size)))]


def evenly(count):
    return (np.arange(count) + 0.5) / count


@pytest.mark.parametrize(
    ("parameter", "expected"),
    [
        (Float(0, 0.5, step=0.1), [0.0, 0.1, 0.2, 0.3, 0.4, 0.5]),
        (Float(-0.3, 0.3, step=0.15), [-0.3, -0.15, 0.0, 0.15, 0.3]),
        (Float(0, 1, step=1 / 3), [0.0, 1 / 3, 2 / 3, 1.0]),
        (Float(0, 1, step=0.3), [0.0, 0.3, 0.6, 0.9]),
        (Float(np.float32(0.1), np.float32(0.3), step=np.float32(0.1)), [0.1, 0.2, 0.3]),
        (Float(1e-20, 3e-20, step=1e-20), [1e-20, 2e-20, 3e-20]),
        (Float(2, 2), [2.0]),
        (Float(0.1, 0.1, log=True), [0.1]),
        (Int(7, 7, log=True), [7]),
        (Int(-4, 7, step=4), [-4, 0, 4]),
        (Int(1, 3, step=10**30), [1]),
        (Int(np.int8(1), 3.0), [1, 2, 3]),
        (Int(10**30, 10**30 + 2), [10**30, 10**30 + 1, 10**30 + 2]),
        (Int(-(2**63), 2**63 - 1, step=2**64 - 1), [-(2**63), 2**63 - 1]),
        (Ordinal(np.array([1, 2])), [1, 2]),
        (Ordinal([2**70, 2**70 + 1]), [2**70, 2**70 + 1]),
        (Choice([1, True, 1.0, None, "1"]), [1, True, 1.0, None, "1"]),
        (Choice([(1, 2), (True, 2)]), [(1, 2), (True, 2)]),
        (Choice([[1], {"a": [2]}, len, int]), [[1], {"a": [2]}, len, int]),
    ],
    ids=repr,
)
def test_values_are_exact_and_keep_their_type(parameter, expected):
    assert repr(every_value(parameter)) == repr(expected)
    assert [parameter.code(value) for value in expected] == list(range(len(expected)))
    assert repr([parameter.value(code) for code in range(len(expected))]) == repr(expected)


@quick
@given(st.integers(-999, 999), st.integers(1, 99), st.integers(0, 40), st.integers(-25, 8))
def test_steps_agree_with_decimal_arithmetic(start, stride, steps, exponent):
    exact = [Decimal(start + k * stride).scaleb(exponent) for k in range(steps + 1)]
    parameter = Float(float(exact[0]), float(exact[-1]), step=float(f"{stride}e{exponent}"))
    assert every_value(parameter) == [float(value) for value in exact]


@quick
@given(st.floats(1e-299, 1e299), st.floats(1e-299, 1e299), st.booleans(), st.floats(0, 1))
def test_a_float_reaches_both_ends_and_never_leaves_them(a, b, log, position):
    low, high = sorted([a, b])
    first, last, inner = values_at(Float(low, high, log=log), [0, 1, position])
    assert (first, last) == (low, high)
    assert low <= inner <= high


@quick
@given(st.integers(1, 10**40), st.integers(0, 10**40), st.booleans(), st.floats(0, 1))
def test_an_int_of_any_size_reaches_both_ends_and_never_leaves_them(low, span, log, position):
    first, last, inner = values_at(Int(low, low + span, log=log), [0, 1, position])
    assert (first, last) == (low, low + span)
    assert type(inner) is int
    assert low <= inner <= low + span


@pytest.mark.parametrize("parameter", [Int(1, 5), Float(0, 1, step=0.25), Choice([*"abcde"])])
def test_the_ends_are_drawn_as_often_as_the_rest(parameter):
    _, counts = np.unique(values_at(parameter, evenly(1000)), return_counts=True)
    assert counts.tolist() == [200] * 5


def test_log_scales_spread_over_orders_of_magnitude():
    assert values_at(Float(1e-4, 1, log=True), [0.25, 0.5]) == pytest.approx([1e-3, 1e-2])
    counts = np.bincount(values_at(Int(1, 64, log=True), evenly(20_000)))[1:]
    expected = [math.log((k + 0.5) / (k - 0.5)) / math.log(64.5 / 0.5) for k in range(1, 65)]
    np.testing.assert_allclose(counts / 20_000, expected, atol=1e-4)


@pytest.mark.parametrize(
    "parameter",
    [Int(1, 5000, log=True), Int(1, 999, log=True, step=7), Float(0.1, 9, log=True, step=0.1)],
    ids=repr,
)
def test_a_cell_centre_decodes_to_its_value_even_in_float32(parameter):
    codes = np.arange(parameter.size, dtype=float)
    centres = parameter.positions(codes).astype(np.float32).astype(float)
    np.testing.assert_array_equal(parameter.decode(centres), codes)


def test_positions_outside_the_cube_are_clipped():
    assert values_at(Int(3, 9), [-1, 2, np.inf, np.nan]) == [3, 9, 9, 3]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Float(1, 0), "reversed"),
        (lambda: Int(5, 4), "reversed"),
        (lambda: Float(0, 1, log=True), "above zero"),
        (lambda: Int(0, 9, log=True), "above zero"),
        (lambda: Float(0, 1, step=0), "step must be above zero"),
        (lambda: Int(0, 9, step=-1), "step must be above zero"),
        (lambda: Float(0, math.inf), "finite"),
        (lambda: Float(math.nan, 1), "finite"),
        (lambda: Float("0", 1), "finite number"),
        (lambda: Float(1, 2, log="yes"), "True or False"),
        (lambda: Int(0.5, 3), "whole number"),
        (lambda: Int(0, math.inf), "whole number"),
        (lambda: Int(False, True), "whole number"),
        (lambda: Int(0, 10**400), "more than 1e300 values"),
        (lambda: Choice([]), "empty"),
        (lambda: Choice("adam"), "list of values"),
        (lambda: Choice({"a", "b"}), "order of a set"),
        (lambda: Choice([[1], [1]]), "twice"),
        (lambda: Ordinal(range(10**12)), "limit"),
        (lambda: Int(0, 1, when="sgd"), "when must map"),
        (lambda: Int(0, 9, step=3).code(4), "is not in"),
        (lambda: Int(0, 9).code(True), "is not in"),
        (lambda: Int(0, 2**64).code(2**60 + 1), "cannot be singled out"),
        (lambda: Float(0, 1, step=0.1).code(0.25), "is not in"),
        (lambda: Float(0, 1).code(math.nan), "is not in"),
        (lambda: Choice([0, 1]).code(True), "is not in"),
        (lambda: Choice(["adam"]).code("adm"), "Did you mean 'adam'"),
    ],
)
def test_bad_input_names_its_cause(make, message):
    with pytest.raises(InputError, match=message):
        make()
