"""Population-based training."""

import math
import numbers
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from ...errors import InputError, unknown, whole_number
from ...space import Parameter, Space
from .base import Round, Scheduler, Step

_LARGEST_DEFAULT = 256
_RESAMPLE = 0.25
"""The chance that a mutation draws a Choice afresh."""


@dataclass(frozen=True, kw_only=True)
class PBT(Scheduler):
    """Train a round side by side, and now and then replace its worst trials by varied copies.

    At each interval, each of the worst trials takes the state and config of one of the best. Its
    parameters are then mutated, except where that would change the shapes in the state or the
    duration, or would change no step. The winner's `schedule` lists the configs that trained
    its weights, and `result.refit()` returns those weights.

    Args:
        interval: The duration between two replacements. The default is a tenth of the whole.
        fraction: The share of the trials that is replaced, and the share that they copy from.
        step: How far a mutation moves a number, as a share of its range (on its own scale).
        mutate: The parameters that may be mutated. The default is all of them.
    """

    interval: int | None = None
    fraction: float = 0.25
    step: float = 0.1
    mutate: Sequence[str] | None = None

    mutates: ClassVar[bool] = True

    def __post_init__(self) -> None:
        if self.interval is not None:
            whole_number("interval", self.interval)
        for name, value, most in ("fraction", self.fraction, 0.5), ("step", self.step, 1):
            if not isinstance(value, numbers.Real) or not 0 < value <= most:
                raise InputError(f"{name} must be above 0 and at most {most}, not {value!r}.")
        if self.mutate is not None:
            names = [self.mutate] if isinstance(self.mutate, str) else self.mutate
            object.__setattr__(self, "mutate", tuple(sorted(names)))

    def population(self, budget: int, usual: int) -> int:
        return math.ceil(budget / math.ceil(budget / _LARGEST_DEFAULT))

    def check(self, space: Space) -> None:
        for name in self.mutate or ():
            if name not in space.parameters:
                raise unknown("parameter to mutate:", name, space.parameters)

    def play(self, round: Round) -> None:
        interval = self.interval or max(1, round.horizon() // 10)
        if self.interval and 0 < round.horizon() <= interval:
            warnings.warn(
                f"PBT replaces no trial: its interval, {interval}, is not shorter than the "
                f"duration, {round.horizon()}.",
                stacklevel=2,
            )
        # Unlike Generator, RandomState promises the same draws in every version of NumPy.
        random = np.random.RandomState([round.seed, round.index])
        steps = [Step(number, code) for number, code in round.codes.items()]
        full = {step.number: round.duration(step.code) for step in steps}
        done = 0
        while steps:
            done += interval
            tier = math.ceil((max(full.values()) - done) / interval)
            steps = [
                s._replace(until=done, tier=tier) if done < full[s.number] else s for s in steps
            ]
            losses = round.train(steps)
            codes = {step.number: step.code for step in steps if step.until is not None}
            parents = self._parents(sorted(codes, key=losses.__getitem__), losses, random)
            round.stop(codes.keys() - parents.keys())
            steps = []
            for number, parent in sorted(parents.items()):
                code, full[number] = codes[parent], full[parent]
                if parent != number:
                    code = self._mutated(code, round, random)
                steps.append(Step(number, code, parent=parent, done=done))

    def _parents(
        self, ranked: list[int], losses: dict[int, float], random: np.random.RandomState
    ) -> dict[int, int]:
        """Return the trial that each one carries on from. One that has diverged is replaced too."""
        sound = [number for number in ranked if losses[number] < math.inf]
        count = max(1, int(self.fraction * len(ranked)))
        kept = sound[: max(1, len(ranked) - count)]
        donors, replaced = kept[:count], ranked[len(kept) :] if kept else []
        return {n: n for n in kept} | {n: donors[random.randint(len(donors))] for n in replaced}

    def _mutated(self, code: np.ndarray, round: Round, random: np.random.RandomState) -> np.ndarray:
        space, needed = round.space, (round.duration(code), round.layout(code))
        for axis, (name, parameter) in enumerate(space.parameters.items()):
            moved = self._moved(parameter, code[axis], random)
            fixed = self.mutate is not None and name not in self.mutate
            if fixed or moved == code[axis] or not space.active(code[None])[0, axis]:
                continue
            config = {**space.config(code), name: parameter.value(moved)}
            changed = space.encode(config, random.random_sample(space.dimensions))
            if not space.allowed(changed[None])[0] or round.duration(changed) != needed[0]:
                continue
            # A value that only the first state depends on would be reported, but never used.
            used = round.stepping(changed) != round.stepping(code)
            if used and round.layout(changed) == needed[1]:
                code = changed
        return code

    def _moved(self, parameter: Parameter, code: float, random: np.random.RandomState) -> float:
        draw, sign = random.random_sample(2), random.choice([-1, 1])
        if not parameter.ordered:
            return float(parameter.decode(draw[0])) if draw[1] < _RESAMPLE else code
        position = parameter.positions(np.array(code)) + sign * self.step
        moved = float(parameter.decode(position.clip(0, 1)))
        if moved == code and parameter.size:  # A step too small to leave its cell still counts.
            return min(max(code + sign, 0), parameter.size - 1)
        return moved
