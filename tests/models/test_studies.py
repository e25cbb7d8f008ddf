import math
from fractions import Fraction
from functools import partial
from itertools import product

import jax
import numpy as np
import pytest
from flax import nnx
from reproduction.generated import blobs
from scipy.special import expit

import jaxhpo as hp
from jaxhpo_models import cuckoo, harmony, vgg, whale

STUDIES = whale.STUDIES | cuckoo.STUDIES | harmony.STUDIES


def spec(shape, classes):
    return hp.data.Spec(shape, np.dtype("float32"), classes, "classes")


def weight_shapes(build, config, shape, classes):
    """Return the shapes of a network's weights, after checking that it gives logits."""

    def run(x):
        model = build(config, spec(shape, classes), nnx.Rngs(0))
        return model(x), jax.tree.leaves(nnx.state(model, nnx.Param))

    logits, weights = jax.eval_shape(run, spec(shape, classes).batch(2))
    assert logits.shape == (2, classes)
    return [weight.shape for weight in weights]


@pytest.mark.parametrize("name", STUDIES)
def test_a_study_has_the_papers_budget_and_a_description(name, monkeypatch, tmp_path):
    folders = []

    def load(name, data_dir):
        folders.append(data_dir)
        return blobs(name, (16, 16, 1), 30)

    monkeypatch.setattr(hp.data, "load", load)
    study = STUDIES[name](tmp_path)
    assert folders == [tmp_path]
    budgets = {"whale": (20, 5), "cuckoo": (100, 25), "harmony": (40, 10)}
    assert (study["budget"], study["population"]) == budgets[name.split("-")[0]]
    study["task"].check(list(study["space"].parameters))
    assert ("stand-in" in STUDIES[name].__doc__) == ("hapt" in name or "faces" in name)
    assert ("stand-in" in study["task"].data.name) == ("faces" in name)


def test_the_whale_networks_have_the_papers_layers():
    fashion = weight_shapes(whale.build_fashion, {}, (28, 28, 1), 10)
    assert fashion == [(512,), (784, 512), (10,), (512, 10)]
    reuters = weight_shapes(whale.build_reuters, {}, (10_000,), 46)
    assert reuters == [(64,), (10_000, 64), (64,), (64, 64), (46,), (64, 46)]
    assert whale.SPACE.size == 6 * 50 * 7


def test_whale_configs_that_differ_in_epochs_are_one_run_on_each_fold():
    task = whale.task(whale.build_reuters, blobs("reuters", (12,)))
    plan = hp.plan(task, [{"optimizer": "adamax", "epochs": epochs} for epochs in (5, 20, 50)])
    assert [program.runs for program in plan.programs] == [3]


@pytest.mark.parametrize(
    ("model", "weights"),
    [
        ("cnn", (5 * 25 + 1) * 64 + (10 * 64 + 1) * 5),
        ("lstm", 4 * 128 * (25 + 128 + 1) + (128 + 1) * 5),
        ("cnn-lstm", (5 * 25 + 1) * 64 + 4 * 128 * (64 + 128 + 1) + (128 + 1) * 5),
    ],
)
def test_the_cuckoo_networks_have_the_right_number_of_weights(model, weights):
    shapes = weight_shapes(cuckoo.BUILDS[model], cuckoo.HAND_SET[model], (10, 25), 5)
    assert sum(map(math.prod, shapes)) == weights


def test_the_lstm_is_the_standard_cell():
    rng, layer = (
        np.random.default_rng(0),
        nnx.eval_shape(lambda: cuckoo.LastState(3, 2, rngs=nnx.Rngs(0))),
    )
    graph, shapes = nnx.split(layer)
    layer = nnx.merge(graph, jax.tree.map(lambda s: rng.normal(size=s.shape).astype("f4"), shapes))
    x, cell = rng.normal(size=(4, 6, 3)).astype("f4"), layer.cell
    w, u, b = (
        np.asarray(p[...]) for p in (cell.dense_i.kernel, cell.dense_h.kernel, cell.dense_h.bias)
    )
    c = h = np.zeros((4, 2))
    for step in x.swapaxes(0, 1):
        i, f, g, o = np.split(step @ w + h @ u + b, 4, axis=1)
        c = expit(f) * c + expit(i) * np.tanh(g)
        h = expit(o) * np.tanh(c)
    np.testing.assert_allclose(jax.jit(layer.__call__)(x), h, atol=1e-5)


def test_the_vgg_follows_the_papers_vector():
    shapes = weight_shapes(vgg.build_vgg, harmony.WINNERS["cifar10"], (32, 32, 3), 10)
    assert [shape for shape in shapes if len(shape) > 1] == [
        *[(4, 4, 3, 96), (4, 4, 96, 96), (3, 3, 96, 128), (3, 3, 128, 128)],
        *[(4, 4, 128, 128), (4, 4, 128, 128), (5, 5, 128, 128), (5, 5, 128, 128)],
        *[(2 * 2 * 128, 60), (60, 100), (100, 10)],
    ]
    assert vgg.SPACE.dimensions == 20
    for winner in harmony.WINNERS.values():
        assert vgg.SPACE.config(vgg.SPACE.encode(winner, np.zeros(20))) == winner


def test_the_vgg_takes_sides_that_do_not_halve_evenly_and_refuses_short_ones():
    plain = partial(vgg.build_vgg, convolutions=1, batch_norm=False)
    assert (3 * 4 * 128, 60) in weight_shapes(plain, harmony.WINNERS["fashion"], (60, 64, 1), 4)
    with pytest.raises(hp.InputError, match="16 pixels"):
        weight_shapes(plain, harmony.WINNERS["fashion"], (8, 8, 1), 4)


def test_vgg16_has_sixteen_layers():
    shapes = weight_shapes(vgg.build_vgg16, vgg.VGG16, (28, 28, 1), 10)
    widths = [shape[-1] for shape in shapes if len(shape) > 1]
    assert widths == [64] * 2 + [128] * 2 + [256] * 3 + [512] * 6 + [512, 512, 10]


@pytest.mark.parametrize(
    ("name", "stock"),
    [
        ("relu", nnx.relu),
        ("leaky_relu", partial(nnx.leaky_relu, negative_slope=0.3)),
        ("elu", nnx.elu),
    ],
)
def test_an_activation_equals_the_stock_one(name, stock):
    x = np.array([-200, -3, -1e-3, 1e-3, 3, 200], np.float32)
    ours, theirs = jax.jit(
        lambda x: [jax.vmap(jax.value_and_grad(f))(x) for f in (vgg.ACTIVATIONS[name], stock)]
    )(x)
    np.testing.assert_allclose(ours, theirs, rtol=1e-6, atol=1e-7)


def test_vggs_that_differ_in_everything_share_a_program():
    build = partial(vgg.build_vgg, convolutions=1, thinning=16)
    task = harmony.search_task(blobs("images", (16, 16, 1), 30), 1, build=build)
    configs = vgg.SPACE.configs(vgg.SPACE.decode(np.repeat([[0.0], [0.5], [1.0]], 20, axis=1)))
    assert len(hp.plan(task, configs).programs) == 1


@pytest.mark.parametrize(
    ("name", "ends"), [("fashion", (1, 3)), ("cifar10", (2, 5)), ("savee", (10, 25))]
)
def test_the_epochs_formula_equals_exact_arithmetic(name, ends):
    formula, found = harmony.EXPERIMENTS[name].epochs, []
    a, b, c = map(Fraction, (formula.a, formula.b, formula.c))
    for lr, size in product([1, 3, 10, 30], [32, 64, 128, 256]):
        found.append(formula({"lr": lr / 1000, "batch_size": size}))
        assert found[-1] == math.ceil(a * (30 - lr) / 29 + b * (size - 32) / 224 + c)
    assert (min(found), max(found)) == ends
