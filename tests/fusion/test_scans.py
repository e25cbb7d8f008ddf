"""Products that move out of a scan, and those that must stay in it."""

import jax
import jax.numpy as jnp
import pytest
from flax import nnx
from fusion_checks import check, normal, with_gradient
from jax import lax

from jaxhpo import fusion


def recurrence(xs, first, inputs, hidden, bias, reverse=False):
    def step(h, x):
        h = jnp.tanh(x @ inputs + h @ hidden + bias)
        return h, h

    return lax.scan(step, first, xs, reverse=reverse)


def arrays(steps, batch, features, units):
    weights = normal(features, units), normal(units, units, seed=1) / 3, normal(units)
    return normal(steps, batch, features), normal(batch, units, seed=2), *weights


def products_in_loops(function, *args):
    trace = fusion.trace(function, *args)
    merged = fusion.merge([trace], trace.sizes, platform="gpu")
    program = jax.jit(merged).trace([], merged.values(trace), *merged.inputs).jaxpr
    live, _ = jax.interpreters.partial_eval.dce_jaxpr(program.jaxpr, True, True)
    scans = [eqn for eqn in live.eqns if eqn.primitive.name == "scan"]
    return [str(eqn.params["jaxpr"]).count("dot_general") for eqn in scans]


@pytest.mark.parametrize("steps", [(4, 4, 4), (4, 2, 5)])
@pytest.mark.parametrize("reverse", [False, True])
def test_a_recurrence_and_its_gradient(steps, reverse):
    function = with_gradient(lambda *args: recurrence(*args, reverse=reverse))
    sizes = [(3, 2, 5), (1, 4, 1), (2, 1, 3)]
    cases = [(function, *arrays(n, *size)) for n, size in zip(steps, sizes, strict=True)]
    check(cases, batched=reverse)


def test_only_the_recurrent_product_stays_in_each_loop():
    def loss(xs, first, *weights):
        return recurrence(xs, first, *weights)[1].sum()

    assert products_in_loops(jax.grad(loss, (2, 3, 4)), *arrays(4, 3, 2, 5)) == [1, 1]


@pytest.mark.parametrize("cell", [nnx.OptimizedLSTMCell, nnx.LSTMCell, nnx.GRUCell])
def test_the_products_of_stock_layers_move(cell):
    graph, weights, rest = nnx.split(nnx.RNN(cell(3, 5, rngs=nnx.Rngs(0))), nnx.Param, ...)

    def loss(weights, x):
        return nnx.merge(graph, weights, rest, copy=True)(x).sum()

    gates = 4 if cell is nnx.LSTMCell else 1
    assert products_in_loops(jax.grad(loss), weights, normal(2, 6, 3)) == [gates, gates]


def test_a_sum_that_the_loop_reads_or_transposes_stays_in_it():
    def function(xs):
        def step(totals, x):
            read, turned, shown, plain = totals
            shown += x.T @ (x * 3)
            new = read + x.T @ jnp.tanh(x @ read), turned.T + x.T @ x**2, shown, plain + x.T @ x
            return new, shown

        return lax.scan(step, (xs[0].T @ jnp.cos(xs[0]),) * 4, xs)

    check([(function, normal(3, rows, columns)) for rows, columns in [(2, 4), (3, 2), (1, 1)]])
    assert products_in_loops(function, normal(3, 2, 4)) == [4]


def test_products_stay_where_keeping_them_would_multiply_the_memory():
    def function(xs, weights):
        return lax.scan(lambda h, x: (jnp.tanh(h + x @ weights), None), weights[0], xs)[0]

    assert products_in_loops(function, normal(50, 2), normal(2, 300)) == [1]

    def chunks(xs, weights):
        return lax.map(lambda x: jnp.exp(x @ weights).sum(-1), xs)

    assert products_in_loops(chunks, normal(50, 4, 2), normal(2, 300)) == [1]
