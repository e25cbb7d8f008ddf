"""`tune` and `evaluate`, and what their results can do."""

import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from toys import RATES, decay, walk

import jaxhpo as hp
from jaxhpo.engine import Engine

SIZES = hp.Space(lr=hp.Float(0.01, 0.4), size=hp.Ordinal([2, 3, 5, 8]))


@pytest.fixture(scope="module")
def noisy(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    return hp.tune(walk(), SIZES, budget=16, algorithm="random", repeats=2, seed=3, path=folder)


@pytest.fixture
def no_training(monkeypatch):
    monkeypatch.setattr(Engine, "run", lambda *_, **__: pytest.fail("It trained."))


def test_scores_and_curves_are_those_of_the_task():
    result = hp.tune(decay(curve=True), RATES, budget=8, population=4, algorithm="random")
    for trial in result.trials:
        expected = [(t, (1 - trial.config["lr"]) ** t) for t in range(1, 10)]
        np.testing.assert_allclose(trial.history, expected, rtol=1e-5)
        assert trial.score == trial.history[-1][1]
    assert result.best.config["lr"] == max(t.config["lr"] for t in result.trials)
    assert result.refit() is result.refit()
    assert result.refit().score == pytest.approx(result.best.score)
    assert result.refit(result.trials[0]).score == pytest.approx(result.trials[0].score)


def test_evaluate_scores_as_tune_does_and_trains_a_repeat_once(noisy):
    chosen = [noisy.trials[n] for n in (5, 2, 5)]
    trials = hp.evaluate(walk(), [dict(t.config) for t in chosen], seed=3, repeats=2)
    assert [t.config for t in trials] == [t.config for t in chosen]
    assert [t.repeat_of for t in trials] == [None, None, 0]
    np.testing.assert_allclose([t.scores for t in trials], [t.scores for t in chosen], rtol=1e-4)
    assert all(t.scores.shape == (1, 2) and t.score == t.scores.mean() for t in trials)
    assert hp.evaluate(walk(), []) == []


def test_confirm_ranks_the_leaders_by_fresh_seeds(noisy):
    before = list(noisy.trials)
    confirmed = noisy.confirm(top=3, repeats=4)
    assert {t.number for t in confirmed} == {t.number for t in noisy.top(3)}
    assert [t.score for t in confirmed] == sorted(t.score for t in confirmed)
    six_seeds = hp.evaluate(walk(), [t.config for t in confirmed], seed=3, repeats=6)
    for trial, longer in zip(confirmed, six_seeds, strict=True):
        fresh = longer.scores[0, 2:]
        np.testing.assert_allclose(trial.scores[0], fresh, rtol=1e-4)
        assert trial.standard_error == pytest.approx(np.std(fresh, ddof=1) / 2, rel=1e-3)
    assert noisy.trials == before


def test_the_pareto_front_is_what_no_other_trial_beats(noisy):
    points = {t.number: (t.score, -t.metrics["parameters"]) for t in noisy.trials}
    front = [
        n
        for n, (a, b) in sorted(points.items(), key=lambda item: item[1])
        if not any(c <= a and d <= b and (c, d) != (a, b) for c, d in points.values())
    ]
    found = noisy.pareto("score", "parameters", directions={"parameters": "maximize"})
    assert [t.number for t in found] == front
    assert noisy.pareto()[-1].config["size"] == 2
    with pytest.raises(hp.InputError, match="Is more or less 'lr' better"):
        noisy.pareto("score", "lr")
    with pytest.raises(hp.InputError, match="Did you mean 'parameters'"):
        noisy.pareto("score", "params")
    with pytest.raises(hp.InputError, match="Did you mean 'parameters'"):
        noisy.pareto(directions={"params": "maximize"})


def test_a_loaded_result_has_all_that_a_report_needs(noisy):
    loaded = hp.load(noisy.path)
    for fact in ("space", "direction", "metric", "algorithm", "budget", "timings", "trials"):
        assert getattr(loaded, fact) == getattr(noisy, fact)
    assert all(seconds > 0 for seconds in loaded.timings.values())
    assert loaded.to_dataframe().equals(noisy.to_dataframe())
    assert loaded.to_dataframe()["parameters"].tolist() == [t.config["size"] for t in noisy.trials]
    with pytest.raises(hp.JaxhpoError, match=r"same hp\.tune call"):
        loaded.refit()


def test_a_finished_study_trains_nothing_again(noisy, no_training):
    again = hp.tune(
        walk(), SIZES, budget=16, algorithm="random", repeats=2, seed=3, path=noisy.path
    )
    assert again.trials == noisy.trials


def test_failures_keep_their_reasons():
    trials = hp.evaluate(walk(), [{"lr": 0.1}, {"lr": 0.1, "size": "big"}, {"lr": 1e30}])
    assert [t.status for t in trials] == ["complete", "failed", "failed"]
    assert "big" in trials[1].error
    assert "diverged" in trials[2].error
    with pytest.raises(hp.JaxhpoError, match=r"(?s)All 2 .*diverged"):
        hp.tune(decay(), hp.Space(lr=hp.Float(1e20, 1e30)), budget=2, algorithm="random")
    with pytest.warns(UserWarning, match="All 1 finished trials failed"):
        hp.evaluate(decay(), [{"lr": 1e30}])


def test_a_timeout_ends_a_long_training_and_leaves_it_pending():
    result = hp.tune(walk(2 * 10**9), RATES, budget=2, algorithm="random", timeout=1.5)
    assert result.counts["pending"] == len(result.trials)


def test_a_parameter_that_nothing_reads_is_refused(no_training, tmp_path):
    def build(config, spec, rngs):
        return nnx.Linear(64, spec.outputs, rngs=rngs)

    task = hp.Supervised(build, hp.data.load("digits"), epochs=1)
    space = hp.Space(learning_rate=hp.Float(0.001, 0.1))
    with pytest.raises(hp.InputError, match=r"reads the parameter 'learning_rate'.* mean 'lr'"):
        hp.tune(task, space, budget=4, algorithm="random", path=tmp_path)
    assert not (tmp_path / "study.db").exists()
    with pytest.raises(hp.InputError, match=r"'sise'.* mean 'size'"):
        hp.evaluate(walk(), [{"lr": 0.1, "sise": 4}])
    with pytest.raises(hp.InputError, match="both searched and fixed"):
        hp.tune(task, hp.Space(epochs=hp.Int(1, 3)), budget=2)


def test_evaluate_takes_a_config_with_values_that_only_other_configs_read():
    with pytest.warns(UserWarning, match="reads the parameter 'momentum'"):
        [trial] = hp.evaluate(decay(), [{"lr": 0.1, "momentum": 0.5}])
    assert trial.score == pytest.approx(0.9**9)


def test_a_parameter_that_only_a_rare_choice_reads_is_accepted():
    def init(config, key):
        rare = config["kind"] == "k77" and config["depth"] == 1000
        return jnp.float32(config["gain"] if rare else 1)

    task = hp.Task(init, lambda x, config, key: x, lambda x, config: x, duration=1)
    kinds = hp.Choice([f"k{n}" for n in range(90)])
    space = hp.Space(kind=kinds, depth=hp.Int(1, 1000), gain=hp.Float(0, 1))
    assert hp.tune(task, space, budget=1, algorithm="random").best.score == 1


def test_a_bug_that_fails_every_candidate_is_raised_with_its_cause(no_training):
    with pytest.raises(hp.InputError, match=r"failed before training.*no 'lr'") as raised:
        hp.tune(decay(), hp.Space(rate=hp.Float(0, 1)), budget=4, algorithm="random")
    assert isinstance(raised.value.__cause__, KeyError)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: hp.tune(len, RATES, budget=1), r"use hp\.minimize"),
        (lambda: hp.tune(decay(), RATES, budget=1, repeats=0), "repeats must be"),
        (lambda: hp.tune(decay(), RATES, budget=1, scheduler=hp.Halving), r"hp\.Halving\(\)"),
        (lambda: hp.tune(decay(), RATES, budget=1, scheduler=hp.PBT(mutate=["lrr"])), "mean 'lr'"),
        (lambda: hp.evaluate(decay(), {"lr": 0.1}), "list of configs"),
        (lambda: hp.evaluate(decay(), [0.1]), "must map names"),
        (lambda: hp.plan(decay(), {"lr": 0.1}), "list of configs"),
        (lambda: hp.plan(len, [{"lr": 0.1}]), "Expected an hp.Supervised"),
        (lambda: hp.Halving(factor=1), "factor must be"),
        (lambda: hp.PBT(fraction=0.9), "fraction must be"),
    ],
)
def test_bad_arguments(call, message, no_training):
    with pytest.raises(hp.InputError, match=message):
        call()
