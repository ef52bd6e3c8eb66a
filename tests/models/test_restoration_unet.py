"""Properties of the restoration U-Net that hold for any weights."""

import keras
import numpy as np
import pytest

from wavecnn import InputError, models
from wavecnn.models.keras_predictor import KerasPredictor
from wavecnn.runtime.tiling import predict_windows

IMAGE = np.random.default_rng(0).normal(3, 1, (1, 37, 50, 1)).astype("f")


@pytest.fixture(scope="module")
def denoiser(randomize_weights):
    keras.utils.set_random_seed(0)
    return randomize_weights(models.denoise((4, 4), (2, 1)), 0.1)


@pytest.fixture(scope="module")
def ct_model(randomize_weights):
    keras.utils.set_random_seed(0)
    return randomize_weights(models.sparse_view((4, 4, 4), (2, 2, 1)), 0.1)


@pytest.fixture(params=["denoiser", "ct_model"])
def model(request):
    return request.getfixturevalue(request.param)


def run_volume_model(model, slices, noise_level=0):
    return model.infer_volume(slices, np.full((1, 1, 1, 1), noise_level, "f"))


@pytest.mark.parametrize("scale", [1e-4, 7, 1e5])
def test_denoiser_is_scale_equivariant(denoiser, scale):
    expected = denoiser.infer(IMAGE)
    assert np.abs(expected - IMAGE).mean() > 0.05
    np.testing.assert_allclose(denoiser.infer(scale * IMAGE) / scale, expected, atol=1e-3)


def test_ct_model_is_scale_equivariant_about_air(ct_model):
    weak, strong = (ct_model.infer(scale * IMAGE - 1000) + 1000 for scale in (100, 700))
    np.testing.assert_allclose(strong / 7, weak, atol=0.05)


def test_noise_level_is_in_image_units(denoiser):
    slices = np.random.default_rng(1).normal(3, 1, (1, 16, 16, 5)).astype("f")
    expected = run_volume_model(denoiser, slices, 0.5)
    np.testing.assert_allclose(run_volume_model(denoiser, 10 * slices, 5) / 10, expected, atol=1e-3)
    assert np.abs(run_volume_model(denoiser, slices) - expected).mean() > 1e-3


def test_declared_radius_bounds_receptive_field(model):
    radius, divisor = model.card.radius, model.card.divisor
    image = np.random.default_rng(0).normal(300, 100, (1, 16, 2 * radius + 48, 1)).astype("f")
    expected, distances = model.infer(image), []
    for column in range(radius + 16, radius + 16 + divisor):
        perturbed = image.copy()
        perturbed[0, 8, column] += 1e5
        changed_columns = np.nonzero(model.infer(perturbed) != expected)[2]
        distances.append(np.abs(changed_columns - column).max())
    assert 0.5 * radius < max(distances) <= radius


def test_tiling_changes_no_value(model):
    images = np.random.default_rng(0).normal(300, 100, (1, 21, 331)).astype("f")
    predictor = KerasPredictor(model)
    expected = predict_windows(predictor, images)
    np.testing.assert_allclose(
        predict_windows(predictor, images, tile_size=64), expected, atol=0.01
    )


def test_zero_background_stays_zero(denoiser):
    image = IMAGE.copy()
    image[:, :, :20] = image[:, 30, 40] = 0
    result = denoiser.infer(image)
    assert not result[:, :, :20].any()
    assert result[:, :, 20:].all()  # an isolated zero is noise


@pytest.mark.parametrize("size", [(1, 1), (3, 17), (37, 50)])
def test_odd_sizes_equal_cropped_symmetric_padding(model, size):
    image = 100 * IMAGE[:, : size[0], : size[1]]
    widths = [(0, 0), *((0, -side % model.card.divisor) for side in size), (0, 0)]
    expected = model.infer(np.pad(image, widths, "symmetric"))[:, : size[0], : size[1]]
    np.testing.assert_allclose(model.infer(image), expected, atol=0.01)


def test_five_copies_equal_single_image(model):
    slices = np.repeat(IMAGE, 5, -1)
    expected = model.infer(IMAGE)
    np.testing.assert_allclose(run_volume_model(model, slices), expected, atol=0.01)
    slices[..., 0] *= 5
    assert np.abs(run_volume_model(model, slices) - expected).mean() > 0.05


@pytest.mark.parametrize(
    ("builder", "min_gmac", "max_gmac"),
    [(models.denoise, 14, 17), (models.low_dose_ct, 14, 17), (models.sparse_view, 20, 30)],
)
def test_default_model_is_within_gmac_budget(builder, min_gmac, max_gmac, monkeypatch):
    convolve, mac_counts = keras.layers.Conv2D.convolution_op, []

    def convolve_and_count(layer, inputs, kernel):
        outputs = convolve(layer, inputs, kernel)
        mac_counts.append(np.prod([*outputs.shape[1:3], *kernel.shape]))
        return outputs

    model, image = builder(), IMAGE[:, :32, :32]
    monkeypatch.setattr(keras.layers.Conv2D, "convolution_op", convolve_and_count)
    model(image)
    assert min_gmac < sum(mac_counts) * (512 / 32) ** 2 / 1e9 < max_gmac


def test_untrained_ct_model_is_identity():
    np.testing.assert_array_equal(models.sparse_view((2,), (1,))(IMAGE), IMAGE)


def test_mismatched_widths_and_depths_are_rejected():
    with pytest.raises(InputError, match=r"Received: widths=\(4, 4\), depths=\(1,\)"):
        models.denoise((4, 4), (1,))
