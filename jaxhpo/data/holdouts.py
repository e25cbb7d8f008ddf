"""The options that say which rows are held out, checked and turned into a division."""

from typing import Any

import numpy as np

from jaxhpo.data import splits
from jaxhpo.data.features import as_array
from jaxhpo.errors import InputError, whole_number

HELD_OUT = 0.2  # the default share of both the validation and the test split

# A fraction, or the row numbers.
HeldOut = float | np.ndarray | range | None


def divide(
    y: np.ndarray,
    *,
    validation: HeldOut,
    test: HeldOut,
    groups: Any,
    shuffle: bool,
    seed: int,
    own: int | None = None,
) -> splits.Division:
    """Check the split options for the stored targets `y`, of which `own` came with `groups`."""
    division = splits.Division(
        labels=y if y.ndim == 1 else np.zeros(len(y), np.int32),
        validation=_held_out("validation", HELD_OUT if validation is None else validation, len(y)),
        test=_held_out("test", 0.0 if test is None else test, len(y)),
        groups=None if groups is None else group_numbers(groups, own or len(y), len(y)),
        shuffle=bool(shuffle),
        seed=whole_number("seed", seed, least=0),
    )
    shares = [held for held in (division.validation, division.test) if isinstance(held, float)]
    if sum(shares) >= 1:
        raise InputError(f"validation={validation} and test={test} leave no rows to train on.")
    ((train, validation_rows),), fit, test_rows = division.split(None)
    if np.isin(validation_rows, test_rows).any():
        raise InputError("Some rows are in both the validation and the test split.")
    if division.groups is not None:
        for split, rows, others in ("validation", validation_rows, train), ("test", test_rows, fit):
            if (shared := splits.straddling(division.groups, rows, others)).size:
                group = np.asarray(groups)[shared[:1]].tolist()[0]
                raise InputError(f"The group {group!r} has rows in and outside the {split} split.")
    return division


def group_numbers(groups: Any, own: int, rows: int, name: str = "groups") -> np.ndarray:
    """Number `groups` as they appear. They cover either the first `own` rows or all `rows`."""
    values = as_array(groups, name)
    if values.ndim != 1 or len(values) not in (own, rows):
        raise InputError(
            f"{name} has shape {values.shape}, but needs one value for each of {own:,} rows."
        )
    if values.dtype.kind in "OfmM":
        import pandas as pd

        numbered = pd.factorize(values)[0]
        if (numbered < 0).any():
            raise InputError(f"{name} has no value in row {numbered.argmin()}.")
    else:
        numbered = splits.by_appearance(values)
    return np.pad(numbered, (0, rows - len(values)), constant_values=splits.UNKNOWN_GROUP)


def _held_out(name: str, given: Any, rows: int) -> np.ndarray | float:
    if np.ndim(given) == 0:
        return splits.fraction(name, given)
    held = np.asarray(given)
    if held.dtype == bool and held.shape == (rows,):
        held = np.flatnonzero(held)
    if not held.size:
        raise InputError(f"The {name} split is empty.")
    if held.ndim != 1 or held.dtype.kind not in "iu" or held.min() < 0 or held.max() >= rows:
        raise InputError(f"{name} must be a fraction, (x, y), or row numbers below {rows:,}.")
    return np.unique(held).astype(np.intp)
