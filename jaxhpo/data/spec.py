"""What a model needs to know about a data set."""

import dataclasses
from typing import Any, Literal

import jax
import numpy as np

from jaxhpo.data import trees

Kind = Literal["classes", "regression"]


@dataclasses.dataclass(frozen=True)
class Spec:
    """The shapes that `build(config, spec, rngs)` makes a model for.

    Attributes:
        input_shape: One row as the model sees it. For pytree inputs, a pytree of such tuples.
        input_dtype: Its NumPy dtype. For pytree inputs, a pytree of dtypes.
        outputs: The number of classes, or of regression columns.
        kind: "classes" or "regression".
    """

    input_shape: Any
    input_dtype: Any
    outputs: int
    kind: Kind

    def batch(self, size: int) -> Any:
        """Return the `jax.ShapeDtypeStruct`s of `size` rows, as the model sees them."""
        return jax.tree.map(
            lambda dtype, shape: jax.ShapeDtypeStruct((size, *shape), dtype),
            self.input_dtype,
            self.input_shape,
        )

    def __hash__(self) -> int:
        return hash((*jax.tree.leaves(self.batch(1)), self.outputs, self.kind))

    def to_json(self) -> dict[str, Any]:
        """Return the spec as plain values."""
        dtypes = jax.tree.map(lambda dtype: np.dtype(dtype).name, self.input_dtype)
        return {
            "inputs": trees.to_json((self.input_shape, dtypes)),
            "outputs": self.outputs,
            "kind": self.kind,
        }

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Spec":
        """Invert `to_json`."""
        shapes, names = trees.from_json(stored["inputs"])
        # The two trees must share their named tuples' classes to be mapped over together.
        containers = jax.tree.structure(shapes, is_leaf=_is_shape)
        dtypes = jax.tree.unflatten(containers, map(np.dtype, jax.tree.leaves(names)))
        return cls(shapes, dtypes, stored["outputs"], stored["kind"])


def _is_shape(node: Any) -> bool:
    return type(node) is tuple and all(isinstance(size, int) for size in node)
