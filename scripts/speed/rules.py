"""The search rules alone, beside evosax and NiaPy.

A rule runs in one compiled scan on a shifted sphere, with 20 dimensions and 32 members; evosax
runs in the same scan, and NiaPy in its own loop. The model-based rules are timed for one round of
10 after 500 trials. Times are the best of several runs, without compilation.
"""

import importlib.util
import timeit
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxhpo import algorithms
from jaxhpo.space import Float, Space

from .figures import Figure

DIMENSIONS, POPULATION = 20, 32
SPACE = Space({f"x{axis}": Float(0, 1) for axis in range(DIMENSIONS)})
OPTIMUM = np.random.default_rng(0).uniform(0.1, 0.9, DIMENSIONS)

# For each rule: the peer, its class, and the speed-up to reach.
PEERS = {
    "de": ("evosax", "DifferentialEvolution", 2.0),
    "cmaes": ("evosax", "CMA_ES", 2.0),
    "pso": ("evosax", "PSO", 1.0),
    "harmony": ("niapy", "HarmonySearch", 10.0),
    "cuckoo": ("niapy", "CuckooSearch", 10.0),
}
ROUNDS = 200
"""Few enough to keep every rule short of converging."""

Job = Callable[[], object]


def sphere(positions: Any) -> Any:
    return ((positions - OPTIMUM) ** 2).sum(axis=-1)


def _scanned(step: Callable[[Any, Array], tuple[Any, Array]], state: Any, seed: int) -> Job:
    keys = jax.random.split(jax.random.key(seed), ROUNDS)
    scan = jax.jit(lambda state, keys: lax.scan(step, state, keys))
    return lambda: jax.block_until_ready(scan(state, keys))


def _ours(name: str, seed: int) -> Job:
    rule = algorithms.FACTORIES[name](SPACE, population=POPULATION, budget=ROUNDS * POPULATION)

    def step(state: Any, key: Array) -> tuple[Any, Array]:
        positions, state = rule.ask(key, state)
        losses = sphere(positions)
        return rule.tell(state, positions, losses), losses.min()

    return _scanned(step, rule.init(jax.random.key(0)), seed)


def _evosax(kind: str, seed: int) -> Job:
    import evosax.algorithms

    centre, key = jnp.full(DIMENSIONS, 0.5), jax.random.key(0)
    rule = getattr(evosax.algorithms, kind)(population_size=POPULATION, solution=centre)
    params = rule.default_params
    members = jax.random.uniform(key, (POPULATION, DIMENSIONS))
    start = (centre,) if kind == "CMA_ES" else (members, sphere(members))

    def step(state: Any, key: Array) -> tuple[Any, Array]:
        # These three draw nothing in tell, so a second key would only slow them down.
        positions, state = rule.ask(key, state, params)
        losses = sphere(positions)
        return rule.tell(key, positions, losses, state, params)[0], losses.min()

    return _scanned(step, rule.init(key, *start, params), seed)


def _niapy(kind: str, seed: int) -> Job:
    import niapy.algorithms.basic
    from niapy.problems import Problem
    from niapy.task import Task

    class Sphere(Problem):
        def _evaluate(self, x: np.ndarray) -> float:
            return float(sphere(x))

    def job() -> object:
        task = Task(Sphere(DIMENSIONS, 0, 1), max_evals=ROUNDS * POPULATION)
        return getattr(niapy.algorithms.basic, kind)(population_size=POPULATION, seed=seed).run(
            task
        )

    return job


def _model_round(name: str, seed: int) -> Job:
    """Return a job that asks and tells ten trials after 500."""
    rule = algorithms.FACTORIES[name](SPACE, population=10, budget=1000)

    def advance(key: Array, state: Any) -> object:
        positions, state = rule.ask(key, state)
        return jax.block_until_ready(rule.tell(state, positions, sphere(np.asarray(positions))))

    first, last, *keys = jax.random.split(jax.random.key(seed), 52)
    state = rule.init(first)
    for key in keys:
        state = advance(key, state)
    return lambda: advance(last, state)


def _best(job: Job) -> float:
    return min(timeit.repeat(job, number=1, repeat=8))


def figures(seed: int) -> Iterator[Figure]:
    for name, (package, kind, target) in PEERS.items():
        seconds, ratio = _best(_ours(name, seed)), None
        if importlib.util.find_spec(package):
            ratio = _best((_evosax if package == "evosax" else _niapy)(kind, seed)) / seconds
        yield Figure(name, seconds / (ROUNDS * POPULATION) * 1e6, "µs a trial")
        yield Figure(name, ratio, f"times {package}", least=target)
    for name in "auto", "tpe":
        milliseconds = 1e3 * _best(_model_round(name, seed))
        yield Figure(f"{name}, a round of 10 after 500 trials", milliseconds, "ms", most=100)
