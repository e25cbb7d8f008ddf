"""Optimizers and schedules by name. Their numbers are lane values, so none is traced twice."""

import math
import numbers
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import optax

from ..errors import InputError, unknown


class _Recipe(NamedTuple):
    factory: Callable[..., optax.GradientTransformation]
    lr: float
    keywords: Mapping[str, str]
    """Our names for the numbers that it takes, with optax's."""


OPTIMIZERS = {
    "sgd": _Recipe(optax.sgd, 0.01, {"momentum": "momentum"}),
    "rmsprop": _Recipe(optax.rmsprop, 0.001, {"momentum": "momentum", "rho": "decay"}),
    "adam": _Recipe(optax.adam, 0.001, {}),
    "adamw": _Recipe(optax.adamw, 0.001, {"weight_decay": "weight_decay"}),
    "adamax": _Recipe(optax.adamax, 0.002, {}),
    "adagrad": _Recipe(optax.adagrad, 0.01, {}),
    "adadelta": _Recipe(optax.adadelta, 1.0, {"rho": "rho"}),
}

# Each maps the thousandths of the training that are done to a factor for the learning rate.
SCHEDULES: dict[str, Callable[[Any], Any]] = {
    "constant": optax.constant_schedule(1.0),
    "linear": optax.linear_schedule(1.0, 0.0, 1000),
    "cosine": optax.cosine_decay_schedule(1.0, 1000),
    "warmup_cosine": optax.warmup_cosine_decay_schedule(0.0, 1.0, 50, 1000),
}

_BELOW = {"lr": math.inf, "weight_decay": math.inf, "momentum": 1.0, "rho": 1.0}


def check_number(name: str, value: Any) -> float:
    """Return an optimizer's number as a float, or raise if it is out of its range."""
    real = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if not real or not 0 <= value < math.inf:
        raise InputError(f"{name} must be a finite number of at least 0, not {value!r}.")
    if value > _BELOW[name]:
        raise InputError(f"{name} must be at most {_BELOW[name]:g}, not {value!r}.")
    return float(value)


def check_name(kind: str, name: Any) -> str:
    """Return the name of an "optimizer" or a "schedule" in lower case, or raise."""
    known = OPTIMIZERS if kind == "optimizer" else SCHEDULES
    if not isinstance(name, str) or name.lower() not in known:
        raise unknown(kind, name, known)
    return name.lower()


@dataclass(frozen=True)
class NamedOptimizer:
    """An optimizer without its numbers.

    All of these act on each weight alone, so they run on padded weights as they are.
    """

    name: str
    schedule: str
    given: tuple[str, ...]

    @classmethod
    def read(
        cls, setting: Callable[[str], Any], steps: int
    ) -> tuple["NamedOptimizer", dict[str, float]]:
        """Return an optimizer and its numbers, asking `setting` only for those that it takes."""
        name = check_name("optimizer", setting("optimizer") or "adam")
        schedule = check_name("schedule", setting("schedule") or "constant")
        values = {"lr": OPTIMIZERS[name].lr}
        for number in ("lr", *OPTIMIZERS[name].keywords, "weight_decay"):
            if (value := setting(number)) is not None:
                values[number] = check_number(number, value)
        optimizer = cls(name, schedule, tuple(values))
        # Only a schedule reads the duration. Without one, all durations are one run.
        return optimizer, values if schedule == "constant" else values | {"steps": steps}

    def at(self, values: Mapping[str, Any], step: Any) -> optax.GradientTransformation:
        """Return the optax rule for one step."""
        recipe, lr = OPTIMIZERS[self.name], values["lr"]
        if self.schedule != "constant":
            lr *= SCHEDULES[self.schedule](step * (1000 / values["steps"]))
        options = {
            theirs: values[ours] for ours, theirs in recipe.keywords.items() if ours in values
        }
        rule = recipe.factory(lr, **options)
        if "weight_decay" in values and "weight_decay" not in options:
            return optax.chain(optax.add_decayed_weights(values["weight_decay"]), rule)
        return rule
