"""From a jaxpr to a program, with the sizes, links and constants that one trace gives it."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend import core

from jaxhpo.fusion import links
from jaxhpo.fusion.fingerprints import Constant, constant, digest, dtype_name, primitive_name, spell
from jaxhpo.fusion.links import Link, Route, Shape
from jaxhpo.fusion.padded import is_key
from jaxhpo.fusion.program import Block, Edge, Node, Program, Slots, Variable
from jaxhpo.fusion.rules import RULES, Form
from jaxhpo.fusion.rules.indexing import batch_unit_axes
from jaxhpo.fusion.rules.rule import types

# The param that holds the body of each kind of call. Derivatives were taken before tracing ended.
_CALLS = {
    "jit": "jaxpr",
    "remat2": "jaxpr",
    "call": "call_jaxpr",
    "closed_call": "call_jaxpr",
    "eval_jaxpr": "call_jaxpr",
    "custom_jvp_call": "call_jaxpr",
    "custom_vjp_call": "call_jaxpr",
}
_ALIASES = frozenset({"copy", "stop_gradient", "name", "device_put", "sharding_constraint"})
_FOLDED = frozenset({"broadcast_in_dim", "reshape", "squeeze", "transpose", "reduce_sum"})


class _Literal(NamedTuple):
    """A constant. Each use gets a variable of its own, so equal values never share by chance."""

    value: Any
    dtype: Any


class _View(NamedTuple):
    """A variable or a constant of shape `base`, seen through `route` in another `shape`."""

    source: int | _Literal
    base: Shape
    route: Route
    shape: Shape


def _shape(atom: Any) -> Shape:
    return getattr(atom.aval, "shape", ())


def _whole(source: int | _Literal, shape: Shape) -> _View:
    return _View(source, shape, links.direct(shape), shape)


def _literal(value: Any, atom: Any) -> _View:
    return _whole(_Literal(value, atom.aval.dtype), _shape(atom))


@lru_cache(maxsize=16)
def _partitionable(context: Any) -> bool:
    with context.manager:
        return jax.threefry_partitionable.value


class Flattened:
    """Walks a jaxpr once: inlines calls, folds links, and sets sizes and constants aside."""

    def __init__(self, jaxpr: Any, consts: Sequence[Any] | None = None) -> None:
        self.sizes: list[int] = []
        self.links: list[Link] = []
        self.scalars: list[bytes] = []
        self.arrays: list[Constant] = []
        self._spelled_links: list[str] = []
        self._variables: list[Variable] = []
        self._scalar_variables: list[int] = []
        self._array_variables: list[int] = []
        self._lines: list[tuple[str, str]] = []
        self._nodes: list[Node] = []
        self._read: dict[Any, Constant] = {}  # by the ids of arrays that the jaxpr keeps alive
        self._hazards = 0  # loops that garbage could keep running, and primitives without a rule
        self._main = self._block(jaxpr, consts)
        self.key = digest("\n".join(map(" ".join, self._lines)).encode())
        self.wiring = digest("".join(self._spelled_links).encode())

    def program(self) -> Program:
        return Program(
            self._main,
            tuple(self._variables),
            tuple(self._scalar_variables),
            tuple(self._array_variables),
            tuple(self._lines),
        )

    def identity(self) -> bytes:
        sizes = np.array(self.sizes, np.int64)
        contents = [array.digest for array in self.arrays]
        return digest(self.key, self.wiring, sizes, b"".join(self.scalars), *contents)

    def _slots(self, sizes: Iterable[int]) -> Slots:
        start = len(self.sizes)
        self.sizes.extend(sizes)
        return range(start, len(self.sizes))

    def _variable(self, dtype: Any, shape: Shape) -> int:
        self._variables.append(Variable(dtype, self._slots(shape)))
        return len(self._variables) - 1

    def _define(self, atoms: Sequence[Any]) -> tuple[tuple[int, ...], list[_View], str]:
        """Return new variables for `atoms`, their views, and their spelling for the key."""
        variables, views, words = [], [], []
        for atom in atoms:
            aval, shape = atom.aval, _shape(atom)
            ordinary = isinstance(aval, jax.core.ShapedArray)
            variables.append(self._variable(aval.dtype if ordinary else None, shape))
            views.append(_whole(variables[-1], shape))
            words.append(f"{dtype_name(aval.dtype)}/{len(shape)}" if ordinary else str(aval))
        return tuple(variables), views, ",".join(words)

    def _edge(self, view: _View, slots: Slots | None = None) -> Edge:
        source = view.source
        if isinstance(source, _Literal):
            source = self._constant(source, view.base)
        link, spelled = links.link(view.route, view.base, view.shape)
        self.links.append(link)
        self._spelled_links.append(spelled)
        return Edge(source, len(self.links) - 1, slots or self._slots(view.shape))

    def _constant(self, literal: _Literal, shape: Shape) -> int:
        variable = self._variable(literal.dtype, shape)
        if shape or is_key(literal.dtype) or literal.dtype == jax.dtypes.float0:
            self._array_variables.append(variable)
            if (use := (id(literal.value), literal.dtype)) not in self._read:
                self._read[use] = constant(literal.value, literal.dtype)
            self.arrays.append(self._read[use])
        else:
            self._scalar_variables.append(variable)
            self.scalars.append(np.asarray(literal.value, literal.dtype).tobytes())
        self._lines.append(("a constant", f"{dtype_name(literal.dtype)}/{len(shape)}"))
        return variable

    def _block(self, jaxpr: Any, consts: Sequence[Any] | None = None) -> Block:
        outer, self._nodes = self._nodes, []
        inputs, views, spelled = self._define(getattr(jaxpr, "jaxpr", jaxpr).invars)
        self._lines.append(("the inputs", spelled))
        outputs = tuple(map(self._edge, self._inline(jaxpr, views, consts)))
        self._lines.append(("the outputs", _spell_edges(outputs)))
        nodes, self._nodes = self._nodes, outer
        return Block(inputs, tuple(nodes), outputs)

    def _inline(
        self, jaxpr: Any, args: list[_View], consts: Sequence[Any] | None = None, caller: str = ""
    ) -> list[_View]:
        consts = getattr(jaxpr, "consts", ()) if consts is None else consts
        jaxpr = getattr(jaxpr, "jaxpr", jaxpr)
        views = dict(zip(jaxpr.invars, args, strict=True))
        for var, value in zip(jaxpr.constvars, consts, strict=True):
            views[var] = _literal(value, var)

        def read(atoms: Sequence[Any]) -> list[_View]:
            return [_literal(a.val, a) if isinstance(a, core.Literal) else views[a] for a in atoms]

        for eqn in jaxpr.eqns:
            if caller == "take_along_axis":
                eqn, operands = self._take_along_axis(eqn, read(eqn.invars))
            else:
                operands = read(eqn.invars)
            views.update(zip(eqn.outvars, self._equation(eqn, operands), strict=True))
        return read(jaxpr.outvars)

    def _take_along_axis(self, eqn: Any, operands: list[_View]) -> tuple[Any, list[_View]]:
        """Give a batch of one row the gather or scatter that larger batches get."""
        if (found := batch_unit_axes(eqn)) is None:
            return eqn, operands
        numbers, index_shape = found
        operands[1] = self._reshape(operands[1], index_shape, eqn.invars[1])
        return eqn.replace(params={**eqn.params, "dimension_numbers": numbers}), operands

    def _equation(self, eqn: core.JaxprEqn, operands: list[_View]) -> list[_View]:
        name, params = primitive_name(eqn.primitive), eqn.params
        if name in _CALLS:
            return self._inline(params[_CALLS[name]], operands, caller=params.get("name", ""))
        if name in _ALIASES:
            return operands
        if name == "convert_element_type" and (same := _converted(eqn, operands[0])):
            return [same]
        # Code for Mosaic kernels, which `jnp.diagonal` carries, never runs in these programs.
        if name == "platform_index" and params["platforms"] == (("mosaic",), None):
            return [_literal(1, eqn.outvars[0])]
        if name == "cond" and params.get("branches_platforms") == (("mosaic",), None):
            return self._inline(params["branches"][1], operands[1:])
        if name == "scan":
            return self._scan(eqn, operands)
        if name == "cond" and not params.get("branches_platforms"):
            return self._node(name, eqn, operands, Form({}), map(self._block, params["branches"]))
        if name == "while" and not params["cond_jaxpr"].out_avals[0].shape:
            self._hazards += 1
            form = Form({count: params[count] for count in ("cond_nconsts", "body_nconsts")})
            blocks = map(self._block, (params["cond_jaxpr"], params["body_jaxpr"]))
            return self._node(name, eqn, operands, form, blocks)
        if any(0 in _shape(atom) for atom in (*eqn.invars, *eqn.outvars)):
            return self._node(name, eqn, operands, None)
        if name in _FOLDED:
            return [self._fold(name, eqn, operands[0])]
        rule = RULES.get(name)
        if rule and rule.needs_partitionable and not _partitionable(eqn.ctx):
            rule = None
        return self._node(name, eqn, operands, rule.describe(eqn) if rule else None)

    def _scan(self, eqn: core.JaxprEqn, operands: list[_View]) -> list[_View]:
        params, hazards = eqn.params, self._hazards
        if "ft_in" in params:
            consts, carry, _ = (len(list(part)) for part in params["ft_in"].unpack())
        else:
            consts, carry = params["num_consts"], params["num_carry"]
        body = self._block(params["jaxpr"])
        kept = {name: params[name] for name in ("reverse", "unroll")}
        # The extra steps of a padded loop run on garbage, which only plain arithmetic tolerates.
        pinned = (params["length"],) if self._hazards > hazards else ()
        form = Form({**kept, "consts": consts, "carry": carry}, (params["length"],), pinned)
        return self._node("scan", eqn, operands, form, [body])

    def _node(
        self,
        name: str,
        eqn: core.JaxprEqn,
        operands: list[_View],
        form: Form | None,
        blocks: Iterable[Block] = (),
    ) -> list[_View]:
        """Add a node. Without a `form` it is exact."""
        blocks, exact = tuple(blocks), form is None
        if form is None:
            self._hazards += 1
            form = Form(eqn.params, pinned=tuple(map(_shape, (*eqn.invars, *eqn.outvars))))
        results, views, spelled = self._define(eqn.outvars)
        if not exact and name in RULES and RULES[name].elementwise:
            shape, slots = views[0].shape, self._variables[results[0]].shape
            edges = tuple(self._edge(view._replace(shape=shape), slots) for view in operands)
        else:
            edges = tuple(map(self._edge, operands))
        partitionable = _partitionable(eqn.ctx)
        params = [(key, spell(value, _spell_jaxpr)) for key, value in sorted(form.params.items())]
        details = f"{_spell_edges(edges)} {spelled} {params} {len(blocks)} {partitionable}"
        if form.pinned:
            why = "which has no padding rule" if exact else "which cannot be padded on that axis"
            self._lines.append((f"the sizes in {name}, {why}", repr(form.pinned)))
        self._lines.append((name, details))
        numbers = self._slots(form.numbers)
        self._nodes.append(
            Node(
                name,
                eqn.primitive,
                form.params,
                edges,
                results,
                numbers,
                blocks,
                exact,
                partitionable,
            )
        )
        return views

    def _fold(self, name: str, eqn: core.JaxprEqn, view: _View) -> _View:
        """Fold a sum or a change of shape into the view."""
        params, shape, atom = eqn.params, _shape(eqn.outvars[0]), eqn.invars[0]
        if name == "reduce_sum":
            axes = tuple(map(int, params["axes"]))
            if (route := links.summed(view.route, view.shape, axes)) is None:
                return self._fold(name, eqn, self._copy(view, atom))
            return _View(view.source, view.base, route, shape)
        if name == "broadcast_in_dim":
            places = tuple(map(int, params["broadcast_dimensions"]))
            return _View(view.source, view.base, links.moved(view.route, places), shape)
        if name == "transpose":
            return _transposed(view, params["permutation"])
        if name == "reshape" and params["dimensions"] is not None:
            view = _transposed(view, params["dimensions"])
        return self._reshape(view, shape, atom)

    def _reshape(self, view: _View, shape: Shape, atom: Any) -> _View:
        if (route := links.reshaped(view.route, view.shape, shape)) is None:
            return self._reshape(self._copy(view, atom), shape, atom)
        return _View(view.source, view.base, route, shape)

    def _copy(self, view: _View, atom: Any) -> _View:
        """Give a view a variable of its own, from which a new link can start."""
        result = self._variable(atom.aval.dtype, view.shape)
        edges = (self._edge(view, self._variables[result].shape),)
        self._lines.append(("a reshape or sum", _spell_edges(edges)))
        copy = core.primitives.copy_p
        self._nodes.append(Node("copy", copy, {}, edges, (result,), range(0), (), False, True))
        return _whole(result, view.shape)


def _transposed(view: _View, order: Sequence[int]) -> _View:
    places = tuple(map(list(order).index, range(len(order))))
    shape = tuple(view.shape[axis] for axis in order)
    return _View(view.source, view.base, links.moved(view.route, places), shape)


def _converted(eqn: core.JaxprEqn, view: _View) -> _View | None:
    """Do a conversion now if it only shows how Python spelled a number: 2 or 2.0, weak or not."""
    old, new = (aval.dtype for aval in types(eqn))
    if old == new:
        return view
    if isinstance(view.source, _Literal) and not view.base and (old, new) == (np.int32, np.float32):
        return view._replace(source=_Literal(np.float32(view.source.value), new))
    return None


def _spell_edges(edges: Iterable[Edge]) -> str:
    return ",".join([f"{edge.variable}/{len(edge.shape)}" for edge in edges])


def _spell_jaxpr(jaxpr: Any) -> str:
    """Spell a jaxpr inside a primitive without a rule by all that it computes."""
    if not hasattr(jaxpr, "consts") and jaxpr.constvars:
        jaxpr = jaxpr.replace(constvars=[], invars=[*jaxpr.constvars, *jaxpr.invars])
    return Flattened(jaxpr).identity().hex()
