"""Compare how good a config each algorithm finds, beside Optuna's samplers.

    JAXHPO_DATA=data python scripts/benchmark_search.py --out runs/search

Every method gets the same problems, budget and rounds. Finished runs are kept under --out, so the
same command resumes; delete a method's folder there to run it again. It prints a table for each
suite, and draws the best-so-far curves of the main one.
"""

import argparse
import functools
import itertools
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import search_problems as problems
from search_problems import Problem

import jaxhpo as hp

Family = Callable[[], Iterable[Problem]]
Curves = dict[
    str, dict[str, np.ndarray]
]  # family -> method -> log regrets (problems, seeds, trials)

PEERS = {"optuna-tpe": "TPESampler", "optuna-gp": "GPSampler", "optuna-random": "RandomSampler"}
SLOW_PEER_SEEDS = {"optuna-gp": 1}
SMALLEST_REGRET = 1e-8  # float32 positions resolve no better.


class Suite(NamedTuple):
    families: dict[str, Family]
    budget: int
    population: int
    seeds: int
    methods: tuple[str, ...] = ("auto", "optuna-tpe", "random")


def _functions(*dimensions: int) -> dict[str, Family]:
    return {f"functions {d}-D": functools.partial(problems.functions, d) for d in dimensions}


def _tables(noisy: bool = False) -> dict[str, Family]:
    return {name: functools.partial(problems.tables, name, noisy=noisy) for name in problems.TABLES}


_MADE_UP = {**_functions(8), "conditional": problems.conditional}
_MIXED = {"tables": problems.tables, **_MADE_UP}
_MANY = ("auto", "cmaes", "de", "pso", "ga", "ihs", "cuckoo", "whale", "random")
SUITES = {
    "main": Suite(
        {**_tables(), "lcbench": problems.lcbench, **_MADE_UP},
        budget=100,
        population=10,
        seeds=20,
        # At this budget auto is gp, trial for trial.
        methods=(*(name for name in hp.algorithms.FACTORIES if name != "gp"), *PEERS),
    ),
    "noisy": Suite(_tables(noisy=True), 100, 10, 10),
    "dimensions": Suite(_functions(2, 50), 100, 10, 4),
    "budget-20": Suite(_MIXED, 20, 5, 20),
    "rounds-of-1": Suite(_MIXED, 50, 1, 5),
    "rounds-of-64": Suite(_MIXED, 320, 64, 2),
    "rounds-of-256": Suite(_MADE_UP, 768, 256, 1),
    "budget-2000": Suite({"nasbench201": _tables()["nasbench201"], **_MADE_UP}, 2000, 50, 2, _MANY),
    "budget-20000": Suite(_MADE_UP, 20_000, 160, 1, _MANY),
}


def run(method: str, problem: Problem, budget: int, population: int, seed: int) -> np.ndarray:
    """Return, after each trial, the regret of the config with the best loss so far."""
    rng = np.random.default_rng(seed)
    search = _optuna if method in PEERS else _ours
    rounds = list(search(method, problem, budget, population, seed, rng))
    codes, losses = (np.concatenate(part) for part in zip(*rounds, strict=True))
    records = np.flatnonzero(losses < np.append(np.inf, np.minimum.accumulate(losses)[:-1]))
    curve = np.full(budget, np.inf)
    for record, regret in zip(records, problem.regret(codes[records]), strict=True):
        curve[record:] = regret
    return curve


def _ours(
    method: str, problem: Problem, budget: int, population: int, seed: int, rng: np.random.Generator
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    space = problem.space
    study = hp.Study(
        space,
        direction="minimize",
        budget=budget,
        algorithm=method,
        population=population,
        seed=seed,
    )
    last = -1
    while trials := study.ask():
        codes = _codes(space, [trial.config for trial in trials])
        losses = problem.loss(codes, rng)
        study.tell(trials, losses)
        # A repeat is answered from memory, but it is a trial too.
        skipped = np.diff([trial.number for trial in trials], prepend=last)
        last = trials[-1].number
        rows = np.repeat(np.arange(len(trials)), skipped)
        yield codes[rows], np.where(np.diff(rows, append=len(trials)), losses[rows], np.inf)


def _codes(space: hp.Space, configs: list[Any]) -> np.ndarray:
    parameters = space.parameters.items()
    return np.array(
        [[p.code(c[k]) if k in c else p.filler for k, p in parameters] for c in configs]
    )


def _optuna(
    method: str, problem: Problem, budget: int, population: int, seed: int, rng: np.random.Generator
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.create_study(sampler=getattr(optuna.samplers, PEERS[method])(seed=seed))
    for done in range(0, budget, population):
        trials, configs = [], []
        for _ in range(min(population, budget - done)):
            trials.append(study.ask())
            configs.append(_suggest(trials[-1], problem.space))
        codes = _codes(problem.space, configs)
        losses = problem.loss(codes, rng)
        for trial, loss in zip(trials, losses, strict=True):
            study.tell(trial, loss)  # Told as infinite, a failure teaches Optuna too.
        yield codes, losses


def _suggest(trial: Any, space: hp.Space) -> dict[str, Any]:
    """Return a config as an Optuna user would ask for it. An Ordinal is an integer index."""
    config: dict[str, Any] = {}
    for name, p in space.parameters.items():
        if not all(config.get(parent) in np.atleast_1d(on) for parent, on in p.when.items()):
            continue
        if isinstance(p, hp.Float):
            config[name] = trial.suggest_float(name, p.low, p.high, log=p.log)
        elif isinstance(p, hp.Int):
            config[name] = trial.suggest_int(name, p.low, p.high, log=p.log)
        elif isinstance(p, hp.Choice):
            config[name] = trial.suggest_categorical(name, p.values)
        else:
            config[name] = p.value(trial.suggest_int(name, 0, (p.size or 1) - 1))
    return config


def measure(suite: Suite, folder: Path) -> Curves:
    """Run what `folder` does not hold yet, and return all the curves."""
    curves: Curves = {}
    for family, make in suite.families.items():
        try:
            members = list(make())
        except (FileNotFoundError, ModuleNotFoundError) as error:
            print(f"Skipping {family}: {error}", file=sys.stderr)
            continue
        for method in suite.methods:
            if method == "grid" and members[0].space.size is None:
                continue
            seeds = min(suite.seeds, SLOW_PEER_SEEDS.get(method, suite.seeds))
            try:
                runs = [_runs(suite, method, problem, seeds, folder) for problem in members]
            except ModuleNotFoundError as error:
                print(f"Skipping {method}: {error}", file=sys.stderr)
                continue
            curves.setdefault(family, {})[method] = np.log(np.maximum(runs, SMALLEST_REGRET))
    return curves


def _runs(suite: Suite, method: str, problem: Problem, seeds: int, folder: Path) -> np.ndarray:
    path = folder / method / f"{problem.name}.npy"
    done = list(np.load(path)) if path.exists() else []
    if len(done) < seeds:
        # Problems on one space get different seeds, or their errors would not be independent.
        first = 1000 * sum(problem.name.encode())
        for seed in range(first + len(done), first + seeds):
            done.append(run(method, problem, suite.budget, suite.population, seed))
        path.parent.mkdir(parents=True, exist_ok=True)
        np.save(path, done)
    return np.array(done[:seeds])


def with_all_tables(curves: Curves) -> Curves:
    """Return `curves` with one more family, first: the three kinds of table together."""
    tables = [curves[name] for name in problems.TABLES if name in curves]
    if len(tables) < len(problems.TABLES):
        return curves
    return {"all tables": {m: np.concatenate([t[m] for t in tables]) for m in tables[0]}, **curves}


def table(curves: Curves) -> str:
    """Return Markdown: the geometric mean regret after half of the budget, and after all of it."""

    def cell(logs: np.ndarray | None) -> str:
        if logs is None:
            return "-"
        means = np.exp(logs.mean(axis=(0, 1)))
        return " / ".join(f"{float(f'{means[at]:.3g}'):g}" for at in (len(means) // 2 - 1, -1))

    methods = dict.fromkeys(itertools.chain.from_iterable(curves.values()))
    rows = [["", *curves], ["---"] * (len(curves) + 1)]
    rows += [
        [method, *(cell(family.get(method)) for family in curves.values())] for method in methods
    ]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def plot(curves: Curves, path: Path) -> None:
    """Draw a panel of best-so-far curves for each family."""
    from matplotlib import colormaps
    from matplotlib.figure import Figure

    families = [family for family in curves if family != "all tables"]
    figure = Figure(figsize=(11, 3.2 * -(-len(families) // 3)), layout="constrained")
    methods = list(dict.fromkeys(itertools.chain.from_iterable(curves.values())))
    lines = {}
    for index, family in enumerate(families):
        axes = figure.add_subplot(-(-len(families) // 3), 3, index + 1, yscale="log")
        axes.set(title=family, xlabel="trials", ylabel="regret" if index % 3 == 0 else "")
        for method, logs in curves[family].items():
            means = np.exp(logs.mean(axis=(0, 1)))
            (lines[method],) = axes.plot(
                np.arange(10, len(means) + 1),
                means[9:],
                color="black" if method == "auto" else colormaps["tab20"](methods.index(method)),
                linestyle="--" if method in PEERS else "-",
                linewidth=2.2 if method == "auto" or method in PEERS else 0.9,
            )
    figure.legend(lines.values(), lines.keys(), loc="outside right center", frameon=False)
    figure.savefig(path, dpi=90)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--out", type=Path, default=Path("runs/search"))
    parser.add_argument("--suites", nargs="+", choices=SUITES, default=list(SUITES))
    parser.add_argument("--methods", nargs="+", choices=SUITES["main"].methods)
    parser.add_argument("--seeds", type=int, help="in place of each suite's own number")
    options = parser.parse_args(arguments)
    for name in options.suites:
        suite = SUITES[name]
        methods, seeds = options.methods or suite.methods, options.seeds or suite.seeds
        suite = suite._replace(methods=tuple(methods), seeds=seeds)
        curves = with_all_tables(measure(suite, options.out / name))
        print(f"\n{name}: {suite.budget} trials in rounds of {suite.population}, {seeds} seeds\n")
        print(table(curves), flush=True)
        if name == "main" and curves:
            plot(curves, options.out / "search-quality.png")


if __name__ == "__main__":
    main()
