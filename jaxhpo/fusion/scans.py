"""Scans, with the matrix products that no step waits for moved out of the loop.

A recurrent layer multiplies each step's input by its weights, and its gradient adds up a product
for each step. Both become one large product, before and after the loop.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxhpo.fusion.lowering.products import multiply
from jaxhpo.fusion.padded import Padded, Sizes, fit, invariant, padded_shape
from jaxhpo.fusion.program import Edge, Node

if TYPE_CHECKING:
    from jaxhpo.fusion.interpreter import Interpreter

Arrays = dict[int, Any]
"""Arrays by variable."""


class Scan:
    """One scan in one lane."""

    def __init__(self, lane: "Interpreter", node: Node, operands: list[Padded]) -> None:
        self._lane, self._params, [self._body] = lane, node.params, node.blocks
        [self._length] = lane.sizes_of(node.numbers)
        carried, scanned = node.params["consts"], node.params["consts"] + node.params["carry"]
        pairs = list(zip(self._body.inputs, operands, strict=True))
        self._consts = dict(zip(self._body.inputs, invariant(operands[:carried]), strict=False))
        self._first = {variable: x.array for variable, x in pairs[carried:scanned]}
        self._xs = {variable: x.array for variable, x in pairs[scanned:]}
        self._makers = {result: inner for inner in self._body.nodes for result in inner.results}

    def run(self) -> list[Any]:
        """Return the last carry, and then the stacked outputs."""
        lane, body, count = self._lane, self._body, len(self._first)
        terms, saved = self._sums()
        early = [node for node in body.nodes if self._needs_no_carry(node)]
        early = early if self._affordable([*saved, *(node.results[0] for node in early)]) else []
        waiting = [node for node in body.nodes if not any(node is moved for moved in early)]

        def products(known: dict[int, Padded]) -> Arrays:
            lane.evaluate(early, known)
            return {node.results[0]: known[node.results[0]].array for node in early}

        def step(carry: Arrays, item: tuple[Arrays, Any]) -> tuple[Arrays, Any]:
            xs, inside = item
            known = self._known(self._first | carry | xs)
            lane.evaluate(waiting, known)
            outputs = [lane.read(edge, known).array for edge in body.outputs]
            new = {v: x for v, x in zip(self._first, outputs, strict=False) if v in carry}
            if inside is not None:
                new = {v: lax.select(inside, x, carry[v]) for v, x in new.items()}
            return new, (outputs[count:], {v: known[v].array for v in saved})

        carry, (ys, stacked) = lax.scan(
            step,
            {v: x for v, x in self._first.items() if v not in terms},
            (self._xs | (self._each(products, self._xs) if early else {}), self._length.inside),
            length=self._length.padded,
            reverse=self._params["reverse"],
            unroll=self._params["unroll"],
        )
        for variable, term in terms.items():
            carry[variable] = self._first[variable] + self._total(term, self._xs | stacked)
        return [*(carry[variable] for variable in self._first), *ys]

    def _known(self, arrays: Arrays) -> dict[int, Padded]:
        return self._lane.enter({**self._consts, **arrays})

    def _each(self, function: Callable[[dict[int, Padded]], Any], stacked: Arrays) -> Any:
        """Apply `function` to what is known at each step, for all steps at once."""
        return jax.vmap(lambda arrays: function(self._known(arrays)))(stacked)

    def _needs_no_carry(self, node: Node) -> bool:
        sources = [edge.variable for edge in node.operands]
        kinds = {(source in self._xs, source in self._consts) for source in sources}
        return _is_product(node) and kinds == {(True, False), (False, True)}

    def _affordable(self, variables: Sequence[int]) -> bool:
        """Say whether keeping these for every step at most doubles what the scan keeps anyway."""
        lane, ys = self._lane, self._body.outputs[len(self._first) :]
        # An output is measured after its edge, which may sum most of its variable away.
        kept = [*map(lane.shape, self._xs), *(lane.sizes_of(edge.shape) for edge in ys)]
        return _elements(map(lane.shape, variables)) <= _elements(kept)

    def _sums(self) -> tuple[dict[int, Edge], list[int]]:
        """Return the term of each carry that can be summed afterwards, and what to save for it."""
        body = self._body
        edges = [*body.outputs, *(edge for node in body.nodes for edge in node.operands)]
        uses = Counter(edge.variable for edge in edges)
        terms = {}
        for variable, output in zip(self._first, body.outputs, strict=False):
            adding = self._makers.get(output.variable)
            if adding is None or adding.exact or adding.name not in ("add", "add_any"):
                continue
            own, term = sorted(adding.operands, key=lambda edge: edge.variable != variable)
            alone = own.variable == variable and uses[variable] == uses[output.variable] == 1
            if alone and self._lane.is_direct(own) and self._lane.is_direct(output):
                terms[variable] = term
        changing = {*self._makers, *self._xs, *self._first}
        products = {
            variable: [edge.variable for edge in maker.operands]
            for variable, term in terms.items()
            if (maker := self._makers.get(term.variable)) and _is_product(maker)
            if uses[term.variable] == 1 and all(e.variable in changing for e in maker.operands)
        }
        saved = sorted({v for factors in products.values() for v in factors} - self._xs.keys())
        if self._length.varies or not self._affordable(saved):
            return {}, []
        # A bias's gradient is a plain sum of something that is saved anyway.
        return {v: t for v, t in terms.items() if v in products or t.variable in saved}, saved

    def _total(self, term: Edge, stacked: Arrays) -> Any:
        """Return the sum of `term` over all steps."""
        lane, variable = self._lane, term.variable
        if variable in stacked:
            total = lax.reduce_sum(stacked[variable], (0,))
        else:
            total = self._summed_product(self._makers[variable], stacked)
        return lane.read(term, lane.enter({variable: total})).array

    def _summed_product(self, node: Node, stacked: Arrays) -> Any:
        contracted, _ = node.params["dimension_numbers"]

        def factors(known: dict[int, Padded]) -> list[Any]:
            pairs = zip(node.operands, contracted, strict=True)
            return [self._lane.read(edge, known).zeroed(axes) for edge, axes in pairs]

        # The steps join the first contracted axis.
        lhs, rhs = (
            lax.collapse(jnp.moveaxis(x, 0, axes[0]), axes[0], axes[0] + 2)
            for x, axes in zip(self._each(factors, stacked), contracted, strict=True)
        )
        total = multiply(lhs, rhs, node.params, self._lane.platform)
        return fit(total, padded_shape(self._lane.shape(node.results[0])))


def _elements(shapes: Iterable[Sizes]) -> int:
    return sum(math.prod(padded_shape(shape)) for shape in shapes)


def _is_product(node: Node) -> bool:
    if node.name != "dot_general" or node.exact:
        return False
    (contracted, _), _ = node.params["dimension_numbers"]
    return bool(contracted)
