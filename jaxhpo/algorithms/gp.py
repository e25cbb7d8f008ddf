"""Bayesian optimisation with a Gaussian process."""

import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.stats import norm

from jaxhpo.algorithms.base import Algorithm, Rule, assemble, linear, number, one_of, prepare
from jaxhpo.algorithms.cube import Cube
from jaxhpo.algorithms.draws import Draws
from jaxhpo.algorithms.history import Design, History, model_rows
from jaxhpo.algorithms.process import Posterior, Process
from jaxhpo.space import Space

_MOST_ROWS = 256  # A fit costs the cube of this.
_PARENTS = 6
_MANY_DIMENSIONS = 16
_STAGES = 3
_UNIFORM_SHARE = 0.15
_STEPS = (0.7, 0.01)  # Mutations have every scale between these two.


class GpState(NamedTuple):
    history: History
    strata: Array
    logs: Array  # The last fit's hyperparameters.


class _Pool(NamedTuple):
    """Candidates, with what the process predicts for them."""

    positions: Array
    features: Array
    means: Array
    variances: Array
    explained: Array


class _Options(NamedTuple):
    startup: int = 10
    design: str = "latin"
    targets: str = "warped"
    acquisition: str = "lcb"
    exploration: float = 1.8


_DEFAULT = _Options()


def gp(
    space: Space,
    *,
    population: int,
    budget: int,
    startup: int = _DEFAULT.startup,
    design: str = _DEFAULT.design,
    targets: str = _DEFAULT.targets,
    acquisition: str = _DEFAULT.acquisition,
    exploration: float = _DEFAULT.exploration,
) -> Algorithm:
    """Bayesian optimisation for rounds of any size, in mixed and conditional spaces.

    After `startup` trials of a "latin" or "uniform" design, a Matérn process with fitted noise
    models up to 256 trials, the best and the newest. Its `targets` are "standardised" losses, or
    "warped" ones: a blend of their Gaussian ranks and their logarithms, which no outlier upsets.

    Candidates are uniform points and mutations of the best trials, refined twice. A round takes
    them one at a time, never a repeat, and lowers the variance near each pick. It goes by "ei",
    expected improvement, or by "lcb", mean - beta * deviation. There beta is `exploration`
    on average. It varies from slot to slot, so that every round both refines and explores, and
    it falls as the budget runs out.
    """
    cube = prepare(space, population, budget)
    options = _Options(startup, design, targets, acquisition, exploration)
    rule = gp_rule(cube, population, budget, options)
    return assemble("gp", rule, cube, population, distinct=True)


def gp_rule(cube: Cube, population: int, budget: int, options: _Options = _DEFAULT) -> Rule:
    """Return the logic of `gp`, for `auto` to build on."""
    startup, design, targets, acquisition, exploration = options
    start, process = Design(cube, population, startup, design), Process(cube)
    one_of("targets", targets, "warped", "standardised")
    one_of("acquisition", acquisition, "lcb", "ei")
    exploration = number("exploration", exploration)
    rows, count = model_rows(budget, _MOST_ROWS), max(256, 4 * population)

    def init(draws: Draws) -> GpState:
        return GpState(History.empty(cube), start.strata(draws), jnp.asarray(process.prior, float))

    def score(means: Array, variances: Array, beta: Array | float, best: Array) -> Array:
        deviations = jnp.sqrt(jnp.maximum(variances, 1e-12))
        if acquisition == "lcb":
            return beta * deviations - means
        z = (best - means) / deviations
        return deviations * (z * norm.cdf(z) + norm.pdf(z))

    def breed(draws: Draws, posterior: Posterior, parents: Array, best: Array) -> _Pool:
        def stage(parents: Array, index: Array) -> tuple[Array, _Pool]:
            positions = _mutate(cube, draws.fold(index), parents, count)
            features = process.features(posterior.logs, positions)
            pool = _Pool(positions, features, *posterior.predict(features))
            _, leaders = lax.top_k(score(pool.means, pool.variances, exploration, best), _PARENTS)
            return positions[leaders], pool

        _, pools = lax.scan(stage, parents, jnp.arange(_STAGES))
        return _Pool(*(field.reshape(-1, *field.shape[2:]) for field in pools))

    def choose(posterior: Posterior, pool: _Pool, history: History, best: Array) -> Array:
        digests = cube.digest(pool.positions)

        # Multiples of the golden ratio spread evenly over a round, and over rounds of one.
        spread = (history.told + jnp.arange(population)) % 987 * 610 % 987 / 987
        betas = (
            exploration
            * linear((0.4, 1.6), spread)
            * linear((1.4, 0.6), history.told / float(budget))
        )

        def pick(carry: tuple[Array, Array, Array], slot: Array) -> tuple[tuple, Array]:
            variances, taken, pending = carry
            index = jnp.where(
                taken, -jnp.inf, score(pool.means, variances, betas[slot], best)
            ).argmax()
            shared = posterior.covariance(pool.features, pool.features[index, None])[:, 0]
            shared -= pool.explained @ pool.explained[index] + pending[:, index] @ pending
            # With all of the noise counted, a noisy round would crowd into one spot.
            shared /= jnp.sqrt(jnp.maximum(variances[index], 0) + 0.1 * posterior.noise)
            taken |= digests == digests[index]
            return (variances - shared**2, taken, pending.at[slot].set(shared)), index

        known = (digests[:, None] == history.digests(cube)).any(axis=1)
        begin = (pool.variances, known, jnp.zeros((population, len(digests))))
        return pool.positions[lax.scan(pick, begin, jnp.arange(population))[1]]

    def propose(draws: Draws, state: GpState) -> tuple[Array, Array]:
        recent = state.history.keep(rows)
        order = recent.losses.argsort()  # Stable, so unfilled rows stay last.
        positions, losses = cube.snap(recent.positions[order]), recent.losses[order]
        values = _targets(losses, recent.filled, targets == "warped")
        posterior = process.fit(state.logs, positions, values, recent.filled)
        pool = breed(draws, posterior, _parents(cube, positions, losses), values[0])
        return choose(posterior, pool, state.history, values[0]), posterior.logs

    def ask(draws: Draws, state: GpState) -> tuple[Array, GpState]:
        positions, logs = lax.cond(
            start.finished(state.history),
            lambda: propose(draws, state),
            lambda: (start.ask(draws, state.strata, state.history), state.logs),
        )
        return positions, state._replace(logs=logs)

    def tell(state: GpState, positions: Array, losses: Array) -> GpState:
        return state._replace(history=state.history.add(positions, losses))

    return Rule(init, ask, tell)


def _targets(losses: Array, filled: Array, warped: bool) -> Array:
    """Return sorted `losses` with mean about 0 and variance about 1. A failure is the worst."""
    successes, weights = (losses < jnp.inf).sum(), filled / filled.sum()
    above = losses / 2 - losses[0] / 2  # Halved, so that no difference overflows.
    scaled = jnp.minimum(above / jnp.maximum(above[successes - 1], 1e-37), 1)
    if warped:
        scaled = jnp.log(scaled + jnp.maximum(scaled[successes // 2], 1e-30))
    centred = scaled - scaled[0] - (scaled - scaled[0]) @ weights
    standard = centred / jnp.sqrt(centred**2 @ weights + 1e-30)
    if warped:
        ranks = ((losses[:, None] > losses) * 1.0 - (losses[:, None] < losses)) @ weights
        standard = 0.3 * standard + 0.7 * math.sqrt(2) * lax.erf_inv(ranks)
    return jnp.where(filled, standard, 0)


def _parents(cube: Cube, positions: Array, losses: Array) -> Array:
    """Return the points to mutate first, given trials that are sorted by loss."""
    leaders = jnp.where(losses[:16, None] < jnp.inf, positions[:16], positions[0])
    if cube.free.sum() < _MANY_DIMENSIONS:
        return leaders[:_PARENTS]
    # In many dimensions, an average of good points is usually better than any one of them.
    weights = np.log(np.array([[4.5], [8.5], [16.5]]) / np.arange(1, 17)).clip(min=0)
    averages = (weights / weights.sum(axis=1, keepdims=True)) @ leaders
    averages = jnp.where(cube.categorical, leaders[:3], averages)
    return jnp.concatenate([leaders[: _PARENTS - 3], cube.snap(averages)])


def _mutate(cube: Cube, draws: Draws, parents: Array, count: int) -> Array:
    """Return uniform points, and copies of `parents` that differ in one to all coordinates."""
    shape, column = (count, cube.dimensions), (count, 1)
    bases = jnp.resize(parents, shape)
    order = jnp.where(cube.active(bases) & cube.free, draws.uniform("order", shape), 1)
    share = (0.5 / cube.dimensions) ** draws.uniform("share", column)
    changed = order <= jnp.maximum(share, order.min(axis=1, keepdims=True))
    scale = _STEPS[0] * (_STEPS[1] / _STEPS[0]) ** draws.uniform("scale", column)
    steps = scale * draws.normal("step", shape)
    uniform = draws.uniform("uniform", shape)
    # Half a cell more takes a discrete coordinate at least to its next value.
    moved = bases + steps + jnp.sign(steps) * 0.5 * cube.widths(bases)
    if cube.categorical.any():
        moved = jnp.where(cube.categorical, cube.other(bases, uniform), moved)
    fresh = jnp.arange(count)[:, None] < _UNIFORM_SHARE * count
    return cube.snap(jnp.where(fresh, uniform, jnp.where(changed, moved, bases)))
