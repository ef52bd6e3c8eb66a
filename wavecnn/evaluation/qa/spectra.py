"""The noise power spectrum (NPS) and the task transfer function (TTF)."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from wavecnn.evaluation.qa.regions import Point, compute_distances

EDGE_HALF_WIDTH_MM = 8
"""The extent of the edge spread function on each side of an edge."""
EDGE_BIN_WIDTH = 0.125
"""The sampling interval of the edge spread function, in pixels."""
FFT_LENGTH = 2048


class Spectrum(NamedTuple):
    """A function of spatial frequency, which is in cycles/mm."""

    frequency: np.ndarray
    value: np.ndarray

    def find_peak_frequency(self) -> float:
        """Return the centroid of the part above 80% of the maximum, which is robust to noise."""
        maximum = float(self.value.max())
        weights = (self.value - 0.8 * maximum).clip(0) if maximum else None
        return float(np.average(self.frequency, weights=weights))

    def find_cutoff_frequency(self, level: float) -> float | None:
        """Return the lowest frequency at which the value falls to `level`, or None."""
        index = int(np.argmax(self.value < level))
        if not index:
            return None
        bracket = [index, index - 1]
        return float(np.interp(level, self.value[bracket], self.frequency[bracket]))

    def to_dict(self) -> dict[str, list[float]]:
        """Return the JSON form, with the keys `frequency` and `curve`."""
        return {"frequency": self.frequency.tolist(), "curve": self.value.tolist()}


def compute_nps(rois: np.ndarray, pixel_size: float) -> tuple[Spectrum, float]:
    """Compute the radially averaged noise power spectrum.

    The mean over scans is subtracted, so deterministic artifacts such as streaks are excluded.

    Args:
        rois: `(scans, regions, size, size)` regions of repeated scans, in HU.
        pixel_size: In mm.

    Returns:
        The spectrum in HU² mm² up to the Nyquist frequency, and the standard deviation in HU.
    """
    scan_count, size = len(rois), rois.shape[-1]
    noise = (rois - rois.mean(0, dtype=float)) * np.sqrt(scan_count / (scan_count - 1))
    power = np.square(np.abs(np.fft.fft2(noise))).mean((0, 1)) * (pixel_size / size) ** 2
    wavenumbers = np.fft.fftfreq(size, 1 / size)
    radial_bins = np.rint(np.hypot(wavenumbers, wavenumbers[:, None])).astype(int).ravel()
    radial_power = np.bincount(radial_bins, power.ravel()) / np.bincount(radial_bins)
    spectrum = Spectrum(np.fft.rfftfreq(size, pixel_size), radial_power[: size // 2 + 1])
    return spectrum, float(noise.std())


def compute_ttf(
    image: np.ndarray, centers: Sequence[Point], radius: float, pixel_size: float
) -> Spectrum:
    """Compute the task transfer function from the circular edges of identical disks.

    Args:
        image: The `(H, W)` image.
        centers: The center of each disk, in pixels.
        radius: Of the disks, in mm.
        pixel_size: In mm.

    Returns:
        The transfer function, normalized to 1 at zero frequency. It extends to twice the Nyquist
        frequency, because a nonlinear method can keep an edge as sharp as one pixel.
    """
    half_width = EDGE_HALF_WIDTH_MM / pixel_size
    distances = [compute_distances(image.shape, center).ravel() for center in centers]
    offsets = np.concatenate(distances) - radius / pixel_size
    is_near_edge = np.abs(offsets) < half_width
    offsets, values = offsets[is_near_edge], np.tile(image.ravel(), len(centers))[is_near_edge]
    _, bins, counts = np.unique(offsets // EDGE_BIN_WIDTH, return_inverse=True, return_counts=True)
    bin_offsets, edge_spread = (np.bincount(bins, data) / counts for data in (offsets, values))
    grid = np.arange(-half_width, half_width + EDGE_BIN_WIDTH, EDGE_BIN_WIDTH)
    line_spread = np.diff(np.interp(grid, bin_offsets, edge_spread))
    # A Tukey window is flat at the edge, which preserves its width, and tapers the noisy tails.
    relative_offsets = np.abs(grid[1:] - EDGE_BIN_WIDTH / 2) / half_width
    line_spread *= np.square(np.cos(np.pi * (relative_offsets - 0.5).clip(0)))
    magnitude = np.abs(np.fft.rfft(line_spread, FFT_LENGTH))
    cycles_per_pixel = np.fft.rfftfreq(FFT_LENGTH, EDGE_BIN_WIDTH)
    is_in_range = cycles_per_pixel <= 1
    return Spectrum(
        cycles_per_pixel[is_in_range] / pixel_size, magnitude[is_in_range] / (magnitude[0] + 1e-30)
    )
