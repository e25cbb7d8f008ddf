"""The packs of one call that are on their way, and the jobs that wait for them."""

import queue
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from pathlib import Path

import numpy as np

from .checkpoints import Checkpoint
from .jobs import Outcome
from .planner import Pack
from .runs import Order
from .workers import Workers


class Flights:
    """Sends packs to the least busy devices, and turns those that land into outcomes.

    Args:
        metric: The name of the score.
        checkpoints: The folder for them, and a label that is this call's alone.
        stopped: Says when to give up.
    """

    def __init__(
        self,
        workers: Workers,
        metric: str,
        checkpoints: tuple[Path | None, object],
        stopped: Callable[[], bool],
    ) -> None:
        self._workers, self._metric, self._stopped = workers, metric, stopped
        self._folder, self._label = checkpoints
        self._loads = np.zeros(len(workers.devices))
        self._orders: dict[int, Order] = {}
        self._missing: dict[int, int] = {}
        self._flying: dict[Future[bool], tuple[Pack, Checkpoint]] = {}
        self._landed: list[tuple[Pack, Checkpoint]] = []
        self._finished = queue.SimpleQueue[Future[bool]]()

    def launch(self, packs: Sequence[Pack], orders: Mapping[int, Order], wanted: set[int]) -> None:
        """Start the packs that the `wanted` jobs need."""
        self._orders |= {index: orders[index] for index in wanted}
        self._missing |= {index: len(orders[index].runs) for index in wanted}
        for pack in filter(self._awaited, packs):
            device = int(np.argmin(self._loads))
            self._loads[device] += pack.seconds
            configs = [orders[run.jobs[0]].job.config for run in pack.runs]
            checkpoint = Checkpoint(self._folder, (self._label, configs), pack)
            future = self._workers.submit(pack, device, checkpoint, self._stopped)
            self._flying[future] = pack, checkpoint
            future.add_done_callback(self._finished.put)

    def collect(self, *, wait: bool) -> Iterator[list[Outcome]]:
        """Yield the outcomes that are ready, or with `wait` all that are to come."""
        while self._flying and (wait or not self._finished.empty()):
            futures = [self._finished.get() for _ in range(max(1, self._finished.qsize()))]
            outcomes: list[Outcome] = []
            for future in futures:
                pack, checkpoint = self._flying.pop(future)
                if future.result():
                    self._landed.append((pack, checkpoint))
                    outcomes += self._answered_by(pack)
            if outcomes:
                yield outcomes
            # Only now are the outcomes stored. A pack's work stays while any job waits for others.
            for pack, checkpoint in self._landed:
                if not self._awaited(pack):
                    checkpoint.discard()
            self._landed = [entry for entry in self._landed if self._awaited(entry[0])]

    def _awaited(self, pack: Pack) -> bool:
        return any(index in self._orders for index in pack.jobs)

    def _answered_by(self, pack: Pack) -> Iterator[Outcome]:
        for index in pack.jobs:
            if index in self._orders:
                self._missing[index] -= 1
                if not self._missing[index]:
                    yield self._orders.pop(index).outcome(self._metric)


def own_jobs(packs: Sequence[Pack], host: int, hosts: int) -> set[int]:
    """Deal the packs to the least busy hosts. A job goes to the host of its first pack."""
    loads = np.zeros(hosts)
    owners: dict[int, int] = {}
    for pack in packs:
        # A pack follows its jobs where it can, so that few packs run on two hosts.
        unowned = [index for index in pack.jobs if index not in owners]
        owner = int(np.argmin(loads)) if unowned else owners[pack.jobs[0]]
        loads[owner] += pack.seconds
        owners |= dict.fromkeys(unowned, owner)
    return {index for index, owner in owners.items() if owner == host}
