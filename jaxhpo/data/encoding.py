"""The way from a user's rows to a model's inputs, and from its outputs back."""

import dataclasses
import pkgutil
from typing import Any

import jax
import numpy as np

from jaxhpo.data.features import Features
from jaxhpo.data.spec import Spec
from jaxhpo.data.targets import Target

# By name, so that only a table's encoding imports pandas.
_FEATURES = {
    "arrays": "jaxhpo.data.features:ArrayFeatures",
    "images": "jaxhpo.data.pictures:ImageFeatures",
    "table": "jaxhpo.data.table.features:TableFeatures",
}


@dataclasses.dataclass(frozen=True, eq=False)
class Encoding:
    """A data set's preprocessing, apart from the `stats` that `Dataset.statistics` fits.

    Rows have three forms: *raw*, as the user has them; *stored*, compact and the same for every
    fold; and *seen*, what the model gets. `inputs`, `targets` and `outputs` are pure JAX.
    """

    features: Features
    target: Target

    @property
    def classes(self) -> tuple[Any, ...] | None:
        """The user's labels in index order, or None for regression."""
        return self.target.classes

    @property
    def spec(self) -> Spec:
        """The shapes that a model must take and give."""
        seen = self.features.seen
        return Spec(
            input_shape=jax.tree.map(lambda row: row.shape, seen),
            input_dtype=jax.tree.map(lambda row: row.dtype, seen),
            outputs=self.target.outputs,
            kind="regression" if self.classes is None else "classes",
        )

    def store(self, raw: Any) -> Any:
        """Check raw rows, given in any form that the data set's reader takes, and store them."""
        return self.features.store(raw)

    def row_names(self, raw: Any) -> list[str] | None:
        """Return the file name of each raw row, in `store`'s order, or None if they have none."""
        return self.features.names(raw)

    def inputs(self, stats: dict[str, Any], x: Any) -> Any:
        """Return what the model sees of a stored batch."""
        return self.features.apply(stats.get("inputs", {}), x)

    def targets(self, stats: dict[str, Any], y: Any) -> Any:
        """Standardise regression targets. Class indices pass through."""
        if self.classes is not None:
            return y
        return (y - stats["targets"]["mean"]) / stats["targets"]["scale"]

    def outputs(self, stats: dict[str, Any], outputs: Any) -> Any:
        """Return regression outputs in the user's units. Logits pass through."""
        if self.classes is not None:
            return outputs
        return outputs * stats["targets"]["scale"] + stats["targets"]["mean"]

    def labels(self, outputs: Any) -> np.ndarray:
        """Return the user's own labels for logits, or regression outputs in the user's shape."""
        return self.target.labels(np.asarray(outputs))

    def to_json(self) -> dict[str, Any]:
        """Return the encoding as plain values."""
        return {
            "reader": self.features.tag,
            "features": self.features.to_json(),
            "classes": None if self.classes is None else list(self.classes),
            "target_shape": list(self.target.shape),
        }

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Encoding":
        """Invert `to_json`."""
        features = pkgutil.resolve_name(_FEATURES[stored["reader"]]).from_json(stored["features"])
        classes = None if stored["classes"] is None else tuple(stored["classes"])
        return cls(features, Target(classes, tuple(stored["target_shape"])))
