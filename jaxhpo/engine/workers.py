"""The threads that compile programs and feed packs to the devices."""

import logging
import threading
from collections.abc import Callable, Collection
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any

import jax

from ..fusion import merge
from .backend import Backend, cores
from .buckets import Bucket, size_vector
from .checkpoints import Checkpoint, wait_for_orbax
from .clock import Clock
from .jobs import describe
from .planner import Pack, Shape
from .program import Initialiser, Program
from .training import train

_log = logging.getLogger("jaxhpo")


class Workers:
    """Owns the compiled programs, and runs packs on the local devices."""

    def __init__(self, backend: Backend, clock: Clock) -> None:
        self._backend, self._clock = backend, clock
        self.devices = jax.local_devices()
        self._x64 = jax.enable_x64.value  # As a context manager sets it, it is one thread's.
        self._trainers = [ThreadPoolExecutor(backend.threads, "jaxhpo-train") for _ in self.devices]
        self._compilers = ThreadPoolExecutor(cores(), "jaxhpo-compile")
        self._built: dict[tuple[Any, int], Any] = {}
        self._lock = threading.Lock()
        self.compiled = 0
        """The number of training programs so far, however many devices each is on."""

    def submit(
        self, pack: Pack, device: int, checkpoint: Checkpoint, stopped: Callable[[], bool]
    ) -> Future[bool]:
        """Start compiling for a pack and queue it. The future says whether it finished."""
        if (pack.shape, device) not in self._built:
            program = self._program(pack.shape, device)
            self._ahead(partial(self._prepare, program, pack, stopped), stopped)
        for run, merged in zip(pack.runs, pack.initialisers, strict=True):
            if merged is not None and (merged, device) not in self._built:
                self._ahead(partial(self._initialiser(merged, device).prepare, run), stopped)
        return self._trainers[device].submit(
            self._as_caller, partial(self._run, pack, device, checkpoint, stopped)
        )

    def keep_only(self, sources: Collection[Any]) -> None:
        """Free the compiled code of all other shapes and initialisers."""
        with self._lock:
            self._built = {key: built for key, built in self._built.items() if key[0] in sources}

    def close(self) -> None:
        """End the threads and let go of the programs."""
        for pool in (*self._trainers, self._compilers):
            pool.shutdown(wait=False, cancel_futures=True)
        wait_for_orbax()
        self._built = {}

    def _ahead(self, compile: Callable[[], Any], stopped: Callable[[], bool]) -> None:
        # An error here is met again, and handled, by the pack that needs the program.
        self._compilers.submit(self._as_caller, lambda: stopped() or compile())

    def _as_caller(self, function: Callable[[], Any]) -> Any:
        with jax.enable_x64(self._x64):
            return function()

    def _prepare(self, program: Program, pack: Pack, stopped: Callable[[], bool]) -> None:
        longest, *others = program.preparations(pack.runs[0])
        for preparation in others:
            self._ahead(preparation, stopped)
        longest()

    def _program(self, shape: Shape, device: int) -> Program:
        return self._once(Program, shape, device)

    def _initialiser(self, merged: Any, device: int) -> Initialiser:
        return self._once(Initialiser, merged, device)

    def _once(self, build: Any, source: Any, device: int) -> Any:
        with self._lock:
            if (source, device) not in self._built:
                self.compiled += build is Program and all(s != source for s, _ in self._built)
                built = build(source, self.devices[device], self._backend, self._clock)
                self._built[source, device] = built
            return self._built[source, device]

    def _run(
        self, pack: Pack, device: int, checkpoint: Checkpoint, stopped: Callable[[], bool]
    ) -> bool:
        if stopped():
            return False
        try:
            program = self._program(pack.shape, device)
            initialisers = [self._initialiser(m, device) if m else None for m in pack.initialisers]
            # Wait for the compilations here, so that they count in no trial's seconds.
            for prepare in program.preparations(pack.runs[0]):
                prepare()
            for initialiser, run in dict(zip(initialisers, pack.runs, strict=True)).items():
                if initialiser:
                    initialiser.prepare(run)
            with self._clock.timing("training"):
                return train(pack, program, initialisers, checkpoint, stopped)
        except OSError:  # A full disk is no fault of a candidate.
            raise
        except Exception as error:
            reason = describe(error)
            too_large = isinstance(error, MemoryError) or "RESOURCE_EXHAUSTED" in reason
        # Outside the handler, whose traceback would hold the failed attempt's arrays.
        smaller = self._smaller(pack, halve=too_large)
        if smaller:
            _log.warning("Training %d lanes in smaller packs after %s", len(pack.runs), reason)
        for run in pack.runs:
            run.metrics, run.errors = {}, {} if smaller else dict.fromkeys(run.marks, reason)
        return all(self._run(p, device, checkpoint.of(p), stopped) for p in smaller)

    def _smaller(self, pack: Pack, *, halve: bool) -> list[Pack]:
        """Return packs to try after `pack` failed: fewer lanes, and then no padding."""
        bucket, lanes, aligned, _ = pack.shape
        if lanes > 1:
            lanes = -(-lanes // 2) if halve else 1
            shape = Shape(bucket, lanes, aligned and lanes > 1)
        elif (bucket.sizes != (sizes := size_vector(pack.runs[0].candidate))).any():
            [run], [padded] = pack.runs, pack.initialisers
            init, bucket = run.candidate.init, Bucket([run.candidate], sizes, self._backend)
            exact = padded and merge([init], init.sizes, platform=self._backend.platform)
            return [Pack(Shape(bucket, 1, False), [run], [exact], pack.seconds)]
        else:
            return []
        return [
            Pack(shape, pack.runs[i : i + lanes], pack.initialisers[i : i + lanes], pack.seconds)
            for i in range(0, len(pack.runs), lanes)
        ]
