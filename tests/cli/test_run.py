import csv
import io
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import jaxhpo as hp

STUDY = """
import jax.numpy as jnp
import jaxhpo as hp

task = hp.Task(
    lambda config, key: jnp.zeros(()),
    lambda x, config, key: x + (config["x"] - 0.25) ** 2,
    lambda x, config: x,
    duration=1,
    direction="minimize",
)
space = hp.Space(x=hp.Float(0, 1))
budget, algorithm, population = 8, "random", 4
"""
NOISE = """
import atexit, os
print("from print")
os.write(1, b"from the descriptor\\n")
atexit.register(print, "at exit")
"""


def python(*arguments, **variables):
    inherited = {name: value for name, value in os.environ.items() if "CACHE" not in name}
    command = [sys.executable, *arguments]
    return subprocess.run(command, capture_output=True, text=True, env=inherited | variables)


def test_help_imports_nothing_heavy():
    done = python("-X", "importtime", "-m", "jaxhpo", "--help")
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.returncode == 0 and "predict" in done.stdout
    assert "typer" in imported and not imported & {"jax", "numpy", "rich", "matplotlib"}


def test_process_prints_only_json_and_a_rerun_compiles_nothing(tmp_path):
    (tmp_path / "study.py").write_text(STUDY + NOISE)
    command, cache = ("-m", "jaxhpo", "run", tmp_path / "study.py", "--json"), tmp_path / "cache"
    first = python(*command, JAXHPO_CACHE=str(cache))
    found = json.loads(first.stdout)
    assert found["trials"] == 8 and found["test_score"] is None
    expected = (found["best"]["config"]["x"] - 0.25) ** 2
    assert found["best"]["score"] == pytest.approx(expected, abs=1e-6)
    assert all(text in first.stderr for text in ("from print", "from the descriptor", "at exit"))

    compiled = set(cache.rglob("*"))
    second = python(*command, JAXHPO_CACHE=str(cache))
    assert json.loads(second.stdout)["best"] == found["best"]
    assert len(compiled) > 2 and set(cache.rglob("*")) == compiled


def test_users_own_cache_settings_stay(tmp_path):
    script = (
        "from jaxhpo.cli.process import keep_compilations as keep; keep(); import jax; "
        "c = jax.config; print(c.jax_compilation_cache_dir, "
        "c.jax_persistent_cache_min_compile_time_secs)"
    )
    own = {"JAX_COMPILATION_CACHE_DIR": "mine", "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "7"}
    assert python("-c", script, JAXHPO_CACHE=str(tmp_path), **own).stdout == "mine 7.0\n"


def test_options_override_the_file_and_a_larger_budget_extends(jaxhpo, no_report):
    Path("study.py").write_text(STUDY)
    first = jaxhpo("run", "study.py", "--out", "a", "--budget", 4, "--seed", 3, "--json").json()
    assert (first["trials"], first["seed"], first["algorithm"]) == (4, 3, "random")
    assert first["report"] == str(Path("a/report.html")) and "model" not in first
    before = list(hp.load("a").trials)
    done = jaxhpo("run", "study.py", "--out", "a", "--seed", 3)
    assert "8 complete" in done.out and hp.load("a").trials[:4] == before
    assert f"x={hp.load('a').best.config['x']}" in done.out
    changed = jaxhpo("run", "study.py", "--out", "a", "--seed", 4)
    assert changed.code == 2 and "seed" in changed.err


def test_a_grid_given_as_a_factory_runs_whole(jaxhpo):
    grid = "del budget\nspace, algorithm = hp.Space(x=hp.Int(1, 70)), hp.algorithms.grid"
    Path("study.py").write_text(STUDY + grid)
    assert jaxhpo("run", "study.py", "--json").json()["trials"] == 70


def test_digits_is_accurate(jaxhpo):
    found = jaxhpo("run", "digits", "--budget", 1, "--algorithm", "random", "--json").json()
    assert found["test_score"] >= 0.96
    assert found["baseline"] == pytest.approx(0.1, abs=0.01)


@pytest.mark.parametrize(
    ("source", "arguments", "message"),
    [
        ("", ["run", "digit"], "Did you mean 'digits'"),
        ("", ["run", "studdy.py"], "Did you mean 'study.py'"),
        ("", ["run", ""], "no study"),
        ("", ["run", "digits", "--target", "y"], "for your own data"),
        ("", ["run", "digits", "--budget", 0], "--budget"),
        ("", ["run", "digits", "--data-dir", "nowhere"], "no folder nowhere"),
        ("", ["run", "rows.csv"], "--target COLUMN"),
        ("", ["run", "rows.csv", "--target", "prize"], "Did you mean 'price'"),
        ("", ["run", "rows.csv", "--target", "price", "--read", "kind"], "NAME=VALUE"),
        ("", ["run", "rows.csv", "--target", "price", "--read", "knd=1"], "Did you mean 'kind'"),
        ("", ["show", "nowhere"], "no study"),
        ("", ["report", "nowhere"], "no study"),
        ("", ["predict", ".", "rows.csv"], "no saved model"),
        ("", ["predict", ".", "rows.csv", "--out", "rows.csv"], "would overwrite"),
        ("", ["predict", ".", "rows.csv", "--out=~/rows.csv"], "would overwrite"),
        ("", ["predict", ".", "~/rows.csv", "--out", "rows.csv"], "would overwrite"),
        ("space = 1", ["run", "study.py"], "has no `task`"),
        ("\ndef f(:", ["run", "study.py"], "study.py, line 2: SyntaxError"),
        ("\n\nimport absent", ["run", "study.py"], "study.py, line 3: ModuleNotFoundError"),
        ("import jaxhpo as hp\nhp.Int(2, 1)", ["run", "study.py"], "line 2: Int(2, 1) is reversed"),
        ("task = space = 1", ["run", "study.py"], "Expected an hp.Supervised"),
        (STUDY, ["run", "study.py", "--algorithm", "adam"], "is an optimizer"),
        (STUDY, ["run", "study.py", "--out", "rows.csv"], "rows.csv"),
    ],
)
def test_mistake_gets_a_message_and_code_2(jaxhpo, monkeypatch, source, arguments, message):
    monkeypatch.setenv("HOME", str(Path.cwd()))
    Path("study.py").write_text(source)
    Path("rows.csv").write_text("size,price\n1,2.5\n")
    done = jaxhpo(*arguments)
    assert (done.code, done.out) == (2, "")
    assert message in done.err


def test_sigterm_keeps_its_exit_code(jaxhpo):
    terminate = "import signal\ncallbacks = [lambda *_: signal.raise_signal(signal.SIGTERM)]"
    Path("study.py").write_text(STUDY + terminate)
    done = jaxhpo("run", "study.py", "--json")
    assert (done.code, done.out) == (143, "") and "Best so far" in done.err


def test_study_that_only_fails_exits_with_1(jaxhpo):
    Path("study.py").write_text(STUDY.replace("config: x,", "config: x * jnp.nan,"))
    done = jaxhpo("run", "study.py", "--json")
    assert (done.code, done.out) == (1, "")
    assert "failed" in done.err


@pytest.mark.parametrize("name", ["report.html", "model"])
@pytest.mark.parametrize("out", [".", "~"])
def test_someone_elses_file_is_not_overwritten(jaxhpo, monkeypatch, name, out):
    Path(name).write_text("mine")
    monkeypatch.setenv("HOME", str(Path.cwd()))
    done = jaxhpo("run", "digits", "--out", out)
    assert done.code == 2 and name in done.err
    assert [file.read_text() for file in Path().iterdir()] == ["mine"]


def test_list_names_studies_and_algorithms(jaxhpo):
    found = jaxhpo("list", "--json").json()
    assert "no download" in found["studies"]["digits"] and "whale" in found["algorithms"]
    assert found["studies"]["digits"] in jaxhpo("list").out


def test_show_keeps_names_as_text_while_a_study_runs(jaxhpo):
    values = ["[bold]:smile:[/red]", "\x1b[2Jwipe", "=1+1", float("inf"), len]
    space = hp.Space({"@name": hp.Choice(values)})
    study = hp.Study(space, direction="minimize", algorithm="grid", population=5, path="a")
    trials = study.ask()
    assert jaxhpo("show", "a", "--json").json()["best"] is None
    assert "5 pending" in jaxhpo("show", "a").out
    study.tell(trials, [-1, 1, 2, 3, 4])

    shown = jaxhpo("show", "a").out
    assert "[bold]:smile:[/red]" in shown and "\\x1b[2Jwipe" in shown and "\x1b" not in shown
    top = jaxhpo("show", "a", "--json").json()["top"]
    assert [trial["config"]["@name"] for trial in top] == [*values[:3], "inf", "len"]
    rows = list(csv.DictReader(io.StringIO(jaxhpo("show", "a", "--csv").out)))
    assert [row["'@name"] for row in rows] == [values[0], "\\x1b[2Jwipe", "'=1+1", "inf", "len"]
    assert rows[0]["score"] == "-1.0"
    assert jaxhpo("report", "a").code == jaxhpo("report", "a").code == 0
    assert "@name" in Path("a/report.html").read_text(encoding="utf-8")
