"""A study that is broken off ends with the same trials as one that is not."""

import signal
import subprocess
import sys
from pathlib import Path

import pytest
from toys import LATTICE, PLANE, bowl, drive

import jaxhpo as hp
from jaxhpo.algorithms import FACTORIES

ROOT = Path(__file__).parents[2]
STEPPED = hp.Space(x=hp.Float(-2, 2, step=0.25), n=hp.Int(0, 9)).where(lambda c: c["n"] != 3)


def study(space=PLANE, **options):
    return hp.Study(space, direction="minimize", **{"algorithm": "de", **options})


@pytest.mark.parametrize("algorithm", FACTORIES)
def test_every_algorithm_resumes_at_every_point(algorithm, tmp_path):
    options = {"algorithm": algorithm, "budget": 26, "population": 4, "initial": [{"n": 1}] * 5}
    drive(whole := study(STEPPED, **options))
    while True:
        with study(STEPPED, path=tmp_path, **options) as run:
            if not (trials := run.ask()[-3:]):
                break
            run.tell(trials, [bowl(trial.config) for trial in trials])
    assert hp.load(tmp_path).trials == whole.result.trials
    assert len(whole.result.trials) == 26


@pytest.mark.parametrize("algorithm", ["de", "random"])
def test_a_larger_budget_goes_on_from_the_middle_of_a_round(algorithm, tmp_path):
    for budget in (4, 9, 10, 3, 30):
        drive(run := study(algorithm=algorithm, budget=budget, population=6, path=tmp_path))
        assert len(run.result.trials) == (10 if budget == 3 else budget)
    drive(whole := study(algorithm=algorithm, budget=30, population=6))
    assert run.result.trials == whole.result.trials
    assert hp.load(tmp_path).budget == 30


def test_an_extended_study_keeps_its_population_and_an_extended_grid_its_order(tmp_path):
    drive(study(LATTICE, algorithm="grid", budget=7, path=tmp_path))
    drive(run := study(LATTICE, algorithm="grid", path=tmp_path))
    assert run.result.population == 7
    assert len({t.config for t in run.result.trials}) == len(run.result.trials) == 20


def test_a_rule_whose_state_an_upgrade_changed_learns_the_trials_again(tmp_path, monkeypatch):
    def counting(space, **options):
        rule = hp.algorithms.random(space, **options)
        return rule._replace(tell=lambda state, _, losses: told.extend(losses) or state)

    drive(first := study(budget=18, population=6, path=tmp_path))
    told = []
    monkeypatch.setitem(FACTORIES, "de", counting)
    drive(second := study(budget=24, path=tmp_path))
    assert second.result.trials[:18] == first.result.trials
    assert told == [trial.score for trial in first.result.trials]


def test_callbacks_see_each_round_once_across_restarts(tmp_path):
    def stop(result, trials):
        seen.append(trials[0].round)
        return True

    def crash(result, trials):
        raise SystemError

    seen, options = [], {"budget": 30, "population": 6, "path": tmp_path}
    with pytest.raises(SystemError), study(callbacks=[crash], **options) as run:
        drive(run)
    for _ in range(7):
        drive(study(callbacks=[stop], **options))
    assert seen == [0, 1, 2, 3, 4]


@pytest.mark.parametrize(("name", "code"), [("SIGINT", 130), ("SIGTERM", 143)])
def test_a_signal_ends_a_script_with_the_best_so_far_and_no_traceback(name, code, tmp_path):
    script = f"""
import gc, os, signal, time, jaxhpo as hp
signal.signal(signal.SIGINT, signal.default_int_handler)
def interrupt(result, trials):
    # The worst place for it: Python drops what is raised in a garbage-collection callback.
    gc.callbacks.append(lambda *_: gc.callbacks.pop() and os.kill(os.getpid(), signal.{name}))
    gc.collect()
    for _ in range(6000): time.sleep(0.01)
space = hp.Space(x=hp.Float(0, 1))
hp.minimize(lambda c: c["x"], space, budget=9, population=3, algorithm="random", path="out",
            callbacks=[interrupt])
print("carried on")
"""
    ended = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True
    )
    assert (ended.returncode, ended.stdout) == (code, "")
    assert "Traceback" not in ended.stderr
    assert "Interrupted after 3 of 9 trials" in ended.stderr
    assert f"Best so far: score {hp.load(tmp_path / 'out').best.score:.6g}" in ended.stderr
    assert "run the same call again" in ended.stderr


def test_an_interrupt_carries_the_result_and_at_a_prompt_returns_it(monkeypatch):
    def interrupt(result, trials):
        raise KeyboardInterrupt

    options = {"budget": 30, "population": 6, "algorithm": "de", "callbacks": [interrupt]}
    handler = signal.getsignal(signal.SIGTERM)
    with pytest.raises(KeyboardInterrupt) as raised:
        hp.minimize(bowl, PLANE, **options)
    assert len(raised.value.result.trials) == 6
    assert signal.getsignal(signal.SIGTERM) == handler
    monkeypatch.setattr(sys, "ps1", ">>> ", raising=False)
    assert hp.minimize(bowl, PLANE, **options).trials == raised.value.result.trials


def test_real_training_survives_kills_at_random_moments(monkeypatch):
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")  # A GPU's kernels need not repeat to the last bit.
    command = [sys.executable, ROOT / "scripts/kill_sweeps.py", "--kills=3", "--sweeps=halving"]
    ended = subprocess.run(command, capture_output=True, text=True)
    assert ended.returncode == 0, ended.stderr
    assert "kills: 3\n" in ended.stdout
