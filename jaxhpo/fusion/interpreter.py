"""Runs a program on padded arrays, with one rule for each primitive."""

import contextlib
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxhpo.fusion.links import Route
from jaxhpo.fusion.padded import Padded, Size, Sizes, fit, invariant, padded_shape, regroup
from jaxhpo.fusion.program import Block, Edge, Node, Program, Slots
from jaxhpo.fusion.rules import RULES, Call
from jaxhpo.fusion.scans import Scan


@dataclass(frozen=True)
class Interpreter:
    """A program with one lane's sizes, routes and constants."""

    program: Program
    sizes: Sequence[Size]
    routes: Sequence[tuple[Route, ...]]
    choices: Mapping[int, Any]
    constants: Mapping[int, Any]
    platform: str

    def run(self, block: Block, inputs: Sequence[Any]) -> list[Any]:
        """Return the outputs of `block`. Its inputs are arrays or `Padded` ones."""
        known = self.enter(dict(zip(block.inputs, inputs, strict=True)))
        self.evaluate(block.nodes, known)
        return [self.read(edge, known).array for edge in block.outputs]

    def enter(self, values: Mapping[int, Any]) -> dict[int, Padded]:
        """Return what a block knows at first, given arrays or `Padded` ones by variable."""
        return {
            variable: x.copy() if isinstance(x, Padded) else Padded(x, self.shape(variable))
            for variable, x in values.items()
        }

    def evaluate(self, nodes: Sequence[Node], known: dict[int, Padded]) -> None:
        """Add the results of `nodes` to what is `known`."""
        for node in nodes:
            known |= self.enter(dict(zip(node.results, self._node(node, known), strict=True)))

    def sizes_of(self, slots: Slots) -> Sizes:
        """Return the lane's size in each of these slots."""
        return tuple(self.sizes[slots.start : slots.stop])

    def shape(self, variable: int) -> Sizes:
        """Return the lane's sizes of a variable."""
        return self.sizes_of(self.program.variables[variable].shape)

    def _source(self, edge: Edge, known: Mapping[int, Padded]) -> Padded:
        variable = edge.variable
        return known.get(variable) or Padded(self.constants[variable], self.shape(variable))

    def is_direct(self, edge: Edge) -> bool:
        """Say whether `edge` sees its variable as it is, in every lane."""
        before, after = self.shape(edge.variable), self.sizes_of(edge.shape)
        return all(_stays(before, route, after) for route in self.routes[edge.link])

    def read(self, edge: Edge, known: Mapping[int, Padded]) -> Padded:
        """Return a variable as `edge` sees it."""
        source, sizes = self._source(edge, known), self.sizes_of(edge.shape)
        options = [_follow(source, route, sizes) for route in self.routes[edge.link]]
        if len(options) == 1:
            return options[0]
        return Padded(lax.select_n(self.choices[edge.link], *(x.array for x in options)), sizes)

    def _node(self, node: Node, known: Mapping[int, Padded]) -> Sequence[Any]:
        rule = None if node.exact else RULES.get(node.name)
        operands = [
            self._source(edge, known)
            if rule and rule.takes_scalars and not self.shape(edge.variable)
            else self.read(edge, known)
            for edge in node.operands
        ]
        if node.blocks and node.name == "scan":
            return Scan(self, node, operands).run()
        if node.blocks:
            return {"while": self._while, "cond": self._cond}[node.name](node, operands)
        shapes = [self.shape(result) for result in node.results]
        call = Call(node.primitive, node.params, self.sizes_of(node.numbers), shapes, self.platform)
        changed = node.partitionable != jax.threefry_partitionable.value
        with (
            jax.threefry_partitionable(node.partitionable) if changed else contextlib.nullcontext()
        ):
            results = (
                rule.emit(call, *operands) if rule else call.bind(*(x.array for x in operands))
            )
        results = results if node.primitive.multiple_results else [results]
        if rule is None:
            return results
        return [fit(x, padded_shape(sizes)) for x, sizes in zip(results, shapes, strict=True)]

    def _while(self, node: Node, operands: list[Padded]) -> list[Any]:
        (test, body), first = node.blocks, node.params["cond_nconsts"]
        second = first + node.params["body_nconsts"]
        consts = invariant(operands[:second])
        return lax.while_loop(
            lambda carry: self.run(test, [*consts[:first], *carry])[0],
            lambda carry: self.run(body, [*consts[first:], *carry]),
            [x.array for x in operands[second:]],
        )

    def _cond(self, node: Node, operands: list[Padded]) -> list[Any]:
        index, *arrays = (x.array for x in operands)
        branches = [lambda *xs, block=block: self.run(block, xs) for block in node.blocks]
        return lax.switch(index, branches, *arrays)


def _follow(value: Padded, route: Route, sizes: Sizes) -> Padded:
    """Sum, transpose, reshape and broadcast `value` along `route`, to `sizes`."""
    if _stays(value.sizes, route, sizes):
        return value
    route = tuple(sorted(route, key=lambda group: group[1]))
    sources = [axis for old, _ in route for axis in old]
    targets = [axis for _, new in route for axis in new]
    rest = [axis for axis in range(len(value.sizes)) if axis not in sources]
    summed = tuple(axis for axis in rest if not value.sizes[axis].is_one)
    kept = [axis for axis in range(len(value.sizes)) if axis not in summed]
    groups = [
        (tuple(value.sizes[axis] for axis in old), tuple(sizes[axis] for axis in new))
        for old, new in route
    ]

    def move(array: Any) -> Any:
        order = [kept.index(axis) for axis in (*sources, *rest) if axis in kept]
        array = lax.transpose(array, order)
        if any(old != new for old, new in groups):
            array = lax.reshape(array, [math.prod(padded_shape(old)) for old, _ in groups])
            for axis, (old, new) in enumerate(groups):
                array = regroup(array, axis, old, new)
        array = lax.reshape(array, [sizes[axis].padded for axis in targets])
        array = lax.transpose(array, np.argsort(targets).tolist())
        return lax.broadcast_in_dim(array, padded_shape(sizes), sorted(targets))

    if summed and not jnp.issubdtype(value.array.dtype, np.number):
        # Nothing sums flags or keys: in the lanes that take this route, those axes have size 1.
        shape = [1 if axis in summed else n for axis, n in enumerate(value.array.shape)]
        return Padded(move(lax.squeeze(fit(value.array, shape), summed)), sizes)
    if summed:
        return Padded(move(value.summed(summed)), sizes)
    spread = [size for axis, size in enumerate(sizes) if axis not in targets]
    # A transposed value shares the masked copy of its source.
    shares = all(old == new for old, new in groups) and not any(size.varies for size in spread)
    return Padded(move(value.array), sizes, (lambda: move(value.zeroed())) if shares else None)


def _stays(before: Sizes, route: Route, after: Sizes) -> bool:
    """Say whether `route` leaves every axis as it is."""
    fixed = {axis for old, new in route if old == new for axis in old}
    return before == after and all(a in fixed or size.is_one for a, size in enumerate(after))
