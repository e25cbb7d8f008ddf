import jax
import numpy as np
from examples import cartpole, transformer
from flax import nnx

import jaxhpo as hp


def test_the_pole_follows_the_published_equations():
    # At rest and upright, they leave 2 linear equations in the cart's and the pole's acceleration.
    speeding, turning = np.linalg.solve([[1.1, 0.05], [1, 0.5 * 4 / 3]], [10, 0])
    moved = jax.jit(cartpole.push)(np.zeros((2, 4), np.float32), np.array([True, False]))
    change = 0.02 * np.array([0, speeding, 0, turning])
    np.testing.assert_allclose(moved, [change, -change], rtol=1e-5)


def test_the_policy_learns_at_a_good_learning_rate_alone():
    configs = [{"width": 32, "lr": lr, "discount": 0.99} for lr in (1e-4, 0.05)]
    slow, good = hp.evaluate(cartpole.task, configs)
    assert slow.score < 50 and good.score > 120


def test_each_tokens_label_is_the_next_token():
    x, y = transformer.task.data.take(np.arange(3))
    np.testing.assert_array_equal(x.ravel()[1:], y.ravel()[:-1])


def test_the_transformer_cannot_see_ahead():
    graph, shapes = nnx.split(nnx.eval_shape(lambda: transformer.Transformer(8, 5, 1, nnx.Rngs(0))))
    rng = np.random.default_rng(0)
    weights = jax.tree.map(lambda s: rng.normal(size=s.shape).astype("f4"), shapes)
    tokens = np.zeros((2, transformer.CONTEXT), np.int32)
    tokens[1, 10] = 3
    logits = np.asarray(jax.jit(nnx.merge(graph, weights).__call__)(tokens))
    differs = np.abs(logits[0] - logits[1]).max(axis=-1) > 1e-4
    assert not differs[:10].any() and differs[10] and differs[11:].any()


def test_transformers_of_different_widths_share_a_program():
    configs = [{"width": width, "lr": 0.01, "layers": 1} for width in (16, 20)]
    assert len(hp.plan(transformer.task, configs).programs) == 1
