"""`Halving` and `PBT`."""

import collections
import itertools

import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from toys import RATES, decay, everything, walk

import jaxhpo as hp
from jaxhpo.engine import Engine
from jaxhpo.study.loop import Loop


@pytest.fixture
def jobs(monkeypatch):
    """The jobs that the engine is asked to train."""
    seen, run = [], Engine.run

    def noting(self, jobs, *, known=(), **options):
        seen.extend(job for index, job in enumerate(jobs) if index not in known)
        return run(self, jobs, known=known, **options)

    monkeypatch.setattr(Engine, "run", noting)
    return seen


def ends(result):
    return collections.Counter(trial.history[-1][0] for trial in result.trials)


def test_halving_carries_the_best_third_on_from_where_they_are(jobs):
    result = hp.tune(decay(27), RATES, budget=27, algorithm="random", scheduler=hp.Halving())
    by_rate = sorted(result.trials, key=lambda trial: -trial.config["lr"])
    assert [t.history[-1][0] for t in by_rate] == [27] + [9] * 2 + [3] * 6 + [1] * 18
    assert [t.status for t in by_rate] == ["complete"] + ["stopped"] * 26
    for trial in result.trials:
        for duration, score in trial.history:
            assert score == pytest.approx((1 - trial.config["lr"]) ** duration, rel=1e-5)
    assert sum((job.duration or 27) - job.done for job in jobs) == 27 + 9 * 2 + 3 * 6 + 18


def test_a_survivor_scores_as_if_it_had_never_paused():
    space = hp.Space(lr=hp.Float(0.01, 0.4), size=hp.Int(2, 6))
    best = hp.tune(walk(), space, budget=9, algorithm="random", scheduler=hp.Halving()).best
    assert [duration for duration, _ in best.history] == [1, 3, 9]
    assert best.score == pytest.approx(hp.evaluate(walk(), [best.config])[0].score, rel=1e-4)


def test_scores_at_different_durations_are_never_ranked_as_equals():
    told = []

    def factory(space, **options):
        rule = hp.algorithms.random(space, **options)
        return rule._replace(tell=lambda state, _, losses: told.append(losses) or state)

    # This score only gets worse with training, so the stopped trials look best.
    space = hp.Space(lr=hp.Float(-1.0, -0.5))
    result = hp.tune(
        decay(), space, budget=27, population=9, algorithm=factory, scheduler=hp.Halving()
    )
    order = sorted(result.trials, key=lambda t: (-t.history[-1][0], t.score))
    assert result.top(27) == order
    assert result.best == order[0]
    assert result.best.score > order[-1].score
    assert result.pareto("score", "lr", directions={"lr": "minimize"})[-1].status == "complete"
    losses = np.concatenate(told).astype(np.float32)
    assert np.argsort(losses).tolist() == [t.number for t in order if t.number < 18]


def test_hyperband_has_the_brackets_of_its_paper():
    # Li et al. (2018): bracket s starts ceil((s_max + 1) * 3**s / (s + 1)) configs.
    scheduler = hp.Halving(hyperband=True)
    result = hp.tune(decay(27), RATES, budget=49, algorithm="random", scheduler=scheduler)
    starts = collections.Counter(trial.history[0][0] for trial in result.trials)
    assert starts == {1: 27, 3: 12, 9: 6, 27: 4}
    assert ends(result)[27] == 1 + 1 + 2 + 4


def test_halving_finishes_short_configs_and_fails_bad_ones():
    task = decay(lambda config: config["steps"])
    space = hp.Space(lr=hp.Choice([0.1, 0.2, 0.3, 1e30]), steps=hp.Ordinal([0, 2, 8]))
    scheduler = hp.Halving(factor=2, shortest=2)
    result = hp.tune(task, space, algorithm="grid", scheduler=scheduler)
    statuses = {tuple(t.config.values()): t.status for t in result.trials}
    assert [statuses[lr, 2] for lr in (0.1, 0.2, 0.3, 1e30)] == ["complete"] * 3 + ["failed"]
    assert [statuses[lr, 8] for lr in (0.1, 0.2, 0.3, 1e30)] == [
        *["stopped"] * 2,
        "complete",
        "failed",
    ]
    assert all("duration must be" in t.error for t in result.trials if t.config["steps"] == 0)


def test_the_default_round_is_large_enough_to_halve():
    sizes = [hp.Halving().population(budget, 8) for budget in (10, 27, 50, 60, 100)]
    assert sizes == [10, 27, 50, 30, 34]
    rungs = {duration: hp.Halving().rungs(duration, 27) for duration in (1, 2, 15, 20, 27, 100)}
    assert rungs == {1: [], 2: [1], 15: [2, 5], 20: [1, 3, 7], 27: [1, 3, 9], 100: [4, 11, 33]}
    assert hp.Halving().rungs(20, 9) == [2, 7]
    assert hp.Halving(shortest=5).rungs(100, 27) == [5, 15, 45]


def test_pbt_weights_follow_their_schedule_and_beat_any_fixed_config(jobs):
    space = hp.Space(lr=hp.Float(0, 0.5))
    initial = [{"lr": 0.01 * n} for n in range(8)]
    result = hp.tune(
        decay(20),
        space,
        budget=8,
        initial=initial,
        algorithm="random",
        scheduler=hp.PBT(interval=4),
    )
    for trial in result.trials:
        rates = [[c for start, c in trial.schedule if start <= t][-1]["lr"] for t in range(20)]
        curve = np.cumprod(1 - np.array(rates))
        np.testing.assert_allclose(
            trial.history, [(t, curve[t - 1]) for t in range(4, 21, 4)], 1e-5
        )
        assert trial.config == trial.schedule[-1][1]
    assert result.best.score < 0.93**20
    assert len({t.config for t in result.top(8)}) == len(result.top(8))
    jobs.clear()
    assert float(result.refit().state) == result.best.score
    assert not jobs
    [again] = result.confirm(top=1, repeats=2)
    ends = [start for start, _ in again.schedule[1:]] + [20]
    assert len(ends) > 1
    assert [duration for duration, _ in again.history] == ends
    other = result.top(3)[2]
    assert result.refit(other).score == pytest.approx(other.score, rel=1e-5)
    assert result.confirm(1, 2)[0].score == pytest.approx(result.best.score, rel=1e-5)


def test_pbt_keeps_the_shapes_the_constraints_and_what_it_may_not_mutate():
    task = hp.Task(
        lambda config, key: jnp.full(config["size"], config["start"]),
        lambda x, config, key: x * (1 - config["lr"]),
        lambda x, config: x.sum(),
        duration=8,
        direction="minimize",
    )
    space = hp.Space(lr=hp.Float(0, 1), size=hp.Int(1, 4), start=hp.Float(1, 2))
    scheduler = hp.PBT(interval=2, fraction=0.5, mutate=["lr", "size"])
    result = hp.tune(
        task,
        space.where(lambda config: config["lr"] < 0.6),
        budget=8,
        algorithm="random",
        initial=[{"lr": 1e-3}, {"lr": 0.59}],
        scheduler=scheduler,
    )
    changes = [p for t in result.trials for p in itertools.pairwise(c for _, c in t.schedule)]
    assert changes
    for old, new in changes:
        assert (old["size"], old["start"]) == (new["size"], new["start"])
        assert old["lr"] != new["lr"] < 0.6


def test_pbt_leaves_alone_what_only_the_first_state_reads():
    task = hp.Task(
        lambda config, key: (jnp.ones(()), jnp.float32(config["lr"])),
        lambda state, config, key: (state[0] * (1 - state[1]), state[1]),
        lambda state, config: state[0],
        duration=6,
        direction="minimize",
    )
    result = hp.tune(task, RATES, budget=4, algorithm="random", scheduler=hp.PBT(interval=2))
    for trial in result.trials:
        assert trial.score == pytest.approx((1 - trial.config["lr"]) ** 6, rel=1e-4)


def test_pbt_warns_of_an_interval_that_never_comes():
    with pytest.warns(UserWarning, match="replaces no trial"):
        hp.tune(decay(), RATES, budget=2, algorithm="random", scheduler=hp.PBT(interval=100))


def test_pbt_replaces_trials_that_diverge():
    space = hp.Space(lr=hp.Choice([0.1, 1e30, 2e30, 3e30]))
    scheduler = hp.PBT(interval=3, mutate=[])
    result = hp.tune(decay(), space, algorithm="grid", scheduler=scheduler)
    assert [t.score for t in result.trials] == pytest.approx([0.9**9] * 4)


@pytest.mark.parametrize("scheduler", [None, hp.Halving(), hp.PBT(interval=3)], ids=repr)
def test_a_crash_before_any_commit_changes_nothing(scheduler, tmp_path, monkeypatch):
    space = hp.Space(lr=hp.Float(0.01, 0.4), size=hp.Int(2, 6))
    options = {"budget": 8, "population": 4, "algorithm": "de", "scheduler": scheduler}
    expected = hp.tune(walk(), space, **options)
    commit, left = Loop._commit, 0

    def crashing(*arguments):
        nonlocal left
        if (left := left - 1) < 0:
            raise SystemError
        commit(*arguments)

    monkeypatch.setattr(Loop, "_commit", crashing)
    for lives in itertools.count(1):  # noqa: B007
        left = 1
        try:
            result = hp.tune(walk(), space, path=tmp_path, **options)
            break
        except SystemError:
            pass
    assert lives >= 4
    assert everything(result) == everything(hp.load(tmp_path)) == everything(expected)
    kept = [path.name for path in tmp_path.glob("*/states/*")]
    assert kept == ([f"winner-{result.best.number}"] if isinstance(scheduler, hp.PBT) else [])
    if kept:
        again = hp.tune(walk(), space, path=tmp_path, **options)
        np.testing.assert_array_equal(again.refit().state, expected.refit().state)


def test_pbt_returns_a_network_with_the_winning_weights():
    def build(config, spec, rngs):
        return nnx.Linear(64, spec.outputs, rngs=rngs)

    data = hp.data.load("digits")
    task = hp.Supervised(build, data, epochs=4, batch_size=64)
    result = hp.tune(task, RATES, budget=4, algorithm="random", scheduler=hp.PBT(interval=2))
    x, y = data.take(data.split(None).folds[0][1])
    assert np.mean(result.refit().predict(x) == y) == pytest.approx(result.best.score, abs=0.01)
    assert result.best.score > 0.85
