"""Rules against independent implementations, by their results on a shifted function."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from rule_runs import cube_space, loop
from scipy import stats

from jaxhpo import algorithms

D, SEEDS = 6, 14
SPACE = cube_space(D)
OPTIMUM = np.random.default_rng(1).uniform(0.2, 0.8, D).astype(np.float32)
ROTATION = np.linalg.qr(np.random.default_rng(2).normal(size=(D, D)))[0].astype(np.float32)


def ellipsoid(positions):
    return ((positions - OPTIMUM) @ ROTATION) ** 2 @ np.logspace(0, 2, D, dtype=np.float32)


def assert_alike(rule, rounds, theirs, factor=2.0):
    """The samples pass a rank test, or else their medians are within `factor` of each other."""
    ours = [loop(rule, ellipsoid, rounds, seed)[1].min() for seed in range(SEEDS)]
    ratio = np.median(ours) / np.median(theirs)
    assert stats.mannwhitneyu(ours, theirs).pvalue > 0.01 or 1 / factor < ratio < factor
    blind = np.median(
        ellipsoid(np.random.default_rng(0).random((SEEDS, rounds * rule.population, D))).min(1)
    )
    assert np.median(theirs) < blind / 2  # Or the comparison would show nothing.


def niapy_results(kind, evaluations, **options):
    basic = pytest.importorskip("niapy.algorithms.basic")
    from niapy.problems import Problem
    from niapy.task import Task

    class Ellipsoid(Problem):
        def _evaluate(self, x):
            return float(ellipsoid(x))

    return [
        getattr(basic, kind)(seed=seed, **options).run(
            Task(Ellipsoid(D, 0, 1), max_evals=evaluations)
        )[1]
        for seed in range(SEEDS)
    ]


def test_harmony_against_niapy():
    # NiaPy's two rates are cumulative: 1 - hmcr, and that plus hmcr * par.
    options = {"population_size": 10, "r_pa": 0.1, "r_accept": 0.1 + 0.9 * 0.3, "b_range": 0.05}
    rule = algorithms.harmony(SPACE, population=2, budget=600, memory=10, bandwidth=0.05)
    assert_alike(rule, 300, niapy_results("HarmonySearch", 600, **options))


def test_cuckoo_against_niapy():
    rule = algorithms.cuckoo(SPACE, population=15, budget=1500, variant="paper")
    assert_alike(rule, 100, niapy_results("CuckooSearch", 1500, population_size=15))


def evosax_results(kind, population, rounds, **options):
    peer = getattr(pytest.importorskip("evosax.algorithms"), kind)(population, jnp.zeros(D))
    params = peer.default_params.replace(**options)

    def step(state, key):
        positions, state = peer.ask(key, state, params)
        positions = positions.clip(0, 1)
        losses = ellipsoid(positions)
        return peer.tell(key, positions, losses, state, params)[0], losses.min()

    def run(key):
        first = jax.random.uniform(key, (population, D))
        state = peer.init(key, first, ellipsoid(first), params)
        return jax.lax.scan(step, state, jax.random.split(key, rounds - 1))[1].min()

    with jax.default_matmul_precision("highest"):
        return np.asarray(jax.jit(jax.vmap(run))(jax.random.split(jax.random.key(0), SEEDS)))


def test_de_against_evosax():
    theirs = evosax_results("DifferentialEvolution", 30, 40, elitism=False, differential_weight=0.5)
    assert_alike(algorithms.de(SPACE, population=30, budget=1200), 40, theirs)


def test_pso_against_evosax():
    # evosax draws one number for all of a particle's coordinates, so the two agree only roughly.
    options = {"inertia_coeff": 0.7298, "cognitive_coeff": 1.49618, "social_coeff": 1.49618}
    theirs = evosax_results("PSO", 20, 25, **options)
    assert_alike(algorithms.pso(SPACE, population=20, budget=500), 25, theirs, factor=4)


def test_cmaes_against_the_cmaes_package():
    peer = pytest.importorskip("cmaes")

    def run(seed):
        strategy = peer.CMA(np.full(D, 0.5), 0.05, population_size=12, seed=seed)
        best = np.inf
        for _ in range(60):
            positions = np.array([strategy.ask() for _ in range(12)])
            strategy.tell(list(zip(positions, ellipsoid(positions), strict=True)))
            best = min(best, ellipsoid(positions).min())
        return best

    theirs = [run(seed) for seed in range(SEEDS)]
    # The two treat bounds differently, so sigma is small. Losses fall by a factor of 100,000.
    assert_alike(
        algorithms.cmaes(SPACE, population=12, budget=720, sigma=0.05), 60, theirs, factor=10
    )


def test_a_cmaes_update_equals_that_of_the_cmaes_package():
    theirs = pytest.importorskip("cmaes").CMA(np.full(D, 0.5), 0.05, population_size=12)
    rule = algorithms.cmaes(SPACE, population=12, budget=12, sigma=0.05)
    (positions,), (losses,), state = loop(rule, ellipsoid, 1)
    theirs.tell(list(zip(positions.astype(float), losses, strict=True)))
    factor = np.asarray(state.run.factor)
    np.testing.assert_allclose(state.run.mean, theirs.mean, rtol=1e-5)
    np.testing.assert_allclose(state.run.sigma, theirs._sigma, rtol=1e-5)
    np.testing.assert_allclose(factor @ factor.T, theirs._C, atol=1e-5)


def test_tpe_against_optuna():
    optuna = pytest.importorskip("optuna")
    distributions = dict.fromkeys(SPACE.parameters, optuna.distributions.FloatDistribution(0, 1))

    def run(seed):
        sampler = optuna.samplers.TPESampler(seed=seed, multivariate=True, constant_liar=True)
        study = optuna.create_study(sampler=sampler)
        for _ in range(16):
            for trial in [study.ask(distributions) for _ in range(5)]:
                study.tell(trial, float(ellipsoid(np.array(list(trial.params.values())))))
        return study.best_value

    rule = algorithms.tpe(SPACE, population=5, budget=80, design="uniform")
    assert_alike(rule, 16, [run(seed) for seed in range(7)], factor=1.5)
