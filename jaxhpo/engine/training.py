"""One pack, from its first state to its last score."""

import time
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ..fusion import fit
from .checkpoints import Checkpoint
from .jobs import describe
from .planner import Pack
from .program import Initialiser, Lanes, Program, Stacked
from .runs import Run

_SLICE = 0.25
"""Seconds that the device runs between two chances to stop or to save."""


def train(
    pack: Pack,
    program: Program,
    initialisers: Sequence[Initialiser | None],
    checkpoint: Checkpoint,
    stopped: Callable[[], bool],
) -> bool:
    """Train the pack and write the results into its runs. Return False if it was stopped."""
    began, spare = time.perf_counter(), pack.shape.lanes - len(pack.runs)
    runs = [*pack.runs, *[pack.runs[0]] * spare]
    host_lanes = program.lanes(runs)
    lanes = jax.device_put(host_lanes, program.device)
    units = np.array([run.candidate.unit for run in runs])
    if restored := checkpoint.restore(stopped):
        state, position = jax.device_put(restored[0], program.device), restored[1]
    else:
        state = _first_state(pack.runs, program, initialisers, lanes)
        position = units * [run.done for run in runs]

    # Aligned lanes keep in step, so all stop at each other's marks. Other lanes go their own way.
    marks = [sorted(run.marks - run.metrics.keys() - run.errors.keys()) for run in pack.runs]
    marks += [[] for _ in range(spare)]
    stride = max(1, int(_SLICE / 8 * max(pack.runs[0].steps, 1) / max(pack.seconds, 1e-9)))
    while any(marks):
        waiting = np.array([bool(left) for left in marks])
        target = np.where(waiting, units * [left[0] if left else 0 for left in marks], position)
        if pack.shape.aligned:
            target = np.where(waiting, target[waiting].min(), position)
        while (position < target).any():
            if stopped():
                return False
            sliced = time.perf_counter()
            first = (position.max(keepdims=True) if pack.shape.aligned else position).astype("u4")
            # The host gathers a streamed window while the device still works on the last.
            window, most = program.loop.training_window(program.pieces, host_lanes.feeds, first)
            count = np.minimum(target - position, min(stride, most or stride)).astype("u4")
            state = program.advance(lanes, window, jax.block_until_ready(state), first, count)
            position = position + count
            if window is None:  # With nothing to gather, waiting now times just these steps.
                jax.block_until_ready(state)
            pace = (time.perf_counter() - sliced) / count.max()
            stride = max(1, min(int(_SLICE / pace), 8 * stride, 2**20))
            checkpoint.save_if_due(state, position, stopped)
        due = [i for i, left in enumerate(marks) if left and left[0] * units[i] == position[i]]
        windows = program.loop.measuring_windows(host_lanes.feeds)
        measured = [jax.device_get(program.measure(lanes, window, state)) for window in windows]
        for lane in due:
            own = jax.tree.map(lambda leaf, lane=lane: leaf[lane], measured)
            _score(runs[lane], marks[lane].pop(0), own)

    seconds, steps = time.perf_counter() - began, sum(run.steps for run in pack.runs)
    for lane, run in enumerate(pack.runs):
        run.state = program.take(state, lane) if run.keep else None
        run.seconds = seconds * run.steps / max(steps, 1)
    return True


def _score(run: Run, mark: int, measured: Sequence[Any]) -> None:
    try:
        run.metrics[mark] = run.candidate.loop.metrics(measured)
    except Exception as error:  # A user's metric fails its own trial alone.
        run.errors[mark] = describe(error)


def _first_state(
    runs: Sequence[Run], program: Program, initialisers: Sequence[Initialiser | None], lanes: Lanes
) -> Stacked:
    if runs[0].done:
        stand_in = next(run.source for run in runs if run.source)
        sources = [jax.device_put(run.source or stand_in, program.device) for run in runs]
        sources += sources[:1] * (program.shape.lanes - len(runs))
        return [
            jnp.stack([fit(source[leaf], shape.shape[1:]) for source in sources])
            for leaf, shape in enumerate(program.state_shapes)
        ]
    # Runs that differ only in the optimizer's numbers start from the same weights.
    twins: dict[Any, list[int]] = {}
    for lane, run in enumerate(runs):
        twins.setdefault((run.candidate.init.identity, run.init_key.tobytes()), []).append(lane)
    stacked = [np.zeros(shape.shape, shape.dtype) for shape in program.first_shapes]
    for group in twins.values():
        if initialiser := initialisers[group[0]]:
            for into, leaf in zip(stacked, initialiser(runs[group[0]]), strict=True):
                into[group] = fit(leaf, into.shape[1:])
    for into in stacked:  # Spare lanes compute too, and a user's loop may never end on zeros.
        into[len(runs) :] = into[0]
    return program.start(lanes, jax.device_put(stacked, program.device))
