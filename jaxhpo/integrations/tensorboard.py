"""A callback that writes TensorBoard's logs."""

import contextlib
import math
import os
import statistics
import time
import weakref
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jax

from ..errors import whole_number
from ..report.text import label
from .extras import require

if TYPE_CHECKING:
    from ..study import Result, Trial


class TensorBoard:
    """Logs a study as it runs: `tune(..., callbacks=[TensorBoard("logs")])`.

    The run `search` holds every score and the best so far, by trial number. A trial's own run holds
    its curve, and its config and metrics for the HParams tab.

    Args:
        folder: What `tensorboard --logdir` is given. A resumed study adds to it.
        runs: How many trials get a run of their own. TensorBoard is slow with thousands.
    """

    def __init__(self, folder: str | os.PathLike[str], *, runs: int = 1000) -> None:
        require("tensorboard", "tensorboard")
        self._folder = Path(folder).expanduser().absolute()
        self._runs = whole_number("runs", runs, least=0)

    def __call__(self, result: "Result", trials: Sequence["Trial"]) -> None:
        if not len(trials) or jax.process_index():
            return
        scored, last = [t for t in trials if not math.isnan(t.score)], trials[-1].number
        points = [("search/score", trial.number, trial.score) for trial in scored]
        points.append(("search/failed", last, result.counts["failed"]))
        if scored:
            points.append(("search/best", last, result.best.score))
            points.append(("search/median", last, statistics.median(t.score for t in scored)))
        _add_scalars(self._search, points)
        self._search.flush()
        for trial in scored:
            if trial.number < self._runs and trial.repeat_of is None:
                self._write_trial(trial, result.metric)

    @cached_property
    def _search(self) -> Any:
        writer = self._writer("search")
        weakref.finalize(self, writer.close)
        return writer

    def _writer(self, run: str) -> Any:
        from tensorboard.summary.writer.event_file_writer import EventFileWriter

        return EventFileWriter(str(self._folder / run))

    def _write_trial(self, trial: "Trial", metric: str) -> None:
        from tensorboard.plugins.hparams.summary_v2 import hparams_pb

        run = f"trial-{trial.number:04}"
        config = {
            name: value if isinstance(value, bool | int | float | str) else label(value, None)
            for name, value in trial.config.items()
        }
        last = trial.history[-1][0] if trial.history else 0
        points = [(metric, step, score) for step, score in trial.history if step < last]
        figures = {**trial.metrics, metric: trial.score}
        with contextlib.closing(self._writer(run)) as writer:
            _add(writer, hparams_pb(config, trial_id=run), 0)
            _add_scalars(writer, points + [(name, last, value) for name, value in figures.items()])


def _add_scalars(writer: Any, points: Iterable[tuple[str, int, float]]) -> None:
    from tensorboard.compat.proto.summary_pb2 import Summary

    for tag, step, value in points:
        _add(writer, Summary(value=[Summary.Value(tag=tag, simple_value=value)]), step)


def _add(writer: Any, summary: Any, step: int) -> None:
    from tensorboard.compat.proto.event_pb2 import Event

    writer.add_event(Event(wall_time=time.time(), step=step, summary=summary))
