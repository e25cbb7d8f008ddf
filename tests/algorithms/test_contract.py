"""What every algorithm must do, on one mixed and conditional space."""

import functools

import chex
import jax
import numpy as np
import pytest
from rule_runs import cube_space, key, loop, scan

from jaxhpo import algorithms
from jaxhpo.algorithms import FACTORIES, resolve
from jaxhpo.errors import InputError
from jaxhpo.space import Choice, Float, Int, Ordinal, Space

SPACE = Space(
    x=Float(0, 1),
    y=Float(1e-4, 1, log=True),
    units=Int(1, 500, log=True),
    kind=Choice(["a", "b", "c"]),
    extra=Float(0, 1, when={"kind": ["a", "b"]}),
    fixed=Int(3, 3),
)
POPULATION, ROUNDS = 10, 12
NAMES = [name for name in FACTORIES if name != "grid"]
# auto is gp at this budget, and has its own tests.
RULES = [name for name in NAMES if name != "gp"]
SEARCHES = [name for name in RULES if name != "random"]


def rule_for(name):
    return resolve(name, SPACE, budget=POPULATION * ROUNDS, population=POPULATION)[0]


def bowl(positions):
    """The optimum is off centre, and at another place on each axis."""
    squares = (positions[:, :3] - np.array([0.8, 0.15, 0.65], np.float32)) ** 2
    return squares.sum(axis=1) + 0.05 * (positions[:, 3] >= 1 / 3)


def typical_best(name, rounds):
    return np.median([loop(rule_for(name), bowl, rounds, seed)[1].min() for seed in range(11)])


@pytest.mark.parametrize("name", SEARCHES)
def test_beats_random_search_on_a_shifted_bowl(name):
    # Copying between coordinates, ghs needs longer where each has its own optimum.
    rounds = 5 * ROUNDS if name == "ghs" else ROUNDS
    assert typical_best(name, rounds) < 0.8 * typical_best("random", rounds)


@pytest.mark.parametrize("name", RULES)
def test_stays_in_the_cube_past_its_budget_and_compiles_once(name):
    rule = rule_for(name)
    start = rule.init(key(0, 0))
    positions, _, state = loop(rule, bowl, 2)
    compiled = rule.ask._cache_size(), rule.tell._cache_size()
    positions, _, state = loop(rule, bowl, 2 * ROUNDS, state=state, first=3)
    assert positions.shape == (2 * ROUNDS, POPULATION, SPACE.dimensions)
    assert ((positions >= 0) & (positions <= 1)).all()
    assert (rule.ask._cache_size(), rule.tell._cache_size()) == compiled
    chex.assert_trees_all_equal_shapes_and_dtypes(start, state)
    assert all(np.asarray(leaf).dtype.kind in "biuf" for leaf in jax.tree.leaves(state))


@pytest.mark.parametrize("name", RULES)
def test_the_seed_decides_the_trials(name):
    first, again, other = (loop(rule_for(name), bowl, 3, seed)[0] for seed in (0, 0, 1))
    np.testing.assert_array_equal(first, again)
    assert not np.array_equal(first[0], other[0])


@pytest.mark.parametrize("name", RULES)
def test_a_scan_under_vmap_equals_the_plain_loop(name):
    rule = rule_for(name)
    # A model's choice can turn on the last bit, so only its first choices are compared.
    rounds = 2 if name in ("auto", "tpe") else 4
    expected = np.array([loop(rule, bowl, rounds, seed)[0] for seed in range(2)])
    close = np.isclose(scan(rule, bowl, rounds, seeds=2)[0], expected, atol=1e-4).all(axis=-1)
    assert close.mean() >= (0.6 if name in ("auto", "tpe") else 1)


@pytest.mark.parametrize("name", SEARCHES)
def test_recovers_from_whole_rounds_of_failures(name):
    rule = rule_for(name)

    def failing(positions):
        return np.resize([np.nan, np.inf, -np.inf], len(positions))

    lost, _, state = loop(rule, failing, 4)
    assert np.ptp(lost[1:, :, 0]) > 0.6
    _, before, state = loop(rule, bowl, 3, state=state, first=5)
    middle, _, state = loop(rule, failing, 2, state=state, first=8)
    after, losses, _ = loop(rule, bowl, 15, state=state, first=10)
    assert np.isfinite([*middle, *after]).all()
    assert losses.min() <= before.min()
    assert losses[-3:].mean() < before[0].mean()


@pytest.mark.parametrize("name", SEARCHES)
def test_learns_to_avoid_a_region_that_fails(name):
    def half_fails(positions):
        return np.where(positions[:, 0] < 0.5, np.nan, bowl(positions))

    late = [loop(rule_for(name), half_fails, ROUNDS, seed)[1][6:] for seed in range(5)]
    assert np.isnan(late).mean() < (0.4 if name == "ghs" else 0.25)


@pytest.mark.parametrize("name", RULES)
@pytest.mark.parametrize("scores", [[1.0], [3e38, -3e38, 0], [1e-38, 0], [1e30, 1, 2]], ids=str)
def test_flat_and_extreme_losses_give_sound_positions(name, scores):
    positions, _, _ = loop(rule_for(name), lambda asked: np.resize(scores, len(asked)), 5)
    assert np.isfinite(positions).all()
    assert len(np.unique(positions[-1], axis=0)) > 1


@pytest.mark.parametrize("name", SEARCHES)
def test_believes_the_positions_it_is_told(name):
    rule, means = rule_for(name), []
    for place in (0.15, 0.85):
        positions, state = rule.ask(key(0, 1), rule.init(key(0, 0)))
        told = np.array(positions)
        told[:, :3] = place + 0.2 * (told[:, :3] - 0.5)
        told[-1, :3] = 0.5
        state = rule.tell(state, told, abs(told[:, 0] - place))
        means.append(np.median(np.asarray(rule.ask(key(0, 2), state)[0])[:, :3]))
    assert means[0] < means[1] - 0.1


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("population", [1, 300])
def test_state_shapes_do_not_depend_on_the_budget(name, population):
    rules = [FACTORIES[name](SPACE, population=population, budget=b) for b in (20, 2000, 10**12)]
    shapes = [jax.eval_shape(rule.init, key(0, 0)) for rule in rules]
    chex.assert_trees_all_equal_shapes_and_dtypes(*shapes)


@pytest.mark.parametrize("name", NAMES)
def test_traces_with_one_trial_a_round_of_one_fixed_choice_in_float64(name):
    with jax.enable_x64():
        rule = FACTORIES[name](Space(a=Choice([None])), population=1, budget=1)
        start = jax.eval_shape(rule.init, jax.random.key(0))
        positions, state = jax.eval_shape(rule.ask, jax.random.key(0), start)
        state = jax.eval_shape(rule.tell, state, positions, np.zeros(1))
    assert (positions.shape, positions.dtype) == ((1, 1), np.float64)
    chex.assert_trees_all_equal_shapes_and_dtypes(start, state)


def test_small_rounds_share_out_one_generation():
    whole = algorithms.de(cube_space(4), population=8, budget=80)
    split = algorithms.de(cube_space(4), population=2, budget=80)
    state, pieces = whole.init(key(0, 0)), loop(split, bowl, 12)[0].reshape(3, 8, 4)
    for generation, expected in enumerate(pieces):
        positions, state = whole.ask(key(0, 1 + 4 * generation), state)
        np.testing.assert_allclose(positions, expected, atol=1e-6)
        state = whole.tell(state, positions, bowl(np.asarray(positions)))


def test_population_methods_share_their_first_round():
    names = ["random", "harmony", "ihs", "ghs", "lachs", "cuckoo", "whale", "ga", "pso", "de"]
    rounds = [loop(rule_for(name), bowl, 1)[0] for name in names]
    np.testing.assert_array_equal(rounds, [rounds[0]] * len(names))


@pytest.mark.parametrize(
    ("budget", "population"), [(1, 1), (20, 5), (100, 10), (101, 12), (1000, 40), (10**6, 1000)]
)
def test_the_default_population_is_near_the_root_of_the_budget(budget, population):
    assert resolve("de", SPACE, budget=budget)[0].population == population


def test_a_factory_may_carry_options_and_a_blind_rule_takes_one_round():
    rule, budget = resolve(functools.partial(algorithms.whale, b=0.5), SPACE, budget=100)
    assert (rule.name, rule.population, budget) == ("whale", 10, 100)
    assert resolve("random", SPACE, budget=100)[0].population == 100
    assert resolve("random", Space(a=Ordinal([1, 2])), budget=100)[0].population == 2


@pytest.mark.parametrize(
    ("algorithm", "options", "message"),
    [
        ("wale", {}, "Did you mean 'whale'"),
        ("Adam", {}, "is an optimizer"),
        (3, {}, "a name or a factory"),
        (lambda space, population, budget: None, {}, "must return an Algorithm"),
        ("de", {"budget": None}, "budget is missing"),
        ("de", {"budget": 0}, "budget must be a whole number"),
        ("de", {"population": 2.5}, "population must be a whole number"),
        ("de", {"population": 10**9}, "limit is 1,000,000"),
        ("gp", {"population": 2000}, "limit is 1,024"),
        ("grid", {}, "'x' is continuous"),
        (functools.partial(algorithms.whale, variant="papr"), {}, "Did you mean 'paper'"),
        (functools.partial(algorithms.harmony, hmcr=2), {}, "hmcr must be a number from 0 to 1"),
        (functools.partial(algorithms.ihs, par=0.3), {}, "par must be a pair"),
    ],
)
def test_bad_input_names_its_cause(algorithm, options, message):
    with pytest.raises(InputError, match=message):
        resolve(algorithm, SPACE, **{"budget": 100, **options})


def test_tell_refuses_a_wrong_count():
    rule = rule_for("de")
    with pytest.raises(InputError, match=r"losses of shape \(10,\)"):
        rule.tell(rule.init(key(0, 0)), np.zeros((10, 6)), np.zeros(9))
