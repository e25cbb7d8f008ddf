"""What a study asks for: budgets, repeats, constraints and initial configs."""

import collections
import functools

import numpy as np
import pytest
from toys import LATTICE, PLANE, bowl, drive

import jaxhpo as hp
from jaxhpo.study.memory import Memory
from jaxhpo.study.table import Batch, Table


def study(space=PLANE, **options):
    options = {"direction": "minimize", "budget": 30, "population": 6, "algorithm": "de", **options}
    return hp.Study(space, **options)


def spy(told, name="random"):
    """Return a factory whose rule notes what it is told."""

    def factory(space, **options):
        rule = hp.algorithms.FACTORIES[name](space, **options)

        def tell(state, positions, losses):
            told.append((np.array(positions), np.array(losses)))
            return rule.tell(state, positions, losses)

        return rule._replace(tell=tell)

    return factory


def test_the_budget_is_met_exactly_in_rounds():
    run = study(budget=20)
    drive(run)
    assert [t.number for t in run.result.trials] == list(range(20))
    assert collections.Counter(t.round for t in run.result.trials) == {0: 6, 1: 6, 2: 6, 3: 2}


def test_the_seed_decides_the_trials():
    first, again, other = (drive(study(seed=seed)) for seed in (1, 1, 2))
    assert first == again
    assert not {t.config for t in first} & {t.config for t in other}


def test_a_repeat_counts_as_a_trial_and_is_answered_from_memory():
    run = study(LATTICE, budget=60)
    asked = drive(run)
    trials = run.result.trials
    assert len(trials) == 60
    assert len(asked) == len({t.config for t in trials}) <= 20
    for trial in trials:
        first = next(t for t in trials if t.config == trial.config)
        assert trial.score == bowl(trial.config)
        assert trial.repeat_of == (None if first.number == trial.number else first.number)
    assert [t.score for t in run.result.top(99)] == sorted(bowl(t.config) for t in asked)


@pytest.mark.parametrize("algorithm", ["random", "grid", "tpe"])
def test_a_distinct_rule_visits_each_allowed_config_once_and_ends(algorithm):
    space = LATTICE.where(lambda c: c["a"] != c["b"])
    run = study(space, algorithm=algorithm, initial=[{"a": 4, "b": 3}])
    drive(run)
    visited = [(t.config["a"], t.config["b"]) for t in run.result.trials]
    assert visited[0] == (4, 3)
    assert sorted(visited) == [(a, b) for a in range(5) for b in range(4) if a != b]


def test_the_rarest_configs_of_a_log_scale_are_found():
    space = hp.Space(a=hp.Int(1, 30, log=True), b=hp.Int(1, 30, log=True))
    asked = drive(study(space, algorithm="random", budget=2000, population=100))
    assert len({t.config for t in asked}) == len(asked) == 900


def test_a_huge_grid_is_never_built():
    space = hp.Space({name: hp.Int(1, 1000) for name in "abcd"})
    run = study(space, algorithm="grid", budget=None)
    assert run.result.budget == 10**12
    assert [t.config["d"] for t in run.ask()] == [1, 2, 3, 4, 5, 6]


def test_forbidden_configs_cost_no_budget_and_are_told_as_worst():
    told = []
    asked = drive(study(PLANE.where(lambda c: c["x"] < 0), algorithm=spy(told)))
    assert len(asked) == 30
    assert all(t.config["x"] < 0 for t in asked)
    positions, losses = map(np.concatenate, zip(*told, strict=True))
    assert np.isinf(losses).any()
    np.testing.assert_array_equal(np.isinf(losses), positions[:, 0] >= 0.5)


def test_a_tight_constraint_still_gets_its_budget():
    drive(run := study(PLANE.where(lambda c: abs(c["x"] - c["y"]) < 0.01)))
    assert len(run.result.trials) == 30
    assert all(abs(t.config["x"] - t.config["y"]) < 0.01 for t in run.result.trials)


@pytest.mark.parametrize(
    ("space", "algorithm"), [(PLANE, "de"), (LATTICE, "de"), (LATTICE, "grid")]
)
def test_an_unsatisfiable_constraint_is_an_error(space, algorithm, tmp_path):
    with pytest.raises(hp.InputError, match="satisfies the space's `where`"):
        study(space.where(lambda c: False), algorithm=algorithm, path=tmp_path).ask()
    assert not (tmp_path / "study.db").exists()


def test_initial_configs_come_first_and_exactly_and_the_rule_learns_them():
    told = []
    initial = [{"x": 0.1 * n, "y": 1 / 3} for n in range(8)] + [{"y": -2}]
    asked = drive(study(initial=initial, algorithm=spy(told)))
    assert [t.config for t in asked[:8]] == initial[:8]
    assert asked[8].config["y"] == -2
    np.testing.assert_allclose(told[0][0][:, 0], (0.1 * np.arange(6) + 2) / 4, rtol=1e-6)


def test_a_partial_initial_config_is_filled_within_the_constraints():
    space = PLANE.where(lambda c: c["y"] > c["x"])
    first = study(space, initial=[{"x": 1.8}]).ask()[0]
    assert first.config["x"] == 1.8 < first.config["y"]


@pytest.mark.parametrize("direction", ["minimize", "maximize"])
def test_failures_never_win_and_are_told_as_worst(direction):
    told = []
    run = study(direction=direction, algorithm=spy(told))
    trials = run.ask()
    run.tell(trials, [np.nan, np.inf, -np.inf, OSError("no disk"), 1e300, -2.0])
    run.ask()
    assert run.result.best.number == (5 if direction == "minimize" else 4)
    assert len(run.result.top(9)) == 2
    assert np.isposinf(told[0][1]).tolist() == [True] * 4 + [False] * 2
    failed = run.result.trials[:4]
    assert all(t.status == "failed" and np.isnan(t.score) for t in failed)
    assert [t.error for t in failed[2:]] == ["The score is -inf.", "OSError: no disk"]


def test_callbacks_see_each_round_once_and_can_stop():
    seen = []
    watch = [
        lambda result, trials: seen.append((len(result.trials), [t.number for t in trials])) or 1,
        lambda result, trials: len(result.trials) >= 12,
    ]
    assert len(drive(study(callbacks=watch))) == 12
    assert seen == [(6, list(range(6))), (12, list(range(6, 12)))]


def test_after_the_timeout_nothing_is_asked():
    assert study(timeout=0).ask() == []


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"direction": "minimise"}, "Did you mean 'minimize'"),
        ({"budget": 0}, "budget must be"),
        ({"budget": None}, "budget is missing"),
        ({"budget": 10**30}, "limit"),
        ({"population": 10**9}, "limit"),
        ({"algorithm": "adam"}, "is an optimizer"),
        ({"algorithm": "wale"}, "Did you mean 'whale'"),
        ({"algorithm": functools.partial(hp.algorithms.whale, variant="?")}, "variant"),
        ({"seed": -1}, "seed must be"),
        ({"seed": 2**32}, "limit"),
        ({"timeout": "1h"}, "timeout must be"),
        ({"timeout": np.nan}, "timeout must be"),
        ({"callbacks": print}, "list of functions"),
        ({"callbacks": [lambda result: None]}, r"takes \(result, trials\)"),
        ({"initial": {"x": 0}}, "list of configs"),
        ({"initial": [{"xx": 0}]}, "Did you mean 'x'"),
        ({"initial": [{"x": 9}]}, "not in Float"),
        ({"initial": [{"x": 0}] * 31}, "the budget is 30"),
        ({"space": PLANE.where(lambda c: c["x"] < 0), "initial": [{"x": 1}]}, "breaks a `where`"),
        ({"space": {"x": hp.Float(0, 1)}}, "Expected a Space"),
        ({"path": 3}, "must name a folder"),
        ({"path": "gs://bucket/study"}, "mounted file system"),
    ],
)
def test_bad_arguments_are_refused_before_a_folder_is_made(options, message, tmp_path):
    with pytest.raises(hp.InputError, match=message):
        study(**{"path": tmp_path / "study", **options})
    assert not (tmp_path / "study").exists()


@pytest.mark.parametrize("seed", range(3))
def test_the_memory_agrees_with_a_dict(seed):
    random, dimensions = np.random.default_rng(seed), seed + 1
    table, memory, first = Table(list, dimensions, "minimize", 100), Memory(dimensions), {}
    for _ in range(40):
        codes = random.integers(12, size=(random.integers(1, 90), dimensions)).astype(float)
        numbers = len(table) + np.arange(len(codes))
        owners = np.array(
            [first.setdefault(c.tobytes(), n) for c, n in zip(codes, numbers, strict=True)]
        )
        rows = np.zeros(len(codes), table.rows.dtype)
        rows["code"], rows["source"] = codes, memory.sources(codes)
        np.testing.assert_array_equal(rows["source"], np.where(owners == numbers, -1, owners))
        table.apply(Batch(numbers, rows, {}))
        memory.learn(table)
        assert len(memory) == len(first)
