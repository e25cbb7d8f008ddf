"""The covariance matrix adaptation evolution strategy."""

import math
from statistics import NormalDist
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.linalg import solve_triangular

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
from jaxhpo.algorithms.cube import Cube
from jaxhpo.algorithms.draws import Draws
from jaxhpo.space import Space

_MOST_CATEGORIES = 64  # A longer Choice is searched by its index.
_MIRROR_PENALTY = 0.3  # Without it, a large population stays between an optimum and its image.
_MARGIN = 0.25  # The least share of samples that differ from the likeliest discrete values.


class Run(NamedTuple):
    """The search distribution since the last restart. n axes are Gaussian, and c categorical."""

    mean: Array  # (n,): it may leave the cube, since samples are mirrored back in.
    sigma: Array
    factor: Array  # (n, n): the Cholesky factor of the covariance.
    sigma_path: Array  # (n,)
    path: Array  # (n,)
    odds: Array  # (c, categories)
    generations: Array
    record: Array  # The best upper-quartile loss of any generation.
    stalled: Array  # Generations since that record.


class CmaesState(NamedTuple):
    run: Run
    steps: Array  # (members, n): the last samples, as (x - mean) / sigma.
    asked: Array  # (members, d)
    spare: Array  # (d,): where the next restart begins.


def cmaes(space: Space, *, population: int, budget: int, sigma: float = 0.2) -> Algorithm:
    """CMA-ES with active updates and the default rates of Hansen's tutorial (2016).

    It starts at the centre with step size `sigma`, and starts again at a random point when it has
    converged or stalled. A sample outside the cube is mirrored back in, and ranked a little worse.
    A Cholesky factor stands in for the covariance's square root (Krause, Arbonès and Igel, 2016),
    so no eigenvectors are needed.

    For mixed spaces, each Choice has a probability for each value, which moves towards the best
    samples, and a discrete axis keeps enough spread to reach the next value. The idea is from
    CatCMA (Hamano et al., 2024); the rates are ours.
    """
    cube = prepare(space, population, budget)
    strategy = Strategy(cube, generation_size(population), number("sigma", sigma, 1e-6, 0.5))
    rule = Rule(strategy.init, strategy.ask, strategy.tell)
    return assemble("cmaes", in_rounds(rule, cube, population, strategy.size), cube, population)


class _Rates:
    """The constants of Table 1 in Hansen's "The CMA Evolution Strategy: A Tutorial"."""

    def __init__(self, n: int, size: int) -> None:
        raw = math.log((size + 1) / 2) - np.log(np.arange(1, size + 1))
        good, bad = raw.clip(min=0), raw.clip(max=0)
        self.mass = mass = float(good.sum() ** 2 / (good**2).sum())
        self.sigma = (mass + 2) / (n + mass + 5)
        self.damping = 1 + 2 * max(0, math.sqrt((mass - 1) / (n + 1)) - 1) + self.sigma
        self.path = (4 + mass / n) / (n + 4 + 2 * mass / n)
        self.one = 2 / ((n + 1.3) ** 2 + mass)
        self.mu = min(1 - self.one, 2 * (mass - 2 + 1 / mass) / ((n + 2) ** 2 + mass))
        negative = min(
            1 + self.one / self.mu,
            1 + 2 * bad.sum() ** 2 / (bad**2).sum() / (mass + 2),
            (1 - self.one - self.mu) / (n * self.mu),
        )
        self.good, self.bad = good / good.sum(), negative * bad / -bad.sum()
        self.expected_norm = math.sqrt(n) * (1 - 1 / (4 * n) + 1 / (21 * n**2))


class Strategy:
    """The rule behind `cmaes`, for generations of `size`."""

    def __init__(self, cube: Cube, size: int, sigma: float) -> None:
        self._cube, self.size, self._sigma = cube, size, sigma
        listed = cube.categorical & cube.free & (cube.sizes <= _MOST_CATEGORIES)
        gaussian = cube.free & ~listed
        self._listed = np.flatnonzero(listed)
        self._axes = np.flatnonzero(gaussian) if gaussian.any() else np.array([0])
        self._rates = _Rates(len(self._axes), size)
        counts = cube.sizes[listed, None]
        self._even = (np.arange(counts.max(initial=1)) < counts) / counts
        self._odds_rate = min(0.5, math.sqrt(self._rates.mass / (20 + 4 * (counts - 1).sum())))
        self._margin = _MARGIN / max(1, int((cube.discrete & cube.free).sum()))
        self._patience = 30 + 30 * cube.dimensions // size

    def begin(self, centre: Array, sigma: Array | float, trust: float = 0.0) -> Run:
        """Return a run round `centre` (d,). `trust` is the extra chance of its categories."""
        n = len(self._axes)
        odds = trust * self._indicators(centre) + (1 - trust) * self._even
        zeros, zero = jnp.zeros(n), jnp.int32(0)
        sigma = jnp.asarray(sigma, float)
        return Run(
            centre[self._axes], sigma, jnp.eye(n), zeros, zeros, odds, zero, unscored(()), zero
        )

    def init(self, draws: Draws) -> CmaesState:
        centre = jnp.full(self._cube.dimensions, 0.5, float)
        steps, asked = jnp.zeros((self.size, len(self._axes))), jnp.zeros((self.size, len(centre)))
        return CmaesState(self.begin(centre, self._sigma), steps, asked, centre)

    def ask(self, draws: Draws, state: CmaesState) -> tuple[Array, CmaesState]:
        cube, run = self._cube, state.run
        steps = draws.normal("steps", state.steps.shape) @ run.factor.T
        positions = self._place(_mirror(run.mean + run.sigma * steps))
        if self._listed.size:
            odds = (1 - self._margin) * run.odds + self._margin * self._even
            uniform = draws.uniform("categories", (self.size, self._listed.size, 1))
            counts = cube.sizes[self._listed]
            index = jnp.minimum((odds.cumsum(axis=1) <= uniform).sum(axis=2), counts - 1)
            positions = positions.at[:, self._listed].set((index + 0.5) / counts)
        return positions, CmaesState(run, steps, positions, cube.start(draws, 1)[0])

    def tell(self, state: CmaesState, positions: Array, losses: Array) -> CmaesState:
        foreign, by_loss = self._foreign(state, positions), losses.argsort()
        steps = self._steps(state, positions, foreign)
        ranks = jnp.zeros(self.size).at[by_loss].set(jnp.arange(self.size) / self.size)
        ranks += _MIRROR_PENALTY * _overshoot(state.run, steps)
        order = jnp.where(losses < jnp.inf, ranks, jnp.inf).argsort()
        succeeded = losses[order] < jnp.inf
        run = self._adapt(state.run, steps[order], foreign[order], succeeded)
        if self._listed.size:
            weights = self._rates.good * succeeded
            active = self._cube.active(positions)[order][:, self._listed, None]
            gaps = active * (self._indicators(positions)[order] - run.odds)
            run = run._replace(odds=run.odds + self._odds_rate * jnp.tensordot(weights, gaps, 1))
        quartile = losses[by_loss[self.size // 4]]
        stalled = jnp.where(quartile < run.record, 0, run.stalled + 1)
        run = run._replace(record=jnp.minimum(quartile, run.record), stalled=stalled)
        lost = (run.generations == 1) & ~succeeded[0]
        going = self._has_room(run) & ~lost & (stalled < self._patience)
        fresh = self.begin(state.spare, self._sigma)
        return state._replace(run=jax.tree.map(lambda a, b: jnp.where(going, a, b), run, fresh))

    def _has_room(self, run: Run) -> Array:
        """Return whether the Gaussian still covers more distinct floats than it has samples."""
        continuous = ~self._cube.discrete[self._axes]
        floats = jnp.maximum(run.sigma * jnp.diag(run.factor) / jnp.finfo(run.sigma.dtype).eps, 1)
        # A NaN, from a covariance too narrow for its precision, fails the comparison too.
        return (jnp.log(floats) * continuous).sum() >= math.log(self.size) * continuous.any()

    def _foreign(self, state: CmaesState, positions: Array) -> Array:
        """Return which rows are not the configs that were asked for."""
        gaps = self._cube.canonical(positions) - self._cube.canonical(state.asked)
        return abs(gaps).max(axis=1) > 4 * jnp.finfo(gaps.dtype).eps

    def _steps(self, state: CmaesState, positions: Array, foreign: Array) -> Array:
        mean, sigma = state.run.mean, state.run.sigma
        direct = (positions[:, self._axes] - _mirror(mean)) * jnp.where(mean % 2 < 1, 1, -1) / sigma
        return jnp.where(foreign[:, None], direct, state.steps)

    def _adapt(self, run: Run, steps: Array, foreign: Array, succeeded: Array) -> Run:
        """Return the Gaussian after one generation, whose `steps` are sorted best first."""
        rates, n = self._rates, len(self._axes)
        # Solving for all the steps at once would wake BLAS threads, which cost more than they save.
        whitened = steps @ solve_triangular(run.factor, jnp.eye(n), lower=True).T
        lengths = jnp.sqrt((whitened**2).sum(axis=1) + 1e-12)
        # A point from elsewhere must not count as a longer step than a sample could be
        # (Hansen, "Injecting External Solutions Into CMA-ES", 2011).
        shrink = jnp.where(foreign, jnp.minimum(1, (n**0.5 + 2 * n / (n + 2)) / lengths), 1)
        good = rates.good * succeeded
        bad = rates.bad * ~foreign * succeeded[0]
        shift = (good * shrink) @ steps

        def cumulate(path: Array, rate: float, step: Array) -> Array:
            return (1 - rate) * path + math.sqrt(rate * (2 - rate) * rates.mass) * step

        sigma_path = cumulate(run.sigma_path, rates.sigma, (good * shrink) @ whitened)
        ratio = jnp.linalg.norm(sigma_path) / rates.expected_norm
        warmed = jnp.sqrt(1 - (1 - rates.sigma) ** (2.0 * (run.generations + 1)))
        steady = ratio / warmed < 1.4 + 2 / (n + 1)
        path = cumulate(run.path, rates.path, steady * shift)
        kept = 1 - rates.one * (1 - ~steady * rates.path * (2 - rates.path))
        kept -= rates.mu * (good.sum() + bad.sum())
        weights = rates.mu * (good * shrink**2 + bad * n / lengths**2)
        covariance = kept * run.factor @ run.factor.T + rates.one * jnp.outer(path, path)
        covariance += (steps.T * weights) @ steps
        sigma = run.sigma * jnp.exp(jnp.minimum(1, rates.sigma / rates.damping * (ratio - 1)))
        mean = run.mean + run.sigma * shift
        spread = sigma * jnp.sqrt(jnp.diag(covariance))
        least = self._cube.widths(self._place(_mirror(mean)))[self._axes]
        least *= 0.5 / NormalDist().inv_cdf(1 - self._margin / 2)
        # Wider than half the cube, mirrored samples would be no more varied.
        factor = jnp.linalg.cholesky(covariance) * (spread.clip(least, 0.5) / spread)[:, None]
        return Run(mean, sigma, factor, sigma_path, path, run.odds, run.generations + 1, *run[-2:])

    def _place(self, values: Array) -> Array:
        """Return positions (..., d) with `values` (..., n) on the Gaussian axes."""
        if len(self._axes) == self._cube.dimensions:
            return values
        middle = jnp.full((*values.shape[:-1], self._cube.dimensions), 0.5, float)
        return middle.at[..., self._axes].set(values)

    def _indicators(self, positions: Array) -> Array:
        index = self._cube.index(positions)[..., self._listed, None]
        return (index == jnp.arange(self._even.shape[1])).astype(float)


def _overshoot(run: Run, steps: Array) -> Array:
    """Return how far each sample lies outside the cube, in standard deviations."""
    samples = run.mean + run.sigma * steps
    spread = run.sigma * jnp.linalg.norm(run.factor, axis=1)
    return jnp.linalg.norm((samples - samples.clip(0, 1)) / spread, axis=1)


def _mirror(values: Array) -> Array:
    return abs(values - 2 * jnp.round(values / 2))
