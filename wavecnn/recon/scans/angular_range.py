"""Inferring from a sinogram whether its evenly spaced views cover 180 or 360 degrees."""

from typing import NamedTuple

import numpy as np

from wavecnn.recon.scans.statistics import has_air_at_edges

MIN_VIEW_COUNT = 8
# Sampling on bins limits a moment's precision, in half widths of the detector.
MOMENT_PRECISION = 5e-5


class AngularRange(NamedTuple):
    """The rotation over which a scan's views are evenly spaced."""

    degrees: int
    includes_end: bool | None
    """Whether the last view repeats the first. None if the data do not show it."""


def infer_angular_ranges(
    sinogram: np.ndarray, view_indices: np.ndarray, is_divergent: bool, total_count: int
) -> list[AngularRange]:
    """Return the ranges that fit the data.

    After 360 degrees the views continue into the first one. In a parallel beam they continue into
    its mirror image after 180 degrees, and opposite views mirror each other.

    Args:
        sinogram: `(views, bins)` line integrals, in the order of acquisition.
        view_indices: Each view's index in the acquisition, which skips the missing views.
        is_divergent: The geometry's `is_divergent`.
        total_count: The number of views in the acquisition, with the missing ones.

    Returns:
        No range, one, or both if symmetry, noise or too few views leave it undetermined.
    """
    if len(sinogram) < MIN_VIEW_COUNT:
        return [AngularRange(180, None), AngularRange(360, None)]
    views = _smooth_views(sinogram)
    last_index = total_count - 1
    missing_count = int(view_indices[0] + last_index - view_indices[-1])  # at the two ends
    lag = min(1 + missing_count, len(views) // 4)
    variation = _compute_mismatch(views, np.roll(views, len(views) // 5, axis=0))
    end_views = [0, 1, -2 - lag, -1 - lag]
    step = max(_compute_mismatch(views[[index]], views[[index + lag]]) for index in end_views)
    tolerance = 4 * step + 0.1 * variation + 1e-3
    fits_360 = _compute_mismatch(views[:1], views[-1:]) <= tolerance
    fits_180 = not is_divergent and _align_views(views[:1], views[-1:, ::-1])[0] <= tolerance
    candidates = [degrees for degrees, fits in ((180, fits_180), (360, fits_360)) if fits]
    moments = _Moments(sinogram, view_indices, total_count)
    if len(candidates) == 2:
        candidates = moments.select_ranges()
    if len(candidates) == 2:
        candidates = _compare_opposite_views(
            views, view_indices, total_count, moments.has_two_width_cycles()
        )
    ranges = []
    for degrees in candidates:
        by_views = None if missing_count else _compare_end_views(views, degrees)
        by_moments = None if is_divergent else moments.infer_end_angle(degrees)
        # Only a full rotation's end views can be compared without knowing the axis.
        results = (by_views, by_moments) if degrees == 360 else (by_moments, by_views)
        includes_end = next((result for result in results if result is not None), None)
        ranges.append(AngularRange(degrees, includes_end))
    return ranges


def is_rotationally_symmetric(sinogram: np.ndarray) -> bool:
    """Return whether all views are equal but for noise, so that their angles do not matter."""
    changes = sinogram - sinogram.mean(0, float)
    changes -= changes.mean(1, keepdims=True)
    noise_variance = np.square(np.diff(changes, 2)).sum() / (6 * changes.size)
    return bool(changes.var() <= 2 * noise_variance + 1e-4 * sinogram.var(dtype=float))


class _Moments:
    """The centroid and the variance of each view, which are sinusoids of the angle and of twice
    the angle if the object stays within the detector (the Helgason-Ludwig conditions)."""

    def __init__(self, sinogram: np.ndarray, view_indices: np.ndarray, total_count: int) -> None:
        self._indices, self._total_count = view_indices, total_count
        masses = sinogram.sum(1, float)
        self._is_valid = bool(masses.min() > 0 and has_air_at_edges(sinogram))
        positions = np.linspace(-1, 1, sinogram.shape[1])
        weights = sinogram / (masses[:, None] if self._is_valid else 1)
        self._centroids = weights @ positions
        self._variances = weights @ positions**2 - self._centroids**2
        # With few views, the residuals of two fits can differ by a large factor through noise.
        self._max_ratio = min(0.85, float(np.exp(-12 / (len(sinogram) - 3))))

    def has_two_width_cycles(self) -> bool:
        """Return whether the variance has the two cycles of a full rotation."""
        changes = self._variances - self._variances.mean()
        phases = 4j * np.pi * self._indices / self._total_count
        amplitude = 2 * abs(np.mean(changes * np.exp(phases)))
        return self._is_valid and bool(amplitude > max(10 * MOMENT_PRECISION, changes.std()))

    def select_ranges(self) -> list[int]:
        """Return the one range that fits far better, none if a third one does, or else both."""
        if not self._is_valid:
            return [180, 360]
        for order in (1, 2):
            half, full = (
                min(self._compute_residual(degrees, end, order) for end in (False, True))
                for degrees in (180, 360)
            )
            others = (*range(60, 166, 5), *range(195, 346, 5))
            other = min(self._compute_residual(degrees, False, order) for degrees in others)
            if other < 0.2 * self._max_ratio * min(half, full):
                return []
            if min(half, full) < self._max_ratio * max(half, full):
                return [180 if half < full else 360]
        return [180, 360]

    def infer_end_angle(self, degrees: int) -> bool | None:
        """Return whether the range fits far better with its end angle, or None if neither does."""
        for order in (1, 2) if self._is_valid else ():
            excluded, included = (
                self._compute_residual(degrees, end, order) for end in (False, True)
            )
            if min(excluded, included) < min(0.6, self._max_ratio) * max(excluded, included):
                return included < excluded
        return None

    def _compute_residual(self, degrees: int, includes_end: bool, order: int) -> float:
        phases = order * np.radians(degrees) * self._indices / (self._total_count - includes_end)
        basis = np.stack([np.ones_like(phases), np.cos(phases), np.sin(phases)], axis=1)
        values = self._centroids if order == 1 else self._variances
        residuals = values - basis @ np.linalg.lstsq(basis, values)[0]
        return float(residuals.std() + MOMENT_PRECISION)


def _smooth_views(sinogram: np.ndarray) -> np.ndarray:
    from scipy import ndimage

    sigma = max(1.5, sinogram.shape[1] / 256)
    return ndimage.gaussian_filter1d(sinogram, sigma, axis=1, output=float, mode="nearest")


def _compute_mismatch(first: np.ndarray, second: np.ndarray) -> float:
    """Return the variance of two sets of views' difference over the sum of their variances."""
    return float((first - second).var(1).sum() / (first.var(1).sum() + second.var(1).sum() + 1e-60))


def _align_views(first: np.ndarray, second: np.ndarray) -> tuple[float, float]:
    """Return the least mismatch over shifts of `second` by up to half the bins, and that shift."""
    from scipy import optimize

    bin_count = first.shape[1]
    bins = np.arange(bin_count)
    min_variance = 0.2 * (first.var(1).sum() + second.var(1).sum())

    def compute_cost(shift: float) -> float:
        overlap = bins[(bins + shift >= 0) & (bins + shift <= bin_count - 1)]
        shifted = np.array([np.interp(overlap + shift, bins, view) for view in second])
        if first[:, overlap].var(1).sum() + shifted.var(1).sum() < min_variance:
            return 1.0
        return _compute_mismatch(first[:, overlap], shifted)

    shifts, spacing = np.linspace(-(bin_count // 2), bin_count // 2, 129, retstep=True)
    best = min(shifts, key=compute_cost)
    bounds = (best - spacing, best + spacing)
    result = optimize.minimize_scalar(compute_cost, bounds=bounds, method="bounded")
    return float(result.fun), float(result.x)


def _compare_opposite_views(
    views: np.ndarray, view_indices: np.ndarray, total_count: int, has_two_width_cycles: bool
) -> list[int]:
    """Return the ranges that fit, by whether views half of the scan apart mirror each other.

    Covariances of the views' changes are compared, since noise and stripes do not bias them.
    """
    from scipy import ndimage

    mean_view = views.mean(0, keepdims=True)
    shift = _align_views(mean_view, mean_view[:, ::-1])[1]
    changes = views - mean_view
    changes -= changes.mean(1, keepdims=True)
    half_count = np.count_nonzero(view_indices < (total_count - 1) / 2)
    positions = np.interp(view_indices + total_count / 2, view_indices, np.arange(len(views)))
    rows, columns = np.meshgrid(positions[:half_count], np.arange(views.shape[1]), indexing="ij")
    mirrored = ndimage.map_coordinates(changes[:, ::-1], [rows, columns + shift], order=1)
    opposite = np.mean(changes[:half_count] * mirrored) if half_count else 0
    adjacent, variance = np.mean(changes[1:] * changes[:-1]), changes.var()
    standard_error = variance / np.sqrt(len(views) * min(views.shape[1], 400) / 10)
    has_signal = adjacent > 5 * standard_error and variance > 1e-7 * views.var()
    if opposite > 0.8 * variance > 0 or (
        has_signal and len(views) >= 60 and opposite > 0.8 * adjacent
    ):
        # 180 degrees of a square look like 360 degrees of an object with two-fold symmetry.
        repeated = ndimage.map_coordinates(changes, [rows, columns], order=1)
        direct = changes[:half_count]
        is_periodic = np.var(direct - repeated) < 2 * np.var(direct - mirrored) + 0.02 * variance
        return [180, 360] if is_periodic and not has_two_width_cycles else [360]
    return [180] if has_signal and opposite < 0.3 * adjacent else [180, 360]


def _compare_end_views(views: np.ndarray, degrees: int) -> bool | None:
    """Return whether the last view repeats the first, or None if noise or symmetry hides it."""
    if degrees == 180:
        # The axis is unknown, so only changes of shape count, not shifts.
        end = _align_views(views[:1], views[-1:, ::-1])[0]
        step = min(_align_views(views[[index]], views[[index + 1]])[0] for index in (0, -2))
        return True if step > 1e-4 and end < 0.1 * step else None
    lag = max(1, len(views) // 120)
    before, after = (views[-2] - views[-2 - lag]) / lag, (views[1 + lag] - views[1]) / lag
    if before @ after <= 0.3 * np.linalg.norm(before) * np.linalg.norm(after):
        return None
    # The change from the last view to the first, in steps along the direction of motion.
    motion = before + after
    step_count = (views[0] - views[-1]) @ motion / (2 * before @ after)
    return True if abs(step_count) < 0.4 else False if step_count > 0.6 else None
