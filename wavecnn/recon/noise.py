"""Photon noise in transmission measurements."""

import numpy as np
from numpy.typing import ArrayLike

from wavecnn.core.errors import require

MAX_PHOTONS = 1e15
MAX_ELECTRONIC_NOISE = 1e6


def check_photons(photons: float) -> None:
    """Raise `InputError` unless `photons` is a valid incident photon count."""
    require(
        1 <= photons <= MAX_PHOTONS,
        f"`photons` must be from 1 to {MAX_PHOTONS:g}. Received: photons={photons:g}",
    )


def check_electronic(electronic: float) -> None:
    """Raise `InputError` unless `electronic` is a valid standard deviation in photons."""
    require(
        0 <= electronic <= MAX_ELECTRONIC_NOISE,
        f"`electronic` must be from 0 to {MAX_ELECTRONIC_NOISE:g}. "
        f"Received: electronic={electronic:g}",
    )


def add_photon_noise(
    sinogram: ArrayLike,
    photons: float,
    seed: int | np.random.Generator | None = None,
    electronic: float = 0,
) -> np.ndarray:
    """Simulate the measurement of line integrals by photon counting.

    Counts below one photon are clipped to one.

    Args:
        sinogram: Line integrals of any shape.
        photons: The incident photon count per bin and view.
        seed: A seed or a generator for the noise.
        electronic: The standard deviation of the detector's Gaussian noise, in photons.

    Returns:
        Noisy float32 line integrals, in the shape of `sinogram`.

    Raises:
        InputError: `photons` or `electronic` is out of range.

    Examples:
        >>> noisy = add_photon_noise(np.zeros((100, 100)), photons=1e4, seed=0)
        >>> round(float(noisy.std()), 3)
        0.01
    """
    check_photons(photons)
    check_electronic(electronic)
    rng = np.random.default_rng(seed)
    counts = rng.poisson(photons * np.exp(-np.asarray(sinogram, float))).astype(float)
    if electronic:
        counts += electronic * rng.standard_normal(counts.shape, np.float32)
    return np.log(photons / np.maximum(counts, 1)).astype(np.float32)
