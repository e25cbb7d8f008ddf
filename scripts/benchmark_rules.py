"""Time the search rules alone, beside evosax and NiaPy.

    python scripts/benchmark_rules.py [--json rules.json]

A rule runs in one compiled scan on a shifted sphere, with 20 dimensions and 32 members; evosax
runs in the same scan, and NiaPy in its own loop. The model-based rules are timed for one round of
10 after 500 trials. Times are the best of several runs, without compilation, which is given apart.
A peer that is not installed is skipped by name.
"""

import argparse
import json
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxhpo import algorithms
from jaxhpo.space import Float, Space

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
ROUND_LIMIT = 0.1

Job = Callable[[], object]


class Row(NamedTuple):
    workload: str
    unit: str
    seconds: float
    compile_seconds: float
    peer: str
    peer_seconds: float | None  # None if the peer is not installed. For a limit, the limit.
    target: float  # What peer_seconds / seconds should reach.


def sphere(positions: Any) -> Any:
    return ((positions - OPTIMUM) ** 2).sum(axis=-1)


def _scanned(step: Callable[[Any, Array], tuple[Any, Array]], state: Any, rounds: int) -> Job:
    keys = jax.random.split(jax.random.key(1), rounds)
    scan = jax.jit(lambda state, keys: lax.scan(step, state, keys))
    return lambda: jax.block_until_ready(scan(state, keys))


def _ours(name: str, rounds: int) -> Job:
    rule = algorithms.FACTORIES[name](SPACE, population=POPULATION, budget=rounds * POPULATION)

    def step(state: Any, key: Array) -> tuple[Any, Array]:
        positions, state = rule.ask(key, state)
        losses = sphere(positions)
        return rule.tell(state, positions, losses), losses.min()

    return _scanned(step, rule.init(jax.random.key(0)), rounds)


def _evosax(kind: str, rounds: int) -> Job:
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

    return _scanned(step, rule.init(key, *start, params), rounds)


def _niapy(kind: str, rounds: int) -> Job:
    import niapy.algorithms.basic
    from niapy.problems import Problem
    from niapy.task import Task

    class Sphere(Problem):
        def _evaluate(self, x: np.ndarray) -> float:
            return float(sphere(x))

    def job() -> object:
        task = Task(Sphere(DIMENSIONS, 0, 1), max_evals=rounds * POPULATION)
        return getattr(niapy.algorithms.basic, kind)(population_size=POPULATION, seed=0).run(task)

    return job


def _model_round(name: str) -> tuple[Job, Job]:
    """Return a job that fills the history with 500 trials, and one that asks and tells ten more."""
    rule = algorithms.FACTORIES[name](SPACE, population=10, budget=1000)
    keys = list(jax.random.split(jax.random.key(0), 51))
    states = [rule.init(keys[0])]

    def advance() -> object:
        positions, state = rule.ask(keys[len(states) - 1], states[-1])
        return jax.block_until_ready(rule.tell(state, positions, sphere(np.asarray(positions))))

    def fill() -> None:
        while len(states) <= 50:
            states.append(advance())

    return fill, advance


def rows(
    *, rounds: int = 200, repeats: int = 7, clock: Callable[[], float] = time.perf_counter
) -> list[Row]:
    """Return the measurements. Few `rounds` keep every rule short of converging."""

    def once(job: Job) -> float:
        start = clock()
        job()
        return clock() - start

    def best(job: Job) -> float:
        return min(once(job) for _ in range(repeats))

    found, trials = [], rounds * POPULATION
    for name, (package, kind, target) in PEERS.items():
        job = _ours(name, rounds)
        first, seconds = once(job), best(job)
        try:
            peer = (_evosax if package == "evosax" else _niapy)(kind, rounds)
        except ModuleNotFoundError:
            theirs = None
        else:
            peer()
            theirs = best(peer) / trials
        label = f"{package} {kind}"
        found.append(Row(name, "trial", seconds / trials, first - seconds, label, theirs, target))
    for name in ("auto", "tpe"):
        fill, advance = _model_round(name)
        first = once(advance)
        fill()
        found.append(Row(name, "round of 10", best(advance), first, "limit", ROUND_LIMIT, 1.0))
    return found


def table(found: list[Row]) -> str:
    """Return the rows as Markdown."""
    lines = [
        "| Rule | For each | µs | Compiling, s | Peer | Its µs | Ratio | Target |",
        "| --- | --- | --- | --- | --- | --- | --- | --- |",
    ]
    for row in found:
        peer = "not installed | -"
        if row.peer_seconds is not None:
            peer = f"{row.peer_seconds * 1e6:,.2f} | {row.peer_seconds / row.seconds:.1f}x"
        lines.append(
            f"| {row.workload} | {row.unit} | {row.seconds * 1e6:,.2f} | {row.compile_seconds:.1f} "
            f"| {row.peer} | {peer} | {row.target:g}x |"
        )
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--json", type=Path, help="also write the rows to this file")
    parser.add_argument("--cpu-time", action="store_true", help="for a machine that is busy")
    options = parser.parse_args()
    found = rows(clock=time.process_time if options.cpu_time else time.perf_counter)
    print(table(found))
    if options.json:
        options.json.write_text(json.dumps([row._asdict() for row in found], indent=2))


if __name__ == "__main__":
    main()
