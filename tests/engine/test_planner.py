import dataclasses
import gc

import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from training import blobs, descent, mlp

import jaxhpo as hp
from jaxhpo.engine import Engine, Job, backend, buckets, planner
from jaxhpo.engine import engine as engine_module


def packs_of(engine, configs):
    return [pack for wave in engine.rehearse(list(map(Job, configs))) for pack in wave.packs]


def test_the_ladder_rounds_up_by_less_than_a_quarter():
    sizes = np.arange(1, 5000)
    rungs = buckets.ladder(sizes)
    assert ((sizes <= rungs) & (rungs < 1.25 * sizes)).all()
    assert buckets.ladder(np.array([7, 9, 120, 128, 1000])).tolist() == [7, 10, 128, 128, 1024]


def test_small_networks_that_differ_in_every_size_need_few_programs():
    def build(config, spec, rngs):
        a, b = config["a"], config["b"]
        return nnx.Sequential(
            *(nnx.Linear(6, a, rngs=rngs), nnx.relu, nnx.Linear(a, b, rngs=rngs), nnx.relu),
            nnx.Linear(b, spec.outputs, rngs=rngs),
        )

    sizes = [
        np.random.default_rng(n).permutation(np.arange(8, 200))[:48].tolist() for n in range(3)
    ]
    configs = [{"a": a, "b": b, "batch_size": n} for a, b, n in zip(*sizes, strict=True)]
    plan = hp.plan(hp.Supervised(build, blobs(2000), epochs=20), configs)
    assert len(plan.programs) <= 4
    assert sorted(i for program in plan.programs for i in program.configs) == list(range(48))


def test_padding_is_weighed_against_compiling(two_cores):
    configs = [{"lr": 0.01, "size": size} for size in (10, 12, 100_000, 110_000)]
    short, long = (hp.plan(descent(duration), configs) for duration in (10, 100_000))
    assert len(short.programs) == 1
    assert short.padding == pytest.approx(0.54, abs=0.05)
    assert long.padding < 0.15
    assert (0, 1) in [program.configs for program in long.programs]
    assert "size: padding that would cost more than compiling" in repr(long)


def test_channels_are_padded_to_whole_vectors(two_cores):
    def build(config, spec, rngs):
        convolution = nnx.Conv(6, config["filters"], (3,), rngs=rngs)
        return nnx.Sequential(lambda x: x[:, None], convolution, lambda x: x[:, 0, : spec.outputs])

    with Engine(hp.Supervised(build, blobs(), epochs=1000)) as engine:
        packs = packs_of(engine, [{"filters": filters} for filters in (9, 10, 11, 12)])
    assert {pack.shape.bucket.pieces["gradient"].inputs[0].shape for pack in packs} == {(16,)}


def test_a_plan_names_what_keeps_programs_apart(two_cores):
    def build(config, spec, rngs):
        return nnx.Sequential(mlp(config, spec, rngs), getattr(jnp, config["last"]))

    configs = [{"last": "sin", "optimizer": "adam", "width": width} for width in (4, 5, 6)]
    configs += [{**configs[1], "last": "tanh"}, {**configs[1], "optimizer": "sgd"}, {"last": "no"}]
    text = repr(hp.plan(hp.Supervised(build, blobs()), configs))
    assert "last: tanh against sin" in text
    assert "optimizer: another optimizer or schedule" in text
    assert "Config 5 fails. AttributeError" in text


def test_one_long_run_does_not_hold_up_thirty_short_ones(two_cores):
    task = descent(duration=lambda config: config["n"])
    configs = [{"lr": 1e-4 * i, "size": 10**6, "n": 5000 if i else 50_000} for i in range(31)]
    assert hp.plan(task, configs).padding < 0.35


def test_programs_and_memory_level_off(monkeypatch):
    monkeypatch.setattr(buckets, "_REMEMBERED", 8)
    rng, shapes, counts = np.random.default_rng(0), set(), []
    with Engine(descent(2000)) as engine:
        for _ in range(20):
            sizes = rng.integers(2, 5000, 15).tolist()
            shapes |= {p.shape for p in packs_of(engine, [{"lr": 0.1, "size": n} for n in sizes])}
            counts.append(len(shapes))
        gc.collect()
        demands = [found for found in gc.get_objects() if type(found) is buckets._Demand]
    assert counts[-1] == counts[9] <= 4
    assert len(demands) <= 8 + 15


def test_the_programs_unused_for_longest_are_let_go(monkeypatch):
    monkeypatch.setattr(planner, "_KEPT", 2)
    task = hp.Task(
        lambda config, key: [jnp.ones(2)] * config["leaves"],
        lambda state, config, key: state,
        lambda state, config: state[0][0],
        duration=1,
    )
    with Engine(task) as engine:
        first, second, again, _, later, anew = (
            packs_of(engine, [{"leaves": count}])[0].shape for count in (1, 2, 1, 3, 1, 2)
        )
    assert first == again == later
    assert second != anew


def test_plans_do_not_depend_on_what_was_traced_before(monkeypatch):
    eight = dataclasses.replace(backend.local_backend(), workers=8)
    monkeypatch.setattr(engine_module, "local_backend", lambda: eight)
    configs = [{"lr": 0.01, "size": 50 * n * n} for n in range(1, 100)]

    def outline(warm):
        with Engine(descent(30_000)) as engine:
            for config in configs[:warm]:
                engine.reads(config)
            packs = packs_of(engine, configs)
        return [(p.shape.bucket.sizes.tolist(), [run.jobs for run in p.runs]) for p in packs]

    assert outline(0) == outline(50)
