"""A space, and the three forms of its points.

*Positions* lie in the unit cube, and are all that an algorithm sees. *Codes* are exact float64
rows, byte-equal for equal configs. A *config* holds the plain values.
"""

import copy
import functools
import types
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from jaxhpo.errors import InputError, unknown, whole_number
from jaxhpo.space.conditions import Tree, read_conditions
from jaxhpo.space.config import Config
from jaxhpo.space.parameters import Parameter

MAX_DIMENSIONS = 1000


class Space:
    """The parameters to search, by name.

    Pass them as keywords, or as a mapping if the names are not identifiers:

        Space(lr=Float(1e-4, 1e-1, log=True), width=Int(16, 512))
    """

    def __init__(
        self, mapping: Mapping[str, Parameter] | None = None, /, **parameters: Parameter
    ) -> None:
        if mapping is not None and not isinstance(mapping, Mapping):
            raise InputError(f"A space takes named parameters, as in lr=Float(0, 1): {mapping!r}.")
        if twice := sorted(parameters.keys() & (mapping or {}).keys()):
            raise InputError(f"The parameter {twice[0]!r} is given twice.")
        self._parameters = {**(mapping or {}), **parameters}
        if not self._parameters:
            raise InputError("The space is empty: it needs at least one parameter.")
        self.dimensions = whole_number(
            "The number of parameters", len(self._parameters), most=MAX_DIMENSIONS
        )
        for name, parameter in self._parameters.items():
            if not isinstance(name, str):
                raise InputError(f"A parameter's name must be a string, not {name!r}.")
            if not isinstance(parameter, Parameter):
                raise InputError(
                    f"The parameter {name!r} must be a Float, Int, Ordinal or Choice, not "
                    f"{parameter!r}. A fixed value is a Choice of one."
                )
        self.conditions = read_conditions(self._parameters)
        self.constraints: tuple[Callable[[Config], object], ...] = ()
        self._fillers = np.array([parameter.filler for parameter in self._parameters.values()])

    @property
    def parameters(self) -> Mapping[str, Parameter]:
        """The parameters by name, in the order of the cube's axes."""
        return types.MappingProxyType(self._parameters)

    @property
    def size(self) -> int | None:
        """The number of distinct configs, `where` aside, or None if a parameter is continuous."""
        return None if self._tree is None else self._tree.size

    def where(self, constraint: Callable[[Config], object]) -> "Space":
        """Return this space without the configs for which `constraint(config)` is false."""
        if not callable(constraint):
            raise InputError(f"where needs a function of a config, not {constraint!r}.")
        narrowed = copy.copy(self)
        narrowed.constraints = (*self.constraints, constraint)
        return narrowed

    def decode(self, positions: ArrayLike) -> np.ndarray:
        """Return the codes (n, d) at `positions` (n, d), which are clipped to the cube first."""
        # Unlike clip, fmax also takes a NaN into the cube.
        inside = np.fmin(np.fmax(self._rows(positions), 0.0), 1.0)
        columns = [p.decode(inside[:, axis]) for axis, p in enumerate(self._parameters.values())]
        return self._canonical(np.stack(columns, axis=1))

    def positions(self, codes: ArrayLike) -> np.ndarray:
        """Return the positions (n, d) of `codes` (n, d): a discrete value's cell centre."""
        rows = self._rows(codes)
        columns = [p.positions(rows[:, axis]) for axis, p in enumerate(self._parameters.values())]
        return np.stack(columns, axis=1)

    def active(self, codes: ArrayLike) -> np.ndarray:
        """Return whether each parameter's `when` is met, as booleans (n, d)."""
        rows = self._rows(codes)
        active = np.ones(rows.shape, bool)
        for child, parent, wanted in self.conditions:
            nearest = wanted.take(wanted.searchsorted(rows[:, parent]), mode="clip")
            active[:, child] &= active[:, parent] & (nearest == rows[:, parent])
        return active

    def config(self, code_row: ArrayLike) -> Config:
        """Return the config of one row of codes (d,). Inactive parameters are absent."""
        return self.configs(np.asarray(code_row)[None])[0]

    def configs(self, codes: ArrayLike) -> list[Config]:
        """Return the configs of `codes` (n, d)."""
        rows = self._rows(codes)
        values = zip(*(column.tolist() for column in self.columns(rows).values()), strict=True)
        items = (zip(self._parameters, row, strict=True) for row in values)
        if not self.conditions:
            return [Config(row) for row in items]
        return [
            Config(item for item, on in zip(row, active, strict=True) if on)
            for row, active in zip(items, self.active(rows).tolist(), strict=True)
        ]

    def columns(self, codes: ArrayLike) -> dict[str, np.ndarray]:
        """Return each parameter's values (n,). Where it is inactive, its first value stands in."""
        rows = self._rows(codes)
        return {
            name: parameter.column(rows[:, axis])
            for axis, (name, parameter) in enumerate(self._parameters.items())
        }

    def encode(self, config: Mapping[str, Any], fill: ArrayLike) -> np.ndarray:
        """Return the codes (d,) of a config. What it lacks comes from the position `fill`.

        A value given for a conditional parameter also selects a parent value that makes it
        active, unless the config gives the parent too.
        """
        if not isinstance(config, Mapping):
            raise InputError(f"A config must map parameter names to values, not {config!r}.")
        for name in config:
            if name not in self._parameters:
                raise unknown("parameter", name, self._parameters)
        inside = np.clip(self._rows(np.asarray(fill)[None])[0], 0, 1)
        row = np.empty(self.dimensions)
        for axis, (name, parameter) in enumerate(self._parameters.items()):
            try:
                given = name in config
                row[axis] = (
                    parameter.code(config[name]) if given else parameter.decode(inside[axis])
                )
            except InputError as error:
                raise InputError(f"Bad value for {name!r}: {error}") from None
        fixed = {axis for axis, name in enumerate(self._parameters) if name in config}
        options: dict[int, np.ndarray] = {}
        for child, parent, wanted in reversed(self.conditions):
            if (child in fixed or child in options) and parent not in fixed:
                shared = np.intersect1d(options.get(parent, wanted), wanted)
                options[parent] = shared if shared.size else options[parent]
        for parent, wanted in options.items():
            row[parent] = wanted[min(int(inside[parent] * wanted.size), wanted.size - 1)]
        return self._canonical(row[None])[0]

    def allowed(self, codes: ArrayLike) -> np.ndarray:
        """Return whether each row of `codes` (n, d) passes every `where`, as booleans (n,)."""
        rows = self._rows(codes)
        if not self.constraints:
            return np.ones(len(rows), bool)
        return np.array([self._passes(config) for config in self.configs(rows)], bool)

    def numbered(self, ranks: ArrayLike) -> np.ndarray:
        """Return the codes (n, d) of the configs with the numbers `ranks`, each below `size`."""
        if self._tree is None or self._tree.size >= 2**63:
            raise InputError("Only a discrete space of under 2**63 configs can number them.")
        return self._tree.codes(np.asarray(ranks, np.int64))

    def _passes(self, config: Config) -> bool:
        try:
            verdicts = (constraint(config) for constraint in self.constraints)
            return all(map(_verdict, verdicts))
        except KeyError as error:
            name = error.args[0] if error.args else None
            if not isinstance(name, str) or name in config:
                raise
            if name not in self._parameters:
                raise unknown("parameter in `where`:", name, self._parameters) from error
            raise InputError(
                f"A `where` constraint read {name!r}, which is inactive in {config}. "
                f"Use config.get({name!r}, default)."
            ) from error

    @functools.cached_property
    def _tree(self) -> Tree | None:
        sizes = [parameter.size or 0 for parameter in self._parameters.values()]
        return Tree(sizes, self.conditions) if all(sizes) else None

    def _rows(self, points: ArrayLike) -> np.ndarray:
        rows = np.asarray(points, np.float64)
        if rows.ndim != 2 or rows.shape[1] != self.dimensions:
            raise InputError(f"Expected points of shape (n, {self.dimensions}), not {rows.shape}.")
        return rows

    def _canonical(self, codes: np.ndarray) -> np.ndarray:
        if self.conditions:
            codes = np.where(self.active(codes), codes, self._fillers)
        return codes + 0.0  # Adding zero turns -0.0 into 0.0.

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Space)
            and list(self._parameters.items()) == list(other._parameters.items())
            and self.constraints == other.constraints
        )

    def __hash__(self) -> int:
        return hash(tuple(self._parameters.items()))

    def __repr__(self) -> str:
        words = ", ".join(f"{name}={parameter!r}" for name, parameter in self._parameters.items())
        return f"Space({words})" + ".where(...)" * len(self.constraints)


def _verdict(result: object) -> bool:
    if result is None:
        raise InputError("A `where` constraint returned None. It must return True or False.")
    return bool(result)
