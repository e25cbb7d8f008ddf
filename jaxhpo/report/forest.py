"""Which parameters matter, by a random forest fitted to the trials."""

from typing import TYPE_CHECKING

import numpy as np

from . import drawing

if TYPE_CHECKING:
    from ..study import Result

MIN_TRIALS = 10
_ALWAYS = 100
"""Up to this many trials, the forest sees them all."""
_CELLS = 40_000
"""Trials times parameters in the forest's sample, which bounds its time."""


def importances(result: "Result") -> dict[str, float]:
    """Return each parameter's share of the effect on the score, the largest first.

    A random forest learns each trial's rank from its config. A parameter's effect is the mean
    squared change in the forest's answer when that parameter is shuffled among the trials: Sobol's
    total effect, over trials that cover the region that was searched. Ranks keep one diverged trial
    from deciding it.

    The result is empty with fewer than 10 distinct scored configs, or if all scores are equal.
    """
    from scipy.stats import rankdata
    from sklearn.ensemble import RandomForestRegressor

    space, scores, ranking = result.space, result.columns()["score"], result.ranking()
    if len(ranking) < MIN_TRIALS or np.ptp(scores[ranking]) == 0:
        return {}
    rows = _covering(result, ranking)
    # The ranking puts trials that were stopped early last, whatever their scores.
    ranks = rankdata(np.cumsum(np.diff(scores[ranking[rows]], prepend=np.nan) != 0))
    codes, rng = result.codes[ranking[rows]], np.random.default_rng(0)
    x, active = space.positions(codes).astype(np.float32), space.active(codes)
    for column, on in zip(x.T, active.T, strict=True):
        # One filler for all inactive rows would give away the parent, and take its credit.
        column[~on] = rng.choice(column[on], (~on).sum()) if on.any() else 0
    forest = RandomForestRegressor(40, min_samples_leaf=2, max_depth=12, random_state=0)
    answers = forest.fit(x, ranks).predict(x)
    effects = np.zeros(space.dimensions)
    for axis in np.argsort(-forest.feature_importances_)[:50]:
        shuffled = np.tile(x, (max(1, 1000 // len(x)), 1))
        rng.shuffle(shuffled[:, axis])
        changes = forest.predict(shuffled).reshape(-1, len(x)) - answers
        effects[axis] = np.mean(changes**2 * active[:, axis])
    if not effects.any():
        return {}
    names = list(space.parameters)
    order = np.argsort(-effects, kind="stable")
    return {names[axis]: float(effects[axis] / effects.sum()) for axis in order}


def _covering(result: "Result", ranking: np.ndarray) -> np.ndarray:
    """Return the sorted places in `ranking` of trials that are spread evenly over the space.

    A search that has closed in leaves a dense cluster. There, any parameter's distance from the
    centre tells how late a trial came, and so its rank, whether that parameter matters or not.
    """
    if len(ranking) <= _ALWAYS:
        return np.arange(len(ranking))
    most = int(np.clip(_CELLS // result.space.dimensions, 2 * _ALWAYS, drawing.SAMPLE))
    # Early trials are the ones that explore, and a sample of all would hold few of them.
    places = np.union1d(np.argsort(ranking)[:most], drawing.thinned(np.arange(len(ranking)), most))
    points = result.space.positions(result.codes[ranking[places]]).astype(np.float32)
    chosen, gaps, enough = [0], np.full(len(points), np.inf), 0.0
    while len(chosen) < most:  # Each time, take the trial that is farthest from those taken.
        gaps = np.minimum(gaps, np.linalg.norm(points - points[chosen[-1]], axis=1))
        if gaps.max() <= enough:
            break
        if len(chosen) == _ALWAYS:
            enough = gaps.max() / 2
        chosen.append(int(gaps.argmax()))
    return np.sort(places[chosen])
