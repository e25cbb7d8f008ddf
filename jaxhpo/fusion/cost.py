"""What a program costs at any padded sizes, from products of its slots."""

import weakref
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxhpo.fusion.program import Block, Node, Program
from jaxhpo.fusion.rules import RULES

Term = Sequence[int]


class Cost(NamedTuple):
    """The work of one call, with loops multiplied out. A `while` counts once, and every branch.

    Attributes:
        flops: Of matrix products and convolutions.
        conv_flops: The convolutions' part of `flops`.
        elements: Written by all other primitives.
        operations: Kernels, if each chain of elementwise primitives becomes one.
        bytes: A rough peak of the values alive at once.
    """

    flops: np.ndarray
    conv_flops: np.ndarray
    elements: np.ndarray
    operations: np.ndarray
    bytes: np.ndarray


class _Terms:
    """The products of slots that make up each part of a program's cost."""

    def __init__(self, program: Program) -> None:
        self._variables = program.variables
        self._work: dict[str, list[Term]] = {"dots": [], "convs": [], "elements": [], "kernels": []}
        self.channels: list[int] = []
        self._clock = 0
        self._born = dict.fromkeys((*program.main.inputs, *program.arrays), 0)
        self._last_used: dict[int, int] = {}
        self._walk(program.main, ())
        self.work = [_table(terms) for terms in self._work.values()]
        stored = [program.variables[variable] for variable in self._born]
        self.stored = _table([variable.shape for variable in stored])
        self.itemsizes = np.array([getattr(variable.dtype, "itemsize", 0) for variable in stored])
        # The caller holds the inputs to the end.
        self._last_used.update(dict.fromkeys(program.main.inputs, self._clock))
        freed = [self._last_used.get(variable, born) + 0.5 for variable, born in self._born.items()]
        self.events = np.argsort([*self._born.values(), *freed], kind="stable")

    def _walk(self, block: Block, trips: tuple[int, ...]) -> None:
        stored = {edge.variable for edge in block.outputs}
        for node in block.nodes:
            if not _fuses(node):
                stored.update(node.results, (edge.variable for edge in node.operands))
        for node in block.nodes:
            for inner in node.blocks:
                self._walk(inner, (*trips, *node.numbers))
            self._clock += 1
            self._last_used.update((edge.variable, self._clock) for edge in node.operands)
            if kept := stored.intersection(node.results):
                self._born.update(dict.fromkeys(sorted(kept), self._clock))
                self._work["kernels"].append(trips)
            if not node.blocks:
                self._count(node, trips)
        self._last_used.update((edge.variable, self._clock) for edge in block.outputs)

    def _count(self, node: Node, trips: tuple[int, ...]) -> None:
        written = [(*trips, *self._variables[result].shape) for result in node.results]
        if node.name == "dot_general":
            (contracted, _), _ = node.params["dimension_numbers"]
            inner = [node.operands[0].shape[axis] for axis in contracted]
            self._work["dots"].append((*written[0], *inner))
        elif node.name == "conv_general_dilated":
            inner = [node.operands[1].shape[a] for a in node.params["dimension_numbers"][1][1:]]
            self._work["convs"].append((*written[0], *inner))
            result = self._variables[node.results[0]]
            self.channels.append(result.shape[node.params["dimension_numbers"][2][1]])
        else:
            self._work["elements"].extend(written)


def _fuses(node: Node) -> bool:
    return not node.exact and node.name in RULES and RULES[node.name].elementwise


def _table(terms: Sequence[Term]) -> np.ndarray:
    """Return one column of slots for each term, filled up with the last slot, which will hold 1."""
    table = np.full((max(map(len, terms), default=0), len(terms)), -1)
    for column, term in enumerate(terms):
        table[: len(term), column] = term
    return table


_terms: weakref.WeakKeyDictionary[Program, _Terms] = weakref.WeakKeyDictionary()


def _terms_of(program: Program) -> _Terms:
    return _terms.get(program) or _terms.setdefault(program, _Terms(program))


def channels(program: Program) -> list[int]:
    """Return the slots that hold the output channels of convolutions."""
    return _terms_of(program).channels


def cost(program: Program, sizes: np.ndarray) -> Cost:
    """Return the cost of `program` at each size vector in `sizes`, of shape (..., slots)."""
    terms = _terms_of(program)
    sizes = np.asarray(sizes, np.float64)
    sizes = np.concatenate([sizes, np.ones((*sizes.shape[:-1], 1))], axis=-1)
    dots, convs, elements, kernels = (sizes[..., table].prod(-2).sum(-1) for table in terms.work)
    stored = sizes[..., terms.stored].prod(-2) * terms.itemsizes
    alive = np.concatenate([stored, -stored], axis=-1)[..., terms.events].cumsum(-1)
    return Cost(2 * (dots + convs), 2 * convs, elements, kernels, alive.max(-1, initial=0))
