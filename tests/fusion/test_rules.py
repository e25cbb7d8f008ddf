"""Each rule alone, with garbage in the padding, against plain JAX at the true shapes."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from fusion_checks import check, integers, normal, with_gradient
from jax import lax

from jaxhpo import fusion
from jaxhpo.fusion.lowering import convolutions

# Rows and columns: one of each, equal ones, and more of either.
SHAPES = [(3, 5), (1, 4), (6, 1), (4, 4)]


def reductions(x):
    ints, flags = (x * 9).astype(jnp.int32), x > -1
    return [
        [f(x, axis) for f in (jnp.sum, jnp.max, jnp.min, jnp.prod, jnp.argmax, jnp.argmin)]
        + [ints.max(axis), ints.min(axis), flags.all(axis), flags.any(axis)]
        + [lax.reduce_and(ints, [axis]), lax.reduce_xor(ints, [axis])]
        for axis in (0, 1)
    ]


def cumulative(x):
    scans = (lax.cumsum, lax.cumprod, lax.cummax, lax.cummin, lax.cumlogsumexp)
    return [scan(x, 1, reverse) for scan in scans for reverse in (False, True)]


def slices(x):
    rows, columns = x.shape
    wide = jnp.concatenate([x, 2 * x, x.sum(1, keepdims=True)], axis=1)
    return (
        lax.slice(wide, (rows // 2, columns), (rows, 2 * columns + 1), (1, 2)),
        jnp.split(wide, [columns, columns + 1], axis=1),
        lax.rev(x, (0, 1)),
        jnp.unstack(jnp.stack([x, -x], axis=1), axis=1),
    )


def pads(x):
    rows, columns = x.shape
    return lax.pad(x, x[0, 0], [(rows, 2, 1), (2 - columns, columns, 0)]), jnp.pad(x, 1)


def dynamic_slices(x):
    rows, columns = x.shape
    start = (x[0, 0] > 99).astype(jnp.int32) + 2
    part = lax.dynamic_slice(x, (start, start - 1), ((rows + 1) // 2, (columns + 1) // 2))
    return part, lax.dynamic_update_slice(x, -part, (start - 1, start))


def reshapes(x):
    cube = x[:, :, None] * jnp.arange(1.0, 4.0)
    swapped = cube.transpose(2, 0, 1)
    return cube.reshape(len(x), -1), swapped.reshape(3, -1), x.reshape(-1), swapped.reshape(-1)


def loops(x):
    def step(carry, row):
        return jnp.tanh(carry * row + x.sum(0)) / len(x), carry.mean()

    return [lax.scan(step, jnp.ones(x.shape[1]), x, reverse=reverse) for reverse in (False, True)]


def branches(x):
    grown = lax.while_loop(lambda y: jnp.abs(y).sum() < 40 * len(x), lambda y: y * 1.5 + x, x)
    return grown, lax.cond(x.sum() > 0, lambda: x / x.size, lambda: x - x.max())


SMOOTH = {
    "elementwise": lambda x: jax.nn.gelu(x) * jax.nn.elu(x) + jax.nn.relu(x) ** 2 / x.size,
    "broadcasts": lambda x: (x - x.mean(0)) * x.max(1, keepdims=True) + x.sum(),
    "softmax": lambda x: (jax.nn.softmax(x, 0), jax.nn.log_softmax(x, 1)),
    "dots": lambda x: (x @ x.T, x.T @ x, jnp.einsum("ij,ij->i", x, x)),
    "cumsum": lambda x: jnp.cumsum(x, 1),
    "reshapes": reshapes,
    "slices": slices,
    "scan": loops,
    "checkpoint": jax.checkpoint(lambda x: jnp.sin(x) @ x.T),
}
OTHERS = {
    "reductions": reductions,
    "cumulative": cumulative,
    "pads": pads,
    "dynamic slices": dynamic_slices,
    "tile": lambda x: lax.tile(x, (x.shape[1], 2)),
    "while and cond": branches,
    "iota": lambda x: jnp.tril(x) + jnp.arange(len(x))[:, None],
    "qr": lambda x: jnp.linalg.qr(x),
    "bits": lambda x: lax.bitcast_convert_type(x, jnp.uint32) >> 3,
    "array constant": lambda x: x * np.linspace(0, 1, x.shape[1], dtype=np.float32),
}
FUNCTIONS = {name: with_gradient(function) for name, function in SMOOTH.items()} | OTHERS


@pytest.mark.parametrize("name", FUNCTIONS)
def test_matrix_functions(name):
    check([(FUNCTIONS[name], normal(*shape)) for shape in SHAPES])


@pytest.mark.parametrize("name", ["slices", "scan", "while and cond", "dynamic slices"])
def test_lanes_under_vmap(name):
    check([(FUNCTIONS[name], normal(*shape)) for shape in SHAPES], batched=True)


def test_sorting_pads_the_other_axes():
    def ranked(x):
        return jnp.sort(x), jnp.argsort(x), lax.top_k(x, 2)

    check([(ranked, normal(rows, 5)) for rows in (1, 3, 4)])


@pytest.mark.parametrize("mode", ["clip", "fill"])
def test_indices_out_of_the_true_bounds(mode):
    def indexed(table, rows):
        at = table.at[rows]
        found = at.get(mode=mode, fill_value=7)
        changed = [f(found, mode=mode) for f in (at.add, at.multiply, at.max, at.min)]
        return found, changed, at.set(2.0, mode=mode), table[rows]

    sizes = [(5, 3, 4), (2, 1, 6), (7, 4, 1), (1, 2, 2)]
    check([(indexed, normal(v, d), integers(v + 3, n, low=-v - 2)) for v, d, n in sizes])


def test_gathers_of_windows():
    def crops(images, starts):
        size = (images.shape[1] // 2, 2)
        return jax.vmap(lambda image, start: lax.dynamic_slice(image, start, size))(images, starts)

    sizes = [(3, 4, 5), (2, 7, 3), (4, 6, 6)]
    check([(crops, normal(*shape), integers(8, shape[0], 2)) for shape in sizes])


def test_integer_labels():
    def loss(logits, labels):
        picked = jnp.take_along_axis(logits, labels[..., None], axis=-1)
        return (picked**2).mean() + (jax.nn.one_hot(labels, logits.shape[-1]) * logits).sum()

    for sizes in [(3, 5), (1, 4), (6, 1)], [(2, 3, 4), (1, 2, 5), (3, 1, 2), (1, 1, 3)]:
        check([(jax.value_and_grad(loss), normal(*s), integers(s[-1], *s[:-1])) for s in sizes])


def test_random_numbers_are_those_of_the_true_shape():
    def draws(shape):
        def draw(key):
            keys = jax.random.split(key, shape)
            return (
                jax.random.key_data(keys),
                jax.random.bits(key, shape, jnp.uint8),
                jax.random.bernoulli(jax.random.fold_in(key, shape[0]), 1 / shape[1], shape),
                jax.random.truncated_normal(key, -2, 2, (2, *shape)),
                jax.vmap(lambda key: jax.random.randint(key, shape, 0, 9))(keys[:, 0]),
            )

        return draw

    check([(draws(shape), jax.random.key(3)) for shape in [(3, 5), (2, 4), (6, 2)]])


def test_orthogonal_weights():
    def initialiser(shape):
        return lambda key: jax.nn.initializers.orthogonal()(key, shape)

    check([(initialiser(shape), jax.random.key(1)) for shape in [*SHAPES, (1, 1)]])


def convolution(**options):
    def convolve(x, kernel):
        letters = "HWD"[: x.ndim - 2]
        numbers = (f"N{letters}C", f"{letters}IO", f"N{letters}C")
        groups = x.shape[-1] // kernel.shape[-2]
        return lax.conv_general_dilated(
            x, kernel, dimension_numbers=numbers, feature_group_count=groups, **options
        )

    return with_gradient(convolve)


@pytest.mark.parametrize("platform", ["cpu", "gpu"])
@pytest.mark.parametrize(
    "options",
    [
        {"window_strides": (1,), "padding": "SAME"},
        {"window_strides": (2,), "padding": "SAME"},
        {"window_strides": (3,), "padding": "VALID"},
        {"window_strides": (1,), "padding": "SAME", "rhs_dilation": (2,)},
        {"window_strides": (2,), "padding": [(-1, 3)], "lhs_dilation": (2,)},
    ],
    ids=["same", "strided", "valid", "dilated", "transposed"],
)
def test_convolutions_in_one_dimension(options, platform):
    sizes = [(2, 9, 3, 4, 2), (1, 6, 1, 1, 3), (3, 8, 2, 5, 1)]
    cases = [(convolution(**options), normal(b, n, c), normal(k, c, f)) for b, n, c, k, f in sizes]
    check(cases, platform=platform, batched=platform == "gpu")


@pytest.mark.parametrize(("strides", "padding"), [((1, 1), "SAME"), ((2, 1), "VALID")])
def test_convolutions_in_two_dimensions(strides, padding):
    function = convolution(window_strides=strides, padding=padding)
    sizes = [(2, 6, 3, 3, 4), (1, 7, 20, 4, 2), (3, 5, 1, 2, 18)]
    check([(function, normal(b, n, n + 1, c), normal(k, k, c, f)) for b, n, c, k, f in sizes])


@pytest.mark.parametrize("stride", [1, 2])
def test_kernels_of_every_size_within_the_largest(stride):
    function = convolution(window_strides=(stride,), padding="SAME")
    cases = [(function, normal(2, 6, 2), normal(k, 2, 3)) for k in range(1, 9)]
    check(cases, slack=0)


def test_kernel_gradients_summed_over_slices_of_the_batch(monkeypatch):
    monkeypatch.setattr(convolutions, "_PATCH_ELEMENTS", 500)
    function = convolution(window_strides=(1, 1), padding="SAME")
    cases = [(function, normal(b, 4, 4, 2), normal(3, 3, 2, 3)) for b in (11, 4)]
    check(cases, slack=0, batched=True)


@pytest.mark.parametrize(
    ("stride", "dilation"), [((1, 1), (1, 1)), ((2, 1), (1, 2)), ((1, 2), (2, 1))]
)
def test_gradients_of_narrow_kernels_over_many_channels(stride, dilation):
    function = convolution(window_strides=stride, padding="SAME", rhs_dilation=dilation)
    sizes = [(2, 17, 3), (3, 5, 2)]
    cases = [(function, normal(b, 6, 7, c), normal(k, 3, c, 4)) for b, c, k in sizes]
    check(cases, slack=0, batched=stride[0] == 2)


def test_gradients_of_wide_products_with_few_rows():
    function = with_gradient(jnp.matmul)
    sizes = [(3, 130, 140), (16, 7, 129), (1, 128, 5)]
    check([(function, normal(b, n), normal(n, m)) for b, n, m in sizes], slack=0, batched=True)


@pytest.mark.parametrize(
    ("stride", "dilation", "channels"), [(1, 1, 3), (2, 1, 3), (1, 2, 3), (2, 1, 16)]
)
def test_thin_convolutions_use_patches_on_a_gpu(stride, dilation, channels):
    function = convolution(window_strides=(stride, 1), padding="SAME", rhs_dilation=(1, dilation))
    sizes = [(2, channels, 3), (3, 1, 2)]
    cases = [(function, normal(b, 6, 5, c), normal(k, k, c, channels)) for b, c, k in sizes]
    check(cases, platform="gpu", batched=True, slack=0)
    trace = fusion.trace(*cases[0])
    merged = fusion.merge([trace], trace.sizes, platform="gpu")
    program = jax.make_jaxpr(merged)([], merged.values(trace), *merged.inputs)
    assert str(program).count("conv_general_dilated") == (3 if channels == 16 else 0)


def test_convolutions_with_channels_first():
    function = with_gradient(lambda x, kernel: lax.conv(x, kernel, (1, 1), "SAME"))
    check([(function, normal(2, c, 5, 4), normal(3, c, k, k)) for c, k in [(2, 3), (4, 2)]])


def test_depthwise_convolutions():
    function = convolution(window_strides=(1, 1), padding="SAME")
    check([(function, normal(2, 5, 5, c), normal(k, k, 1, 2 * c)) for c, k in [(3, 2), (5, 3)]])


@pytest.mark.parametrize("platform", ["cpu", "gpu"])
@pytest.mark.parametrize(
    ("window", "stride", "padding"), [(2, 2, "VALID"), (3, 2, "SAME"), (2, 3, "SAME")]
)
def test_pooling(window, stride, padding, platform):
    def pools(x):
        x = x + lax.stop_gradient(jnp.round(x) - x)  # makes ties
        shape = (1, window, window, 1), (1, stride, stride, 1), padding
        kinds = [(-np.inf, lax.max), (np.inf, lax.min), (0.0, lax.add)]
        return [lax.reduce_window(x, identity, op, *shape) for identity, op in kinds]

    sizes = [(2, 7, 4, 3), (1, 4, 9, 1), (3, 5, 6, 2)]
    check([(with_gradient(pools), normal(*shape)) for shape in sizes], platform=platform)
