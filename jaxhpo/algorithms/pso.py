"""Particle swarm optimisation."""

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
from jaxhpo.space import Space


class PsoState(NamedTuple):
    positions: Array  # (particles, d)
    velocities: Array  # (particles, d)
    bests: Array  # (particles, d): each particle's own best position.
    losses: Array  # (particles,): at those bests.


def pso(
    space: Space,
    *,
    population: int,
    budget: int,
    inertia: float = 0.7298,
    cognitive: float = 1.49618,
    social: float = 1.49618,
    speed: float = 0.5,
) -> Algorithm:
    """Particle swarm optimisation (Kennedy and Eberhart, 1995).

        v = inertia * v + cognitive * U * (own best - x) + social * U' * (swarm's best - x)

    U and U' are drawn for each coordinate. The velocity starts at zero and stays within ±`speed`.
    """
    cube = prepare(space, population, budget)
    inertia, speed = number("inertia", inertia), number("speed", speed)
    cognitive, social = number("cognitive", cognitive), number("social", social)
    size = generation_size(population)
    shape = (size, cube.dimensions)

    def init(draws: Draws) -> PsoState:
        return PsoState(jnp.zeros(shape), jnp.zeros(shape), jnp.zeros(shape), unscored(size))

    def ask(draws: Draws, state: PsoState) -> tuple[Array, PsoState]:
        leads = state.losses.argmin()

        def fly() -> tuple[Array, Array]:
            own = draws.uniform("cognitive", shape) * (state.bests - state.positions)
            swarm = draws.uniform("social", shape) * (state.bests[leads] - state.positions)
            velocities = inertia * state.velocities + cognitive * own + social * swarm
            velocities = velocities.clip(-speed, speed)
            return state.positions + velocities, velocities

        # A branch is much faster than a `where` here, which XLA computes once for each use.
        positions, velocities = lax.cond(
            state.losses[leads] < jnp.inf, fly, lambda: (cube.start(draws, size), state.velocities)
        )
        return positions, state._replace(velocities=velocities)

    def tell(state: PsoState, positions: Array, losses: Array) -> PsoState:
        bests = jnp.where((losses <= state.losses)[:, None], positions, state.bests)
        return PsoState(positions, state.velocities, bests, jnp.minimum(losses, state.losses))

    rule = in_rounds(Rule(init, ask, tell), cube, population, size)
    return assemble("pso", rule, cube, population)
