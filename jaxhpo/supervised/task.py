"""`Supervised`: tune a Flax model on a data set."""

import copy
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from numbers import Integral
from pathlib import Path
from typing import Any

import jax
import numpy as np

from ..data import Dataset
from ..engine.backend import local_backend
from ..engine.candidate import Candidate
from ..engine.jobs import State
from ..engine.reading import ReadCache
from ..engine.task import Config, Task, check_direction, train_one
from ..errors import InputError, whole_number
from .feeder import Feeder
from .final import Final
from .loop import Augment, Course, SupervisedLoop
from .network import Build
from .optimizers import OPTIMIZERS, NamedOptimizer, check_name, check_number
from .parts import in_parts, part_of
from .pieces import Chain, ModelPieces, trace_chain, trace_model
from .scoring import MINIMIZED, Loss, Metric, Scoring, class_weight_table

_OPTIMIZER_NUMBERS = ("lr", "momentum", "rho", "weight_decay")
_LENGTHS = ("batch_size", "epochs", "steps")
_TWO_DURATIONS = "Give the duration as epochs or as steps, not as both."
_CURVE_ROWS = 1024
"""The training rows on which a refit draws its learning curve."""


class Supervised(Task):
    """Train a Flax model on a data set, and score it on validation rows.

    Each of `lr` to `steps` comes from the config or is fixed here, never both. A fixed one may be
    a function of the config, such as `epochs=lambda config: 512 // config["batch_size"]`.

    Args:
        build: `build(config, spec, rngs)` returns an NNX or Linen module that maps a batch to
            logits, or to regression outputs.
        data: A data set from `hp.data`.
        lr: The learning rate. The default suits the optimizer.
        optimizer: sgd, rmsprop, adam (the default), adamw, adamax, adagrad or adadelta, or
            `lambda config, steps: <any optax chain>`.
        momentum: For sgd and rmsprop.
        rho: The decay of the running squares in rmsprop and adadelta.
        weight_decay: Decoupled in adamw, and added to the gradient in the others.
        schedule: constant (the default), linear, cosine or warmup_cosine.
        batch_size: 32 by default, and never more than the largest fold's rows.
        epochs: 10 by default.
        steps: The duration in steps, in place of `epochs`.
        loss: cross_entropy, mse, mae, huber, or `loss(outputs, y)` with a value for each label.
        metric: The score: accuracy (the default for classes), f1, auc, rmse (the default for
            regression), mae, r2, loss, or `metric(outputs, y)` over all validation rows, in NumPy.
        metrics: More metrics to record: names and functions, or a dict of them.
        direction: "maximize" or "minimize". Only a function as `metric` needs it.
        folds: A count or a scikit-learn splitter. The default is one hold-out.
        augment: `augment(key, x)` changes one training row, in JAX.
        class_weights: "balanced", a dict by label, or a weight for each class.
        frozen: Names of submodules that do not train.
        curve: Whether to score after each epoch (at up to 50 points), into `trial.history`.
        stream: Whether batches come from the host. By default they do if the data is too large.
    """

    owned = (*_OPTIMIZER_NUMBERS, "optimizer", "schedule", *_LENGTHS)
    durations = ("epochs", "steps")

    def __init__(
        self,
        build: Build,
        data: Dataset,
        *,
        lr: Any = None,
        optimizer: str | Chain | None = None,
        momentum: Any = None,
        rho: Any = None,
        weight_decay: Any = None,
        schedule: str | None = None,
        batch_size: Any = None,
        epochs: Any = None,
        steps: Any = None,
        loss: str | Loss | None = None,
        metric: str | Metric | None = None,
        metrics: Sequence[str | Metric] | Mapping[str, Metric] = (),
        direction: str | None = None,
        folds: Any = None,
        augment: Augment | None = None,
        class_weights: Any = None,
        frozen: str | Collection[str] = (),
        curve: bool = False,
        stream: bool | None = None,
    ) -> None:
        if not callable(build):
            raise InputError(f"build must be a function (config, spec, rngs), not {build!r}.")
        if not isinstance(data, Dataset):
            raise InputError(
                f"data must come from hp.data (load, from_arrays, from_table, ...), "
                f"not be a {type(data).__name__}."
            )
        given = lr, momentum, rho, weight_decay, optimizer, schedule, batch_size, epochs, steps
        named = zip(self.owned, given, strict=True)
        self._fixed: dict[str, Any] = {name: value for name, value in named if value is not None}
        _check_fixed(self._fixed)
        self.build, self.data, self.curve, self._stream = build, data, curve, stream
        self._frozen = (frozen,) if isinstance(frozen, str) else tuple(frozen)
        self._augment, self._class_weights = augment, class_weights
        metrics = [metrics] if isinstance(metrics, str) or callable(metrics) else metrics
        self._scoring = Scoring(data.encoding, loss, metric, metrics)
        self.metric = next(iter(self._scoring.metrics))
        if direction is None and callable(metric):
            raise InputError('A function as metric needs direction="maximize" or "minimize".')
        default = "minimize" if self.metric in MINIMIZED else "maximize"
        self.direction = check_direction(direction or default)
        self._split = data.split(folds)
        self._settings = {
            "loss": loss,
            "metric": metric,
            "metrics": metrics,
            "folds": folds,
            "augment": augment,
            "class_weights": class_weights,
            "frozen": self._frozen,
        }
        self._chains = ReadCache(trace_chain)
        self._use_folds(self._split.folds)
        self._scoring.try_out(data.labels(self._split.folds[0][1]))
        _check_augment(augment, data)

    def _use_folds(self, folds: Sequence[tuple[np.ndarray, np.ndarray]]) -> None:
        data, feeder, weights = self.data, Feeder(self.data, folds, self._stream), None
        if self._class_weights is not None:
            if (classes := data.encoding.classes) is None:
                raise InputError("class_weights needs classes, but this data set is a regression.")
            labels = (data.labels(train) for train, _ in folds)
            weights = np.stack(
                [class_weight_table(self._class_weights, classes, y) for y in labels]
            )
        self._course = Course(feeder, self._scoring, self._augment, weights)
        self.fold_count, y = len(folds), data.labels(folds[0][0][:1])
        self._models: ReadCache[ModelPieces] = ReadCache(
            partial(
                trace_model,
                build=self.build,
                spec=data.spec,
                frozen=self._frozen,
                scoring=self._scoring,
                label=jax.ShapeDtypeStruct(y.shape[1:], y.dtype),
                chunk=feeder.chunk,
            )
        )

    def settings(self) -> dict[str, object]:
        named = {"build": self.build, "data": self.data, "direction": self.direction}
        return named | {name: self._fixed.get(name) for name in self.owned} | self._settings

    def check(self, names: Collection[str]) -> None:
        # A function may read the parameter whose name it has, as in lambda c: c["epochs"] * 2.
        fixed = [name for name, value in self._fixed.items() if not callable(value)]
        if both := [name for name in fixed if name in names]:
            raise InputError(
                f"{both[0]!r} is both searched and fixed, as Supervised({both[0]}="
                f"{self._fixed[both[0]]!r}). Remove one of the two."
            )
        if ("epochs" in names and "steps" in fixed) or ("steps" in names and "epochs" in fixed):
            raise InputError(_TWO_DURATIONS)

    def forget(self) -> None:
        self._models.clear()
        self._chains.clear()
        self._scoring.forget()

    def _setting(self, config: Config, name: str) -> Any:
        if name not in self._fixed:
            return config.get(name)
        return self._fixed[name](config) if callable(self._fixed[name]) else self._fixed[name]

    def _batch_size(self, config: Config) -> int:
        asked = self._setting(config, "batch_size")
        size = whole_number("batch_size", 32 if asked is None else asked)
        return min(size, int(self._course.feeder.sizes[:, 0].max()))

    def candidate(self, config: Config, fold: int) -> Candidate:
        setting, batch = partial(self._setting, config), self._batch_size(config)
        epochs, steps = setting("epochs"), setting("steps")
        if steps is None:
            duration = whole_number("epochs", 10 if epochs is None else epochs)
            unit = -(-int(self._course.feeder.sizes[fold, 0]) // batch)
        elif epochs is None:
            duration, unit = whole_number("steps", steps), 1
        else:
            raise InputError(_TWO_DURATIONS)
        model = self._models(config, batch)
        network, pieces = model.network, {"gradient": model.gradient, "predict": model.predict}
        if callable(chain := self._fixed.get("optimizer")):
            optimizer, numbers = None, dict[str, float]()
            weights = tuple(network.shapes(network.trained))
            pieces |= self._chains(config, chain, duration * unit, weights, network.trained_paths)
            slots: Any = tuple(pieces["begin"].outputs)
        else:
            any_name = "optimizer" in config and local_backend().mixes_optimizers
            optimizer, numbers = NamedOptimizer.read(setting, duration * unit, any_name=any_name)
            slots = optimizer.names, numbers.get("which"), "momentum" in numbers
        whole = Candidate(
            model.init,
            pieces,
            SupervisedLoop(self._course, optimizer, len(network.trained), len(network.carried)),
            duration,
            layout=(network.layout.shapes, slots),
            parameters=network.parameters,
            unit=unit,
            numbers=numbers,
            feed={"fold": fold, "batch_size": batch},
        )
        fixed = isinstance(self._fixed.get("batch_size"), Integral)
        part = part_of(model, self._course.feeder, batch, local_backend(), fixed=fixed)
        return in_parts(whole, part) if part else whole

    def refit(self, config: Config, *, seed: int = 0, checkpoints: Path | None = None) -> Final:
        """Train `config` on all rows but the test rows, and then score it on those, once."""
        rows, whole = self._split.fit, copy.copy(self)
        # The curve is only a picture: a metric that fails on its rows must not cost the model.
        whole._scoring, whole.metric, whole.curve = self._scoring.lenient(), "loss", True
        watched = np.random.default_rng(0).permutation(rows)[:_CURVE_ROWS]
        whole._use_folds([(rows, np.sort(watched))])
        outcome = train_one(whole, config, seed, checkpoints)
        whole.metric = self.metric
        final = whole.final(config, outcome.state or [])
        curves = {name: curve for name, curve in outcome.curves.items() if np.isfinite(curve).all()}
        final.history = {"duration": [mark for mark, _ in outcome.history], **curves}
        return final

    def final(self, config: Config, state: State) -> Final:
        """Return the model in a kept state, from its first fold and seed, with its test score."""
        batch, feeder = self._batch_size(config), self._course.feeder
        network = self._models(config, batch).network
        leaves = network.unpadded(state[0])
        final = Final(config, self.build, network, leaves, self.data.encoding, feeder.statistics[0])
        final.metric = self.metric
        if len(self._split.test):
            final.examine(self.data, self._split.test, feeder.folds[0][0], self._scoring.lenient())
        return final


def _check_fixed(fixed: Mapping[str, Any]) -> None:
    for name, value in fixed.items():
        if name == "optimizer" and hasattr(value, "update") and hasattr(value, "init"):
            raise InputError("Pass an optax rule as optimizer=lambda config, steps: <the rule>.")
        if callable(value):
            continue
        if name in _OPTIMIZER_NUMBERS:
            check_number(name, value)
        elif name in _LENGTHS:
            whole_number(name, value)
        else:
            check_name(name, value)
    if "epochs" in fixed and "steps" in fixed:
        raise InputError(_TWO_DURATIONS)
    if callable(optimizer := fixed.get("optimizer")):
        if idle := [name for name in (*_OPTIMIZER_NUMBERS, "schedule") if name in fixed]:
            raise InputError(
                f"{idle[0]}= has no effect on your own optimizer. Set it in the chain."
            )
    elif optimizer is not None:
        taken = OPTIMIZERS[optimizer.lower()].keywords
        if idle := [name for name in ("momentum", "rho") if name in fixed and name not in taken]:
            raise InputError(f"The optimizer {optimizer!r} takes no {idle[0]}.")


def _check_augment(augment: Augment | None, data: Dataset) -> None:
    if augment is None:
        return
    row = jax.tree.map(lambda a: jax.ShapeDtypeStruct(a.shape[1:], a.dtype), data.spec.batch(1))
    changed = jax.eval_shape(lambda x: augment(jax.random.key(0), x), row)
    before, after = (jax.tree.map(lambda a: f"{a.dtype}{list(a.shape)}", t) for t in (row, changed))
    if before != after:
        raise InputError(f"augment(key, x) must return one row like x, {before}, not {after}.")
