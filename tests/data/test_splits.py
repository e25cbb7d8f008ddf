import numpy as np
import pytest
from sklearn import model_selection as splitters

from jaxhpo.data import from_arrays
from jaxhpo.errors import InputError

ROWS = np.arange(100)
X, Y = ROWS[:, None], ROWS % 2


def test_hold_outs_and_folds_are_stratified():
    y = np.repeat([0, 1, 2], [70, 20, 10])
    dataset = from_arrays(X, y)
    ((train, validation),), _, test = dataset.split()
    assert [len(train), len(validation), len(test)] == [60, 20, 20]
    for rows in (validation, test, *(held for _, held in dataset.split(4).folds)):
        assert np.abs(np.bincount(y[rows]) - [14, 4, 2]).max() <= 1


@pytest.mark.parametrize("seed", range(25))
def test_folds_partition_the_rows_and_keep_groups_whole(seed):
    rng = np.random.default_rng(seed)
    count = int(rng.integers(30, 90))
    y = np.append(rng.integers(3, size=count - 2), [3, 4])  # two classes of one row
    groups = rng.permutation(count) % rng.integers(8, 20) if seed % 2 else None
    dataset = from_arrays(X[:count], y, groups=groups, seed=seed)
    unit = np.arange(count) if groups is None else groups
    for folds in (None, 3):
        split = dataset.split(folds)
        assert sorted([*split.fit, *split.test]) == list(range(count))
        assert not set(unit[split.fit]) & set(unit[split.test])
        for train, validation in split.folds:
            assert sorted([*train, *validation]) == list(split.fit)
            assert not set(unit[train]) & set(unit[validation])
    assert sorted(np.concatenate([held for _, held in split.folds])) == list(split.fit)
    assert set(y[dataset.split().folds[0][0]]) == set(y)


def test_explicit_sets_are_kept():
    dataset = from_arrays(X, Y, validation=(X[:10] + 100, Y[:10]), test=(X[:4] + 200, Y[:4]))
    ((train, validation),), _, test = dataset.split(1)
    taken = [dataset.take(rows)[0].ravel().tolist() for rows in (train, validation, test)]
    assert taken == [list(range(100)), list(range(100, 110)), list(range(200, 204))]
    assert len(from_arrays(X, Y, test=None).split().test) == 0


def test_folds_leave_out_a_validation_set_whose_groups_are_unknown():
    dataset = from_arrays(X, Y, groups=ROWS // 10, validation=(X[:10], Y[:10]))
    assert max(rows.max() for fold in dataset.split(2).folds for rows in fold) < 100


def test_a_splitter_gives_scikit_learns_folds():
    splitter = splitters.StratifiedKFold(4, shuffle=True, random_state=3)
    folds, fit, _ = from_arrays(X, Y).split(splitter)
    for (train, held), (their_train, their_held) in zip(
        folds, splitter.split(fit, Y[fit]), strict=True
    ):
        np.testing.assert_array_equal(train, fit[their_train])
        np.testing.assert_array_equal(held, fit[their_held])


@pytest.mark.parametrize(
    "splitter",
    [
        splitters.KFold(3, shuffle=True),
        splitters.KFold(3, shuffle=True, random_state=np.random.RandomState(0)),
        splitters.StratifiedKFold(3),
        splitters.ShuffleSplit(2),
        splitters.RepeatedKFold(n_splits=2, n_repeats=2),
        splitters.GroupKFold(3),
        splitters.LeaveOneGroupOut(),
    ],
    ids=lambda splitter: type(splitter).__name__,
)
def test_any_splitter_is_repeatable_and_keeps_groups_whole(splitter):
    groups = np.array([f"person {row % 11}" for row in ROWS])
    dataset = from_arrays(X, Y, groups=groups)
    split = dataset.split(splitter)
    np.testing.assert_equal(split, dataset.split(splitter))
    for train, held in split.folds:
        parts = [set(groups[rows]) for rows in (train, held, split.test)]
        assert sum(map(len, parts)) == len(set.union(*parts))


@pytest.mark.parametrize("groups", [None, ROWS // 7])
def test_a_time_series_splitter_keeps_the_test_rows_last(groups):
    folds, fit, test = from_arrays(X, Y, groups=groups).split(splitters.TimeSeriesSplit(3))
    assert [*fit, *test] == list(ROWS)
    assert len(test) >= 15
    for train, held in folds:
        assert train.max() < held.min()
        assert groups is None or groups[train.max()] != groups[held.min()]


def test_unshuffled_rows_are_held_out_last():
    ((train, validation),), _, test = from_arrays(X, Y, shuffle=False).split()
    np.testing.assert_equal([train, validation, test], np.split(ROWS, [60, 80]))


def test_a_predefined_split_numbers_the_users_rows():
    folds, _, test = from_arrays(X, Y).split(splitters.PredefinedSplit(ROWS // 70 - 1))
    assert set(folds[0][1]) == set(range(70, 100)) - set(test)


@pytest.mark.parametrize(
    ("options", "folds", "message"),
    [
        ({}, 0, "folds must be"),
        ({}, "3", "folds must be"),
        ({"groups": ROWS % 5}, 5, "as many groups"),
        ({}, splitters.GroupKFold(), "GroupKFold cannot split"),
        ({"groups": ROWS % 5}, splitters.TimeSeriesSplit(2), "interleaved"),
    ],
)
def test_impossible_folds_are_refused(options, folds, message):
    with pytest.raises(InputError, match=message):
        from_arrays(X, Y, **options).split(folds)


def test_a_subset_keeps_each_row_in_its_split():
    dataset = from_arrays(X, Y, name="rows")
    subset = dataset.subset(50, seed=1)
    assert (len(subset), subset.name) == (50, "rows (subset of 50 rows)")
    whole, part = dataset.split(), subset.split()
    for rows, within in zip(
        (*part.folds[0], part.test), (*whole.folds[0], whole.test), strict=True
    ):
        x, y = subset.take(rows)
        assert 2 * len(rows) == len(within)
        assert set(x.ravel()) <= set(within)
        np.testing.assert_array_equal(y, x.ravel() % 2)
    assert subset.digest() == dataset.subset(50, seed=1).digest() != dataset.subset(50).digest()
    assert dataset.subset(1000) is dataset
