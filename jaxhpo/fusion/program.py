"""The structure that all traces of one key share.

A program holds no sizes. Every axis, offset and trip count is a *slot*: a position in the size
vector that each trace carries. Likewise it says where constants are used, but not their values.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

from jax.extend.core import Primitive

Slots = range


class Variable(NamedTuple):
    """An input, a constant or a result."""

    dtype: Any
    shape: Slots


class Edge(NamedTuple):
    """One use of a variable, in the shape that its user sees. Each trace has a link for it."""

    variable: int
    link: int
    shape: Slots


class Node(NamedTuple):
    """One primitive. If it is `exact` it has no rule, and its shapes are part of the key."""

    name: str
    primitive: Primitive
    params: dict[str, Any]
    operands: tuple[Edge, ...]
    results: tuple[int, ...]
    numbers: Slots
    blocks: tuple["Block", ...]
    exact: bool
    partitionable: bool


class Block(NamedTuple):
    """The whole program, a loop's body or a branch."""

    inputs: tuple[int, ...]
    nodes: tuple[Node, ...]
    outputs: tuple[Edge, ...]


@dataclass(frozen=True, eq=False)
class Program:
    """The main block, with the variables that hold scalar and array constants.

    `lines` spells out everything that the key digests: a name and its details for each step.
    """

    main: Block
    variables: tuple[Variable, ...]
    scalars: tuple[int, ...]
    arrays: tuple[int, ...]
    lines: tuple[tuple[str, str], ...]
