"""From a detector's counts to line integrals."""

import numpy as np

from wavecnn.core.errors import require
from wavecnn.recon.scans.statistics import estimate_noise, measure_edges

# A transmission of exp(-20) is below any detector's range.
MAX_LINE_INTEGRAL = 20
LINE_INTEGRALS = "line-integrals"


def compute_line_integrals(counts: np.ndarray, flat: np.ndarray, dark: np.ndarray) -> np.ndarray:
    """Compute the negative logarithm of one detector row's transmission.

    Dead pixels, whose flat field barely exceeds their dark field, and readings at or below the dark
    field are interpolated within the view. A view with no valid reading copies the nearest view.

    Args:
        counts: `(views, bins)` readings.
        flat: The `(bins,)` flat field.
        dark: The `(bins,)` dark field.

    Returns:
        float32 `(views, bins)` line integrals.

    Raises:
        InputError: The flat field or all readings are at or below the dark field.
    """
    beam = flat - dark
    require(np.median(beam) > 0, "A row's flats do not exceed its darks: exclude it with `rows`")
    is_dead = ~(beam > 0.02 * np.median(beam))
    transmission = (counts - dark) / np.where(is_dead, 1, beam)
    is_valid = (transmission > 0) & ~is_dead
    require(is_valid.any(), "No reading of a row exceeds its darks: exclude it with `rows`")
    integrals = -np.log(np.where(is_valid, transmission, transmission[is_valid].min()))
    bins = np.arange(counts.shape[1])
    for view in np.flatnonzero(~is_valid.all(1) & is_valid.any(1)):
        valid_bins = is_valid[view]
        integrals[view] = np.interp(bins, bins[valid_bins], integrals[view, valid_bins])
    measured_views = np.flatnonzero(is_valid.any(1))
    for view in np.flatnonzero(~is_valid.any(1)):
        integrals[view] = integrals[measured_views[np.abs(measured_views - view).argmin()]]
    return integrals.astype(np.float32)


def is_intensity(sinogram: np.ndarray) -> bool:
    """Return whether `(views, bins)` values are counts or transmission, not line integrals."""
    from scipy import ndimage

    low, high = np.quantile(sinogram[:, :: max(1, sinogram.shape[1] // 128)], [0.02, 0.98])
    edges = measure_edges(sinogram)[0]
    dim_edge, bright_edge = np.sort(edges.mean(1))
    # Line integrals are zero in air, and their noise there is negative.
    if high <= 0 or low < -0.05 * high or dim_edge < 0.03 * high:
        return False
    profile = ndimage.median_filter(sinogram.mean(0), 3)
    depth = bright_edge - profile.min()
    noise = estimate_noise(edges) / np.sqrt(len(sinogram))
    if depth > max(2 * (profile.max() - bright_edge), 10 * noise, 0.002 * high):
        is_bright_on_both_sides = bright_edge - dim_edge < depth / 2
        if bright_edge > MAX_LINE_INTEGRAL:
            return True
        if is_bright_on_both_sides:
            return bool(bright_edge < 1.3) or find_air_level(sinogram) is not None
        return bool(0.9 < bright_edge < 1.1 and edges.std(1).min() < 0.02)
    is_integer = bool((sinogram == np.rint(sinogram)).all())
    return bool(low > MAX_LINE_INTEGRAL and (is_integer or low > 0.5 * high))


def find_air_level(counts: np.ndarray) -> float | None:
    """Return the reading in air, or None if no end of the detector has a bright plateau."""
    outer, inner = (values.ravel() for values in measure_edges(counts))
    total = outer + inner
    noise = estimate_noise(total)
    is_air = total >= np.quantile(total, 0.95) - 4 * noise
    level = float(np.median(outer[is_air]))
    depth = level - np.quantile(counts.mean(0), 0.02)
    slope = abs(np.mean((outer - inner)[is_air]))
    tolerance = max(0.025 * depth, 0.003 * level) + 3 * noise / np.sqrt(is_air.sum())
    is_brightest = np.quantile(counts.mean(0), 0.9) < 1.1 * level
    return level if level > 0 and is_brightest and slope <= tolerance else None


def check_line_integrals(sinogram: np.ndarray, name: str) -> None:
    """Raise `InputError` if the sinogram called `name` contains counts or transmission."""
    require(
        not is_intensity(sinogram),
        f"{name} appears to contain raw counts or transmission, expected line integrals: open it "
        "with `read_scan`, or take the negative logarithm first",
    )


def remove_stripes(sinogram: np.ndarray) -> np.ndarray:
    """Remove the narrow stripes that cause ring artifacts from a `(views, bins)` sinogram.

    Each bin's readings are sorted, and their deviation from the neighboring bins' is subtracted,
    following Vo, Atwood and Drakopoulos (2018).
    """
    from scipy import ndimage

    window = (1, min(max(sinogram.shape[1] // 80, 5), 15) | 1)
    order = np.argsort(sinogram, axis=0)
    sorted_values = np.take_along_axis(sinogram, order, axis=0)
    # On a slope a median would keep part of a stripe, so the slopes are removed first.
    slopes = np.diff(sorted_values, axis=1, prepend=sorted_values[:, :1])
    detrended = sorted_values - np.cumsum(
        ndimage.median_filter(slopes, window, mode="nearest"), axis=1
    )
    errors = detrended - ndimage.median_filter(detrended, window, mode="nearest")
    # A bin's error varies slowly with intensity, so fast variations belong to the object.
    for band in np.array_split(np.arange(len(sorted_values)), min(4, len(sorted_values))):
        sorted_values[band] -= np.median(errors[band], axis=0)
    corrected = np.empty_like(sinogram)
    np.put_along_axis(corrected, order, sorted_values, axis=0)
    return corrected
