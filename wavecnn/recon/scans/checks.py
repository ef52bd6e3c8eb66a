"""Tests of whether a sinogram and a geometry can give a correct image.

Each `check_` function returns a message that names the defect, or None.
"""

import math

import numpy as np

from wavecnn.recon.geometry import Geometry
from wavecnn.recon.scans import statistics
from wavecnn.recon.scans.conjugate import ConjugateRays

MAX_MISSING_DEGREES = 15
# A disk 1.7 times as wide as the detector gives this fraction of the peak at the detector's edge.
MAX_EDGE_FRACTION = 0.8
MAX_CENTER_ERROR = 1.5
MAX_MISMATCH = 0.05


def check_angular_coverage(sinogram: np.ndarray, geometry: Geometry) -> str | None:
    """Detect a missing wedge that is wider than sparse or random sampling explains."""
    gap, step = statistics.find_largest_gap(np.array(geometry.angles), geometry.period)
    object_bins = np.flatnonzero(sinogram.max(0) >= 0.2 * sinogram.max())
    fan_angle = np.degrees(np.abs(geometry.compute_fan_angles(object_bins)).max(initial=0))
    required, covered = 180 + 2 * fan_angle, geometry.period - gap + step
    tolerance = max(MAX_MISSING_DEGREES, step * (math.log(geometry.views) + 3))
    if geometry.views == 1 or required - covered <= tolerance:
        return None
    return (
        f"limited angles: the {geometry.views} usable views cover {covered:.0f} degrees, expected "
        f"at least {required:.0f}"
    )


def check_truncation(sinogram: np.ndarray) -> str | None:
    """Detect an object so much wider than the detector that its attenuation is undetermined."""
    outer, inner = statistics.measure_edges(sinogram)
    edge, peak = outer.mean(), np.quantile(sinogram.mean(0), 0.9)
    noise = statistics.estimate_noise(outer - inner) / math.sqrt(outer.size)
    # Air with an offset from the flat field is level, and the same in every view.
    is_air = abs((inner - outer).mean()) <= 0.01 * abs(peak - edge) + 4 * noise and (
        outer.std(1).min() <= 2 * statistics.estimate_noise(outer) + 0.01 * abs(edge)
    )
    if is_air or peak <= 0 or edge < MAX_EDGE_FRACTION * peak:
        return None
    return (
        f"the object is far wider than the detector (truncated views): the edge bins contain "
        f"{edge / peak:.0%} of the peak line integral, expected under {MAX_EDGE_FRACTION:.0%}. "
        "If the values are transmission, pass `air_level`"
    )


def check_divergence(sinogram: np.ndarray, geometry: Geometry) -> str | None:
    """Detect a full rotation whose conjugate rays agree far better at another fan angle."""
    if not statistics.is_full_rotation(geometry):
        return None
    rays = ConjugateRays(sinogram, geometry)
    mismatch = rays.compute_mismatch(geometry.center)
    stated_angle = float(
        np.degrees(np.ptp(geometry.compute_fan_angles(np.array([0, geometry.bins]))))
    )
    fan_angles = [sign * angle for angle in np.geomspace(4, 64, 9) for sign in (1, -1)]
    costs = [rays.compute_mismatch(geometry.center, angle - stated_angle) for angle in fan_angles]
    best_angle = fan_angles[np.argmin(costs)]
    if (
        mismatch < 1e-4
        or min(costs) > 0.5 * mismatch
        or abs(best_angle - stated_angle) < 0.4 * stated_angle
    ):
        return None
    if not geometry.is_divergent:
        return (
            f"the beam diverges (a fan or cone beam about {abs(best_angle):.0f} degrees wide), but "
            "the geometry is parallel: pass a fan beam's distances in `geometry`. Cone beams are "
            "not supported"
        )
    return (
        f"the data fit a fan angle of about {best_angle:.0f} degrees, but the geometry has "
        f"{stated_angle:.0f}: check its distances and pitch, and the sign of the angles"
    )


def check_center(sinogram: np.ndarray, geometry: Geometry, estimate: float) -> str | None:
    """Detect a center that fits the data far worse than the `estimate` from `find_center`."""
    if abs(estimate - geometry.center) <= MAX_CENTER_ERROR or not 0 <= estimate < geometry.bins:
        return None
    rays = ConjugateRays(sinogram, geometry)
    if not rays.compute_mismatch(estimate) < 0.3 * rays.compute_mismatch(geometry.center):
        return None
    return (
        f"the rotation axis fits the data at bin {estimate:.2f}, not at {geometry.center:.2f}: "
        'pass `center="auto"`'
    )


def check_consistency(sinogram: np.ndarray, geometry: Geometry) -> str | None:
    """Detect conjugate rays that disagree by more than noise and angular sampling explain."""
    rays = ConjugateRays(sinogram, geometry)
    mismatch = rays.compute_mismatch(geometry.center)
    limit = MAX_MISMATCH + 4 * rays.compute_step_mismatch()
    if not limit < mismatch < np.inf:
        return None
    return (
        f"the rotation axis at bin {geometry.center:.2f} is inconsistent with the data: opposite "
        f"views have a mismatch of {mismatch:.2f}, expected under {limit:.2f}. Check `center`, "
        "`angles` and `geometry`, and that the axis is vertical and the sample did not move"
    )
