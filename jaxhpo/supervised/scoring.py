"""The loss that trains a model, and the metrics that judge it."""

import copy
import logging
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from ..data import Encoding
from ..errors import InputError, unknown

_log = logging.getLogger("jaxhpo")

Loss = Callable[[jax.Array, jax.Array], jax.Array]
Metric = Callable[[np.ndarray, np.ndarray], float]


def _cross_entropy(logits: jax.Array, labels: jax.Array) -> jax.Array:
    # A comparison picks the label's logit, since the gradient of a gather is a slow scatter.
    picked = labels[..., None] == jax.lax.broadcasted_iota(labels.dtype, logits.shape, labels.ndim)
    return -jnp.where(picked, jax.nn.log_softmax(logits), 0).sum(axis=-1)


LOSSES: dict[str, dict[str, Loss]] = {
    "classes": {"cross_entropy": _cross_entropy},
    "regression": {
        "mse": optax.squared_error,
        "mae": lambda outputs, y: jnp.abs(outputs - y),
        "huber": optax.huber_loss,
    },
}


def _sklearn(name: str) -> Metric:
    def metric(outputs: np.ndarray, y: np.ndarray) -> float:
        import sklearn.metrics

        return getattr(sklearn.metrics, name)(y, outputs)

    return metric


def _f1(logits: np.ndarray, y: np.ndarray) -> float:
    from sklearn.metrics import f1_score

    average = "binary" if logits.shape[-1] == 2 else "macro"
    return f1_score(y, logits.argmax(axis=-1), average=average, zero_division=0)


def _auc(logits: np.ndarray, y: np.ndarray) -> float:
    from scipy.special import log_softmax
    from sklearn.metrics import roc_auc_score

    present = np.unique(y)
    if len(present) < 2:
        raise InputError("auc needs at least two classes among the rows that it scores.")
    chances = log_softmax(logits.astype(np.float64), axis=-1)
    return float(np.mean([roc_auc_score(y == label, chances[:, label]) for label in present]))


# None marks a metric that is summed on the device. The others need all outputs on the host.
METRICS: dict[str, dict[str, Metric | None]] = {
    "classes": {"accuracy": None, "loss": None, "f1": _f1, "auc": _auc},
    "regression": {
        "rmse": _sklearn("root_mean_squared_error"),
        "mae": _sklearn("mean_absolute_error"),
        "r2": _sklearn("r2_score"),
        "loss": None,
    },
}
MINIMIZED = ("loss", "rmse", "mae")


class Scoring:
    """One task's loss and metrics. The first of `metrics` is the score."""

    def __init__(
        self,
        encoding: Encoding,
        loss: str | Loss | None,
        metric: str | Metric | None,
        others: Sequence[str | Metric] | Mapping[str, Metric],
    ) -> None:
        self._encoding, kind = encoding, encoding.spec.kind
        self._classes = kind == "classes"
        loss = loss or next(iter(LOSSES[kind]))
        if not callable(loss) and loss not in LOSSES[kind]:
            raise unknown(f"loss for {kind}", loss, LOSSES[kind])
        self._loss = loss if callable(loss) else LOSSES[kind][loss]
        self.metrics: dict[str, Metric | None] = {}
        entries: list[tuple[Any, Any]] = [(None, metric or next(iter(METRICS[kind])))]
        entries += others.items() if isinstance(others, Mapping) else [(None, m) for m in others]
        for label, entry in entries:
            if not callable(entry) and entry not in METRICS[kind]:
                raise unknown(f"metric for {kind}", entry, METRICS[kind])
            function = entry if callable(entry) else METRICS[kind][entry]
            name = label or (getattr(entry, "__name__", "metric") if callable(entry) else entry)
            name = "metric" if name == "<lambda>" else name
            if self.metrics.setdefault(name, function) is not function or name == "parameters":
                raise InputError(f"Two metrics are called {name!r}. Pass a dict to name them.")
        self.metrics.setdefault("loss", None)
        self.forget()

    def forget(self) -> None:
        """Trace the loss anew from now on."""
        # Under jit, a shape's trace and gradient are made once, however many candidates have it.
        self.total = jax.jit(lambda *arrays: self._total(*arrays))

    def lenient(self) -> "Scoring":
        """Return a copy in which a metric that raises is NaN, as `auc` may on few rows."""

        def guarded(metric: Metric, outputs: np.ndarray, y: np.ndarray) -> float:
            try:
                return metric(outputs, y)
            except Exception as error:
                _log.warning("A metric could not be computed for the winner: %r", error)
                return np.nan

        other = copy.copy(self)
        other.metrics = {name: m and partial(guarded, m) for name, m in self.metrics.items()}
        return other

    def _total(self, outputs: jax.Array, targets: jax.Array, weights: jax.Array) -> jax.Array:
        """Return the weighted sum of the losses, with a weight for each row or each token."""
        losses = self._loss(outputs, jnp.maximum(targets, 0) if self._classes else targets)
        if jnp.shape(losses)[: weights.ndim] != weights.shape:
            raise InputError(
                f"loss(outputs, y) must return a value for each label, shape {weights.shape}, "
                f"not shape {jnp.shape(losses)}. Leave out the mean."
            )
        if losses.ndim > weights.ndim:
            losses = losses.mean(axis=tuple(range(weights.ndim, losses.ndim)))
        return jnp.sum(losses * weights)

    def try_out(self, y: np.ndarray) -> None:
        """Raise now if the loss or a user's metric cannot handle these validation labels."""
        spec = self._encoding.spec
        tokens = y.shape[1:] if self._classes else ()
        shapes = (2, *tokens, spec.outputs), (2, *y.shape[1:]), (2, *tokens)
        jax.eval_shape(self.total, *map(jax.ShapeDtypeStruct, shapes, ("f4", y.dtype, "f4")))
        y = (y[y >= 0] if self._classes else y)[:4096]
        outputs = np.random.default_rng(0).random((len(y), spec.outputs), np.float32)
        for name, metric in self.metrics.items():
            if metric is not None and metric not in METRICS[spec.kind].values():
                try:
                    float(metric(outputs, y))
                except Exception as error:
                    raise InputError(
                        f"The metric {name}(outputs, y) must return a number for outputs of shape "
                        f"{outputs.shape} and y of shape {y.shape}, but it raised {error!r}."
                    ) from error

    def counted(self, y: Any, rows: Any) -> Any:
        """Return whether, or how often, each label counts: as its row does, unless it is masked."""
        if not self._classes:
            return rows
        return (y >= 0) * rows.reshape(-1, *[1] * (y.ndim - 1))

    def measure(self, stats: Any, outputs: jax.Array, y: jax.Array, rows: jax.Array) -> Any:
        """Return, for one chunk, what `finish` needs."""
        counted = self.counted(y, rows)
        sums = {
            "count": counted.sum(),
            "loss": self.total(outputs, self._encoding.targets(stats, y), counted.astype("f4")),
            # The argmax of NaNs is a class like any other, which would hide a diverged training.
            "broken": ~jnp.isfinite(outputs.max(axis=-1)).all(),
        }
        if self._classes:
            sums["accuracy"] = (counted & (outputs.argmax(axis=-1) == y)).sum()
        if any(self.metrics.values()):
            sums |= {"outputs": self._encoding.outputs(stats, outputs), "y": y, "counted": counted}
        return sums

    def finish(self, measured: Sequence[Mapping[str, np.ndarray]]) -> dict[str, float]:
        """Return the metrics over all chunks. Each entry of `measured` stacks several."""
        whole = {name: np.concatenate([part[name] for part in measured]) for name in measured[0]}
        if whole["broken"].any():
            return dict.fromkeys(self.metrics, np.nan)
        if "outputs" in whole:
            outputs, y = whole["outputs"][whole["counted"]], whole["y"][whole["counted"]]
        count = max(int(whole["count"].sum()), 1)
        return {
            name: float(metric(outputs, y) if metric else whole[name].sum(dtype=np.float64) / count)
            for name, metric in self.metrics.items()
        }


def class_weight_table(weights: Any, classes: Sequence[Any], labels: np.ndarray) -> np.ndarray:
    """Return a weight for each class: "balanced" over `labels`, by label, or in class order.

    Their mean over `labels` is 1. A batch's own mean would cancel them in small batches.
    """
    labels = labels[labels >= 0]
    if isinstance(weights, str):
        if weights != "balanced":
            raise unknown("class_weights", weights, ["balanced"])
        counts = np.bincount(labels, minlength=len(classes))
        weights = counts.sum() / (len(classes) * np.maximum(counts, 1))
    elif isinstance(weights, Mapping):
        if strangers := [label for label in weights if label not in classes]:
            raise unknown("class in class_weights", strangers[0], map(str, classes))
        weights = [weights.get(label, 1.0) for label in classes]
    table = np.asarray(weights, np.float32)
    if table.shape != (len(classes),) or not (np.isfinite(table) & (table >= 0)).all():
        raise InputError(
            f"class_weights needs {len(classes)} numbers of at least 0, not {weights}."
        )
    if not table[labels].any():
        raise InputError("class_weights are 0 for all training rows, so nothing would be learned.")
    return table / table[labels].mean()
