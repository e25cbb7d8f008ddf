"""Reproduce the whale paper's six tables: whale, random and grid search, and jaxhpo's default.

    Fashion-MNIST  Reuters  searched
    table 1        table 3  epochs and batch size, with Adam
    table 2        table 4  epochs and optimizer, at batch size 128
    table 5        table 6  all three

The grid has no randomness of its own, so it is trained once, with seed 0.
"""

import dataclasses
import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from reproduction import command, figures, generated, tables, whale_figures
from reproduction.ledger import Ledger, trial_records
from reproduction.tables import Record

import jaxhpo as hp
from jaxhpo_models import whale
from jaxhpo_models.keras_defaults import OPTIMIZERS


class Table(NamedTuple):
    data: str
    searched: tuple[str, ...]
    """The parameters that vary, besides the epochs."""
    paper: tuple[float, float, float]
    """The best accuracies that the paper reports for whale, random and grid search."""


TABLES = {
    "1": Table("fashion", ("batch_size",), (89.49, 89.49, 89.68)),
    "2": Table("fashion", ("optimizer",), (89.84, 89.83, 89.88)),
    "3": Table("reuters", ("batch_size",), (80.33, 80.07, 80.17)),
    "4": Table("reuters", ("optimizer",), (80.60, 80.13, 80.29)),
    "5": Table("fashion", ("optimizer", "batch_size"), (89.75, 89.41, 89.88)),
    "6": Table("reuters", ("optimizer", "batch_size"), (79.46, 80.36, 80.50)),
}
DATA = {
    "fashion": ("fashion_mnist", whale.build_fashion),
    "reuters": ("reuters", whale.build_reuters),
}
METHODS = ("whale", "random", "grid", "auto")


@dataclasses.dataclass(frozen=True)
class Scale:
    rows: int | None = None
    epochs: int = whale.EPOCHS
    grid_step: int = 5
    optimizer: tuple[str, ...] = tuple(OPTIMIZERS)
    batch_size: tuple[int, ...] = whale.BATCH_SIZES
    budget: int = whale.SEARCH["budget"]
    seeds: tuple[int, ...] = (0, 1, 2)


PRESETS = {
    "full": Scale(),
    "reduced": Scale(rows=2000, epochs=10, grid_step=2, seeds=(0,)),
    "tiny": Scale(200, 8, 4, ("sgd", "adam"), (32, 128), budget=10, seeds=(0,)),
}


def space(epochs: hp.Int, values: dict[str, Sequence[Any]]) -> hp.Space:
    """Return the paper's space, with other values or without some of its parameters."""
    kinds = {"optimizer": hp.Choice, "batch_size": hp.Ordinal}
    parameters = {"epochs": epochs} | {name: kinds[name](list(values[name])) for name in values}
    return hp.Space({n: parameters[n] for n in whale.SPACE.parameters if n in parameters})


def grid(ledger: Ledger, scale: Scale, table: Table, task: hp.Supervised) -> Record:
    """Return a table's grid search, which is put together from blocks that the tables share.

    Each parameter's values are cut into its fixed one and the others. That makes four blocks, of
    which a two-dimensional grid has two and the three-dimensional one has all.
    """
    cuts = []
    for name, fixed in whale.FIXED.items():
        others = [value for value in getattr(scale, name) if value != fixed]
        cuts.append([("other", others)] * (name in table.searched) + [("fixed", [fixed])])
    epochs, blocks = hp.Int(scale.grid_step, scale.epochs, step=scale.grid_step), []
    for block in itertools.product(*cuts):
        labels, values = zip(*block, strict=True)
        points = space(epochs, dict(zip(whale.FIXED, values, strict=True)))
        name = f"{table.data} grid {labels[0]} optimizer {labels[1]} batch size"
        blocks.append(ledger.search(name, task, points, algorithm="grid"))
    trials = [
        trial | {"config": {n: trial["config"][n] for n in (*table.searched, "epochs")}}
        for block in blocks
        for trial in block["trials"]
    ]
    trials.sort(key=lambda t: [getattr(scale, n).index(t["config"][n]) for n in table.searched])
    return {"trials": trials, "algorithm": "grid", "seconds": sum(b["seconds"] for b in blocks)}


def replay(trained: Record, points: hp.Space, options: dict[str, Any]) -> Record:
    """Search without training: the grid's learning curves hold the score of every config."""
    names = list(points.parameters)
    scores = {
        tuple(point[name] for name in names): point["score"]
        for point in whale_figures.curve_points(trained["trials"])
    }
    study = hp.Study(points, direction="maximize", **options)
    while trials := study.ask():
        keys = [tuple(trial.config[name] for name in names) for trial in trials]
        study.tell(trials, [scores.get(key, math.nan) for key in keys])
    result = study.result
    facts = {"algorithm": result.algorithm, "population": result.population}
    return {"trials": trial_records(result.trials), **facts}


def compare(ledger: Ledger, scale: Scale, args: Any) -> None:
    """Run every chosen row that is not finished."""
    chosen = {number: TABLES[number] for number in args.tables if TABLES[number].data in args.data}
    if not chosen:
        raise hp.InputError(f"Tables {', '.join(args.tables)} do not use {args.data[0]}.")
    data = {}
    for name in sorted({table.data for table in chosen.values()}):
        tiny = args.preset == "tiny"
        whole = generated.blobs(name, (12,)) if tiny else hp.data.load(DATA[name][0], args.data_dir)
        data[name] = whole.subset(scale.rows or len(whole))
    seeds = args.seeds or scale.seeds
    for seed, (number, table), method in itertools.product(seeds, chosen.items(), args.methods):
        if method == "grid" and seed != seeds[0]:
            continue
        dataset, build = data[table.data], DATA[table.data][1]
        task, watched = whale.task(build, dataset), whale.task(build, dataset, curve=True)
        points = space(hp.Int(1, scale.epochs), {n: getattr(scale, n) for n in table.searched})
        searched = ", ".join(points.parameters).replace("_", " ")
        row: Record = {"experiment": f"Table {number}: {dataset.name}; {searched}"}
        row |= {"method": method, "seed": seed}
        if args.preset == "full":
            row["paper"] = dict(zip(METHODS, table.paper, strict=False)).get(method)
        options = whale.SEARCH if method == "whale" else {"algorithm": method}
        options = options | {"budget": scale.budget, "seed": seed}
        refit = args.refit
        if method == "grid":
            row |= {"search": grid(ledger, scale, table, watched), "seed": 0}
        elif args.replay:
            search = replay(grid(ledger, scale, table, watched), points, options)
            row, refit = row | {"search": search, "method": f"{method} (replayed)"}, False
        else:
            row["search"] = ledger.search(f"{number} {method} {seed}", task, points, **options)
        # With the fixed value spelt out, tables that have the same winner share its refit.
        row["config"] = whale.FIXED | (tables.winner(row) or {})
        ledger.finish(row, task if refit else None, table.data)


def main(argv: Sequence[str]) -> None:
    parser = command.parser("whale", __doc__, METHODS)
    command.pick(parser, "--tables", TABLES, "the paper's tables")
    command.pick(parser, "--data", DATA, "the data sets")
    parser.add_argument(
        "--replay",
        action="store_true",
        help="answer the searches from the grid's learning curves: no training, so no run times",
    )
    args = parser.parse_args(argv)
    scale, folder = PRESETS[args.preset], args.out / "whale" / args.preset
    ledger = Ledger(folder, "The whale paper", dataclasses.asdict(scale), METHODS)
    if not args.report:
        compare(ledger, scale, args)
    ledger.write_tables()
    rows = ledger.rows()
    whale_figures.surfaces(folder, rows)
    figures.convergence(folder / "convergence.png", [r for r in rows if r["method"] != "grid"])
    figures.dots(folder / "run_times.png", rows, "search_seconds", "run time (s)")
    print(f"Tables and figures are in {folder}")


if __name__ == "__main__":
    command.run(main)
