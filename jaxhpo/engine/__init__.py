"""Configs in, scores out: trace the candidates, plan their programs and run them as lanes."""

from .arrays import load_arrays, save_arrays
from .engine import Engine
from .jobs import Job, Outcome
from .plans import Plan, plan
from .task import Task

__all__ = ["Engine", "Job", "Outcome", "Plan", "Task", "load_arrays", "plan", "save_arrays"]
