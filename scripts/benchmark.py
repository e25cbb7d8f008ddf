"""Time jaxhpo and its peers on the same sweeps, end to end, with compilation counted.

    python scripts/benchmark.py --quick     # fits in 8 minutes
    python scripts/benchmark.py             # every workload and every peer that is installed

Writes results.json, results.md and results.png. docs/performance.md gives the method.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

from speed import sides, tables
from speed.workloads import WORKLOADS

QUICK = ["tiny-mlp", "small-mlp-mixed", "cnn-mixed", "lstm-mixed"]
QUICK_SIDES = ["jaxhpo", "torch-processes", "torch-graphs", "torch-vmap", "jax-vmap"]


def device_kind() -> str:
    """Ask another process, so that this one never takes the device's memory."""
    command = [sys.executable, "-c", "import jax; print(jax.devices()[0].device_kind)"]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--quick", action="store_true", help="a few workloads and the best peers")
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS)
    parser.add_argument("--sides", nargs="+", choices=sides.SIDES)
    parser.add_argument("--seed", type=int, default=0, help="draws the candidates and the rows")
    parser.add_argument("--candidates", type=int, help="in place of each workload's own number")
    parser.add_argument("--rows", type=int, help="in place of each workload's own number")
    parser.add_argument("--epochs", type=int, help="in place of each workload's own number")
    parser.add_argument("--sample", type=int, help="candidates that a looping peer is timed on")
    parser.add_argument("--out", type=Path, default=Path("runs/benchmark"))
    options = parser.parse_args()

    device, rows = device_kind(), []
    gpu, chosen = device != "cpu", options.sides or (QUICK_SIDES if options.quick else sides.SIDES)
    changes = {n: v for n in ("candidates", "rows", "epochs", "sample") if (v := vars(options)[n])}
    options.out.mkdir(parents=True, exist_ok=True)
    print(tables.HEADER)
    for name in options.workloads or (QUICK if options.quick else WORKLOADS):
        if (size := WORKLOADS[name].gpu if gpu else WORKLOADS[name].cpu) is None:
            continue
        for row in sides.run(name, size._replace(**changes), chosen, gpu, options.seed):
            print(tables.line(row), flush=True)
            rows.append(row)
            results = {"device": device, "seed": options.seed, "rows": rows}
            (options.out / "results.json").write_text(json.dumps(results, indent=1))
    (options.out / "results.md").write_text("\n".join([tables.HEADER, *map(tables.line, rows), ""]))
    tables.plot(rows, device, options.out / "results.png")


if __name__ == "__main__":
    main()
