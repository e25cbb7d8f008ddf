import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import ndimage

from jaxhpo.errors import InputError
from jaxhpo.supervised.augment import Augment, warp


def many(augment, image, count=2000):
    keys = jax.random.split(jax.random.key(0), count)
    return np.asarray(jax.jit(jax.vmap(augment, (0, None)))(keys, image))


def maps(augment, height=21, width=41):
    """Return the matrices and offsets that were drawn, read off an image of its own coordinates."""
    middle, centre = height // 2, width // 2
    grid = np.moveaxis(np.indices((height, width), np.float32), 0, -1) - (middle, centre)
    seen = many(augment, grid.astype(np.float32))
    offsets = seen[:, middle, centre]
    columns = [seen[:, middle + 1, centre] - offsets, seen[:, middle, centre + 1] - offsets]
    return np.stack(columns, axis=-1), offsets


def fills(values, limit):
    """Whether the values look uniform between -limit and limit."""
    quantiles = np.quantile(values, [0, 0.25, 0.5, 0.75, 1]) / limit
    inside = np.abs(values).max() <= limit * 1.001
    return inside and np.allclose(quantiles, [-1, -0.5, 0, 0.5, 1], atol=0.08)


@pytest.mark.parametrize("shape", [(28, 28, 1), (9, 14, 3), (1, 5, 2)])
def test_warp_equals_scipy(shape):
    rng, compiled = np.random.default_rng(0), jax.jit(warp)
    for _ in range(10):
        image = rng.random(shape, np.float32)
        angle, shear = rng.uniform(-3, 3), rng.uniform(-1, 1)
        shift, zoom = rng.uniform(-4, 4, 2), rng.uniform(0.5, 1.5, 2)
        cos, sin = np.cos(angle), np.sin(angle)
        matrix = (
            np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]])
            @ np.array([[1, 0, shift[0]], [0, 1, shift[1]], [0, 0, 1]])
            @ np.array([[1, -np.sin(shear), 0], [0, np.cos(shear), 0], [0, 0, 1]])
            @ np.diag([*zoom, 1])
        )
        centre = (np.array(shape[:2]) - 1) / 2
        offset = centre - matrix[:2, :2] @ centre + matrix[:2, 2]
        planes = [
            ndimage.affine_transform(plane, matrix[:2, :2], offset, order=1, mode="nearest")
            for plane in np.moveaxis(image, -1, 0)
        ]
        ours = compiled(image, angle=angle, shift=tuple(shift), shear=shear, zoom=tuple(zoom))
        np.testing.assert_allclose(ours, np.stack(planes, axis=-1), atol=2e-5)


def test_rotation_is_uniform_in_degrees():
    matrices, offsets = maps(Augment(rotation=10))
    assert fills(np.degrees(np.arctan2(matrices[:, 1, 0], matrices[:, 0, 0])), 10)
    np.testing.assert_allclose(np.linalg.det(matrices), 1, atol=1e-4)
    np.testing.assert_allclose(offsets, 0, atol=1e-5)


def test_shear_is_uniform_in_degrees():
    matrices, _ = maps(Augment(shear=20))
    assert fills(np.degrees(np.arctan2(-matrices[:, 0, 1], matrices[:, 1, 1])), 20)


def test_each_axis_shifts_and_zooms_on_its_own():
    matrices, offsets = maps(Augment(shift=0.1, zoom=0.2))
    draws = [*(offsets / (21, 41)).T, matrices[:, 0, 0] - 1, matrices[:, 1, 1] - 1]
    assert all(map(fills, draws, [0.1, 0.1, 0.2, 0.2]))
    np.testing.assert_allclose(np.corrcoef(draws), np.eye(4), atol=0.08)


def test_flip_mirrors_half_of_the_images_exactly():
    image = np.random.default_rng(0).random((3, 4, 2), np.float32)
    seen = many(Augment(flip=True), image)
    same, mirrored = ((seen == each).all(axis=(1, 2, 3)) for each in (image, image[:, ::-1]))
    assert (same ^ mirrored).all()
    assert 0.45 < mirrored.mean() < 0.55


def test_the_default_changes_nothing():
    image = np.random.default_rng(0).random((3, 4, 2), np.float32)
    np.testing.assert_array_equal(Augment()(jax.random.key(0), image), image)


@pytest.mark.parametrize("dtype", [np.uint8, np.int32, np.float32, jnp.bfloat16])
def test_a_plain_image_keeps_its_type_and_colour(dtype):
    seen = many(Augment(rotation=30, shift=0.3), np.full((6, 6, 1), 255, dtype), 4)
    assert seen.dtype == dtype
    np.testing.assert_allclose(seen.astype(float), 255, rtol=1e-6)


def test_it_is_a_frozen_value():
    assert len({Augment(zoom=0.1), Augment(zoom=0.1), Augment(zoom=0.2)}) == 2
    with pytest.raises(dataclasses.FrozenInstanceError):
        Augment().zoom = 0.5


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("rotation", -1),
        ("rotation", float("nan")),
        ("rotation", True),
        ("shift", 4),
        ("shear", 90),
        ("zoom", 1),
        ("zoom", (0.9, 1.1)),
        ("flip", "vertical"),
    ],
)
def test_a_bad_option_is_named(name, value):
    with pytest.raises(InputError, match=f"^{name} must be"):
        Augment(**{name: value})


@pytest.mark.parametrize("row", [np.zeros(64), np.zeros((8, 8)), {"image": np.zeros((8, 8, 1))}])
def test_a_row_that_is_no_image_is_refused(row):
    with pytest.raises(InputError, match=r"\(height, width, channels\)"):
        Augment(flip=True)(jax.random.key(0), row)
