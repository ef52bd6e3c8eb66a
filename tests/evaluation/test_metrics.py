import numpy as np
import pytest
from scipy import stats
from skimage import metrics

from wavecnn import InputError
from wavecnn.evaluation.metrics import compute_ci_half_width, score


def test_scores_match_scikit_image(phantoms):
    (truth,) = phantoms(1, 64)
    noisy = truth + np.random.default_rng(0).normal(0, 40, truth.shape)
    images = [np.clip(image, -1000, 1000).astype(float) + 1000 for image in (truth, noisy)]
    expected = (
        metrics.peak_signal_noise_ratio(*images, data_range=2000),
        metrics.structural_similarity(*images, data_range=2000),
        metrics.mean_squared_error(*images) ** 0.5,
    )
    assert score(noisy, truth) == pytest.approx(expected)


def test_score_excludes_padding():
    truth, padding = np.zeros((20, 20)), np.tri(20, dtype=bool)
    assert score(np.where(padding, 900, 10), truth, padding).rmse == pytest.approx(10)


def test_score_rejects_invalid_arguments():
    with pytest.raises(InputError, match=r"shapes \(8, 8\) and \(8, 9\)"):
        score(np.zeros((8, 8)), np.zeros((8, 9)))
    with pytest.raises(InputError, match=r"low < high. Received: window=\(5, 1\)"):
        score(np.zeros((8, 8)), np.zeros((8, 8)), window=(5, 1))


def test_confidence_interval_matches_t_test_over_patient_means():
    patient_means = [30.0, 33, 31, 38]
    low, high = stats.ttest_1samp(patient_means, 0).confidence_interval()
    values = [mean + offset for mean in patient_means for offset in (-1, 0, 1)]
    patients = np.repeat(list("abcd"), 3)
    assert compute_ci_half_width(values, patients) == pytest.approx((high - low) / 2)
    assert compute_ci_half_width(values, ["a"] * 12) is None
