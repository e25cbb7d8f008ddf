"""NNX and Linen modules behind one interface: variables in, outputs and variables out."""

import dataclasses
import inspect
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp
from flax import errors, linen, nnx

from ..data import Spec
from ..errors import InputError, unknown

_MODES = {"train": True, "training": True, "is_training": True, "deterministic": False}
"""The names by which a module learns that it is training, with the value that says so."""

Called = tuple[Any, Callable[[], Any]]
"""The outputs, and a function that returns the variables afterwards."""


def _keywords(module: Any) -> Mapping[str, inspect.Parameter]:
    return inspect.signature(module.__class__.__call__).parameters


def _mode(names: Collection[str], train: bool) -> dict[str, Any]:
    return {name: value == train for name, value in _MODES.items() if name in names}


def _is_variable(node: Any) -> bool:
    return isinstance(node, nnx.Variable)


class _Stream(nnx.RngStream):
    """Flax's stream, with the same keys, but quicker to trace.

    The stock one assigns its count by index. That asks a tracer for its sharding, and JAX then
    words a long error message that nobody reads: a fifth of the time to trace a small network.
    """

    def __call__(self) -> jax.Array:
        key, count = _draw(self.key.get_value(), self.count.get_value())
        self.count.set_value(count)
        return key


@jax.jit
def _draw(key: jax.Array, count: jax.Array) -> tuple[jax.Array, jax.Array]:
    return jax.random.fold_in(key, count), count + 1


def streams(key: Any) -> nnx.Rngs:
    """Return what `nnx.Rngs(key)` would."""
    rngs: Any = nnx.Rngs()
    rngs.default = _Stream(key, tag="default")
    return rngs


class NnxModule:
    """An NNX model's graph."""

    def __init__(self, model: nnx.Module, frozen: Collection[str]) -> None:
        self._graph, self._frozen = nnx.graphdef(model), frozen

    def _frozen_parts(self, model: nnx.Module) -> Iterator[Any]:
        for _, module in nnx.iter_modules(model) if self._frozen else ():
            yield from (vars(module)[name] for name in self._frozen if name in vars(module))

    def first(self, model: nnx.Module, spec: Spec, key: jax.Array) -> tuple[Any, list[Any]]:
        """Return the variables, and for each leaf whether it is a weight and whether frozen."""
        if self._frozen:
            _check_names(self._frozen, {n for _, m in nnx.iter_modules(model) for n in vars(m)})
        # By identity, as a variable that two layers share has only one path.
        still = {id(node) for part in self._frozen_parts(model) for _, node in nnx.iter_graph(part)}
        variables = nnx.state(model)
        return variables, [
            (isinstance(node, nnx.Param), id(node) in still)
            for node in jax.tree.leaves(variables, _is_variable)
            for _ in jax.tree.leaves(node)
        ]

    def model(self, variables: Any, train: bool = False) -> Any:
        """Return the module with these variables."""
        model = nnx.merge(self._graph, variables)
        model.train() if train else model.eval()
        for part in self._frozen_parts(model):
            if isinstance(part, nnx.Module):
                part.eval()
        return model

    def call(self, variables: Any, x: Any, key: jax.Array | None) -> Called:
        """Call the module: in training mode if there is a `key`."""
        model = self.model(variables, key is not None)
        options = _mode(keywords := _keywords(model), key is not None)
        # Streams from the call would override those that `build` gave to the layers.
        own = any(isinstance(v, nnx.RngState) for v in jax.tree.leaves(variables, _is_variable))
        if "rngs" in keywords and (keywords["rngs"].default is inspect.Parameter.empty or not own):
            options["rngs"] = streams(0 if key is None else key)
        return model(x, **options), lambda: nnx.state(model)


class LinenModule:
    """A Linen module, in both modes."""

    def __init__(self, model: linen.Module, frozen: Collection[str]) -> None:
        fields = [field.name for field in dataclasses.fields(model)]  # type: ignore[arg-type]
        flags = [name for name in fields if isinstance(getattr(model, name), bool)]
        self._modules = {train: model.clone(**_mode(flags, train)) for train in (False, True)}
        self._frozen = frozen

    def first(self, model: linen.Module, spec: Spec, key: jax.Array) -> tuple[Any, list[Any]]:
        """Return the variables, and for each leaf whether it is a weight and whether frozen."""
        x = jax.tree.map(lambda row: jnp.zeros(row.shape, row.dtype), spec.batch(1))
        variables = dict(self._modules[False].init(key, x, **_mode(_keywords(model), False)))
        paths = [path_names(path) for path, _ in jax.tree.leaves_with_path(variables)]
        _check_names(self._frozen, {name for path in paths for name in path[1:]})
        return variables, [(p[0] == "params", any(n in self._frozen for n in p)) for p in paths]

    def model(self, variables: Any) -> Any:
        """Return the module, bound to these variables."""
        return self._modules[False].bind(variables)

    def call(self, variables: Any, x: Any, key: jax.Array | None) -> Called:
        """Call the module: in training mode if there is a `key`."""
        module = self._modules[key is not None]
        # Linen draws any stream that it is not given from "params".
        rngs = {"params": jax.random.key(0) if key is None else key}
        fixed = ("params", "batch_stats") if key is None else ("params",)
        mutable = [name for name in variables if name not in fixed]
        options = _mode(_keywords(module), key is not None)
        try:
            outputs, changed = module.apply(variables, x, rngs=rngs, mutable=mutable, **options)
        except errors.ModifyScopeVariableError as error:
            raise InputError(
                "The model stays in training mode while it is scored. Give its __call__ one of "
                f"the arguments {', '.join(_MODES)}, and pass that on to its layers."
            ) from error
        return outputs, lambda: {**variables, **changed}


def path_names(path: Any) -> tuple[Any, ...]:
    """Return the dict keys along a pytree's path."""
    return tuple(entry.key for entry in path if hasattr(entry, "key"))


def _check_names(frozen: Collection[str], known: Collection[Any]) -> None:
    if missing := [name for name in frozen if name not in known]:
        names = sorted(name for name in known if isinstance(name, str) and name[0] != "_")
        raise unknown("frozen part", missing[0], names)
