import copy
import itertools
import json
import pickle

import numpy as np
import pytest

from jaxhpo.errors import InputError
from jaxhpo.space import Choice, Config, Float, Int, Ordinal, Space

NESTED = Space(
    nesterov=Choice([False, True], when={"momentum": [0.5, 0.9]}),
    momentum=Ordinal([0.0, 0.5, 0.9], when={"optimizer": "sgd"}),
    optimizer=Choice(["sgd", "adam"]),
    lr=Float(1e-4, 1, log=True),
)


def random_conditional_space(seed):
    """Return a space whose conditions form a random graph, and its configs by brute force."""
    rng = np.random.default_rng(seed)
    sizes = {f"p{index}": int(rng.integers(1, 5)) for index in range(5)}
    whens = {
        name: {
            parent: rng.choice(sizes[parent], rng.integers(1, 3)).tolist()
            for parent in list(sizes)[:index]
            if rng.random() < 0.35
        }
        for index, name in enumerate(sizes)
    }
    configs = set()
    for values in itertools.product(*map(range, sizes.values())):
        config = {}
        for name, value in zip(sizes, values, strict=True):
            if all(config.get(parent) in wanted for parent, wanted in whens[name].items()):
                config[name] = value
        configs.add(Config(config))
    names = rng.permutation(list(sizes)).tolist()
    return Space({name: Int(0, sizes[name] - 1, when=whens[name]) for name in names}), configs


@pytest.mark.parametrize("seed", range(30))
def test_conditions_agree_with_brute_force(seed):
    space, expected = random_conditional_space(seed)
    assert space.size == len(expected)
    listed = space.numbered(np.arange(space.size))
    assert set(space.configs(listed)) == expected
    np.testing.assert_array_equal(space.decode(space.positions(listed)), listed)
    drawn = space.decode(np.random.default_rng(0).random((200, 5)))
    assert {row.tobytes() for row in drawn} <= {row.tobytes() for row in listed}


def test_large_spaces_are_counted_without_being_listed():
    flags = {f"use{index}": Choice([False, True]) for index in range(60)}
    rates = {f"rate{index}": Int(1, 9, when={f"use{index}": True}) for index in range(60)}
    assert Space(**flags, **rates).size == 10**60
    space = Space(a=Int(1, 10**12), b=Int(1, 3, when={"a": [2, 5]}))
    assert space.size == 10**12 + 4
    assert space.configs(space.numbered([space.size - 1])) == [{"a": 10**12}]
    assert NESTED.size is None


def test_an_inactive_parameter_is_absent_and_makes_no_difference():
    codes = NESTED.decode([[0.1, 0.9, 0.9, 1], [0.9, 0.1, 0.9, 1], [0.9, 0.1, 0.1, 1]])
    assert codes[0].tobytes() == codes[1].tobytes()
    assert NESTED.configs(codes[1:]) == [
        {"optimizer": "adam", "lr": 1.0},
        {"momentum": 0.0, "optimizer": "sgd", "lr": 1.0},
    ]


def test_when_tells_a_tuple_value_from_a_list_of_values():
    shape = Choice([(1, 2), 1, 2, True])
    assert Space(shape=shape, extra=Int(0, 9, when={"shape": (1, 2)})).size == 13
    assert Space(shape=shape, extra=Int(0, 9, when={"shape": [1, 2]})).size == 22
    assert Space(shape=shape, extra=Int(0, 9, when={"shape": True})).size == 13


def test_encode_is_exact_and_fills_in_the_rest():
    config = {"nesterov": True, "momentum": 0.9, "optimizer": "sgd", "lr": 0.003}
    assert NESTED.config(NESTED.encode(config, np.zeros(4))) == config
    assert NESTED.config(NESTED.encode({"lr": 0.003}, np.ones(4))) == {
        "optimizer": "adam",
        "lr": 0.003,
    }


def test_encode_activates_what_a_partial_config_gives():
    for fill in np.random.default_rng(0).random((20, 4)):
        assert NESTED.config(NESTED.encode({"nesterov": True}, fill))["nesterov"] is True


def test_where_gives_a_new_space_and_constraints_add_up():
    space = Space(a=Int(0, 9))
    narrowed = space.where(lambda c: c["a"] > 0).where(lambda c: 6 % c["a"] == 0)
    codes = space.numbered(np.arange(10))
    assert np.flatnonzero(narrowed.allowed(codes)).tolist() == [1, 2, 3, 6]
    assert space.allowed(codes).all()


def test_any_name_can_be_a_parameter():
    names = ["self", "where", "size", "decode", "parameters", "mapping", "dimensions"]
    space = Space({"layer.0/width": Int(1, 1)}, **dict.fromkeys(names, Int(1, 1)))
    assert list(space.config(space.numbered([0])[0])) == ["layer.0/width", *names]


def test_columns_have_plain_dtypes_where_that_is_exact():
    space = Space(a=Int(1, 2), b=Float(0, 1), c=Choice([True, False]), d=Choice([1, 2.5]))
    columns = space.columns(space.decode(np.ones((3, 4))))
    assert [column.dtype for column in columns.values()] == [np.int64, np.float64, bool, object]


def test_spaces_compare_by_value():
    assert Space(a=Choice([[1], 2])) in {Space(a=Choice([[1], 2]))}
    assert Space(a=Choice([1, 2])) != Space(a=Choice([True, 2]))
    assert Space(a=Choice([1, 2])) != Space(a=Ordinal([1, 2]))
    assert Space(a=Int(0, 1), b=Int(0, 1)) != Space(b=Int(0, 1), a=Int(0, 1))
    assert copy.deepcopy(NESTED) == NESTED


def test_a_config_is_a_read_only_hashable_dict():
    config = Config(a=1, b=[2], c=np.arange(2).tolist)
    assert Config(a=1) == {"a": 1}
    assert repr(Config(a=1)) == "{'a': 1}"
    assert json.dumps(Config(a=1)) == '{"a": 1}'
    assert len({config, Config(reversed(config.items())), Config(config, a=True)}) == 2
    assert pickle.loads(pickle.dumps(Config(a=(1, 2)))) == Config(a=(1, 2))
    for change in (config.clear, lambda: config.update(a=2), lambda: config.__setitem__("a", 2)):
        with pytest.raises(TypeError, match="read-only"):
            change()


def check(constraint):
    NESTED.where(constraint).allowed(NESTED.decode(np.ones((1, 4))))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (Space, "empty"),
        (lambda: Space(lr=0.1), "must be a Float, Int, Ordinal or Choice"),
        (lambda: Space(Float(0, 1)), "named parameters"),
        (lambda: Space({1: Float(0, 1)}), "must be a string"),
        (lambda: Space({"a": Int(0, 1)}, a=Int(0, 1)), "given twice"),
        (lambda: Space({f"x{i}": Int(0, 1) for i in range(1001)}), "limit is 1,000"),
        (lambda: Space(width=Int(0, 1), a=Int(0, 1, when={"widht": 1})), "Did you mean 'width'"),
        (lambda: Space(a=Int(0, 1), b=Int(0, 1, when={"a": 2})), "2 is not in"),
        (lambda: Space(a=Int(0, 1), b=Int(0, 1, when={"a": []})), "empty"),
        (lambda: Space(a=Float(0, 1), b=Int(0, 1, when={"a": 1})), "continuous"),
        (lambda: Space(a=Int(0, 1, when={"b": 1}), b=Int(0, 1, when={"a": 1})), "circle"),
        (lambda: NESTED.where(True), "function of a config"),
        (lambda: check(lambda c: c["momentum"] > 0), "inactive"),
        (lambda: check(lambda c: c["optimiser"]), "Did you mean 'optimizer'"),
        (lambda: check(lambda c: None), "returned None"),
        (lambda: NESTED.encode({"momentun": 0.5}, np.zeros(4)), "Did you mean 'momentum'"),
        (lambda: NESTED.encode({"lr": 2}, np.zeros(4)), "Bad value for 'lr'"),
        (lambda: NESTED.decode(np.zeros((2, 3))), r"shape \(n, 4\)"),
    ],
)
def test_bad_input_names_its_cause(make, message):
    with pytest.raises(InputError, match=message):
        make()
