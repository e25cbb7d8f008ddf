"""Halving against full training, on the same candidates and the real Fashion-MNIST data.

    python scripts/benchmark_halving.py

Both sweeps compile from scratch. Their winners are then trained on fresh seeds, since the best
score of a sweep is too good, and the more so the more trials it trained in full.
"""

import argparse
import json
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
from flax import nnx

import jaxhpo as hp

SPACE = hp.Space(
    lr=hp.Float(1e-4, 3e-2, log=True),
    weight_decay=hp.Float(1e-4, 0.3, log=True),
    width=hp.Int(32, 128, log=True),
)


def build(config: Mapping[str, Any], spec: hp.data.Spec, rngs: nnx.Rngs) -> nnx.Module:
    return nnx.Sequential(
        lambda x: x.reshape(len(x), -1),
        nnx.Linear(28 * 28, config["width"], rngs=rngs),
        nnx.relu,
        nnx.Linear(config["width"], spec.outputs, rngs=rngs),
    )


def rows(
    data_dir: Path | None = None, *, budget: int = 27, epochs: int = 18, seed: int = 0
) -> list[dict[str, Any]]:
    """Return a row for Halving and one for full training."""
    data, found = hp.data.load("fashion_mnist", data_dir), []
    # Halving goes first, so that it pays for whatever only the first sweep pays for.
    for name, scheduler in ("halving", hp.Halving()), ("full", None):
        jax.clear_caches()
        task = hp.Supervised(build, data, optimizer="adamw", batch_size=128, epochs=epochs)
        began, cpu = time.perf_counter(), time.process_time()
        result = hp.tune(
            task, SPACE, budget=budget, algorithm="random", seed=seed, scheduler=scheduler
        )
        seconds, cpu = time.perf_counter() - began, time.process_time() - cpu
        [fresh] = result.confirm(top=1, repeats=5)
        found.append(
            {
                "sweep": name,
                "seconds": seconds,
                "cpu_seconds": cpu,
                "epochs_trained": sum(t.history[-1][0] for t in result.trials if t.history),
                "winner": result.best.number,
                "best_score": result.best.score,
                "fresh_score": fresh.score,
                "fresh_standard_error": fresh.standard_error,
            }
        )
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data-dir", type=Path)
    parser.add_argument("--budget", type=int, default=27)
    parser.add_argument("--epochs", type=int, default=18)
    parser.add_argument("--seed", type=int, default=0)
    options = vars(parser.parse_args())
    halving, full = rows(options.pop("data_dir"), **options)
    print(json.dumps(halving), json.dumps(full), sep="\n")
    print(f"Halving took {halving['seconds'] / full['seconds']:.0%} of the wall time.")


if __name__ == "__main__":
    main()
