"""Ten times the candidates, and ten times the rows."""

from collections.abc import Iterator

from . import sides
from .figures import Figure
from .workloads import Size

GROWTH = {
    "tiny-mlp, 4,096 candidates over 410": (Size(410, 1797, 10, 0), Size(4096, 1797, 10, 0)),
    "small-mlp, 60,000 rows over 6,000": (Size(32, 6000, 3, 0), Size(32, 60000, 3, 0)),
}


def figures(seed: int) -> Iterator[Figure]:
    for name, sizes in GROWTH.items():
        rows = [next(sides.run(name.split(",")[0], s, ["jaxhpo"], False, seed)) for s in sizes]
        yield Figure(name, rows[1]["seconds"] / rows[0]["seconds"], "times the time", most=11)
