"""A single measured number with its target, and measuring it in a process of its own."""

import multiprocessing
import pkgutil
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any, NamedTuple, TypeVar

T = TypeVar("T")


class Figure(NamedTuple):
    """A measurement. Its `value` is None if it needs a package that is not installed."""

    name: str
    value: float | None
    unit: str
    least: float | None = None
    most: float | None = None

    @property
    def met(self) -> bool | None:
        """Whether the value reaches its target, if there are both."""
        if self.value is None or (self.least is None and self.most is None):
            return None
        return bool((self.least or 0) <= self.value <= (self.most or self.value))


def apart(function: Callable[..., T], *arguments: Any) -> T:
    """Call `function` in a new process, which has its own caches and its own peak of memory."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def measure(part: str, seed: int) -> list[Figure]:
    """Return the figures of the module called `part`."""
    return list(pkgutil.resolve_name(f"speed.{part}:figures")(seed))
