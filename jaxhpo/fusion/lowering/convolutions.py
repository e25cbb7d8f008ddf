"""Convolutions, in the forms that each back end runs fastest."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxhpo.fusion.padded import fit_axis, pad

# On a GPU, patches beat cuDNN below this many channels. Each is a slice to compile, hence a limit.
_CUDNN_CHANNELS, _MOST_PATCHES = 16, 64
# A CPU sums a kernel's gradient over slices of the batch whose patches fit in its cache.
_PATCH_ELEMENTS = 2**21
# With no more channels than these, XLA's convolutions run far below a CPU's speed.
_FEW_INPUTS, _FEW_OUTPUTS = 4, 16
# The same for the gradient of a kernel that is no wider than this, given enough input channels.
_FEW_TAPS, _ENOUGH_INPUTS = 4, 16


@dataclass(frozen=True)
class Convolution:
    """The static arguments of `lax.conv_general_dilated`."""

    window_strides: tuple[int, ...]
    padding: tuple[tuple[int, int], ...]
    lhs_dilation: tuple[int, ...]
    rhs_dilation: tuple[int, ...]
    dimension_numbers: lax.ConvDimensionNumbers
    feature_group_count: int
    batch_group_count: int
    precision: Any
    preferred_element_type: Any

    @property
    def grouped(self) -> bool:
        return self.feature_group_count * self.batch_group_count > 1

    def __call__(self, x: Any, kernel: Any) -> Any:
        return lax.conv_general_dilated(x, kernel, **vars(self))


def is_kernel_gradient(numbers: lax.ConvDimensionNumbers) -> bool:
    """Say whether a convolution sums over the leading axis of both operands: the batch."""
    return numbers.lhs_spec[1] == numbers.rhs_spec[1] == 0


def convolve(conv: Convolution, x: Any, kernel: Any, platform: str) -> Any:
    """Compute `conv(x, kernel)` in the way that is fastest on `platform`."""
    if platform == "cpu":
        # Lanes take turns, as XLA's grouped convolutions are slow on a CPU.
        return jax.custom_batching.sequential_vmap(lambda *xs: _in_slices(conv, *xs))(x, kernel)
    if platform == "gpu" and _suits_patches(conv, x, kernel):
        return _by_patches(conv, x, kernel)
    return conv(x, kernel)


def _framed(conv: Convolution, x: Any) -> tuple[Convolution, Any]:
    """Move the padding and the dilation of `x` out of the convolution."""
    axes = conv.dimension_numbers.lhs_spec[2:]
    edges = zip(axes, conv.padding, conv.lhs_dilation, strict=True)
    x = pad(x, {axis: (low, high, step - 1) for axis, (low, high), step in edges})
    return replace(conv, padding=((0, 0),) * len(axes), lhs_dilation=(1,) * len(axes)), x


def _in_slices(conv: Convolution, x: Any, kernel: Any) -> Any:
    """Convolve on a CPU, where a kernel's gradient is summed over a few rows at a time."""
    if conv.grouped or not is_kernel_gradient(conv.dimension_numbers):
        return _channels_last(_fenced if conv.grouped else _forward, conv, x, kernel)
    result = jax.eval_shape(conv, x, kernel)
    channels, outputs, *taps = (result.shape[axis] for axis in conv.dimension_numbers.out_spec)
    narrow = len(taps) == 2 and taps[1] <= _FEW_TAPS and channels >= _ENOUGH_INPUTS
    lower, room = (_by_rows, _PATCH_ELEMENTS / 4) if narrow else (_fenced, _PATCH_ELEMENTS)
    patches = result.size * kernel.size // outputs**2
    rows = math.ceil(len(x) / math.ceil(patches / room))
    # Slices would round a narrow sum more often than one convolution does.
    if rows == len(x) or result.dtype.itemsize < 4:
        return _channels_last(lower, conv, x, kernel)
    rows = next((n for n in range(rows, rows // 2, -1) if len(x) % n == 0), rows)
    count = math.ceil(len(x) / rows)
    slices = [fit_axis(a, 0, count * rows).reshape(count, rows, *a.shape[1:]) for a in (x, kernel)]

    def add(total: Any, pair: list[Any]) -> tuple[Any, None]:
        return total + _channels_last(lower, conv, *pair), None

    return lax.scan(add, jnp.zeros_like(result), slices)[0]


def _channels_last(lower: Callable[..., Any], conv: Convolution, x: Any, kernel: Any) -> Any:
    """Convolve in NHWC and HWIO: inside a loop, XLA runs other layouts as scalar code."""
    lhs_spec, rhs_spec, out_spec = conv.dimension_numbers
    x = lax.transpose(x, (lhs_spec[0], *lhs_spec[2:], lhs_spec[1]))
    kernel = lax.transpose(kernel, (*rhs_spec[2:], rhs_spec[1], rhs_spec[0]))
    y = lower(replace(conv, dimension_numbers=_numbers(x.ndim)), x, kernel)
    return _placed(y, (out_spec[0], *out_spec[2:], out_spec[1]))


def _fenced(conv: Convolution, x: Any, kernel: Any) -> Any:
    """Convolve in NHWC, between barriers that keep XLA from folding transposes and pads in."""
    small = any(n < k for n, k in zip(x.shape[1:-1], kernel.shape[:-2], strict=True))
    # XLA swaps an image with a larger kernel, which loses the layout.
    if small or max(conv.lhs_dilation, default=1) > 1 or min(sum(conv.padding, ()), default=0) < 0:
        conv, x = _framed(conv, x)
    return lax.optimization_barrier(conv(*lax.optimization_barrier((x, kernel))))


def _forward(conv: Convolution, x: Any, kernel: Any) -> Any:
    """Reshape an NHWC convolution for XLA's fast kernels: two dimensions, and many channels."""
    if x.ndim == 3:
        flat = replace(
            conv,
            window_strides=(1, *conv.window_strides),
            padding=((0, 0), *conv.padding),
            lhs_dilation=(1, *conv.lhs_dilation),
            rhs_dilation=(1, *conv.rhs_dilation),
            dimension_numbers=_numbers(4),
        )
        return lax.squeeze(_forward(flat, jnp.expand_dims(x, 1), kernel[None]), [1])
    inputs, outputs = kernel.shape[-2:]
    if x.ndim != 4 or inputs > _FEW_INPUTS or outputs > _FEW_OUTPUTS or conv.rhs_dilation[1] > 1:
        return _fenced(conv, x, kernel)
    # Neighbouring pixels are computed together, as further channels of a wider kernel.
    rows, height, width, _ = jax.eval_shape(conv, x, kernel).shape
    pixels, stride = min(math.ceil(2 * _FEW_OUTPUTS / outputs), width), conv.window_strides[1]
    shifts = [{1: (i * stride, (pixels - 1 - i) * stride, 0)} for i in range(pixels)]
    wide = lax.concatenate([pad(kernel, shift) for shift in shifts], 3)
    vertical, (low, high) = conv.padding
    conv = replace(
        conv,
        window_strides=(conv.window_strides[0], pixels * stride),
        padding=(vertical, (low, high + -width % pixels * stride)),
    )
    return fit_axis(_fenced(conv, x, wide).reshape(rows, height, -1, outputs), 2, width)


def _by_rows(conv: Convolution, x: Any, errors: Any) -> Any:
    """Return a 2-D kernel's gradient, with each row of its taps as further channels.

    XLA multiplies one row of taps at a time, and a short row would leave most registers idle.
    """
    channels, height, taps, outputs = jax.eval_shape(conv, x, errors).shape
    conv, x = _framed(conv, x)
    stride, spacing = conv.window_strides[1], conv.rhs_dilation[1]
    span = (errors.shape[1] - 1) * spacing + 1
    x = lax.optimization_barrier(x.swapaxes(0, 1))
    row = [lax.slice_in_dim(x, i * stride, i * stride + span, spacing, 2) for i in range(taps)]
    tall = replace(
        conv, window_strides=(conv.window_strides[0], 1), rhs_dilation=(conv.rhs_dilation[0], 1)
    )
    x = lax.concatenate(row, 1).reshape(1, len(x), taps * channels, -1)
    y = _fenced(tall, x, errors.reshape(len(errors), 1, -1, outputs))
    return jnp.moveaxis(y.reshape(height, taps, channels, outputs), 2, 0)


def _numbers(rank: int) -> lax.ConvDimensionNumbers:
    image = (0, rank - 1, *range(1, rank - 1))
    return lax.ConvDimensionNumbers(image, (rank - 1, rank - 2, *range(rank - 2)), image)


def _placed(y: Any, places: tuple[int, ...]) -> Any:
    return lax.transpose(y, [places.index(axis) for axis in range(y.ndim)])


def _suits_patches(conv: Convolution, x: Any, kernel: Any) -> bool:
    """Say whether a convolution is of the thin kind that cuDNN runs slowly under `vmap`."""
    lhs_spec, rhs_spec, out_spec = conv.dimension_numbers
    channels = x.shape[lhs_spec[0 if is_kernel_gradient(conv.dimension_numbers) else 1]]
    result = jax.eval_shape(conv, x, kernel)
    outputs = math.prod(result.shape[axis] for axis in out_spec[2:])
    taps = math.prod(kernel.shape[axis] for axis in rhs_spec[2:])
    thin = x.ndim == 3 or channels < _CUDNN_CHANNELS
    return thin and not conv.grouped and min(outputs, taps) <= _MOST_PATCHES


def _by_patches(conv: Convolution, x: Any, kernel: Any) -> Any:
    """Convolve by one matrix product, which `vmap` turns into a batched one."""
    lhs_spec, rhs_spec, out_spec = conv.dimension_numbers
    result = jax.eval_shape(conv, x, kernel)
    outputs = [result.shape[axis] for axis in out_spec[2:]]
    taps = [kernel.shape[axis] for axis in rhs_spec[2:]]
    conv, x = _framed(conv, x)
    kernel = lax.transpose(kernel, (rhs_spec[1], *rhs_spec[2:], rhs_spec[0]))
    options = {"precision": conv.precision, "preferred_element_type": result.dtype}
    if math.prod(taps) <= math.prod(outputs):
        x = lax.transpose(x, (lhs_spec[0], *lhs_spec[2:], lhs_spec[1]))
        patches = _patches(x, taps, conv.rhs_dilation, outputs, conv.window_strides)
        kernel = jnp.moveaxis(kernel, 0, -2).reshape(patches.shape[-1], -1)
        y = jnp.tensordot(patches, kernel, 1, **options)
        return _placed(y, (out_spec[0], *out_spec[2:], out_spec[1]))
    # A kernel's gradient has few outputs and many taps. Its patches are the forward pass's.
    x = lax.transpose(x, (lhs_spec[1], *lhs_spec[2:], lhs_spec[0]))
    patches = _patches(x, outputs, conv.window_strides, taps, conv.rhs_dilation)
    summed = list(range(x.ndim - 1))
    y = jnp.tensordot(patches, kernel, (summed, summed), **options)
    return _placed(y.reshape(*outputs, x.shape[-1], -1), (*out_spec[2:], *out_spec[:2]))


def _patches(x: Any, counts: list[int], steps: Any, lengths: list[int], strides: Any) -> Any:
    """Join along the last axis a strided slice for each of `counts` starts, `steps` apart."""
    pieces = []
    for corner in itertools.product(*map(range, counts)):
        starts = [index * step for index, step in zip(corner, steps, strict=True)]
        ends = [a + (n - 1) * s + 1 for a, n, s in zip(starts, lengths, strides, strict=True)]
        pieces.append(lax.slice(x, (0, *starts, 0), (len(x), *ends, x.shape[-1]), (1, *strides, 1)))
    return lax.concatenate(pieces, x.ndim - 1)
