"""Restoring color images with a grayscale model.

A photograph or a stain is restored in an opponent color space, one channel at a time. In a mostly
gray image, such as ultrasound with Doppler or annotations, the color is an overlay: only the gray
pixels are restored, as one channel.
"""

import functools
import logging
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from wavecnn.core.color import RGB_CHANNEL_COUNT, compute_channel_spread
from wavecnn.core.series import Series, Slice

log = logging.getLogger(__name__)

SeriesTransform = Callable[[Series], Series]

# Rows are luminance, red-blue and green-magenta. The matrix is orthonormal, so noise that is
# independent in R, G and B has the same standard deviation in each opponent channel.
OPPONENT_MATRIX = np.array([[1, 1, 1], [1, 0, -1], [1, -2, 1]]) / np.sqrt([[3], [2], [6]])
# The BT.601 weights of JPEG's luma, which is free of chroma noise.
RED_WEIGHT, BLUE_WEIGHT = 0.299, 0.114

# The following levels are on a scale on which white is 255.
WHITE_LEVEL = 255
MIDTONE_RANGE = (16, 208)
"""Darker and brighter pixels are background, which is neutral in stains and photographs too."""
MAX_NEUTRAL_SPREAD = 4
"""The spread between R, G and B up to which a midtone counts as gray."""
MAX_CHROMA_NOISE = 16
"""The largest spread that is attributed to compression rather than to an overlay."""
CHROMA_NOISE_QUANTILE = 0.99
MIN_GRAY_FRACTION = 0.5
ULTRASOUND_MODALITIES = ("US", "IVUS")


class ChromaStatistics(NamedTuple):
    """How much of a color series is gray."""

    gray_fraction: float
    """The fraction of the midtone pixels that are neutral."""
    chroma_noise: int
    """The largest spread between R, G and B in a gray pixel, where white is `WHITE_LEVEL`."""


def apply_to_color(
    series: Series, restore: SeriesTransform, restore_chroma: SeriesTransform | None = None
) -> Series:
    """Apply a grayscale restoration to a series that may be in color.

    A color series is decoded once now, to select the method. The result is computed lazily.

    Args:
        series: Grayscale, RGB or RGBA images.
        restore: Maps a grayscale series to its restoration, slice for slice.
        restore_chroma: Replaces `restore` for the two chroma channels of a photograph.

    Returns:
        `restore(series)` if no pixel is colored or transparent. Otherwise a series of
        `(H, W, channels)` slices whose alpha channel and colored overlays are unchanged.

    Raises:
        InputError: A slice cannot be decoded.
    """
    series = series.resolve_color()
    if series.channel_count == 1:
        return restore(series)
    statistics = compute_chroma_statistics(series)
    is_mostly_gray = statistics.gray_fraction >= MIN_GRAY_FRACTION
    if not is_mostly_gray and series.modality not in ULTRASOUND_MODALITIES:
        return _restore_opponent_channels(series, restore, restore_chroma or restore)
    if not is_mostly_gray:
        log.warning(
            "%.0f%% of the ultrasound image %s is colored or tinted, and is left unchanged",
            100 * (1 - statistics.gray_fraction),
            series.name,
        )
    return _restore_gray_pixels(series, restore, statistics.chroma_noise)


def compute_chroma_statistics(series: Series) -> ChromaStatistics:
    """Measure the color `series` as a whole, so that all frames of a clip are treated alike."""
    histogram = np.zeros(WHITE_LEVEL + 1, np.int64)
    for image in series:
        levels = _convert_to_levels(image.pixels, series)
        is_midtone = (levels.max(axis=2) >= MIDTONE_RANGE[0]) & (
            levels.min(axis=2) <= MIDTONE_RANGE[1]
        )
        spreads = np.ceil(compute_channel_spread(levels)[is_midtone]).clip(max=WHITE_LEVEL)
        histogram += np.bincount(spreads.astype(np.intp), minlength=len(histogram))
    if not histogram.any():
        return ChromaStatistics(1.0, 0)
    cumulative_counts = np.cumsum(histogram[: MAX_CHROMA_NOISE + 1])
    chroma_noise = np.searchsorted(cumulative_counts, CHROMA_NOISE_QUANTILE * cumulative_counts[-1])
    gray_fraction = cumulative_counts[MAX_NEUTRAL_SPREAD] / histogram.sum()
    return ChromaStatistics(float(gray_fraction), int(chroma_noise))


def fill_overlay(gray: np.ndarray, is_overlay: np.ndarray) -> np.ndarray:
    """Replace the overlay with the mirror image of its surroundings.

    The overlay's own values then cannot affect its neighbors, and unlike a constant or an
    interpolation, the mirror image has their noise.

    Args:
        gray: An image of shape `(H, W)`.
        is_overlay: A boolean mask of that shape.

    Returns:
        An image that equals `gray` outside the mask.
    """
    from scipy import ndimage  # Slow to import.

    if not is_overlay.any() or is_overlay.all():
        return np.where(is_overlay, 0, gray)
    indices = ndimage.distance_transform_edt(
        is_overlay, return_distances=False, return_indices=True
    )
    nearest = indices[:, is_overlay]
    last_indices = np.array(gray.shape)[:, None] - 1
    mirrored = np.clip(2 * nearest - np.nonzero(is_overlay), 0, last_indices)
    filled = gray.copy()
    filled[is_overlay] = gray[tuple(np.where(is_overlay[tuple(mirrored)], nearest, mirrored))]
    return filled


def _restore_gray_pixels(series: Series, restore: SeriesTransform, chroma_noise: int) -> Series:
    def find_overlay(pixels: np.ndarray) -> np.ndarray:
        return compute_channel_spread(_convert_to_levels(pixels, series)) > chroma_noise

    restored = restore(
        _extract_channel(series, lambda rgb: fill_overlay(_compute_luma(rgb), find_overlay(rgb)))
    )

    def stream() -> Iterator[Slice]:
        for image, result in zip(series, restored, strict=True):
            change = np.where(
                find_overlay(image.pixels), 0, result.pixels - _compute_luma(image.pixels)
            )
            if series.storage.dtype.kind != "f":
                # Clipping a single channel of a faintly tinted pixel would change its hue.
                rgb = image.pixels[..., :RGB_CHANNEL_COUNT]
                low, high = np.sort(series.storage.decode(series.storage.limits))
                change = change.clip(low - rgb.min(axis=2), high - rgb.max(axis=2))
            yield _add_to_rgb(image, change[..., None])

    return series.replace(stream=stream, derivation=restored.derivation)


def _restore_opponent_channels(
    series: Series, restore_luminance: SeriesTransform, restore_chroma: SeriesTransform
) -> Series:
    matrix = OPPONENT_MATRIX.astype(series.storage.working_dtype)

    def project(index: int, pixels: np.ndarray) -> np.ndarray:
        return pixels[..., :RGB_CHANNEL_COUNT] @ matrix[index]

    channels = [
        restore(_extract_channel(series, functools.partial(project, index)))
        for index, restore in enumerate((restore_luminance, restore_chroma, restore_chroma))
    ]

    def stream() -> Iterator[Slice]:
        for image, *results in zip(series, *channels, strict=True):
            changes = np.dstack(
                [result.pixels - project(i, image.pixels) for i, result in enumerate(results)]
            )
            # A black background that the model keeps black gets no chroma either.
            changes[(results[0].pixels == 0) & (changes[..., 0] == 0)] = 0
            yield _add_to_rgb(image, changes @ matrix)

    return series.replace(stream=stream, derivation=channels[0].derivation)


def _extract_channel(series: Series, convert: Callable[[np.ndarray], np.ndarray]) -> Series:
    """Return the grayscale series of `convert(pixels)` for the slices of the color `series`."""
    return series.replace(
        stream=lambda: (Slice(convert(image.pixels)) for image in series), channel_count=1
    )


def _add_to_rgb(image: Slice, change: np.ndarray) -> Slice:
    pixels = image.pixels.copy()
    pixels[..., :RGB_CHANNEL_COUNT] += change
    return Slice(pixels)


def _compute_luma(pixels: np.ndarray) -> np.ndarray:
    """Return the `(H, W)` luma, in a form that is exact where R, G and B are equal."""
    red, green, blue = (pixels[..., index] for index in range(RGB_CHANNEL_COUNT))
    return green + RED_WEIGHT * (red - green) + BLUE_WEIGHT * (blue - green)


def _convert_to_levels(pixels: np.ndarray, series: Series) -> np.ndarray:
    """Return RGB on the scale of `WHITE_LEVEL`. Above 8 bits, white is the image's maximum."""
    rgb = pixels[..., :RGB_CHANNEL_COUNT]
    if series.storage.dtype == np.uint8 or (maximum := rgb.max()) <= 0:
        return rgb
    return rgb * (WHITE_LEVEL / maximum)
