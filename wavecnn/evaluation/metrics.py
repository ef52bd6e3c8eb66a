"""Full-reference image quality metrics."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from wavecnn.core.errors import require
from wavecnn.core.units import HU_RANGE

SSIM_WINDOW_SIZE = 7
MIN_RELATIVE_RMSE = 1e-10
"""Limits the PSNR of identical images to 200 dB."""


class Score(NamedTuple):
    """The quality of one slice.

    Attributes:
        psnr: The peak signal-to-noise ratio, in dB.
        ssim: The mean structural similarity, at most 1.
        rmse: The root-mean-square error, in the images' units.
    """

    psnr: float
    ssim: float
    rmse: float


def score(
    result: np.ndarray,
    truth: np.ndarray,
    padding: np.ndarray | None = None,
    window: tuple[float, float] = HU_RANGE,
) -> Score:
    """Compute the PSNR, SSIM and RMSE of one slice.

    Args:
        result: The `(H, W)` image to score.
        truth: The `(H, W)` ground truth, in the same units.
        padding: An `(H, W)` mask of the pixels to exclude. It is ignored if it covers the image.
        window: The `(low, high)` range to which both images are clipped. Its width is the data
            range of PSNR and SSIM. By default -1000 to 1000 HU.

    Returns:
        The PSNR in dB, the SSIM, and the RMSE in the images' units.

    Raises:
        InputError: The shapes differ, a side is shorter than 7 pixels, or `window` is empty.

    Examples:
        >>> import numpy as np
        >>> truth = np.zeros((16, 16))
        >>> quality = score(truth + 20, truth)
        >>> round(quality.psnr, 2), round(quality.rmse, 2)
        (40.0, 20.0)
    """
    from skimage.metrics import structural_similarity

    require(
        result.shape == truth.shape and min(truth.shape) >= SSIM_WINDOW_SIZE,
        f"a result and its ground truth must have the same shape, at least {SSIM_WINDOW_SIZE} "
        f"pixels a side. Received: shapes {result.shape} and {truth.shape}",
    )
    low, high = validate_window(window)
    result, truth = (
        (np.clip(image.astype(float), low, high) - low) / (high - low) for image in (result, truth)
    )
    mask = np.ones(truth.shape, bool) if padding is None or padding.all() else ~padding
    result = np.where(mask, result, truth)
    rmse = max(np.sqrt(np.square(result - truth)[mask].mean()), MIN_RELATIVE_RMSE)
    _, ssim_map = structural_similarity(
        result, truth, win_size=SSIM_WINDOW_SIZE, data_range=1, full=True
    )
    interior = (slice(SSIM_WINDOW_SIZE // 2, -(SSIM_WINDOW_SIZE // 2)),) * 2
    ssim = ssim_map[interior][mask[interior]].mean()
    return Score(float(-20 * np.log10(rmse)), float(ssim), float(rmse * (high - low)))


def validate_window(window: tuple[float, float]) -> tuple[float, float]:
    """Return `window` as two floats.

    Raises:
        InputError: `window` is not finite, or its first value is not below its second.
    """
    low, high = map(float, window)
    require(
        0 < high - low < math.inf,
        f"`window` must be finite and satisfy low < high. Received: window=({low:g}, {high:g})",
    )
    return low, high


def compute_ci_half_width(values: Sequence[float], patients: Sequence[str]) -> float | None:
    """Compute the half-width of the 95% confidence interval of a mean over slices.

    The slices of one patient are correlated, so the standard error is clustered by patient, and
    Student's t has one degree of freedom fewer than there are patients.

    Args:
        values: One value for each slice.
        patients: The patient of each slice.

    Returns:
        The half-width in the units of `values`, or None for a single patient.
    """
    from scipy.special import stdtrit

    unique_patients, patient_indices = np.unique(patients, return_inverse=True)
    if (patient_count := len(unique_patients)) < 2:
        return None
    residual_sums = np.bincount(patient_indices, np.subtract(values, np.mean(values)))
    correction = patient_count / (patient_count - 1)
    standard_error = math.sqrt(correction * np.square(residual_sums).sum()) / len(values)
    return float(stdtrit(patient_count - 1, 0.975) * standard_error)
