"""The record that every factory returns, and the checks that they share."""

import math
import numbers
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxhpo.algorithms.cube import Cube
from jaxhpo.algorithms.draws import Draws
from jaxhpo.errors import InputError, unknown, whole_number
from jaxhpo.space import Space

MAX_POPULATION = 1_000_000
MAX_ROUND_ELEMENTS = 100_000_000
"""The limit on population times dimensions."""


class Algorithm(NamedTuple):
    """Three pure functions that minimise over the unit cube, and some facts about them."""

    init: Callable[[Array], Any]
    """key -> state, a pytree of plain arrays whose shapes do not depend on the budget."""

    ask: Callable[[Array, Any], tuple[Array, Any]]
    """key, state -> positions (population, dimensions), state."""

    tell: Callable[[Any, Any, Any], Any]
    """state, positions, losses (population,) -> state. A loss that is not finite is a failure."""

    name: str = "custom"
    population: int = 0
    distinct: bool = False
    """Whether a study must never repeat a config."""

    points: int | None = None
    """If the rule asks for a fixed list of positions, as a grid does, the length of that list."""


class Rule(NamedTuple):
    """An algorithm's own logic: `assemble` adds what all of them share."""

    init: Callable[[Draws], Any]
    ask: Callable[[Draws, Any], tuple[Array, Any]]
    tell: Callable[[Any, Array, Array], Any]


def prepare(space: Space, population: int, budget: int) -> Cube:
    """Check the arguments that every factory takes, and return the space's geometry."""
    check_space(space)
    whole_number("population", population, most=MAX_POPULATION)
    whole_number("population * dimensions", population * space.dimensions, most=MAX_ROUND_ELEMENTS)
    whole_number("budget", budget)
    return Cube(space)


def check_space(space: object) -> None:
    if not isinstance(space, Space):
        raise InputError(f"Expected a Space, as in Space(lr=Float(0, 1)), not {space!r}.")


def assemble(
    name: str, rule: Rule, cube: Cube, population: int, *, distinct: bool = False
) -> Algorithm:
    """Return `rule` jitted, with its positions kept in the cube and its failures made +inf."""
    shape = (int(population), cube.dimensions)

    def init(key: Array) -> Any:
        return rule.init(Draws(key))

    # A GPU's default precision is too low for a covariance matrix to stay positive definite.
    def ask(key: Array, state: Any) -> tuple[Array, Any]:
        with jax.default_matmul_precision("highest"):
            positions, state = rule.ask(Draws(key), state)
        return positions.clip(0, 1), state

    def tell(state: Any, positions: Any, losses: Any) -> Any:
        positions, losses = jnp.asarray(positions, float), jnp.asarray(losses, float)
        if positions.shape != shape or losses.shape != shape[:1]:
            raise InputError(
                f"tell needs positions of shape {shape} and losses of shape {shape[:1]}, "
                f"not {positions.shape} and {losses.shape}."
            )
        with jax.default_matmul_precision("highest"):
            return rule.tell(state, positions, jnp.where(jnp.isfinite(losses), losses, jnp.inf))

    return Algorithm(jax.jit(init), jax.jit(ask), jax.jit(tell), name, shape[0], distinct)


def generation_size(population: int) -> int:
    """Return the number of members to keep. Fewer than four cannot recombine."""
    return population if population >= 4 else population * math.ceil(8 / population)


class Rounds(NamedTuple):
    """The state of a rule whose generation is served over several rounds."""

    inner: Any
    positions: Array  # (generation, d): as asked, then as told.
    losses: Array  # (generation,)
    told: Array


def in_rounds(rule: Rule, cube: Cube, population: int, generation: int) -> Rule:
    """Return a rule that serves each generation of `rule` in rounds of `population`."""
    if generation == population:
        return rule

    def init(draws: Draws) -> Rounds:
        positions = jnp.zeros((generation, cube.dimensions))
        return Rounds(rule.init(draws), positions, jnp.zeros(generation), jnp.int32(0))

    def ask(draws: Draws, state: Rounds) -> tuple[Array, Rounds]:
        positions, inner = lax.cond(
            state.told == 0,
            lambda: rule.ask(draws, state.inner),
            lambda: (state.positions, state.inner),
        )
        mine = lax.dynamic_slice_in_dim(positions, state.told, population)
        return mine, state._replace(inner=inner, positions=positions)

    def tell(state: Rounds, positions: Array, losses: Array) -> Rounds:
        positions = lax.dynamic_update_slice_in_dim(state.positions, positions, state.told, 0)
        losses = lax.dynamic_update_slice_in_dim(state.losses, losses, state.told, 0)
        told = (state.told + population) % generation
        inner = lax.cond(
            told == 0, lambda: rule.tell(state.inner, positions, losses), lambda: state.inner
        )
        return Rounds(inner, positions, losses, told)

    return Rule(init, ask, tell)


class Best(NamedTuple):
    """The best point seen so far."""

    position: Array  # (d,)
    loss: Array

    @classmethod
    def nothing(cls, cube: Cube) -> "Best":
        return cls(jnp.zeros(cube.dimensions), unscored(()))

    @property
    def found(self) -> Array:
        """Whether any trial has succeeded. Until one has, there is nothing to move towards."""
        return self.loss < jnp.inf

    def update(self, positions: Array, losses: Array) -> "Best":
        index = jnp.argmin(losses)
        position = jnp.where(losses[index] < self.loss, positions[index], self.position)
        return Best(position, jnp.minimum(losses[index], self.loss))


def unscored(shape: int | tuple[int, ...]) -> Array:
    """Return the losses of points that have not been evaluated."""
    return jnp.full(shape, jnp.inf, float)


def number(name: str, value: Any, least: float = 0.0, most: float = math.inf) -> float:
    """Return the option `value` as a float, or raise if it is not a finite one within limits."""
    is_real = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if not (is_real and math.isfinite(value) and least <= value <= most):
        limits = f"of at least {least:g}" if most == math.inf else f"from {least:g} to {most:g}"
        raise InputError(f"{name} must be a number {limits}, not {value!r}.")
    return float(value)


def pair(name: str, value: Any, least: float = 0.0, most: float = math.inf) -> tuple[float, float]:
    """Return an option that holds two numbers, such as the start and end of a schedule."""
    if not isinstance(value, tuple | list) or len(value) != 2:
        raise InputError(f"{name} must be a pair of numbers, not {value!r}.")
    return number(name, value[0], least, most), number(name, value[1], least, most)


def one_of(name: str, value: str, *known: str) -> str:
    """Return the option `value`, or raise if it is not among the `known` ones."""
    if value not in known:
        raise unknown(name, value, known)
    return value


def linear(ends: tuple[float, float], progress: Array) -> Array:
    """Return a value that goes from one end to the other as `progress` goes from 0 to 1."""
    return ends[0] + (ends[1] - ends[0]) * progress.clip(0, 1)


def geometric(ends: tuple[float, float], progress: Array) -> Array:
    """Return a value that goes from one end to the other by equal ratios."""
    return ends[0] * (ends[1] / ends[0]) ** progress.clip(0, 1)
