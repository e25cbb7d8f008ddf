"""The default algorithm: a Gaussian process while trials are dear, CMA-ES when they are many."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxhpo.algorithms.base import (
    Algorithm,
    Rule,
    assemble,
    generation_size,
    in_rounds,
    prepare,
)
from jaxhpo.algorithms.cmaes import CmaesState, Strategy
from jaxhpo.algorithms.cube import Cube
from jaxhpo.algorithms.draws import Draws
from jaxhpo.algorithms.gp import GpState, gp_rule
from jaxhpo.algorithms.history import CAPACITY, History
from jaxhpo.space import Space

_MODEL_ALONE = CAPACITY
"""Up to this budget, the process runs the whole study."""

_MODEL_FIRST = 5000
"""Up to this budget, it runs the start. Beyond, it would cost more than the trials it saves."""

_HANDOVER = 512
_LEADERS = 16


class AutoState(NamedTuple):
    """Both parts are there whatever the budget, so that a study can be extended."""

    model: GpState
    evolution: object
    evolving: Array  # Whether CMA-ES has taken over.


def auto(space: Space, *, population: int, budget: int) -> Algorithm:
    """Choose an algorithm by the budget and the population. The rule's name says which.

    - Up to 1,024 trials: `gp`.
    - Up to 5,000: `gp` for the first 512, and then `cmaes`, which starts from the best of them.
    - Beyond that, or for a population over 1,024: `cmaes`.

    A study that is extended past one of these limits carries on from its best trials.
    """
    cube = prepare(space, population, budget)
    modelling = budget <= _MODEL_FIRST and population <= CAPACITY
    evolving = budget > _MODEL_ALONE or not modelling
    # A process that will never be asked still fixes the shapes of its part of the state.
    model = gp_rule(cube, min(population, CAPACITY), _HANDOVER if evolving else budget)
    strategy = Strategy(cube, generation_size(population), sigma=0.2)

    def evolution(history: History | None = None) -> Rule:
        def init(draws: Draws) -> CmaesState:
            state = strategy.init(draws)
            return state if history is None else _warm_start(cube, strategy, state, history)

        return in_rounds(Rule(init, strategy.ask, strategy.tell), cube, population, strategy.size)

    def init(draws: Draws) -> AutoState:
        return AutoState(model.init(draws), evolution().init(draws), jnp.bool(False))

    def ask_model(draws: Draws, state: AutoState) -> tuple[Array, AutoState]:
        positions, inner = model.ask(draws, state.model)
        return positions, state._replace(model=inner)

    def ask_evolution(draws: Draws, state: AutoState) -> tuple[Array, AutoState]:
        begun = lax.cond(
            state.evolving,
            lambda: state.evolution,
            lambda: evolution(state.model.history).init(draws),
        )
        positions, inner = evolution().ask(draws, begun)
        return positions, AutoState(state.model, inner, jnp.bool(True))

    def tell_model(state: AutoState, positions: Array, losses: Array) -> AutoState:
        return state._replace(model=model.tell(state.model, positions, losses))

    def tell_evolution(state: AutoState, positions: Array, losses: Array) -> AutoState:
        return state._replace(evolution=evolution().tell(state.evolution, positions, losses))

    def ask(draws: Draws, state: AutoState) -> tuple[Array, AutoState]:
        return lax.cond(
            state.model.history.told < _HANDOVER,
            lambda: ask_model(draws, state),
            lambda: ask_evolution(draws, state),
        )

    def tell(state: AutoState, positions: Array, losses: Array) -> AutoState:
        return lax.cond(state.evolving, tell_evolution, tell_model, state, positions, losses)

    # Only the parts that this budget needs are compiled.
    if modelling and evolving:
        name, rule = "gp, then cmaes", Rule(init, ask, tell)
    elif modelling:
        name, rule = "gp", Rule(init, ask_model, tell_model)
    else:
        name, rule = "cmaes", Rule(init, ask_evolution, tell_evolution)
    return assemble(f"auto ({name})", rule, cube, population, distinct=True)


def _warm_start(cube: Cube, strategy: Strategy, cold: CmaesState, history: History) -> CmaesState:
    """Return a state round the best trial, as wide as the leaders are apart, if there is one."""
    leaders = history.losses.argsort()[:_LEADERS]
    positions = cube.canonical(history.positions[leaders])
    sigma = jnp.sqrt(((positions - positions[0]) ** 2).mean()).clip(0.01, 0.2)
    warm = cold._replace(run=strategy.begin(positions[0], sigma, trust=0.7))
    found = history.losses[leaders[0]] < jnp.inf
    return jax.tree.map(lambda a, b: jnp.where(found, a, b), warm, cold)
