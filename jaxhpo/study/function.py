"""A cheap JAX function as the objective: a whole round in one call."""

import inspect
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ..errors import InputError, suggestion
from ..space import Config, Float, Int, Parameter, Space
from .loop import Loop

_ABSENT, _TRACED = -1, -2
"""In a group's pattern, the marks for parameters without a plain value. Others have their code."""


def takes(function: Callable[..., Any], count: int) -> bool:
    """Return whether `function` can be called with `count` positional arguments."""
    try:
        inspect.signature(function).bind(*[None] * count)
    except TypeError:
        return False
    except ValueError:  # Some built-in functions do not say.
        pass
    return True


def _wants_key(function: Callable[..., Any]) -> bool:
    """Return whether an optional second argument is the key, and not an option of its own."""
    return list(inspect.signature(function).parameters)[1:2] == ["key"]


def _traced_type(parameter: Parameter) -> type | None:
    """Return the type in which a parameter's values are traced, or None if they stay plain."""
    if isinstance(parameter, Float):
        return float
    values = (
        [parameter.low, parameter.high] if isinstance(parameter, Int) else vars(parameter)["values"]
    )
    if not all(type(value) in (int, float) for value in values):
        return None
    most = np.iinfo(jax.dtypes.canonicalize_dtype(int)).max
    return int if all(type(value) is int and abs(value) <= most for value in values) else float


class _Group(NamedTuple):
    """The configs that agree on their plain values and on what is active."""

    pattern: tuple[int, ...]
    members: np.ndarray


class FunctionObjective:
    """Evaluates `function` under `vmap`, with one program for each group of configs."""

    def __init__(self, function: Callable[..., Any], space: Space) -> None:
        if not callable(function) or not (takes(function, 1) or takes(function, 2)):
            raise InputError(f"Expected a function f(config) or f(config, key), not {function!r}.")
        self._keyed = takes(function, 2) and (not takes(function, 1) or _wants_key(function))
        self._function, self._space = function, space
        self._types = {name: _traced_type(p) for name, p in space.parameters.items()}
        self._plain = np.array([kind is None for kind in self._types.values()])
        self._programs: dict[tuple[int, ...], Callable[..., jax.Array]] = {}

    def compile(self, loop: Loop, codes: np.ndarray) -> None:
        """Compile what `codes` need, which brings a mistake in the function to light."""
        for pattern, _ in self._groups(codes):
            self._program(loop, pattern)

    def evaluate(self, loop: Loop, numbers: np.ndarray) -> None:
        """Score the trials and record them."""
        scores, seconds = loop.hosts.lead(lambda: self._scores(loop, numbers))
        loop.result.timings["training"] += seconds
        loop.finish(numbers, scores, seconds / len(numbers))

    def _scores(self, loop: Loop, numbers: np.ndarray) -> list[Any]:
        codes, scores = loop.table.rows["code"][numbers], np.empty(len(numbers))
        groups = [(self._program(loop, pattern), own) for pattern, own in self._groups(codes)]
        began = time.perf_counter()
        columns = self._space.columns(codes)
        for program, members in groups:
            # Always a full population, so that a group compiles once and always rounds alike.
            lanes = np.resize(members, loop.result.population)
            values = [
                np.array([columns[name] for name in self._names(kind)], jnp.dtype(kind))
                .reshape(-1, len(numbers))
                .take(lanes, axis=1)
                for kind in (float, int)
            ]
            answers = program(*values, numbers[lanes].astype(np.uint32))
            scores[members] = np.asarray(answers)[: len(members)]
        return [scores, time.perf_counter() - began]

    def _names(self, kind: type) -> list[str]:
        return [name for name, own in self._types.items() if own is kind]

    def _groups(self, codes: np.ndarray) -> Iterator[_Group]:
        if not self._space.conditions and not self._plain.any():
            yield _Group((_TRACED,) * len(self._plain), np.arange(len(codes)))
            return
        marks = np.where(self._space.active(codes), np.where(self._plain, codes, _TRACED), _ABSENT)
        marks = np.ascontiguousarray(marks, np.int32)
        rows = marks.view(f"V{marks.strides[0]}").ravel()
        _, firsts, groups = np.unique(rows, return_index=True, return_inverse=True)
        for group, first in enumerate(firsts):
            yield _Group(tuple(marks[first].tolist()), np.flatnonzero(groups == group))

    def _program(self, loop: Loop, pattern: tuple[int, ...]) -> Callable[..., jax.Array]:
        if pattern not in self._programs:
            size, seed, timings = loop.result.population, loop.result.seed, loop.result.timings

            def lane(floats: jax.Array, ints: jax.Array, number: jax.Array) -> jax.Array:
                traced = dict(
                    zip(self._names(float) + self._names(int), [*floats, *ints], strict=True)
                )
                parameters = zip(self._space.parameters.items(), pattern, strict=True)
                config = Config(
                    (name, traced[name] if mark == _TRACED else parameter.value(mark))
                    for (name, parameter), mark in parameters
                    if mark != _ABSENT
                )
                # The rule draws from this seed too, with counts from zero up.
                root = jax.random.fold_in(jax.random.key(np.uint32(seed)), np.uint32(2**32 - 1))
                return self._call(config, jax.random.fold_in(root, number))

            began = time.perf_counter()
            shapes = [np.zeros((len(self._names(kind)), size), kind) for kind in (float, int)]
            batched = jax.jit(jax.vmap(lane, in_axes=(1, 1, 0)))
            lowered = batched.lower(*shapes, np.zeros(size, np.uint32))
            traced_at = time.perf_counter()
            self._programs[pattern] = lowered.compile()
            timings["tracing"] += traced_at - began
            timings["compiling"] += time.perf_counter() - traced_at
        return self._programs[pattern]

    def _call(self, config: Config, key: jax.Array) -> jax.Array:
        try:
            answer = self._function(config, key) if self._keyed else self._function(config)
        except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
            raise InputError(
                "The function needs the value of a number, but numbers arrive traced, as under "
                "jax.vmap. Write it with jax.numpy (jnp.where for a branch), or use hp.Study, "
                f"which takes any Python code. {str(error).splitlines()[0]}"
            ) from error
        except KeyError as error:
            name = error.args[0] if error.args else None
            if not isinstance(name, str) or name in config:
                raise
            why = "is inactive" if name in self._types else "is not in the space"
            hint = "" if name in self._types else suggestion(name, self._types)
            raise InputError(f"The function reads {name!r}, which {why}.{hint}") from error
        numeric = isinstance(answer, int | float | np.number | np.ndarray | jax.Array)
        if not numeric or jnp.shape(answer) != () or jnp.iscomplexobj(answer):
            got = f"{jax.typeof(answer)}" if numeric else f"a {type(answer).__name__}"
            raise InputError(f"The function must return one real number, not {got}.")
        return jnp.asarray(answer, float)
