"""Deciding from the pixels whether degraded and clean slices are aligned.

An offset counts only if it explains the degraded image significantly better than no offset does,
so noise, blur, streaks, another intensity scale and featureless slices are all accepted.
"""

import functools
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import fft, ndimage
from skimage.measure import block_reduce

from wavecnn.core.series import Slice

MAX_COMPARED_SIDE = 1024
THUMBNAIL_SIDE = 64
MAX_PROBE_COUNT = 256
PIXELS_PER_SAMPLE = 25
"""Band-pass filtered pixels for each statistically independent sample."""
MIN_LOG_LIKELIHOOD_RATIO = 15
MAX_RESIDUAL_RATIO = 0.95
MAX_SINGLE_SLICE_RESIDUAL_RATIO = 0.5
MIN_CONFIRMING_CORRELATION = 0.5
TRANSFORMS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "a vertical flip": np.flipud,
    "a horizontal flip": np.fliplr,
    "a transposition": np.transpose,
    "an anti-diagonal transposition": lambda image: np.rot90(image, 2).T,
    **{f"a rotation of {90 * n} degrees": functools.partial(np.rot90, k=-n) for n in (1, 2, 3)},
}


class Misalignment(NamedTuple):
    """The offset of a degraded slice's content from its position in the clean series."""

    residual_ratio: float
    """The unexplained variance with the offset corrected, divided by that without."""
    pair_index: int
    rows: float = 0
    columns: float = 0
    slices: int = 0
    transform: str = ""
    """The key in `TRANSFORMS`, if the content is mirrored or rotated."""


class AlignmentCheck:
    """Accumulates the slice pairs of two series, keeping one thumbnail of each slice."""

    def __init__(self) -> None:
        self._thumbnails: list[np.ndarray] = []
        self._in_plane: list[Misalignment] = []
        self.is_confirmed = False
        """Whether the structure of at least one pair matches with no offset."""

    def add_pair(self, degraded: Slice, clean: Slice) -> None:
        """Measure the in-plane offset of the next pair, whose slices have the same shape."""
        images = np.array(
            [degraded.fill_padding_with_air(), clean.fill_padding_with_air()], np.float32
        )
        thumbnails = _filter_band(_downsample_images(images, THUMBNAIL_SIDE))
        pair_index = len(self._thumbnails)
        self._thumbnails.append(thumbnails.reshape(2, -1))
        # The edge of the field of view is fixed to the image, so it would hide an offset.
        padding = np.zeros(images.shape[1:], bool)
        for mask in (degraded.padding, clean.padding):
            padding |= mask if mask is not None else False
        window = tuple(
            slice(max(side - MAX_COMPARED_SIDE, 0) // 2, (side + MAX_COMPARED_SIDE) // 2)
            for side in images.shape[1:]
        )
        filtered = _filter_band(images[:, *window], ~ndimage.maximum_filter(padding[window], 9))
        spectra = fft.rfft2(filtered)
        correlation = np.abs(fft.irfft2(spectra[0] * spectra[1].conj(), filtered.shape[1:]))
        self.is_confirmed |= bool(correlation[0, 0] > MIN_CONFIRMING_CORRELATION)
        ratio = _compute_residual_ratio(correlation.max(), correlation[0, 0])
        if _is_significant(ratio, correlation.size):
            row, column = np.unravel_index(correlation.argmax(), correlation.shape)
            offset = _locate_peak(correlation[:, column]), _locate_peak(correlation[row])
            self._in_plane.append(Misalignment(ratio, pair_index, *offset))
        for name, transform in TRANSFORMS.items():
            if (transformed := transform(filtered[0])).shape == correlation.shape:
                ratio = _compute_residual_ratio(
                    np.vdot(transformed, filtered[1]), correlation[0, 0]
                )
                if ratio < MAX_SINGLE_SLICE_RESIDUAL_RATIO and _is_significant(
                    ratio, correlation.size
                ):
                    self._in_plane.append(Misalignment(ratio, pair_index, transform=name))

    def find_misalignment(self, clean_indices: Sequence[int]) -> Misalignment | None:
        """Return the offset, in plane or across slices, that explains the pairs best, or None.

        Args:
            clean_indices: The index of each pair's clean slice within its series.
        """
        return min([*self._in_plane, *self._find_slice_offsets(clean_indices)], default=None)

    def _find_slice_offsets(self, clean_indices: Sequence[int]) -> list[Misalignment]:
        degraded, clean = np.stack(self._thumbnails, axis=1)
        probe_indices = range(0, len(clean), -(-len(clean) // MAX_PROBE_COUNT))
        candidates = []
        for index, correlation in zip(
            probe_indices, np.abs(degraded[probe_indices] @ clean.T), strict=True
        ):
            ratio = _compute_residual_ratio(correlation.max(), correlation[index])
            if _is_significant(ratio, clean.shape[1]):
                offset = clean_indices[index] - clean_indices[correlation.argmax()]
                candidates.append(Misalignment(ratio, index, slices=offset))
        # Weak evidence counts only if at least half of the slices agree on the offset.
        votes = Counter(candidate.slices for candidate in candidates)
        return [
            candidate
            for candidate in candidates
            if candidate.residual_ratio < MAX_SINGLE_SLICE_RESIDUAL_RATIO
            or votes[candidate.slices] >= max(2, len(probe_indices) / 2)
        ]


def _downsample_images(images: np.ndarray, max_side: int) -> np.ndarray:
    factors = [-(-side // max_side) for side in images.shape[1:]]
    height, width = (side - side % n for side, n in zip(images.shape[1:], factors, strict=True))
    return block_reduce(images[:, :height, :width], (1, *factors), np.mean)


def _filter_band(images: np.ndarray, mask: np.ndarray | bool = True) -> np.ndarray:
    """Remove noise and shading from `(2, H, W)` images, and scale each to unit norm."""
    smoothed = ndimage.gaussian_filter(images - images[:, :1, :1], (0, 1, 1))
    filtered = (smoothed - ndimage.gaussian_filter(smoothed, (0, 3, 3))) * mask
    norms = np.sqrt(np.square(filtered, dtype=float).sum((1, 2), keepdims=True))
    return (filtered / np.where(norms > 0, norms, 1)).astype(np.float32)


def _compute_residual_ratio(best_correlation: float, zero_offset_correlation: float) -> float:
    floor = 1e-3  # rounding errors between identical images are not evidence
    return float((1 - best_correlation**2 + floor) / (1 - zero_offset_correlation**2 + floor))


def _is_significant(residual_ratio: float, pixel_count: int) -> bool:
    log_likelihood_ratio = -np.log(residual_ratio) * pixel_count / PIXELS_PER_SAMPLE / 2
    return residual_ratio < MAX_RESIDUAL_RATIO and log_likelihood_ratio > MIN_LOG_LIKELIHOOD_RATIO


def _locate_peak(profile: np.ndarray) -> float:
    """Return the signed subpixel position of a circular profile's maximum, by a parabolic fit."""
    index = int(profile.argmax())
    before, peak, after = profile.take([index - 1, index, index + 1], mode="wrap")
    fraction = (after - before) / (2 * (2 * peak - before - after) or 1)
    return float((index + fraction + len(profile) / 2) % len(profile) - len(profile) / 2)
