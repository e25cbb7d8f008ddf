"""Windows cut from a table of sensor readings."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxhpo.data import limits, targets
from jaxhpo.data.arrays import describe, row_count
from jaxhpo.data.dataset import Dataset
from jaxhpo.data.encoding import Encoding
from jaxhpo.data.features import ArrayFeatures, Scale, as_numbers, same_length
from jaxhpo.data.holdouts import HELD_OUT, HeldOut, divide, group_numbers
from jaxhpo.data.spec import Kind
from jaxhpo.errors import InputError, whole_number

TRAIN, VALIDATION, TEST = range(3)


@dataclasses.dataclass(frozen=True, eq=False)
class Windows:
    """A source of windows that are cut as they are read, since they overlap many times over."""

    readings: np.ndarray
    order: np.ndarray  # the table's rows, recording by recording
    spans: np.ndarray  # (start, stop) in `order`; a short one is padded in front
    length: int
    dtype: np.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.spans), self.length, *self.readings.shape[1:])

    def __getitem__(self, rows: np.ndarray, /) -> np.ndarray:
        starts, stops = self.spans[rows].T[..., None]
        steps = stops + np.arange(-self.length, 0)
        cut = np.asarray(self.readings[self.order[np.maximum(steps, starts)]], self.dtype)
        cut[steps < starts] = 0
        return cut


def windows(
    x: Any,
    y: Any,
    *,
    length: int,
    step: int = 1,
    pad: bool = False,
    recordings: Any = None,
    groups: Any = None,
    columns: Sequence[str] | None = None,
    validation: HeldOut = HELD_OUT,
    test: HeldOut = HELD_OUT,
    kind: Kind | None = None,
    classes: Sequence[Any] | None = None,
    scale: Scale = "standard",
    seed: int = 0,
    name: str = "windows",
) -> Dataset:
    """Cut readings in time order into windows, each labelled by its last reading.

    The readings are split first: by `groups` if given, else by `recordings` if there are three or
    more, else by time. No window crosses a split or a recording, and in cross-validation no
    training window shares a reading with a validation window.

    Args:
        x: An array (readings, channels), or a table: a DataFrame or the path of a file.
        y: A target for each reading, or the name of that column.
        length: The readings in a window.
        step: The readings from one window to the next.
        pad: Also end a window at each of a recording's first readings, with zeros in front.
        recordings: The recording of each reading, or the name of that column.
        groups: Who or what each reading is of, such as a person, or the name of that column.
        columns: A table's channels. By default, every other column of numbers.
        validation: A fraction, or the readings' row numbers.
        test: Likewise.

    The other options are those of `from_arrays`.
    """
    length, step = whole_number("length", length), whole_number("step", step)
    notes: list[str] = []
    if isinstance(y, str):
        from jaxhpo.data.table.reader import read_channels

        x, target, stored_y, (recordings, groups), notes = read_channels(
            x, y, (recordings, groups), channels=columns, kind=kind, classes=classes
        )
    else:
        target, stored_y = targets.encode({"y": y}, {}, kind=kind, classes=classes)
    readings = as_numbers(x, "x")
    rows = same_length({"x": row_count(readings, "x"), "y": len(stored_y)})
    readings = readings[:, None] if readings.ndim == 1 else readings
    (leaf,) = describe(readings, rows, scale).leaves
    leaf.check(readings, "x")

    recording, group = (
        np.zeros(rows, int) if given is None else group_numbers(given, rows, rows, option)
        for option, given in (("recordings", recordings), ("groups", groups))
    )
    drawn = not np.iterable(validation) and not np.iterable(test)
    if groups is None and drawn and recording.max() >= 2:
        groups = recordings
    division = divide(
        stored_y,
        validation=validation,
        test=test,
        groups=groups,
        shuffle=groups is not None,
        seed=seed,
    )
    ((_, validation_rows),), _, test_rows = division.split(None)
    part = np.full(rows, TRAIN)
    part[validation_rows], part[test_rows] = VALIDATION, TEST
    if target.classes is not None and groups is None:
        _check_labels_recur(stored_y, part)

    order = np.lexsort((recording, group))
    spans = _spans(np.stack([part, recording, group])[:, order], length, step, pad)
    last = order[spans[:, 1] - 1]
    for number, split in enumerate(("training", "validation", "test")):
        if number in part and number not in part[last]:
            raise InputError(f"No recording in the {split} split has length={length} readings.")
    source = Windows(readings, order, spans, length, np.dtype(leaf.dtype))
    limits.check_arrays(len(spans), len(spans) * length * readings[0].nbytes)
    # No window crosses a group, so whole groups can still be drawn: the last, for a time splitter.
    if groups is None or not drawn:
        division = dataclasses.replace(
            division,
            validation=np.flatnonzero(part[last] == VALIDATION),
            test=np.flatnonzero(part[last] == TEST),
        )
    division = dataclasses.replace(
        division,
        labels=division.labels[last],
        groups=None if division.groups is None else division.groups[last],
        spans=spans,
    )
    features = ArrayFeatures(0, [dataclasses.replace(leaf, shape=source.shape[1:])])
    return Dataset(name, Encoding(features, target), source, stored_y[last], division, tuple(notes))


def _spans(keys: np.ndarray, length: int, step: int, pad: bool) -> np.ndarray:
    """Return the (start, stop) of each window that lies within a run of equal `keys` columns."""
    position = np.arange(keys.shape[1])
    begins = np.diff(keys, prepend=-1).any(axis=0)
    run_start = np.maximum.accumulate(np.where(begins, position, 0))
    past_first = position - run_start - (0 if pad else length - 1)
    ends = position[(past_first >= 0) & (past_first % step == 0)]
    return np.stack([np.maximum(run_start[ends], ends + 1 - length), ends + 1], axis=1)


def _check_labels_recur(y: np.ndarray, part: np.ndarray) -> None:
    for held in (y[part == VALIDATION], y[part == TEST]):
        if 2 * np.isin(held, y[part == TRAIN]).sum() < len(held):
            raise InputError(
                "Most held-out readings have labels that the training readings lack: is the table "
                "sorted by label? Pass recordings=, groups=, or rows for validation= and test=."
            )
