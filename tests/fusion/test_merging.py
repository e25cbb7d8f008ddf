"""Keys, constants, acceptance, exact fallbacks and costs."""

import gc
import weakref

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from fusion_checks import check, integers, normal, run
from jax import lax
from jax.extend.core import Primitive

from jaxhpo import fusion
from jaxhpo.errors import InputError
from jaxhpo.fusion import tracing

X = normal(3)


def scaled(factor, size=3):
    return fusion.trace(lambda x: x * factor, normal(size))


def merged(*traces):
    return fusion.merge(traces, np.max([trace.sizes for trace in traces], axis=0))


def test_constants_in_nested_blocks_become_lane_values():
    def function(a, b, steps):
        table = np.array([a, b, a], np.float32)

        def branch(y):
            return lax.cond(y.sum() > b, lambda: y * a, lambda: jnp.where(y > 0, y + table, b))

        def program(x):
            x = lax.fori_loop(0, steps, lambda i, y: branch(y) + i * b, x)
            return lax.while_loop(lambda y: y.max() < 9 * steps, lambda y: abs(y) * 2 + b, x)

        return program

    cases = [(function(*row), X) for row in [(0.5, 0.5, 2), (2, 0.25, 5), (0.0, 1.0, 3)]]
    check(cases, unseen=[(function(-1.5, 3.0, 4), X)], batched=True)


def test_constants_in_a_custom_gradient_are_seen():
    def clipped(limit):
        identity = jax.custom_vjp(lambda x: x)
        identity.defvjp(lambda x: (x, None), lambda _, g: (jnp.clip(g, -limit, limit),))
        return jax.grad(lambda x: (identity(x) ** 2).sum())

    check([(clipped(0.1), X), (clipped(0.7), X)])


def test_constants_are_compared_by_their_bits():
    zero, minus, nan = scaled(0.0), scaled(-0.0), scaled(np.nan)
    assert zero.key == minus.key == nan.key == scaled(2).key
    assert zero.identity != minus.identity
    assert nan.identity == scaled(np.nan).identity
    assert not merged(zero).accepts(minus)
    assert merged(nan).accepts(scaled(np.nan))
    check([(lambda x, z=z: 1 / (x * z), X) for z in (0.0, -0.0, np.nan)])


def test_dtypes_keep_traces_apart():
    single, half = (fusion.trace(jnp.sin, X.astype(dtype)) for dtype in (np.float32, jnp.bfloat16))
    assert fusion.difference(single, half) == "the inputs"


def test_narrow_and_wide_dtypes():
    def function(rate):
        return lambda x, i: ((x * rate).max(0), x.sum(0), x[i], i.min() + np.uint8(rate))

    cases = [
        (function(n), normal(n, n + 1).astype(jnp.bfloat16), integers(n, n).astype(np.uint8))
        for n in (2, 5)
    ]
    check(cases)
    with jax.enable_x64(True):
        check(
            [(lambda k, n=n: jax.random.uniform(k, (2, n)) / n, jax.random.key(0)) for n in (2, 5)]
        )


def test_keys_as_inputs_constants_and_elements():
    def function(seed):
        fixed = jax.random.key(seed)

        def draw(keys):
            both = jnp.concatenate([keys, jax.random.split(fixed, seed)])[::-1]
            _, draws = lax.scan(lambda c, key: (c, jax.random.normal(key)), 0, both)
            return both, draws, jax.vmap(jax.random.fold_in)(keys, jnp.arange(len(keys)))

        return draw

    check([(function(n), jax.random.split(jax.random.key(0), 7 - n)) for n in (2, 4)], batched=True)


def test_empty_arrays_and_integer_gradients():
    def function(x, i, empty):
        gradients = jax.grad(lambda x, i: (x * i).sum(), (0, 1), allow_int=True)(x, i)
        return gradients[0], empty + 1, empty.sum()

    check([(function, normal(n), integers(4, n), normal(0, 2)) for n in (2, 3)])


def test_large_constants_are_shared_and_held_once():
    backbone = normal(40, 40)
    cases = [(lambda x, n=n: x @ backbone @ backbone.copy() * n, normal(n, 40)) for n in (2, 3)]
    program = check(cases)
    assert len(program.shared) == 1
    assert not program.accepts(fusion.trace(lambda x: x @ backbone @ -backbone * 2, normal(2, 40)))


def test_a_later_write_to_a_constant_changes_only_later_traces():
    table = np.ones(3, np.float32)

    def function(x):
        return x + table

    before = fusion.trace(function, X)
    table[:] = 5
    assert fusion.trace(function, X).identity != before.identity
    program = merged(before)
    np.testing.assert_array_equal(program([], program.values(before), X)[0], X + 1)


def test_what_is_accepted():
    def outer(rows, columns, factor=2.0):
        return fusion.trace(lambda x: x.sum(1) * factor, normal(rows, columns))

    program = merged(outer(2, 7), outer(5, 3))
    assert [struct.shape for struct in program.inputs + program.outputs] == [(5, 7), (5,)]
    assert all(program.accepts(outer(*sizes)) for sizes in [(5, 7), (1, 1), (3, 3)])
    assert not any(map(program.accepts, [outer(6, 3), outer(2, 7, 3.0), scaled(2.0)]))
    assert not merged(outer(2, 7), outer(5, 7)).accepts(outer(2, 6))
    assert not merged(outer(2, 2), outer(5, 5)).accepts(outer(2, 3))
    with pytest.raises(InputError, match="does not accept"):
        program.values(outer(6, 3))


def test_traces_too_large_for_the_sizes_still_show_what_varies():
    small, large = scaled(1.0, 4), scaled(2.0, 9)
    program = fusion.merge([small, large], small.sizes)
    assert program.accepts(scaled(7.0, 2))
    assert not program.accepts(large)


def test_a_primitive_without_a_rule_pins_only_its_own_shapes():
    def function(x, y):
        return jnp.fft.fft(x).real.sum() * y

    check([(function, normal(4), normal(n)) for n in (2, 5)])
    four, six = (fusion.trace(function, normal(n), X) for n in (4, 6))
    assert fusion.difference(four, six) == "the sizes in fft, which has no padding rule"


def test_difference_names_the_primitive():
    sine, tangent = fusion.trace(jnp.sin, X), fusion.trace(jnp.tanh, X)
    assert fusion.difference(sine, tangent) == "sin against tanh"
    assert fusion.difference(sine, sine) == ""
    with pytest.raises(InputError, match="sin against tanh"):
        fusion.merge([sine, tangent], sine.sizes)


def test_callbacks_that_differ_only_in_their_closure_stay_apart():
    def calling(factor):
        return lambda x: jax.pure_callback(lambda x: np.asarray(x) * factor, x, x)

    functions = [calling(2), calling(3)]
    assert len({fusion.trace(function, X).key for function in functions}) == 2
    check([(functions[1], X)])


def test_constants_inside_a_primitive_without_a_rule_are_in_the_key():
    def solving(factor):
        return lambda x: lax.custom_linear_solve(lambda v: v * 2, x, lambda _, b: b / factor)

    assert fusion.trace(solving(2.0), X).key == fusion.trace(solving(2.0), X).key
    assert fusion.trace(solving(2.0), X).key != fusion.trace(solving(3.0), X).key
    check([(solving(2.0), X)])


def test_a_primitive_that_borrows_a_name_gets_no_rule():
    impostor = Primitive("sin")
    impostor.def_abstract_eval(lambda x: x)
    assert fusion.trace(impostor.bind, X).key != fusion.trace(impostor.bind, normal(4)).key


def test_effects_are_kept_and_never_see_padding():
    seen = []

    def function(steps):
        report = lambda c, _: (c + 1, jax.debug.callback(lambda c: seen.append(int(c)), c))  # noqa: E731
        return lambda x: lax.scan(report, 0, length=steps)[0] * x

    trace = fusion.trace(function(2), X)
    program = fusion.merge([trace], trace.sizes + 3)
    jax.block_until_ready(run(program.__call__, [], program.values(trace), X))
    jax.effects_barrier()
    assert sorted(seen) == [0, 1]


def test_loops_that_garbage_could_keep_running_are_not_padded():
    def halvings(x):
        return lax.while_loop(lambda y: ~(y < 1), lambda y: y / 2, x)

    for mapped in (jax.vmap(halvings), lambda x: lax.map(halvings, x)):
        assert fusion.trace(mapped, X).key != fusion.trace(mapped, normal(4)).key
        check([(mapped, X * 9)])


@pytest.mark.parametrize("impl", ["threefry2x32", "rbg"])
def test_other_generators_draw_at_exact_shapes(impl):
    def draw(size):
        def function(key):
            with jax.threefry_partitionable(impl == "rbg"):
                return jax.random.normal(jax.random.split(key)[1], (2, size))

        return function, jax.random.key(1, impl=impl)

    assert fusion.trace(*draw(3)).key != fusion.trace(*draw(4)).key
    check([draw(3)])


def test_dead_code_and_tree_structure_are_not_in_the_key():
    wasteful = fusion.trace(lambda x: {"y": (jnp.fft.fft(x["x"]), x["x"] * 2.0)[1]}, {"x": X})
    assert wasteful.identity == scaled(2.0).identity
    assert wasteful.outputs == {"y": jax.ShapeDtypeStruct((3,), np.float32)}


def test_cost():
    def function(x, weights, images, kernel):
        y, _ = lax.scan(lambda y, _: (jnp.tanh(y @ weights), None), x, length=7)
        return y, lax.conv(images, kernel, (1,), "VALID")

    trace = fusion.trace(function, normal(2, 5), normal(5, 5), normal(3, 4, 10), normal(6, 4, 3))
    cost = trace.cost(np.stack([trace.sizes, 2 * trace.sizes]))
    conv, dots = 2 * (3 * 6 * 8) * (4 * 3), 2 * 7 * (2 * 5) * 5
    assert cost.conv_flops.tolist() == [conv, 32 * conv]
    assert cost.flops.tolist() == [conv + dots, 32 * conv + 16 * dots]
    assert cost.elements[0] == 7 * 2 * 5
    assert cost.operations[0] == 2 * 7 + 2
    assert cost.bytes[0] == 4 * (10 + 25 + 120 + 72 + 10 + 144)


def test_structure_is_shared_and_dies_with_its_traces():
    first, second = (
        fusion.trace(lambda x: jnp.cbrt(x) + np.ones(len(x)), normal(n)) for n in (2, 3)
    )
    assert first.program is second.program
    first.cost(first.sizes)
    held = [weakref.ref(first.program), weakref.ref(first.arrays[0])]
    del first, second
    gc.collect()
    assert [reference() for reference in held] == [None, None]


def test_what_jax_remembers_of_old_shapes_is_let_go(monkeypatch):
    monkeypatch.setattr(tracing, "_SHAPES_BETWEEN_CLEARINGS", 3)
    monkeypatch.setattr(tracing, "_shapes_seen", set())
    traced = []
    inner = jax.jit(lambda x: traced.append(len(x)) or x)
    for size in (1, 2, 1, 2, 1, 3, 1):
        fusion.trace(inner, normal(size))
    assert traced == [1, 2, 3, 1]


def test_fit():
    x = np.arange(6).reshape(2, 3)
    for array, kind in [(x, np.ndarray), (jnp.asarray(x), jax.Array)]:
        fitted = fusion.fit(array, (3, 2))
        assert isinstance(fitted, kind)
        assert fitted.tolist() == [[0, 1], [3, 4], [0, 0]]


def test_bad_arguments():
    trace = scaled(2.0)
    with pytest.raises(InputError, match="Unknown platform"):
        fusion.merge([trace], trace.sizes, platform="cuda")
    with pytest.raises(InputError, match="sizes must have shape"):
        fusion.merge([trace], trace.sizes[1:])
    with pytest.raises(InputError, match="inputs of shapes"):
        merged(trace)([], merged(trace).values(trace), normal(4))
