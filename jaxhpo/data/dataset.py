"""A data set: stored rows, how they are split, and how they are encoded."""

import dataclasses
import functools
import hashlib
import json
from typing import Any

import jax
import numpy as np

from jaxhpo.data import sources, splits
from jaxhpo.data.encoding import Encoding
from jaxhpo.data.spec import Spec
from jaxhpo.data.splits import Division, Split
from jaxhpo.errors import whole_number


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """Rows to train on. Make one with `load`, `from_arrays`, `from_table` or another reader.

    Attributes:
        name: What reports call it. A subset, a lossy copy or a stand-in says so here.
        encoding: Its preprocessing.
        notes: What the reader decided that a user should know, such as a column left out.
    """

    name: str
    encoding: Encoding
    _x: Any  # a pytree of sources
    _y: np.ndarray
    _division: Division
    notes: tuple[str, ...] = ()

    @functools.cached_property
    def spec(self) -> Spec:
        """The shapes that a model must take and give."""
        return self.encoding.spec

    @property
    def row_bytes(self) -> int:
        """The size of one stored row, with its target."""
        return sum(map(sources.row_bytes, jax.tree.leaves((self._x, self._y))))

    def __len__(self) -> int:
        return len(self._y)

    def __repr__(self) -> str:
        spec = self.spec
        outputs = f"{spec.outputs} classes" if spec.kind == "classes" else "regression"
        head = f"Dataset({self.name!r}, {len(self):,} rows of {spec.input_shape}, {outputs})"
        return "\n  ".join([head, *self.notes])

    def split(self, folds: Any = None) -> Split:
        """Return the rows of each fold, and the test rows. The same call gives the same rows.

        Args:
            folds: None or 1 for one hold-out, a count for cross-validation over all rows but the
                test rows, or a scikit-learn splitter.
        """
        return self._division.split(folds)

    def take(self, rows: Any) -> tuple[Any, np.ndarray]:
        """Return `(x, y)` at the row numbers `rows`, in stored form, reading no other rows."""
        rows = np.asarray(rows, np.intp)
        y = self.labels(rows)
        flat = rows.ravel() % len(self)
        x = jax.tree.map(lambda leaf: leaf[flat].reshape(rows.shape + leaf.shape[1:]), self._x)
        return x, y

    def labels(self, rows: Any) -> np.ndarray:
        """Return the stored targets at `rows`, without reading their inputs."""
        return self._y[np.asarray(rows, np.intp)]

    def statistics(self, rows: Any) -> dict[str, Any]:
        """Fit the encoding's imputing and scaling on `rows` alone."""
        rows = np.sort(np.asarray(rows, np.intp))
        stats = {}
        if inputs := self.encoding.features.fit(self._x, rows):
            stats["inputs"] = inputs
        if self.spec.kind == "regression":
            stats["targets"] = sources.moments([self._y[rows]], self.spec.outputs)
        return stats

    def subset(self, rows: int, *, seed: int = 0) -> "Dataset":
        """Return about `rows` rows, drawn in proportion from each split and each class.

        A row stays in the split that it was in. Asking for every row, or more, changes nothing.
        """
        if whole_number("rows", rows, least=3) >= len(self):
            return self
        rng = np.random.default_rng(whole_number("seed", seed, least=0))
        ((train, validation),), _, test = self.split()
        drawn = []
        for part in filter(len, (train, validation, test)):
            count = max(1, round(rows * len(part) / len(self)))
            drawn.append(part[splits.stratified_draw(self._division.labels[part], count, rng)])
        kept = np.sort(np.concatenate(drawn))
        return dataclasses.replace(
            self,
            name=f"{self.name} (subset of {len(kept):,} rows)",
            _x=jax.tree.map(lambda leaf: sources.Picked(leaf, kept), self._x),
            _y=self._y[kept],
            _division=dataclasses.replace(self._division, validation=validation, test=test).pick(
                kept
            ),
        )

    def digest(self) -> str:
        """Return a hash of the rows, their split and their encoding, but not of the name."""
        return self._digest

    @functools.cached_property
    def _digest(self) -> str:
        digest = hashlib.sha256(json.dumps(self.encoding.to_json(), sort_keys=True).encode())
        division = [getattr(self._division, f.name) for f in dataclasses.fields(self._division)]
        for part in [*jax.tree.leaves(self._x), self._y, *division]:
            if not hasattr(part, "shape"):
                digest.update(repr(part).encode())
                continue
            digest.update(f"{part.shape}{part.dtype}".encode())
            for rows in sources.chunks(part):
                digest.update(np.ascontiguousarray(part[rows]).data)
        return digest.hexdigest()
