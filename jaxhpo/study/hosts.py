"""The processes of a `jax.distributed` job, which all run the same study in step."""

import contextlib
import queue
import threading
from collections.abc import Callable, Generator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Self, TypeVar

import jax
import numpy as np
from jax.experimental import multihost_utils

from ..engine.jobs import describe
from ..errors import JaxhpoError
from .interrupts import Interrupted, exit_code

T = TypeVar("T")

_BEAT = 0.2
"""Seconds between two exchanges while the hosts train."""


class Hosts:
    """Messages between hosts. With one host, each method does the plain thing.

    Every message is one exchange among all hosts, and every exchange has the same form. A host that
    fails or is interrupted says so in one last exchange, which pairs up with whichever one the
    others are in, so all of them end together. The exchanges run in a thread of their own, where no
    signal can cut one in half.

    Messages are made of None, numbers, strings, bytes, arrays, lists and dicts.
    """

    def __init__(self, *, alone: bool = False) -> None:
        self.index: int = 0 if alone else jax.process_index()
        self.count: int = 1 if alone else jax.process_count()
        self._courier = ThreadPoolExecutor(1, "jaxhpo-hosts")
        self._leaving: list[Any] | None = None
        self._ended = False

    def __enter__(self) -> Self:
        if self.count > 1 and jax.default_backend() == "cpu":
            # The first exchange between CPUs gives up after 30 seconds, and a host may take longer
            # than that to load its data. This barrier waits for as long as the others are alive.
            self._courier.submit(_barrier)
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        try:
            if error is None:
                self.gather(None)
            elif self.count > 1:
                self._leave(error)
                self._courier.submit(self._exchange, None).exception()
        finally:
            self._courier.shutdown()

    def gather(self, message: T) -> list[T]:
        """Return every host's message."""
        if self.count == 1:
            return [message]
        return self._courier.submit(self._exchange, message).result()

    def lead(self, decide: Callable[[], T]) -> T:
        """Return on every host what `decide` returns on host 0, the only one to call it."""
        decision: Any = decide() if self.index == 0 else None
        return self.gather(decision)[0]

    def pool(
        self,
        produce: Callable[[threading.Event], Generator[list[T], None, None]],
        consume: Callable[[list[T]], None],
    ) -> None:
        """Pass every host's batches to every host's `consume`, soon after they are produced.

        `produce` must end promptly once its event is set, which happens when another host leaves.
        """
        stop, done, outbox = threading.Event(), threading.Event(), queue.SimpleQueue[list[T]]()

        def carry() -> None:
            try:
                while True:
                    finished = done.wait(_BEAT)
                    mine = [item for _ in range(outbox.qsize()) for item in outbox.get()]
                    replies = self._exchange([finished, mine])
                    if items := [item for _, theirs in replies for item in theirs]:
                        consume(items)
                    if all(finished for finished, _ in replies):
                        return
            finally:
                stop.set()

        carrying = self._courier.submit(carry) if self.count > 1 else None
        deliver = consume if carrying is None else outbox.put
        with contextlib.closing(produce(stop)) as batches:
            for batch in batches:
                deliver(batch)
        if carrying is not None:
            done.set()
            carrying.result()

    def _leave(self, error: BaseException) -> None:
        reason = str(error) if isinstance(error, JaxhpoError) else describe(error)
        self._leaving = [reason, exit_code(error) if isinstance(error, KeyboardInterrupt) else None]

    def _exchange(self, message: Any) -> list[Any]:
        from flax import serialization  # It is slow to import, and one host has no use for it.

        if self._ended:
            return []
        payload = serialization.msgpack_serialize([self._leaving, jax.device_get(message)])
        self._ended = True
        try:
            replies = [serialization.msgpack_restore(reply) for reply in _gather_bytes(payload)]
        except (jax.errors.JaxRuntimeError, ValueError) as error:
            raise JaxhpoError(
                f"Lost contact with another host ({error}). Start the job again on all hosts."
            ) from None
        for host, (leaving, _) in enumerate(replies):
            if leaving is not None:
                reason, code = leaving
                raise Interrupted(code) if code else JaxhpoError(f"Host {host} stopped. {reason}")
        self._ended = False
        return [reply for _, reply in replies]


def _barrier() -> None:
    with multihost_utils.live_devices(jax.devices()):
        pass


def _gather_bytes(payload: bytes) -> list[bytes]:
    # As bytes, since JAX would cut a 64-bit number down to 32.
    own = np.array([len(payload)], np.int64).view(np.uint8)
    sizes = multihost_utils.process_allgather(own).view(np.int64).ravel().tolist()
    # Each new length compiles a program, so lengths are powers of two.
    padded = np.zeros(max(4096, 1 << (max(sizes) - 1).bit_length()), np.uint8)
    padded[: len(payload)] = np.frombuffer(payload, np.uint8)
    rows = multihost_utils.process_allgather(padded)
    return [row[:size].tobytes() for row, size in zip(rows, sizes, strict=True)]
