"""Batches that a CPU computes in parts, against a plain Flax loop on whole batches."""

import dataclasses
import math

import fusion_networks as networks
import jax
import numpy as np
import optax
import pytest
from flax import nnx
from training import cross_entropy, mlp, outcomes, plain_loop, run

import jaxhpo as hp
from jaxhpo.engine import Engine, backend
from jaxhpo.supervised import task as task_module
from jaxhpo.supervised.twins import find_twins

pytestmark = pytest.mark.usefixtures("two_cores")


def windows(distinct, rows=400):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(distinct, 10, 6)).astype(np.float32)[np.arange(rows) % distinct]
    # Equal windows need not have equal labels.
    return hp.data.from_arrays(x, (x[:, 0, 0] > 0) + (rng.random(rows) < 0.2).astype(int))


def cnn(config, spec, rngs):
    return networks.cnn(rngs, filters=config.get("filters", 64), kernel=3)


@pytest.mark.parametrize("distinct", [400, 30])
def test_all_large_batches_share_a_program_and_train_as_whole_ones(distinct):
    data, rule = windows(distinct), optax.sgd(0.1)
    configs = [{"filters": f, "batch_size": b, "epochs": 3} for f, b in [(60, 70), (64, 1000)]]
    task = hp.Supervised(cnn, data, optimizer="sgd", lr=0.1, metric="loss", class_weights={1: 4})
    with Engine(task) as engine:
        found = outcomes(engine, configs)
        assert engine.compiled == 1
    for config, outcome in zip(configs, found, strict=True):
        alone = plain_loop(cnn, config, data, rule, weights=[1.0, 4.0, 1.0])
        assert outcome.score == pytest.approx(cross_entropy(*alone), rel=2e-4)
    # Only the larger batch gains by merging its equal rows.
    passes = [math.ceil(task.candidate(config, 0).passes) for config in configs]
    assert passes == [3, 8 if distinct == 400 else 2]


def keep_whole(monkeypatch):
    whole = dataclasses.replace(backend.local_backend(), part=None)
    monkeypatch.setattr(task_module, "local_backend", lambda: whole)


def language_model(config, spec, rngs):
    return networks.transformer(rngs, heads=1, depth=16, hidden=16)


@pytest.mark.parametrize("case", ["augmented", "masked tokens"])
def test_parts_change_no_score(case, monkeypatch):
    if case == "augmented":
        build, data = cnn, windows(30)
        options = {"augment": lambda key, x: x + jax.random.normal(key, x.shape)}
    else:
        tokens = np.random.default_rng(0).integers(0, 3, (300, 4))
        build, options = language_model, {}
        data = hp.data.from_arrays(tokens, tokens[:, ::-1], mask=tokens > 0)
    options |= {"optimizer": "sgd", "lr": 0.1, "batch_size": 100, "epochs": 3, "metric": "loss"}
    task = hp.Supervised(build, data, **options)
    assert task.candidate({}, 0).passes > 1
    [parted] = run(task, [{}])
    keep_whole(monkeypatch)
    assert task.candidate({}, 0).passes == 1
    assert parted.score == pytest.approx(run(task, [{}])[0].score, rel=2e-4)


def test_batches_stay_whole_where_parts_would_be_wrong_or_slower():
    def followed_by(layer):
        return lambda config, spec, rngs: nnx.Sequential(cnn(config, spec, rngs), layer(rngs))

    def dense(config, spec, rngs):
        return nnx.Sequential(lambda x: x[:, 0], mlp({"width": 2000}, spec, rngs))

    def first(x):
        return x[:, :3]

    def wide_head(config, spec, rngs):
        convolution = nnx.Conv(6, 600, (20,), rngs=rngs)
        return nnx.Sequential(convolution, networks.flatten, nnx.Linear(6000, 60, rngs=rngs), first)

    def passes(build, batch_size=128, **options):
        task = hp.Supervised(build, windows(400), **options)
        return task.candidate({"batch_size": batch_size}, 0).passes

    assert passes(followed_by(lambda rngs: nnx.LayerNorm(3, rngs=rngs))) == 4
    assert passes(followed_by(lambda rngs: nnx.BatchNorm(3, rngs=rngs))) == 1
    assert passes(followed_by(lambda rngs: nnx.Dropout(0.1, rngs=rngs))) == 1
    assert passes(cnn, loss=lambda logits, y: (logits - logits.mean()).sum(axis=1) ** 2) == 1
    assert passes(cnn, loss=optax.softmax_cross_entropy_with_integer_labels) == 4
    assert passes(dense) == passes(wide_head) == passes(cnn, 63) == passes(cnn, stream=True) == 1
    assert passes(lambda config, spec, rngs: cnn({"filters": 2}, spec, rngs)) == 1


def test_a_frozen_dense_body_counts_among_the_weights_that_each_part_would_read():
    class Tuned(nnx.Module):
        def __init__(self, config, spec, rngs):
            self.body, self.head = nnx.Linear(60, 900, rngs=rngs), nnx.Linear(900, 3, rngs=rngs)

        def __call__(self, x):
            return self.head(self.body(networks.flatten(x)))

    task = hp.Supervised(Tuned, windows(400), frozen="body")
    assert task.candidate({"batch_size": 128}, 0).passes == 1


def test_a_plan_counts_the_empty_rows_of_the_last_part_as_padding(monkeypatch):
    task, configs = hp.Supervised(cnn, windows(400)), [{"batch_size": 72}]
    parted = hp.plan(task, configs)
    assert parted.padding == pytest.approx(1 - 72 / 96)
    keep_whole(monkeypatch)
    assert parted.flops == pytest.approx(hp.plan(task, configs).flops)


def test_twins_are_the_rows_that_are_equal_in_every_input_and_the_target():
    rng = np.random.default_rng(0)
    a, b, y = rng.integers(0, 2, (700, 2)), rng.integers(0, 3, (700, 1)), rng.integers(0, 2, 700)
    rows = np.arange(100, 700)
    table = np.c_[a, b, y][rows].tolist()
    twins = find_twins(hp.data.from_arrays({"a": a, "b": b.astype("f4")}, y), rows)
    assert twins.first.tolist() == list(map(table.index, table))
    assert twins.distinct(600) == 24
    assert find_twins(windows(400), np.arange(400)) is None
