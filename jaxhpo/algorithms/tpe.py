"""The tree-structured Parzen estimator."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxhpo.algorithms.base import Algorithm, Rule, assemble, number, prepare
from jaxhpo.algorithms.cube import Cube
from jaxhpo.algorithms.draws import Draws
from jaxhpo.algorithms.history import Design, History, model_rows
from jaxhpo.errors import whole_number
from jaxhpo.space import Space

_MOST_GOOD = 25
_MOST_ROWS = 512


class TpeState(NamedTuple):
    history: History
    strata: Array


class _Mixture(NamedTuple):
    """A kernel for each trial, and one more, with no informed axis, that is the uniform prior."""

    centres: Array  # (kernels, d)
    scales: Array  # (kernels, d): a bandwidth, or on a categorical axis the chance of a redraw.
    informed: Array  # (kernels, d): false where the trial's parameter was inactive.
    weights: Array  # (kernels,): zero for rows that are not part of the mixture.


def tpe(
    space: Space,
    *,
    population: int,
    budget: int,
    startup: int = 10,
    design: str = "latin",
    gamma: float = 0.1,
    candidates: int = 24,
) -> Algorithm:
    """The tree-structured Parzen estimator (Bergstra et al., 2011), in its multivariate form.

    After `startup` trials of a "latin" or "uniform" design, the best fraction `gamma` of the
    trials (25 at most) gives a density l, and the others give g. Each slot of a round draws
    `candidates` points from l, and takes the new one with the largest l / g. That point then
    counts as a bad trial, which spreads the round out. The bandwidths follow Optuna's.
    """
    cube = prepare(space, population, budget)
    start, gamma = Design(cube, population, startup, design), number("gamma", gamma, 1e-6, 1)
    shape = (whole_number("candidates", candidates, most=1024), cube.dimensions)
    rows = model_rows(budget, _MOST_ROWS)

    def init(draws: Draws) -> TpeState:
        return TpeState(History.empty(cube), start.strata(draws))

    def sample(draws: Draws, good: _Mixture) -> Array:
        picks = draws.below("kernel", shape[:1], (good.weights > 0).sum())
        centres, scales, informed, _ = (field[picks] for field in good)
        near = jnp.where(cube.categorical, centres, draws.truncated("near", centres, scales, 0, 1))
        redrawn = ~informed | (cube.categorical & (draws.uniform("redraw", shape) < scales))
        return cube.snap(jnp.where(redrawn, draws.uniform("uniform", shape), near))

    def propose(draws: Draws, history: History) -> Array:
        recent = history.keep(rows)
        order = recent.losses.argsort()
        points, filled = cube.snap(recent.positions[order]), recent.filled[order]
        wanted = jnp.ceil(gamma * history.told - 1e-3).clip(1, _MOST_GOOD)
        is_good = (jnp.arange(rows) < wanted) & (recent.losses[order] < jnp.inf)
        good = _mixture(cube, points[:_MOST_GOOD], is_good[:_MOST_GOOD])
        # The last rows are spare, for the picks of this round.
        spare = ((0, population), (0, 0))
        bad = _mixture(cube, jnp.pad(points, spare), jnp.pad(filled & ~is_good, spare[0]))
        seen = history.digests(cube)

        def pick(
            carry: tuple[_Mixture, Array], slot: Array
        ) -> tuple[tuple[_Mixture, Array], Array]:
            bad, seen = carry
            points = sample(draws.fold(slot), good)
            digests = cube.digest(points)
            ratios = _log_density(cube, good, points) - _log_density(cube, bad, points)
            best = jnp.where((digests[:, None] == seen).any(1), -jnp.inf, ratios).argmax()
            bad = bad._replace(
                centres=bad.centres.at[-1 - slot].set(points[best]),
                informed=bad.informed.at[-1 - slot].set(cube.active(points[best])),
                weights=bad.weights.at[-1 - slot].set(1),
            )
            return (bad, seen.at[-1 - slot].set(digests[best])), points[best]

        return lax.scan(pick, (bad, jnp.pad(seen, spare[0])), jnp.arange(population))[1]

    def ask(draws: Draws, state: TpeState) -> tuple[Array, TpeState]:
        positions = lax.cond(
            start.finished(state.history),
            lambda: propose(draws, state.history),
            lambda: start.ask(draws, state.strata, state.history),
        )
        return positions, state

    def tell(state: TpeState, positions: Array, losses: Array) -> TpeState:
        return state._replace(history=state.history.add(positions, losses))

    return assemble("tpe", Rule(init, ask, tell), cube, population, distinct=True)


def _mixture(cube: Cube, points: Array, members: Array) -> _Mixture:
    informed = cube.active(points) & members[:, None]
    kernels = members.sum() + 1
    # A bandwidth is the larger of the gaps to a point's two neighbours on that axis.
    values = jnp.where(informed, points, jnp.inf)
    order = values.argsort(axis=0)
    gaps = jnp.diff(jnp.take_along_axis(values, order, axis=0), axis=0)
    gaps = jnp.pad(jnp.where(jnp.isfinite(gaps), gaps, 0), ((1, 1), (0, 0)))
    widest = jnp.maximum(gaps[:-1], gaps[1:])
    widest = jnp.zeros_like(widest).at[order, jnp.arange(cube.dimensions)].set(widest)
    # Narrower than a cell, a kernel's density at the centre would not stand for the cell's mass.
    least = jnp.maximum(1 / jnp.minimum(kernels, 100), 0.35 * cube.widths(points))
    scales = jnp.where(cube.categorical, cube.sizes / (cube.sizes + kernels), widest.clip(least, 1))
    first = ((1, 0), (0, 0))
    return _Mixture(
        jnp.pad(points, first),
        jnp.pad(scales, first, constant_values=1),
        jnp.pad(informed, first),
        jnp.pad(members, first[0], constant_values=True).astype(float),
    )


def _log_density(cube: Cube, mixture: _Mixture, points: Array) -> Array:
    """Return the log density at `points` (n, d), but for a constant. Inactive axes are left out."""
    centres, scales, informed, weights = mixture
    mass = (lax.erf((1 - centres) / (2**0.5 * scales)) + lax.erf(centres / (2**0.5 * scales))) / 2
    gaps = points[:, None] - centres
    logs = -0.5 * (gaps / scales) ** 2 - jnp.log(math.sqrt(math.tau) * scales * mass)
    if cube.categorical.any():
        same, other = jnp.log(scales + (1 - scales) * cube.sizes), jnp.log(scales)
        logs = jnp.where(
            cube.categorical, jnp.where(abs(gaps) < 0.5 / cube.sizes, same, other), logs
        )
    logs = jnp.where(informed & cube.active(points)[:, None], logs, 0).sum(axis=-1)
    return jax.nn.logsumexp(logs + jnp.log(weights), axis=1)
