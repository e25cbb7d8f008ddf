import io
from xml.etree import ElementTree

import jax.numpy as jnp
import matplotlib
import numpy as np
import pandas as pd
import pytest

import jaxhpo as hp
from jaxhpo.report import facts, text
from jaxhpo.report.sheets import write_csv

PLOTS = [name for name in dir(hp.report) if name.startswith("plot_")]


def line(figure, name):
    return next(line for line in figure.axes[0].lines if line.get_label() == name).get_xydata()


def texts(figure):
    return ["".join(n.itertext()) for n in ElementTree.fromstring(figure.rendered("svg")).iter()]


def told(space, scores, **options):
    options |= {"budget": len(scores), "population": len(scores), "algorithm": "random"}
    study = hp.Study(space, direction="minimize", **options)
    trials = study.ask()
    study.tell(trials, scores[: len(trials)])
    return study.result


def test_best_so_far_matches_a_plain_loop(mixed, halved):
    for result, better in (mixed, float.__gt__), (halved, float.__lt__):
        records = []
        for trial in result.trials:
            if trial.status == "complete" and (not records or better(trial.score, records[-1][1])):
                records.append([trial.number, trial.score])
        drawn = line(hp.report.plot_progress(result), "best so far").tolist()
        assert drawn == [*records, [len(result.trials) - 1, result.best.score]]


def test_rounds_match_pandas(mixed):
    figure, rounds = hp.report.plot_rounds(mixed), mixed.to_dataframe().groupby("round")["score"]
    np.testing.assert_allclose(line(figure, "best")[:, 1], rounds.max().dropna())
    np.testing.assert_allclose(line(figure, "median")[:, 1], rounds.median().dropna())
    assert figure.axes[1].lines[0].get_ydata() == pytest.approx([1, 1, 1], abs=0.2)


def test_conditional_parameter_shows_only_where_it_was_active(mixed):
    dots = hp.report.plot_parameters(mixed, names=["momentum"]).axes[0].collections[0]
    active = [t for t in mixed.trials if t.status == "complete" and "momentum" in t.config]
    assert dots.get_offsets().tolist() == [[t.config["momentum"], t.score] for t in active]
    with pytest.raises(hp.InputError, match="Did you mean 'momentum'"):
        hp.report.plot_parallel(mixed, names=["momentun"])


def test_rounds_leave_out_the_scores_of_shorter_trainings(halved):
    complete = halved.to_dataframe().query("status == 'complete'").groupby("round")["score"]
    medians = line(hp.report.plot_rounds(halved), "median")[:, 1]
    np.testing.assert_allclose(medians, complete.median())


def test_curves_are_the_trials_histories(halved):
    drawn = line(hp.report.plot_curves(halved), "best")
    assert drawn.tolist() == [list(point) for point in halved.best.history]


def test_importances_match_sobols_indices():
    space = hp.Space(idle=hp.Float(0, 1), weak=hp.Float(0, 1), strong=hp.Float(0, 1))
    result = hp.minimize(
        lambda c: 2 * c["strong"] + c["weak"], space, budget=600, algorithm="random"
    )
    # The variances of the two terms are as 4 to 1.
    expected = {"strong": 0.8, "weak": 0.2, "idle": 0}
    shares = hp.report.importances(result)
    assert list(shares) == list(expected) and shares == pytest.approx(expected, abs=0.05)


def test_importances_are_not_misled_by_a_search_that_closed_in():
    space = hp.Space({f"x{axis}": hp.Float(-5, 5) for axis in range(8)})

    def bowl(config):
        return sum((axis + 1) * (config[f"x{axis}"] - 1) ** 2 for axis in range(8))

    shares = hp.report.importances(hp.minimize(bowl, space, budget=10_000, algorithm="de"))
    # The variances go as the squares of the weights, so the last four hold 85% of the total.
    assert sum(shares[f"x{axis}"] for axis in range(4, 8)) > 0.7


def test_conditional_parameter_takes_no_credit_for_its_parent():
    space = hp.Space(child=hp.Float(0, 1, when={"on": 1}), on=hp.Int(0, 1), idle=hp.Float(0, 1))
    study = hp.Study(space, direction="minimize", budget=200, population=200, algorithm="de")
    trials = study.ask()
    study.tell(trials, [float(trial.config["on"]) for trial in trials])
    assert hp.report.importances(study.result)["child"] < 0.05


def test_names_are_drawn_as_they_are_and_no_setting_changes(mixed, final):
    before = dict(matplotlib.rcParams)
    assert "$a^$" in texts(hp.report.plot_parallel(mixed))
    confusion = hp.report.plot_confusion(mixed, final=final)
    assert {"$b^$", "17", "3"} <= set(texts(confusion))
    assert {t.get_text(): t.get_position() for t in confusion.axes[0].texts}["3"] == (1.5, 0.5)
    assert confusion._repr_png_().startswith(b"\x89PNG")
    assert dict(matplotlib.rcParams) == before


def test_large_confusion_matrix_keeps_the_most_confused(final):
    confusion = np.eye(100, dtype=int) * 9
    confusion[70, 95] = 4
    many = type(final)(classes=tuple(range(100)), confusion=confusion)
    found = facts.winner(many)
    assert found["labels"][-2:] == ["70", "95"] and found["confusion"][-2][-2:] == [9, 4]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "scores", [[0.5], [np.nan] * 3, [2.0] * 12, [0.0, 1e-300, 1e300, -1e300], [1e-30, 1.0, 1e30]]
)
def test_every_plot_copes_with_odd_scores(scores):
    space = hp.Space(huge=hp.Int(1, 10**30, log=True), fixed=hp.Float(1, 1))
    result = told(space, scores)
    assert len(PLOTS) == 8
    for name in PLOTS:
        assert getattr(hp.report, name)(result).rendered("svg").startswith(b"<?xml")


def test_page_stays_small_at_100_000_trials():
    space = hp.Space({f"x{axis}": hp.Float(-1, 1) for axis in range(10)})
    result = hp.minimize(
        lambda config: 10 * config["x9"] ** 2 + sum(map(jnp.abs, config.values())),
        space,
        budget=100_000,
        algorithm="random",
    )
    page = hp.report.html(result)
    assert len(page.encode()) < 5_000_000 and "of 100,000" in page
    assert page.count("<td") < 16_000  # The browser's time follows the number of cells.


@pytest.mark.parametrize(
    ("value", "cell"),
    [
        *[(v, f"'{v}") for v in ("=A1", "+A1", "-1+2", "@SUM(A1)", " =A1", "-inf")],
        *[(v, v) for v in ("-", "+", "-1", "+2.5", "-1e-3", "a=b")],
        ("\t=A1", "\\t=A1"),
        ("a\r=A1", "a\\r=A1"),
    ],
)
def test_csv_holds_no_formula(value, cell):
    stream = io.StringIO()
    write_csv(pd.DataFrame({value: [value], "score": [-0.5]}), stream)
    assert stream.getvalue() == f"{cell},score\n{cell},-0.5\n"


def test_saved_csv_reads_back(mixed, tmp_path):
    frame = pd.read_csv(hp.report.save_csv(mixed, tmp_path / "a.csv"))
    for name in "score", "lr", "width", "momentum":
        np.testing.assert_allclose(frame[name], mixed.to_dataframe()[name], rtol=1e-11)


def test_label_is_short_and_keeps_both_ends():
    assert text.label("layer_" * 9 + "7", 15) == "layer_lay…yer_7"
    assert [text.label(v) for v in (0.000123456, 123456.7, True)] == [
        "0.0001235",
        "123,457",
        "True",
    ]
