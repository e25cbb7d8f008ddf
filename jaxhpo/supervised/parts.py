"""Large batches on a CPU, summed from parts of a few rows.

Every batch size then shares one program without padding, and a part's values stay in the cache.
Rows that a batch repeats are computed once, with their weights added up.
"""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np

from .. import fusion
from ..engine.backend import Backend
from ..engine.candidate import Candidate, Lane
from .feeder import Feeder
from .loop import SupervisedLoop, width_of
from .pieces import ModelPieces
from .twins import Twins

_PLACES = 1024
"""The least `places`, so that all batches up to this size share their programs."""
_SHORT_STEP = 1e-4
"""Estimated seconds under which a step would notice the 25 µs of picking those places."""
_MERGING = 1.3e-4
"""Seconds to find the equal rows among them."""
_REUSE, _REUSE_FROM_MEMORY = 8, 24
"""The operations on a weight, for each row, that repay a pass over the weights in every part.

Dense layers make at most 6. Convolutions, recurrent layers and attention make far more.
"""


class Part(NamedTuple):
    """A gradient that takes `rows` rows of a batch, in about `seconds`."""

    gradient: fusion.Trace
    rows: int
    seconds: float


def part_of(
    model: ModelPieces, feeder: Feeder, batch: int, backend: Backend, *, fixed: bool
) -> Part | None:
    """Return a part of the batch, if the gradient is the sum of such parts and gains by them.

    Args:
        fixed: Whether all candidates have this batch size, so that the parts can be cut to fit it.
    """
    if backend.part is None or batch < 2 * backend.part or feeder.streams:
        return None
    network, cost = model.network, model.gradient.cost(model.gradient.sizes)
    seconds, trained = float(backend.lane_seconds(cost)), network.shapes(network.trained)
    reuse = _REUSE if 4 * network.parameters < backend.cache else _REUSE_FROM_MEMORY
    if seconds < _SHORT_STEP or cost.flops < reuse * batch * network.parameters:
        return None
    if any(leaf.dtype.itemsize < 4 for leaf in trained):  # Their sum would be rounded at each part.
        return None
    rows = math.ceil(batch / math.ceil(batch / backend.part)) if fixed else backend.part
    gradient = model.of_rows(rows)
    return Part(gradient, rows, seconds * rows / batch) if gradient else None


def in_parts(whole: Candidate, part: Part) -> Candidate:
    """Return a candidate that takes the same steps as `whole`, a `part` at a time."""
    loop, batch = cast(SupervisedLoop, whole.loop), whole.feed["batch_size"]
    # Augmentation makes equal rows differ.
    twins = loop.course.feeder.twins if loop.course.augment is None else None
    distinct = twins.distinct(batch) if twins else batch
    merges = (batch - distinct) / part.rows * part.seconds > _MERGING
    places = max(_PLACES, 1 << (batch - 1).bit_length())
    return replace(
        whole,
        pieces={**whole.pieces, "gradient": part.gradient},
        loop=PartedLoop(loop.course, loop.optimizer, loop.trained, loop.carried, places, twins),
        passes=(distinct if merges else batch) / part.rows,
        feed={**whole.feed, "merges": int(merges)},
    )


@dataclass(frozen=True)
class PartedLoop(SupervisedLoop):
    """A loop whose gradient piece takes a part of the batch.

    Attributes:
        places: A power of two, and no less than the batch size.
        twins: The rows that are computed once, in the lanes whose feed says "merges".
    """

    places: int
    twins: Twins | None

    def gradient(self, lane: Lane, own: list[jax.Array], index: jax.Array) -> list[jax.Array]:
        feeder, piece = self.course.feeder, lane.pieces["gradient"]
        rows, times = feeder.pick(lane, index, self.places)
        if self.twins:
            rows, times = jax.lax.cond(
                lane.feed["merges"] > 0,
                lambda: _merged(lane.data["twins"][rows], times),
                lambda: (rows, times.astype(int)),
            )
        weights = self.weights(lane, feeder.read(lane, rows)[1], times)
        width = width_of(piece.merged)

        def add(part: jax.Array, sums: list[jax.Array]) -> list[jax.Array]:
            picked, weighed, places = (
                jax.lax.dynamic_slice_in_dim(whole, part * width, width)
                for whole in (rows, weights, np.arange(self.places))
            )
            x, y = feeder.read(lane, picked)
            results = piece(*own, *self.arguments(lane, index, x, y, weighed, places))
            gradients = zip(sums[: self.trained], results, strict=False)
            return [total + gradient for total, gradient in gradients] + results[self.trained :]

        parts = (jnp.count_nonzero(times) + width - 1) // width
        return jax.lax.fori_loop(0, parts, add, list(map(jnp.zeros_like, piece.merged.outputs)))

    def data(self, device: Any) -> Any:
        first = self.twins and jax.device_put(self.twins.first, device)
        return super().data(device) | {"twins": first}


def _merged(rows: jax.Array, counted: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Return the distinct rows among the counted ones, and how often each occurs, zeros last."""
    last = np.iinfo(np.uint32).max
    distinct, times = jnp.unique(
        jnp.where(counted, rows, np.uint32(last)), return_counts=True, size=len(rows)
    )
    times = jnp.where(distinct == np.uint32(last), 0, times)
    return jnp.where(times > 0, distinct, rows[0]), times
