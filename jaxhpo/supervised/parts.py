"""Large batches on a CPU, summed from parts of a few rows.

Every batch size then shares one program without padding, and a part's values stay in the cache.
Rows that a batch repeats are computed once, with their weights added up.
"""

from dataclasses import dataclass, replace
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np

from .. import fusion
from ..engine.candidate import Candidate, Lane
from .feeder import Feeder
from .loop import SupervisedLoop, width_of
from .network import Network

_PLACES = 1024
"""The least `places`: picking this many rows takes less time than computing one part."""
_REUSE = 8
"""The operations on a weight, for each row, that repay a pass over the weights in every part.

Dense layers make at most 6. Convolutions, recurrent layers and attention make far more.
"""


def part_rows(feeder: Feeder, batch: int, most: int | None, *, fixed: bool) -> int | None:
    """Return the rows in a part of `batch`, which are `most` if other batch sizes may come."""
    if most is None or batch < 2 * most or feeder.streams:
        return None
    return -(-batch // -(-batch // most)) if fixed else most


def part_of(gradient: fusion.Trace, network: Network, batch: int, rows: int) -> fusion.Trace | None:
    """Return the gradient of `rows` rows, if a batch is the sum of such parts and gains by them."""
    trained = network.shapes(network.trained)
    reuse = gradient.cost(gradient.sizes).flops / batch / sum(leaf.size for leaf in trained)
    # A sum of narrow floats would be rounded after every part.
    if reuse < _REUSE or any(leaf.dtype.itemsize < 4 for leaf in trained):
        return None
    weights = len(gradient.program.main.inputs) - 2
    batched = range(len(trained) + len(network.carried), weights + 1)
    return fusion.with_rows(gradient, rows, rows=batched, weights=weights, sums=len(trained))


def in_parts(candidate: Candidate, part: fusion.Trace, rows: int) -> Candidate:
    """Return a candidate that takes the same steps with `part`, a gradient of `rows` rows."""
    loop, batch = cast(SupervisedLoop, candidate.loop), candidate.feed["batch_size"]
    feeder, places = loop.course.feeder, max(_PLACES, 1 << (batch - 1).bit_length())
    # Augmentation makes equal rows differ.
    twins = feeder.twins if loop.course.augment is None else None
    return replace(
        candidate,
        pieces={**candidate.pieces, "gradient": part},
        loop=PartedLoop(
            loop.course, loop.optimizer, loop.trained, loop.carried, places, bool(twins)
        ),
        passes=-(-(twins.distinct(batch) if twins else batch) // rows),
    )


@dataclass(frozen=True)
class PartedLoop(SupervisedLoop):
    """A loop whose gradient piece takes a part of the batch.

    Attributes:
        places: A power of two, and no less than the batch size.
        merges: Whether equal rows are computed once.
    """

    places: int
    merges: bool

    def gradient(self, lane: Lane, own: list[jax.Array], index: jax.Array) -> list[jax.Array]:
        feeder, piece = self.course.feeder, lane.pieces["gradient"]
        rows, times = feeder.pick(lane, index, self.places)
        if self.merges:
            rows, times = _merged(lane.data["twins"][rows], times)
        weights, width = (
            self.weights(lane, feeder.read(lane, rows)[1], times),
            width_of(piece.merged),
        )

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
        twins = self.course.feeder.twins if self.merges else None
        return super().data(device) | {"twins": twins and jax.device_put(twins.first, device)}


def _merged(rows: jax.Array, counted: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Return the distinct rows among the counted ones, and how often each occurs, zeros last."""
    last = np.iinfo(np.uint32).max
    distinct, times = jnp.unique(
        jnp.where(counted, rows, np.uint32(last)), return_counts=True, size=len(rows)
    )
    times = jnp.where(distinct == np.uint32(last), 0, times)
    return jnp.where(times > 0, distinct, rows[0]), times
