"""What fusion costs: a padded step, host time for each candidate, and a long study's programs."""

import time
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
import psutil

import jaxhpo as hp
from jaxhpo.engine import Engine, Job
from jaxhpo.engine.backend import local_backend
from jaxhpo.engine.buckets import Bucket, size_vector
from jaxhpo.engine.clock import Clock
from jaxhpo.engine.planner import Shape
from jaxhpo.engine.program import Program
from jaxhpo.engine.runs import Run
from jaxhpo_models import cuckoo

from .figures import Figure
from .flax_networks import NETWORKS
from .workloads import WORKLOADS, Size

MIXED = ["mlp-mixed", "cnn-mixed", "lstm-mixed", "transformer-mixed"]


def _task(name: str) -> hp.Supervised:
    rng = np.random.default_rng(0)
    images = rng.integers(0, 256, (2000, 28, 28, 1), np.uint8)
    data = hp.data.from_arrays(images, rng.integers(0, 10, len(images)))
    return hp.Supervised(NETWORKS[WORKLOADS[name].network], data)


def _step_seconds(bucket: Bucket, run: Run) -> float:
    program = Program(Shape(bucket, 1, False), jax.devices()[0], local_backend(), Clock())
    lanes, rng = program.lanes([run]), np.random.default_rng(0)
    weights = [rng.normal(0, 0.05, s.shape).astype(s.dtype) for s in program.first_shapes]
    state, count, times = program.start(lanes, jax.device_put(weights)), 16, []
    for _ in range(8):
        start = time.perf_counter()
        state = program.advance(lanes, None, state, np.zeros(1, "u4"), np.full(1, count, "u4"))
        jax.block_until_ready(state)
        times.append((time.perf_counter() - start) / count)
        count = 16 * max(1, int(0.02 / times[-1]))
    return min(times)


def steps(seed: int) -> Iterator[Figure]:
    """A step of the largest network, in a program that serves all sizes and in its own."""
    for name in MIXED:
        task, ranges = _task(name), WORKLOADS[name].sizes
        largest = {n: max(v) if isinstance(v, range | list) else v for n, v in ranges.items()}
        configs = [largest, *WORKLOADS[name].configs(Size(6, 0, 1, 0), seed)]
        candidates = [task.candidate(config, 0) for config in configs]
        run = Run(candidates[0], np.zeros(2, "u4"), np.zeros(2, "u4"), None, 0, False)
        fused, exact = (
            _step_seconds(Bucket(witnesses, size_vector(candidates[0]), local_backend()), run)
            for witnesses in (candidates, candidates[:1])
        )
        yield Figure(f"{name}, a fused step", fused / exact, "times the exact one", most=1.15)


def host(seed: int) -> Iterator[Figure]:
    """Tracing and planning, for new architectures and for new learning rates."""
    for name in MIXED:
        drawn = WORKLOADS[name].configs(Size(40, 0, 1, 0), seed)
        first, *new = {repr(config | {"lr": 0}): config for config in drawn}.values()
        times = []
        with Engine(_task(name)) as engine:
            engine.rehearse([Job(first)])
            for configs in new, [first | {"lr": 1e-6 * n} for n in range(1, 1001)]:
                start = time.perf_counter()
                engine.rehearse([Job(config) for config in configs])
                times.append(1e3 * (time.perf_counter() - start) / len(configs))
        yield Figure(f"{name}, a new architecture", times[0], "ms", most=25)
        yield Figure(f"{name}, a new learning rate", times[1], "ms", most=0.5)


def levelling(seed: int) -> Iterator[Figure]:
    """Programs and memory over 2,000 trials of two-layer networks, in rounds of 50."""
    task = hp.Supervised(NETWORKS["mlp"], hp.data.load("digits"))
    with Engine(task) as engine:
        for number in range(1, 41):
            configs = WORKLOADS["small-mlp-mixed"].configs(Size(50, 0, 3, 0), 40 * seed + number)
            list(engine.run([Job(config) for config in configs]))
            if number % 10 == 0:
                name, memory = f"After {50 * number:,} trials", psutil.Process().memory_info().rss
                yield Figure(name, engine.compiled, "programs")
                yield Figure(name, memory / 1e6, "MB")


def cuckoo_programs(seed: int) -> Iterator[Figure]:
    """The programs that each of the cuckoo paper's searches would compile, on made-up scores."""
    for name, make in cuckoo.STUDIES.items():
        keywords: dict[str, Any] = make(None)
        rng, shapes = np.random.default_rng(seed), set[Shape]()
        with Engine(keywords.pop("task")) as engine:
            study = hp.Study(direction="maximize", **keywords)
            while trials := study.ask():
                waves = engine.rehearse([Job(trial.config) for trial in trials])
                shapes.update(pack.shape for wave in waves for pack in wave.packs)
                study.tell(trials, rng.random(len(trials)))
        yield Figure(name, len(shapes), "programs", most=8)


def figures(seed: int) -> Iterator[Figure]:
    for part in steps, host, levelling, cuckoo_programs:
        yield from part(seed)
