"""Filtering along one axis: extend the signal, slice it at every tap, and sum the weighted slices.

No convolution or matrix product is used. On a GPU those may round their inputs to TF32, and on a
CPU they are slow for the one or two channels that a wavelet filter has.
"""

import math
from collections.abc import Iterable, Sequence

import numpy as np
from keras import ops

from wavecnn.layers.base import Size, Tensor

HEIGHT_AXIS, WIDTH_AXIS = 1, 2


def compute_weighted_sum(taps: Iterable[float], terms: Sequence[Tensor]) -> Tensor:
    """Return the sum of `taps[k] * terms[k]`.

    The sum is nested as in Horner's rule, so that without a compiler every step can overwrite one
    accumulator, and taps of equal magnitude share a product. Taps are applied in ascending
    magnitude, which keeps the accumulator from overflowing.
    """
    pairs = [(float(tap), term) for tap, term in zip(taps, terms, strict=True) if tap]
    if not pairs:
        return ops.zeros_like(terms[0])
    (scale, total), *remaining_pairs = sorted(pairs, key=lambda pair: abs(pair[0]))
    for tap, term in remaining_pairs:
        total = term - total if scale == -tap else term + _scale_tensor(total, scale / tap)
        scale = tap
    return _scale_tensor(total, scale)


def _scale_tensor(x: Tensor, factor: float) -> Tensor:
    return x if factor == 1 else x * factor


def rescale_filters(filters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a vertical and a horizontal copy of `filters`, with reciprocal scales.

    Haar's taps become 1/2 on one axis and 1 on the other, which is exact and saves products.
    """
    largest_tap = np.abs(filters).max()
    return filters * largest_tap, filters / largest_tap


def slice_windows(x: Tensor, axis: int, count: int, step: Size = 1) -> list[Tensor]:
    """Return `count` equally long slices of `x`, offset by `step`, that span all of `axis`."""
    if count == 1:
        return [x]
    # Slice a 2-D view. With 4-D slices TensorFlow's gradient is four times slower, and XLA
    # merges the slices with the preceding extension and computes that several times over.
    shape = list(ops.shape(x))
    row_count, inner_size = math.prod(shape[:axis]), math.prod(shape[axis + 1 :])
    matrix = ops.reshape(x, (row_count, shape[axis] * inner_size))
    shape[axis] -= (count - 1) * step
    stride, size = step * inner_size, (row_count, shape[axis] * inner_size)
    return [ops.reshape(ops.slice(matrix, (0, k * stride), size), shape) for k in range(count)]


def pad_axis(x: Tensor, axis: int, before: Size, after: Size, mode: str) -> Tensor:
    """Apply `keras.ops.pad` along one axis."""
    if _is_zero(before) and _is_zero(after):
        return x
    widths = [(0, 0)] * len(x.shape)
    widths[axis] = (before, after)
    return ops.pad(x, widths, mode=mode)


def extend_axis(x: Tensor, axis: int, before: Size, after: Size, mode: str) -> Tensor:
    """Extend `x` by any number of samples at both ends of `axis`, in PyWavelets' `mode`."""
    if mode == "zero":
        return pad_axis(x, axis, before, after, "constant")
    size = ops.shape(x)[axis]

    def create_margin(start: Size, count: Size) -> list[Tensor]:
        if _is_zero(count):
            return []
        index = ops.arange(count, dtype="int32") + start
        return [ops.take(x, _compute_source_index(index, size, mode), axis=axis)]

    parts = [*create_margin(-before, before), x, *create_margin(size, after)]
    return ops.concatenate(parts, axis=axis) if len(parts) > 1 else x


def _compute_source_index(index: Tensor, size: Size, mode: str) -> Tensor:
    """Map `index` of the extended signal to an index into the original `size` samples."""
    if mode == "periodization":
        return index % size
    if mode == "symmetric":
        return ops.minimum(index % (2 * size), (-1 - index) % (2 * size))
    period = ops.maximum(2 * size - 2, 1)
    return ops.minimum(index % period, -index % period)


def _is_zero(size: Size) -> bool:
    return isinstance(size, int) and size == 0


def deinterleave(x: Tensor, axis: int) -> list[Tensor]:
    """Return the even and the odd samples. In TensorFlow this is faster than strided slices."""
    shape = list(ops.shape(x))
    shape[axis] //= 2
    inner_size = math.prod(shape[axis + 1 :])
    phases = ops.unstack(ops.reshape(x, (-1, 2, inner_size)), 2, axis=1)
    return [ops.reshape(phase, shape) for phase in phases]


def interleave(phases: Sequence[Tensor], axis: int) -> Tensor:
    """Invert `deinterleave`."""
    shape = list(ops.shape(phases[0]))
    shape[axis] *= 2
    return ops.reshape(ops.stack(phases, axis=axis + 1), shape)
