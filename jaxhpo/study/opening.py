"""From a driver's arguments to a loop, new or resumed."""

import contextlib
import math
import numbers
import os
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from ..algorithms import Algorithm, resolve
from ..algorithms.registry import named
from ..engine.task import check_direction
from ..errors import InputError, config_list, whole_number
from ..space import Space
from .description import Description, definitions
from .function import takes
from .hosts import Hosts
from .identity import Identity
from .loop import Callback, Folder, Loop
from .result import folder_of
from .schedulers import Scheduler
from .search import Search, encode_initial
from .storage import Writer

AlgorithmLike = str | Callable[..., Algorithm]
PathLike = str | os.PathLike[str]
Configs = Iterable[Mapping[str, Any]]

MAX_BUDGET = 10**18


def check_seed(seed: int) -> int:
    """Return `seed`, or raise if a JAX key cannot hold all of it."""
    return whole_number("seed", seed, least=0, most=2**32 - 1)


class Options(NamedTuple):
    """The arguments that all drivers share. See `tune`."""

    budget: int | None
    algorithm: AlgorithmLike
    population: int | None
    seed: int
    path: PathLike | None
    initial: Configs | None
    timeout: float | None
    callbacks: Iterable[Callback] | None


class Goal(NamedTuple):
    """What a study is after. `settings` holds, by name, all that decides a config's score."""

    direction: str
    metric: str = "score"
    settings: Mapping[str, object] = {}
    scheduler: Scheduler | None = None


def open_loop(space: Space, options: Options, goal: Goal, hosts: Hosts) -> Loop:
    """Check the arguments, against a stored study too, and return the loop. It stores nothing."""
    budget, algorithm, population, seed, path, initial, timeout, callbacks = options
    direction, metric, _, scheduler = goal
    deadline, callbacks = _deadline(timeout), _callbacks(callbacks)
    direction, seed = check_direction(direction), check_seed(seed)
    rule, budget = resolve(algorithm, space, budget=budget, population=population)
    whole_number("budget", budget, most=MAX_BUDGET)
    initial = config_list("initial", () if initial is None else initial)
    if len(initial) > budget:
        raise InputError(f"initial has {len(initial):,} configs, but the budget is {budget:,}.")
    codes = encode_initial(space, initial, seed)
    place = None if path is None else folder_of(path)

    with contextlib.ExitStack() as on_failure:
        writer = stored = None
        if place is not None and hosts.index == 0:
            writer = Writer(place)
            on_failure.callback(writer.close)
            stored = writer.read()
        if population is None:
            # The default follows the budget, so an extended study must keep the one that it had.
            usual = scheduler.population(budget, rule.population) if scheduler else rule.population
            population = hosts.lead(lambda: stored.description.population if stored else usual)
            if population != rule.population:
                rule, _ = resolve(algorithm, space, budget=budget, population=population)

        folder = None
        if place is not None or hosts.count > 1:
            settings = {"direction": direction, "algorithm": named(algorithm), "seed": seed}
            settings |= {"population": rule.population, "initial": [dict(c) for c in initial]}
            identity = _identity(space, {**settings, "scheduler": scheduler, **goal.settings})
            leader = Identity.parse(hosts.lead(identity.text))
            identity.require(leader, "This host's study differs from host 0's", "")
            if stored is not None:
                identity = identity.require(
                    Identity.parse(stored.entries["identity"]),
                    f"The study in {place} was made with other settings, and is left as it is",
                    "Undo the change to resume it, or give another path to start a new study.",
                )
            folder = None if place is None else Folder(place, writer, stored, identity)

        name = None if scheduler is None else repr(scheduler)
        loop = Loop(
            Description(space, direction, metric, rule.name, budget, rule.population, seed, name),
            Search(
                space,
                rule,
                budget=budget,
                seed=seed,
                initial=codes,
                staged=scheduler is not None and not scheduler.mutates,
                mutable=scheduler is not None and scheduler.mutates,
            ),
            hosts,
            folder=folder,
            deadline=deadline,
            callbacks=callbacks,
        )
        on_failure.pop_all()
    return loop


def _identity(space: Space, settings: Mapping[str, object]) -> Identity:
    parameters = {f"space parameter {name!r}": entry for name, entry in definitions(space).items()}
    shown = dict(zip(parameters, map(repr, space.parameters.values()), strict=True))
    whole = {"space": list(space.parameters), "space constraints": list(space.constraints)}
    return Identity.of({**whole, **parameters, **settings}, shown)


def _deadline(timeout: float | None) -> float | None:
    if timeout is None or timeout == math.inf:
        return None
    if isinstance(timeout, bool) or not isinstance(timeout, numbers.Real) or not timeout >= 0:
        raise InputError(f"timeout must be a number of seconds, not {timeout!r}.")
    return time.monotonic() + timeout


def _callbacks(callbacks: Iterable[Callback] | None) -> list[Callback]:
    callbacks = () if callbacks is None else callbacks
    if isinstance(callbacks, Iterable) and all(map(callable, listed := list(callbacks))):
        for callback in listed:
            if not takes(callback, 2):
                raise InputError(f"A callback takes (result, trials), but {callback!r} does not.")
        return listed
    raise InputError(f"callbacks must be a list of functions (result, trials), not {callbacks!r}.")
