"""Parallel-beam geometry."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from wavecnn.recon.geometry.base import Geometry, RayMapping, register_geometry
from wavecnn.recon.protocols import Array


@register_geometry
@dataclass(frozen=True, kw_only=True, repr=False)
class ParallelGeometry(Geometry):
    """Parallel rays, in ASTRA's convention. The arguments are those of `Geometry`.

    Raises:
        InputError: A field is out of range.

    Examples:
        >>> geometry = ParallelGeometry(size=256, angles=4)
        >>> geometry.angles, geometry.sinogram_shape
        ((0.0, 45.0, 90.0, 135.0), (4, 368))
    """

    kind: ClassVar[str] = "parallel"
    period: ClassVar[float] = 180.0
    is_divergent: ClassVar[bool] = False
    astra_type: ClassVar[str | None] = "parallel"

    def compute_fan_angles(self, bins: np.ndarray) -> np.ndarray:
        return np.zeros(np.shape(bins))

    def compute_axis_distances(self, bins: np.ndarray) -> np.ndarray:
        return (bins - self.center) * self.pitch

    def compute_ray_weights(self) -> np.ndarray:
        return self.compute_angular_coverage().view_weights.repeat(self.bins, axis=1)

    def create_ray_mapping(self, angles: np.ndarray, transposed: bool) -> RayMapping:
        return _ParallelMapping(self, angles, transposed)

    def _compute_default_bin_count(self) -> int:
        # 23/16 slightly exceeds the square root of 2, which leaves air at both ends.
        return 2 * math.ceil(self.size * self.pixel_size / self.pitch * 23 / 32 - 1e-9)


class _ParallelMapping(RayMapping):
    """`t = c0 * along + c1 * across`."""

    def map_to_detector(self, view: Sequence[Array], along: Array, across: Array) -> Array:
        return view[0] * along + view[1] * across

    def map_to_row(self, view: Sequence[Array], t: Array, across: Array) -> Array:
        return (t - view[1] * across) * (1 / view[0])

    def compute_footprint_range(self) -> tuple[float, float]:
        widths = np.abs(self.coefficients[0])
        return widths.min(), widths.max()
