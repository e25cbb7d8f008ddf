"""The quirks of NNX and Linen models, on the pure functions that the engine traces."""

import jax
import numpy as np
import pytest
from flax import linen, nnx
from training import blobs

import jaxhpo as hp
from jaxhpo.supervised.network import Network

DATA = blobs()
X, KEY = DATA.take(np.arange(8))[0], np.zeros(2, np.uint32)


def built(model, frozen=()):
    network, own = Network.build(lambda c, spec, rngs: model(rngs), {}, DATA.spec, KEY, frozen)
    return network, network.leaves(own)


class Sowing(linen.Module):
    @linen.compact
    def __call__(self, x, train):
        self.sow("activations", "size", abs(x).mean(axis=0))
        return linen.Dense(3)(linen.BatchNorm(not train, momentum=0.0)(x))


class Activations(nnx.Variable):
    pass


class NnxSowing(nnx.Module):
    def __init__(self, rngs):
        self.norm, self.out = nnx.BatchNorm(6, momentum=0.0, rngs=rngs), nnx.Linear(6, 3, rngs=rngs)

    def __call__(self, x):
        self.activations = Activations(abs(x).mean(axis=0))
        return self.out(self.norm(x))


@pytest.mark.parametrize("model", [lambda rngs: Sowing(), NnxSowing])
def test_variables_that_a_call_adds_leave_the_batch_statistics_in_place(model):
    network, leaves = built(model)
    *_, mean, variance = network.train(leaves, X, KEY, (8,))[1]
    np.testing.assert_allclose([mean, variance], [X.mean(axis=0), X.var(axis=0)], atol=1e-5)


class Flagged(linen.Module):
    train: bool = True
    stuck: bool = False

    @linen.compact
    def __call__(self, x):
        return linen.Dense(3)(linen.BatchNorm(not (self.train or self.stuck))(x))


def test_a_linen_model_is_never_scored_in_training_mode():
    network, leaves = built(lambda rngs: Flagged())
    np.testing.assert_allclose(network.predict(leaves, X[:1]), network.predict(leaves, X)[:1], 1e-4)
    assert not np.allclose(network.train(leaves, X, KEY, (8,))[0], network.predict(leaves, X))
    network, leaves = built(lambda rngs: Flagged(stuck=True))
    with pytest.raises(hp.InputError, match="stays in training mode"):
        network.predict(leaves, X)


def test_a_layer_that_a_frozen_part_shares_is_frozen():
    class Shared(nnx.Module):
        def __init__(self, rngs):
            self.a = nnx.Linear(6, 5, rngs=rngs)
            self.encoder, self.out = nnx.Sequential(self.a), nnx.Linear(5, 3, rngs=rngs)

    assert built(Shared, ["encoder"])[0].trained_paths == (("out", "bias"), ("out", "kernel"))


def test_first_weights_are_those_of_stock_streams():
    def model(rngs):
        return nnx.Sequential(nnx.Linear(6, 4, rngs=rngs), nnx.Linear(4, 3, rngs=rngs))

    stock = nnx.state(model(nnx.Rngs(jax.random.wrap_key_data(KEY))))
    for ours, theirs in zip(built(model)[1], jax.tree.leaves(stock), strict=True):
        np.testing.assert_array_equal(ours, theirs)
