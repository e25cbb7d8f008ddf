"""What a function's code does and what it refers to, apart from its layout and its place.

Bytecode is used because it is what really runs: the source may have been edited since the import,
and `python -c` has none.
"""

import bisect
import dis
from collections.abc import Callable, Iterator
from types import CodeType
from typing import Any, NamedTuple

# These depend on line breaks, or on whether an import is in the same file or notebook cell.
_NOISE = {"NOP", "EXTENDED_ARG", "RESUME", "PUSH_NULL", "PRECALL", "NOT_TAKEN"}
_LEAPS = {"JUMP_FORWARD", "JUMP_BACKWARD", "JUMP_BACKWARD_NO_INTERRUPT"}
_ENDS = {"RETURN_VALUE", "RETURN_CONST", "RAISE_VARARGS", "RERAISE"}
_ATTRIBUTES = {"LOAD_ATTR", "LOAD_METHOD"}
_CONSTANTS = {"LOAD_CONST", "LOAD_SMALL_INT"}
_OPERANDS = {"LOAD_FAST", "LOAD_FAST_BORROW", "LOAD_GLOBAL", "LOAD_DEREF"}


class Key(NamedTuple):
    """A constant subscript in a path."""

    value: Any


Path = tuple[Any, ...]
"""A variable's name, and then attribute names and `Key`s, as in args.model["width"]."""


def nested(code: CodeType) -> Iterator[CodeType]:
    """Yield `code`, and that of the functions and comprehensions inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested(constant)


def names(code: CodeType) -> set[str]:
    """Return every global, attribute and module that the code names."""
    return {name for part in nested(code) for name in part.co_names}


def _instructions(code: CodeType) -> list[dis.Instruction]:
    return [
        step._replace(argval=code.co_consts[step.arg or 0]) if step.opcode in dis.hasconst else step
        for step in dis.get_instructions(code)
        if step.opname not in _NOISE
    ]


class _Flow:
    """A function's instructions as a graph, which unlike its jumps is the same for any layout."""

    def __init__(self, code: CodeType) -> None:
        self.steps = _instructions(code)
        self._offsets = [step.offset for step in self.steps]
        entries = dis.Bytecode(code).exception_entries  # type: ignore[attr-defined]
        self.starts = [0, *dict.fromkeys(self._landing(entry.target) for entry in entries)]

    def _landing(self, offset: int) -> int:
        index = bisect.bisect_left(self._offsets, offset)
        for _ in self.steps:  # An empty endless loop leaps to itself.
            if self.steps[index].opname not in _LEAPS:
                break
            index = bisect.bisect_left(self._offsets, self.steps[index].argval)
        return index

    def successors(self, index: int) -> list[int]:
        """Return what may follow an instruction. After a test, the case that it holds is first."""
        step = self.steps[index]
        if step.opname in _ENDS | _LEAPS:
            return []
        following = self._landing(step.offset + 1)
        if step.opcode not in dis.hasjrel:
            return [following]
        target, fails = self._landing(step.argval), "FALSE" in step.opname or "NOT" in step.opname
        # Python 3.11 carries the value of `a and b` to the next test, whose answer is then known.
        while step.opname.endswith("OR_POP") and self.steps[target].opname.endswith("OR_POP"):
            target, again = self.successors(target)[fails], self.steps[target].opname
            if again != step.opname:
                break
        return [following, target] if fails else [target, following]


def exact(code: CodeType, describe: Callable[[Any], str]) -> str:
    """Return the instructions as text, which is comparable within one version of Python."""
    flow, order, words = _Flow(code), dict[int, int](), []
    arguments = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    local = {name: number for number, name in enumerate(arguments)}
    todo = flow.starts[::-1]
    while todo:
        if (index := todo.pop()) in order:
            words.append(f"goto {order[index]}")
            continue
        order[index], step = len(order), flow.steps[index]
        name, argument = "LOAD_ATTR" if step.opname in _ATTRIBUTES else step.opname, step.argval
        if step.opcode in dis.hasconst:
            inner = isinstance(argument, CodeType)
            argument = exact(argument, describe) if inner else describe(argument)
        elif "_IF_" in name:
            name, argument = "IF", "NONE" in name
        elif step.opcode in dis.hasjrel:
            argument = ""
        elif step.opcode in dis.haslocal:
            argument = local.setdefault(argument, len(local))
        words.append(f"{name} {argument}")
        todo += flow.successors(index)[::-1]
    return f"<{';'.join(words)}>"


def loose(code: CodeType, describe: Callable[[Any], str]) -> str:
    """Return the names, constants and operators in the code, which all Pythons agree on."""
    words = set()
    for step in (step for part in nested(code) for step in _instructions(part)):
        if step.opname in ("LOAD_GLOBAL", "COMPARE_OP", "LOAD_SUPER_ATTR", *_ATTRIBUTES):
            words.add(step.argval)
        elif step.opname == "BINARY_OP" and not _subscripts(step):
            words.add(step.argrepr)
        elif step.opcode in dis.hasconst or step.opname in _CONSTANTS:
            constants = step.argval if isinstance(step.argval, tuple) else [step.argval]
            words.update(describe(c) for c in constants if not isinstance(c, CodeType | None))
    return f"<{';'.join(sorted(words))}>"


def imports(code: CodeType) -> list[str]:
    """Return the modules that the code imports when it runs, relative ones with their dots."""
    found = []
    for steps in map(_instructions, nested(code)):
        for level, step in zip(steps, steps[2:], strict=False):
            if step.opname == "IMPORT_NAME":
                found.append("." * level.argval + step.argval)
    return found


def references(code: CodeType) -> tuple[list[Path], list[Path]]:
    """Return the paths from outer variables that the code reads, and those that it assigns to."""
    read: list[Path] = []
    assigned: list[Path] = []
    for steps in map(_instructions, nested(code)):
        for index, step in enumerate(steps):
            action, _, place = step.opname.partition("_")
            outer = place in ("GLOBAL", "NAME") or (
                place == "DEREF" and step.argval in code.co_freevars
            )
            if outer and action == "STORE" and place != "NAME":
                assigned.append((step.argval,))
            elif outer and action == "LOAD":
                path, stores = _follow((step.argval,), steps, index + 1)
                (assigned if stores else read).append(path)
    return list(dict.fromkeys(read)), assigned


def _subscripts(step: dis.Instruction) -> bool:
    return step.opname == "BINARY_SUBSCR" or step.argrepr == "[]"


def _follow(path: Path, steps: list[dis.Instruction], index: int) -> tuple[Path, bool]:
    """Extend `path` by the instructions from `index` on, and say whether they assign to it."""
    first, second, third = (steps[min(index + n, len(steps) - 1)] for n in range(3))
    if first.opname in _ATTRIBUTES:
        return _follow((*path, first.argval), steps, index + 1)
    if first.opname in _CONSTANTS and _subscripts(second):
        return _follow((*path, Key(first.argval)), steps, index + 2)
    # An augmented assignment copies its target first.
    if first.opname == "STORE_ATTR" or (first.opname, second.opname) == ("COPY", "LOAD_ATTR"):
        return (*path, first.argval if first.opname == "STORE_ATTR" else second.argval), True
    if second.opname == "STORE_SUBSCR" or second.opname == third.opname == "COPY":
        if first.opname in _CONSTANTS:
            return (*path, Key(first.argval)), True
        return path, first.opname in _OPERANDS
    return path, False
