"""Reproduce the harmony paper's comparison on its 20-parameter VGG.

LACHS, eight other searches and jaxhpo's default all start from the same first population. Each
winner then gets the paper's long final training, with augmentation, and so do two configs that
need no search: "reported", the winner that the paper gives, and the "vgg16" control.

    --methods lachs       only LACHS and its winner
    --methods reported    only the final training of the paper's winner
"""

import dataclasses
import itertools
import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from reproduction import command, figures, generated, harmony_figures, tables
from reproduction.ledger import Ledger
from reproduction.tables import Record

import jaxhpo as hp
from jaxhpo_models import harmony, vgg

# The paper gives no settings for its rivals, so they have the textbook ones.
ALGORITHMS: dict[str, Any] = {
    "lachs": harmony.SEARCH["algorithm"],
    "random": "random",
    "bayes": partial(hp.algorithms.gp, acquisition="ei", targets="standardised", design="uniform"),
    "ga": partial(hp.algorithms.ga, elite=0),
    "pso": "pso",
    "de": "de",
    "hs": hp.algorithms.harmony,
    "ihs": hp.algorithms.ihs,
    "ghs": hp.algorithms.ghs,
    "auto": "auto",
}
HARMONIES = ("lachs", "hs", "ihs", "ghs")
METHODS = (*ALGORITHMS, "reported", "vgg16")

_REPORTED = ("reported", "lachs", "vgg16", "random", "bayes", "ga", "pso", "de", "hs", "ihs", "ghs")
PAPER = {
    "fashion": (93.34, 93.34, 92.86, 92.94, 93.09, 93.09, 93.05, 93.26, 92.96, 93.23, 93.29),
    "cifar10": (90.25, 90.25, 88.74, 83.0, 89.36, 88.81, 88.81, 88.81, 88.81, 88.81, 88.81),
}
"""The paper's test accuracies, in the order of `_REPORTED`."""


@dataclasses.dataclass(frozen=True)
class Scale:
    """A preset. None leaves a setting at the paper's value for each data set."""

    data: tuple[str, ...] = ("fashion", "cifar10", "faces")
    rows: int | None = None
    final_epochs: int | None = None
    convolutions: int = 2
    thinning: int = 1
    memory: int = harmony.MEMORY
    budget: int = harmony.SEARCH["budget"]
    seeds: tuple[int, ...] = (0,)


PRESETS = {
    "full": Scale(),
    "reduced": Scale(("fashion",), 2100, 8, convolutions=1, thinning=8, memory=4, budget=12),
    "tiny": Scale(("fashion",), 200, 3, convolutions=1, thinning=32, memory=4, budget=8),
}


def selecting_on_test(data: hp.data.Dataset) -> hp.data.Dataset:
    """Return the data with its test rows as the validation split, which is what the paper does."""
    split = data.split()
    x, y = data.take(split.fit)
    return hp.data.from_arrays(x, y, validation=data.take(split.test), test=None, name=data.name)


def search_options(method: str, scale: Scale, seed: int, harmonies: int | None) -> dict[str, Any]:
    """Return the keywords of `hp.tune`. Those of one seed have the same first population."""
    size, algorithm = scale.memory, ALGORITHMS[method]
    first = hp.Study(
        vgg.SPACE, direction="maximize", algorithm="random", budget=size, population=size, seed=seed
    ).ask()
    if method in HARMONIES:
        algorithm, size = partial(algorithm, memory=size), harmonies or size
    options = {"algorithm": algorithm, "population": size, "budget": scale.budget, "seed": seed}
    return options | {"initial": [dict(trial.config) for trial in first]}


def final_memory(trials: Sequence[Record], options: dict[str, Any]) -> list[Record]:
    """Return LACHS's harmony memory at the end, by telling it the same scores again.

    Local competition makes this something else than the best trials.
    """
    rule = options["algorithm"](vgg.SPACE, population=options["population"], budget=len(trials))
    states: list[Any] = []

    def tell(state: Any, positions: Any, losses: Any) -> Any:
        states.append(rule.tell(state, positions, losses))
        return states[-1]

    # A rule is told a round's scores when the next is asked for, so one more must fit the budget.
    options = options | {"budget": len(trials) + 2 * rule.population}
    options["algorithm"] = lambda *_, **__: rule._replace(tell=tell)
    study = hp.Study(vgg.SPACE, direction="maximize", **options)
    scores = {hp.Config(t["config"]): t["score"] for t in trials if t["score"] is not None}
    while (asked := study.ask())[0].number < len(trials):
        study.tell(asked, [scores.get(trial.config, math.nan) for trial in asked])
    memory = states[-1].memory
    configs = vgg.SPACE.configs(vgg.SPACE.decode(np.asarray(memory.positions)))
    kept = [{"config": dict(c), "score": scores[c]} for c in configs if c in scores]
    return sorted(kept, key=lambda member: -member["score"])


def compare(ledger: Ledger, scale: Scale, args: Any) -> None:
    """Run every chosen row that is not finished."""
    data = {}
    for name in args.data or scale.data:
        tiny = args.preset == "tiny"
        whole = generated.blobs(name, (16, 16, 1)) if tiny else harmony.load(name, args.data_dir)
        data[name] = whole.subset(scale.rows or len(whole))
    build: Any = partial(vgg.build_vgg, convolutions=scale.convolutions, thinning=scale.thinning)
    for seed, name, method in itertools.product(args.seeds or scale.seeds, data, args.methods):
        dataset, experiment = data[name], harmony.EXPERIMENTS[name]
        row: Record = {"experiment": dataset.name, "method": method, "seed": seed}
        if args.preset == "full" and name in PAPER:
            row["paper"] = dict(zip(_REPORTED, PAPER[name], strict=True)).get(method)
        if method == "vgg16":
            row["config"] = vgg.VGG16 | {"filters": vgg.VGG16["filters"] // scale.thinning}
        elif method == "reported":
            row["config"] = harmony.WINNERS.get(name.split("-")[0])
            if row["config"] is None:
                print(f"{dataset.name} | reported | the paper's winner for SAVEE is not known")
                continue
        else:
            options = search_options(method, scale, seed, args.harmonies)
            notes = [f"rounds of {args.harmonies}"] * (options["population"] != scale.memory)
            notes += ["selected on test"] * args.select_on_test
            row["method"] = f"{method} ({', '.join(notes)})" if notes else method
            judged = selecting_on_test(dataset) if args.select_on_test else dataset
            task = harmony.search_task(judged, experiment.epochs, build=build)
            label = f"{dataset.name} {row['method']} {seed}"
            row["search"] = ledger.search(label, task, vgg.SPACE, **options)
            if method == "lachs":
                row["memory"] = final_memory(row["search"]["trials"], options)
        epochs = scale.final_epochs or experiment.final_epochs
        network = vgg.build_vgg16 if method == "vgg16" else build
        final = harmony.final_task(dataset, epochs, build=network) if args.refit else None
        ledger.finish(row, final, dataset.name)


def main(argv: Sequence[str]) -> None:
    parser = command.parser("harmony", __doc__, METHODS)
    command.pick(parser, "--data", harmony.EXPERIMENTS, "the data sets, by default the preset's")
    parser.set_defaults(data=None)
    parser.add_argument(
        "--harmonies",
        type=command.at_least(1),
        metavar="N",
        help="harmonies in a round: by default as many as the memory holds; the paper has 1",
    )
    parser.add_argument(
        "--select-on-test",
        action="store_true",
        help="pick winners by test accuracy, as the paper does; this inflates the test scores",
    )
    args = parser.parse_args(argv)
    scale, folder = PRESETS[args.preset], args.out / "harmony" / args.preset
    ledger = Ledger(folder, "The harmony paper", dataclasses.asdict(scale), METHODS)
    if not args.report:
        compare(ledger, scale, args)
    ledger.write_tables()
    rows = ledger.rows()
    members = [
        {name: row[name] for name in ("experiment", "method", "seed")}
        | {"validation %": round(100 * member["score"], 2), **member["config"]}
        for row in rows
        for member in row.get("memory", ())
    ]
    tables.write(folder / "final_population", "LACHS's final harmony memory", members)
    figures.convergence(folder / "convergence.png", rows)
    figures.dots(folder / "test_accuracy.png", rows, "test", "test accuracy (%)")
    harmony_figures.draw(folder, rows)
    print(f"Tables and figures are in {folder}")


if __name__ == "__main__":
    command.run(main)
