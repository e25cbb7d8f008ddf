"""`Study.tell`."""

import jax.numpy as jnp
import numpy as np
import pytest
from toys import PLANE

import jaxhpo as hp


def study(**options):
    options = {"budget": 30, "population": 6, "algorithm": "de", **options}
    return hp.Study(PLANE, direction="minimize", **options)


def test_trials_can_be_told_in_parts_and_in_any_order():
    whole, parts = study(), study()
    whole.tell(whole.ask(), jnp.arange(6.0))
    trials = parts.ask()
    parts.tell(trials[5], np.float32(5))
    parts.tell(reversed(trials[2:5]), [jnp.int32(4), 3, 2.0])
    assert parts.ask() == trials[:2]
    parts.tell(trials[:2], np.array([0, 1]))
    assert parts.ask() == whole.ask()
    assert parts.result.trials == whole.result.trials


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda t: (t[1:3], [1.0]), "2 trials but 1 scores"),
        (lambda t: (t[1:3], [1.0, "2"]), "must be a number"),
        (lambda t: (t[1:3], [1.0, None]), "must be a number"),
        (lambda t: (t[1:3], [1.0, True]), "must be a number"),
        (lambda t: (t[1:3], [1.0, 1j]), "must be a number"),
        (lambda t: (t[1:3], [1.0, 10**400]), "too large"),
        (lambda t: (t[1:3], np.ones((2, 2))), "must be a number"),
        (lambda t: (t[1:3], 1.0), "must be a list"),
        (lambda t: (t[1:3], {0: 1.0, 1: 2.0}), "must be a list"),
        (lambda t: ([t[1], 2], [1.0, 2.0]), "trials that ask returned"),
        (lambda t: ([t[1], t[1]], [1.0, 2.0]), "twice"),
        (lambda t: ([t[1], t[0]], [1.0, 2.0]), "twice"),
        (lambda t: ([t[1], study(seed=1).ask()[2]], [1.0, 2.0]), "not from this study"),
    ],
)
def test_a_bad_tell_raises_and_changes_nothing(mistake, message, tmp_path):
    with study(path=tmp_path) as run:
        trials = run.ask()
        run.tell(trials[0], 0.5)
        before = list(run.result.trials), (tmp_path / "study.db").read_bytes()
        with pytest.raises(hp.InputError, match=message):
            run.tell(*mistake(trials))
        assert (list(run.result.trials), (tmp_path / "study.db").read_bytes()) == before
        assert run.ask() == trials[1:]


def test_a_closed_study_takes_no_scores():
    with study() as run:
        trials = run.ask()
    with pytest.raises(hp.JaxhpoError, match="closed"):
        run.tell(trials[0], 1.0)


def test_there_is_no_best_until_a_trial_has_a_score():
    run = study()
    trials = run.ask()
    with pytest.raises(hp.JaxhpoError, match="No trial has finished"):
        _ = run.result.best
    run.tell(trials, [ValueError("bad")] * 4 + [np.nan] * 2)
    with pytest.raises(hp.JaxhpoError, match=r"All 6 .*\n  4 x ValueError: bad\n  2 x The score"):
        _ = run.result.best
