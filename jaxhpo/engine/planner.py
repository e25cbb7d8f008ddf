"""From runs to packs: the lanes that train together, in one program on one device."""

import math
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .. import fusion
from .backend import Backend
from .buckets import Bucket, Family, ladder
from .runs import Run

_LONG = 12.0
"""Seconds of work from which a program is worth tuning."""
_KEPT = 128
"""Buckets, and initialisers, that stay compiled. Those unused for longest make room."""


class Shape(NamedTuple):
    """All that decides a compiled training program."""

    bucket: Bucket
    lanes: int
    aligned: bool
    """Whether the lanes share one stream of batches and keys."""
    tuned: bool = False
    """Whether the compiler may take its time."""


@dataclass(eq=False)
class Pack:
    """Runs that train together, each with the merged initialiser that starts it."""

    shape: Shape
    runs: Sequence[Run]
    initialisers: Sequence[fusion.Merged | None]
    seconds: float
    """An estimate."""

    @property
    def jobs(self) -> list[int]:
        """The index of each job, once for each of its runs in this pack."""
        return [index for run in self.runs for index in run.jobs]


class _Initialisers:
    """Merged initialisers of one structure. The newest takes in all that came before."""

    def __init__(self, platform: str) -> None:
        self._platform = platform
        self._witnesses: list[fusion.Trace] = []
        self.merged: fusion.Merged | None = None

    def admit(self, traces: Iterable[fusion.Trace]) -> None:
        distinct = {trace.identity: trace for trace in traces}.values()
        new = [t for t in distinct if self.merged is None or not self.merged.accepts(t)]
        if new:
            self._witnesses += new
            sizes = np.stack([witness.sizes for witness in self._witnesses])
            padded = np.where((sizes == sizes[0]).all(axis=0), sizes[0], ladder(sizes.max(axis=0)))
            self.merged = fusion.merge(self._witnesses, padded, platform=self._platform)


class Planner:
    """Plans round after round, and prefers the programs of earlier rounds.

    It looks at no clock and no cache, so the same sequence of calls gives the same packs.
    """

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._families: dict[Hashable, Family] = {}
        self._initialisers: dict[Hashable, _Initialisers] = {}
        self._shapes: dict[Bucket, list[Shape]] = {}

    def plan(self, runs: Iterable[Run]) -> list[Pack]:
        """Return packs for the runs, the longest first."""
        structures: dict[Hashable, list[Run]] = {}
        inits: dict[Hashable, list[fusion.Trace]] = {}
        for run in runs:
            structures.setdefault(run.candidate.structure, []).append(run)
            if not run.done:
                inits.setdefault(run.candidate.init.key, []).append(run.candidate.init)
        for key, traces in inits.items():
            known = self._initialisers.pop(key, None) or _Initialisers(self._backend.platform)
            self._initialisers[key] = known
            known.admit(traces)
        groups: dict[Bucket, list[Run]] = {}
        for structure, members in structures.items():
            groups |= self._families.setdefault(structure, Family(self._backend)).assign(members)
        work = {b: b.lane_seconds * sum(run.work for run in runs) for b, runs in groups.items()}
        packs = []
        for bucket, members in groups.items():
            share = work[bucket] / sum(work.values()) if work[bucket] else 1.0
            packs += self._pack(bucket, members, round(self._backend.workers * share) or 1)
        for key in list(self._initialisers)[: -max(_KEPT, len(inits))]:
            del self._initialisers[key]
        for bucket in list(self._shapes)[: -max(_KEPT, len(groups))]:
            del self._shapes[bucket]
            if not self._families[bucket.example.structure].retire(bucket):
                del self._families[bucket.example.structure]
        packs.sort(key=lambda pack: -pack.seconds)
        # A job's other folds and seeds follow at once, so that its result can be stored early.
        first: dict[int, int] = {}
        for place, pack in enumerate(packs):
            first |= {index: place for index in pack.jobs if index not in first}
        return sorted(packs, key=lambda pack: min(map(first.__getitem__, pack.jobs)))

    def kept(self) -> set[Shape | fusion.Merged | None]:
        """Return the programs and initialisers that later plans may use."""
        shapes = {shape for shapes in self._shapes.values() for shape in shapes}
        return {*shapes, *(known.merged for known in self._initialisers.values())}

    def _pack(self, bucket: Bucket, runs: list[Run], workers: int) -> list[Pack]:
        """Cut a bucket's runs into packs, with the lane count that ends soonest on `workers`."""
        backend = self._backend
        # Neighbours in length share a pack, so that short runs do not wait for long ones.
        runs = sorted(runs, key=lambda run: -run.work)
        queues: dict[bool, dict[Hashable, list[Run]]] = {False: {}, True: {}}
        for run in runs:
            queues[False].setdefault((run.done > 0, math.ceil(run.candidate.passes)), []).append(
                run
            )
            queues[True].setdefault(run.stream, []).append(run)

        fetching = backend.fetch * bucket.loop.batch_elements(bucket.pieces)

        def cut(shape: Shape) -> list[tuple[list[Run], float]]:
            share = backend.aligned if shape.aligned else backend.batched
            lane = bucket.lane_seconds * (share if shape.lanes > 1 else 1)
            step = backend.launch_seconds(bucket.cost) + shape.lanes * lane
            step += fetching * (1 if shape.aligned else shape.lanes)
            return [
                (queue[first : first + shape.lanes], queue[first].work * step)
                for queue in queues[shape.aligned].values()
                for first in range(0, len(queue), shape.lanes)
            ]

        def total(shape: Shape) -> float:
            seconds = [seconds for _, seconds in cut(shape)]
            turns = -(-len(seconds) // workers) * workers / len(seconds)
            busy = max(sum(seconds) * turns, max(seconds) * workers)
            return busy + (0 if shape in known else backend.compile_seconds(len(bucket.sizes)))

        # Half of the memory is for packs, and an optimizer's state may triple a lane's share.
        room = backend.memory / 2 / backend.threads / max(3 * bucket.lane_bytes, 1)
        most = max(1, int(min(room, backend.cache / max(float(bucket.cost.bytes), 1))))
        if bucket.cost.conv_flops and not backend.batches_convolutions:
            most = 1
        known = self._shapes[bucket] = self._shapes.pop(bucket, [])
        options = [*known, Shape(bucket, 1, False)]
        for aligned, by_queue in queues.items():
            longest = max(map(len, by_queue.values()))
            even = -(-longest // np.arange(1, min(longest, 8 * workers) + 1))
            counts = np.concatenate([even, ladder(np.arange(2, min(most, longest) + 2))])
            options += [Shape(bucket, int(n), aligned) for n in np.unique(counts) if 1 < n <= most]
        shape = min(options, key=total)
        if shape not in known:
            shape = shape._replace(tuned=bool(total(shape) > _LONG))
            known.append(shape)
        return [
            Pack(shape, members, [self._initialiser(run) for run in members], float(seconds))
            for members, seconds in cut(shape)
        ]

    def _initialiser(self, run: Run) -> fusion.Merged | None:
        return self._initialisers[run.candidate.init.key].merged if not run.done else None
