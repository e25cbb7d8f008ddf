"""The trained winner: predictions, its test score, and a folder that carries it elsewhere."""

import ast
import json
import os
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import jax
import numpy as np

from ..data import Dataset, Encoding
from ..engine import load_arrays, save_arrays
from ..engine.leaves import KEY
from ..errors import InputError
from .feeder import CHUNK, chunk_size
from .network import Build, Network
from .scoring import Scoring

FORMAT = 1
_DESCRIPTION = "model.json"
_FIGURES = ("metric", "test_score", "test_metrics", "baseline", "history")
_KEYS = ("build", "config", "encoding", "stats", "confusion", *_FIGURES)


class Final:
    """An ordinary, unpadded Flax model with the preprocessing that it was trained behind.

    Attributes:
        metric: The name of the score.
        test_score: The score on the test rows, or None if there are none or it is undefined there.
        test_metrics: All the task's metrics on the test rows.
        baseline: The test score of always answering the commonest class, or the mean.
        confusion: Test counts, with true classes as rows. None for regression.
        history: "duration" and each metric, on a sample of the training rows, during a refit.
    """

    def __init__(
        self,
        config: Mapping[str, Any],
        build: Build,
        network: Network,
        leaves: Sequence[Any],
        encoding: Encoding,
        stats: Any,
    ) -> None:
        self.config, self.encoding = config, encoding
        self._build, self._network, self._stats = build, network, stats
        self._leaves = jax.device_put(list(leaves))
        self._forward = jax.jit(
            lambda leaves, stats, x: network.predict(leaves, encoding.inputs(stats, x))
        )
        self.metric = ""
        self.test_score: float | None = None
        self.test_metrics: dict[str, float] = {}
        self.baseline: float | None = None
        self.confusion: np.ndarray | None = None
        self.history: dict[str, list[Any]] = {}

    def __repr__(self) -> str:
        return f"Final(config={dict(self.config)}, test_score={self.test_score})"

    @cached_property
    def model(self) -> Any:
        """The NNX module in evaluation mode, or the Linen module bound to its variables."""
        return self._network.model(self._leaves)

    @property
    def classes(self) -> tuple[Any, ...] | None:
        """The labels, in the order of the outputs. None for regression."""
        return self.encoding.classes

    def predict(self, x: Any) -> np.ndarray:
        """Return your own labels or units for raw rows, in any form that the data came in."""
        return self.encoding.labels(self._outputs(x))

    def probabilities(self, x: Any) -> np.ndarray:
        """Return the probability of each of `classes`, for raw rows."""
        from scipy.special import softmax

        if self.classes is None:
            raise InputError("A regression has no probabilities. Use predict.")
        return softmax(self._outputs(x), axis=-1)

    def _outputs(self, raw: Any) -> np.ndarray:
        stored = self.encoding.store(raw)
        if not (count := len(jax.tree.leaves(stored)[0])):
            raise InputError("There are no rows to predict.")
        # Sizes are powers of two, so that calls of many lengths compile few programs.
        size, parts = min(CHUNK, 1 << (count - 1).bit_length()), []
        for first in range(0, count, size):
            rows = np.minimum(np.arange(first, first + size), count - 1)
            x = jax.tree.map(lambda leaf, rows=rows: leaf[rows], stored)
            parts.append(np.asarray(self._forward(self._leaves, self._stats, x)))
        return self.encoding.outputs(self._stats, np.concatenate(parts)[:count])

    def examine(self, data: Dataset, test: np.ndarray, train: np.ndarray, scoring: Scoring) -> None:
        """Score the model, and a trivial guess from the `train` rows, on the `test` rows."""
        size, outputs, guess = chunk_size(len(test)), data.spec.outputs, np.zeros(1, np.float32)
        if self.classes is not None:  # A regression's standardised mean is the zero above.
            labels = data.labels(train)
            counts = np.bincount(labels[labels >= 0], minlength=outputs) + 1e-6
            guess = np.log(counts / counts.sum()).astype(np.float32)
        measure, pairs = jax.jit(scoring.measure), []
        measured: dict[str, list[Any]] = {"model": [], "guess": []}
        for first in range(0, len(test), size):
            places = np.arange(first, first + size)
            (x, y), real = data.take(test[places % len(test)]), places < len(test)
            answers = np.asarray(self._forward(self._leaves, self._stats, x))
            for name, said in ("model", answers), ("guess", np.broadcast_to(guess, answers.shape)):
                sums = jax.device_get(measure(self._stats, said, y, real))
                measured[name].append({key: value[None] for key, value in sums.items()})
            if self.classes is not None:
                pairs.append((y * np.int64(outputs) + answers.argmax(-1))[scoring.counted(y, real)])
        self.test_metrics, guessed = (
            {name: value for name, value in scoring.finish(side).items() if np.isfinite(value)}
            for side in measured.values()
        )
        self.test_score, self.baseline = (
            self.test_metrics.get(self.metric),
            guessed.get(self.metric),
        )
        if pairs and outputs <= 1000:
            cells = np.bincount(np.concatenate(pairs), minlength=outputs**2)
            self.confusion = cells.reshape(outputs, outputs)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write weights, config and preprocessing to a folder, replacing only a saved model."""
        path = Path(path).expanduser().absolute()
        ours = {_DESCRIPTION, "weights"}
        if path.exists() and (
            path.is_file() or {p.name for p in path.iterdir()} not in (ours, set())
        ):
            raise InputError(f"{path} holds something other than a saved model. Choose another.")
        stats, skeleton = jax.tree.flatten(self._stats)
        description = {
            "format": FORMAT,
            "build": f"{self._build.__module__}:{getattr(self._build, '__qualname__', '')}",
            "config": {name: _literal(value) for name, value in self.config.items()},
            "encoding": self.encoding.to_json(),
            "stats": jax.tree.unflatten(skeleton, range(len(stats))),
            "confusion": None if self.confusion is None else self.confusion.tolist(),
        } | {name: getattr(self, name) for name in _FIGURES}
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=f".{path.name}-") as scratch:
            new = Path(scratch, "new")
            save_arrays(new / "weights", [*stats, *self._leaves])
            (new / _DESCRIPTION).write_text(json.dumps(description, indent=1), encoding="utf-8")
            if path.exists():
                shutil.move(path, Path(scratch, "old"))
            new.rename(path)


def _literal(value: Any) -> str | None:
    """Return Python source for a plain value, or None for one that cannot be written down."""
    text = repr(value.item() if isinstance(value, np.generic) else value)
    try:
        ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return None
    return text


def read_description(path: str | os.PathLike[str]) -> dict[str, Any]:
    """Return what a saved model says of itself, such as the name of its "build"."""
    file = Path(path, _DESCRIPTION).expanduser()
    try:
        description = json.loads(file.read_text(encoding="utf-8"))
        version = description["format"]
        if version == FORMAT and (missing := [key for key in _KEYS if key not in description]):
            raise ValueError(f"it has no {missing[0]!r}")
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is not a saved model: cannot read {file} ({error}).") from None
    if version != FORMAT:
        raise InputError(f"{path} has model format {version}, not {FORMAT}. Upgrade jaxhpo.")
    return description


def load_model(
    path: str | os.PathLike[str], build: Build, *, config: Mapping[str, Any] | None = None
) -> Final:
    """Read a model that `Final.save` wrote. No stored code runs.

    Args:
        path: The folder.
        build: The function that built the model.
        config: Values that could not be stored, such as functions among a `Choice`.
    """
    description, given = read_description(path), dict(config or {})
    stored = description["config"]
    if missing := [name for name, text in stored.items() if text is None and name not in given]:
        raise InputError(
            f"The value of {missing[0]!r} could not be stored. "
            f"Pass it: load_model(path, build, config={{{missing[0]!r}: ...}})."
        )
    values = {name: ast.literal_eval(text) for name, text in stored.items() if text} | given
    encoding, networks = Encoding.from_json(description["encoding"]), []
    jax.eval_shape(
        lambda key: networks.append(Network.build(build, values, encoding.spec, key, ())[0]), KEY
    )
    try:
        arrays = load_arrays(Path(path, "weights").expanduser())
    except Exception as error:  # Orbax and its storage layer raise many types for damaged files.
        raise InputError(f"The weights in {path} are missing or damaged: {error}") from error
    stats = jax.tree.map(arrays.__getitem__, description["stats"])
    leaves = arrays[len(jax.tree.leaves(stats)) :]
    saved, built = (
        [f"{leaf.dtype}{list(leaf.shape)}" for leaf in side]
        for side in (leaves, networks[0].layout.shapes)
    )
    if saved != built:
        raise InputError(
            f"This build makes another model than the one in {path}, which came from "
            f"{description['build']}: its arrays are {built}, not {saved}."
        )
    final = Final(values, build, networks[0], leaves, encoding, stats)
    for name in _FIGURES:
        setattr(final, name, description[name])
    if description["confusion"] is not None:
        final.confusion = np.array(description["confusion"])
    return final
