"""Cuckoo search."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxhpo.algorithms.base import (
    Algorithm,
    Rule,
    assemble,
    generation_size,
    in_rounds,
    number,
    prepare,
    unscored,
)
from jaxhpo.algorithms.draws import Draws
from jaxhpo.algorithms.flights import Flights
from jaxhpo.space import Space


class CuckooState(NamedTuple):
    nests: Array  # (nests, d)
    losses: Array  # (nests,)
    generations: Array


def cuckoo(
    space: Space,
    *,
    population: int,
    budget: int,
    variant: str = "repaired",
    alpha: float | None = None,
    beta: float = 1.5,
    pa: float = 0.25,
) -> Algorithm:
    """Cuckoo search (Yang and Deb, 2009), as in Yang's code.

    Rounds alternate between two moves, and a nest keeps a move that is no worse:

        flight:     x + alpha * Levy(beta) * (x - best) * N
        discovery:  x + U * (X[p] - X[p']), in the coordinates where U' > pa

    With `variant="paper"`, alpha is 0.01: a flight almost never changes an integer, and half of
    the budget goes on such flights. In our "repaired" variant alpha is 1, the step is taken from
    the best nest, and one random coordinate, if discrete, always differs from the nest's own.
    """
    cube = prepare(space, population, budget)
    flights, pa = Flights(cube, variant, alpha, beta), number("pa", pa, 0, 1)
    size = generation_size(population)
    shape = (size, cube.dimensions)

    def init(draws: Draws) -> CuckooState:
        return CuckooState(jnp.zeros(shape), unscored(size), jnp.int32(0))

    def ask(draws: Draws, state: CuckooState) -> tuple[Array, CuckooState]:
        nests = state.nests

        def fly() -> Array:
            return flights.fly(draws, nests, nests[state.losses.argmin()], flights.alpha)

        def discover() -> Array:
            gaps = nests[draws.permutation("p", size)] - nests[draws.permutation("q", size)]
            return nests + draws.uniform("r", ()) * gaps * (draws.uniform("pa", shape) > pa)

        move = jnp.where(state.losses.min() < jnp.inf, state.generations % 2, 2)
        return lax.switch(move, [discover, fly, lambda: cube.start(draws, size)]), state

    def tell(state: CuckooState, positions: Array, losses: Array) -> CuckooState:
        nests = jnp.where((losses <= state.losses)[:, None], positions, state.nests)
        return CuckooState(nests, jnp.minimum(losses, state.losses), state.generations + 1)

    rule = in_rounds(Rule(init, ask, tell), cube, population, size)
    return assemble("cuckoo", rule, cube, population)
