"""Resampling of slices onto square simulation grids."""

import numpy as np
from PIL import Image

from wavecnn.core.units import AIR_HU


def resample_to_grid(
    image: np.ndarray,
    spacing: tuple[float, float],
    size: int,
    field_of_view: float,
    fill_value: float = AIR_HU,
) -> np.ndarray:
    """Resample the central square of an image with a Lanczos filter.

    Args:
        image: `(H, W)`.
        spacing: The distance between rows and between columns, in mm.
        size: The side of the result, in pixels.
        field_of_view: The side of the square, in mm.
        fill_value: The value beyond the edges of `image`.

    Returns:
        `(size, size)`.
    """
    extent = [field_of_view / distance for distance in spacing]
    if image.shape == (size, size) and np.allclose(extent, size):
        return image
    margins = np.ceil(np.maximum(np.subtract(extent, image.shape) / 2 - 1e-6, 0)).astype(int)
    padded = np.pad(image, [(margin, margin) for margin in margins], constant_values=fill_value)
    (height, width), (rows, columns) = padded.shape, np.minimum(extent, padded.shape)
    box = ((width - columns) / 2, (height - rows) / 2, (width + columns) / 2, (height + rows) / 2)
    return np.asarray(Image.fromarray(padded).resize((size, size), Image.Resampling.LANCZOS, box))


def downsample_2x(images: np.ndarray) -> np.ndarray:
    """Average the 2 x 2 blocks of the last two axes."""
    row_sums = images[..., 0::2, :] + images[..., 1::2, :]
    return (row_sums[..., 0::2] + row_sums[..., 1::2]) / 4
