"""Objects that extend beyond the detector or beyond the image grid."""

import math
from types import ModuleType

import numpy as np

from wavecnn.recon.geometry import MAX_SIZE, Geometry
from wavecnn.recon.protocols import Array

EDGE_BINS = 4
MAX_EXTENDED_FAN_ANGLE = 1.3
"""In radians."""


def is_truncated(sinogram: np.ndarray) -> bool:
    """Return whether the object extends past either end of a `(views, bins)` sinogram."""
    edges = sinogram[:, :EDGE_BINS].mean(1), sinogram[:, -EDGE_BINS:].mean(1)
    return bool(np.quantile(edges, 0.98) > 0.06 * np.quantile(sinogram[:, ::4], 0.99) > 0)


def extend_detector(geometry: Geometry) -> Geometry:
    """Return `geometry` with up to a quarter of its bins added at each end of the detector."""
    margin = geometry.bins // 4
    while margin:
        fan_angles = geometry.compute_fan_angles(np.array([-margin, geometry.bins + margin]))
        if np.abs(fan_angles).max() <= MAX_EXTENDED_FAN_ANGLE:
            break
        margin //= 2
    return geometry.replace(bins=geometry.bins + 2 * margin, center=geometry.center + margin)


def extend_views(sinograms: Array, geometry: Geometry, ops: ModuleType) -> tuple[Array, Geometry]:
    """Taper truncated views to zero, since FBP turns a step at their ends into a bright rim.

    Args:
        sinograms: `(..., views, bins)` float32 line integrals.
        geometry: Their geometry.
        ops: `keras.ops` for tensors, or `wavecnn.recon.numpy_ops` for arrays.

    Returns:
        The extended sinograms, and their geometry, which is `extend_detector(geometry)`.
    """
    extended_geometry = extend_detector(geometry)
    margin = (extended_geometry.bins - geometry.bins) // 2
    positions = np.arange(-margin, geometry.bins + margin)
    source_bins = np.clip(positions, 0, geometry.bins - 1)
    taper = np.cos(np.pi / 2 * (positions - source_bins) / (margin + 1)) ** 2
    extended = ops.take(sinograms, source_bins, axis=len(sinograms.shape) - 1)
    return extended * taper.astype(np.float32), extended_geometry


def fit_grid_to_object(sinogram: np.ndarray, geometry: Geometry, truncated: bool) -> Geometry:
    """Return `geometry`, with pixels added on every side if the object exceeds the image grid.

    A method that fits the measurements needs a grid that contains everything they measured.

    Args:
        sinogram: `(views, bins)` line integrals.
        geometry: Their geometry.
        truncated: `is_truncated(sinogram)`.
    """
    if not (truncated or _exceeds_grid(sinogram, geometry)):
        return geometry
    detector = extend_detector(geometry) if truncated else geometry
    radius = np.abs(detector.compute_axis_distances(np.array([-0.5, detector.bins - 0.5]))).max()
    half_size = min(min(radius, geometry.max_grid_radius) / geometry.pixel_size, MAX_SIZE / 2 - 1)
    margin = max(0, math.ceil(half_size - geometry.size / 2))
    return geometry.replace(size=geometry.size + 2 * margin)


def _exceeds_grid(sinogram: np.ndarray, geometry: Geometry) -> bool:
    """Return whether rays that miss the image grid intersect the object."""
    bins = np.arange(geometry.bins)
    ray_angles = np.radians(geometry.angles)[:, None] - geometry.compute_fan_angles(bins)
    ray_angles = ray_angles.astype(np.float32)
    grid_extents = (np.abs(np.cos(ray_angles)) + np.abs(np.sin(ray_angles))) * (geometry.size / 2)
    max_distances = (grid_extents + 1) * geometry.pixel_size + geometry.pitch
    misses_grid = np.abs(geometry.compute_axis_distances(bins)) > max_distances
    return bool((sinogram * misses_grid).sum(1).max() > 0.003 * np.abs(sinogram).sum(1).mean())
