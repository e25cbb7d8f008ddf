"""Self-adaptive global-best harmony search."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxhpo.algorithms.base import Algorithm, Rule, assemble, linear, number, pair
from jaxhpo.algorithms.draws import Draws
from jaxhpo.algorithms.memory import Improviser, Memory
from jaxhpo.errors import whole_number
from jaxhpo.space import Space


class Learning(NamedTuple):
    means: Array  # (2,): of hmcr and par.
    total: Array  # (2,): the rates of this period's successful harmonies, summed.
    successes: Array


class SghsState(NamedTuple):
    memory: Memory
    learning: Learning
    rates: Array  # (population, 2): what each slot of the last round drew.


def sghs(
    space: Space,
    *,
    population: int,
    budget: int,
    memory: int | None = None,
    hmcr: float = 0.98,
    par: float = 0.9,
    bandwidth: tuple[float, float] = (0.1, 0.0005),
    period: int = 100,
) -> Algorithm:
    """Self-adaptive global-best harmony search (Pan, Suganthan, Tasgetiren and Liang, 2010).

    A recalled coordinate always moves by bandwidth * U(-1, 1), and then with probability `par`
    becomes the best row's. The bandwidth falls linearly over the first half of the budget. Each
    harmony draws its own `hmcr` and `par`. Every `period` harmonies, their means become the
    averages over the harmonies that entered the memory.
    """
    band = Improviser(space, population, budget, memory)
    means = (number("hmcr", hmcr, 0.9, 1), number("par", par, 0, 1))
    bandwidth, period = pair("bandwidth", bandwidth), whole_number("period", period, most=2**30)

    def init(draws: Draws) -> SghsState:
        learning = Learning(jnp.array(means, float), jnp.zeros(2), jnp.int32(0))
        return SghsState(band.init(draws), learning, jnp.zeros((population, 2)))

    def ask(draws: Draws, state: SghsState) -> tuple[Array, SghsState]:
        centres = jnp.broadcast_to(state.learning.means, (population, 2))
        hmcr = draws.truncated("hmcr rate", centres[:, :1], 0.01, 0.9, 1)
        par = draws.truncated("par rate", centres[:, 1:], 0.05, 0, 1)
        width = linear(bandwidth, 2 * band.progress(state.memory))
        positions = band.adjust(draws, band.recall(draws, state.memory), width)
        best = state.memory.positions[0]
        positions = jnp.where(draws.uniform("par", band.shape) < par, best, positions)
        recalled = draws.uniform("hmcr", band.shape) < hmcr
        positions = band.finish(draws, state.memory, positions, recalled)
        return positions, state._replace(rates=jnp.hstack([hmcr, par]))

    def learn(
        carry: tuple[Array, Learning], slot: tuple[Array, Array, Array]
    ) -> tuple[tuple[Array, Learning], None]:
        (kept, learning), (loss, rates, t) = carry, slot
        success = (loss < kept.max()) & (t > 0)
        total, successes = learning.total + success * rates, learning.successes + success
        over = t % period == 0
        means = jnp.where(over & (successes > 0), total / jnp.maximum(successes, 1), learning.means)
        learning = Learning(means, total * ~over, successes * ~over)
        return (kept.at[kept.argmax()].min(loss), learning), None

    def tell(state: SghsState, positions: Array, losses: Array) -> SghsState:
        t = state.memory.told - band.size + 1 + jnp.arange(population)
        start = (state.memory.losses, state.learning)
        (_, learning), _ = lax.scan(learn, start, (losses, state.rates, t))
        return SghsState(band.keep_best(state.memory, positions, losses), learning, state.rates)

    return assemble("sghs", Rule(init, ask, tell), band.cube, population)
