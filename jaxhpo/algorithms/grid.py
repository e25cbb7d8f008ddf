"""Grid search."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxhpo.algorithms.base import Algorithm, Rule, assemble, check_space, prepare
from jaxhpo.algorithms.cube import MAX_CELLS, Cube
from jaxhpo.algorithms.draws import Draws
from jaxhpo.errors import InputError
from jaxhpo.space import Space

MAX_GRID = 10**18


class GridState(NamedTuple):
    rounds: Array
    shuffled: Array  # In the state, so that a larger budget keeps the order.
    salts: Array  # (4,) uint32: they fix the shuffled order.


def grid(space: Space, *, population: int, budget: int | None = None) -> Algorithm:
    """Every distinct config once, and then again from the start.

    If the budget covers the grid, it goes in order, with the last parameter changing fastest.
    If not, it goes in a random order, so that the part visited is a fair sample. Points are
    computed from their numbers, so the grid is never built.
    """
    size = grid_size(space)
    budget = size if budget is None else budget
    cube = prepare(space, population, budget)

    def points(rounds: Array, shuffled: Array, salts: Array) -> np.ndarray:
        ranks = (int(rounds) * population % size + np.arange(population)) % size
        if shuffled:
            ranks = _shuffle(ranks, size, np.asarray(salts))
        return space.positions(space.numbered(ranks)).astype(np.float32)

    def init(draws: Draws) -> GridState:
        return GridState(jnp.int32(0), jnp.bool(budget < size), draws.bits("salts", (4,)))

    def ask(draws: Draws, state: GridState) -> tuple[Array, GridState]:
        # The numbers outgrow JAX's 32-bit integers, so the host turns them into points.
        shape = jax.ShapeDtypeStruct((population, cube.dimensions), np.float32)
        positions = jax.pure_callback(points, shape, *state, vmap_method="sequential")
        return positions.astype(float), state

    def tell(state: GridState, positions: Array, losses: Array) -> GridState:
        return state._replace(rounds=state.rounds + 1)

    rule = Rule(init, ask, tell)
    return assemble("grid", rule, cube, population, distinct=True)._replace(points=size)


def grid_size(space: Space) -> int:
    """Return the number of points on the grid of `space`, or raise if it has no usable grid."""
    check_space(space)
    for (name, parameter), cells in zip(
        space.parameters.items(), Cube(space).discrete, strict=True
    ):
        if parameter.size is None:
            raise InputError(
                f"A grid needs discrete parameters, but {name!r} is continuous. Give it a step, "
                "or list its values in an Ordinal."
            )
        if not cells:
            raise InputError(
                f"{name!r} has too many values for a grid: the limit is {MAX_CELLS:,}, and about "
                "a twelfth of that on a log scale. Give it a larger step."
            )
    if space.size is None or space.size > MAX_GRID:
        raise InputError("The grid has more than the limit of 1e18 points. Use 'random' instead.")
    return space.size


def _shuffle(ranks: np.ndarray, size: int, salts: np.ndarray) -> np.ndarray:
    """Map the numbers below `size` onto themselves, one to one, with a Feistel network."""
    half = max(2, ((size - 1).bit_length() + 1) // 2)
    values = ranks.astype(np.uint64)
    todo = np.arange(len(values))
    while todo.size:  # The network covers a power of four: a result past `size` goes round again.
        left, right = np.divmod(values[todo], 2**half)
        for salt in salts:
            scrambled = (right + salt) * np.uint64(0x9E3779B97F4A7C15)
            scrambled = (scrambled ^ (scrambled >> 32)) * np.uint64(0x9E3779B97F4A7C15)
            left, right = right, (left + (scrambled >> (64 - half))) % 2**half
        values[todo] = left * 2**half + right
        todo = todo[values[todo] >= size]
    return values.astype(np.int64)
