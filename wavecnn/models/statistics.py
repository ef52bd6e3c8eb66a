"""Robust estimates of a whole image's range and noise."""

from keras import ops

from wavecnn.layers.base import Tensor


def compute_spatial_mean(x: Tensor) -> Tensor:
    """Average `(B, H, W, C)` to `(B, 1, 1, C)`."""
    return ops.mean(x, (1, 2), keepdims=True)


def split_blocks(x: Tensor) -> list[Tensor]:
    """Return the four pixels of the 2 x 2 blocks of `(B, H, W, 1)`, in row-major order."""
    batch, height, width, _ = ops.shape(x)
    rows = ops.reshape(x, (batch, height // 2, 2, width // 2, 2))
    return [rows[:, :, i, :, j : j + 1] for i in (0, 1) for j in (0, 1)]


def compute_haar_magnitudes(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the means of 2 x 2 blocks, and the magnitudes of their diagonal and axial details."""
    a, b, c, d = split_blocks(x)
    return (a + b + c + d) / 4, ops.abs(a + d - b - c) / 2, (ops.abs(a - d) + ops.abs(b - c)) / 3


def estimate_range(image: Tensor) -> tuple[Tensor, Tensor]:
    """Return the minimum and the range of `(B, H, W, 1)` images, both as `(B, 1, 1, 1)`.

    They are the median extremes of 64 interleaved grids, so up to 31 outliers have no effect.
    """
    batch, height, width, _ = ops.shape(image)
    bands = ops.reshape(image, (batch, height // 8, 8 * width))
    extremes = []
    for extreme, rank in ((ops.min, 32), (ops.max, 31)):
        grids = extreme(ops.reshape(extreme(bands, 1), (batch, 8, width // 8, 8)), 2)
        sorted_extremes = ops.top_k(ops.reshape(grids, (batch, 1, 1, 64)), 64)[0]
        extremes.append(sorted_extremes[..., rank : rank + 1])
    low, high = extremes
    return low, high - low + 1e-6 * ops.abs(high) + 1e-30


def estimate_white_noise(image: Tensor) -> Tensor:
    """Return the standard deviation of Gaussian noise, from an edge-robust mean of square roots."""
    return ops.square(compute_spatial_mean(ops.sqrt(compute_haar_magnitudes(image)[1]))) / 0.676
