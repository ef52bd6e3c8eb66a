"""The `image_data_format` and `floatx` of keras.json change no result."""

import contextlib

import keras
import numpy as np
import pytest

import wavecnn
from wavecnn import models, presets
from wavecnn.training import Stage

IMAGE = np.random.default_rng(0).normal(0, 500, (1, 20, 18, 1)).astype(np.float32)
GEOMETRY = wavecnn.recon.ParallelGeometry(size=16, angles=12)
SINOGRAM = np.random.default_rng(0).random(GEOMETRY.sinogram_shape, np.float32)
SMALL_UNET = {"widths": (2, 2), "depths": (1, 1)}
BUILDER_ARGUMENTS = {
    "cdae": {"width": 2},
    "denoise": SMALL_UNET,
    "fuzzy_rnn": {"units": 2},
    "image_cnn": {"width": 2, "residual_block_count": 0},
    "lstm_denoiser": {"units": 2},
    "neural_dwt": {"width": 2},
    "sparse_view": SMALL_UNET,
    "sparse_view_dc": {"stages": 2, "steps": 1, "widths": (2,), "depths": (1,)},
    "swt_cnn": {"width": 2, "residual_block_count": 1},
    "wavelet_residual_cnn": {"width": 2, "depth": 2},
    "wt_dncnn": {"width": 2, "depth": 3},
}


@contextlib.contextmanager
def use_keras_config(floatx):
    keras.config.set_image_data_format("channels_first")
    keras.config.set_floatx(floatx)
    keras.config.set_dtype_policy(floatx)
    try:
        yield
        assert keras.config.image_data_format() == "channels_first"
        assert keras.config.floatx() == keras.config.dtype_policy().name == floatx
    finally:
        keras.config.set_image_data_format("channels_last")
        keras.config.set_floatx("float32")
        keras.config.set_dtype_policy("float32")


def assert_independent_of_config(compute, floatx="float16"):
    expected = np.asarray(compute())
    with use_keras_config(floatx):
        actual = np.asarray(compute())
    np.testing.assert_allclose(actual, expected, atol=1e-5 * np.abs(expected).max())


@pytest.mark.parametrize("name", BUILDER_ARGUMENTS)
def test_built_model_ignores_config(name, randomize_weights):
    def run_model():
        keras.utils.set_random_seed(0)
        model = randomize_weights(getattr(models, name)(**BUILDER_ARGUMENTS[name]), 0.05)
        if model.card.takes == "image":
            return model(IMAGE)
        return model.for_geometry(GEOMETRY, jit=False)(SINOGRAM[None, ..., None])

    assert_independent_of_config(run_model)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", [n for n in presets.names() if not presets.is_baseline(n)] + ["sirt"]
)
def test_stored_preset_ignores_config(name):
    def run_model():
        model = wavecnn.load_model(name)
        if model.card.takes == "image":
            return model(IMAGE)
        return wavecnn.reconstruct(SINOGRAM, GEOMETRY, model)

    assert_independent_of_config(run_model)


@pytest.mark.parametrize("floatx", ["float16", "float64"])
@pytest.mark.parametrize(
    ("forward", "inverse"),
    [("DWT2D", "IDWT2D"), ("DualTreeDWT2D", "DualTreeIDWT2D"), ("NSST2D", "INSST2D")],
)
def test_layer_ignores_config(forward, inverse, floatx):
    classes = getattr(wavecnn.layers, forward), getattr(wavecnn.layers, inverse)
    assert_independent_of_config(lambda: classes[1]()(classes[0]()(IMAGE)), floatx)


def test_training_ignores_config(pair_file, tmp_path):
    def train_model():
        model = models.wavelet_residual_cnn(width=4, depth=2)
        model.set_weights([np.full(weight.shape, 0.3) for weight in model.weights])
        recipe = [Stage(epochs=1, steps=2, patch=16, batch=2)]
        wavecnn.train(pair_file, model, tmp_path / "m.keras", recipe=recipe, overwrite=True)
        model.compile("adam", "mse")
        patches = wavecnn.datasets.open_pairs(pair_file).patches(16, 2, steps=2)
        return model.fit(patches, shuffle=False, verbose=0).history["loss"]

    assert_independent_of_config(train_model)
