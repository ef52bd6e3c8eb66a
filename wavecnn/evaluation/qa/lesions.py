"""Synthetic lesions: their placement, insertion and measured contrast."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy import ndimage, signal

from wavecnn.degradations.resample import downsample_2x
from wavecnn.evaluation.qa.regions import compute_distances, crop_roi

MAX_DIAMETER_MM = 10
MIN_SEPARATION_MM = 20


class Lesion(NamedTuple):
    """A round lesion with a flat top and a smooth edge, unlike any shape in the training phantoms.

    Attributes:
        diameter: The full width at half maximum, in mm.
        contrast: The peak contrast, in HU.
        row: The row of its center in the reconstructed image.
        column: The column of its center in the reconstructed image.
    """

    diameter: float
    contrast: float
    row: int = 0
    column: int = 0


def create_oversampled_profile(diameter: float, pixel_size: float) -> np.ndarray:
    """Return a lesion of unit contrast, oversampled 2x, that spans an odd number of pixels.

    `diameter` and `pixel_size` are in mm.
    """
    size = 4 * (round(diameter / pixel_size) + 1) + 2
    radius_mm = compute_distances((size, size), ((size - 1) / 2,) * 2) * pixel_size / 2
    return np.exp2(-((2 * radius_mm / diameter) ** 4))


def create_template(diameter: float, pixel_size: float) -> np.ndarray:
    """Return a lesion of unit contrast on the reconstruction grid. Both arguments are in mm."""
    return downsample_2x(create_oversampled_profile(diameter, pixel_size))


def insert_lesions(
    oversampled: np.ndarray, lesions: Iterable[Lesion], pixel_size: float
) -> np.ndarray:
    """Return a copy of a `(2H, 2W)` image in HU with `lesions` added.

    `pixel_size`, in mm, and the lesions' positions refer to the `(H, W)` reconstruction grid.
    """
    result = oversampled.copy()
    for lesion in lesions:
        profile = lesion.contrast * create_oversampled_profile(lesion.diameter, pixel_size)
        crop_roi(result, 2 * lesion.row + 1, 2 * lesion.column + 1, len(profile))[:] += profile
    return result


def compute_contrast_recovery(difference: np.ndarray, lesion: Lesion, pixel_size: float) -> float:
    """Compute the fraction of a lesion's contrast that a method preserves, by least squares.

    Args:
        difference: `(..., H, W)` results with the lesion minus results without it, in HU.
        lesion: The inserted lesion.
        pixel_size: In mm.

    Returns:
        The mean over the leading axes: 1 for a preserved lesion, and 0 for an erased one.
    """
    template = create_template(lesion.diameter, pixel_size)
    roi = crop_roi(difference, lesion.row, lesion.column, len(template))
    amplitude = np.mean((roi * template).sum((-2, -1))) / np.vdot(template, template)
    return float(amplitude / lesion.contrast)


def compute_matched_filter_response(
    errors: np.ndarray, diameter: float, pixel_size: float
) -> np.ndarray:
    """Compute the contrast of the best-fitting lesion at every pixel.

    Args:
        errors: `(images, H, W)` results minus their ground truth, in HU.
        diameter: Of the lesion, in mm.
        pixel_size: In mm.

    Returns:
        `(images, H, W)` contrasts in HU. The template has zero mean, so an offset gives 0.
    """
    template = create_template(diameter, pixel_size)
    template -= template.mean()
    return signal.fftconvolve(errors, template[None] / np.vdot(template, template), "same", (1, 2))


def find_soft_tissue(truth: np.ndarray, pixel_size: float) -> np.ndarray:
    """Return the `(H, W)` mask of centers at which any lesion lies within -150 to 250 HU."""
    is_soft_tissue = np.abs(ndimage.gaussian_filter(truth, 1) - 50) < 200
    edge_distance = ndimage.distance_transform_edt(np.pad(is_soft_tissue, 1))[1:-1, 1:-1]
    return edge_distance > MAX_DIAMETER_MM / pixel_size + 2


def place_lesions(
    lesions: list[Lesion], mask: np.ndarray, pixel_size: float, rng: np.random.Generator
) -> list[Lesion]:
    """Assign random positions to lesions, at least 20 mm apart.

    Args:
        lesions: The diameters and contrasts. Their positions are ignored.
        mask: The `(H, W)` allowed centers.
        pixel_size: In mm.
        rng: Draws the order and the positions.

    Returns:
        As many of `lesions` as fit in `mask`, with their new positions.
    """
    margin = len(create_template(MAX_DIAMETER_MM, pixel_size)) // 2
    is_free = mask & np.pad(np.ones(np.subtract(mask.shape, 2 * margin), bool), margin)
    result = []
    for index in rng.permutation(len(lesions)):
        if is_free.any():
            row, column = rng.choice(np.argwhere(is_free)).tolist()
            result.append(lesions[index]._replace(row=row, column=column))
            is_free &= compute_distances(mask.shape, (row, column)) > MIN_SEPARATION_MM / pixel_size
    return result
