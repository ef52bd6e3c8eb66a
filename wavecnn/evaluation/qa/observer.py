"""A channelized Hotelling observer for a known signal at a known location."""

import numpy as np
from scipy.special import eval_laguerre

from wavecnn.evaluation.qa.regions import compute_distances

CHANNEL_COUNT = 6
BOOTSTRAP_COUNT = 1000


def create_channels(roi_size: int, diameter: float) -> np.ndarray:
    """Return `(roi_size, roi_size, 6)` Laguerre-Gauss channels for a lesion `diameter` pixels wide.

    For round lesions in Gaussian noise they approach the ideal observer.
    """
    radius = compute_distances((roi_size, roi_size), (roi_size // 2,) * 2)
    x = 2 * np.pi * np.square(radius / (1.25 * diameter))
    channels = [np.exp(-x / 2) * eval_laguerre(order, x) for order in range(CHANNEL_COUNT)]
    return np.stack(channels, -1)


def compute_detectability(present: np.ndarray, absent: np.ndarray, diameter: float) -> np.ndarray:
    """Compute the detectability index d', and its bootstrap replicates over scans.

    Args:
        present: `(scans, sites, size, size)` regions with a lesion at their center.
        absent: The same regions without the lesion.
        diameter: Of the lesion, in pixels.

    Returns:
        d' for all scans, followed by 1,000 replicates. Every call resamples the same scans, so the
        replicates of two methods can be divided elementwise.
    """
    scan_count, site_count, roi_size, _ = present.shape
    sample_count = scan_count * site_count
    channels = create_channels(roi_size, diameter)
    responses = np.tensordot(np.array([present, absent], float), channels, 2)
    responses -= responses[1].mean((0, 1))
    resample_counts = np.random.default_rng(0).multinomial(
        scan_count, np.full(scan_count, 1 / scan_count), BOOTSTRAP_COUNT
    )
    weights = np.vstack([np.ones(scan_count), resample_counts]) / sample_count
    # Axes: b replicate, k present or absent, s scan, i site, c and d channel.
    means = np.einsum("bs,ksc->bkc", weights, responses.sum(2))
    scan_moments = np.einsum("ksic,ksid->scd", responses, responses)
    second_moments = np.einsum("bs,scd->bcd", weights, scan_moments)
    covariance = (second_moments - np.einsum("bkc,bkd->bcd", means, means)) / 2
    signal = means[:, 0] - means[:, 1]
    precision = np.linalg.pinv(covariance, 1e-10, hermitian=True)
    # The inverse of a sample covariance overestimates the precision by a known factor.
    bias_correction = 1 - (CHANNEL_COUNT + 2) / sample_count
    return np.sqrt(bias_correction * np.einsum("bc,bcd,bd->b", signal, precision, signal).clip(0))


def summarize_bootstrap(values: np.ndarray) -> dict[str, float]:
    """Return the `value` and 95% interval (`low`, `high`) of an estimate and its replicates."""
    estimate, replicates = values[0], values[1:]
    # Duplicated scans bias a replicate's d' upward, so the interval is centered on the estimate.
    low, high = (estimate + np.percentile(replicates - replicates.mean(), [2.5, 97.5])).tolist()
    return {"value": float(estimate), "low": low, "high": high}
