"""Halving against full training, on the same candidates and the real Fashion-MNIST data.

Both sweeps compile from scratch. Their winners are then trained on fresh seeds, since the best
score of a sweep is too good, and the more so the more trials it trained in full.
"""

import time
from collections.abc import Iterator

import jaxhpo as hp

from .figures import Figure, apart
from .flax_networks import mlp

SPACE = hp.Space(
    lr=hp.Float(1e-4, 3e-2, log=True),
    weight_decay=hp.Float(1e-4, 0.3, log=True),
    width=hp.Int(32, 128, log=True),
)
BUDGET, EPOCHS = 54, 18


def sweep(scheduler: hp.Halving | None, seed: int) -> tuple[float, float, float]:
    """Return a sweep's seconds, and its winner's accuracy on fresh seeds with its error."""
    data = hp.data.load("fashion_mnist")
    task = hp.Supervised(mlp, data, optimizer="adamw", batch_size=128, epochs=EPOCHS)
    began = time.perf_counter()
    result = hp.tune(
        task,
        SPACE,
        budget=BUDGET,
        population=BUDGET,
        algorithm="random",
        seed=seed,
        scheduler=scheduler,
    )
    seconds = time.perf_counter() - began
    [fresh] = result.confirm(top=1, repeats=4)
    return seconds, fresh.score, fresh.standard_error


def figures(seed: int) -> Iterator[Figure]:
    found = {"Halving": apart(sweep, hp.Halving(), seed), "Full training": apart(sweep, None, seed)}
    for name, (seconds, score, error) in found.items():
        yield Figure(name, seconds, "s")
        yield Figure(name, 100 * score, f"% accuracy on fresh seeds, ± {100 * error:.2f}")
    share = found["Halving"][0] / found["Full training"][0]
    yield Figure("Halving", share, "of full training's time", most=1 / 3)
