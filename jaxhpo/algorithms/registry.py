"""From what a user passes as `algorithm=` to a rule that is ready to run."""

import functools
import math
from collections.abc import Callable

from jaxhpo.algorithms.auto import auto
from jaxhpo.algorithms.base import Algorithm, check_space, prepare
from jaxhpo.algorithms.cmaes import cmaes
from jaxhpo.algorithms.cuckoo import cuckoo
from jaxhpo.algorithms.de import de
from jaxhpo.algorithms.ga import ga
from jaxhpo.algorithms.gp import gp
from jaxhpo.algorithms.grid import grid, grid_size
from jaxhpo.algorithms.harmony import ghs, harmony, ihs
from jaxhpo.algorithms.improved_cuckoo import improved_cuckoo
from jaxhpo.algorithms.lachs import lachs
from jaxhpo.algorithms.pso import pso
from jaxhpo.algorithms.random import random
from jaxhpo.algorithms.sghs import sghs
from jaxhpo.algorithms.tpe import tpe
from jaxhpo.algorithms.whale import whale
from jaxhpo.errors import InputError, unknown, whole_number
from jaxhpo.space import Space

Factory = Callable[..., Algorithm]

FACTORIES: dict[str, Factory] = {
    "auto": auto,
    "harmony": harmony,
    "ihs": ihs,
    "ghs": ghs,
    "sghs": sghs,
    "lachs": lachs,
    "cuckoo": cuckoo,
    "improved_cuckoo": improved_cuckoo,
    "whale": whale,
    "random": random,
    "grid": grid,
    "ga": ga,
    "pso": pso,
    "de": de,
    "cmaes": cmaes,
    "tpe": tpe,
    "gp": gp,
}

_OPTIMIZERS = ("sgd", "rmsprop", "adam", "adamw", "adamax", "adagrad", "adadelta")
_LARGEST_DEFAULT = 1024


def resolve(
    algorithm: str | Factory,
    space: Space,
    *,
    budget: int | None = None,
    population: int | None = None,
) -> tuple[Algorithm, int]:
    """Return the rule that `algorithm` names or makes, and the budget, which a grid can omit."""
    factory = _factory(algorithm)
    plain = factory.func if isinstance(factory, functools.partial) else factory
    check_space(space)
    if budget is None and plain is not grid:
        raise InputError("budget is missing: give the total number of trials, as in budget=100.")
    budget = grid_size(space) if budget is None else whole_number("budget", budget)
    if population is None:
        trials = min(budget, space.size or budget)
        # Without feedback to wait for, the engine does best with all the candidates at once.
        blind = plain in (random, grid)
        population = min(trials, _LARGEST_DEFAULT) if blind else default_population(budget)
    population = whole_number("population", population)
    prepare(space, population, budget)
    if isinstance(algorithm, str):
        return _built(factory, space, population, budget), budget
    rule = factory(space, population=population, budget=budget)
    if not isinstance(rule, Algorithm):
        raise InputError(f"The algorithm factory must return an Algorithm, not {rule!r}.")
    return rule._replace(population=population), budget


def named(algorithm: object) -> object:
    """Return the name of a factory from `FACTORIES`, and anything else as it is."""
    return next((name for name, factory in FACTORIES.items() if factory is algorithm), algorithm)


def default_population(budget: int) -> int:
    """Return about the root of `budget`, so that there are as many rounds as lanes.

    A nearby divisor of the budget is preferred, since it leaves no part-filled last round.
    """
    target = min(1.2 * math.sqrt(budget), _LARGEST_DEFAULT)
    nearby = range(math.ceil(target / 1.4), min(int(target * 1.4), _LARGEST_DEFAULT) + 1)
    divisors = [size for size in nearby if budget % size == 0]
    return min(divisors or [round(target)], key=lambda size: abs(math.log(size / target)))


def _factory(algorithm: str | Factory) -> Factory:
    if callable(algorithm):
        return algorithm
    if not isinstance(algorithm, str):
        raise InputError(
            "algorithm must be a name or a factory, such as 'whale' or "
            f"functools.partial(hp.algorithms.whale, b=0.5), not a {type(algorithm).__name__}."
        )
    if algorithm.lower() in _OPTIMIZERS:
        raise InputError(
            f"{algorithm!r} is an optimizer, which trains a network: give it to the task as "
            f"optimizer={algorithm.lower()!r}. An algorithm searches: {', '.join(FACTORIES)}."
        )
    if algorithm not in FACTORIES:
        raise unknown("algorithm", algorithm, FACTORIES)
    return FACTORIES[algorithm]


@functools.lru_cache(maxsize=16)
def _built(factory: Factory, space: Space, population: int, budget: int) -> Algorithm:
    """Rules are pure, so a study with another seed can reuse one, with its compiled programs."""
    return factory(space, population=population, budget=budget)
