"""The loop that asks, evaluates and tells, with its drivers, schedulers, storage and results."""

from .result import Result, load
from .trial import Trial

__all__ = ["Result", "Trial", "load"]
