"""Which padded sizes to compile: the padding of each run against the price of a program."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .. import fusion
from .backend import Backend
from .candidate import Candidate
from .runs import Run

_REMEMBERED = 96
"""Past candidates of one structure that count as evidence of what later rounds will bring."""
_VECTOR = 8
"""Convolutions compute this many channels at a time, so only its multiples are worth a bucket."""
_PRICES = (1, 1, 1, 1, 1.3, 1.3, 1.3, 1.3, 5)
"""What a structure's first, second, ... bucket must save, in compilations.

Savings are only estimates, and each further bucket is less likely to be used again.
"""


def ladder(sizes: Any, bits: int = 3) -> Any:
    """Round up to significant `bits`. Three give ..., 7, 8, 10, 12, 14, 16, 20, 24, 28, 32, ..."""
    step = 2 ** np.maximum(np.frexp(np.maximum(sizes, 1))[1] - bits, 0).astype(np.int64)
    return -(-sizes // step) * step


def size_vector(candidate: Candidate) -> np.ndarray:
    """Return the sizes of all of a candidate's pieces, end to end."""
    return np.concatenate([piece.sizes for piece in candidate.pieces.values()])


def _by_piece(candidate: Candidate, sizes: np.ndarray) -> dict[str, np.ndarray]:
    ends = np.cumsum([len(piece.sizes) for piece in candidate.pieces.values()])
    return dict(zip(candidate.pieces, np.split(sizes, ends[:-1], axis=-1), strict=True))


def step_cost(candidate: Candidate, sizes: np.ndarray) -> fusion.Cost:
    """Return the cost of one step of this structure, at each of the padded `sizes` (..., slots)."""
    parts = _by_piece(candidate, sizes)
    costs = [candidate.pieces[name].cost(parts[name]) for name in candidate.loop.stepped]
    return fusion.Cost(*np.sum(costs, axis=0))


def lane_bytes(candidate: Candidate, sizes: np.ndarray) -> float:
    """Return about the most memory that a piece needs in one lane."""
    parts = _by_piece(candidate, sizes)
    return max(float(piece.cost(parts[name]).bytes) for name, piece in candidate.pieces.items())


class Bucket:
    """The merged pieces of one structure at one padded size.

    Args:
        witnesses: Candidates that show which sizes and constants vary.
        sizes: The padded sizes.
    """

    def __init__(self, witnesses: Sequence[Candidate], sizes: np.ndarray, backend: Backend) -> None:
        self.example, self.sizes = witnesses[0], sizes
        self.loop = self.example.loop
        self.pieces: Mapping[str, fusion.Merged] = {
            name: fusion.merge([w.pieces[name] for w in witnesses], part, platform=backend.platform)
            for name, part in _by_piece(self.example, sizes).items()
        }
        self.cost = step_cost(self.example, sizes)
        self.lane_seconds = float(backend.lane_seconds(self.cost))
        self.lane_bytes = lane_bytes(self.example, sizes)

    def accepts(self, candidate: Candidate) -> bool:
        """Return whether the pieces can compute this candidate of the same structure."""
        return all(self.pieces[name].accepts(piece) for name, piece in candidate.pieces.items())


@dataclass
class _Demand:
    """The work asked of one set of traces, and the cheapest bucket for it so far."""

    candidate: Candidate
    steps: float = 0.0
    longest: float = 0.0
    bucket: Bucket | None = None

    def offer(self, bucket: Bucket) -> None:
        cheaper = self.bucket is None or bucket.lane_seconds < self.bucket.lane_seconds
        if cheaper and bucket.accepts(self.candidate):
            self.bucket = bucket


class Family:
    """The buckets of one structure.

    A bucket is opened when a run fits none, or once it would have saved its price over the recent
    runs. That is the rent-or-buy rule, and needs no knowledge of the rounds to come.
    """

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._buckets: list[Bucket] = []
        self._demands: dict[Hashable, _Demand] = {}

    def assign(self, runs: Sequence[Run]) -> dict[Bucket, list[Run]]:
        """Return the runs by bucket, opening the buckets that pay."""
        current: dict[Hashable, _Demand] = {}
        for run in runs:
            key = run.candidate.traces
            if key not in current:
                current[key] = self._demands.pop(key, _Demand(run.candidate))
                for bucket in self._buckets:
                    current[key].offer(bucket)
            current[key].steps += run.work
            current[key].longest = max(current[key].longest, run.work)
        self._demands = dict(list(self._demands.items())[-_REMEMBERED:]) | current
        demands = list(self._demands.values())
        for witnesses, sizes in self._choose(demands, len(current)):
            self._buckets.append(Bucket(witnesses, sizes, self._backend))
            for demand in demands:
                demand.offer(self._buckets[-1])
        groups: dict[Any, list[Run]] = {}
        for run in runs:
            groups.setdefault(current[run.candidate.traces].bucket, []).append(run)
        return groups

    def retire(self, bucket: Bucket) -> bool:
        """Forget a bucket and what it served. Return whether any bucket is left."""
        self._buckets.remove(bucket)
        self._demands = {key: d for key, d in self._demands.items() if d.bucket is not bucket}
        return bool(self._buckets)

    def _choose(
        self, demands: Sequence[_Demand], current: int
    ) -> list[tuple[list[Candidate], np.ndarray]]:
        """Pick new buckets for the last `current` demands, greedily, as in facility location."""
        backend, candidates = self._backend, [demand.candidate for demand in demands]
        true = np.stack([size_vector(candidate) for candidate in candidates])
        steps = np.array([demand.steps for demand in demands])
        paid = steps * [d.bucket.lane_seconds if d.bucket else np.inf for d in demands]
        cost = step_cost(candidates[0], true[0])
        compiling = backend.compile_seconds(true.shape[1])

        def seconds(sizes: np.ndarray) -> np.ndarray:
            each = backend.lane_seconds(step_cost(candidates[0], sizes))
            return np.broadcast_to(each, sizes.shape[:-1])

        if (paid - steps * seconds(true)).sum() < compiling:
            return []
        # The columns that vary, each once: a network has hundreds of slots but a few sizes.
        varies = (true != true[0]).any(axis=0)
        columns, column_of = np.unique(true, axis=1, return_inverse=True)
        channels = np.concatenate([piece.channels for piece in candidates[0].pieces.values()])
        wide = column_of[channels & varies]
        columns[:, wide] += -columns[:, wide] % _VECTOR
        tight = _nested_groups(columns, steps, lambda sizes: seconds(sizes[..., column_of]))
        covers = (columns[None] <= tight[:, None]).all(axis=-1)
        tight = tight[:, column_of]
        offers = np.where(covers, seconds(tight)[:, None] * steps, np.inf)
        # Lanes that leave a pack need kernel launches of their own.
        longest = np.where(covers, [demand.longest for demand in demands], np.inf).min(axis=1)
        launches = longest * backend.launch_seconds(cost)

        def price(opened: int) -> float:
            return compiling * _PRICES[min(len(self._buckets) + opened, len(_PRICES) - 1)]

        picks = _open(offers, paid, current, lambda opened: price(opened) + launches)
        chosen = []
        owner = np.argmin(np.vstack([paid, offers[picks]]), axis=0) - 1
        for number, pick in enumerate(picks):
            members = np.flatnonzero(owner == number)
            if not (members >= len(demands) - current).any():
                continue
            sizes = true[members].max(axis=0)
            # Headroom lets later rounds in, but a long training is better off without it.
            roomy, close = (np.where(varies, ladder(tight[pick], n), sizes) for n in (3, 5))
            snug = columns[members].max(axis=0)[column_of]
            waste = steps[members].sum() * (seconds(roomy) * 1.1 - seconds(snug))
            if waste < price(number) or len(np.unique(true[members], axis=0)) > 2:
                spare = steps[members].sum() * (seconds(roomy) - seconds(close))
                chosen.append((candidates, roomy if spare < compiling else close))
            else:
                chosen.append(([candidates[member] for member in members], sizes))
        return chosen


def _nested_groups(sizes: np.ndarray, steps: np.ndarray, seconds: Any) -> np.ndarray:
    """Return padded sizes worth a look: each row's own, then those of ever larger groups.

    Each pass joins the pairs of groups that waste least together, so a few passes reach one group.
    """
    groups, inverse = np.unique(sizes, axis=0, return_inverse=True)
    weights = np.bincount(inverse.ravel(), steps)
    found = [groups]
    while len(groups) > 1:
        own = seconds(groups) * weights
        left, right = np.triu_indices(len(groups), 1)
        joined, both = np.maximum(groups[left], groups[right]), weights[left] + weights[right]
        free, pairs = np.ones(len(groups), bool), []
        for pair in np.argsort(seconds(joined) * both - own[left] - own[right], kind="stable"):
            if free[left[pair]] and free[right[pair]]:
                free[[left[pair], right[pair]]] = False
                pairs.append(pair)
                if len(pairs) >= len(groups) // 4:
                    break
        found.append(joined[pairs])
        groups = np.vstack([groups[free], joined[pairs]])
        weights = np.concatenate([weights[free], both[pairs]])
    return np.unique(np.vstack(found), axis=0)


def _open(offers: np.ndarray, paid: np.ndarray, current: int, price: Any) -> list[int]:
    """Return the rows of `offers` (buckets, demands) to open, given what each demand has `paid`."""
    picks: list[int] = []
    homeless = np.isinf(paid)
    if homeless.any():
        housing = np.isfinite(offers[:, homeless]).all(axis=1)
        totals = np.where(housing, np.minimum(offers, paid).sum(axis=1), np.inf)
        picks.append(int(np.argmin(totals)))
    while True:
        now = np.vstack([paid, offers[picks]]).min(axis=0)
        savings = np.maximum(now - offers, 0)
        gains = np.where(savings[:, -current:].any(axis=1), savings.sum(axis=1), 0)
        gains -= price(len(picks))
        if gains.max() <= 0:
            return picks
        picks.append(int(np.argmax(gains)))
