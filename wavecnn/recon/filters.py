"""The ramp filter of filtered back-projection (Kak and Slaney, chapter 3), and its windows."""

from collections.abc import Callable
from types import ModuleType

import numpy as np

from wavecnn.core.errors import require
from wavecnn.recon.geometry import Geometry
from wavecnn.recon.protocols import Array

DEFAULT_FILTER = "ram-lak"
WINDOWS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "ram-lak": np.ones_like,
    "shepp-logan": np.sinc,
    "cosine": lambda frequency: np.cos(np.pi * frequency),
    "hann": lambda frequency: np.cos(np.pi * frequency) ** 2,
}
"""Each filter's gain relative to the ramp, as a function of the frequency in cycles per bin."""


def check_filter(name: str) -> None:
    """Raise `InputError` unless `name` is a key of `WINDOWS`."""
    require(
        name in WINDOWS, f"`filter` must be one of {', '.join(WINDOWS)}. Received: filter={name!r}"
    )


def compute_filter_response(geometry: Geometry, name: str) -> np.ndarray:
    """Return the real spectrum of the filter `name`.

    The ramp is built from its spatial kernel, since sampling |f| would bias the image's mean.

    Returns:
        The one-sided response, for views that are zero-padded to `2 * (len(response) - 1)` bins.

    Raises:
        InputError: `name` is not a filter.
    """
    check_filter(name)
    length = 1 << (2 * geometry.bins - 1).bit_length()
    lags = np.minimum(np.arange(length), length - np.arange(length))
    kernel = np.where(lags % 2, -1 / (np.pi * np.maximum(lags, 1)) ** 2, 0)
    kernel[0] = 0.25
    kernel *= geometry.compute_kernel_weights(lags)
    return np.fft.rfft(kernel).real * WINDOWS[name](np.fft.rfftfreq(length))


class RampFilter:
    """The weighting and filtering that precede back-projection.

    Args:
        geometry: The scan.
        ops: `keras.ops` for tensors, or `wavecnn.recon.numpy_ops` for arrays.
    """

    def __init__(self, geometry: Geometry, ops: ModuleType) -> None:
        self._geometry, self._ops = geometry, ops
        self._ray_weights = geometry.compute_ray_weights()
        self._bin_weights = geometry.compute_bin_weights()

    def apply(self, sinograms: Array, name: str = DEFAULT_FILTER) -> Array:
        """Return `(..., views, bins)` sinograms filtered so that their back-projection is FBP."""
        filtered = self._convolve(self._apply_weights(sinograms, self._ray_weights), name)
        return self._apply_weights(filtered, self._bin_weights)

    def apply_symmetric(self, sinograms: Array) -> Array:
        """Apply a symmetric, positive definite approximation of `apply`."""
        weights = np.sqrt(self._ray_weights * self._bin_weights)
        filtered = self._convolve(self._apply_weights(sinograms, weights), DEFAULT_FILTER)
        return self._apply_weights(filtered, weights)

    def _convolve(self, sinograms: Array, name: str) -> Array:
        response = compute_filter_response(self._geometry, name)
        length, bin_count = 2 * (len(response) - 1), self._geometry.bins
        padding = [(0, 0)] * (len(sinograms.shape) - 1) + [(0, length - bin_count)]
        spectrum = self._ops.rfft(self._ops.pad(sinograms, padding))
        real, imaginary = (self._apply_weights(part, response) for part in spectrum)
        return self._ops.irfft((real, imaginary), length)[..., :bin_count]

    def _apply_weights(self, values: Array, weights: np.ndarray) -> Array:
        return values * self._ops.convert_to_tensor(weights, values.dtype)
