"""Time jaxhpo and its peers on the same work, end to end, with compilation counted.

    python scripts/benchmark.py --quick     # fits in 8 minutes
    python scripts/benchmark.py             # every part, and every peer that is installed

Writes results.json, results.md and results.png. docs/performance.md gives the method.
"""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from speed import figures, output, sides
from speed.case import Report
from speed.workloads import WORKLOADS

import jaxhpo as hp

PARTS = ["sweeps", "scaling", "fusion", "halving", "rules", "study", "reading"]
QUICK: dict[str, Any] = {
    "parts": ["sweeps", "rules"],
    "workloads": ["tiny-mlp", "small-mlp-mixed", "cnn-mixed", "lstm-mixed"],
    "sides": ["jaxhpo", "torch-processes", "torch-graphs", "torch-vmap", "jax-vmap"],
}
EVERYTHING: dict[str, Any] = {"parts": PARTS, "workloads": WORKLOADS, "sides": sides.SIDES}
SIZES = ("candidates", "rows", "epochs", "sample")


def device_kind() -> str:
    import jax

    return jax.devices()[0].device_kind


def read_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--quick", action="store_true", help="a few workloads and the best peers")
    parser.add_argument("--parts", nargs="+", choices=PARTS)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, help="run only these sweeps")
    parser.add_argument("--sides", nargs="+", choices=sides.SIDES)
    parser.add_argument("--seed", type=int, default=0, help="draws the candidates and the rows")
    parser.add_argument("--candidates", type=int, help="in place of each workload's own number")
    parser.add_argument("--rows", type=int, help="in place of each workload's own number")
    parser.add_argument("--epochs", type=int, help="in place of each workload's own number")
    parser.add_argument("--sample", type=int, help="candidates that a looping peer is timed on")
    parser.add_argument("--out", type=Path, default=Path("runs/benchmark"))
    options = parser.parse_args()
    options.parts = options.parts or (options.workloads and ["sweeps"])
    for name, default in (QUICK if options.quick else EVERYTHING).items():
        setattr(options, name, vars(options)[name] or default)
    return options


def sweeps(options: argparse.Namespace, gpu: bool) -> Iterator[Report]:
    changes = {name: value for name in SIZES if (value := vars(options)[name])}
    for name in options.workloads:
        if size := WORKLOADS[name].gpu if gpu else WORKLOADS[name].cpu:
            yield from sides.run(name, size._replace(**changes), options.sides, gpu, options.seed)


def measured(part: str, options: argparse.Namespace, gpu: bool) -> Iterator[tuple[Report, str]]:
    """Yield a part's results, each with its line in the table."""
    if part == "sweeps":
        yield from ((row, output.sweep_line(row)) for row in sweeps(options, gpu))
    else:
        for figure in figures.apart(figures.measure, part, options.seed):
            yield figure._asdict() | {"met": figure.met}, output.figure_line(figure)


def main() -> None:
    options = read_options()
    # Everything runs in other processes, so that this one never takes the device's memory.
    device = figures.apart(device_kind)
    results: dict[str, Any] = {"device": device, "seed": options.seed}
    options.out.mkdir(parents=True, exist_ok=True)
    lines: list[str] = []

    def show(line: str) -> None:
        print(line, flush=True)
        lines.append(line)
        (options.out / "results.md").write_text("\n".join([*lines, ""]), encoding="utf-8")
        (options.out / "results.json").write_text(json.dumps(results, indent=1), encoding="utf-8")

    for part in options.parts:
        found = results[part] = []
        show(f"## {part}\n\n{output.SWEEP_HEADER if part == 'sweeps' else output.FIGURE_HEADER}")
        try:
            for result, line in measured(part, options, device != "cpu"):
                found.append(result)
                show(line)
        except hp.JaxhpoError as error:  # Data that one part lacks should not cost the others.
            show(f"\nThe rest is skipped: {error}")
        show("")
        if part == "sweeps":
            output.plot(found, device, options.out / "results.png")


if __name__ == "__main__":
    main()
