"""Successive halving and Hyperband."""

import math
from dataclasses import dataclass

import numpy as np

from ...errors import InputError, whole_number
from .base import Round, Scheduler, Step

_DEPTH = 27
"""By default the first rung is at least 1/27 of the way, and a round has 27 trials or more."""
_LARGEST_DEFAULT = 243
"""All of a round's states are in memory at its first rung."""


@dataclass(frozen=True, kw_only=True)
class Halving(Scheduler):
    """Stop the weak trials of each round early, and carry on with the others from where they are.

    All trials train to the first rung. The best 1/`factor` go on to the next, which is `factor`
    times as far, and so on to the full duration (successive halving).

    Args:
        factor: By how much the trials are thinned at each rung, and the next rung is further.
        shortest: The first rung, in the task's unit of duration. By default the rungs count down
            from the full duration, as far as 1/27 of it and as the population allows.
        hyperband: Whether to split each round into brackets that start at later and later rungs,
            in Hyperband's proportions. That costs more, and is safer if some configs start slowly.
    """

    factor: int = 3
    shortest: int | None = None
    hyperband: bool = False

    def __post_init__(self) -> None:
        whole_number("factor", self.factor, least=2)
        if self.shortest is not None:
            whole_number("shortest", self.shortest)
        if not isinstance(self.hyperband, bool):
            raise InputError(f"hyperband must be True or False, not {self.hyperband!r}.")

    def population(self, budget: int, usual: int) -> int:
        least = max(_DEPTH, self.factor)
        if usual >= least:
            return min(usual, max(_LARGEST_DEFAULT, least))
        return math.ceil(budget / max(1, budget // least))

    def rungs(self, duration: int, population: int) -> list[int]:
        """Return the durations, short of the full one, at which trials are compared."""
        if self.shortest is not None:
            rungs: list[int] = []
            while (rung := self.shortest * self.factor ** len(rungs)) < duration:
                rungs.append(rung)
            return rungs
        # The duration allows the nearest whole number of rungs, which may then lie a little closer.
        most = min(max(_DEPTH, self.factor), duration * math.sqrt(self.factor), population)
        count = 0
        while self.factor ** (count + 1) <= most:
            count += 1
        ratio = min(self.factor, duration ** (1 / max(count, 1)))
        return sorted({round(duration / ratio**ahead) for ahead in range(count + 1)} - {duration})

    def brackets(self, trials: int, rungs: int) -> list[int]:
        """Return the rung at which each trial starts. The first trials get the safest brackets."""
        if not self.hyperband:
            return [0] * trials
        # Hyperband's bracket with s rungs ahead of it starts with factor**s / (s + 1) configs.
        ahead = np.arange(rungs + 1)
        shares = float(self.factor) ** ahead / (ahead + 1)
        edges = np.round(np.cumsum(shares) / shares.sum() * trials)
        return (rungs - np.searchsorted(edges, np.arange(trials), "right")).tolist()

    def play(self, round: Round) -> None:
        codes, rungs = round.codes, self.rungs(round.horizon(), round.population)
        bracket = dict(zip(codes, self.brackets(len(codes), len(rungs)), strict=True))
        full = {number: round.duration(code) for number, code in codes.items()}
        alive: list[int] = []
        for stage, rung in enumerate([*rungs, None]):
            steps = [Step(n, codes[n], parent=n, done=rungs[stage - 1]) for n in alive]
            steps += [Step(n, codes[n]) for n in codes if bracket[n] == stage]
            # A config whose own duration is no longer than the rung simply finishes.
            steps = [
                step._replace(until=rung, tier=len(rungs) - stage)
                if rung is not None and rung < full[step.number]
                else step
                for step in steps
            ]
            losses = round.train(steps)
            paused = [step.number for step in steps if step.until is not None]
            alive = []
            for start in range(stage + 1):
                rivals = sorted((n for n in paused if bracket[n] == start), key=losses.__getitem__)
                leaders = rivals[: max(1, len(rivals) // self.factor)]
                alive += [number for number in leaders if losses[number] < math.inf]
            round.stop(set(paused) - set(alive))
