"""The physics of a sparse-view CT scan: projection, photon noise and filtered back-projection."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from wavecnn.core.series import Series, Slice
from wavecnn.core.units import AIR_HU, to_hu
from wavecnn.degradations.resample import downsample_2x, resample_to_grid
from wavecnn.recon.geometry import Geometry
from wavecnn.recon.noise import add_photon_noise
from wavecnn.recon.projector import Projector


class OversampledSlice(NamedTuple):
    """A slice on a grid twice as fine as the reconstruction grid.

    Projecting on the reconstruction grid itself would favor methods that use the same projector
    (the inverse crime).
    """

    fine: np.ndarray
    """`(2 * size, 2 * size)`, in HU."""
    padding: np.ndarray
    """`(size, size)`: True outside the source's field of view."""
    pixel_size: float
    """Of the reconstruction grid, in mm."""
    patient: str
    """The hashed patient ID."""


def clip_to_air(image: Slice) -> np.ndarray:
    """Return the float32 pixels of a CT slice, with padding and values below air set to air."""
    return np.maximum(image.fill_padding_with_air(), AIR_HU, dtype=np.float32)


def oversample_slice(
    series: Series,
    image: Slice,
    size: int,
    field_of_view: float | None = None,
    patient_hash: str = "",
) -> OversampledSlice:
    """Resample a CT slice for a scan that is reconstructed on `size` x `size` pixels.

    Args:
        series: The series of `image`. It must state its pixel spacing.
        image: The slice, in HU.
        size: The side of the reconstruction grid, in pixels.
        field_of_view: The side of the central square to keep, in mm. Defaults to the whole slice.
        patient_hash: The hashed patient ID to record.

    Returns:
        The slice at twice the resolution of the reconstruction grid.
    """
    assert series.spacing
    field_of_view = field_of_view or max(np.multiply(series.shape[-2:], series.spacing))
    grid = series.spacing, 2 * size, field_of_view
    fine = np.maximum(resample_to_grid(clip_to_air(image), *grid), AIR_HU)
    padding = np.zeros((size, size), bool)
    if image.padding is not None or series.shape[-1] != series.shape[-2]:
        mask = image.padding if image.padding is not None else np.zeros(image.pixels.shape)
        padding = downsample_2x(resample_to_grid(mask.astype("f4"), *grid, fill_value=1)) > 0.5
    return OversampledSlice(fine, padding, field_of_view / size, patient_hash)


def scan_and_reconstruct(
    attenuation: np.ndarray,
    pixel_sizes: np.ndarray,
    geometry: Geometry,
    photons: np.ndarray,
    rng: np.random.Generator | None,
    engine: str,
    filter: str,
) -> tuple[np.ndarray, np.ndarray]:
    """Project oversampled slices, add photon noise and reconstruct them by FBP.

    Args:
        attenuation: `(slices, 2 * size, 2 * size)`, in 1/mm.
        pixel_sizes: `(slices,)`, in mm. `geometry` is scaled to each slice's pixel size.
        geometry: The scanner and the reconstruction grid.
        photons: `(slices,)`: incident photons per bin and view. 0 adds no noise.
        rng: The source of the photon noise.
        engine: The projector engine.
        filter: The FBP filter.

    Returns:
        Line integrals of `(slices, views, bins)`, and images of `(slices, size, size)` in HU.
    """
    scale = (pixel_sizes / geometry.pixel_size).astype(np.float32)[:, None, None]
    fine_projector = Projector(geometry.resize_grid(2 * geometry.size), engine)
    sinograms = fine_projector.project(attenuation) * scale
    for index in np.flatnonzero(photons):
        sinograms[index] = add_photon_noise(sinograms[index], photons[index], rng)
    return sinograms, to_hu(Projector(geometry, engine).fbp(sinograms, filter) / scale)
