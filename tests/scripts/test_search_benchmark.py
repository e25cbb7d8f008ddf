"""The search benchmarks must measure what they say."""

import json

import benchmark_search as benchmark
import numpy as np
import pytest
import search_problems as problems

from jaxhpo.space import Int, Space


def test_a_curve_counts_repeats_and_follows_the_best_observed_loss():
    told = []

    def loss(codes, rng):
        told.extend(codes[:, 0])
        return codes[:, 0]

    problem = problems.Problem("line", Space(a=Int(0, 30)), loss, lambda codes: 100 - codes[:, 0])
    curve = benchmark.run("ga", problem, budget=40, population=4, seed=0)
    assert len(told) < len(curve) == 40
    assert (np.diff(curve) >= 0).all()
    assert (curve[0], curve[-1]) == (100 - told[0], 100 - min(told))


def test_finished_runs_are_kept_and_a_missing_family_is_skipped(tmp_path, monkeypatch, capsys):
    pytest.importorskip("optuna")
    monkeypatch.setenv("JAXHPO_DATA", str(tmp_path))
    families = {"made up": lambda: problems.conditional(1), "tables": problems.tables}
    suite = benchmark.Suite(families, 20, 10, 2, ("random", "optuna-random"))
    first = benchmark.table(benchmark.measure(suite, tmp_path))
    assert "Skipping tables" in capsys.readouterr().err
    monkeypatch.delattr(benchmark, "run")
    assert benchmark.table(benchmark.measure(suite, tmp_path)) == first


def test_a_tables_regret_is_the_rank_of_its_mean(real_data, monkeypatch):
    folder = real_data("hpo_nasbench201")
    monkeypatch.setenv("JAXHPO_DATA", str(folder.parent))
    problem = next(problems.tables("nasbench201", noisy=True))
    means = np.nanmean(np.load(folder / "cifar10.npz")["val_acc"], axis=-1)
    best = np.array([np.unravel_index(means.argmax(), means.shape)], float)
    assert list(problem.space.parameters) == list(json.loads((folder / "space.json").read_text()))
    assert problem.regret(best) == 1
    assert np.isfinite(
        problem.loss(problem.space.numbered(range(5000)), np.random.default_rng(0))
    ).all()
