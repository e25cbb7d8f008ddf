"""Time and peak memory from a million-row CSV file to a data set that is ready to train on.

    python scripts/benchmark_table.py [--rows N] [--european]

Ready means read, split, fitted on the training rows, hashed, and with every row taken in stored
form. The table is written by another process, so that only reading it counts.
"""

import argparse
import multiprocessing
import resource
import sys
import tempfile
import time
from pathlib import Path

SECONDS, MEMORY_RATIO = 15, 3  # the targets, for a million rows


def write_table(path: Path, rows: int, european: bool) -> None:
    """Write an id, 12 decimal and 2 whole-number columns, 3 of text, a date and a price."""
    import numpy as np
    import pandas as pd

    rng = np.random.default_rng(0)
    table = pd.DataFrame({"id": np.arange(rows)})
    for number in range(12):
        values = rng.normal(50, 20, rows).round(4)
        table[f"measure_{number}"] = np.where(rng.random(rows) < 0.02, np.nan, values)
    table["rooms"], table["year"] = rng.integers(1, 9, rows), rng.integers(1900, 2025, rows)
    for name, count in (("colour", 5), ("city", 50), ("street", 5000)):
        table[name] = pd.Categorical.from_codes(
            rng.integers(count, size=rows), [f"{name} {number}" for number in range(count)]
        )
    table["sold"] = np.datetime64("2015-01-01") + rng.integers(3650, size=rows)
    table["price"] = rng.lognormal(12, 0.5, rows).round(2)
    table.to_csv(path, index=False, sep=";" if european else ",", decimal="," if european else ".")


def peak_bytes() -> int:
    """Return this process's peak resident memory so far."""
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def measure(path: Path) -> None:
    """Read the table and print what it took."""
    wall, cpu = time.perf_counter(), time.process_time()
    import pandas  # noqa: F401  (Arrow loads it on first use, and it belongs to the imports)

    from jaxhpo.data import from_table

    imports = peak_bytes()
    dataset = from_table(path, "price")
    split = dataset.split()
    dataset.statistics(split.folds[0][0])
    dataset.digest()
    dataset.take(range(len(dataset)))
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    size, peak = path.stat().st_size, peak_bytes()
    print(dataset)
    print(f"File: {size / 1e6:.0f} MB")
    print(f"Time with imports: {wall:.1f} s, {cpu:.1f} s of CPU (target {SECONDS} s)")
    print(f"Peak memory: {peak / 1e6:.0f} MB, of which imports {imports / 1e6:.0f} MB")
    print(
        f"Peak over the file's size: {(peak - imports) / size:.2f} without imports "
        f"(target {MEMORY_RATIO}), {peak / size:.2f} with them"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--european", action="store_true", help="semicolons and decimal commas")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "houses.csv")
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            pool.apply(write_table, (path, options.rows, options.european))
        measure(path)


if __name__ == "__main__":
    main()
