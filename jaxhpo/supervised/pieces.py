"""The parts of a supervised candidate that depend on its sizes, traced at those sizes."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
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
from .parts import part_of
from .scoring import Scoring

Chain = Callable[[Mapping[str, Any], int], optax.GradientTransformation]


@dataclass(frozen=True, eq=False)
class ModelPieces:
    """A traced model. `gradient` returns the gradients and then the carried leaves.

    `part` is `gradient` for fewer rows, if a batch can be summed from such parts and gains by it.
    """

    network: Network
    init: fusion.Trace
    gradient: fusion.Trace
    predict: fusion.Trace
    part: fusion.Trace | None


def trace_model(
    config: Mapping[str, Any],
    batch: int,
    part: int | None,
    *,
    build: Build,
    spec: Spec,
    frozen: Collection[str],
    scoring: Scoring,
    label: jax.ShapeDtypeStruct,
    chunk: int,
) -> ModelPieces:
    """Trace a model for training on `batch` rows and scoring `chunk` rows, each with a `label`.

    `part` is the number of rows into which a batch may be cut.
    """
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
    gradient = fusion.trace(jax.grad(loss, has_aux=True), *arguments)
    return ModelPieces(
        network,
        first,
        gradient,
        fusion.trace(predict, trained + carried, spec.batch(chunk)),
        part_of(gradient, network, batch, part) if part else None,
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
