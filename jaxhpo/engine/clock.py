"""Where the time went."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager


class Clock:
    """Splits wall time among activities that overlap, so that the parts add up to the whole."""

    def __init__(self) -> None:
        self.seconds = {"tracing": 0.0, "compiling": 0.0, "training": 0.0}
        self._stacks: dict[int, list[str]] = {}
        self._since = time.perf_counter()
        self._lock = threading.Lock()

    def _settle(self) -> None:
        now = time.perf_counter()
        active = [stack[-1] for stack in self._stacks.values() if stack]
        for activity in active:
            self.seconds[activity] += (now - self._since) / len(active)
        self._since = now

    @contextmanager
    def timing(self, activity: str) -> Iterator[None]:
        """Count this thread as busy with `activity`."""
        with self._lock:
            self._settle()
            stack = self._stacks.setdefault(threading.get_ident(), [])
            stack.append(activity)
        try:
            yield
        finally:
            with self._lock:
                self._settle()
                stack.pop()
