import dataclasses
import subprocess
import sys
import threading
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from training import descended, descent, outcomes, run

import jaxhpo as hp
from jaxhpo.engine import Engine, Job, backend, checkpoints, load_arrays, program, save_arrays
from jaxhpo.engine import engine as engine_module

CONFIGS = [{"lr": 0.002 * n, "size": n} for n in range(2, 13)]


def scores(found):
    return [outcome.score for outcome in found]


def test_mixed_sizes_and_constants_share_a_program_and_later_rounds_reuse_it():
    later = [{"lr": 0.03 - 0.002 * n, "size": n} for n in range(3, 10)]
    with Engine(descent()) as engine:
        for configs in CONFIGS, later:
            found = outcomes(engine, configs)
            assert scores(found) == pytest.approx(list(map(descended, configs)), rel=1e-4)
            assert engine.compiled == 1
        assert all(seconds > 0 for seconds in engine.timings.values())


def test_durations_share_one_run():
    task = descent(duration=lambda config: config["n"])
    configs = [{"lr": lr, "n": n} for lr in (0.01, 0.02) for n in (30, 5, 11)]
    assert sum(p.runs for p in hp.plan(task, configs).programs) == 2
    expected = [descended(config, config["n"]) for config in configs]
    assert scores(run(task, configs)) == pytest.approx(expected, rel=1e-4)


def test_a_curve_is_scored_along_the_way():
    [outcome] = run(descent(duration=120, curve=True), [{"lr": 0.01}])
    marks, values = zip(*outcome.history, strict=True)
    assert marks == tuple(range(3, 121, 3))
    assert values == pytest.approx([descended({"lr": 0.01}, mark) for mark in marks], rel=1e-4)


def test_training_continues_from_a_state_with_another_config():
    with Engine(descent()) as engine:
        first = outcomes(engine, [Job(config, duration=5, keep=True) for config in CONFIGS])
        jobs = [Job({**CONFIGS[i], "lr": 0.01}, state=first[i].state, done=5) for i in (7, 1, 4)]
        found = outcomes(engine, jobs)
        assert engine.layout(CONFIGS[1]) == engine.layout(jobs[1].config)
        assert engine.layout(CONFIGS[1]) != engine.layout(CONFIGS[2])
    expected = [descended(CONFIGS[i], 5) * 0.98**30 for i in (7, 1, 4)]
    assert scores(found) == pytest.approx(expected, rel=1e-4)


def walk(duration=40):
    return hp.Task(
        lambda config, key: {"x": jax.random.normal(key), "key": key},
        lambda s, config, key: {**s, "x": s["x"] + config["scale"] * jax.random.normal(key)},
        lambda s, config: s["x"],
        duration=duration,
    )


def test_randomness_follows_the_seed_and_not_the_neighbours():
    init_key, key = np.random.SeedSequence([3, 1, 0]).generate_state(4).reshape(2, 2)
    noise = jax.vmap(lambda i: jax.random.normal(jax.random.fold_in(key, i)))(np.arange(40))
    expected = jax.random.normal(init_key) + 2.0 * noise.sum()
    found = run(walk(), [Job({"scale": s}, seeds=(0, 1)) for s in (0.5, 2.0, 3.0)], seed=3)
    assert found[1].scores.shape == (1, 2)
    assert found[1].scores[0, 1] == pytest.approx(float(expected), rel=1e-4)
    assert found[1].scores[0, 0] != found[1].scores[0, 1]


def test_a_broken_candidate_fails_alone():
    def init(config, key):
        if config["size"] == 4:
            raise ValueError("no fours")
        return jnp.ones(config["size"])

    task = hp.Task(
        init, lambda x, c, key: x - c["lr"] * 2 * x, lambda x, c: jnp.sum(x**2), duration=20
    )
    configs = [*CONFIGS[:4], {"lr": 1e9, "size": 3}, {"lr": 0.01, "size": 2**30 * 1000}]
    found = run(task, configs)
    assert found[2].error == "ValueError: no fours"
    assert "diverged" in found[4].error
    assert found[5].error is not None
    assert np.isnan([found[i].score for i in (2, 4, 5)]).all()
    for i in 0, 1, 3:
        assert found[i].score == pytest.approx(descended(configs[i]), rel=1e-4)


@pytest.mark.parametrize(
    ("step", "score", "message"),
    [
        (lambda x, c, k: x[1:], lambda x, c: x[0], "from float32[3] into float32[2]"),
        (lambda x, c, k: (x, x), lambda x, c: x[0], "a state like the one from init"),
        (lambda x, c, k: x, lambda x, c: x, "must return a scalar"),
        (lambda x, c, k: x * c["rate"], lambda x, c: x[0], "Did you mean 'rates'?"),
    ],
)
def test_a_malformed_task_is_named(step, score, message):
    task = hp.Task(lambda config, key: jnp.ones(3), step, score, duration=2)
    assert message in run(task, [{"rates": 1.0}])[0].error


def test_running_out_of_memory_splits_lanes_and_fails_only_what_cannot_fit(monkeypatch):
    advance = program.Program.advance

    def cramped(self, lanes, window, state, first, count):
        if state[0].size > 11:
            raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory")
        return advance(self, lanes, window, state, first, count)

    monkeypatch.setattr(program.Program, "advance", cramped)
    configs = [CONFIGS[0], CONFIGS[3], CONFIGS[-1]]
    found = run(descent(), configs)
    assert scores(found[:2]) == pytest.approx(list(map(descended, configs[:2])), rel=1e-4)
    assert "Out of memory" in found[2].error


def test_packs_stay_within_device_memory(monkeypatch):
    small = dataclasses.replace(backend.local_backend(), memory=2**20, threads=1, launch=1.0)
    monkeypatch.setattr(engine_module, "local_backend", lambda: small)
    configs = [{"lr": 0.001 * n, "size": 5000} for n in range(1, 100)]
    plan = hp.plan(descent(), [*configs, {"lr": 0.1, "size": 10**6}])
    assert 1 < plan.programs[0].lanes <= 2**20 // (5000 * 4 * 2)
    assert "GB" in plan.failures[99]


def test_hosts_answer_each_job_once_and_known_jobs_are_skipped():
    jobs = [Job(config, seeds=(0, 1, 2)) for config in CONFIGS]
    with Engine(descent()) as engine:
        parts = [outcomes(engine, jobs, share=(host, 2), known={4}) for host in range(2)]
    found = sorted(outcome.index for part in parts for outcome in part)
    assert found == [index for index in range(len(jobs)) if index != 4]


def test_a_stopped_training_resumes_from_its_checkpoint(tmp_path, monkeypatch):
    stop, taken, advance = threading.Event(), [], program.Program.advance

    def counting(self, lanes, window, state, first, count):
        taken.append(int(count.max()))
        if len(taken) == 3:
            stop.set()
        return advance(self, lanes, window, state, first, count)

    task = walk(duration=lambda config: config["n"])
    configs = [{"scale": 1.0, "n": n} for n in (10, 20, 30, 40)]
    expected = scores(run(task, configs))
    monkeypatch.setattr(program.Program, "advance", counting)
    monkeypatch.setattr(checkpoints, "INTERVAL", 0.0)
    with Engine(task, checkpoints=tmp_path) as engine:
        assert outcomes(engine, configs, stop=stop) == []
    with Engine(task, checkpoints=tmp_path) as engine:
        assert scores(outcomes(engine, configs)) == expected
    assert sum(taken[3:]) == 20  # The third slice was cut short by the stop, so it runs again.
    assert not list(tmp_path.iterdir())


def test_a_change_in_the_users_code_is_seen_by_the_next_sweep():
    start = [1.0]
    task = hp.Task(
        lambda c, k: jnp.float32(start[0]), lambda x, c, k: x, lambda x, c: x, duration=1
    )
    assert scores(run(task, [{}])) == [1.0]
    start[0] = 2.0
    assert scores(run(task, [{}])) == [2.0]


def test_arrays_come_back_from_disk(tmp_path):
    arrays = [np.float32(2), np.zeros((0, 3), np.int8), jnp.ones(2, jnp.bfloat16), np.array([True])]
    save_arrays(tmp_path / "a", arrays)
    for got, given in zip(load_arrays(tmp_path / "a"), arrays, strict=True):
        np.testing.assert_array_equal(got, np.asarray(given), strict=True)


SHARDED = """
import sys, jax
jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", int(sys.argv[1]))
from training import descended, descent, outcomes
from jaxhpo.engine import Engine, Job
configs = [{"lr": 0.001 * n, "size": 400 + n} for n in range(1, 32)]
with Engine(descent(2000)) as engine:
    found = outcomes(engine, [Job({**c, "lr": c["lr"] / 50}, keep=True) for c in configs])
errors = [o.score / descended({**c, "lr": c["lr"] / 50}, 2000) - 1 for o, c in zip(found, configs)]
print(len(found), max(map(abs, errors)) < 1e-3, len({o.state[0][0].device for o in found}))
"""


@pytest.mark.parametrize("devices", [1, 2, 8])
def test_an_uneven_population_is_spread_over_all_devices(devices):
    command = [sys.executable, "-c", SHARDED, str(devices)]
    done = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)
    assert done.stdout.split() == ["31", "True", str(devices)], done.stderr


def test_spare_lanes_start_from_a_real_state(two_cores, monkeypatch):
    # A user's while_loop may never end on a state of zeros.
    seen, start = [], program.Program.start
    spy = lambda self, lanes, leaves: seen.append(leaves[0]) or start(self, lanes, leaves)  # noqa: E731
    monkeypatch.setattr(program.Program, "start", spy)
    configs = [{"lr": 0.001 * n} for n in range(1, 25)]
    with Engine(descent()) as engine:
        engine.rehearse(list(map(Job, configs)))
        outcomes(engine, configs[:7])
    assert len(seen[0]) > 7
    np.testing.assert_array_equal(seen[0], 1)


def test_double_precision_reaches_the_workers():
    task = hp.Task(
        lambda c, k: jnp.ones(()), lambda x, c, k: x + 1e-12, lambda x, c: x, duration=10
    )
    with jax.enable_x64():
        assert run(task, [{}])[0].score - 1 == pytest.approx(1e-11, rel=1e-3, abs=0)
