"""The `when` conditions of a space: what is active, and how many configs that leaves."""

import collections
import contextlib
import graphlib
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from jaxhpo.errors import InputError, suggestion
from jaxhpo.space.parameters import Parameter, listed


class Condition(NamedTuple):
    """Axis `child` is active only if axis `parent` is active and at one of `codes`."""

    child: int
    parent: int
    codes: np.ndarray


def read_conditions(parameters: Mapping[str, Parameter]) -> tuple[Condition, ...]:
    """Return the conditions of `parameters`, those of a parent before those of its children."""
    axes = {name: axis for axis, name in enumerate(parameters)}
    try:
        graph = graphlib.TopologicalSorter({name: p.when for name, p in parameters.items()})
        order = [name for name in graph.static_order() if name in axes]
    except graphlib.CycleError as error:
        circle = " -> ".join(error.args[1])
        raise InputError(f"The `when` conditions form a circle: {circle}.") from None
    conditions = []
    for name in order:
        for parent, wanted in parameters[name].when.items():
            where = f"The `when` of {name!r}"
            if parent not in axes:
                raise InputError(
                    f"{where} names an unknown parameter {parent!r}.{suggestion(parent, axes)}"
                )
            if parameters[parent].size is None:
                raise InputError(
                    f"{where} can never be met, since {parent!r} is continuous. Give it a step."
                )
            try:
                codes = _codes(parameters[parent], wanted)
            except InputError as error:
                raise InputError(f"{where} cannot be met by {parent!r}: {error}") from None
            conditions.append(Condition(axes[name], axes[parent], np.unique(codes)))
    return tuple(conditions)


def _codes(parent: Parameter, wanted: Any) -> list[float]:
    if not isinstance(wanted, list | tuple | set | frozenset | range):
        return [parent.code(wanted)]
    with contextlib.suppress(InputError):  # A tuple or list may itself be one of the values.
        return [parent.code(wanted)]
    return [parent.code(value) for value in listed("its list", wanted)]


class _Branch(NamedTuple):
    """Values of a parent that all leave the same parameters active."""

    values: int
    codes: np.ndarray  # With `others`, the codes that are left out.
    others: bool
    rest: frozenset[int]


class Tree:
    """Counts and numbers the distinct configs of a discrete space without listing them.

    Parameters that no condition links are independent, so their counts multiply. In a linked
    group, the values of a root fall into a few branches, whose counts add up.
    """

    def __init__(self, sizes: list[int], conditions: tuple[Condition, ...]) -> None:
        self._sizes = sizes
        self._conditions = conditions
        self._branches: dict[frozenset[int], tuple[int, list[_Branch]]] = {}
        self._counts: dict[frozenset[int], int] = {}
        self._all = frozenset(range(len(sizes)))
        self.size = self._count(self._all)

    def codes(self, ranks: np.ndarray) -> np.ndarray:
        """Return the configs numbered `ranks`, with zeros for their inactive parameters."""
        codes = np.zeros((len(ranks), len(self._sizes)))
        self._write(codes, np.arange(len(ranks)), ranks, self._all)
        return codes

    def _write(
        self, codes: np.ndarray, rows: np.ndarray, ranks: np.ndarray, axes: frozenset[int]
    ) -> None:
        for group in reversed(self._groups(axes)):  # The last parameter varies fastest.
            ranks, within = np.divmod(ranks, self._count(group))
            root, branches = self._split(group)
            for branch in branches:
                each = self._count(branch.rest)
                mine = (within >= 0) & (within < branch.values * each)
                if mine.any():
                    index, rest = np.divmod(within[mine], each)
                    if branch.others:
                        gaps = branch.codes - np.arange(len(branch.codes))
                        codes[rows[mine], root] = index + np.searchsorted(gaps, index, "right")
                    else:
                        codes[rows[mine], root] = branch.codes[index]
                    self._write(codes, rows[mine], rest, branch.rest)
                within = within - branch.values * each

    def _count(self, axes: frozenset[int]) -> int:
        if axes not in self._counts:
            self._counts[axes] = math.prod(
                sum(branch.values * self._count(branch.rest) for branch in self._split(group)[1])
                for group in self._groups(axes)
            )
        return self._counts[axes]

    def _groups(self, axes: frozenset[int]) -> list[frozenset[int]]:
        groups = {axis: frozenset([axis]) for axis in axes}
        for child, parent, _ in self._conditions:
            if child in axes and parent in axes:
                joined = groups[child] | groups[parent]
                groups.update(dict.fromkeys(joined, joined))
        return sorted(set(groups.values()), key=min)

    def _split(self, group: frozenset[int]) -> tuple[int, list[_Branch]]:
        if group in self._branches:
            return self._branches[group]
        inside = [c for c in self._conditions if c.child in group and c.parent in group]
        root = min(group - {condition.child for condition in inside})
        met = collections.defaultdict(set)
        for child, parent, codes in inside:
            for code in codes.tolist() if parent == root else ():
                met[code].add(child)
        alike = collections.defaultdict(list)
        for code in sorted(met):
            alike[frozenset(met[code])].append(code)

        def rest(children: frozenset[int]) -> frozenset[int]:
            off: set[int] = set()
            for child, parent, _ in inside:
                if parent in off or (parent == root and child not in children):
                    off.add(child)
            return group - off - {root}

        branches = [_Branch(len(c), np.array(c), False, rest(on)) for on, c in alike.items()]
        if others := self._sizes[root] - len(met):
            branches.append(_Branch(others, np.array(sorted(met)), True, rest(frozenset())))
        self._branches[group] = root, branches
        return root, branches
