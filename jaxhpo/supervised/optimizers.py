"""Optimizers and schedules by name. Their numbers are lane values, so none is traced twice."""

import math
import numbers
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import filterfalse
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from ..errors import InputError, unknown

Leaves = list[Any]
_BETA1, _BETA2, _EPSILON, _ADAMW_DECAY = 0.9, 0.999, 1e-8, 1e-4
"""optax's defaults."""


def _adam(lr: Any, weight_decay: Any = None) -> optax.GradientTransformation:
    """optax's Adam and AdamW, rearranged so that each weight costs one division."""

    def update(gradients: Any, state: Any, params: Any = None) -> tuple[Any, Any]:
        count = optax.safe_increment(state.count)
        mean = optax.tree.update_moment(gradients, state.mu, _BETA1, 1)
        square = optax.tree.update_moment_per_elem_norm(gradients, state.nu, _BETA2, 2)
        root = jnp.sqrt(1 - _BETA2**count)
        scale, floor = root / (1 - _BETA1**count), _EPSILON * root

        def change(m: jax.Array, v: jax.Array) -> jax.Array:
            return (scale * m / (jnp.sqrt(v) + floor)).astype(m.dtype)

        return jax.tree.map(change, mean, square), optax.ScaleByAdamState(count, mean, square)

    decay = [] if weight_decay is None else [optax.add_decayed_weights(weight_decay)]
    moments = optax.GradientTransformation(optax.scale_by_adam().init, update)
    return optax.chain(moments, *decay, optax.scale_by_learning_rate(lr))


class _Recipe(NamedTuple):
    factory: Callable[..., optax.GradientTransformation]
    lr: float
    keywords: Mapping[str, str]
    """Our names for the numbers that it takes, with optax's."""


OPTIMIZERS = {
    "sgd": _Recipe(optax.sgd, 0.01, {"momentum": "momentum"}),
    "rmsprop": _Recipe(optax.rmsprop, 0.001, {"momentum": "momentum", "rho": "decay"}),
    "adam": _Recipe(_adam, 0.001, {}),
    "adamw": _Recipe(
        partial(_adam, weight_decay=_ADAMW_DECAY), 0.001, {"weight_decay": "weight_decay"}
    ),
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
    """Optimizers without their numbers. A lane value picks one of `names`, if there are several.

    All of them act on each weight alone, so they run on padded weights as they are. Their state is
    a list of *slots*: a count of steps, and then up to two arrays for each weight.
    """

    names: tuple[str, ...]
    schedule: str
    given: tuple[str, ...]

    @classmethod
    def read(
        cls, setting: Callable[[str], Any], steps: int, *, any_name: bool
    ) -> tuple["NamedOptimizer", dict[str, float]]:
        """Return an optimizer and its numbers, asking `setting` only for those that it takes.

        With `any_name`, the optimizer is the same for all names, so that they share a program.
        """
        name = check_name("optimizer", setting("optimizer") or "adam")
        schedule = check_name("schedule", setting("schedule") or "constant")
        values = {"lr": OPTIMIZERS[name].lr}
        if any_name:  # These do what leaving them out does.
            decay = _ADAMW_DECAY if name == "adamw" else 0.0
            values |= {"momentum": 0.0, "rho": 0.9, "weight_decay": decay}
            values["which"] = list(OPTIMIZERS).index(name)
        for number in ("lr", *OPTIMIZERS[name].keywords, "weight_decay"):
            if (value := setting(number)) is not None:
                values[number] = check_number(number, value)
        optimizer = cls(tuple(OPTIMIZERS) if any_name else (name,), schedule, tuple(values))
        # Only a schedule reads the duration. Without one, all durations are one run.
        return optimizer, values if schedule == "constant" else values | {"steps": steps}

    def start(self, values: Mapping[str, Any], weights: Leaves) -> Leaves:
        """Return the first slots."""
        states = [_rule(name, values, 1.0).init(weights) for name in self.names]
        spare = [jnp.zeros((), jnp.int32), *map(jnp.zeros_like, weights * 2)]
        spare = spare[: max(len(_slots(state, spare[:1])) for state in states)]
        return _pick(values, [_slots(state, spare) for state in states])

    def update(
        self,
        values: Mapping[str, Any],
        step: Any,
        weights: Leaves,
        slots: Leaves,
        gradients: Leaves,
    ) -> Leaves:
        """Return the weights and then the slots, after one step."""
        factor = 1.0
        if self.schedule != "constant":
            factor = SCHEDULES[self.schedule](step * (1000 / values["steps"]))
        results = []
        for rule in (_rule(name, values, factor) for name in self.names):
            shapes, structure = jax.tree.flatten(jax.eval_shape(rule.init, weights))
            arrays = iter(slots[1:])
            own = [slots[0] if _is_count(shape) else next(arrays) for shape in shapes]
            changes, state = rule.update(gradients, jax.tree.unflatten(structure, own), weights)
            results.append([*optax.apply_updates(weights, changes), *_slots(state, slots)])
        return _pick(values, results)


def _rule(name: str, values: Mapping[str, Any], factor: Any) -> optax.GradientTransformation:
    recipe = OPTIMIZERS[name]
    options = {theirs: values[ours] for ours, theirs in recipe.keywords.items() if ours in values}
    rule = recipe.factory(values["lr"] * factor, **options)
    if "weight_decay" in values and "weight_decay" not in options:
        return optax.chain(optax.add_decayed_weights(values["weight_decay"]), rule)
    return rule


def _is_count(leaf: Any) -> bool:
    return leaf.dtype == jnp.int32


def _slots(state: Any, others: Leaves) -> Leaves:
    """Return an optax state as slots. Those that it does not have come from `others`."""
    leaves = jax.tree.leaves(state)
    slots = [next(filter(_is_count, leaves), others[0]), *filterfalse(_is_count, leaves)]
    return slots + others[len(slots) :]


def _pick(values: Mapping[str, Any], options: list[Leaves]) -> Leaves:
    """Return the lane's own option. XLA fuses all of them into the one pass over the weights."""
    if len(options) == 1:
        return options[0]
    which = values["which"].astype(jnp.int32)
    return [
        jax.lax.select_n(which, *(leaf.astype(leaves[0].dtype) for leaf in leaves))
        for leaves in zip(*options, strict=True)
    ]
