"""Which rows train, validate and test.

Hold-outs and counted folds are drawn here and not by scikit-learn, whose stratified splitters
refuse a class with one row.
"""

import copy
import dataclasses
import numbers
import warnings
from typing import Any, NamedTuple

import numpy as np

from jaxhpo.errors import InputError, whole_number

Fold = tuple[np.ndarray, np.ndarray]
UNKNOWN_GROUP = -1


class Split(NamedTuple):
    """Row numbers: `folds` of (train, validation), `fit` (all but the test rows), and `test`."""

    folds: list[Fold]
    fit: np.ndarray
    test: np.ndarray


@dataclasses.dataclass(frozen=True, eq=False)
class Division:
    """All that decides how a data set is split.

    Attributes:
        labels: Each row's class, to stratify by; zeros if rows have no one class.
        validation: The validation rows, or the fraction to draw.
        test: The test rows, or the fraction to draw.
        groups: Each row's group as a whole number, or None.
        shuffle: False if rows are in time order, so that the last ones are held out.
        seed: Seeds the draws.
        spans: For windows, the (start, stop) of the readings in each, or None.
    """

    labels: np.ndarray
    validation: np.ndarray | float
    test: np.ndarray | float
    groups: np.ndarray | None = None
    shuffle: bool = True
    seed: int = 0
    spans: np.ndarray | None = None

    def split(self, folds: Any) -> Split:
        """Return the split for a count of folds or a scikit-learn splitter."""
        if hasattr(folds, "split") and not isinstance(folds, str):
            split = self._by_splitter(folds)
        else:
            count = 1 if folds is None else whole_number("folds", folds)
            fit, test = self._hold_test()
            pairs = [self._hold_validation(fit)] if count == 1 else self._k_folds(fit, count)
            split = Split(pairs, fit, test)
        pairs = [(self._apart(train, held), held) for train, held in split.folds]
        if not pairs or not all(len(train) and len(held) for train, held in pairs):
            raise InputError(f"folds={folds!r} leaves a fold with no training or validation rows.")
        return split._replace(folds=pairs)

    def pick(self, rows: np.ndarray) -> "Division":
        """Return the division of the sorted `rows` alone."""

        def renumbered(held: np.ndarray | float) -> np.ndarray | float:
            return np.flatnonzero(np.isin(rows, held)) if isinstance(held, np.ndarray) else held

        return dataclasses.replace(
            self,
            labels=self.labels[rows],
            validation=renumbered(self.validation),
            test=renumbered(self.test),
            groups=None if self.groups is None else self.groups[rows],
            spans=None if self.spans is None else self.spans[rows],
        )

    def _free(self) -> np.ndarray:
        """Return the rows that fractions are drawn from."""
        free = np.ones(len(self.labels), bool)
        for held in (self.validation, self.test):
            if isinstance(held, np.ndarray):
                free[held] = False
        return np.flatnonzero(free)

    def _hold_test(self) -> Fold:
        test = self.test
        if not isinstance(test, np.ndarray):
            test = self._draw(self._free(), test, "test")
        return _without(np.arange(len(self.labels)), test), test

    def _hold_validation(self, fit: np.ndarray) -> Fold:
        held = self.validation
        if not isinstance(held, np.ndarray):
            held = self._draw(fit, held * len(self._free()) / len(fit), "validation")
        return _without(fit, held), held

    def _units(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Number the groups (or rows) as they appear. Return rows' units and units' labels."""
        if self.groups is None:
            return np.arange(len(rows)), self.labels[rows]
        unit = by_appearance(self.groups[rows])
        # A group counts as its rarest class, which is the one that stratifying must spread.
        labels = self.labels[rows]
        order = np.lexsort((labels, np.bincount(labels)[labels], unit))
        return unit, labels[order[np.searchsorted(unit[order], np.unique(unit))]]

    def _draw(self, rows: np.ndarray, fraction: float, name: str) -> np.ndarray:
        if fraction == 0:
            return rows[:0]
        unit, labels = self._units(rows)
        if len(labels) < 2:
            raise InputError(f"There are too few {self._unit_name} to hold some out for {name}.")
        count = min(max(1, round(fraction * len(labels))), len(labels) - 1)
        if self.shuffle:
            rng = np.random.default_rng([self.seed, *name.encode()])
            chosen = stratified_draw(labels, count, rng)
            return rows[np.isin(unit, chosen)]
        last = unit >= len(labels) - count
        _check_order(rows[~last], rows[last])
        return rows[last]

    @property
    def _unit_name(self) -> str:
        return "rows" if self.groups is None else "groups"

    def _foldable(self, fit: np.ndarray) -> np.ndarray:
        """Leave out rows whose group is unknown, since any fold might hold the rest of it."""
        return fit if self.groups is None else fit[self.groups[fit] != UNKNOWN_GROUP]

    def _k_folds(self, fit: np.ndarray, count: int) -> list[Fold]:
        rows = self._foldable(fit)
        unit, labels = self._units(rows)
        if count > len(labels):
            raise InputError(
                f"folds={count} needs as many {self._unit_name} outside the test split, but there "
                f"are {len(labels)}."
            )
        fold = np.arange(len(labels)) * count // len(labels)
        if self.shuffle:
            order = _by_class(labels, np.random.default_rng(self.seed))
            fold[order] = np.arange(len(labels)) % count
        return [(rows[fold[unit] != k], rows[fold[unit] == k]) for k in range(count)]

    def _by_splitter(self, splitter: Any) -> Split:
        fit, test = self._hold_test()
        folds = self._run(splitter, self._foldable(fit))
        # Judged by what it does, so that time-series splitters of other libraries count too.
        in_time = all(train.max() < held.min() for train, held in folds)
        if in_time and self.shuffle and not hasattr(splitter, "test_fold"):
            fit, test = dataclasses.replace(self, shuffle=False, validation=0.0)._hold_test()
            folds = self._run(splitter, self._foldable(fit))
        if self.groups is not None and any(straddling(self.groups, *f).size for f in folds):
            rows = self._foldable(fit)
            unit, labels = self._units(rows)
            folds = [
                (rows[np.isin(unit, train)], rows[np.isin(unit, held)])
                for train, held in self._call(splitter, labels, np.arange(len(labels)))
            ]
            for fold in folds if in_time else ():
                _check_order(*fold)
        return Split(folds, fit, test)

    def _run(self, splitter: Any, rows: np.ndarray) -> list[Fold]:
        if hasattr(splitter, "test_fold"):  # a PredefinedSplit numbers the user's rows
            if len(splitter.test_fold) not in (len(self.labels), rows[-1] + 1):
                raise InputError(
                    f"The predefined split has {len(splitter.test_fold):,} rows, but the data has "
                    f"{len(self.labels):,}."
                )
            splitter = type(splitter)(splitter.test_fold[rows])
        groups = None if self.groups is None else self.groups[rows]
        folds = self._call(splitter, self.labels[rows], groups)
        return [(rows[train], rows[held]) for train, held in folds]

    def _call(self, splitter: Any, labels: np.ndarray, groups: np.ndarray | None) -> list[Fold]:
        splitter = copy.deepcopy(splitter)  # a RandomState inside would advance with each call
        if getattr(splitter, "random_state", 0) is None and getattr(splitter, "shuffle", True):
            splitter.random_state = self.seed
        try:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "The groups parameter is ignored")
                folds = list(splitter.split(np.zeros((len(labels), 1), bool), labels, groups))
        except ValueError as error:
            raise InputError(f"{type(splitter).__name__} cannot split the data: {error}") from error
        for train, held in folds:
            if not len(train) or not len(held) or np.isin(held, train).any():
                raise InputError(
                    f"{type(splitter).__name__} gave a fold whose training and validation rows "
                    "overlap or are empty."
                )
        return folds

    def _apart(self, train: np.ndarray, held: np.ndarray) -> np.ndarray:
        """Drop the training windows that share a reading with a held-out one."""
        if self.spans is None or not len(held):
            return train
        starts, stops = self.spans[np.sort(held)].T
        following = np.searchsorted(stops, self.spans[train, 0], side="right")
        return train[np.append(starts, np.inf)[following] >= self.spans[train, 1]]


def fraction(name: str, value: Any) -> float:
    """Return `value` as a share of the rows: above 0 for validation, and below 1."""
    least_excluded = name == "validation" and value == 0
    if not isinstance(value, numbers.Real) or not 0 <= float(value) < 1 or least_excluded:
        raise InputError(f"{name} must be a fraction between 0 and 1, not {value!r}.")
    return float(value)


def by_appearance(values: np.ndarray) -> np.ndarray:
    """Number the distinct `values` from 0, in the order in which they first appear."""
    _, first, inverse = np.unique(values, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(first))[inverse]


def straddling(groups: np.ndarray, some: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Return those of the rows `some` whose group is also among the rows `others`."""
    return some[np.isin(groups[some], groups[others]) & (groups[some] != UNKNOWN_GROUP)]


def stratified_draw(labels: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Draw `count` positions in proportion to the classes, leaving one of each if possible."""
    order = _by_class(labels, rng)
    spare = order[1:][np.diff(labels[order]) == 0]
    pool = spare if len(spare) >= count else order
    return pool[((np.arange(count) + rng.random()) * len(pool) / count).astype(int)]


def _by_class(labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    shuffled = rng.permutation(len(labels))
    return shuffled[np.argsort(labels[shuffled], kind="stable")]


def _without(rows: np.ndarray, held: np.ndarray) -> np.ndarray:
    return rows[~np.isin(rows, held)]


def _check_order(earlier: np.ndarray, later: np.ndarray) -> None:
    if earlier.max() > later.min():
        raise InputError(
            "The groups are interleaved in time, so no split keeps both the time order and each "
            "group whole. Leave out groups=, or do not split by time."
        )
