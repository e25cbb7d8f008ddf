"""What a rule may know about the unit cube of a space, as traceable functions."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxhpo.algorithms.draws import Draws, mix
from jaxhpo.space import Parameter, Space

MAX_CELLS = 2**20
"""The finest division of an axis that float32 resolves safely. A finer one is continuous here."""

INACTIVE = 0.5
"""Where `canonical` puts an inactive parameter."""


def _has_cells(parameter: Parameter) -> bool:
    if parameter.size is None or parameter.size > MAX_CELLS or parameter.growth > 1e12:
        return False
    last_centre = parameter.positions(np.float64(parameter.size - 1))  # type: ignore[arg-type]
    return bool(1 - last_centre >= 0.5 / MAX_CELLS)


class Cube:
    """The axes of a space. Arrays have one entry for each axis; positions are (..., d)."""

    def __init__(self, space: Space) -> None:
        parameters = list(space.parameters.values())
        self.dimensions = space.dimensions
        self.discrete = np.array([_has_cells(parameter) for parameter in parameters])
        self.categorical = np.array([not parameter.ordered for parameter in parameters])
        self.free = np.array([parameter.size != 1 for parameter in parameters])
        self.sizes = np.where(self.discrete, [float(p.size or 1) for p in parameters], 1.0)
        growth = np.where(self.discrete, [parameter.growth for parameter in parameters], 0.0)
        self._log = growth > 0
        self._growth = np.where(self._log, growth, 1.0)
        self._span = np.log1p(self.sizes * self._growth)
        self._conditions = [c for c in space.conditions if self.discrete[c.parent]]

    def start(self, draws: Draws, count: int) -> Array:
        """Return uniform points. They are the same for every rule that is given the same key."""
        return draws.uniform("start", (count, self.dimensions))

    def index(self, positions: Array) -> Array:
        """Return the index of each position's cell, as a float. It is 0 on a continuous axis."""
        scaled = positions * self.sizes
        if self._log.any():
            scaled = jnp.where(self._log, jnp.expm1(positions * self._span) / self._growth, scaled)
        return jnp.floor(scaled).clip(0, self.sizes - 1)

    def centre(self, index: Array) -> Array:
        """Return the centres of the cells at `index`, which is clipped to the cells that exist."""
        index = index.clip(0, self.sizes - 1)
        centres = (index + 0.5) * (1 / self.sizes)
        if self._log.any():
            edges = jnp.log1p(index * self._growth) + jnp.log1p((index + 1) * self._growth)
            centres = jnp.where(self._log, edges * (0.5 / self._span), centres)
        return centres

    def widths(self, positions: Array) -> Array:
        """Return the widths of the cells at `positions`. A continuous axis has width 0."""
        if not self._log.any():
            return jnp.broadcast_to(self.discrete / self.sizes, positions.shape)
        stretched = jnp.log1p(1 / (self.index(positions) + 1 / self._growth)) / self._span
        return jnp.where(self._log, stretched, self.discrete / self.sizes)

    def snap(self, positions: Array) -> Array:
        """Clip to the cube, and round the discrete coordinates to the centres of their cells."""
        positions = positions.clip(0, 1)
        if not self.discrete.any():
            return positions
        return jnp.where(self.discrete, self.centre(self.index(positions)), positions)

    def shift(self, positions: Array, cells: Array, otherwise: Array) -> Array:
        """Move discrete coordinates by `cells`. Continuous ones take the value `otherwise`."""
        if not self.discrete.any():
            return otherwise
        return jnp.where(self.discrete, self.centre(self.index(positions) + cells), otherwise)

    def other(self, positions: Array, uniform: Array) -> Array:
        """Redraw every coordinate from `uniform`, a discrete one among its other values."""
        index = self.index(positions)
        chosen = jnp.floor(uniform * (self.sizes - 1))
        return jnp.where(self.discrete, self.centre(chosen + (chosen >= index)), uniform)

    def active(self, positions: Array) -> Array:
        """Return whether each coordinate's `when` is met."""
        active = jnp.ones(positions.shape, bool)
        if not self._conditions:
            return active
        index = self.index(positions)
        on: dict[int, Array] = {}
        for child, parent, codes in self._conditions:
            table = np.zeros(int(self.sizes[parent]), bool)
            table[codes.astype(int)] = True
            met = jnp.asarray(table)[index[..., parent].astype(jnp.int32)]
            on[child] = met & on.get(child, True) & on.get(parent, True)
        return active.at[..., np.array(list(on))].set(jnp.stack(list(on.values()), axis=-1))

    def canonical(self, positions: Array) -> Array:
        """Return one position for all that decode to the same config."""
        return jnp.where(self.active(positions), self.snap(positions), INACTIVE)

    def digest(self, positions: Array) -> Array:
        """Return a uint32 for each point, equal for points that decode to the same config."""
        exact = jnp.where(self.discrete, self.index(positions), positions)
        exact = jnp.where(self.active(positions), exact, -1).astype(jnp.float32)
        salts = mix(jnp.arange(self.dimensions, dtype=jnp.uint32))
        return mix(lax.bitcast_convert_type(exact, jnp.uint32) ^ salts).sum(-1, dtype=jnp.uint32)
