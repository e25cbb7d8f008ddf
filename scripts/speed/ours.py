"""jaxhpo, through each of its interfaces."""

import json
import os
import resource
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import jax
import numpy as np
from sklearn.model_selection import PredefinedSplit

import jaxhpo as hp

from .case import Case, Report, peak_bytes
from .flax_networks import NETWORKS


def study(case: Case) -> dict[str, Any]:
    """Return the keywords with which `hp.tune` trains exactly the case's candidates."""
    x, y, folds = case.rows()
    fold_of = np.full(len(y), -1)
    for number, (_, validation) in enumerate(folds):
        fold_of[validation] = number
    data = hp.data.from_arrays(x, y, test=0)
    values = {n: list(dict.fromkeys(c[n] for c in case.configs)) for n in case.configs[0]}
    return {
        "task": hp.Supervised(NETWORKS[case.network], data, folds=PredefinedSplit(fold_of)),
        "space": hp.Space({name: hp.Choice(options) for name, options in values.items()}),
        "initial": case.configs,
        "algorithm": "random",
        "budget": len(case.configs),
        "population": len(case.configs),
    }


def _matrix_rate() -> float:
    """Return the device's FLOP/s on a large float32 product."""
    side = 2048 if jax.default_backend() == "cpu" else 8192
    matrix = jax.device_put(np.random.default_rng(0).random((side, side), np.float32))
    seconds = []
    for _ in range(5):
        start = time.perf_counter()
        (matrix @ matrix).block_until_ready()
        seconds.append(time.perf_counter() - start)
    return 2 * side**3 / min(seconds)


def tune(case: Case) -> Report:
    """Run the case with storage on."""
    keywords = study(case)
    jax.devices()
    start = time.perf_counter()
    result = hp.tune(**keywords, path=case.folder / "tune", progress=False)
    seconds, memory = time.perf_counter() - start, peak_bytes()
    device_memory = (jax.devices()[0].memory_stats() or {}).get("peak_bytes_in_use")
    plan = hp.plan(keywords["task"], case.configs)
    return {
        "seconds": seconds,
        "scores": [trial.score for trial in result.trials],
        "memory": memory,
        "device_memory": device_memory,
        "split": result.timings,
        "programs": len(plan.programs),
        "lanes": [program.lanes for program in plan.programs],
        "padding": plan.padding,
        "rate_share": plan.flops / seconds / _matrix_rate(),
    }


def evaluate(case: Case) -> Report:
    """Train the candidates with no search and no storage."""
    task = study(case)["task"]
    jax.devices()
    start = time.perf_counter()
    scores = [trial.score for trial in hp.evaluate(task, case.configs, progress=False)]
    return {"seconds": time.perf_counter() - start, "scores": scores, "memory": peak_bytes()}


def command_line(case: Case) -> Report:
    """Time the whole command from an empty cache: imports, the refit and the report too."""
    file = case.folder / "study.py"
    file.write_text(
        "from speed import case, ours\n"
        f"globals().update(ours.study(case.Case.load({json.dumps(str(case.folder))})))\n"
    )
    command = [sys.executable, "-m", "jaxhpo", "run", str(file), "--out", str(case.folder / "run")]
    paths = [str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH", "")]
    changes = {
        "PYTHONPATH": os.pathsep.join(filter(None, paths)),
        "JAX_COMPILATION_CACHE_DIR": str(case.folder / "cache"),
    }
    start = time.perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL, env=os.environ | changes)
    return {
        "seconds": time.perf_counter() - start,
        "scores": [trial.score for trial in hp.load(case.folder / "run").trials],
        "memory": peak_bytes(resource.RUSAGE_CHILDREN),
    }
