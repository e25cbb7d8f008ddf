"""`minimize` and `maximize`."""

import io
import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from toys import PLANE, bowl

import jaxhpo as hp

QUICK = {"budget": 30, "population": 6, "algorithm": "de"}
MIXED = hp.Space(
    x=hp.Float(0, 1, step=0.1),
    n=hp.Int(1, 4),
    size=hp.Ordinal([16, 32]),
    shape=hp.Choice([(1, 2), None]),
    flag=hp.Choice([False, True]),
    extra=hp.Float(0, 1, when={"flag": True}),
)


def mixed(config):
    plain = len(config["shape"] or ()) + (config["extra"] if config["flag"] is True else 7)
    return config["x"] + 10 * config["n"] + config["size"] + plain


@pytest.fixture(scope="module")
def mixed_result():
    traced = []

    def function(config):
        traced.append(config)
        return mixed(config)

    return hp.minimize(function, MIXED, budget=60, population=20, algorithm="random"), traced


def test_scores_equal_a_plain_loop_over_the_exact_configs(mixed_result):
    result, _ = mixed_result
    for trial in result.trials:
        assert trial.score == pytest.approx(mixed(trial.config), rel=1e-6)
        assert trial.config["x"] in [n / 10 for n in range(11)]
        assert type(trial.config["n"]) is int
        assert ("extra" in trial.config) == trial.config["flag"]
    assert result.best.score == min(t.score for t in result.trials)


def test_numbers_are_traced_and_each_group_of_other_values_once(mixed_result):
    _, traced = mixed_result
    assert len({(config["shape"], config["flag"]) for config in traced}) == len(traced) == 4
    assert all(isinstance(config["x"], jax.core.Tracer) for config in traced)
    assert all(config["n"].dtype == config["size"].dtype == jnp.int32 for config in traced)


def test_the_data_frame_has_exact_values_and_gaps_for_inactive_ones(mixed_result):
    result, _ = mixed_result
    frame = result.to_dataframe()
    assert frame["score"].tolist() == [t.score for t in result.trials]
    assert frame["shape"].tolist() == [t.config["shape"] for t in result.trials]
    assert frame["extra"].isna().tolist() == (~frame["flag"]).tolist()
    assert frame["n"].dtype == np.int64


def test_a_parameter_never_hides_a_column():
    space = hp.Space(score=hp.Float(0, 1), k=hp.Choice([0, 1]), n=hp.Int(1, 3, when={"k": 1}))
    result = hp.minimize(lambda c: -c["score"], space, budget=12, algorithm="random")
    frame = result.to_dataframe()
    np.testing.assert_allclose(frame["score"], -frame["config.score"], rtol=1e-6)
    assert frame["n"].dtype == pd.Int64Dtype()


def test_maximize_mirrors_minimize():
    low, high = hp.minimize(bowl, PLANE, **QUICK), hp.maximize(lambda c: -bowl(c), PLANE, **QUICK)
    assert [t.config for t in low.trials] == [t.config for t in high.trials]
    assert high.best.score == -low.best.score == max(t.score for t in high.trials)


def test_each_trial_gets_a_key_of_its_own():
    def noise(config, key):
        return jax.random.uniform(key)

    first, again = (hp.minimize(noise, PLANE, **QUICK) for _ in range(2))
    assert first.trials == again.trials
    assert len({t.score for t in first.trials}) == len({t.config for t in first.trials}) > 20


def test_a_nan_fails_its_trial_alone_and_all_of_them_is_an_error():
    result = hp.minimize(lambda c: jnp.log(c["x"]), PLANE, **QUICK)
    assert {t.status for t in result.trials} == {"complete", "failed"}
    assert all((t.status == "failed") == (t.config["x"] <= 0) for t in result.trials)
    with pytest.raises(hp.JaxhpoError, match=r"All 30 .*\n  30 x The score is nan"):
        hp.minimize(lambda c: c["x"] * jnp.nan, PLANE, **QUICK)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda c: 1 if c["x"] > 0 else 0, "numbers arrive traced"),
        (lambda c: np.sin(c["x"]), "numbers arrive traced"),
        (lambda c: c["xx"], "not in the space. Did you mean 'x'"),
        (lambda c: jnp.ones(2), "one real number"),
        (lambda c: None, "one real number"),
        (lambda: 0, r"f\(config\) or f\(config, key\)"),
        ("sphere", r"f\(config\) or f\(config, key\)"),
    ],
)
def test_a_bad_function_is_refused_and_leaves_no_study(function, message, tmp_path):
    with pytest.raises(hp.InputError, match=message):
        hp.minimize(function, PLANE, path=tmp_path, **QUICK)
    assert len(hp.minimize(bowl, PLANE, path=tmp_path, **QUICK).trials) == 30


def test_trials_take_little_more_memory_than_their_numbers():
    options = {"budget": 100_000, "algorithm": "random"}
    hp.minimize(bowl, PLANE, callbacks=[lambda *_: True], **options)
    tracemalloc.start()
    result = hp.minimize(bowl, PLANE, **options)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result.trials[-1].number == 99_999
    assert peak < 250 * 100_000


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize(
    ("stream", "progress", "shown"),
    [(Terminal, True, True), (Terminal, False, False), (io.StringIO, True, False)],
)
def test_the_bar_shows_on_a_terminal_only(stream, progress, shown, monkeypatch, capsys):
    monkeypatch.setattr("sys.stderr", screen := stream())
    result = hp.minimize(bowl, PLANE, progress=progress, **QUICK)
    line = f"30/30 trials  best score {result.best.score:.5g}  0:00:00 left"
    assert line in screen.getvalue() if shown else not screen.getvalue()
    assert not capsys.readouterr().out
