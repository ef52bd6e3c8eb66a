"""Conjugate rays: the two measurements of one line, from opposite sides of the object."""

import math

import numpy as np

from wavecnn.recon.geometry import Geometry

MAX_COMPARED_VIEWS = 360
MAX_COMPARED_BINS = 256


class ConjugateRays:
    """Measures how well a sinogram's conjugate rays agree under a geometry.

    Args:
        sinogram: `(views, bins)` line integrals.
        geometry: Its angles and divergence are used, but not its center.
        blur: Extra Gaussian smoothing in bins, which widens the minimum for a coarse search.
    """

    def __init__(self, sinogram: np.ndarray, geometry: Geometry, blur: float = 0) -> None:
        from scipy import ndimage

        self._geometry = geometry
        angles = np.array(geometry.angles)
        angles, order = np.unique(angles - angles.min(), return_index=True)
        self._angles = angles
        self._step = float(np.median(np.diff(angles))) if len(angles) > 1 else 0.0
        self._views = np.arange(0, len(angles), math.ceil(len(angles) / MAX_COMPARED_VIEWS))
        sigma = max(1.5, geometry.bins / MAX_COMPARED_BINS / 2) + blur
        self._bins = np.arange(0, geometry.bins, int(sigma))
        self._smooth = ndimage.gaussian_filter1d(sinogram[order], sigma, axis=1, mode="nearest")
        # A half rotation ends one step short of its first view's conjugate, which is extrapolated.
        self._padded = np.pad(self._smooth, ((2, 2), (0, 0)), "reflect", reflect_type="odd")
        self._padded_angles = np.pad(angles, 2, "reflect", reflect_type="odd")
        self._variance_floor = 1e-3 * float(self._smooth.var(dtype=float)) + 1e-60

    def compute_mismatch(self, center: float, extra_divergence: float = 0) -> float:
        """Return the variance of the conjugates' difference over the sum of their variances.

        Args:
            center: The bin of the rotation axis.
            extra_divergence: Degrees added to the fan angle, per detector width from `center`.

        Returns:
            Near 0 for equal values, 1 for unrelated ones, and infinity if no ray has a conjugate.
        """
        from scipy import ndimage

        bin_count, step, last_angle = self._geometry.bins, self._step, self._angles[-1]
        bins = self._bins[np.abs(2 * center - self._bins - (bin_count - 1) / 2) <= bin_count / 2]
        fan_angles = np.degrees(
            self._geometry.compute_fan_angles(bins - center + self._geometry.center)
        )
        fan_angles = fan_angles + extra_divergence * (bins - center) / bin_count
        angles = (self._angles[self._views, None] + 180 - 2 * fan_angles) % 360
        angles = np.where(angles > (last_angle + 360) / 2, angles - 360, angles)
        is_measured = np.abs(angles - last_angle / 2) <= last_angle / 2 + 1.01 * step
        if not is_measured.any():
            return np.inf
        indices = np.arange(len(self._padded_angles))
        views = np.interp(angles[is_measured], self._padded_angles, indices)
        mirrored_bins = np.broadcast_to(2 * center - bins, angles.shape)[is_measured]
        conjugates = ndimage.map_coordinates(
            self._padded, [views, mirrored_bins], float, order=1, mode="nearest"
        )
        direct = self._smooth[np.ix_(self._views, bins)][is_measured].astype(float)
        # The floor gives a comparison of air with air a high mismatch.
        variance = direct.var() + conjugates.var()
        floor = max(0.0, self._variance_floor - variance)
        return float((np.var(direct - conjugates) + floor) / (variance + floor))

    def compute_step_mismatch(self) -> float:
        """Return the mismatch of adjacent views, which noise and angular sampling alone cause."""
        views = self._smooth[:, self._bins].astype(float)
        if len(views) < 2:
            return np.inf
        variance = views.var(1)
        steps = np.diff(views, axis=0).var(1) / (variance[1:] + variance[:-1] + 1e-60)
        return float(max(np.quantile(steps, 0.9), steps[0], steps[-1]))


def stitch_sinogram(sinogram: np.ndarray, geometry: Geometry, stitched: Geometry) -> np.ndarray:
    """Extend a full rotation's offset detector with conjugate rays.

    Args:
        sinogram: `(views, bins)` line integrals.
        geometry: The measured geometry.
        stitched: The result of `widen_detector(geometry)`.

    Returns:
        The sinogram on `stitched`. Its two sources are blended at the end nearer to the axis.
    """
    from scipy import ndimage

    bins = np.arange(stitched.bins) - round(stitched.center - geometry.center)
    angles = np.array(geometry.angles) % 360
    sorted_angles, order = np.unique(angles, return_index=True)
    sorted_angles = np.concatenate([sorted_angles, sorted_angles[:1] + 360])
    conjugate_angles = angles[:, None] + 180 - 2 * np.degrees(geometry.compute_fan_angles(bins))
    conjugate_angles = (conjugate_angles - sorted_angles[0]) % 360 + sorted_angles[0]
    views = np.interp(conjugate_angles, sorted_angles, np.arange(len(sorted_angles)))
    mirrored_bins = np.broadcast_to(2 * geometry.center - bins, views.shape)
    conjugates = ndimage.map_coordinates(
        sinogram[[*order, order[0]]], [views, mirrored_bins], order=1, mode="nearest"
    )
    near_edge = 0 if geometry.center < (geometry.bins - 1) / 2 else geometry.bins - 1
    overlap = max(1.0, abs(geometry.center - near_edge))
    weights = np.clip((bins if near_edge == 0 else near_edge - bins) / overlap, 0, 1)
    direct = sinogram[:, np.clip(bins, 0, geometry.bins - 1)]
    return (weights * direct + (1 - weights) * conjugates).astype(np.float32)


def widen_detector(geometry: Geometry) -> Geometry:
    """Return `geometry` with bins added so that the detector is symmetric about the axis."""
    extra_bins = round(geometry.bins - 1 - 2 * geometry.center)
    return geometry.replace(
        bins=geometry.bins + abs(extra_bins), center=geometry.center + max(0, extra_bins)
    )
