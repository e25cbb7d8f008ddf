"""What a study itself costs: with storage, and at a million trials beside Optuna and hyperoptax.

Times count compilation but not imports. Optuna runs 5,000 trials in memory, which favours it: its
cost for a trial grows with the study.
"""

import importlib.util
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jax

from jaxhpo.space import Float, Space
from jaxhpo.study import Study, minimize

from .case import peak_bytes
from .figures import Figure, apart

MILLION = 10**6


class Spent(NamedTuple):
    microseconds: float
    """For each trial."""
    megabytes: float


def sphere(values: Iterable[Any]) -> Any:
    return sum((value - 0.3) ** 2 for value in values)


def cube(dimensions: int) -> Space:
    return Space({f"x{axis}": Float(-1, 1) for axis in range(dimensions)})


def timed(trials: int, work: Callable[[], object]) -> Spent:
    began = time.perf_counter()
    work()
    return Spent((time.perf_counter() - began) / trials * 1e6, peak_bytes() / 1e6)


def stored(trials: int, seed: int) -> Spent:
    """Ask and tell in rounds of 50, with every round stored."""

    def work(folder: Path, budget: int) -> None:
        options: dict[str, Any] = {"algorithm": "random", "population": 50, "seed": seed}
        study = Study(cube(10), direction="minimize", budget=budget, path=folder, **options)
        while asked := study.ask():
            study.tell(asked, [sphere(trial.config.values()) for trial in asked])

    with tempfile.TemporaryDirectory() as root:
        work(Path(root, "warm"), 100)
        return timed(trials, lambda: work(Path(root, "study"), trials))


def minimized(trials: int, dimensions: int, algorithm: str, seed: int) -> Spent:
    search = partial(minimize, budget=trials, algorithm=algorithm, seed=seed)
    return timed(trials, lambda: search(lambda c: sphere(c.values()), cube(dimensions)).best)


def optuna_random(dimensions: int, seed: int) -> Spent:
    import optuna

    def objective(trial: optuna.Trial) -> float:
        return sphere(trial.suggest_float(f"x{axis}", -1, 1) for axis in range(dimensions))

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(seed=seed))
    return timed(5000, lambda: study.optimize(objective, 5000))


def hyperoptax_random(dimensions: int, seed: int) -> Spent:
    """A million trials in one scan. It unrolls a round, so large ones take minutes to compile."""
    import hyperoptax

    size = max(1, 16 // dimensions)

    def work(key: jax.Array) -> Any:
        space = {f"x{axis}": hyperoptax.LinearSpace(-1, 1) for axis in range(dimensions)}
        state, search = hyperoptax.RandomSearch.init(space, n_parallel=size)
        return search.optimize_scan(state, key, lambda _, c: -sphere(c.values()), MILLION // size)[
            1
        ]

    return timed(MILLION, lambda: jax.block_until_ready(work(jax.random.key(seed))))


def figures(seed: int) -> Iterator[Figure]:
    few, many = (apart(stored, trials, seed) for trials in (10_000, 100_000))
    yield Figure("A stored Study of 100,000 trials", many.microseconds, "µs a trial")
    growth = 10 * many.microseconds / few.microseconds
    yield Figure("The same over 10,000 trials", growth, "times the time", most=11)
    for dimensions in 2, 20:
        peers = {
            package: apart(peer, dimensions, seed) if importlib.util.find_spec(package) else None
            for package, peer in {"optuna": optuna_random, "hyperoptax": hyperoptax_random}.items()
        }
        for algorithm in "random", "auto":
            ours = apart(minimized, MILLION, dimensions, algorithm, seed)
            name = f"minimize, a million trials, {dimensions}-D, {algorithm}"
            yield Figure(name, ours.microseconds, "µs a trial")
            yield Figure(name, ours.megabytes, "MB", most=1000)
            for package, peer in peers.items():
                ratio = None if peer is None else peer.microseconds / ours.microseconds
                least = 100 if package == "optuna" else None
                yield Figure(name, ratio, f"times {package}'s random search", least)
