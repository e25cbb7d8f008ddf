"""Reproduce the cuckoo paper's comparison, for three models on three data sets.

Its improved cuckoo search runs against the hand-set values, Optuna and jaxhpo's default. Each
search picks its winner on the validation split, and that winner is retrained and scored on the
test split. hapt is a stand-in for the paper's physical-activity set.
"""

import dataclasses
import importlib.util
import itertools
import sys
from collections.abc import Sequence
from typing import Any

from matplotlib.axes import Axes
from reproduction import command, figures, generated
from reproduction.ledger import Ledger, trial_records
from reproduction.optuna_tpe import optuna_tpe
from reproduction.tables import Record

import jaxhpo as hp
from jaxhpo_models import cuckoo

METHODS = ("hand-set", "cuckoo", "optuna", "auto")
OPTUNA_ROUND = 10
"""As many as the random trials that its sampler starts with."""


@dataclasses.dataclass(frozen=True)
class Scale:
    rows: int | None = None
    epochs: int = cuckoo.EPOCHS
    nests: int = cuckoo.SEARCH["population"]
    budget: int = cuckoo.SEARCH["budget"]
    seeds: tuple[int, ...] = (0, 1, 2)


PRESETS = {
    "full": Scale(),
    "reduced": Scale(rows=1600, epochs=4, nests=5, budget=20, seeds=(0,)),
    "tiny": Scale(rows=200, epochs=2, nests=4, budget=8, seeds=(0,)),
}


def search(
    ledger: Ledger, row: Record, task: hp.Supervised, model: str, options: dict[str, Any]
) -> Record:
    """Return a row's search. The hand-set values are a search of one trial."""
    name, seed = f"{row['experiment']} {row['method']} {row['seed']}", row["seed"]
    if row["method"] != "hand-set":
        return ledger.search(name, task, cuckoo.SPACES[model], seed=seed, **options)
    return ledger.once(
        "searches",
        name,
        lambda _: {"trials": trial_records(hp.evaluate(task, [cuckoo.HAND_SET[model]], seed=seed))},
    )


def compare(ledger: Ledger, scale: Scale, args: Any) -> None:
    """Run every chosen row that is not finished."""
    methods = list(args.methods)
    if "optuna" in methods and importlib.util.find_spec("optuna") is None:
        methods.remove("optuna")
        print("Skipping the optuna rows: pip install 'jaxhpo[optuna]'", file=sys.stderr)
    options: dict[str, dict[str, Any]] = {
        "cuckoo": cuckoo.SEARCH | {"population": scale.nests},
        "optuna": {"algorithm": optuna_tpe, "population": args.optuna_round},
    }
    data = []
    for name in args.data:
        tiny = args.preset == "tiny"
        whole = generated.blobs(name, (4, 3)) if tiny else hp.data.load(name, args.data_dir)
        data.append(whole.subset(scale.rows or len(whole)))
    for seed, dataset, model in itertools.product(args.seeds or scale.seeds, data, args.models):
        task = cuckoo.task(model, dataset, epochs=scale.epochs)
        experiment = f"{dataset.name}: {model.upper()}"
        for method in methods:
            label = f"optuna (rounds of {args.optuna_round})" if method == "optuna" else method
            row = {"experiment": experiment, "method": label, "seed": seed}
            settings = options.get(method, {}) | {"budget": scale.budget}
            row["search"] = search(ledger, row, task, model, settings)
            ledger.finish(row, task if args.refit else None, experiment)


def cost_by_batch_size(axis: Axes, rows: list[Record]) -> None:
    """Draw the paper's claim that a trial's run time depends mainly on its batch size."""
    trials = [t for row in rows for t in row["search"]["trials"] if t["seconds"] > 0]
    sizes, seconds = [t["config"]["batch_size"] for t in trials], [t["seconds"] for t in trials]
    axis.loglog(sizes, seconds, ".", alpha=0.5)
    axis.set(xlabel="batch size", ylabel="a trial's share of the training time (s)")


def main(argv: Sequence[str]) -> None:
    parser = command.parser("cuckoo", __doc__, METHODS)
    command.pick(parser, "--data", cuckoo.DATA, "the data sets")
    command.pick(parser, "--models", cuckoo.BUILDS, "the networks")
    parser.add_argument(
        "--optuna-round",
        type=command.at_least(1),
        default=OPTUNA_ROUND,
        metavar="N",
        help="the trials that Optuna is asked for before it is told their scores",
    )
    args = parser.parse_args(argv)
    scale, folder = PRESETS[args.preset], args.out / "cuckoo" / args.preset
    ledger = Ledger(folder, "The cuckoo paper", dataclasses.asdict(scale), METHODS)
    if not args.report:
        compare(ledger, scale, args)
    ledger.write_tables()
    rows = ledger.rows()
    figures.convergence(folder / "convergence.png", rows)
    figures.dots(folder / "test_accuracy.png", rows, "test", "test accuracy (%)")
    figures.dots(folder / "run_times.png", rows, "search_seconds", "run time (s)")
    figures.by_experiment(folder / "batch_size.png", rows, cost_by_batch_size)
    print(f"Tables and figures are in {folder}")


if __name__ == "__main__":
    command.run(main)
