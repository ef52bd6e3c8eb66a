"""Estimating the bin that the rotation axis projects to."""

import numpy as np

from wavecnn.core.errors import require
from wavecnn.recon.geometry import Geometry
from wavecnn.recon.scans.conjugate import ConjugateRays
from wavecnn.recon.scans.statistics import is_full_rotation
from wavecnn.recon.truncation import EDGE_BINS, is_truncated


def find_center(sinogram: np.ndarray, geometry: Geometry) -> float:
    """Estimate the center of rotation.

    Unless the scan is a full rotation, the axis must lie in the middle half of the detector.

    Args:
        sinogram: `(views, bins)` line integrals.
        geometry: Its angles and divergence are used, but not its center.

    Returns:
        The zero-based, fractional bin.

    Raises:
        InputError: The sinogram is constant, or no line is measured twice.
    """
    require(
        np.ptp(sinogram) > 0,
        "The rotation axis cannot be estimated from a constant sinogram: pass `center`",
    )
    is_full = is_full_rotation(geometry)
    if not (geometry.is_divergent or is_full or is_truncated(sinogram)):
        return _fit_centroids(sinogram, geometry)
    center, radius = (geometry.bins - 1) / 2, geometry.bins * (0.48 if is_full else 0.25)
    while radius > 0.1:
        candidates = np.clip(center + np.linspace(-radius, radius, 33), 0, geometry.bins - 1)
        rays = ConjugateRays(sinogram, geometry, radius / 32)
        costs = [rays.compute_mismatch(candidate) for candidate in candidates]
        require(
            np.isfinite(costs).any(),
            "The rotation axis cannot be estimated, since no line is measured twice: pass `center`",
        )
        center, radius = candidates[np.argmin(costs)], radius / 6
    return float(center)


def _fit_centroids(sinogram: np.ndarray, geometry: Geometry) -> float:
    """Return the offset of the sinusoid that the views' centers of mass follow."""
    bins = np.arange(geometry.bins)
    # A residual flat-field offset would bias the centroids.
    left, right = np.median(sinogram[:, :EDGE_BINS]), np.median(sinogram[:, -EDGE_BINS:])
    mass = sinogram - np.linspace(left, right, geometry.bins)
    # The threshold keeps faint parts of the object, such as a table, within the support.
    edge_peak = max(mass[:, :EDGE_BINS].max(), mass[:, -EDGE_BINS:].max())
    peak = np.quantile(mass, 0.99)
    is_object = mass.max(0) > np.clip(2 * edge_peak, 0.005 * peak, 0.1 * peak)
    support = np.flatnonzero(np.convolve(is_object, np.ones(9), "same") > 4)
    if len(support):
        bins = bins[support[0] : support[-1] + 1]
    mass = mass[:, bins]
    angles = np.radians(geometry.angles)
    basis = np.stack([np.ones_like(angles), np.cos(angles), np.sin(angles)], axis=1)
    # Weighting by the mass keeps a view of little mass from dominating the fit.
    return float(np.linalg.lstsq(basis * mass.sum(1)[:, None], mass @ bins)[0][0])
