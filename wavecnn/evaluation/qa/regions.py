"""Regions of interest in images."""

import numpy as np
from scipy import ndimage

Point = tuple[float, float]
"""A row and a column, in pixels."""


def compute_distances(shape: tuple[int, ...], center: Point) -> np.ndarray:
    """Return the `(H, W)` distance of each pixel from `center`, in pixels."""
    rows, columns = np.ogrid[: shape[-2], : shape[-1]]
    return np.hypot(rows - center[0], columns - center[1])


def crop_roi(images: np.ndarray, row: int, column: int, size: int) -> np.ndarray:
    """Return a view of the `size` x `size` pixels of `(..., H, W)` around `row` and `column`."""
    top, left = row - size // 2, column - size // 2
    return images[..., top : top + size, left : left + size]


def find_worst_patch(error: np.ndarray, patch_size: int) -> tuple[int, int, float]:
    """Find the square patch with the highest RMSE.

    Args:
        error: The `(H, W)` difference between a result and its ground truth.
        patch_size: The even side length of a patch, in pixels.

    Returns:
        The patch's center row and column, and its RMSE in the units of `error`.
    """
    margin = patch_size // 2
    mse = ndimage.uniform_filter(np.square(error, dtype=float), patch_size)
    mse = mse[margin : 1 - margin, margin : 1 - margin]
    row, column = np.unravel_index(mse.argmax(), mse.shape)
    return int(row) + margin, int(column) + margin, float(np.sqrt(max(mse.max(), 0)))
