"""The whale optimisation algorithm."""

import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxhpo.algorithms.base import (
    Algorithm,
    Best,
    Rule,
    assemble,
    generation_size,
    in_rounds,
    number,
    one_of,
    prepare,
    unscored,
)
from jaxhpo.algorithms.cube import Cube
from jaxhpo.algorithms.draws import Draws
from jaxhpo.space import Float, Int, Space


class WhaleState(NamedTuple):
    whales: Array  # (whales, d)
    losses: Array  # (whales,)
    best: Best
    generations: Array


def whale(
    space: Space,
    *,
    population: int,
    budget: int,
    variant: str = "repaired",
    b: float | None = None,
    margin: float = 0.03,
) -> Algorithm:
    """The whale optimisation algorithm (Mirjalili and Lewis, 2016).

    With a = 2 (1 - t / T), A = a * U(-1, 1) and C = 2 U, half of the whales spiral round the
    leader x*. The others encircle a target: x* if |A| < 1, or else a random whale.

        spiral:    x* + |x* - x| * exp(b l) * cos(2 pi l)
        encircle:  target - A * |C * target - x|

    The product C * target pulls the search towards coordinate zero. The variants are:

    - "repaired", ours, run on [-1, 1]: the distance is C * (|target - x| + margin * (1 - t / T)),
      which no shift of the space changes. The margin keeps the pod from collapsing early. A, C
      and l are drawn for each coordinate.
    - "mirjalili", the authors' code, run on [-1, 1]: one A, C and l for each whale.
    - "paper", the code of "The Whale Optimization Algorithm Approach for Deep Neural Networks"
      (2021): Euclidean distances in raw coordinates (a discrete parameter counts 1, 2, ... and is
      rounded), b = 0.5 in place of 1, and the best of the generation leads and stays in place.
    """
    cube = prepare(space, population, budget)
    one_of("variant", variant, "repaired", "mirjalili", "paper")
    spiral = number("b", (0.5 if variant == "paper" else 1.0) if b is None else b, 0, 10)
    margin = number("margin", margin)
    size = generation_size(population)
    shape = (size, cube.dimensions)
    generations = float(math.ceil(budget / size))
    raw = _RawCoordinates(space, cube) if variant == "paper" else None

    def init(draws: Draws) -> WhaleState:
        return WhaleState(jnp.zeros(shape), unscored(size), Best.nothing(cube), jnp.int32(0))

    def move(draws: Draws, pod: Array, leader: Array, progress: Array) -> Array:
        each = (size, 1) if variant == "mirjalili" else shape
        reach = 2 * (1 - progress) * draws.signed("A", each)
        scale = 2 * draws.uniform("C", each)
        if variant == "paper":
            turn = draws.signed("l", each)
            stranger = pod[draws.below("stranger", (size,), size)]
        else:
            turn = 1 - (2 + progress) * draws.uniform("l", each)
            stranger = jnp.take_along_axis(pod, draws.below("stranger", shape, size), axis=0)
        length = _norm if variant == "paper" else jnp.abs
        target = jnp.where(length(reach) < 1, leader, stranger)
        if variant == "repaired":
            distance = scale * (abs(target - pod) + margin * (1 - progress))
        else:
            distance = length(scale * target - pod)
        spiralled = leader + length(leader - pod) * jnp.exp(spiral * turn) * jnp.cos(
            math.tau * turn
        )
        return jnp.where(draws.uniform("p", (size, 1)) < 0.5, target - reach * distance, spiralled)

    def ask(draws: Draws, state: WhaleState) -> tuple[Array, WhaleState]:
        progress = ((state.generations - 1) / generations).clip(0, 1)
        if raw:
            pod, leads = raw.of(state.whales), state.losses.argmin()
            positions = raw.positions(
                move(draws, pod, pod[leads], progress).at[leads].set(pod[leads])
            )
        else:
            moved = move(draws, 2 * state.whales - 1, 2 * state.best.position - 1, progress)
            positions = (moved + 1) / 2
        return jnp.where(state.best.found, positions, cube.start(draws, size)), state

    def tell(state: WhaleState, positions: Array, losses: Array) -> WhaleState:
        return WhaleState(
            positions, losses, state.best.update(positions, losses), state.generations + 1
        )

    rule = in_rounds(Rule(init, ask, tell), cube, population, size)
    return assemble("whale", rule, cube, population)


def _norm(vectors: Array) -> Array:
    return jnp.linalg.norm(vectors, axis=1, keepdims=True)


class _RawCoordinates:
    """A discrete axis counts its values from 1. A continuous one spans its own bounds."""

    def __init__(self, space: Space, cube: Cube) -> None:
        self._cube = cube
        # Squared distances must fit a float32.
        bounds = [
            (p.low, p.high) if isinstance(p, Float | Int) and max(-p.low, p.high) < 1e15 else (0, 1)
            for p in space.parameters.values()
        ]
        self._low, high = np.array(bounds, float).T
        self._span = np.maximum(high - self._low, 1e-30)

    def of(self, positions: Array) -> Array:
        scaled = self._low + positions * self._span
        return jnp.where(self._cube.discrete, self._cube.index(positions) + 1, scaled)

    def positions(self, raw: Array) -> Array:
        scaled = (raw - self._low) / self._span
        return jnp.where(self._cube.discrete, self._cube.centre(jnp.round(raw) - 1), scaled)
