"""Kill real training sweeps at random moments, and check that no trial is lost, doubled or changed.

    python scripts/kill_sweeps.py --kills 100

Each sweep first runs undisturbed. It is then run again in a new folder, and killed and restarted
until it ends. After every kill, the stored trials are compared with the undisturbed ones.
"""

import argparse
import collections
import contextlib
import itertools
import multiprocessing
import os
import random
import signal
import tempfile
import time
from collections.abc import Mapping, Sequence
from multiprocessing.synchronize import Event
from pathlib import Path
from typing import Any

import jax
from flax import nnx

import jaxhpo as hp
from jaxhpo.engine import checkpoints

SWEEPS: dict[str, dict[str, Any]] = {
    "plain": {"algorithm": "whale", "budget": 16, "population": 4},
    "halving": {
        "algorithm": "de",
        "budget": 12,
        "population": 6,
        "scheduler": hp.Halving(factor=2),
    },
    "pbt": {"algorithm": "random", "budget": 6, "scheduler": hp.PBT(interval=4)},
}
SIGNALS = (signal.SIGKILL, signal.SIGKILL, signal.SIGKILL, signal.SIGINT, signal.SIGTERM)
PATIENCE = 600
"""Seconds after which a sweep counts as hung."""


def build(config: Mapping[str, Any], spec: hp.data.Spec, rngs: nnx.Rngs) -> nnx.Module:
    """Return a network whose width varies, so that a change of plan would change its rounding."""
    return nnx.Sequential(
        nnx.Linear(spec.input_shape[-1], config["width"], rngs=rngs),
        nnx.relu,
        nnx.Linear(config["width"], spec.outputs, rngs=rngs),
    )


def sweep(name: str, folder: Path, began: Event) -> None:
    """Run or resume one sweep. This is the process that gets killed."""
    os.dup2(os.open(folder.with_suffix(".log"), os.O_WRONLY | os.O_CREAT | os.O_TRUNC), 2)
    jax.config.update("jax_compilation_cache_dir", str(folder.parent / "cache"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    checkpoints.INTERVAL = 0.02  # So that kills also land in and after a checkpoint.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    task = hp.Supervised(build, hp.data.load("digits"), metric="loss", epochs=12, batch_size=16)
    space = hp.Space(lr=hp.Float(1e-4, 1e-1, log=True), width=hp.Ordinal([20, 33, 47]))
    with contextlib.suppress(KeyboardInterrupt):
        began.set()
        hp.tune(task, space, path=folder, **SWEEPS[name])
        signal.signal(signal.SIGINT, signal.SIG_DFL)


def run(name: str, folder: Path, kill: tuple[float, int] | None = None) -> tuple[bool, float]:
    """Run a sweep, with a signal after some seconds. Return whether that was sent, and the time."""
    context = multiprocessing.get_context("forkserver")
    began = context.Event()
    process = context.Process(target=sweep, args=(name, folder, began))
    process.start()
    try:
        began.wait(PATIENCE)
        start = time.monotonic()
        process.join(PATIENCE if kill is None else kill[0])
        if killed := kill is not None and process.is_alive():
            os.kill(process.pid or 0, kill[1])
            process.join(PATIENCE)
        code, log = process.exitcode, folder.with_suffix(".log").read_text()
    finally:
        process.kill()
    if "Traceback" in log or code not in (0, -kill[1] if kill and killed else 0):
        raise RuntimeError(f"The {name} sweep ended with {code} after {kill}:\n{log}")
    return killed, time.monotonic() - start


def finished(folder: Path) -> dict[int, object]:
    """Return all that is stored of each finished trial, but its seconds."""
    trials = hp.load(folder).trials if (folder / "study.db").exists() else []
    return {
        trial.number: (trial, trial.round, trial.history, trial.scores.tobytes(), trial.metrics)
        for trial in trials
        if trial.status != "pending"
    }


def kill_sweeps(kills: int, names: Sequence[str], seed: int) -> dict[str, int]:
    """Kill sweeps `kills` times, and return what was counted. A fault raises."""
    # Importing takes longer than a sweep, so it is done once, in the process that forks the others.
    preloaded = ["__main__", "jaxhpo.supervised", "sklearn.datasets", "orbax.checkpoint"]
    multiprocessing.set_forkserver_preload(preloaded)
    draw, counts = random.Random(seed), collections.Counter[str]()
    with tempfile.TemporaryDirectory() as root:
        expected, seconds = {}, {}
        for name in names:
            run(name, Path(root, f"{name}-cold"))
            seconds[name] = run(name, Path(root, name))[1]
            expected[name] = finished(Path(root, name))
        for number, name in enumerate(itertools.cycle(names)):
            folder, killed, before = Path(root, f"{name}-{number}"), True, dict[int, object]()
            while killed:
                kill = draw.uniform(0, 0.7 * seconds[name]), draw.choice(SIGNALS)
                killed, _ = run(name, folder, kill if counts["kills"] < kills else None)
                now = finished(folder)
                if lost := before.keys() - now.keys():
                    raise RuntimeError(f"The {name} sweep lost trials {sorted(lost)}.")
                if wrong := [n for n in now if now[n] != expected[name].get(n)]:
                    raise RuntimeError(f"The {name} sweep doubled or changed trials {wrong}.")
                before = now
                if killed:
                    counts.update(["kills", f"by {kill[1].name}", f"in {name}"])
                    counts["with some trials finished"] += 0 < len(now) < len(expected[name])
            if before != expected[name]:
                raise RuntimeError(f"The {name} sweep ended with trials missing.")
            counts["sweeps"] += 1
            if counts["kills"] >= kills:
                break
    return dict(sorted(counts.items()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--sweeps", nargs="+", choices=SWEEPS, default=list(SWEEPS))
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    for name, count in kill_sweeps(arguments.kills, arguments.sweeps, arguments.seed).items():
        print(f"{name}: {count}")
    print("No trial was lost, doubled or changed.")


if __name__ == "__main__":
    main()
