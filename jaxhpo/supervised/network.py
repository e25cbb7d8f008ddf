"""A user's model as pure functions over a flat list of arrays."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from flax import linen, nnx

from ..data import Spec
from ..engine.leaves import Layout, as_key, check_unchanged, flatten, unpadded
from ..errors import InputError
from .modules import LinenModule, NnxModule, path_names, streams

Build = Callable[[Mapping[str, Any], Spec, nnx.Rngs], Any]


class Network:
    """A built model without its weights. It is made while the initialisation is traced.

    Each leaf of the model has one of three roles. *Trained* leaves get gradients. *Carried* ones,
    such as batch statistics and random streams, belong to a lane too. *Constants* are frozen
    weights from outside `build`, which all lanes share.
    """

    def __init__(self, module: Any, variables: Any, roles: Sequence[Any], spec: Spec) -> None:
        self._module, self._spec, self.layout = module, spec, Layout.of(variables)
        self._paths, leaves = zip(*jax.tree.leaves_with_path(variables), strict=True)
        self.trained: list[int] = []
        self.carried: list[int] = []
        self._constants: dict[int, Any] = {}
        self._frozen = {index for index, (_, frozen) in enumerate(roles) if frozen}
        for index, (weight, frozen) in enumerate(roles):
            own = isinstance(leaves[index], jax.core.Tracer) or self.layout.key_types[index]
            if frozen and not own:
                self._constants[index] = leaves[index]
            else:
                (self.trained if weight and not frozen else self.carried).append(index)
        sizes = (leaf.size for leaf in self.layout.shapes)
        self.parameters = sum(size for size, role in zip(sizes, roles, strict=True) if role[0])
        collection = isinstance(module, LinenModule)
        self.trained_paths = tuple(path_names(self._paths[i])[collection:] for i in self.trained)

    @classmethod
    def build(
        cls, build: Build, config: Mapping[str, Any], spec: Spec, key: Any, frozen: Collection[str]
    ) -> tuple["Network", list[Any]]:
        """Call the user's `build`. Return the network, and its trained then carried leaves."""
        model = build(config, spec, streams(as_key(key)))
        if not isinstance(model, nnx.Module | linen.Module):
            raise InputError(f"build must return a Flax NNX or Linen module, not {model!r}.")
        kind: Any = NnxModule if isinstance(model, nnx.Module) else LinenModule
        module = kind(model, frozen)
        variables, roles = module.first(model, spec, as_key(key))
        if (True, False) not in roles:
            raise InputError("The model has no parameters to train.")
        network, leaves = cls(module, variables, roles, spec), jax.tree.leaves(variables)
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
        return self._module.model(self.layout.join(leaves))

    def predict(self, leaves: Sequence[Any], x: Any, targets: tuple[int, ...] | None = None) -> Any:
        """Return the outputs in evaluation mode, checked against the shape of the `targets`."""
        return self._checked(self._module.call(self.layout.join(leaves), x, None)[0], targets)

    def train(
        self, leaves: Sequence[Any], x: Any, key: Any, targets: tuple[int, ...]
    ) -> tuple[Any, list[Any]]:
        """Return the outputs in training mode, and the carried leaves afterwards."""
        outputs, variables = self._module.call(self.layout.join(leaves), x, as_key(key))
        # By path, as the call may have added variables of its own.
        after = dict(jax.tree.leaves_with_path(variables())) if self.carried else {}
        carried = flatten(
            [leaves[i] if i in self._frozen else after[self._paths[i]] for i in self.carried]
        )
        for index, leaf in zip(self.carried, carried, strict=True):
            name, old = jax.tree_util.keystr(self._paths[index]), self.layout.shapes[index]
            check_unchanged("The model", name, old, leaf.astype(old.dtype))
        return self._checked(outputs, targets), carried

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
