"""The history, the Gaussian process, CMA-ES in mixed spaces, and what `auto` chooses."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from rule_runs import cube_space, key, loop
from scipy import optimize
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, Matern, WhiteKernel

from jaxhpo import algorithms
from jaxhpo.algorithms.cube import Cube
from jaxhpo.algorithms.gp import _parents
from jaxhpo.algorithms.history import CAPACITY, History
from jaxhpo.algorithms.process import Process
from jaxhpo.space import Choice, Float, Int, Space

DISCRETE = Space(
    kind=Choice([*"abcd"]),
    units=Int(1, 12, log=True),
    depth=Int(1, 3, when={"kind": ["a", "b"]}),
    gate=Choice([True, False], when={"depth": 3}),
)


def bowl(positions):
    return ((positions[:, :3] - np.array([0.8, 0.15, 0.65])) ** 2).sum(axis=1)


def test_the_cube_agrees_with_the_space():
    space = Space(**DISCRETE.parameters, big=Int(1, 50_000, log=True, when={"gate": True}))
    cube, positions = Cube(space), np.random.default_rng(0).random((500, 5), np.float32)
    codes = space.decode(positions)
    snapped, active, digests = jax.jit(lambda x: (cube.snap(x), cube.active(x), cube.digest(x)))(
        space.positions(codes).astype(np.float32)
    )
    np.testing.assert_array_equal(space.decode(snapped), codes)
    np.testing.assert_array_equal(active, space.active(codes))
    assert len(np.unique(digests)) == len(np.unique(codes, axis=0))


def test_a_full_history_keeps_the_best_and_the_newest():
    losses = np.random.default_rng(0).permutation(3000).astype(np.float32)
    history, add = History.empty(Cube(cube_space(1))), jax.jit(History.add)
    for batch in losses.reshape(-1, 100):
        history = add(history, batch[:, None], batch)
    np.testing.assert_array_equal(history.positions[:, 0], history.losses)
    assert {*range(CAPACITY // 2), *losses[-500:]} <= set(history.losses.tolist())


def test_the_process_agrees_with_scikit_learn():
    rng, process = np.random.default_rng(0), Process(Cube(cube_space(3)))
    x, queries = rng.random((64, 3)), rng.random((20, 3))
    y, filled = np.sin(6 * x[:, 0]) + x[:, 1] + rng.normal(0, 0.1, 64), np.arange(64) < 50

    def peer(logs):
        lengths = np.exp(logs[:3])
        signal = np.exp(logs[3]) * (Matern(lengths, nu=1.5) + 0.15 * Matern(lengths / 4, nu=1.5))
        kernel = signal + ConstantKernel(1.0) + WhiteKernel(np.exp(logs[4]) + 1e-4)
        return GaussianProcessRegressor(kernel, optimizer=None).fit(x[filled], y[filled])

    def improbability(logs):
        prior = (((logs - process.prior) / [1, 1, 1, 1, 1.5]) ** 2).sum() / 2
        return prior - peer(logs).log_marginal_likelihood_value_

    @jax.jit
    def fit(logs):
        with jax.default_matmul_precision("highest"):
            posterior = process.fit(logs, jnp.asarray(x), y * filled, jnp.asarray(filled))
            means, variances, _ = posterior.predict(process.features(posterior.logs, queries))
        return posterior.logs, means, variances + posterior.noise

    logs, means, variances = jax.device_get(fit(fit(process.prior.astype(np.float32))[0]))
    expected, deviations = peer(logs).predict(queries, return_std=True)
    np.testing.assert_allclose(means, expected, atol=2e-3)
    np.testing.assert_allclose(variances, deviations**2, atol=2e-3)
    assert improbability(logs) < optimize.minimize(improbability, process.prior, tol=1e-2).fun + 0.3


@pytest.mark.parametrize(
    ("name", "options", "rounds"),
    [
        ("gp", {"acquisition": "ei", "targets": "standardised", "design": "uniform"}, 8),
        ("tpe", {}, 4),
    ],
)
def test_a_model_never_asks_again_for_what_it_knows(name, options, rounds):
    rule = algorithms.FACTORIES[name](DISCRETE, population=5, budget=40, startup=5, **options)
    positions, _, _ = loop(rule, bowl, rounds)
    configs = DISCRETE.configs(DISCRETE.decode(positions.reshape(-1, 4)))
    assert len(set(configs)) == len(set(configs[:5])) + 5 * (rounds - 1)


def test_in_many_dimensions_some_parents_average_the_successful_leaders():
    cube = Cube(Space(**cube_space(19).parameters, kind=Choice([*"abcd"])))
    positions = np.random.default_rng(0).uniform(0.6, 0.8, (16, 20)).astype(np.float32)
    positions[10:] = 0
    losses = np.where(np.arange(16) < 10, np.arange(16.0), np.inf)
    parents = np.asarray(jax.jit(lambda x: _parents(cube, x, losses))(positions))
    np.testing.assert_array_equal(parents[:3], positions[:3])
    assert abs(parents[3:, :19] - 0.7).mean() < 0.75 * abs(positions[:3, :19] - 0.7).mean()
    np.testing.assert_array_equal(parents[3:, 19] // 0.25, positions[:3, 19] // 0.25)


def test_cmaes_solves_a_mixed_problem_with_its_optimum_on_a_bound():
    choices = {f"c{index}": Choice([*"abcde"]) for index in range(3)}
    space = Space(x=Float(0, 1), y=Float(0, 1), n=Int(0, 20), m=Int(1, 64, log=True), **choices)

    def objective(positions):
        codes = space.decode(positions)
        numbers = ((codes[:, :4] - [1, 0.3, 17, 4]) ** 2) @ [1, 1, 0.01, 0.01]
        return numbers + 0.1 * (codes[:, 4:] != [4, 0, 2]).sum(axis=1)

    rule = algorithms.cmaes(space, population=12, budget=1200)
    assert np.median([loop(rule, objective, 100, seed)[1].min() for seed in range(5)]) < 1e-6


def test_cmaes_starts_again_before_it_runs_out_of_distinct_floats():
    rule = algorithms.cmaes(cube_space(3), population=500, budget=30_000)
    positions, losses, _ = loop(rule, bowl, 60)
    converged = np.argmax(losses.min(axis=1) < 1e-12)
    assert converged > 0
    assert losses[converged:].max() > 0.01
    assert len(np.unique(positions.reshape(-1, 3), axis=0)) > 0.99 * 30_000


@pytest.mark.parametrize(
    ("budget", "population", "name"),
    [
        (20, 5, "gp"),
        (1024, 256, "gp"),
        (3000, 1, "gp, then cmaes"),
        (10**6, 64, "cmaes"),
        (4000, 2000, "cmaes"),
    ],
)
def test_auto_says_what_it_chose(budget, population, name):
    rule = algorithms.auto(DISCRETE, population=population, budget=budget)
    assert (rule.name, rule.distinct) == (f"auto ({name})", True)


def test_auto_starts_with_a_latin_hypercube_and_hands_its_best_to_cmaes():
    space = cube_space(3)
    rule = algorithms.auto(space, population=128, budget=2000)
    positions, losses, modelled = loop(rule, bowl, 4)
    np.testing.assert_array_equal(
        np.sort(positions[0] * 128, axis=0).astype(int).T, [range(128)] * 3
    )
    assert losses.min() < 1e-3

    extended = algorithms.auto(space, population=128, budget=10**6)
    for carrying_on in (rule, extended):
        _, losses, state = loop(carrying_on, bowl, 15, state=modelled, first=5)
        assert state.evolving
        assert np.median(losses[0]) < 0.02
        assert losses.min() < 1e-8


def test_auto_without_a_history_is_cmaes():
    rules = [f(DISCRETE, population=16, budget=10**5) for f in (algorithms.auto, algorithms.cmaes)]
    ours, plain = (rule.ask(key(0, 1), rule.init(key(0, 0)))[0] for rule in rules)
    np.testing.assert_allclose(ours, plain, atol=1e-6)
