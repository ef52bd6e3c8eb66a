"""Fan-beam geometry, with a flat or a curved detector. FBP follows Kak and Slaney, chapter 3."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from wavecnn.core.errors import require
from wavecnn.recon.geometry.base import Geometry, RayMapping, register_geometry, validate_length
from wavecnn.recon.protocols import Array

CLINICAL_FAN = {"source_to_axis": 1.6, "source_to_detector": 2.9}
"""The distances of a typical clinical scanner, in image widths."""
MAX_FAN_ANGLE_DEGREES = 80


@register_geometry
@dataclass(frozen=True, kw_only=True, repr=False)
class FanGeometry(Geometry):
    """Rays from a point source, in ASTRA's `fanflat` convention. See also `Geometry`'s arguments.

    Args:
        source_to_axis: The distance from the source to the rotation axis in mm.
        source_to_detector: The distance from the source to the detector in mm.
        detector: `"flat"`, or `"curved"` for an arc centered on the source.

    Raises:
        InputError: A field is out of range, or the source lies within the image grid.

    Examples:
        >>> geometry = FanGeometry(size=256, angles=360, source_to_axis=400, source_to_detector=800)
        >>> geometry.magnification, geometry.pitch
        (2.0, 2.0)
    """

    kind: ClassVar[str] = "fan"
    period: ClassVar[float] = 360.0
    is_divergent: ClassVar[bool] = True

    source_to_axis: float
    source_to_detector: float
    detector: str = "flat"

    def __post_init__(self) -> None:
        super().__post_init__()
        edge_angles = self.compute_fan_angles(np.array([-0.5, self.bins - 0.5]))
        max_degrees = np.degrees(np.abs(edge_angles).max())
        require(
            max_degrees < MAX_FAN_ANGLE_DEGREES,
            f"The detector must lie within {MAX_FAN_ANGLE_DEGREES} degrees of the central ray. "
            f"Received: {max_degrees:.0f} degrees, from bins={self.bins} and pitch={self.pitch:g}",
        )

    @property
    def magnification(self) -> float:
        return self.source_to_detector / self.source_to_axis

    @property
    def max_grid_radius(self) -> float:
        return 0.6 * self.source_to_axis

    def compute_fan_angles(self, bins: np.ndarray) -> np.ndarray:
        offsets = (bins - self.center) * self.pitch / self.source_to_detector
        return offsets if self._is_curved else np.arctan(offsets)

    def compute_axis_distances(self, bins: np.ndarray) -> np.ndarray:
        return self.source_to_axis * np.sin(self.compute_fan_angles(bins))

    def compute_ray_weights(self) -> np.ndarray:
        coverage = self.compute_angular_coverage()
        fan_angles = self.compute_fan_angles(np.arange(self.bins))
        if coverage.is_complete:
            return coverage.view_weights / 2 * np.cos(fan_angles)
        scan_angles = (np.radians(self.angles)[:, None] - coverage.start) % (2 * np.pi)
        parker_weights = _compute_parker_weights(scan_angles, fan_angles, coverage.span)
        return coverage.view_weights * parker_weights * np.cos(fan_angles)

    def compute_kernel_weights(self, lags: np.ndarray) -> np.ndarray:
        if not self._is_curved:
            return super().compute_kernel_weights(lags)
        angles = np.minimum(lags, self.bins) * self.pitch / self.source_to_detector
        return np.sinc(angles / np.pi) ** -2

    def create_ray_mapping(self, angles: np.ndarray, transposed: bool) -> RayMapping:
        return (_CurvedMapping if self._is_curved else _FlatMapping)(self, angles, transposed)

    @property
    def _is_curved(self) -> bool:
        return self.detector == "curved"

    @property
    def _half_diagonal(self) -> float:
        return self.size * self.pixel_size / math.sqrt(2)

    def _validate_source(self) -> None:
        self._set_fields(
            source_to_axis=validate_length("source_to_axis", self.source_to_axis),
            source_to_detector=validate_length("source_to_detector", self.source_to_detector),
        )
        require(
            self.source_to_detector >= self.source_to_axis,
            f"`source_to_detector` must be at least {self.source_to_axis:g} mm, the value of "
            f"`source_to_axis`. Received: source_to_detector={self.source_to_detector:g}",
        )
        require(
            self.detector in ("flat", "curved"),
            f"`detector` must be 'flat' or 'curved'. Received: detector={self.detector!r}",
        )
        require(
            self.source_to_axis > 1.05 * self._half_diagonal,
            f"`source_to_axis` must exceed {1.05 * self._half_diagonal:.0f} mm to lie outside the "
            "image: reduce `size` or `pixel_size`. "
            f"Received: source_to_axis={self.source_to_axis:g}",
        )

    def _compute_default_bin_count(self) -> int:
        half_angle = math.asin(1.01 * self._half_diagonal / self.source_to_axis)
        half_width = half_angle if self._is_curved else math.tan(half_angle)
        return 2 * math.ceil(half_width * self.source_to_detector / self.pitch)


class _FlatMapping(RayMapping):
    """`t = (c0 * along + c1 * across) / (1 + c2 * along + c3 * across)`."""

    def __init__(self, geometry: FanGeometry, angles: np.ndarray, transposed: bool) -> None:
        super().__init__(geometry, angles, transposed)
        directions = np.array([-np.sin(angles), -np.cos(angles)])
        depth_per_pixel = geometry.pixel_size / geometry.source_to_axis
        self.coefficients += list(
            (directions[::-1] if transposed else directions) * depth_per_pixel
        )

    def compute_relative_depth(self, view: Sequence[Array], along: Array, across: Array) -> Array:
        return view[2] * along + (view[3] * across + 1)

    def map_to_detector(self, view: Sequence[Array], along: Array, across: Array) -> Array:
        depth = self.compute_relative_depth(view, along, across)
        return (view[0] * along + view[1] * across) / depth

    def map_to_row(self, view: Sequence[Array], t: Array, across: Array) -> Array:
        return (t * (view[3] * across + 1) - view[1] * across) * (1 / (view[0] - t * view[2]))

    def compute_footprint_range(self) -> tuple[float, float]:
        view = [coefficient[:, None, None] for coefficient in self.coefficients]
        along = np.linspace(-self.geometry.size / 2, self.geometry.size / 2, 9)
        t = self.map_to_detector(view, along, along[:, None])
        depth = self.compute_relative_depth(view, along, along[:, None])
        widths = np.abs(view[0] - t * view[2]) / depth / self._compute_bin_widths(t)
        return widths.min() / 1.02, widths.max() * 1.02  # 2% covers extrema between the samples.

    def _compute_bin_widths(self, t: np.ndarray) -> np.ndarray:
        """Return the width in `t` of a bin at `t`."""
        return np.ones_like(t)


class _CurvedMapping(_FlatMapping):
    """Projects the bins of an arc onto the flat detector that is tangent to it."""

    def __init__(self, geometry: FanGeometry, angles: np.ndarray, transposed: bool) -> None:
        super().__init__(geometry, angles, transposed)
        self._arc_radius = geometry.source_to_detector / geometry.pitch
        self.bin_edges = self._arc_radius * np.tan(self.bin_edges / self._arc_radius)

    def convert_to_bins(self, t: Array) -> Array:
        from keras import ops

        return self._arc_radius * ops.arctan(t / self._arc_radius)

    def compute_bin_edges(self, first_bin: Array, edge_count: int) -> list[Array]:
        from keras import ops

        edges = ops.convert_to_tensor(self.bin_edges, first_bin.dtype)
        index = ops.cast(first_bin, "int32")
        return [ops.take(edges, index + offset) for offset in range(edge_count)]

    def _compute_bin_widths(self, t: np.ndarray) -> np.ndarray:
        return 1 + (t / self._arc_radius) ** 2


def _compute_parker_weights(
    scan_angles: np.ndarray, fan_angles: np.ndarray, span: float
) -> np.ndarray:
    """Return smooth weights that sum to 1 over the two measurements of a line in a short scan."""
    overscan = span - np.pi
    rising = scan_angles / np.maximum(overscan + 2 * fan_angles, 1e-9)
    falling = (span - scan_angles) / np.maximum(overscan - 2 * fan_angles, 1e-9)
    return np.sin(np.pi / 2 * np.clip(np.minimum(rising, falling), 0, 1)) ** 2
