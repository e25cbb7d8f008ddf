"""Time and peak memory from a million-row CSV file to a data set that is ready to train on.

Ready means read, split, fitted on the training rows, hashed, and with every row taken in stored
form. The table is written by another process, so that only reading it counts.
"""

import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import psutil

from .case import peak_bytes
from .figures import Figure, apart


def write_table(path: Path, rows: int, seed: int) -> None:
    """Write an id, 12 decimal and 2 whole-number columns, 3 of text, a date and a price."""
    import numpy as np
    import pandas as pd

    rng = np.random.default_rng(seed)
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
    table.to_csv(path, index=False)


def figures(seed: int) -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "houses.csv")
        apart(write_table, path, 10**6, seed)
        began = time.perf_counter()
        import pandas  # noqa: F401  (Arrow loads it on first use, and it belongs to the imports)

        from jaxhpo.data import from_table

        imports = psutil.Process().memory_info().rss
        dataset = from_table(path, "price")
        dataset.statistics(dataset.split().folds[0][0])
        dataset.digest()
        dataset.take(range(len(dataset)))
        seconds, size = time.perf_counter() - began, path.stat().st_size
    name = f"A table of a million rows, {size / 1e6:.0f} MB"
    yield Figure(name, seconds, "s with the imports", most=15)
    yield Figure(name, (peak_bytes() - imports) / size, "times its size in memory", most=3)
