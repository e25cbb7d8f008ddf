"""The default algorithm."""

from jaxhpo.algorithms.base import Algorithm
from jaxhpo.algorithms.ga import ga
from jaxhpo.space import Space


def auto(space: Space, *, population: int, budget: int) -> Algorithm:
    """Choose an algorithm."""
    return ga(space, population=population, budget=budget)._replace(name="auto (ga)", distinct=True)
