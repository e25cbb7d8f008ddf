"""A Gaussian process over the unit cube of a mixed, conditional space."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.linalg import solve_triangular

from jaxhpo.algorithms.cube import Cube

_MOST_CATEGORIES = 64  # Past this, categories share their indicator columns.
_FIT_STEPS = 12  # Each fit starts from the last one, so a few steps are enough.
_JITTER = 1e-4  # What float32 needs for a Cholesky factor.
_FINE_VARIANCE, _FINE_RATE = 0.15, 4.0
_OFFSET = 1.0  # The variance of an unknown constant: unexplored places need not be average.


class Posterior(NamedTuple):
    """A process that has seen some trials."""

    logs: Array  # (d + 2,): of the length scales, the signal's variance and the noise's.
    features: Array  # (rows, columns), already divided by the length scales.
    whitener: Array  # (rows, rows): the inverse of the Cholesky factor; zero for unfilled rows.
    whitened: Array  # (rows,): the targets, times the whitener.

    @property
    def noise(self) -> Array:
        return jnp.exp(self.logs[-1]) + _JITTER

    def covariance(self, left: Array, right: Array) -> Array:
        """Return the prior covariances (n, m) between two sets of scaled features."""
        return _matern(self.logs, left, right)[0] + _OFFSET

    def predict(self, features: Array) -> tuple[Array, Array, Array]:
        """Return the means (n,), the variances (n,) and a root (n, rows) of what was explained."""
        explained = self.covariance(features, self.features) @ self.whitener.T
        variances = (
            (1 + _FINE_VARIANCE) * jnp.exp(self.logs[-2]) + _OFFSET - (explained**2).sum(axis=1)
        )
        return explained @ self.whitened, variances, explained


class Process:
    """A Matérn 3/2 kernel with a length scale for each parameter, under log-normal priors.

    A weaker copy at a quarter of those lengths lets the best region be rougher than the whole.
    Two values of a Choice are at distance 1, and an inactive parameter is at its middle.
    """

    def __init__(self, cube: Cube) -> None:
        self._cube = cube
        counts = np.where(cube.categorical, cube.sizes.clip(max=_MOST_CATEGORIES), 1).astype(int)
        self._axes = np.repeat(np.arange(cube.dimensions), counts)  # Of each feature column.
        self._categories = np.concatenate([np.arange(count) for count in counts])
        # Points lie further apart in more dimensions, so the length scales start longer.
        length = math.log(0.8 * max(1, cube.free.sum()) ** 0.25)
        self.prior = np.append(np.full(cube.dimensions, length), [0.0, -3.0])
        self._prior_spread = np.append(np.ones(cube.dimensions), [1.0, 1.5])

    def features(self, logs: Array, positions: Array) -> Array:
        """Return snapped `positions` (n, d) as points whose distances the kernel measures."""
        cube, axes = self._cube, self._axes
        columns = positions[:, axes] - 0.5
        if cube.categorical.any():
            index = cube.index(positions)[:, axes] % _MOST_CATEGORIES
            indicators = (index == self._categories) * math.sqrt(0.5)
            columns = jnp.where(cube.categorical[axes], indicators, columns)
        return jnp.where(cube.active(positions)[:, axes], columns, 0) * jnp.exp(-logs[axes])

    def fit(self, logs: Array, positions: Array, targets: Array, filled: Array) -> Posterior:
        """Climb from `logs` towards the most probable hyperparameters, by resilient steps."""
        unscaled = self.features(jnp.zeros_like(logs), positions)
        both, eye = filled[:, None] & filled, jnp.eye(len(filled))
        is_noise = np.arange(len(logs)) == len(logs) - 1

        def evaluate(logs: Array) -> tuple[Posterior, Array]:
            features = unscaled * jnp.exp(-logs[self._axes])
            signal, decay = _matern(logs, features, features)
            matrix = jnp.where(both, signal + _OFFSET + (jnp.exp(logs[-1]) + _JITTER) * eye, eye)
            factor = lax.linalg.cholesky(matrix, symmetrize_input=False)
            whitener = solve_triangular(factor, eye * filled, lower=True)
            whitened = whitener @ targets
            weights = whitened @ whitener
            # The log likelihood's slope is sum(surprise * dK) / 2 (Rasmussen and Williams, 5.9).
            surprise = jnp.outer(weights, weights) - whitener.T @ whitener
            pull = surprise * decay
            columns = (features * (pull.sum(axis=1)[:, None] * features - pull @ features)).sum(0)
            lengths = jax.ops.segment_sum(columns, self._axes, len(logs) - 2)
            variances = [jnp.vdot(surprise, signal), jnp.trace(surprise) * jnp.exp(logs[-1])]
            slope = jnp.concatenate([lengths, jnp.stack(variances) / 2])
            slope -= (logs - self.prior) / self._prior_spread**2
            return Posterior(logs, features, whitener, whitened), slope

        def step(carry: tuple[Array, Array, Posterior], _: None) -> tuple[tuple, None]:
            logs, moves, last = carry
            posterior, slope = evaluate(logs)
            # If the factor failed, keep the last sound fit, and try again with more noise.
            sound = jnp.isfinite(slope[-1])
            posterior = jax.tree.map(lambda new, old: jnp.where(sound, new, old), posterior, last)
            moves = jnp.where(sound, moves * jnp.where(slope * moves < 0, -0.5, 1.2), moves)
            return (logs + jnp.where(sound, moves, is_noise), moves, posterior), None

        blank = Posterior(logs, unscaled, jnp.zeros_like(eye), jnp.zeros_like(targets))
        (_, _, posterior), _ = lax.scan(
            step, (logs, jnp.full_like(logs, 0.25), blank), length=_FIT_STEPS
        )
        return posterior


def _matern(logs: Array, left: Array, right: Array) -> tuple[Array, Array]:
    """Return the kernel, and -2 times its derivative by the squared distance."""
    squares = (left**2).sum(axis=1)[:, None] + (right**2).sum(axis=1) - 2 * left @ right.T
    r = jnp.sqrt(3 * jnp.maximum(squares, 0))
    coarse, fine = jnp.exp(logs[-2] - r), _FINE_VARIANCE * jnp.exp(logs[-2] - _FINE_RATE * r)
    return (1 + r) * coarse + (1 + _FINE_RATE * r) * fine, 3 * (coarse + _FINE_RATE**2 * fine)
