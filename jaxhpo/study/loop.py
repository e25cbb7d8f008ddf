"""The one loop behind every driver: ask, evaluate, record."""

import contextlib
import json
import time
import uuid
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

from ..space import Config
from .description import Description
from .hosts import Hosts
from .identity import Identity
from .progress import progress_bar
from .result import Result
from .search import Proposal
from .storage import Stored, Writer
from .table import COMPLETE, FAILED, OWN, PENDING, Batch, Table, Trials
from .trial import Trial

Callback = Callable[[Result, Sequence[Trial]], object]


class Source(Protocol):
    """Where trials come from. Its progress is a cursor, which the loop keeps and stores."""

    def propose(self, table: Table, cursor: Any) -> Proposal | None: ...

    def save(self, cursor: Any) -> bytes: ...

    def restore(self, saved: bytes, table: Table) -> Any: ...


class Folder(NamedTuple):
    """A stored study, as one host sees it. Only host 0 has a writer, and reads what is stored."""

    path: Path
    writer: Writer | None
    stored: Stored | None
    identity: Identity


class Loop:
    """A running study. Every change goes to the disk first and to the table second.

    Host 0 makes all decisions and writes. The other hosts hold copies of its table.

    Attributes:
        vet: Sees the first trials' codes before anything is stored, and may raise.
        deadline: The `time.monotonic()` at which to stop.
        scratch: A folder for checkpoints, if the study is stored.
    """

    def __init__(
        self,
        description: Description,
        source: Source,
        hosts: Hosts,
        *,
        folder: Folder | None = None,
        deadline: float | None = None,
        callbacks: Sequence[Callback] = (),
        configs: Callable[[np.ndarray], list[Config]] | None = None,
    ) -> None:
        space = description.space
        self.table = Table(
            configs or space.configs, space.dimensions, description.direction, description.budget
        )
        self.result = Result(description, self.table, folder and folder.path)
        self.hosts, self.deadline = hosts, deadline
        self.vet: Callable[[np.ndarray], None] | None = None
        self.scratch: Path | None = None
        self._source, self._callbacks, self._stopped = source, callbacks, False
        self._cursor: Any = None
        self._writer = folder and folder.writer
        self._unwritten: dict[str, str | bytes] = {}
        unannounced = folder is not None and self._resume(description, folder)
        self._begun = self.table.round(self.table.rounds - 1).start
        self._announced = self._begun if unannounced or len(self.waiting()) else len(self.table)

    def _resume(self, description: Description, folder: Folder) -> bool:
        """Take over what is stored. Return whether the callbacks have yet to see the last round."""
        # A name of its own keeps a new study away from the checkpoints of a deleted one.
        entries: dict[str, Any] = {"id": uuid.uuid4().hex[:12], "notes": "{}", "announce": "no"}
        if folder.stored is not None:
            entries = folder.stored.entries
            self.table.apply(folder.stored.trials)
            self._cursor = self._source.restore(entries["cursor"], self.table)
            self.result.timings = json.loads(entries["timings"])
        name, notes = self.hosts.lead(lambda: [entries["id"], entries["notes"]])
        self._unwritten = {"id": name, "description": description.text()}
        self._unwritten["identity"] = folder.identity.text()
        self.scratch = folder.path / f"scratch-{Path(name).name}"
        self.result.notes = json.loads(notes)
        self.result._writer, self.result._writes = self._writer, self.hosts.index == 0
        if self.hosts.count > 1:
            self._share_table()
        return entries["announce"] == "yes"

    def _share_table(self) -> None:
        def contents() -> list[Any]:
            return [self.table.rows.tobytes(), list(map(list, self.table.details.items()))]

        data, details = self.hosts.lead(contents)
        if self.hosts.index:
            rows = np.frombuffer(data, self.table.rows.dtype)
            self.table.apply(Batch(np.arange(len(rows)), rows, dict(details)))

    def close(self) -> None:
        """Let another writer have the folder."""
        self.vet = None  # It refers back to the loop, which would then outlive its result.
        if self._writer is not None:
            self._writer.close()
            self.result._writer = None

    def waiting(self) -> np.ndarray:
        """Return the trials that need a score. They are all in the latest round."""
        rows = self.table.rows[self._begun :]
        return self._begun + np.flatnonzero((rows["status"] == PENDING) & (rows["source"] == OWN))

    def ask(self) -> np.ndarray:
        """Return the trials to evaluate, from a new round if need be, or none at the end."""
        while True:
            decision = self.hosts.lead(self._decide)
            if decision is None:
                return np.empty(0, np.int64)
            if decision and self.hosts.index:
                self._begin(decision[0], decision[1])
            if len(waiting := self.waiting()):
                return waiting

    def _decide(self) -> list[np.ndarray] | None:
        """Return None to end, [] to go on with this round, or the next one's codes and sources."""
        self.announce()
        if self._stopped or (self.deadline is not None and time.monotonic() >= self.deadline):
            return None
        if len(self.waiting()):
            return []
        began = time.perf_counter()
        proposal = self._source.propose(self.table, self._cursor)
        if proposal is None:
            return None
        self.result.timings["search"] += time.perf_counter() - began
        if self.vet is not None and not len(self.table):
            self.vet(proposal.codes)
        saved = {"cursor": self._source.save(proposal.cursor)} if self._writer else {}
        self._begin(proposal.codes, proposal.sources, saved)
        self._cursor = proposal.cursor
        return [proposal.codes, proposal.sources]

    def _begin(
        self, codes: np.ndarray, sources: np.ndarray, entries: Mapping[str, bytes] | None = None
    ) -> None:
        start = len(self.table)
        rows: np.ndarray = np.zeros(len(codes), self.table.rows.dtype)
        rows["code"], rows["source"], rows["round"] = codes, sources, self.table.rounds
        rows["score"] = np.nan
        known = (sources != OWN) & (sources < start)
        for column in ("status", "tier", "score"):
            rows[column][known] = self.table.rows[column][sources[known]]
        self._commit(Batch(start + np.arange(len(rows)), rows, {}), entries)
        self._begun = start

    def finish(
        self,
        numbers: np.ndarray,
        scores: np.ndarray,
        seconds: float,
        details: Mapping[int, str] | None = None,
    ) -> None:
        """Record final scores, and each trial's `seconds`."""
        rows = self.table.take(numbers)
        rows["status"] = np.where(np.isfinite(scores), COMPLETE, FAILED)
        rows["score"], rows["seconds"] = scores, seconds
        self.record(Batch(numbers, rows, details or {}))

    def record(self, batch: Batch) -> None:
        """Record changes to waiting trials, and to the trials that repeat them."""
        numbers, rows, details = batch
        # One zero and one NaN, as SQLite will give them back.
        rows["score"] = np.where(np.isnan(rows["score"]), np.nan, rows["score"] + 0.0)
        sources = self.table.rows["source"][self._begun :]
        if sources.max() >= self._begun:
            repeats = np.flatnonzero(np.isin(sources, numbers))
            order = np.argsort(numbers)
            answers = rows[order[np.searchsorted(numbers, sources[repeats], sorter=order)]]
            answers["source"], answers["seconds"] = sources[repeats], 0.0
            numbers, rows = np.append(numbers, self._begun + repeats), np.append(rows, answers)
        self._commit(Batch(numbers, rows, details))

    def _commit(self, batch: Batch, entries: Mapping[str, bytes] | None = None) -> None:
        if self._writer is not None:
            # Notes describe the study as it stood, so they go when it changes.
            always = {"timings": json.dumps(self.result.timings), "notes": "{}"}
            always["announce"] = "yes" if self._callbacks else "no"
            self._writer.write({**self._unwritten, **always, **(entries or {})}, batch)
            self._unwritten = {}
        self.table.apply(batch)
        self.result.notes = {}

    def announce(self) -> None:
        """Call the callbacks, if a round has finished that they have not seen."""
        if self._callbacks and self._announced < self.table.finished == len(self.table):
            trials = Trials(self.table, range(self._announced, len(self.table)))
            self._announced = len(self.table)
            answers = [callback(self.result, trials) for callback in self._callbacks]
            self._stopped |= any(answer is True or answer is np.True_ for answer in answers)
            if self._writer is not None:
                self._writer.write({"announce": "no"})

    def run(self, evaluate: Callable[[np.ndarray], None], *, progress: bool) -> None:
        """Run to the end. `evaluate` records results for the trials that it is given."""
        bar: contextlib.AbstractContextManager[object] = contextlib.nullcontext()
        if progress and self.hosts.index == 0:
            facts = self.result
            bar = progress_bar(
                self.table, budget=facts.budget, metric=facts.metric, deadline=self.deadline
            )
        with bar:
            while len(numbers := self.ask()):
                evaluate(numbers)
                if len(self.waiting()):  # Time ran out, on one host at least.
                    break
