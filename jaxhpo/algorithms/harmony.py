"""Harmony search (Geem, Kim and Loganathan, 2001), and its improved and global-best forms.

Each coordinate of a new harmony is built on its own. With probability `hmcr` it comes from a
random row of the memory, and then with probability `par` its pitch is adjusted. Otherwise it is
drawn uniformly. A harmony replaces the worst row if it is strictly better.

`memory` is the number of rows: by default the population, within 5 to 1,024. A bandwidth is a
fraction of the range. A pair is a schedule from its first value to its second over the budget.
"""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array

from jaxhpo.algorithms.base import Algorithm, Rule, assemble, geometric, linear, number, pair
from jaxhpo.algorithms.draws import Draws
from jaxhpo.algorithms.memory import Improviser, Memory
from jaxhpo.space import Space


def harmony(
    space: Space,
    *,
    population: int,
    budget: int,
    memory: int | None = None,
    hmcr: float = 0.9,
    par: float = 0.3,
    bandwidth: float = 0.01,
) -> Algorithm:
    """Harmony search. The adjustment is v += bandwidth * U(-1, 1).

    A discrete coordinate moves by at least one value, which is our addition.
    """
    band = Improviser(space, population, budget, memory)
    par, bandwidth = number("par", par, 0, 1), number("bandwidth", bandwidth)

    def adjust(draws: Draws, state: Memory, recalled: Array) -> Array:
        return band.adjust(draws, recalled, bandwidth)

    return _search("harmony", band, hmcr, (par, par), adjust)


def ihs(
    space: Space,
    *,
    population: int,
    budget: int,
    memory: int | None = None,
    hmcr: float = 0.9,
    par: tuple[float, float] = (0.01, 0.99),
    bandwidth: tuple[float, float] = (0.05, 1e-4),
) -> Algorithm:
    """Improved harmony search (Mahdavi, Fesanghary and Damangir, 2007).

    As `harmony`, but `par` changes linearly and `bandwidth` geometrically.
    """
    band = Improviser(space, population, budget, memory)
    bandwidth = pair("bandwidth", bandwidth, 1e-30)

    def adjust(draws: Draws, state: Memory, recalled: Array) -> Array:
        return band.adjust(draws, recalled, geometric(bandwidth, band.progress(state)))

    return _search("ihs", band, hmcr, pair("par", par, 0, 1), adjust)


def ghs(
    space: Space,
    *,
    population: int,
    budget: int,
    memory: int | None = None,
    hmcr: float = 0.9,
    par: tuple[float, float] = (0.01, 0.99),
) -> Algorithm:
    """Global-best harmony search (Omran and Mahdavi, 2008).

    The adjustment is v = best[k] for a random coordinate k, which we take in the unit cube. It
    favours optima that lie at the same fraction of every range.
    """
    band = Improviser(space, population, budget, memory)

    def adjust(draws: Draws, state: Memory, recalled: Array) -> Array:
        return state.positions[0][draws.below("coordinate", band.shape, space.dimensions)]

    return _search("ghs", band, hmcr, pair("par", par, 0, 1), adjust)


def _search(
    name: str,
    band: Improviser,
    hmcr: float,
    par: tuple[float, float],
    adjust: Callable[[Draws, Memory, Array], Array],
) -> Algorithm:
    hmcr = number("hmcr", hmcr, 0, 1)

    def ask(draws: Draws, state: Memory) -> tuple[Array, Memory]:
        recalled = band.recall(draws, state)
        adjusted = draws.uniform("par", band.shape) < linear(par, band.progress(state))
        positions = jnp.where(adjusted, adjust(draws, state, recalled), recalled)
        return band.finish(draws, state, positions, draws.uniform("hmcr", band.shape) < hmcr), state

    return assemble(name, Rule(band.init, ask, band.keep_best), band.cube, band.population)
