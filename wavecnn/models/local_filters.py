"""Weight-free local filters on `(B, H, W, C)` tensors. Each commutes with a positive scaling."""

from collections.abc import Callable

from keras import ops

from wavecnn.layers.base import Tensor

EXTREME_BLOCK_SIZE = 8
"""Local extremes are found over 3 x 3 blocks of this many pixels a side."""
INPAINTING_RADIUS = 2 * EXTREME_BLOCK_SIZE + 2
ZERO_WINDOW_RADIUS = 3
"""Zeros that fill a window of this radius are background; isolated zeros are noise."""
ZERO_GROWTH_RADIUS = 8


def reduce_windows(x: Tensor, radius: int, combine: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
    """Reduce the square window around each pixel, with zeros beyond the edges.

    For a `radius` above 1 partial windows overlap, so `combine` must then be idempotent.
    """
    x = ops.pad(x, [(0, 0), (radius, radius), (radius, radius), (0, 0)])
    if radius == 1:
        x = combine(combine(x[:, :-2], x[:, 1:-1]), x[:, 2:])
        return combine(combine(x[:, :, :-2], x[:, :, 1:-1]), x[:, :, 2:])
    width = 1
    while shift := min(width, 2 * radius + 1 - width):
        x = combine(x[:, :-shift], x[:, shift:])
        x = combine(x[:, :, :-shift], x[:, :, shift:])
        width += shift
    return x


def create_box_filter(like: Tensor) -> Callable[[Tensor], Tensor]:
    """Return the 3 x 3 mean over the pixels inside the image, for tensors shaped as `like`."""
    weights = 1 / reduce_windows(ops.ones_like(like[:1]), 1, ops.add)
    return lambda x: reduce_windows(x, 1, ops.add) * weights


def compute_local_maximum(image: Tensor) -> Tensor:
    """Return the maximum over the 3 x 3 blocks around each pixel of `(B, H, W, 1)`."""
    batch, height, width, _ = ops.shape(image)
    size = EXTREME_BLOCK_SIZE
    rows = ops.max(ops.reshape(image, (batch, height // size, size, width)), 2)
    blocks = ops.max(ops.reshape(rows, (batch, height // size, width // size, size)), 3, True)
    blocks = ops.max_pool(blocks, 3, 1, "same", "channels_last")
    rows = ops.reshape(ops.tile(blocks, (1, 1, 1, size)), (batch, height // size, 1, width))
    return ops.reshape(ops.tile(rows, (1, 1, size, 1)), (batch, height, width, 1))


def compute_inpainting(image: Tensor) -> Tensor:
    """Return the change that replaces each local extreme by the mean of its other neighbors."""
    high, low = compute_local_maximum(image), -compute_local_maximum(-image)
    tolerance = 0.002 * (high - low) + 1e-30
    validity = ops.minimum(ops.minimum(high - image, image - low) / tolerance, 1)
    box_filter = create_box_filter(image)
    total, weight = box_filter(validity * image), box_filter(validity)
    total, weight = total + 0.02 * box_filter(total), weight + 0.02 * box_filter(weight)
    return (1 - validity) * (total - weight * image) / (weight + 1e-4)


def find_zero_background(image: Tensor) -> Tensor:
    """Return a mask of the exactly zero pixels that lie in or next to a region of zeros."""
    is_zero = ops.equal(image, 0)
    is_core = ops.logical_not(
        reduce_windows(ops.cast(ops.logical_not(is_zero), "uint8"), ZERO_WINDOW_RADIUS, ops.maximum)
    )
    is_near = reduce_windows(ops.cast(is_core, "uint8"), ZERO_GROWTH_RADIUS, ops.maximum)
    return ops.logical_and(is_zero, is_near)
