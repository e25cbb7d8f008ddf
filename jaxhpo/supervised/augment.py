"""Random affine changes to an image, drawn and applied on the device."""

import math
import numbers
from dataclasses import dataclass

import jax
import jax.numpy as jnp

from ..errors import InputError

# Past these, a shear or a zoom would collapse the image, and a shift would leave none of it.
_BELOW = {"rotation": math.inf, "shift": 1, "shear": 90, "zoom": 1}


@dataclass(frozen=True, kw_only=True)
class Augment:
    """Rotate, shift, shear, zoom and flip one image at random. Pass it as `augment=`.

    The options mean what they do in Keras's `ImageDataGenerator`. Each image gets its own uniform
    draws. Pixels are interpolated bilinearly, and those from beyond an edge repeat that edge.

    Args:
        rotation: The largest angle either way, in degrees.
        shift: The largest shift along each axis, as a fraction of that side.
        shear: The largest shear angle either way, in degrees.
        zoom: Each axis is scaled by its own factor, between 1 - zoom and 1 + zoom.
        flip: Whether half of the images are mirrored left to right.

    Example:
        >>> augment = Augment(rotation=10, shift=0.1, flip=True)
        >>> augment(jax.random.key(0), jnp.ones((28, 28, 1))).shape
        (28, 28, 1)
    """

    rotation: float = 0.0
    shift: float = 0.0
    shear: float = 0.0
    zoom: float = 0.0
    flip: bool = False

    def __post_init__(self) -> None:
        for name, limit in _BELOW.items():
            value = getattr(self, name)
            if isinstance(value, bool) or not (
                isinstance(value, numbers.Real) and 0 <= float(value) < limit
            ):
                raise InputError(f"{name} must be a number in [0, {limit}), not {value!r}.")
        if not isinstance(self.flip, bool):
            raise InputError(f"flip must be True or False, not {self.flip!r}.")

    def __call__(self, key: jax.Array, image: jax.Array) -> jax.Array:
        """Return a changed copy of one (height, width, channels) image, of the same type."""
        if len(shape := getattr(image, "shape", ())) != 3:
            raise InputError(
                f"Augment takes one image of shape (height, width, channels), not "
                f"{shape or type(image).__name__}. Give grey images a last axis of size 1."
            )
        # One draw for all seven, since each call to the generator is a loop of its own on a CPU.
        angle, down, right, shear, tall, wide, coin = jax.random.uniform(key, (7,), minval=-1)
        image = jnp.asarray(image)
        if self.rotation or self.shift or self.shear or self.zoom:
            image = warp(
                image,
                angle=angle * math.radians(self.rotation),
                shift=(down * self.shift * image.shape[0], right * self.shift * image.shape[1]),
                shear=shear * math.radians(self.shear),
                zoom=(1 + tall * self.zoom, 1 + wide * self.zoom),
            )
        return jnp.where(coin < 0, image[:, ::-1], image) if self.flip else image


def warp(
    image: jax.Array,
    *,
    angle: jax.Array,
    shift: tuple[jax.Array, jax.Array],
    shear: jax.Array,
    zoom: tuple[jax.Array, jax.Array],
) -> jax.Array:
    """Return the image whose pixel p is `image` at Rotation · Shift · Shear · Zoom · p.

    Points are (row, column) about the centre, angles are in radians, and shifts in pixels.
    """
    height, width, _ = image.shape
    middle, centre = (height - 1) / 2, (width - 1) / 2
    # Written out, because a GPU would round the coordinates in a matrix product.
    rows = zoom[0] * (jnp.arange(height)[:, None] - middle)
    columns = zoom[1] * (jnp.arange(width) - centre)
    rows, columns = rows - jnp.sin(shear) * columns + shift[0], jnp.cos(shear) * columns + shift[1]
    cos, sin = jnp.cos(angle), jnp.sin(angle)
    points = [cos * rows - sin * columns + middle, sin * rows + cos * columns + centre]

    def sample(plane: jax.Array) -> jax.Array:
        return jax.scipy.ndimage.map_coordinates(plane, points, order=1, mode="nearest")

    return jax.vmap(sample, in_axes=2, out_axes=2)(image)
