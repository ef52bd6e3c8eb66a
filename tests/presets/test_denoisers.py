"""Properties of the shipped `denoise` and `low-dose-ct` weights."""

import numpy as np
import pytest
from skimage import data, transform

import wavecnn
from wavecnn.datasets import add_noise

pytestmark = pytest.mark.slow
CAMERA = data.camera()[64:256, 160:352].astype("f") / 255
NOISY_CAMERA = add_noise(CAMERA, "gaussian", 0.05, 0)
RADIUS = np.hypot(*(np.mgrid[:192, :192] - 95.5))
WATER_HU = np.where(RADIUS < 90, 0, -1000).astype("f")


def compute_psnr(result, truth=CAMERA):
    return -10 * np.log10(np.square(np.clip(result, 0, 1) - truth).mean() + 1e-12)


def denoise_image(image):
    return wavecnn.restore(image, "denoise")


@pytest.fixture(scope="module")
def ct_noise():
    """FBP noise with a standard deviation of 1."""
    sinogram = np.random.default_rng(0).normal(size=(272, 240))
    noise = transform.iradon(sinogram, output_size=192, filter_name="shepp-logan", circle=False)
    return np.float32(noise / noise.std())


@pytest.mark.parametrize(
    ("kind", "level", "correlation", "min_gain_db"),
    [
        ("gaussian", 0.01, 0, 0.5),
        ("gaussian", 0.1, 0, 8),
        ("gaussian", 0.08, 1, 3),
        ("rician", 0.1, 0, 7),
        ("poisson", 0.1, 0, 7),
        ("speckle", 0.3, 0, 9),
        ("impulse", 0.001, 0, 3),
        ("impulse", 0.3, 0, 20),
    ],
)
def test_denoise_improves_every_noise_kind(kind, level, correlation, min_gain_db):
    noisy = add_noise(CAMERA, kind, level, 0, correlation)
    assert compute_psnr(denoise_image(noisy)) > compute_psnr(noisy) + min_gain_db


def test_denoise_is_independent_of_scale_offset_and_batch():
    result = denoise_image(NOISY_CAMERA)
    for scale in (1e-3, 7, 1e4):
        np.testing.assert_allclose(denoise_image(scale * NOISY_CAMERA) / scale, result, atol=1e-4)
    assert compute_psnr(denoise_image(NOISY_CAMERA - 300) + 300) > compute_psnr(result) - 0.05
    batch = np.array([NOISY_CAMERA, 99 * CAMERA])
    np.testing.assert_allclose(denoise_image(batch)[0], result, atol=1e-5)


@pytest.mark.parametrize("value", [3, 1e6, -1e6])
def test_hot_pixel_does_not_affect_the_other_pixels(value):
    image = NOISY_CAMERA.copy()
    image[50, 50] = value
    result, expected = denoise_image(image), denoise_image(NOISY_CAMERA)
    result[50, 50] = expected[50, 50]
    assert compute_psnr(result) > compute_psnr(expected) - 0.1


def test_denoise_keeps_a_small_bright_object():
    image = NOISY_CAMERA.copy()
    image[50:53, 50:53] = 20
    np.testing.assert_allclose(denoise_image(image)[50:53, 50:53], 20, rtol=0.05)


def test_denoise_preserves_noise_free_images():
    for image in (data.shepp_logan_phantom(), data.horse() * 1.0, data.checkerboard() / 255):
        assert compute_psnr(denoise_image(image), image) > 45
    for image in (np.zeros((9, 20)), np.full((1, 1), -5.0)):
        np.testing.assert_allclose(denoise_image(image), image, atol=1e-4)


@pytest.mark.parametrize("kind", ["rician", "impulse"])
def test_self_supervised_training_refuses_biased_noise(kind, run_failing_command):
    np.save("noisy.npy", add_noise(data.shepp_logan_phantom(), kind, 0.15, 0))
    arguments = ("--self-supervised", "--model", "denoise", "--minutes", 0.1, "-o", "m.keras")
    assert "shifts the local mean" in run_failing_command("train", "noisy.npy", *arguments)


@pytest.mark.parametrize("noise_hu", [10, 20, 50, 100])
def test_low_dose_ct_leaves_the_same_fraction_of_any_noise_and_keeps_the_mean(ct_noise, noise_hu):
    image, region = WATER_HU + noise_hu * ct_noise, RADIUS < 70
    result = wavecnn.restore(image, "low-dose-ct")
    assert 0.15 < result[region].std() / image[region].std() < 0.4
    assert abs(result[region].mean() - image[region].mean()) < 3


def test_noise_level_controls_how_much_low_dose_ct_removes(ct_noise):
    image = WATER_HU + 30 * ct_noise
    low, blind, full = (
        wavecnn.restore(image, "low-dose-ct", noise_level=level)[RADIUS < 70].std()
        for level in (15, None, 30)
    )
    assert low > 1.5 * blind
    assert full < 0.8 * blind
