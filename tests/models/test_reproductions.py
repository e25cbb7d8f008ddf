import csv
import dataclasses
import json
import math
import statistics
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import reproduce_cuckoo
import reproduce_harmony
import reproduce_whale
from flax import nnx
from matplotlib.figure import Figure
from reproduction import command
from reproduction.generated import blobs
from reproduction.ledger import Ledger, trial_records
from reproduction.optuna_tpe import optuna_tpe

import jaxhpo as hp
from jaxhpo_models import cuckoo, vgg, whale
from jaxhpo_models.keras_defaults import flatten


def linear(config, spec, rngs, **_):
    """Stands in for the networks, which take most of a tiny run to compile."""
    for name in (*vgg.SPACE.parameters, *cuckoo.SPACES["cnn-lstm"].parameters):
        config.get(name)
    zeros = nnx.initializers.zeros
    layer = nnx.Linear(math.prod(spec.input_shape), spec.outputs, kernel_init=zeros, rngs=rngs)
    return nnx.Sequential(flatten, layer)


@pytest.fixture
def tiny(tmp_path, monkeypatch):
    """Return a function that runs a script's tiny preset, and returns the summary's entries."""
    monkeypatch.setitem(reproduce_whale.DATA, "fashion", ("", linear))
    monkeypatch.setitem(cuckoo.BUILDS, "cnn", linear)
    monkeypatch.setattr(vgg, "build_vgg", linear)

    def run(script, options):
        script.main(["--preset", "tiny", "--out", str(tmp_path), *options.split()])
        [file] = tmp_path.glob("*/tiny/summary.json")
        return {(e["experiment"][:7], e["method"]): e for e in read(file)["comparison"]}

    return run


@pytest.fixture
def drawn(monkeypatch):
    """Return the names of the figures that are saved. Rendering them would take longest of all."""
    names = set()
    monkeypatch.setattr(Figure, "savefig", lambda _, file: names.add(file.stem))
    return names


def read(file):
    return json.loads(file.read_text())


def forbid_training(monkeypatch):
    for owner, name in (hp, "tune"), (hp, "evaluate"), (hp.Supervised, "refit"):
        monkeypatch.setattr(owner, name, lambda *_, **__: pytest.fail("It trained again."))


def test_the_whale_tables_share_one_grid_whose_curves_replay_a_search(
    tiny, drawn, tmp_path, monkeypatch
):
    tiny(reproduce_whale, "--tables 5 --methods grid --no-refit")
    trained = tiny(reproduce_whale, "--tables 1 --methods whale --no-refit")
    forbid_training(monkeypatch)
    found = tiny(reproduce_whale, "--tables 1 2 --methods grid whale --replay --no-refit")

    folder = tmp_path / "whale" / "tiny"
    trials = {file.stem: read(file)["search"]["trials"] for file in folder.glob("rows/*.json")}
    one, replayed, searched, two, _, five = (trials[name] for name in sorted(trials))
    whole = {hp.Config(trial["config"]): trial["score"] for trial in five}
    assert (len(one), len(two), len(whole), len(five)) == (4, 4, 8, 8)
    assert all(whole[hp.Config(whale.FIXED | t["config"])] == t["score"] for t in one + two)
    assert [t["config"] for t in replayed] == [t["config"] for t in searched]
    np.testing.assert_allclose(*([t["score"] for t in s] for s in (replayed, searched)), atol=0.01)

    assert found.items() >= trained.items()
    assert "search_seconds" not in found["Table 1", "whale (replayed)"]
    assert not any("paper" in entry for entry in found.values())
    assert drawn == {"convergence", "run_times", *(f"surface-table-{n}" for n in "125")}


def test_the_full_grids_have_the_papers_sizes_and_figures(drawn, tmp_path, monkeypatch):
    blocks = {}

    def list_points(ledger, name, task, space, algorithm):
        configs = blocks[name] = space.configs(space.numbered(np.arange(space.size)))
        trials = [{"config": dict(c), "score": 0.5, "history": [(1, 0.5)]} for c in configs]
        return {"trials": trials, "seconds": 1}

    monkeypatch.setattr(Ledger, "search", list_points)
    monkeypatch.setattr(hp.data, "load", lambda name, _: blobs(name, (2,)))
    options = "--data reuters --methods grid --no-refit"
    reproduce_whale.main(["--out", str(tmp_path), *options.split()])
    entries = read(tmp_path / "whale" / "full" / "summary.json")["comparison"]
    assert [(e["trials"], e["paper"]) for e in entries] == [(70, 80.17), (60, 80.29), (420, 80.5)]
    points = [config for block in blocks.values() for config in block]
    assert len(points) == len(set(points)) == 420


def test_an_interrupted_cuckoo_run_resumes(tiny, tmp_path, monkeypatch, capsys):
    options = "--data hapt --models cnn --methods hand-set cuckoo optuna"
    monkeypatch.setitem(sys.modules, "optuna", None)
    tune, before = hp.tune, []

    def interrupt_once(result, trials):
        if not before:
            before.extend(trial.seconds for trial in trials)
            raise KeyboardInterrupt

    monkeypatch.setattr(hp, "tune", lambda *a, **k: tune(*a, callbacks=[interrupt_once], **k))
    with pytest.raises(KeyboardInterrupt):
        tiny(reproduce_cuckoo, options)
    printed, folder = capsys.readouterr(), tmp_path / "cuckoo" / "tiny"
    assert "Skipping the optuna rows" in printed.err and "| hand-set | seed 0" in printed.out
    [by_hand] = read(folder / "summary.json")["comparison"]

    found = list(tiny(reproduce_cuckoo, options).values())
    [row] = map(read, folder.glob("rows/*cuckoo*.json"))
    # A trial that had been trained again would have taken another time.
    assert [trial["seconds"] for trial in row["search"]["trials"][:4]] == before
    assert found[0] == by_hand
    assert [(entry["method"], entry["trials"]) for entry in found] == [
        ("hand-set", 1),
        ("cuckoo", 8),
    ]
    assert found[1]["test"]["mean"] > found[1]["commonest_class"]
    assert all(file.read_bytes().startswith(b"\x89PNG") for file in folder.glob("*.png"))
    assert len(list(folder.glob("*.png"))) == 4


def test_the_harmony_script_labels_selection_on_test(tiny, drawn, tmp_path, monkeypatch):
    options = "--methods lachs reported --select-on-test"
    found = tiny(reproduce_harmony, options)
    assert [method for _, method in found] == ["lachs (selected on test)", "reported"]
    assert all("test" in entry and "paper" not in entry for entry in found.values())
    kinds = {"convergence", "test_accuracy", "final_population", "training", "confusion"}
    assert {name.split("-")[0] for name in drawn} == kinds
    with (tmp_path / "harmony" / "tiny" / "final_population.csv").open() as file:
        assert len(list(csv.DictReader(file))) == 4
    forbid_training(monkeypatch)
    assert tiny(reproduce_harmony, "--report") == found


def test_selecting_on_test_validates_on_the_test_rows_and_trains_on_none_of_them():
    data = blobs("rows", (2,))
    judged = reproduce_harmony.selecting_on_test(data)
    [(train, validation)] = judged.split().folds
    np.testing.assert_array_equal(judged.take(validation)[0], data.take(data.split().test)[0])
    np.testing.assert_array_equal(judged.take(train)[0], data.take(data.split().fit)[0])


def test_all_harmony_methods_start_from_one_population():
    scale, options = reproduce_harmony.PRESETS["full"], reproduce_harmony.search_options
    settings = [options(method, scale, 0, None) for method in reproduce_harmony.ALGORITHMS]
    assert len(settings[0]["initial"]) == 10
    assert settings[0]["initial"] != options("lachs", scale, 1, None)["initial"]
    for each in settings:
        rule, budget = hp.algorithms.resolve(each["algorithm"], vgg.SPACE, budget=40, population=10)
        assert (each["initial"], rule.population, budget) == (settings[0]["initial"], 10, 40)


def test_a_memory_no_larger_than_the_competition_ends_with_the_best_trials():
    scale = dataclasses.replace(reproduce_harmony.PRESETS["tiny"], memory=3, budget=11)
    options = reproduce_harmony.search_options("lachs", scale, 0, 2)
    study = hp.Study(vgg.SPACE, direction="maximize", **options)
    while trials := study.ask():
        study.tell(trials, [float(trial.number) for trial in trials])
    memory = reproduce_harmony.final_memory(trial_records(study.result.trials), options)
    assert [member["score"] for member in memory] == [10, 9, 8]


def test_optuna_closes_in_on_an_optimum_and_resumes_exactly(tmp_path):
    pytest.importorskip("optuna")
    space = hp.Space(n=hp.Int(1, 100), **dict.fromkeys("abcd", hp.Float(0, 100)))

    def search(rounds, path=None):
        options = {"algorithm": optuna_tpe, "budget": 100, "population": 10, "path": path}
        with hp.Study(space, direction="maximize", **options) as study:
            for _ in range(rounds):
                trials = study.ask()
                away = [math.dist(t.config.values(), (80, 30, 55, 20, 70)) for t in trials]
                study.tell(trials, [-d if d < 90 else math.nan for d in away])
        return study.result

    straight = search(10)
    # A hundred random points come this near with a chance of 1.3%.
    assert straight.best.score > -12
    search(4, tmp_path)
    np.testing.assert_array_equal(search(6, tmp_path).codes, straight.codes)


def test_the_tables_give_the_spread_over_seeds_and_leave_failures_out(tmp_path):
    ledger = Ledger(tmp_path, "Title", {}, ["grid"])
    for seed, best in enumerate([0.5, 0.6, 0.9]):
        scores = {1: 0.1, 2: None, 3: best}
        trials = [{"config": {"n": n}, "score": scores[n]} for n in (1, 2, 3, 3)]
        row = {"experiment": "E", "method": "grid", "seed": seed, "search": {"trials": trials}}
        ledger.finish(row, None, "")
    with (tmp_path / "comparison.csv").open() as file:
        [line] = csv.DictReader(file)
    assert float(line["validation %"]) == pytest.approx(200 / 3, abs=0.005)
    assert float(line["validation sd"]) == pytest.approx(statistics.stdev([50, 60, 90]), abs=0.005)
    assert (line["failed"], line["seeds"], line["best config"]) == ("3", "3", "n=3")
    ranks = (tmp_path / "top_four.md").read_text().splitlines()[6:]
    assert ranks[:2] == ["| grid | 0 | 1 | 50.00 | n=3 |", "| grid | 0 | 2 | 10.00 | n=1 |"]
    assert len(ranks) == 6


def test_workers_that_share_a_folder_do_each_part_once(tmp_path):
    done = []

    def work(name):
        ledger = Ledger(tmp_path, "Title", {}, [])
        return ledger.once("searches", name, lambda _: {"place": done.append(name) or len(done)})

    with ThreadPoolExecutor(4) as pool:
        records = list(pool.map(work, ["a"] * 4))
    assert done == ["a"] and [record["place"] for record in records] == [1] * 4


@pytest.mark.parametrize(
    ("script", "options", "message"),
    [
        (reproduce_cuckoo, "--data kasteren", "kasterenSenseData.txt"),
        (reproduce_harmony, "--data savee", "SAVEE's videos are missing"),
        (reproduce_whale, "--tables 1 --data reuters", "do not use reuters"),
        (reproduce_whale, "--report", "no finished rows"),
    ],
)
def test_a_mistake_ends_with_a_message(script, options, message, tmp_path, monkeypatch):
    forbid_training(monkeypatch)
    folders = ["--data-dir", str(tmp_path), "--out", str(tmp_path)]
    monkeypatch.setattr(sys, "argv", ["script", *folders, *options.split()])
    with pytest.raises(SystemExit, match=message):
        command.run(script.main)
