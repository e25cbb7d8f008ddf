import sys
import threading

import numpy as np
import pytest

import jaxhpo as hp

optuna = pytest.importorskip("optuna")
optuna.logging.set_verbosity(optuna.logging.ERROR)
State = optuna.trial.TrialState


def sphere(trial):
    return sum((trial.suggest_float(name, -5, 5) - 1.5) ** 2 for name in "xyz")


def study_with(algorithm, direction="minimize", seed=0, **options):
    sampler = hp.integrations.OptunaSampler(algorithm, seed=seed, **options)
    return optuna.create_study(sampler=sampler, direction=direction)


def recording(told):
    """A factory for a rule that always asks for the same spread of points, and logs each tell."""

    def factory(space, *, population, budget):
        asked = np.tile(np.linspace(0.1, 0.9, population)[:, None], space.dimensions)
        return hp.algorithms.Algorithm(
            lambda key: 0,
            lambda key, state: (asked, state),
            lambda state, positions, losses: told.append((positions, losses)),
        )

    return factory


@pytest.mark.parametrize("sign", [1, -1])
def test_sampler_beats_random_search_in_either_direction(sign):
    direction = "minimize" if sign > 0 else "maximize"
    ours = study_with("pso", direction, budget=300, population=10)
    blind = optuna.create_study(sampler=optuna.samplers.RandomSampler(0), direction=direction)
    for study in ours, blind:
        study.optimize(lambda trial: sign * sphere(trial), n_trials=300)
    assert sign * ours.best_value < sign * blind.best_value / 10


def test_sampler_repeats_itself_only_for_one_seed():
    def values(seed):
        study = study_with("pso", seed=seed, budget=300, population=10)
        study.optimize(sphere, n_trials=25)
        return [trial.value for trial in study.trials]

    assert values(1) == values(1) != values(2)


def test_rule_is_told_what_trials_really_used():
    def objective(trial):
        x = trial.suggest_float("x", 0, 10)
        if trial.number == 2:
            raise optuna.TrialPruned
        return x

    told = []
    study = study_with(recording(told), "maximize", budget=10, population=4)
    study.enqueue_trial({"x": 2.5})
    study.enqueue_trial({"x": 7.5})
    study.optimize(objective, n_trials=5)
    [(positions, losses)] = told
    np.testing.assert_allclose(positions[:, 0], [0.25, 0.75, 0.1 + 1.6 / 3, 0.9])
    np.testing.assert_allclose(losses, [-2.5, -7.5, np.inf, -9])


def test_new_sampler_learns_from_a_resumed_study():
    study, told = optuna.create_study(sampler=optuna.samplers.RandomSampler(0)), []
    study.optimize(sphere, n_trials=9)
    study.sampler = hp.integrations.OptunaSampler(recording(told), budget=20, population=4)
    study.optimize(sphere, n_trials=1)
    losses = np.concatenate([losses for _, losses in told])
    assert losses.tolist() == [trial.value for trial in study.trials[:8]]


def test_trial_that_never_ends_does_not_stall_the_rule():
    told = []
    study = study_with(recording(told), budget=20, population=3)
    study.optimize(sphere, n_trials=1)
    sphere(study.ask())
    study.optimize(sphere, n_trials=8)
    assert np.isinf(told[0][1]).tolist() == [False, True, False]
    assert len(told) > 1


def test_sampler_keeps_to_every_kind_of_distribution_in_threads():
    barrier = threading.Barrier(2, timeout=60)

    def objective(trial):
        values = [
            trial.suggest_float("rate", 1e-5, 1, log=True),
            trial.suggest_float("share", 0.1, 0.7, step=0.2),
            trial.suggest_int("width", 8, 64, step=8),
            trial.suggest_int("depth", 1, 100, log=True),
            trial.suggest_int("fixed", 3, 3),
        ]
        if trial.suggest_categorical("kind", [None, "deep", 2.5]) == "deep":
            values.append(trial.suggest_float("extra", 0, 1))
        barrier.wait()
        return sum(values)

    study = study_with("random", budget=40, population=4)
    independent, draw = [], study.sampler.sample_independent
    study.sampler.sample_independent = lambda *a: independent.append(a[2]) or draw(*a)
    study.optimize(objective, n_trials=40, n_jobs=2)
    assert {trial.state for trial in study.trials} == {State.COMPLETE}
    assert {trial.params["kind"] for trial in study.trials} == {None, "deep", 2.5}
    # Optuna falls back on an independent draw for any value outside its distribution.
    assert all(independent.count(name) < 15 for name in ("rate", "share", "width", "depth", "kind"))


@pytest.mark.parametrize("algorithm", ["grid", "random"])
def test_finite_space_is_covered(algorithm):
    study = study_with(algorithm, budget=12, population=5)
    study.optimize(lambda t: t.suggest_int("a", 1, 4) * t.suggest_int("b", 1, 3), n_trials=13)
    assert len({tuple(trial.params.values()) for trial in study.trials}) == 12


def test_sampler_refuses_what_it_cannot_do():
    with pytest.raises(hp.InputError, match="Did you mean 'whale'"):
        hp.integrations.OptunaSampler("wale", budget=10)
    sampler = hp.integrations.OptunaSampler("random", budget=10)
    study = optuna.create_study(sampler=sampler, directions=["minimize", "maximize"])
    with pytest.raises(hp.InputError, match="one objective"):
        study.optimize(lambda trial: (sphere(trial), 0), n_trials=2)


def test_export_reads_back_from_optunas_storage(tmp_path):
    space = hp.Space(
        lr=hp.Float(1e-4, 1, log=True),
        third=hp.Float(0, 1, step=1 / 3),
        share=hp.Float(0.1, 0.85, step=0.1),
        width=hp.Int(8, 100, step=8, log=True),
        odd=hp.Choice([1, True, 1.0]),
        shape=hp.Ordinal([(1, 2), (3, 4), np.tanh]),
        optimizer=hp.Choice(["sgd", "adam", None]),
        momentum=hp.Float(0, 1, when={"optimizer": "sgd"}),
    )
    study = hp.Study(space, direction="maximize", algorithm="random", budget=30, population=10)
    for _ in range(2):
        trials = study.ask()
        study.tell(trials, [np.nan if t.number == 3 else t.config["lr"] for t in trials])
    study.ask()
    result, storage = study.result, f"sqlite:///{tmp_path / 'optuna.db'}"
    hp.integrations.to_optuna(result, storage, name="copy")

    copy = optuna.load_study(study_name="copy", storage=storage)
    assert (copy.best_trial.number, copy.best_value) == (result.best.number, result.best.score)
    assert copy.trials[3].state == State.FAIL
    assert copy.trials[3].user_attrs["error"] == result.trials[3].error
    assert copy.trials[25].state == State.RUNNING
    odd = {int: "0: 1", bool: "1: True", float: "2: 1.0"}
    shapes = {(1, 2): "(1, 2)", (3, 4): "(3, 4)", np.tanh: "tanh"}
    for theirs, ours in zip(copy.trials, result.trials, strict=True):
        named = {"odd": odd[type(ours.config["odd"])], "shape": shapes[ours.config["shape"]]}
        assert theirs.params == {**ours.config, **named}
    with pytest.raises(hp.InputError, match="already has a study called 'copy'"):
        hp.integrations.to_optuna(result, storage, name="copy")


def test_missing_extra_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "optuna", None)
    with pytest.raises(ImportError, match="pip install optuna"):
        hp.integrations.to_optuna(None)
