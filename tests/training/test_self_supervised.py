import itertools

import keras
import numpy as np
import pytest
from scipy.ndimage import gaussian_filter, median_filter
from skimage import data

import wavecnn
from wavecnn.datasets import add_noise
from wavecnn.datasets.in_memory import TrainingImage, create_in_memory_pairs
from wavecnn.training import Stage
from wavecnn.training.noise_model import estimate_noise_variance, replace_outliers
from wavecnn.training.recorruption import Recorruption, estimate_gain_lower_bound
from wavecnn.training.self_supervised import check_unbiased, estimate_noise_correlation

CLEAN = np.array([data.camera()[:128, 128 * n : 128 * n + 128] for n in range(4)], "f") / 255
COMMAND = ["train", "noisy.npy", "--self-supervised", "-o", "m.keras", "--model"]


def add_gaussian_noise(images, deviation):
    noise = np.random.default_rng(0).normal(0, deviation, images.shape)
    return (images + noise).astype(np.float32)


def create_pairs(images):
    training_images = [
        TrainingImage(np.array([image, replace_outliers(image)]), "patient") for image in images
    ]
    return list(create_in_memory_pairs(training_images, {}))


def create_blur(width):
    return lambda stack: gaussian_filter(stack, (0, width, width))


def test_recorrupted_loss_difference_matches_true_error():
    pairs = create_pairs(add_gaussian_noise(CLEAN, 0.1))
    inputs, targets = np.stack(Recorruption()(pairs * 8, (0, 1), np.random.default_rng(1)), 1)
    results = [create_blur(width)(inputs) for width in (0.5, 1)]
    true_gain, estimated_gain = (
        np.square(results[0] - reference).mean() - np.square(results[1] - reference).mean()
        for reference in (np.tile(CLEAN, (8, 1, 1)), targets)
    )
    assert estimated_gain == pytest.approx(true_gain, rel=0.15)


@pytest.mark.parametrize(
    ("deviation", "correlation_width"), [(0.005, 0), (0.04, 0), (0.15, 0), (0.04, 0.4), (0.04, 1)]
)
def test_gain_bound_rejects_worse_models(deviation, correlation_width):
    noisy = np.array(
        [add_noise(x, "gaussian", deviation, n, correlation_width) for n, x in enumerate(CLEAN)]
    )
    pairs, rng = create_pairs(noisy), np.random.default_rng(1)
    models = [create_blur(width) for width in (0, 0.4, 0.7, 1.2, 2.5)]
    true_gains = [
        np.square(before(noisy) - CLEAN).mean() - np.square(after(noisy) - CLEAN).mean()
        for before, after in itertools.permutations(models, 2)
        if estimate_gain_lower_bound(before, after, pairs, rng) > 0
    ]
    assert all(gain > 0 for gain in true_gains)
    assert true_gains or correlation_width == 1 or deviation < 0.01


def test_variance_estimate_follows_poisson_noise():
    clean = np.tile(np.linspace(10, 100, 256), (256, 1))
    variance = estimate_noise_variance(np.random.default_rng(0).poisson(clean).astype("f"))
    np.testing.assert_allclose(variance.estimate.mean(0)[32:-32], clean[0, 32:-32], rtol=0.15)
    assert np.mean((variance.lower < clean) & (clean < variance.upper)) > 0.9


def test_outliers_are_replaced_only_in_heavy_tailed_noise():
    gaussian = add_gaussian_noise(CLEAN[1], 0.02)
    np.testing.assert_array_equal(replace_outliers(gaussian), gaussian)
    noise = 0.05 * np.random.default_rng(0).standard_t(2, gaussian.shape)
    assert (replace_outliers(CLEAN[1] + noise) - CLEAN[1]).std() < 0.6 * noise.std()


def test_insignificant_gain_restores_initial_weights(tmp_path, caplog):
    network = keras.Sequential([keras.Input((None, None, 1)), keras.layers.Conv2D(1, 1)])
    initial_weights = [np.full((1, 1, 1, 1), 1, "f"), np.zeros(1, "f")]
    network.set_weights(initial_weights)
    model = wavecnn.models.wrap(network, "any")
    np.save(tmp_path / "noisy.npy", add_gaussian_noise(CLEAN, 0.1))
    recipe = [Stage(epochs=1, steps=5, learning_rate=1e-4)]
    with caplog.at_level("INFO", "wavecnn"):
        wavecnn.train(
            tmp_path / "noisy.npy", model, tmp_path / "m.keras", recipe=recipe, self_supervised=True
        )
    assert " *" in caplog.text  # the epoch lowered the validation error
    assert "no significant gain" in caplog.text
    np.testing.assert_equal(wavecnn.load_model(tmp_path / "m.keras").get_weights(), initial_weights)


def test_training_on_noisy_images_reduces_error(cli, tmp_path):
    noisy = np.array([add_noise(x, "gaussian", 0.1, n) for n, x in enumerate(CLEAN)])
    np.save(tmp_path / "noisy.npy", noisy)
    wavecnn.models.dncnn(8, 3, use_batch_norm=False).save(tmp_path / "start.keras")
    (tmp_path / "r.toml").write_text("[[stage]]\nepochs=1\nsteps=80\npatch=24\nlearning_rate=1e-2")
    cli(*COMMAND, "start.keras", "--recipe", "r.toml")
    assert (wavecnn.restore(noisy, "m.keras") - CLEAN).std() < 0.06


def test_correlation_estimate_matches_blurred_noise():
    white, blurred = (
        [add_noise(x, "gaussian", 0.1, 0, width) for x in CLEAN] for width in (0, 0.45)
    )
    assert abs(estimate_noise_correlation(white)) < 0.05
    assert estimate_noise_correlation(blurred) == pytest.approx(0.17, abs=0.06)


def test_image_content_does_not_count_as_correlated_noise():
    assert (
        abs(estimate_noise_correlation([add_gaussian_noise(data.camera()[::2, ::2] / 255, 0.01)]))
        < 0.1
    )


def test_correlated_noise_is_rejected(run_failing_command):
    np.save("noisy.npy", [add_noise(x, "gaussian", 0.1, 0, 1) for x in CLEAN])
    assert "correlated" in run_failing_command(*COMMAND, "denoise")


def test_bias_check_rejects_impulses_and_accepts_gaussian_noise():
    def apply_median_filter(stack):
        return median_filter(stack, (1, 3, 3))

    check_unbiased(apply_median_filter, create_pairs(add_gaussian_noise(CLEAN, 0.1)))
    pairs = create_pairs([add_noise(np.full((64, 64), 0.1, "f"), "impulse", 0.2, 0)])
    with pytest.raises(wavecnn.InputError, match="shifts the local mean"):
        check_unbiased(apply_median_filter, pairs)


def test_model_that_shifts_local_mean_is_rejected(run_failing_command):
    np.save("noisy.npy", add_gaussian_noise(CLEAN, 0.1))
    wavecnn.models.wrap(keras.layers.MaxPool2D(3, 1, "same"), "any").save("start.keras")
    assert "shifts the local mean" in run_failing_command(*COMMAND, "start.keras")


@pytest.mark.parametrize("stage", [Stage(loss="mae"), Stage(degrade={"with": "noise"})])
def test_biased_stage_is_rejected(stage, tmp_path):
    path = tmp_path / "noisy.npy"
    np.save(path, add_gaussian_noise(CLEAN, 0.1))
    with pytest.raises(wavecnn.InputError, match="unbiased on noisy targets"):
        wavecnn.train(path, "denoise", tmp_path / "m.keras", recipe=[stage], self_supervised=True)
