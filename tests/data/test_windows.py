import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import TimeSeriesSplit

from jaxhpo.data import windows
from jaxhpo.errors import InputError

# A reading's value is its row number plus one, so a window shows where it came from.
ROWS = np.arange(200)
X, Y = ROWS + 1.0, ROWS // 7 % 2


def readings(dataset, rows):
    return set(dataset.take(rows)[0].ravel().astype(int)) - {0}


@pytest.mark.parametrize("pad", [False, True])
@pytest.mark.parametrize("step", [1, 3])
def test_windows_match_a_plain_loop(pad, step):
    dataset = windows(X, Y, length=5, step=step, pad=pad, recordings=ROWS >= 50)
    expected, labels = [], []
    for start, stop in [(0, 50), (50, 120), (120, 160), (160, 200)]:
        run = [0] * 4 * pad + list(X[start:stop])
        for first in range(0, len(run) - 4, step):
            expected.append(run[first : first + 5])
            labels.append(Y[int(run[first + 4]) - 1])
    x, y = dataset.take(range(len(dataset)))
    assert x[..., 0].tolist() == expected
    assert y.tolist() == labels


@pytest.mark.parametrize("folds", [None, 3])
@pytest.mark.parametrize("options", [{}, {"recordings": ROWS % 8}, {"groups": ROWS // 25}])
def test_no_reading_is_in_two_splits(options, folds):
    dataset = windows(X, Y, length=4, **options)
    for data in (dataset, dataset.subset(120)):
        split = data.split(folds)
        for train, validation in split.folds:
            parts = [readings(data, rows) for rows in (train, validation, split.test)]
            assert all(parts)
            assert sum(map(len, parts)) == len(set.union(*parts))


def test_interleaved_recordings_are_taken_apart():
    dataset = windows(X, Y, length=3, recordings=ROWS % 8)
    assert (np.diff(dataset.take(range(len(dataset)))[0], axis=1) == 8).all()


def test_a_table_gives_the_windows_of_its_arrays(tmp_path):
    labels = np.array(["sit", "walk"])[Y]
    table = pd.DataFrame({"time": ROWS, "ax": X + 0.5, "who": ROWS // 25, "doing": labels})
    table.to_csv(tmp_path / "log.csv", sep=";", decimal=",", index=False)
    dataset = windows(tmp_path / "log.csv", "Doing", length=4, groups="who")
    assert dataset.digest() == windows(X + 0.5, labels, length=4, groups=ROWS // 25).digest()
    with pytest.raises(InputError, match=r"row 4 .* every reading"):
        windows(table.assign(ax=np.where(ROWS == 3, np.nan, X)), "doing", length=4)


def test_unusable_readings_are_refused():
    with pytest.raises(InputError, match="validation split has length=50"):
        windows(X, Y, length=50)
    with pytest.raises(InputError, match="sorted by label"):
        windows(X, ROWS // 50, length=5)
    with pytest.raises(InputError, match="x has 200, y has 100"):
        windows(X, Y[:100], length=5)


@pytest.mark.parametrize("dtype", [str, object])
def test_a_time_splitter_never_trains_on_later_recordings(dtype):
    days = np.array([f"day{row // 17 + 1}" for row in ROWS], dtype)
    dataset = windows(X, Y, length=5, recordings=days)
    split = dataset.split(TimeSeriesSplit(3))
    for earlier, later in *split.folds, (split.fit, split.test):
        assert max(readings(dataset, earlier)) < min(readings(dataset, later))
