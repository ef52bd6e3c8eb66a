"""Estimating an image's noise from the image alone, with bounds on the estimate.

The model is spatially independent Gaussian noise whose variance depends on the intensity, plus
isolated outliers. The variance comes from the high-frequency DCT coefficients of the flattest
blocks. Flatness is measured on the low-frequency coefficients, which under white noise are
independent of those, so the selection does not bias the estimate.
"""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft, ndimage

BLOCK_SIZE, BLOCK_STRIDE = 8, 4
FLATNESS_THRESHOLD = 1.2
"""The maximum low-frequency power in a flat block, relative to the noise variance."""
MIN_FLAT_FRACTION = 0.1
"""An intensity bin with a smaller fraction of flat blocks gives no estimate."""
MAX_BIN_COUNT, MIN_BLOCKS_PER_BIN = 8, 200
VARIANCE_TOLERANCE = 0.1
"""The relative error allowed for in the variance, beyond its sampling error."""
OUTLIER_THRESHOLD = 3.5
"""In local standard deviations."""
MIN_OUTLIER_RATE = 0.004
"""In flat regions. Below this rate, isolated extreme pixels are image content."""

_FREQUENCY = np.add.outer(np.arange(BLOCK_SIZE), np.arange(BLOCK_SIZE))
_BANDS = (
    (_FREQUENCY >= 1) & (_FREQUENCY <= 3),
    (_FREQUENCY >= 4) & (_FREQUENCY <= 7),
    _FREQUENCY >= 8,
)


class NoiseVariance(NamedTuple):
    """The noise variance at each pixel, and the range that the image is consistent with."""

    estimate: np.ndarray
    lower: np.ndarray
    upper: np.ndarray


def estimate_noise_variance(image: np.ndarray) -> NoiseVariance:
    """Estimate the noise variance at each pixel.

    Args:
        image: `(H, W)`, at least `BLOCK_SIZE` pixels a side, with its outliers replaced.

    Returns:
        The estimate and its bounds. They widen where the spectrum of the flat blocks is not white,
        which correlated noise and fine texture both cause. The upper bound also counts all local
        high-frequency energy as noise, which covers noise that varies with position.
    """
    blocks = sliding_window_view(image, (BLOCK_SIZE,) * 2)[::BLOCK_STRIDE, ::BLOCK_STRIDE]
    means = blocks.mean((2, 3))
    power = np.square(fft.dctn(blocks - blocks[..., :1, :1], axes=(2, 3), norm="ortho"))
    low, middle, high = (power[..., band].mean(-1) for band in _BANDS)
    flat_bins = _select_flat_blocks(means.ravel(), low.ravel(), high.ravel())
    local_variance = _upsample_blocks(ndimage.median_filter(high, 5), image.shape)
    if not flat_bins:  # noise is indistinguishable from texture
        return NoiseVariance(
            np.zeros_like(local_variance), np.zeros_like(local_variance), 2 * local_variance
        )
    intensities, middles, variances = (
        np.array([values.flat[indices].mean() for indices in flat_bins])
        for values in (means, middle, high)
    )
    curve = np.interp(ndimage.uniform_filter(image, 3), *_find_lower_hull(intensities, variances))
    estimate = np.minimum(curve, 2 * local_variance).astype(np.float32)

    spectral_ratio = max(float(np.mean(middles / variances)), 1e-3)
    spectral_ratio = max(spectral_ratio, 1 / spectral_ratio)
    sample_count = sum(map(len, flat_bins)) * _BANDS[2].sum() / 2  # the blocks overlap
    margin = 1 + VARIANCE_TOLERANCE + 2 * np.sqrt(2 / sample_count)
    # The middle band is about halfway to zero frequency, so the ratio is squared to reach it.
    upper = np.maximum(estimate, local_variance) * spectral_ratio**2 * margin
    return NoiseVariance(estimate, estimate / (spectral_ratio * margin), upper)


def replace_outliers(image: np.ndarray) -> np.ndarray:
    """Replace the isolated outliers of heavy-tailed noise by the median of their neighbors.

    Args:
        image: `(H, W)`.

    Returns:
        A new image, or `image` itself if its flat regions have no more outliers than Gaussian
        noise has. Noise has outliers everywhere, whereas highlights belong to structures.
    """
    windows = sliding_window_view(np.pad(image, 1, "reflect"), (3, 3)).reshape(*image.shape, 9)
    neighbors = np.sort(np.delete(windows, 4, -1), -1)
    median = neighbors[..., 3:5].mean(-1)
    residual = np.abs(image - median)
    deviation = 1.4826 * ndimage.median_filter(residual, 7)
    excess = np.maximum(image - neighbors[..., -2], neighbors[..., 1] - image)
    is_outlier = (residual > OUTLIER_THRESHOLD * deviation) & (excess > residual / 2)

    neighbor_range = neighbors[..., -2] - neighbors[..., 1]
    structure = ndimage.uniform_filter(neighbor_range, 7)
    if not (is_noisy := deviation > 0).any():
        return image
    is_flat = is_noisy & (structure <= np.median(structure[is_noisy]))
    is_extreme = is_outlier & (residual > 1.3 * OUTLIER_THRESHOLD * deviation)
    if is_extreme[is_flat].mean() < MIN_OUTLIER_RATE:
        return image
    return np.where(is_outlier, median, image)


def _select_flat_blocks(means: np.ndarray, low: np.ndarray, high: np.ndarray) -> list[np.ndarray]:
    """Return the indices of the blocks that hold only noise, per intensity bin."""
    indices = np.flatnonzero(high)  # constant blocks are padding or saturation
    bin_count = np.clip(len(indices) // MIN_BLOCKS_PER_BIN, 1, MAX_BIN_COUNT)
    flat_bins = []
    for bin_indices in np.array_split(indices[np.argsort(means[indices])], bin_count):
        bin_indices = bin_indices[np.argsort(low[bin_indices])]
        # The longest prefix whose last block is flat by the variance estimated from that prefix.
        variances = np.cumsum(high[bin_indices]) / np.arange(1, len(bin_indices) + 1)
        is_flat = low[bin_indices] <= FLATNESS_THRESHOLD * variances
        minimum_count = max(1, int(MIN_FLAT_FRACTION * len(bin_indices)))
        if len(bin_indices) and is_flat[minimum_count - 1]:
            count = minimum_count + np.argmin([*is_flat[minimum_count:], False])
            flat_bins.append(bin_indices[:count])
    return flat_bins


def _find_lower_hull(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the vertices of the lower convex hull of points with ascending `x`.

    The variance of additive, Poisson and multiplicative noise is convex in the intensity, so a bin
    above the hull holds fine texture as well.
    """
    vertices = [0]
    while (last_vertex := vertices[-1]) < len(x) - 1:
        angles = np.arctan2(
            y[last_vertex + 1 :] - y[last_vertex], x[last_vertex + 1 :] - x[last_vertex]
        )
        vertices.append(last_vertex + 1 + int(np.argmin(angles)))
    return x[vertices], y[vertices]


def _upsample_blocks(values: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Return, per pixel, the value of the block with the nearest center."""
    offset = (BLOCK_SIZE - BLOCK_STRIDE) // 2
    rows, columns = (
        np.clip((np.arange(side) - offset) // BLOCK_STRIDE, 0, count - 1)
        for side, count in zip(shape, values.shape, strict=True)
    )
    return values[np.ix_(rows, columns)]
