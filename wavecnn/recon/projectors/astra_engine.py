"""ASTRA's projectors and FBP."""

import os
import weakref
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import astra
import numpy as np

from wavecnn.core.errors import require
from wavecnn.recon import numpy_ops
from wavecnn.recon.filters import RampFilter
from wavecnn.recon.geometry import Geometry


class AstraOperator:
    """An `Operator` on float32 NumPy stacks, with FBP.

    Args:
        geometry: A scan whose `astra_type` is set.
        cuda: Use Joseph's method on a GPU instead of distance-driven projection on all CPU cores.
            This path has not been tested on a GPU.

    Raises:
        InputError: ASTRA does not support `geometry`, or finds no GPU for `cuda`.
    """

    def __init__(self, geometry: Geometry, cuda: bool = False) -> None:
        require(
            geometry.astra_type,
            'The ASTRA engines support parallel geometry only: use `engine="keras"`. '
            f"Received: a {geometry.kind} geometry",
        )
        require(
            not cuda or astra.use_cuda(),
            '`engine="astra-cuda"` requires a CUDA GPU, and none is available',
        )
        self.domain_shape, self.range_shape = geometry.image_shape, geometry.sinogram_shape
        self._geometry, self._cuda = geometry, cuda
        # Lengths are passed to ASTRA in pixels, and its results are scaled to mm.
        pitch, angles = geometry.pitch / geometry.pixel_size, np.radians(geometry.angles)
        rays = astra.create_proj_geom(geometry.astra_type, pitch, geometry.bins, angles)
        self._center_offset = (geometry.bins - 1) / 2 - geometry.center
        if self._center_offset:
            rays = astra.geom_postalignment(rays, self._center_offset)
        grid = astra.create_vol_geom(*geometry.image_shape)
        projector_id = astra.create_projector("cuda" if cuda else "distance_driven", rays, grid)
        weakref.finalize(self, astra.projector.delete, projector_id)
        self._operator = astra.OpTomo(projector_id)

    def project(self, images: np.ndarray) -> np.ndarray:
        return self._map_slices(self._operator.FP, images) * self._geometry.pixel_size

    def backproject(self, sinograms: np.ndarray) -> np.ndarray:
        return self._map_slices(self._operator.BP, sinograms) * self._geometry.pixel_size

    def fbp(self, sinograms: np.ndarray, filter: str) -> np.ndarray:
        geometry, algorithm = self._geometry, "FBP_CUDA" if self._cuda else "FBP"
        if self._center_offset and not self._cuda:  # ASTRA's CPU FBP rejects an off-center axis.
            filtered = RampFilter(geometry, numpy_ops).apply(sinograms.astype(float), filter)
            return self.backproject(filtered.astype(np.float32))
        # ASTRA weights every view by pi / views, which is correct only for even spacing.
        weights = geometry.compute_ray_weights() * geometry.views / np.pi / geometry.pixel_size
        options = {"FilterType": filter}
        return self._map_slices(
            lambda sinogram: self._operator.reconstruct(algorithm, sinogram, 1, options),
            sinograms * weights.astype(np.float32),
        )

    def _map_slices(
        self, function: Callable[[np.ndarray], np.ndarray], stack: np.ndarray
    ) -> np.ndarray:
        with ThreadPoolExecutor(1 if self._cuda else os.cpu_count()) as pool:
            return np.stack(list(pool.map(function, stack)))
