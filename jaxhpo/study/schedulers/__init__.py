"""Schedulers: how the trials of a round share the training time."""

from .base import Round, Scheduler, Step
from .halving import Halving
from .pbt import PBT

__all__ = ["PBT", "Halving", "Round", "Scheduler", "Step"]
