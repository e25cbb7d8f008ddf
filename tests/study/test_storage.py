"""A study's folder: exact configs, one writer, readers, and damage."""

import contextlib
import math
import resource
import shutil
import sqlite3
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from toys import PLANE, bowl, drive, walk

import jaxhpo as hp
from jaxhpo.space import fingerprint
from jaxhpo.study import Placeholder

FIXTURE = Path(__file__).with_name("format-1")


def study(path, space=PLANE, **options):
    options = {"budget": 30, "population": 6, "algorithm": "de", **options}
    return hp.Study(space, direction="minimize", path=path, **options)


def execute(folder, statement):
    with contextlib.closing(sqlite3.connect(folder / "study.db")) as connection, connection:
        return connection.execute(statement).fetchall()


def test_configs_come_back_with_their_types(tmp_path):
    values = [
        None,
        True,
        1,
        1.0,
        -0.0,
        "1",
        "'); DROP \ud800",
        (1, (2.5, None)),
        [1],
        10**40,
        b"\0",
    ]
    values += [math.inf, math.nan, 2j, {"a": (1,), 2: {3}}, frozenset("x"), {"name": "f"}]
    space = hp.Space(
        value=hp.Choice(values),
        huge=hp.Int(10**30, 10**30 + 1, when={"value": [(1, (2.5, None)), 1]}),
        tenth=hp.Float(0.1, 0.3, step=0.1, when={"value": [1]}),
    )
    run = study(tmp_path, space, algorithm="grid", budget=None)
    drive(run, lambda config: -0.0)
    loaded = hp.load(tmp_path)
    assert len(loaded.trials) == space.size == 21
    assert [fingerprint(t.config) for t in loaded.trials] == [
        fingerprint(t.config) for t in run.result.trials
    ]


def test_a_function_is_kept_by_position_and_name(tmp_path):
    choices = [math.sin, lambda x: 1, lambda x: 2]
    space = hp.Space(f=hp.Choice(choices), n=hp.Int(0, 0, when={"f": choices[2]}))
    drive(study(tmp_path, space, algorithm="grid"), lambda config: config["f"](0))
    assert [t.config for t in hp.load(tmp_path).top(3)] == [
        {"f": Placeholder("sin", 0)},
        {"f": Placeholder("<lambda>", 1)},
        {"f": Placeholder("<lambda>", 2), "n": 0},
    ]
    assert study(tmp_path, space, algorithm="grid").result.best.config == {"f": math.sin}


def fixture_study(path, budget):
    """The call that made the stored fixture. It was told 8 of its first 12 trials."""
    space = hp.Space(x=hp.Float(-2, 2), kind=hp.Choice([None, (1, 2)]))
    return study(
        path, space, budget=budget, algorithm="random", initial=[{"x": 0.1, "kind": (1, 2)}]
    )


def test_a_study_stored_in_format_1_loads_and_resumes(tmp_path):
    loaded = hp.load(FIXTURE)
    assert loaded.counts == {"pending": 4, "complete": 7, "failed": 1, "stopped": 0}
    assert loaded.trials[0].config == {"x": 0.1, "kind": (1, 2)}
    assert loaded.trials[1].error == "ValueError: too hot"
    assert all(t.score == t.config["x"] ** 2 for t in loaded.top(7))
    assert loaded.notes == {"remark": [1, "two"]}
    shutil.copytree(FIXTURE, tmp_path / "copy")
    run = fixture_study(tmp_path / "copy", 24)
    assert run.ask() == loaded.trials[8:]
    drive(run, lambda config: config["x"] ** 2)
    assert run.result.trials[:8] == loaded.trials[:8]
    assert run.result.counts["complete"] == 23


def test_the_journal_is_one_that_works_on_a_network_file_system(tmp_path):
    with study(tmp_path) as run:
        run.ask()
        assert execute(tmp_path, "PRAGMA journal_mode") == [("delete",)]
        assert {path.name for path in tmp_path.iterdir()} == {"study.db", "study.lock"}


def test_a_newer_format_is_refused(tmp_path):
    drive(study(tmp_path))
    execute(tmp_path, "PRAGMA user_version = 2")
    for opening in (hp.load, study):
        with pytest.raises(hp.JaxhpoError, match=r"format 2, which is newer.*Upgrade"):
            opening(tmp_path)


def test_a_missing_study_and_a_file_as_folder_are_named(tmp_path):
    with pytest.raises(hp.InputError, match="There is no study in"):
        hp.load(tmp_path / "nothing")
    assert not list(tmp_path.iterdir())
    (tmp_path / "file").write_text("mine")
    with pytest.raises(hp.InputError, match="cannot be used as a study's folder"):
        study(tmp_path / "file")


def test_a_folder_may_have_any_name(tmp_path):
    drive(study(folder := tmp_path / "a b?c#d%20é"))
    assert len(hp.load(folder).trials) == 30


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: b"not a database" * 100,
        lambda data: data[: len(data) // 2],
        lambda data: data[:4096] + bytes(4096) + data[8192:],
        lambda data: data.replace(b'"minimize"', b'"maximize"'),
        lambda data: data.replace(np.float64(0.123).tobytes(), np.float64(0.124).tobytes()),
    ],
)
def test_a_damaged_file_is_named_and_left_as_it_is(damage, tmp_path):
    drive(study(tmp_path, initial=[{"x": 0.123}]))
    file = tmp_path / "study.db"
    file.write_bytes(damaged := damage(file.read_bytes()))
    for opening in (hp.load, study):
        with pytest.raises(hp.JaxhpoError, match=r"study\.db is damaged"):
            opening(tmp_path)
    assert file.read_bytes() == damaged


def test_no_changed_byte_gives_other_trials_or_an_obscure_error(tmp_path):
    drive(run := study(tmp_path))
    file, random = tmp_path / "study.db", np.random.default_rng(0)
    sound = np.frombuffer(file.read_bytes(), np.uint8)
    refused = 0
    for place in random.choice(np.flatnonzero(sound), 400):
        changed = sound.copy()
        changed[place] ^= 1 << random.integers(8)
        file.write_bytes(changed.tobytes())
        try:
            assert hp.load(tmp_path).trials == run.result.trials
        except hp.JaxhpoError:
            refused += 1
    assert refused > 100


def test_a_second_writer_is_refused_until_the_first_is_done(tmp_path):
    first = study(tmp_path)
    with pytest.raises(hp.JaxhpoError, match="in use by another writer"):
        study(tmp_path)
    del first
    drive(second := study(tmp_path))
    assert study(tmp_path).result.trials == second.result.trials


def test_of_writers_that_start_together_one_wins(tmp_path):
    gate, outcomes = threading.Barrier(4), []

    def start():
        gate.wait()
        try:
            outcomes.append(study(tmp_path / "new"))
        except hp.JaxhpoError:
            outcomes.append(None)

    threads = [threading.Thread(target=start) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(outcomes) == outcomes.count(None) + 1 == 4


def test_a_writer_killed_in_a_commit_leaves_no_lock_and_no_half_results(tmp_path):
    drive(run := study(tmp_path, budget=600, population=100, algorithm="random"))
    dying = """
import filelock, os, sqlite3
lock = filelock.FileLock("study.lock").acquire()
connection = sqlite3.connect("study.db")
connection.execute("PRAGMA cache_size = 1")
connection.execute("UPDATE trials SET details = zeroblob(1000)")
os.kill(os.getpid(), 9)
"""
    subprocess.run([sys.executable, "-c", dying], cwd=tmp_path, check=False)
    files = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert tmp_path / "study.db-journal" in files
    assert hp.load(tmp_path).trials == run.result.trials
    assert files == {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert study(tmp_path, population=100, algorithm="random").result.trials == run.result.trials


def test_a_study_can_be_read_while_it_runs(tmp_path):
    run, seen = study(tmp_path, budget=300), []
    run.ask()
    writer = threading.Thread(target=drive, args=(run,))
    writer.start()
    while writer.is_alive():
        seen.append(hp.load(tmp_path).columns()["score"])
    final = run.result.columns()["score"]
    for scores in seen:
        assert np.all((scores == final[: len(scores)]) | np.isnan(scores))
        assert len(scores) % 6 == 0


@contextlib.contextmanager
def files_limited_to(size):
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, usual[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)


def test_after_a_full_disk_the_study_carries_on_unchanged(tmp_path):
    options = {"budget": 600, "population": 20}
    expected = hp.minimize(bowl, PLANE, algorithm="de", **options)
    for limit in (0, 10_000, 30_000, 45_000):
        with pytest.raises(hp.JaxhpoError, match="free space"), files_limited_to(limit):
            hp.minimize(bowl, PLANE, algorithm="de", path=tmp_path, **options)
    assert 0 < len(hp.load(tmp_path).trials) < 600
    assert (
        hp.minimize(bowl, PLANE, algorithm="de", path=tmp_path, **options).trials == expected.trials
    )


def test_a_disk_too_full_for_the_weights_fails_no_trial(tmp_path):
    space = hp.Space(lr=hp.Float(0.01, 0.4), size=hp.Choice([50_000]))
    options = {"budget": 3, "algorithm": "random", "scheduler": hp.Halving(), "path": tmp_path}
    with pytest.raises(hp.JaxhpoError, match="could not be written"), files_limited_to(100_000):
        hp.tune(walk(), space, **options)
    assert hp.load(tmp_path).counts["pending"] == 3
    assert hp.tune(walk(), space, **options).counts["stopped"] == 2


def test_a_note_stays_until_the_study_changes(tmp_path):
    drive(first := study(tmp_path))
    first.result.attach("test", {"score": 0.5})
    with pytest.raises(hp.InputError, match="not JSON"):
        first.result.attach("model", object())
    drive(study(tmp_path))
    assert hp.load(tmp_path).notes == first.result.notes == {"test": {"score": 0.5}}
    drive(study(tmp_path, budget=31))
    assert hp.load(tmp_path).notes == {}
    with pytest.raises(hp.JaxhpoError, match="has changed"):
        first.result.attach("test", 1)
