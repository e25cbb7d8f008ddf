"""The loop that asks, evaluates and tells, with its drivers, schedulers, storage and results."""

from .description import Placeholder
from .drivers import evaluate, maximize, minimize, tune
from .interrupts import Interrupted
from .result import Result, load
from .schedulers import PBT, Halving
from .study import Study
from .trial import Trial

__all__ = [
    "PBT",
    "Halving",
    "Interrupted",
    "Placeholder",
    "Result",
    "Study",
    "Trial",
    "evaluate",
    "load",
    "maximize",
    "minimize",
    "tune",
]
