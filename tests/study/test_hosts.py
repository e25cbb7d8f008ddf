"""Two real processes on `jax.distributed`, over the loopback address."""

import contextlib
import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

import jaxhpo as hp

SCRIPT = """
import json, os, signal, sys
import jax
host, hosts, port, plan = map(json.loads, sys.argv[1:])
if hosts > 1:
    address = f"127.0.0.1:{port}"
    jax.distributed.initialize(
        address, hosts, host, coordinator_bind_address=address,
        cluster_detection_method="deactivate"
    )
signal.signal(signal.SIGINT, signal.default_int_handler)
import jaxhpo as hp
from jaxhpo.engine import Engine
from toys import PLANE, bowl, walk

space = hp.Space(lr=hp.Float(0.01, 0.4), size=hp.Int(2, 6))
trained, run, trap = 0, Engine.run, None

def watched(self, jobs, **options):
    global trained
    if trap and host == 1 and any(job.done for job in jobs):
        os.kill(os.getpid(), trap)
    for outcomes in run(self, jobs, **options):
        trained += len(outcomes)
        yield outcomes
Engine.run = watched

def tune(duration=9, **options):
    options = {"budget": 18, "population": 9, "algorithm": "de", **options}
    return hp.tune(walk(duration), space, **options)

def halving(signal=None):
    global trap
    trap = signal
    return tune(scheduler=hp.Halving(), path=f"halving{hosts}")

cases = {
    "halving": halving,
    "killed": lambda: halving(signal.SIGKILL),
    "interrupted": lambda: halving(signal.SIGINT),
    "pbt": lambda: tune(budget=9, scheduler=hp.PBT(interval=3)),
    "stopped": lambda: tune(callbacks=[lambda result, trials: True]),
    "minimize": lambda: hp.minimize(bowl, PLANE, budget=18, population=9, algorithm="de"),
    "timeout": lambda: tune(2 * 10**9, timeout=1 + host),
    "seeds": lambda: tune(seed=host),
    "in use": lambda: tune(path="locked"),
}
for case in plan:
    try:
        answer = [[t.status, t.config, t.history or t.score] for t in cases[case]().trials]
    except (hp.JaxhpoError, KeyboardInterrupt) as error:
        answer = repr(error)
    with open(f"{hosts}-{host}.jsonl", "a") as file:
        print(json.dumps([case, answer, trained]), file=file)
os._exit(0)
"""


def launch(folder, hosts, plan):
    """Run the cases on each host, and return each one's answers."""
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    environment = {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")}
    environment |= {"JAX_PLATFORMS": "cpu", "PYTHONPATH": str(Path(__file__).parents[1])}
    with contextlib.ExitStack() as stack:
        processes = []
        for host in range(hosts):
            command = [sys.executable, "-c", SCRIPT, *map(json.dumps, (host, hosts, port, plan))]
            processes.append(
                stack.enter_context(subprocess.Popen(command, cwd=folder, env=environment))
            )
            stack.callback(processes[-1].kill)
        for process in processes:
            process.wait(600)
    files = [folder / f"{hosts}-{host}.jsonl" for host in range(hosts)]
    return [
        {case: rest for case, *rest in map(json.loads, f.read_text().splitlines())} for f in files
    ]


@pytest.fixture(scope="module")
def answers(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hosts")
    [alone] = launch(folder, 1, ["halving", "pbt", "stopped", "minimize"])
    with hp.Study(hp.Space(x=hp.Int(0, 1)), direction="minimize", budget=1, path=folder / "locked"):
        launch(folder, 2, ["seeds", "in use", "timeout", "interrupted", "killed"])
    stored = hp.load(folder / "halving2")
    return alone, launch(folder, 2, ["halving", "pbt", "stopped", "minimize"]), stored


@pytest.mark.parametrize("case", ["halving", "pbt", "stopped", "minimize"])
def test_both_hosts_get_the_trials_of_one(answers, case):
    alone, (first, second), _ = answers
    assert len(alone[case][0]) == (18 if case in ("halving", "minimize") else 9)
    assert first[case][0] == second[case][0] == alone[case][0]


def test_the_hosts_share_the_work_and_a_restart_repeats_none_that_was_stored(answers):
    alone, (first, second), stored = answers
    assert first["minimize"][1] > 0 < second["minimize"][1]
    kept = sum(len(t.history) for t in stored.trials if t.repeat_of is None)
    assert kept >= 9
    assert first["halving"][1] + second["halving"][1] == alone["halving"][1] - kept


def test_when_one_host_ends_all_do(answers):
    _, (first, second), _ = answers
    assert "seed was 0, and is now 1" in first["seeds"][0]
    assert "seed was 0, and is now 1" in second["seeds"][0]
    assert "in use by another writer" in second["in use"][0]
    assert str(first["timeout"][0]) == str(second["timeout"][0])
    assert first["interrupted"][0] == second["interrupted"][0] == "Interrupted(130)"
    assert "Lost contact with another host" in first["killed"][0]
