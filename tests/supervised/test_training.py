"""The engine against a plain Flax loop, one candidate at a time."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import linen, nnx
from training import blobs, cross_entropy, mlp, outcomes, plain_loop, run

import jaxhpo as hp
from jaxhpo.engine import Engine, Job, backend
from jaxhpo.supervised import feeder
from jaxhpo.supervised import task as task_module

DATA = blobs()


def loss_alone(build, config, rule, **options):
    return pytest.approx(cross_entropy(*plain_loop(build, config, DATA, rule, **options)), rel=2e-4)


def test_mixed_widths_batches_folds_and_seeds_train_as_they_would_alone():
    configs = [
        {"width": 5, "batch_size": 16, "epochs": 2, "lr": 0.02},
        {"width": 12, "batch_size": 25, "epochs": 3, "lr": 0.01},
        {"width": 9, "batch_size": 500, "epochs": 5, "lr": 0.03},
    ]
    with Engine(hp.Supervised(mlp, DATA, folds=3, metric="loss")) as engine:
        found = outcomes(engine, [Job(config, seeds=(0, 1)) for config in configs])
        assert engine.compiled == 1
    for number, (config, outcome) in enumerate(zip(configs, found, strict=True)):
        place = {"fold": number, "folds": 3, "repeat": number % 2}
        expected = loss_alone(mlp, config, optax.adam(config["lr"]), **place)
        assert outcome.scores[number, number % 2] == expected
        assert outcome.metrics["parameters"] == 10 * config["width"] + 3


NAMED = [
    (
        {"optimizer": "sgd", "momentum": 0.8, "weight_decay": 0.1},
        optax.chain(optax.add_decayed_weights(0.1), optax.sgd(0.01, 0.8)),
    ),
    ({"optimizer": "sgd", "schedule": "cosine"}, optax.sgd(optax.cosine_decay_schedule(0.01, 6))),
    ({"optimizer": "rmsprop", "rho": 0.5}, optax.rmsprop(0.001, decay=0.5)),
    ({"optimizer": "adamw", "lr": 0.1, "weight_decay": 0.5}, optax.adamw(0.1, weight_decay=0.5)),
    ({"optimizer": "adamax"}, optax.adamax(0.002)),
    ({"optimizer": "adagrad"}, optax.adagrad(0.01)),
    ({"optimizer": "adadelta"}, optax.adadelta(1.0)),
]


def test_named_optimizers_are_optaxs_in_one_program_or_in_many(monkeypatch):
    lengths = {"batch_size": len(DATA.split().folds[0][0]) // 2, "epochs": 3}
    configs = [settings | lengths for settings, _ in NAMED]
    expected = [loss_alone(mlp, lengths, rule) for _, rule in NAMED]
    for mixes, programs in (True, 2), (False, len(NAMED)):
        changed = dataclasses.replace(backend.local_backend(), mixes_optimizers=mixes)
        monkeypatch.setattr(task_module, "local_backend", lambda changed=changed: changed)
        with Engine(hp.Supervised(mlp, DATA, metric="loss")) as engine:
            assert [outcome.score for outcome in outcomes(engine, configs)] == expected
            assert engine.compiled == programs


def test_a_users_chain_sees_true_shapes_and_steps():
    def chain(config, steps):
        matrices = lambda params: jax.tree.map(lambda leaf: leaf.ndim == 2, params)  # noqa: E731
        return optax.lamb(optax.linear_schedule(config["lr"], 0, steps), mask=matrices)

    rows = len(DATA.split().folds[0][0])
    configs = [{"width": w, "epochs": e, "lr": 0.1, "batch_size": 20} for w, e in [(4, 2), (7, 3)]]
    with Engine(hp.Supervised(mlp, DATA, optimizer=chain, metric="loss")) as engine:
        found = outcomes(engine, configs)
        assert engine.compiled == 1
    assert found[0].score == loss_alone(mlp, configs[0], chain(configs[0], 2 * -(-rows // 20)))


def test_epochs_share_a_run_unless_a_schedule_reads_them():
    configs = [{"epochs": epochs} for epochs in (1, 2, 5)]
    for options, runs in [
        ({}, 1),
        ({"schedule": "cosine"}, 3),
        ({"optimizer": lambda config, steps: optax.sgd(0.1)}, 1),
        ({"optimizer": lambda config, steps: optax.sgd(optax.linear_schedule(1, 0, steps))}, 3),
    ]:
        plan = hp.plan(hp.Supervised(mlp, DATA, **options), configs)
        assert sum(program.runs for program in plan.programs) == runs


def normed(config, spec, rngs):
    return nnx.Sequential(
        nnx.Linear(6, config["width"], use_bias=False, rngs=rngs),
        nnx.BatchNorm(config["width"], momentum=0.5, rngs=rngs),
        nnx.Dropout(config["rate"], rngs=rngs),
        nnx.Linear(config["width"], spec.outputs, rngs=rngs),
    )


def test_batch_norm_dropout_and_class_weights():
    rows = len(DATA.split().folds[0][0])
    configs = [
        {"width": width, "rate": rate, "batch_size": rows, "epochs": 6}
        for width, rate in [(5, 0.2), (11, 0.5)]
    ]
    task = hp.Supervised(normed, DATA, optimizer="sgd", lr=0.3, metric="loss", class_weights={1: 4})
    expected = loss_alone(normed, configs[0], optax.sgd(0.3), weights=[1.0, 4.0, 1.0])
    assert run(task, configs)[0].score == expected


def test_many_learning_rates_read_one_batch_and_stop_at_their_own_epochs(two_cores):
    configs = [{"lr": 0.001 * n, "batch_size": 8, "epochs": 10 + n % 3} for n in range(1, 14)]
    task = hp.Supervised(mlp, DATA, metric="loss")
    with Engine(task) as engine:
        assert engine.rehearse([Job(config) for config in configs])[0].packs[0].shape.aligned
        found = outcomes(engine, configs)
    assert found[3].score == loss_alone(mlp, configs[3], optax.adam(0.004))


def test_streaming_gives_the_scores_of_data_on_the_device(monkeypatch):
    monkeypatch.setattr(feeder, "WINDOW_BYTES", 4000)
    monkeypatch.setattr(feeder, "CHUNK", 16)
    configs = [{"batch_size": 7, "lr": 0.01}, {"batch_size": 10, "lr": 0.03}]
    options = {"folds": 2, "epochs": 3, "metrics": ["f1"]}
    held, streamed = (run(hp.Supervised(mlp, DATA, stream=s, **options), configs) for s in (0, 1))
    for one, other in zip(held, streamed, strict=True):
        assert one.metrics == pytest.approx(other.metrics, rel=1e-5)


class Linen(linen.Module):
    width: int

    @linen.compact
    def __call__(self, x, train):
        x = linen.BatchNorm(use_running_average=not train, momentum=0.5)(x["a"] + x["b"][:, None])
        x = linen.Dropout(0.1, deterministic=not train)(linen.relu(linen.Dense(self.width)(x)))
        return linen.Dense(3)(x)


def test_a_linen_model_with_pytree_inputs():
    x, y = DATA.take(np.arange(len(DATA)))
    data = hp.data.from_arrays({"a": x, "b": np.full(len(x), 50, np.float32)}, y)
    task = hp.Supervised(lambda c, spec, rngs: Linen(c["width"]), data, lr=0.03, epochs=10)
    together = run(task, [Job({"width": 6}, keep=True), Job({"width": 13}, keep=True)])
    final = task.final({"width": 6}, together[0].state)
    np.testing.assert_allclose(
        final.model.variables["batch_stats"]["BatchNorm_0"]["mean"], 50, 0.03
    )
    rows = data.split().folds[0][1]
    logits = final.model(data.take(rows)[0], train=False)
    assert together[0].score == pytest.approx(np.mean(logits.argmax(axis=1) == y[rows]))
    assert together[0].score > 0.6


def test_a_frozen_backbone_is_held_once_and_never_changes():
    backbone = nnx.Linear(6, 400, rngs=nnx.Rngs(5))

    class Head(nnx.Module):
        def __init__(self, config, spec, rngs):
            self.backbone, self.head = backbone, nnx.Linear(400, spec.outputs, rngs=rngs)

        def __call__(self, x):
            return self.head(self.backbone(x))

    task = hp.Supervised(Head, DATA, frozen="backbone", epochs=3)
    found = run(task, [Job({"lr": lr}, keep=True) for lr in (0.001, 0.003)])
    assert all(leaf.shape != (6, 400) for leaf in found[0].state[0])
    model = task.final({"lr": 0.001}, found[0].state).model
    np.testing.assert_array_equal(model.backbone.kernel[...], backbone.kernel[...])
    assert found[1].score > 0.6


def test_augmentation_changes_training_rows_only_and_ignores_padding():
    def noisy(key, x):
        return x + jax.random.normal(key, x.shape)

    config, options = {"batch_size": 9}, {"epochs": 2, "lr": 0.03, "metric": "loss"}
    task = hp.Supervised(mlp, DATA, augment=noisy, **options)
    assert run(task, [config])[0].score == pytest.approx(
        run(task, [config, {"batch_size": 20}])[0].score, rel=1e-4
    )
    blind = hp.Supervised(mlp, DATA, augment=lambda key, x: jnp.zeros_like(x), **options)
    [outcome] = run(blind, [Job(config, keep=True)])
    x, y = DATA.take(DATA.split().folds[0][1])
    logits = np.asarray(blind.final(config, outcome.state).model(x))
    assert outcome.score == pytest.approx(cross_entropy(logits, y), rel=1e-4)
    assert outcome.score > 0.9


def test_a_diverged_network_fails_even_though_its_accuracy_is_finite():
    def linear(config, spec, rngs):
        return nnx.Sequential(*mlp(config, spec, rngs).layers[::2])

    task = hp.Supervised(linear, DATA, optimizer="sgd", epochs=8)
    good, bad = run(task, [{"lr": 0.1}, {"lr": 1e12}])
    assert good.score > 0.6
    assert "diverged" in bad.error


def test_epochs_and_steps_are_never_one_run():
    plan = hp.plan(hp.Supervised(mlp, DATA), [{"epochs": 3}, {"steps": 3}])
    assert sum(program.runs for program in plan.programs) == 2


def test_class_weights_count_in_batches_of_one():
    config = {"batch_size": 1, "epochs": 1}
    task = hp.Supervised(mlp, DATA, optimizer="sgd", metric="loss", class_weights=[1, 9, 1])
    assert run(task, [config])[0].score == loss_alone(
        mlp, config, optax.sgd(0.01), weights=[1, 9, 1]
    )


def test_a_change_in_the_loss_is_seen_by_the_next_sweep():
    scale = [1.0]
    task = hp.Supervised(mlp, DATA, loss=lambda outputs, y: scale[0] * outputs.sum(axis=-1))
    before = task.candidate({}, 0).traces
    scale[0] = 2.0
    task.forget()
    assert task.candidate({}, 0).traces != before
