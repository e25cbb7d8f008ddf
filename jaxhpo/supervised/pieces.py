"""The parts of a supervised candidate that depend on its sizes, traced at those sizes."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np
import optax
from flax.traverse_util import unflatten_dict

from .. import fusion
from ..data import Spec
from ..engine.leaves import KEY, Layout, flatten
from ..errors import InputError
from .network import Build, Network
from .scoring import Scoring

Chain = Callable[[Mapping[str, Any], int], optax.GradientTransformation]


@dataclass(frozen=True, eq=False)
class ModelPieces:
    """A traced model. `gradient` returns the gradients and then the carried leaves."""

    network: Network
    init: fusion.Trace
    gradient: fusion.Trace
    predict: fusion.Trace
    _smaller: dict[int, fusion.Trace | None] = field(default_factory=dict)

    def of_rows(self, rows: int) -> fusion.Trace | None:
        """Return `gradient` for fewer rows, or None if a batch is not the sum of such parts."""
        if rows not in self._smaller:
            trained, weights = len(self.network.trained), len(self.gradient.program.main.inputs) - 2
            batched = range(trained + len(self.network.carried), weights + 1)
            self._smaller[rows] = fusion.with_rows(
                self.gradient, rows, rows=batched, weights=weights, sums=trained
            )
        return self._smaller[rows]


def trace_model(
    config: Mapping[str, Any],
    batch: int,
    *,
    build: Build,
    spec: Spec,
    frozen: Collection[str],
    scoring: Scoring,
    label: jax.ShapeDtypeStruct,
    chunk: int,
) -> ModelPieces:
    """Trace a model for training on `batch` rows and scoring `chunk` rows, each with a `label`."""
    network: Network

    def init(key: jax.Array) -> list[jax.Array]:
        nonlocal network
        network, leaves = Network.build(build, config, spec, key, frozen)
        return leaves

    def loss(trained: Any, carried: Any, x: Any, y: Any, weights: Any, key: Any) -> Any:
        outputs, carried = network.train(network.leaves(trained + carried), x, key, y.shape)
        return scoring.total(outputs, y, weights), carried

    def predict(own: Any, x: Any) -> jax.Array:
        return network.predict(network.leaves(own), x, (chunk, *label.shape))

    first = fusion.trace(init, KEY)
    trained, carried = network.shapes(network.trained), network.shapes(network.carried)
    y = jax.ShapeDtypeStruct((batch, *label.shape), label.dtype)
    weights = jax.ShapeDtypeStruct(y.shape if spec.kind == "classes" else (batch,), np.float32)
    arguments = trained, carried, spec.batch(batch), y, weights, KEY
    return ModelPieces(
        network,
        first,
        fusion.trace(jax.grad(loss, has_aux=True), *arguments),
        fusion.trace(predict, trained + carried, spec.batch(chunk)),
    )


def trace_chain(
    config: Mapping[str, Any],
    chain: Chain,
    steps: int,
    weights: tuple[jax.ShapeDtypeStruct, ...],
    paths: tuple[tuple[Any, ...], ...],
) -> dict[str, fusion.Trace]:
    """Trace a user's optax chain, which sees the trained `weights` in dicts nested by `paths`."""
    rule = chain(config, steps)
    if not (hasattr(rule, "init") and hasattr(rule, "update")):
        raise InputError(f"optimizer(config, steps) must return an optax rule, not {rule!r}.")
    layout: Layout
    tree: Any = jax.tree.structure(unflatten_dict(dict.fromkeys(paths, 0)))
    if tree.num_leaves != len(weights):  # A parameter that holds several arrays.
        tree = jax.tree.structure(list(weights))

    def begin(leaves: Any) -> list[jax.Array]:
        nonlocal layout
        state = rule.init(tree.unflatten(leaves))
        layout = Layout.of(state)
        return flatten(state)

    def update(leaves: Any, slots: Any, gradients: Any) -> list[jax.Array]:
        trained = tree.unflatten(leaves)
        changes, state = rule.update(tree.unflatten(gradients), layout.join(slots), trained)
        return flatten((optax.apply_updates(trained, changes), state))

    first = fusion.trace(begin, weights)
    return {"begin": first, "update": fusion.trace(update, weights, layout.shapes, weights)}
