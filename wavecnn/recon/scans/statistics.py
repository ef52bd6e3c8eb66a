"""Measurements of a `(views, bins)` sinogram and its angles, which the scan checks share."""

import math

import numpy as np

from wavecnn.recon.geometry import Geometry
from wavecnn.recon.truncation import is_truncated


def measure_edges(sinogram: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the means of the outermost strip of bins and of the next, each `(2 sides, views)`."""
    width = max(2, sinogram.shape[1] // 64)
    sides = np.stack([sinogram[:, : 2 * width], sinogram[:, ::-1][:, : 2 * width]])
    return sides[..., :width].mean(-1, float), sides[..., -width:].mean(-1, float)


def estimate_noise(values: np.ndarray) -> float:
    """Return the standard deviation of white noise along the last axis, ignoring trends."""
    if values.shape[-1] < 3:
        return 0.0
    return float(np.median(np.abs(np.diff(values, 2))) / (0.6745 * math.sqrt(6)))


def has_air_at_edges(sinogram: np.ndarray) -> bool:
    """Return whether the line integrals at both ends of the detector are zero but for noise."""
    edges = measure_edges(sinogram)[0]
    return not is_truncated(sinogram) or bool(np.quantile(edges, 0.98) < 4 * estimate_noise(edges))


def find_largest_gap(angles: np.ndarray, period: float) -> tuple[float, float]:
    """Return the largest gap between `angles` modulo `period`, and the mean of the other gaps."""
    ordered = np.unique(np.round(angles, 4) % period)
    largest = float(np.diff(ordered, append=ordered[0] + period).max())
    return largest, (period - largest) / max(1, len(ordered) - 1)


def is_full_rotation(geometry: Geometry) -> bool:
    """Return whether the views surround the object, so that each line is measured twice."""
    largest, step = find_largest_gap(np.array(geometry.angles), 360)
    return largest <= min(90, max(15, 2.5 * step))
