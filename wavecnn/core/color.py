"""Images that a file stores with color channels, whether or not their content is gray."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from wavecnn.core.errors import InputError

RGB_CHANNEL_COUNT = 3
RGBA_CHANNEL_COUNT = 4
# The spread between R, G and B that rounding in a YCbCr encoding gives to gray pixels.
YCBCR_ROUNDING_TOLERANCE = 3


class ColorSource(NamedTuple):
    """Access to all the channels of a series whose file may hold RGB or RGBA."""

    read_planes: Callable[[], Iterable[np.ndarray]]
    """Yields each slice's stored values: `(H, W)` or `(H, W, channels)`."""
    tolerance: int = 0
    """The largest spread between the stored R, G and B of a gray pixel."""


def has_color(stored: np.ndarray, tolerance: int = 0) -> bool:
    """Return whether R, G and B differ by more than `tolerance` in any pixel of `stored`."""
    if stored.ndim == 2 or stored.shape[2] < RGB_CHANNEL_COUNT:
        return False
    return not compute_channel_spread(stored).max() <= tolerance  # NaN counts as color.


def has_transparency(stored: np.ndarray) -> bool:
    """Return whether `stored` is RGBA with any pixel that is not opaque."""
    if stored.shape[2:] != (RGBA_CHANNEL_COUNT,):
        return False
    opaque_value = 1 if stored.dtype.kind == "f" else np.iinfo(stored.dtype).max
    return bool((stored[..., 3] != opaque_value).any())


def compute_channel_spread(pixels: np.ndarray) -> np.ndarray:
    """Return max(R, G, B) - min(R, G, B), of shape `(H, W)`, for `(H, W, 3 or 4)` `pixels`."""
    red, green, blue = (pixels[..., index] for index in range(RGB_CHANNEL_COUNT))
    return np.maximum(np.maximum(red, green), blue) - np.minimum(np.minimum(red, green), blue)


def to_grayscale(stored: np.ndarray, name: object, tolerance: int = 0) -> np.ndarray:
    """Return one channel of a gray image, however many it is stored with. Alpha is dropped.

    Args:
        stored: `(H, W)` or `(H, W, channels)`.
        name: The path or name of the image, for the error message.
        tolerance: See `ColorSource`.

    Returns:
        An array of shape `(H, W)`.

    Raises:
        InputError: The image has colored pixels.
    """
    if has_color(stored, tolerance):
        raise create_color_error(name)
    if stored.ndim == 2:
        return stored
    return stored[..., 0 if stored.shape[2] < RGB_CHANNEL_COUNT else 1]


def create_color_error(name: object) -> InputError:
    """Return the error for the color image `name` in an operation that needs grayscale."""
    return InputError(
        f"{name} is a color image, and this operation needs grayscale. Only restoration with a "
        "model that is not for CT, such as denoise, accepts color"
    )
