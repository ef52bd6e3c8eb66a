"""The denoising papers' models, their baselines, and the classical denoisers."""

import keras
import numpy as np
import pytest
import pywt
from skimage import data

import wavecnn
from wavecnn import InputError, models
from wavecnn.datasets import add_noise, from_arrays
from wavecnn.models.conv_blocks import convert_bias_to_batch_norm
from wavecnn.models.keras_predictor import KerasPredictor
from wavecnn.models.papers.fuzzy_rnn import trapezoid
from wavecnn.runtime.tiling import predict_windows
from wavecnn.training import Stage

CAMERA = data.camera()[96:256, 180:351].astype("f") / 255
NOISY = add_noise(CAMERA, "gaussian", 0.08, 0)
SMALL_BUILDERS = {
    "wt-dncnn": lambda: models.wt_dncnn(4, 3),
    "swt-cnn": lambda: models.swt_cnn(4, 1),
    "fuzzy-rnn": lambda: models.fuzzy_rnn(6, 3, 1),
    "neural-dwt": lambda: models.neural_dwt(4),
}


def compute_psnr(result, truth=CAMERA):
    return -10 * np.log10(np.square(result - truth).mean())


def get_layers(model, class_name):
    return [layer for layer in (model.local or model).layers if type(layer).__name__ == class_name]


@pytest.fixture(scope="module")
def create_pairs(tmp_path_factory):
    def write_pairs(kind, level):
        clean = (
            data.camera()[::2, ::2].reshape(4, 64, 4, 64).swapaxes(1, 2).reshape(16, 64, 64) / 255
        )
        noisy = np.array([add_noise(x, kind, level, n) for n, x in enumerate(clean)])
        return from_arrays(noisy, clean, tmp_path_factory.mktemp("p") / "p.h5", units="hu")

    return write_pairs


def test_defaults_are_published_networks():
    dncnn, swt, rnn, dwt = (getattr(models, name.replace("-", "_"))() for name in SMALL_BUILDERS)
    assert [layer.filters for layer in get_layers(dncnn, "Conv2D")] == [64] * 16 + [1]
    assert len(get_layers(dncnn, "BatchNormalization")) == 15
    assert [layer.filters for layer in get_layers(swt, "Conv2D")] == [128] * 15 + [9]
    assert len(get_layers(swt, "BatchNormalization")) == 14
    assert len(get_layers(swt, "Add")) == 4 + 1  # the residual blocks, and the output
    assert get_layers(rnn, "Dense")[0].activation is trapezoid
    assert [layer.kernel_size[0] for layer in get_layers(dwt, "Conv2D")][:5] == [3, 3, 3, 1, 1]
    assert dwt.local.get_layer("enhancer_0").filters == 10


def test_untrained_wt_dncnn_equals_pywavelets_thresholding():
    model = models.wt_dncnn(4, 3, threshold=0.05)
    image, statistics = NOISY[None, :, :160, None], np.float32([[[[0, 1, 0]]]])
    low, *levels = pywt.wavedec2(image[0, ..., 0], "db4", "periodization", 2)
    thresholded = [tuple(pywt.threshold(band, 0.05) for band in level) for level in levels]
    expected, interior = (
        pywt.waverec2([low, *thresholded], "db4", "periodization"),
        np.s_[24:-24, 24:-24],
    )
    result = np.asarray(model.local([image, statistics]))[0, ..., 0]
    np.testing.assert_allclose(result[interior], expected[interior], atol=1e-5)


def test_fuzzy_rnn_matches_published_equations(randomize_weights):
    model = randomize_weights(models.fuzzy_rnn(3, 3, 2), 0.3)
    kernel, bias, feedback, output_kernel, output_bias = model.get_weights()
    x, states, expected = np.pad(NOISY[:1, :9], 1, "symmetric"), [0, 0], []

    def activate(s):
        return np.interp(s, [0, 1, 2, 3], [0, 1, 1, 0])

    for k in range(9):
        feedback_sum = sum(w * s for w, s in zip(feedback.clip(-0.4, 0.4), states, strict=True))
        states = [
            activate(np.tensordot(x[:, k : k + 3], kernel[:, :, 0]) + bias + feedback_sum),
            states[0],
        ]
        expected.append(activate(states[0] @ output_kernel + output_bias)[0])
    result = model.local([NOISY[None, :1, :9, None], np.float32([[[[0, 1, 0]]]])])
    np.testing.assert_allclose(np.ravel(result), expected, atol=1e-5)


@pytest.mark.parametrize("name", SMALL_BUILDERS)
def test_model_fits_reloads_and_tiles(name, randomize_weights, tmp_path):
    model, x = randomize_weights(SMALL_BUILDERS[name]()), NOISY[None, :32, :32, None]
    model.compile(keras.optimizers.Adam(1e-3), "mse", run_eagerly=True)
    losses = model.fit(x, x / 2, epochs=3, verbose=0).history["loss"]
    assert losses[-1] < losses[0]
    model.save(tmp_path / "m.keras")
    loaded_model = wavecnn.load_model(tmp_path / "m.keras")
    if loaded_model.local:
        loaded_model.local.run_eagerly = True  # tracing would take longer than the whole test
    wide = np.tile(NOISY[:40], 3)[None]
    expected, tiled = (
        np.asarray(model(wide[..., None]))[..., 0],
        predict_windows(KerasPredictor(loaded_model), wide, tile_size=128),
    )
    tolerance = 2e-3 if name == "neural-dwt" else 1e-5  # shearlets have infinite support
    np.testing.assert_allclose(tiled, expected, atol=tolerance * np.ptp(expected))


def test_bias_to_batch_norm_conversion_preserves_output(randomize_weights):
    bias_model, model = (
        randomize_weights(models.wt_dncnn(4, 4, use_batch_norm=False)),
        models.wt_dncnn(4, 4),
    )
    x = NOISY[None, :64, :64, None]
    convert_bias_to_batch_norm(model, bias_model, x)
    for training in (False, True):
        np.testing.assert_allclose(model(x, training=training), bias_model(x), atol=1e-4)


def test_minimum_norm_rule_trains_only_fuzzy_rnn(create_pairs, tmp_path):
    stage = Stage(epochs=1, steps=20, patch=32, batch=2, optimizer="minimum-norm", learning_rate=1)
    keras.utils.set_random_seed(0)
    noisy = add_noise(CAMERA, "impulse", 0.2, 0)
    options = {"recipe": [stage], "overwrite": True}
    model = wavecnn.train(
        create_pairs("impulse", 0.2), models.fuzzy_rnn(8), tmp_path / "m.keras", **options
    )
    assert compute_psnr(wavecnn.restore(noisy, model)) > compute_psnr(noisy) + 4
    with pytest.raises(InputError, match="one of adam, soap, sgd for dncnn"):
        wavecnn.train(
            create_pairs("impulse", 0.2), models.dncnn(2, 2), tmp_path / "m.keras", **options
        )


def test_stage_trains_only_selected_layers(create_pairs, tmp_path):
    keras.utils.set_random_seed(0)
    model = models.neural_dwt(4)
    initial_weights = {weight.path: weight.numpy() for weight in model.weights}
    settings = {"epochs": 1, "steps": 30, "patch": 16, "batch": 4, "learning_rate": 1e-2}
    stage = Stage(layers="classifier", targets="edges", loss="crossentropy", **settings)
    wavecnn.train(create_pairs("gaussian", 0.05), model, tmp_path / "m.keras", recipe=[stage])
    changed_paths = {
        w.path for w in model.weights if not np.array_equal(w.numpy(), initial_weights[w.path])
    }
    assert changed_paths == {path for path in initial_weights if "classifier" in path}


def test_coefficient_target_equals_pywavelets_details():
    target = (
        models.swt_cnn(2, 0)
        .get_layer("coefficients")
        .compute_target(CAMERA[None, :, :160, None], 1)
    )
    _, *levels = pywt.swt2(CAMERA[:, :160], "haar", 3, trim_approx=True)
    expected = np.stack([band for level in levels for band in level], -1)
    np.testing.assert_allclose(target[0, 8:-8, 8:-8], expected[8:-8, 8:-8], atol=1e-5)


@pytest.mark.parametrize(
    ("name", "gain"),
    [("median", 1), ("nlm", 5), ("wavelet", 3), ("dual-tree", 5), ("dictionary", 5)],
)
def test_classical_denoiser_runs_by_name_in_any_units(name, gain, cli, tmp_path):
    np.save(tmp_path / "in.npy", 500 * NOISY - 30)
    cli("restore", "in.npy", "-o", "out.npy", "--model", name)
    assert compute_psnr((np.load("out.npy") + 30) / 500) > compute_psnr(NOISY) + gain
    np.testing.assert_allclose(wavecnn.restore(np.full((1, 3), 7.0), name), 7, atol=1e-4)


@pytest.mark.parametrize("name", ["plain-cnn", "cdae", "sigmoid-rnn", "lstm"])
def test_learned_baseline_trains_by_name(name, create_pairs, tmp_path, caplog):
    with pytest.raises(InputError, match="ships no weights"):
        wavecnn.load_model(name)
    recipe = [Stage(epochs=1, steps=8, patch=16, batch=2, learning_rate=1e-4)]
    pairs = create_pairs("gaussian", 0.1)
    with caplog.at_level("INFO", "wavecnn"):
        model = wavecnn.train(pairs, name, tmp_path / "m.keras", recipe=recipe)
    start_record, epoch_record = (r for r in caplog.records if "validation RMSE" in r.msg)
    assert epoch_record.args[3] < start_record.args[1]
    assert model.card.name == name
