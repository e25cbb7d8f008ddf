"""`plan`: what would share a program, and why the rest would not."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from .. import fusion
from ..errors import config_list, whole_number
from .backend import local_backend
from .buckets import size_vector, step_cost
from .engine import Engine
from .jobs import Job
from .planner import Pack, Shape
from .reading import token
from .runs import Run
from .task import Config, Task, check_task


@dataclass(frozen=True)
class PlannedProgram:
    """One compiled training program.

    Attributes:
        configs: The positions of the configs that it trains.
        runs: The trainings that it does. Folds and seeds add runs, and durations share them.
        lanes: How many runs it trains at once.
        padding: The estimated share of its work that goes to padding and idle lanes.
        apart: Why it is not one with an earlier program, or None for the first.
    """

    configs: tuple[int, ...]
    runs: int
    lanes: int
    padding: float
    apart: str | None


@dataclass(frozen=True)
class Plan:
    """The programs for some configs. Print it for a table.

    Attributes:
        padding: The estimated share of all work that goes to padding and idle lanes.
        flops: The arithmetic in the products and convolutions of all steps, without padding.
        failures: By position, the configs that cannot be traced, with the reason.
    """

    programs: tuple[PlannedProgram, ...]
    padding: float
    flops: float
    failures: Mapping[int, str]

    def __repr__(self) -> str:
        lines = ["program  configs  runs  lanes  padding  kept apart by"]
        lines += [
            f"{number:7}  {len(p.configs):7}  {p.runs:4}  {p.lanes:5}  {p.padding:7.0%}  "
            f"{p.apart or ''}".rstrip()
            for number, p in enumerate(self.programs)
        ]
        lines.append(f"Programs: {len(self.programs)}. Padding: {self.padding:.0%} of the work.")
        lines += [f"Config {index} fails. {reason}" for index, reason in self.failures.items()]
        return "\n".join(lines)


def plan(task: Task, configs: Iterable[Config], *, repeats: int = 1) -> Plan:
    """Trace the configs and plan their programs as `evaluate` would, without compiling any."""
    check_task(task)
    configs = config_list("configs", configs)
    task.check({name for config in configs for name in config})
    seeds = range(whole_number("repeats", repeats))
    with Engine(task) as engine:
        waves = engine.rehearse([Job(config, seeds) for config in configs])
    by_shape: dict[Shape, list[Pack]] = {}
    for pack in (pack for wave in waves for pack in wave.packs):
        by_shape.setdefault(pack.shape, []).append(pack)
    groups = list(by_shape.values())
    work = [_work(packs) for packs in groups]
    programs = tuple(
        PlannedProgram(
            _members(packs),
            sum(len(pack.runs) for pack in packs),
            packs[0].shape.lanes,
            _wasted([work[number]]),
            _why_apart(task, packs, groups[:number], configs),
        )
        for number, packs in enumerate(groups)
    )
    failures = {f.index: f.error or "" for wave in waves for f in wave.failures}
    runs = [run for packs in groups for pack in packs for run in pack.runs]
    flops = sum(_true_cost(run).flops for run in runs)
    return Plan(programs, _wasted(work), float(flops), dict(sorted(failures.items())))


def _members(packs: Sequence[Pack]) -> tuple[int, ...]:
    return tuple(sorted({index for pack in packs for index in pack.jobs}))


def _true_cost(run: Run) -> fusion.Cost:
    """Return the cost of all of a run's steps, without padding."""
    cost = step_cost(run.candidate, size_vector(run.candidate))
    return fusion.Cost(*(run.steps * run.candidate.passes * part for part in cost))


def _work(packs: Sequence[Pack]) -> tuple[float, float]:
    """Return the estimated seconds of the runs at their true sizes, and as packed."""
    seconds = local_backend().lane_seconds
    useful = sum(seconds(_true_cost(run)) for pack in packs for run in pack.runs)
    bucket, lanes, *_ = packs[0].shape
    return useful, sum(pack.runs[0].work for pack in packs) * lanes * bucket.lane_seconds


def _wasted(work: Sequence[tuple[float, float]]) -> float:
    spent = sum(spent for _, spent in work)
    return max(0.0, float(1 - sum(useful for useful, _ in work) / spent)) if spent else 0.0


def _why_apart(
    task: Task, packs: Sequence[Pack], earlier: Sequence[Sequence[Pack]], configs: Sequence[Config]
) -> str | None:
    """Compare a program with the most similar earlier one."""
    if not earlier:
        return None
    ours = packs[0].runs[0].candidate

    def distance(number: int) -> tuple[bool, bool]:
        theirs = earlier[number][0].runs[0].candidate
        return theirs.structure != ours.structure, theirs.loop != ours.loop

    number = min(range(len(earlier)), key=distance)
    theirs = earlier[number][0].runs[0].candidate
    if theirs.loop != ours.loop:
        cause = ours.loop.difference(theirs.loop)
    elif theirs.structure != ours.structure:
        pairs = zip(ours.pieces.values(), theirs.pieces.values(), strict=True)
        cause = next(fusion.difference(a, b) for a, b in pairs if a.key != b.key)
    else:
        cause = "padding that would cost more than compiling"
    sides = [[configs[i] for i in _members(side)] for side in (packs, earlier[number])]
    aspect = "sizes" if theirs.structure == ours.structure else "structure"
    names = [n for n in _separating(*sides) if _decides(task, sides[0][0], sides[1][0], n, aspect)]
    return f"{', '.join(names) + ': ' if names else ''}{cause} (from program {number})"


def _decides(task: Task, ours: Config, theirs: Config, name: str, aspect: str) -> bool:
    """Return whether their value of one parameter changes our candidate's sizes or structure."""
    if name not in ours or name not in theirs:
        return False
    try:
        a, b = (task.candidate(config, 0) for config in (ours, {**ours, name: theirs[name]}))
    except Exception:  # The value does not go with our others, so it matters.
        return True
    resized = not np.array_equal(size_vector(a), size_vector(b))
    return resized if aspect == "sizes" else a.structure != b.structure


def _separating(ours: Sequence[Config], theirs: Sequence[Config]) -> list[str]:
    """Return the parameters whose values alone tell the two sets of configs apart."""
    names = []
    for name in dict.fromkeys(name for config in (*ours, *theirs) for name in config):
        a, b = ([config.get(name) for config in side] for side in (ours, theirs))
        if all(type(value) in (int, float) for value in a + b):
            apart = max(a) < min(b) or max(b) < min(a)  # type: ignore[type-var, operator]
        else:
            apart = not set(map(token, a)) & set(map(token, b))
        if apart:
            names.append(name)
    return names
