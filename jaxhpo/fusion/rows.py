"""Whether a trace is a weighted sum over rows, which can then be computed a few rows at a time.

The claim to prove is `result = sum(weights[i] * f(rows[i]))`, with one `f` for all rows. Slots
whose positions correspond are joined into an axis. A slot is *pinned* where its positions mix or
are told apart. The claim holds if the results are linear in the weights, and no slot of the rows'
axis is pinned. A primitive that is not known here pins all its slots.
"""

import operator
from collections.abc import Iterable, Sequence
from enum import IntFlag
from functools import reduce

import numpy as np

from jaxhpo.fusion.axes import aligned
from jaxhpo.fusion.program import Block, Edge, Node
from jaxhpo.fusion.rules import RULES
from jaxhpo.fusion.tracing import Trace


class _Kind(IntFlag):
    """How a value depends on the weights. The kind of a sum is the union of its terms' kinds."""

    ZERO = 0
    LINEAR = 1
    FREE = 2
    OTHER = LINEAR | FREE


_ALL, _FIRST, _EITHER = [slice(None)], [slice(1)], [slice(1), slice(1, 2)]
# Each slice holds operands in which the primitive is linear, all at once.
_LINEAR_IN = {
    **dict.fromkeys(["add", "add_any", "sub", "neg", "copy", "concatenate", "split", "pad"], _ALL),
    **dict.fromkeys(["div", "slice", "dynamic_slice", "rev", "cumsum"], _FIRST),
    **dict.fromkeys(["reduce_window_sum", "select_and_scatter_add"], _FIRST),
    **dict.fromkeys(["mul", "dot_general", "conv_general_dilated"], _EITHER),
    "select_n": [slice(1, None)],
    "dynamic_update_slice": [slice(2)],
    "scatter-add": [slice(0, 3, 2)],
}


def with_rows(
    trace: Trace, count: int, *, rows: Sequence[int], weights: int, sums: int
) -> Trace | None:
    """Return `trace` for `count` rows, or None if its rows cannot be shown to be independent.

    Args:
        count: At least 2, like the trace's own number of rows.
        rows: The flat inputs that have the rows as their first axis.
        weights: The one of them that weighs the rows.
        sums: How many of the first outputs are weighted sums. The others must ignore the rows.
    """
    proof, main = _Proof(trace), trace.program.main
    shapes = [trace.program.variables[variable].shape for variable in main.inputs]
    proof.join(*(shapes[place][:1] for place in rows))
    for place, shape in enumerate([*shapes, *(edge.shape for edge in main.outputs)]):
        proof.pinned.update(shape[1:] if place in rows else shape)
    given = [_Kind.LINEAR if place == weights else _Kind.FREE for place in range(len(shapes))]
    kinds = proof.block(main, given)
    axes = np.array([proof.axis(slot) for slot in range(len(trace.sizes))])
    along = axes == axes[shapes[weights][0]]
    if (
        along[list(proof.pinned)].any()
        or any(_Kind.FREE in kind for kind in kinds[:sums])
        or any(_Kind.LINEAR in kind for kind in kinds[sums:])
    ):
        return None
    return trace.resized(np.where(along, count, trace.sizes))


class _Proof:
    """One walk over a trace."""

    def __init__(self, trace: Trace) -> None:
        program, self._sizes, self._links = trace.program, trace.sizes.tolist(), trace.wiring.links
        self._shapes = [variable.shape for variable in program.variables]
        self._parents = list(range(len(self._sizes)))
        self.pinned = {slot for variable in program.arrays for slot in self._shapes[variable]}
        self._kinds = dict.fromkeys(program.arrays, _Kind.FREE)
        end = 0
        for variable in program.scalars:
            start, end = end, end + program.variables[variable].dtype.itemsize
            self._kinds[variable] = _Kind.FREE if trace.scalars[start:end].any() else _Kind.ZERO

    def axis(self, slot: int) -> int:
        """Return the slot that stands for all those that are joined to `slot`."""
        parents = self._parents
        while parents[slot] != slot:
            parents[slot] = parents[parents[slot]]
            slot = parents[slot]
        return slot

    def join(self, *shapes: Sequence[int]) -> None:
        """Join the first slots of all `shapes`, then the second ones, and so on."""
        for first, *rest in zip(*shapes, strict=True):
            for slot in rest:
                self._parents[self.axis(slot)] = self.axis(first)

    def block(self, block: Block, kinds: Iterable[_Kind]) -> list[_Kind]:
        """Return the kinds of a block's outputs, given those of its inputs."""
        self._kinds.update(zip(block.inputs, kinds, strict=True))
        for node in block.nodes:
            operands = list(map(self._read, node.operands))
            if node.name == "scan":
                results = self._scan(node, operands)
            else:
                self._follow(node, operands)
                results = [_result(node, operands)] * len(node.results)
            self._kinds.update(zip(node.results, results, strict=True))
        return list(map(self._read, block.outputs))

    def _read(self, edge: Edge) -> _Kind:
        kind, source = self._kinds[edge.variable], self._shapes[edge.variable]
        route, summed, spread = self._links[edge.link]
        for old, new in route:
            slots = [source[axis] for axis in old], [edge.shape[axis] for axis in new]
            if len(old) == len(new) == 1:
                self.join(*slots)
            else:
                self.pinned.update(*slots)
        # Only weighted values may be summed over the rows, and no such sum may return to them.
        if _Kind.FREE in kind:
            self.pinned.update(source[axis] for axis in summed)
        if _Kind.LINEAR in kind:
            self.pinned.update(edge.shape[axis] for axis in spread)
        return kind

    def _follow(self, node: Node, kinds: Sequence[_Kind]) -> None:
        """Join the slots that pass through a primitive, and pin the others."""
        if not node.exact and node.name in RULES and RULES[node.name].elementwise:
            return  # Its operands have the slots of its result.
        operands, results = (
            [e.shape for e in node.operands],
            [self._shapes[v] for v in node.results],
        )
        weighted = [s for s, kind in zip(operands, kinds, strict=True) if _Kind.LINEAR in kind]
        passed: set[int] = set()
        for group in aligned(node, operands + results, self._sizes):
            self.join(*([slot] for slot in group))
            # The same two conditions as on an edge.
            if all(set(group).intersection(shape) for shape in weighted or results):
                passed.update(group)
        self.pinned |= {slot for shape in operands + results for slot in shape} - passed

    def _scan(self, node: Node, kinds: list[_Kind]) -> list[_Kind]:
        [body], count = node.blocks, node.params["carry"]
        carried = slice(node.params["consts"], node.params["consts"] + count)
        inputs, outputs = [self._shapes[v] for v in body.inputs], [e.shape for e in body.outputs]
        outer = [*(edge.shape for edge in node.operands), *(self._shapes[v] for v in node.results)]
        for whole, step in zip(outer, inputs + outputs, strict=True):
            stacked = len(whole) - len(step)
            self.pinned.update(whole[:stacked])
            self.join(whole[stacked:], step)
        for first, then in zip(inputs[carried], outputs, strict=False):
            self.join(first, then)
        # A carry that starts as zero shows its kind only after a step or two.
        before = self.pinned
        while True:
            self.pinned = set(before)
            results = self.block(body, kinds)
            carry = list(map(operator.or_, kinds[carried], results))
            if carry == kinds[carried]:
                return carry + results[count:]
            kinds[carried] = carry


def _result(node: Node, kinds: Sequence[_Kind]) -> _Kind:
    weighted = {place for place, kind in enumerate(kinds) if _Kind.LINEAR in kind}
    return min(
        (
            reduce(operator.or_, kinds[option])
            for option in ([] if node.exact else _LINEAR_IN.get(node.name, []))
            if weighted.issubset(range(len(kinds))[option])
        ),
        default=_Kind.OTHER if weighted else _Kind.FREE,
    )
