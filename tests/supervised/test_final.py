import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from flax import nnx
from sklearn import metrics
from training import blobs, mlp

import jaxhpo as hp

X, Y = blobs().take(np.arange(140))


@pytest.fixture(scope="module")
def pets():
    names = np.array(["cat", "dog", "eel"])[Y]
    data = hp.data.from_arrays(X, names)
    task = hp.Supervised(mlp, data, epochs=5, metrics=["f1", "auc"])
    test = data.split().test
    return task.refit({"lr": 0.05, "width": 7, "note": (1, None, True)}), X[test], names[test]


def test_class_metrics_agree_with_scikit_learn(pets):
    final, x, y = pets
    said, chances = final.predict(x), final.probabilities(x)
    assert final.test_metrics == pytest.approx(
        {
            "accuracy": metrics.accuracy_score(y, said),
            "f1": metrics.f1_score(y, said, average="macro"),
            "auc": metrics.roc_auc_score(y, chances, multi_class="ovr"),
            "loss": metrics.log_loss(y, chances),
        },
        rel=1e-5,
    )
    np.testing.assert_array_equal(final.confusion, metrics.confusion_matrix(y, said))
    assert final.baseline == pytest.approx(1 / 3, abs=0.04)
    assert final.history["duration"] == [1, 2, 3, 4, 5]
    assert final.model.layers[0].kernel.shape == (6, 7)


def test_a_saved_model_predicts_the_same_in_another_process(pets, tmp_path):
    final, x, _ = pets
    for _ in range(2):
        final.save(tmp_path / "winner")
    np.save(tmp_path / "x.npy", x)
    code = (
        "import sys, numpy, jaxhpo, training\n"
        "final = jaxhpo.load_model(sys.argv[1] + '/winner', training.mlp)\n"
        "print(final.config, final.test_score, *final.predict(numpy.load(sys.argv[1] + '/x.npy')))"
    )
    command = [sys.executable, "-c", code, str(tmp_path)]
    done = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)
    expected = f"{final.config} {final.test_score} {' '.join(final.predict(x))}\n"
    assert done.stdout == expected, done.stderr


def test_a_tilde_is_the_home_folder(pets, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    pets[0].save("~/winner")
    assert (tmp_path / "winner" / "model.json").exists()
    assert hp.load_model("~/winner", mlp).test_score == pets[0].test_score


def test_saving_and_loading_refuse_what_they_cannot_do(pets, tmp_path):
    final, folder = pets[0], tmp_path / "winner"
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(hp.InputError, match="other than a saved model"):
        final.save(tmp_path)
    with pytest.raises(hp.InputError, match="not a saved model"):
        hp.load_model(tmp_path, mlp)
    final.save(folder)
    with pytest.raises(hp.InputError, match="another model"):
        hp.load_model(folder, lambda config, spec, rngs: nnx.Linear(6, 3, rngs=rngs))
    description = json.loads((folder / "model.json").read_text())
    description["config"]["width"] = None
    (folder / "model.json").write_text(json.dumps(description))
    with pytest.raises(hp.InputError, match="'width' could not be stored"):
        hp.load_model(folder, mlp)
    assert hp.load_model(folder, mlp, config={"width": 7}).config["width"] == 7


def test_regression_answers_in_the_users_units():
    prices = 5000 + 300 * X[:, 0]
    data = hp.data.from_arrays(X, prices)

    def worst(outputs, y):
        return np.abs(outputs - y).max()

    task = hp.Supervised(mlp, data, epochs=30, lr=0.02, metrics=["mae", "r2", worst])
    final, test = task.refit({}), data.split().test
    said = final.predict(X[test])
    assert task.direction == "minimize"
    # Near 5,000, float32 rounds each answer by 0.0005.
    rmse = metrics.root_mean_squared_error(prices[test], said)
    assert final.test_score == pytest.approx(rmse, rel=1e-4)
    assert final.test_metrics["mae"] == pytest.approx(np.abs(prices[test] - said).mean(), rel=1e-4)
    assert final.test_metrics["worst"] == pytest.approx(metrics.max_error(prices[test], said), 1e-4)
    assert final.test_metrics["r2"] == pytest.approx(metrics.r2_score(prices[test], said), 1e-4)
    assert final.test_score < final.baseline / 4


def test_masked_tokens_count_in_neither_training_nor_scores():
    rng = np.random.default_rng(0)
    tokens = rng.integers(0, 4, (120, 5))
    mask = rng.random(tokens.shape) < 0.3
    data = hp.data.from_arrays(tokens, np.where(mask, tokens, (tokens + 1) % 4), mask=mask)
    task = hp.Supervised(lambda c, spec, rngs: nnx.Embed(4, 4, rngs=rngs), data, lr=0.2, epochs=8)
    final = task.refit({})
    assert final.test_score == 1.0
    assert final.confusion.sum() == mask[data.split().test].sum()
    np.testing.assert_array_equal(final.predict(tokens), tokens)


def test_only_a_refit_reads_the_test_rows(monkeypatch):
    data, read, take = blobs(), [], hp.data.Dataset.take
    monkeypatch.setattr(
        hp.data.Dataset, "take", lambda self, rows: read.extend(np.ravel(rows)) or take(self, rows)
    )
    task, test = hp.Supervised(mlp, data, epochs=1, folds=2), set(data.split(2).test)
    hp.evaluate(task, [{"lr": 0.01}])
    assert read
    assert not test & set(read)
    task.refit({"lr": 0.01})
    assert sorted(row for row in read if row in test) == sorted(test)


def test_a_metric_that_fails_on_the_curves_rows_does_not_cost_the_model():
    def picky(outputs, y):
        if len(y) > 100:
            raise ValueError("too many")
        return float(len(y))

    data = blobs()
    final = hp.Supervised(mlp, data, epochs=2, metric=picky, direction="maximize").refit({})
    assert final.test_score == len(data.split().test)
    assert list(final.history) == ["duration", "loss"]
