"""An NNX or Linen model as pure functions over a flat list of arrays."""

import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
from flax import linen, nnx

from ..data import Spec
from ..engine.leaves import Layout, as_key, flatten, unpadded
from ..errors import InputError, unknown

Build = Callable[[Mapping[str, Any], Spec, nnx.Rngs], Any]


@cache
def _keywords(module: Any) -> Mapping[str, inspect.Parameter]:
    return inspect.signature(module.__call__).parameters


def _mode(module: Any, train: bool) -> dict[str, Any]:
    """Return the keywords by which this module's `__call__` learns whether it is training."""
    spellings = {"train": train, "training": train, "deterministic": not train}
    return {name: value for name, value in spellings.items() if name in _keywords(module.__class__)}


def _nodes(variables: Any) -> list[Any]:
    return jax.tree.leaves(variables, lambda node: isinstance(node, nnx.Variable))


def _is_stream(node: Any) -> bool:
    return isinstance(node, nnx.RngState)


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


def _rngs(key: Any) -> nnx.Rngs:
    rngs: Any = nnx.Rngs()
    rngs.default = _Stream(key, tag="default")
    return rngs


class _Nnx:
    def __init__(self, graph: Any, frozen: Collection[str]) -> None:
        self._graph, self._frozen = graph, frozen

    def model(self, variables: Any, train: bool = False) -> Any:
        model = nnx.merge(self._graph, variables)
        model.train() if train else model.eval()
        for path, module in nnx.iter_modules(model) if train and self._frozen else ():
            if path and path[-1] in self._frozen:
                module.eval()
        return model

    def call(self, variables: Any, x: Any, key: jax.Array | None) -> tuple[Any, Any]:
        model = self.model(variables, key is not None)
        options: dict[str, Any] = _mode(model, key is not None)
        if (rngs := _keywords(model.__class__).get("rngs")) and (
            # Streams from the call would override those that `build` gave to the layers.
            rngs.default is rngs.empty or not any(map(_is_stream, _nodes(variables)))
        ):
            options["rngs"] = _rngs(0 if key is None else key)
        return model(x, **options), lambda: nnx.state(model, nnx.Not(nnx.Intermediate))


class _Linen:
    def __init__(self, module: linen.Module) -> None:
        self._module = module

    def model(self, variables: Any) -> Any:
        return self._module.bind(variables)

    def call(self, variables: Any, x: Any, key: jax.Array | None) -> tuple[Any, Any]:
        # Linen draws any stream that it is not given from "params".
        rngs = {"params": jax.random.key(0) if key is None else key}
        mutable = [name for name in variables if name != "params"]
        options = _mode(self._module, key is not None)
        outputs, changed = self._module.apply(variables, x, rngs=rngs, mutable=mutable, **options)
        return outputs, lambda: {**variables, **changed}


class Network:
    """A built model without its weights. It is made while the initialisation is traced.

    Each leaf of the model has one of three roles. *Trained* leaves get gradients. *Carried* ones,
    such as batch statistics and random streams, belong to a lane too. *Constants* are frozen
    weights from outside `build`, which all lanes share.
    """

    def __init__(self, kind: Any, variables: Any, spec: Spec, frozen: Collection[str]) -> None:
        self._kind, self._spec = kind, spec
        self.layout = Layout.of(variables)
        self.trained: list[int] = []
        self.carried: list[int] = []
        self._constants: dict[int, Any] = {}
        self._still: set[int] = set()
        self.parameters, seen, paths = 0, set(), []
        nodes = jax.tree.leaves_with_path(variables, lambda node: isinstance(node, nnx.Variable))
        leaves = [(path, node, leaf) for path, node in nodes for leaf in jax.tree.leaves(node)]
        for index, (path, node, leaf) in enumerate(leaves):
            names = [entry.key for entry in path if hasattr(entry, "key")]
            seen.update(names)
            paths.append(tuple(names if isinstance(kind, _Nnx) else names[1:]))
            weight = isinstance(node, nnx.Param) if isinstance(kind, _Nnx) else names[0] == "params"
            self.parameters += self.layout.shapes[index].size if weight else 0
            if not any(name in frozen for name in names):
                (self.trained if weight else self.carried).append(index)
            elif isinstance(leaf, jax.core.Tracer) or self.layout.key_types[index]:
                self.carried.append(index)
                self._still.add(index)
            else:
                self._constants[index] = leaf
        if missing := [name for name in frozen if name not in seen]:
            raise unknown("frozen part", missing[0], sorted(n for n in seen if isinstance(n, str)))
        if not self.trained:
            raise InputError("The model has no parameters to train.")
        self.trained_paths = tuple(paths[index] for index in self.trained)

    @classmethod
    def build(
        cls, build: Build, config: Mapping[str, Any], spec: Spec, key: Any, frozen: Collection[str]
    ) -> tuple["Network", list[Any]]:
        """Call the user's `build`. Return the network, and its trained then carried leaves."""
        model = build(config, spec, _rngs(as_key(key)))
        variables: Any
        if isinstance(model, nnx.Module):
            graph, variables = nnx.split(model)
            network = cls(_Nnx(graph, frozen), variables, spec, frozen)
        elif isinstance(model, linen.Module):
            example = jax.tree.map(lambda row: jnp.zeros(row.shape, row.dtype), spec.batch(1))
            variables = dict(model.init(as_key(key), example, **_mode(model, False)))
            network = cls(_Linen(model), variables, spec, frozen)
        else:
            raise InputError(f"build must return a Flax NNX or Linen module, not {model!r}.")
        leaves = jax.tree.leaves(variables)
        return network, flatten([leaves[index] for index in network.trained + network.carried])

    def shapes(self, role: Sequence[int]) -> list[jax.ShapeDtypeStruct]:
        """Return the true shapes of the `trained` or the `carried` leaves."""
        return [self.layout.shapes[index] for index in role]

    def leaves(self, own: Sequence[Any]) -> list[Any]:
        """Return all leaves in the model's order, given the trained then carried ones."""
        by_index = self._constants | dict(zip(self.trained + self.carried, own, strict=True))
        return [by_index[index] for index in range(len(by_index))]

    def unpadded(self, state: Sequence[Any]) -> list[Any]:
        """Return all leaves at their true shapes, from a lane's state."""
        return self.leaves(unpadded(state, self.shapes(self.trained + self.carried)))

    def model(self, leaves: Sequence[Any]) -> Any:
        """Return the Flax model with these leaves, in evaluation mode."""
        return self._kind.model(self.layout.join(leaves))

    def predict(self, leaves: Sequence[Any], x: Any, targets: tuple[int, ...] | None = None) -> Any:
        """Return the outputs in evaluation mode, checked against the shape of the `targets`."""
        return self._checked(self._kind.call(self.layout.join(leaves), x, None)[0], targets)

    def train(
        self, leaves: Sequence[Any], x: Any, key: Any, targets: tuple[int, ...]
    ) -> tuple[Any, list[Any]]:
        """Return the outputs in training mode, and the carried leaves afterwards."""
        outputs, variables = self._kind.call(self.layout.join(leaves), x, as_key(key))
        after = jax.tree.leaves(variables()) if self.carried else []
        carried = [leaves[i] if i in self._still else after[i] for i in self.carried]
        return self._checked(outputs, targets), flatten(carried)

    def _checked(self, outputs: Any, targets: tuple[int, ...] | None) -> Any:
        if not hasattr(outputs, "shape"):
            raise InputError(f"The model must return an array, not {type(outputs).__name__}.")
        spec = self._spec
        if spec.kind == "regression" and outputs.ndim == 1:
            outputs = outputs[:, None]
        if targets is not None:
            wanted = (*targets, spec.outputs) if spec.kind == "classes" else targets
            if outputs.shape != wanted:
                what = "classes" if spec.kind == "classes" else "regression columns"
                raise InputError(
                    f"The model returns shape {outputs.shape}, but a batch with {spec.outputs} "
                    f"{what} needs {wanted}. Give its last layer spec.outputs units."
                )
        return outputs.astype(jnp.promote_types(outputs.dtype, jnp.float32))
