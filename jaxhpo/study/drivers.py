"""`tune`, `evaluate`, `minimize` and `maximize`: the loop, run to its end."""

import contextlib
import sys
import warnings
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from ..algorithms.base import check_space
from ..engine import Task
from ..engine.task import check_task
from ..errors import InputError, JaxhpoError, config_list, whole_number
from ..space import Config, Int, Space
from .description import Description
from .function import FunctionObjective
from .hosts import Hosts
from .interrupts import CTRL_C, Interrupted, at_prompt, exit_code, farewell, interruptible
from .loop import Callback, Loop
from .opening import AlgorithmLike, Configs, Goal, Options, PathLike, check_seed, open_loop
from .result import Result
from .retraining import TaskRetrainer
from .schedulers import Scheduler
from .search import Proposal
from .table import OWN, Table
from .training import Trainer
from .trial import Trial
from .unread import check_read, probes

MAX_REPEATS = 10_000

Evaluate = Callable[[np.ndarray], None]


def tune(
    task: Task,
    space: Space,
    *,
    budget: int | None = None,
    algorithm: AlgorithmLike = "auto",
    population: int | None = None,
    seed: int = 0,
    path: PathLike | None = None,
    initial: Configs | None = None,
    timeout: float | None = None,
    callbacks: Iterable[Callback] | None = None,
    repeats: int = 1,
    scheduler: Scheduler | None = None,
    progress: bool = True,
) -> Result:
    """Search `space` for the config that trains best on `task`.

    Args:
        task: A `Supervised` or a `Task`.
        space: The parameters.
        budget: The total number of trials. Only a grid can do without.
        algorithm: A name, or a factory like those in `hp.algorithms`.
        population: The number of trials in a round. The default follows from the budget.
        seed: Decides all the randomness, in the search and in the training.
        path: A folder that keeps every finished trial. The same call again resumes the study, and
            a larger budget extends it.
        initial: Configs to try first. What one leaves out is drawn at random.
        timeout: Seconds after which this call stops. Unfinished trials stay pending.
        callbacks: Functions `(result, trials)`, called after each round with its trials. One that
            returns True stops the study.
        repeats: The number of seeds that each config trains on. Its score is their mean.
        scheduler: `Halving` or `PBT`.
        progress: Whether to show a progress bar, if stderr is a terminal.

    Raises:
        InputError: For a bad argument, before any training.
        JaxhpoError: If all trials fail, or if the folder is in use, damaged or not writable.
        Interrupted: After Ctrl-C or SIGTERM. At an interactive prompt the result is returned.
    """
    check_task(task)
    check_space(space)
    task.check(list(space.parameters))
    seed, repeats = check_seed(seed), whole_number("repeats", repeats, most=MAX_REPEATS)
    if scheduler is not None:
        if not isinstance(scheduler, Scheduler):
            raise InputError(f"scheduler must be hp.Halving() or hp.PBT(), not {scheduler!r}.")
        scheduler.check(space)

    def start(hosts: Hosts) -> Loop:
        options = Options(budget, algorithm, population, seed, path, initial, timeout, callbacks)
        own = {f"task's {n}": value for n, value in task.settings().items() if n != "direction"}
        goal = Goal(task.direction, task.metric, {"repeats": repeats, **own}, scheduler)
        return open_loop(space, options, goal, hosts)

    def objective(loop: Loop, resources: contextlib.ExitStack) -> Evaluate:
        trainer = Trainer(task, loop, repeats=repeats, scheduler=scheduler)
        resources.callback(trainer.close)
        loop.vet = lambda codes: check_read(
            trainer.engine,
            probes(space, codes, seed),
            list(space.parameters),
            task.owned,
            searched=True,
        )
        scratch = loop.scratch if loop.hosts.index == 0 else None
        loop.result._retrainer = TaskRetrainer(task, seed, repeats, trainer.states, scratch)
        return trainer.evaluate

    return _unless_all_failed(_drive(start, objective, progress))


def evaluate(
    task: Task, configs: Configs, *, seed: int = 0, repeats: int = 1, progress: bool = True
) -> list[Trial]:
    """Train the given configs together, with no search, and return their trials in order.

    A config scores as it would in `tune` with the same `seed` and `repeats`, up to rounding.
    """
    check_task(task)
    given = [Config(config) for config in config_list("configs", configs)]
    names = list(dict.fromkeys(name for config in given for name in config))
    task.check(names)
    seed, repeats = check_seed(seed), whole_number("repeats", repeats, most=MAX_REPEATS)
    if not given:
        return []

    def start(hosts: Hosts) -> Loop:
        # These configs need not form a space, so a trial's code is its config's index.
        space, count = Space(index=Int(0, len(given) - 1)), len(given)
        return Loop(
            Description(space, task.direction, task.metric, "evaluate", count, count, seed),
            _Given(given),
            hosts,
            configs=lambda codes: [given[int(index)] for index in codes[:, 0]],
        )

    def objective(loop: Loop, resources: contextlib.ExitStack) -> Evaluate:
        trainer = Trainer(task, loop, repeats=repeats, scheduler=None)
        resources.callback(trainer.close)
        loop.vet = lambda _: check_read(trainer.engine, given, names, task.owned, searched=False)
        return trainer.evaluate

    result = _drive(start, objective, progress)
    try:
        _unless_all_failed(result)
    except JaxhpoError as error:
        warnings.warn(str(error), stacklevel=2)  # Here the trials are the answer, failed or not.
    return list(result.trials)


def minimize(
    function: Callable[..., Any],
    space: Space,
    *,
    budget: int | None = None,
    algorithm: AlgorithmLike = "auto",
    population: int | None = None,
    seed: int = 0,
    path: PathLike | None = None,
    initial: Configs | None = None,
    timeout: float | None = None,
    callbacks: Iterable[Callback] | None = None,
    progress: bool = True,
) -> Result:
    """Search `space` for the lowest value of a cheap JAX function, `f(config)` or `f(config, key)`.

    Numbers arrive traced, as under `jax.vmap`. Other values arrive as they are, and an inactive
    parameter is absent. The options are those of `tune`.
    """
    options = Options(budget, algorithm, population, seed, path, initial, timeout, callbacks)
    return _search_function(function, space, "minimize", options, progress)


def maximize(
    function: Callable[..., Any],
    space: Space,
    *,
    budget: int | None = None,
    algorithm: AlgorithmLike = "auto",
    population: int | None = None,
    seed: int = 0,
    path: PathLike | None = None,
    initial: Configs | None = None,
    timeout: float | None = None,
    callbacks: Iterable[Callback] | None = None,
    progress: bool = True,
) -> Result:
    """Search `space` for the highest value of a cheap JAX function. See `minimize`."""
    options = Options(budget, algorithm, population, seed, path, initial, timeout, callbacks)
    return _search_function(function, space, "maximize", options, progress)


def _search_function(
    function: Callable[..., Any], space: Space, direction: str, options: Options, progress: bool
) -> Result:
    check_space(space)
    scorer = FunctionObjective(function, space)

    def start(hosts: Hosts) -> Loop:
        return open_loop(space, options, Goal(direction, settings={"function": function}), hosts)

    def objective(loop: Loop, _: contextlib.ExitStack) -> Evaluate:
        loop.vet = lambda codes: scorer.compile(loop, codes)
        return lambda numbers: scorer.evaluate(loop, numbers)

    return _unless_all_failed(_drive(start, objective, progress))


def _drive(
    start: Callable[[Hosts], Loop],
    objective: Callable[[Loop, contextlib.ExitStack], Evaluate],
    progress: bool,
) -> Result:
    """Run a loop to its end on all hosts, and turn an interrupt into a message."""
    result, hosts = None, Hosts()
    try:
        # The hosts leave first: until then their thread may still be recording.
        with interruptible(), contextlib.ExitStack() as resources, hosts:
            loop = start(hosts)
            resources.callback(loop.close)
            result = loop.result
            loop.run(objective(loop, resources), progress=progress)
    except KeyboardInterrupt as interrupt:
        if hosts.index == 0:
            print(farewell(result), file=sys.stderr)
        code = exit_code(interrupt)
        if not at_prompt() or code != CTRL_C:
            raise Interrupted(code, result) from None
        if result is None:
            raise KeyboardInterrupt from None
    return result


def _unless_all_failed(result: Result) -> Result:
    counts = result.counts
    if counts["failed"] and counts["failed"] == len(result.trials):
        result.best  # noqa: B018  It raises, with the reasons.
    return result


class _Given:
    """The source of `evaluate`: one round, in which equal configs train once."""

    def __init__(self, configs: list[Config]) -> None:
        self._configs = configs

    def propose(self, table: Table, cursor: None) -> Proposal | None:
        if len(table):
            return None
        first: dict[Config, int] = {}
        numbers = np.arange(len(self._configs))
        sources = np.array([first.setdefault(c, n) for n, c in enumerate(self._configs)])
        return Proposal(numbers[:, None].astype(float), np.where(sources == numbers, OWN, sources))

    def save(self, cursor: None) -> bytes:
        return b""

    def restore(self, saved: bytes, table: Table) -> None:
        return None
