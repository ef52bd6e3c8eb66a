import subprocess
import sys

import keras
import numpy as np
import pytest

import wavecnn
from wavecnn import InputError, models
from wavecnn.models.keras_predictor import KerasPredictor
from wavecnn.recon import ParallelGeometry, Projector
from wavecnn.recon.consistency import DataConsistency
from wavecnn.runtime.tiling import predict_windows

HU = np.random.default_rng(0).normal(0, 300, (1, 150, 171, 1)).astype("f")


def test_default_is_published_network():
    model = models.wavelet_residual_cnn()
    class_names = [type(layer).__name__ for layer in model.layers]
    assert (
        class_names[class_names.index("DWT2D") + 1 : class_names.index("IDWT2D")] == ["Conv2D"] * 8
    )
    convolutions = [layer for layer in model.layers if isinstance(layer, keras.layers.Conv2D)]
    assert [layer.activation.__name__ for layer in convolutions] == ["relu"] * 7 + ["linear"]
    assert [(*layer.kernel.shape[:2], layer.filters) for layer in convolutions][6:] == [
        (3, 3, 64),
        (3, 3, 4),
    ]


def test_untrained_model_is_identity_at_any_size():
    model = models.wavelet_residual_cnn(width=8)
    for x in (HU[:, :1, :1], HU[:, :9, :14]):
        np.testing.assert_array_equal(model(x), x)


def test_radius_bounds_receptive_field_and_tiling_is_exact(randomize_weights):
    model = randomize_weights(models.wavelet_residual_cnn(width=8), 0.2)
    expected, perturbed = model.predict_on_batch(HU), HU.copy()
    perturbed[0, 72, 87] += 1e4
    changed_pixels = np.argwhere(
        np.abs(model.predict_on_batch(perturbed) - expected)[0, ..., 0] > 0
    )
    assert 0.7 * model.card.radius < np.abs(changed_pixels - (72, 87)).max() <= model.card.radius
    tiled = predict_windows(KerasPredictor(model), HU, tile_size=88)
    np.testing.assert_allclose(tiled, expected[..., 0], atol=1e-5 * np.ptp(expected))


@pytest.mark.slow
def test_saved_model_loads_in_keras_with_card(tmp_path, randomize_weights):
    model = randomize_weights(models.sparse_view((4, 4), (1, 1)))
    model.card.trained_on["views"] = [9, 11]
    model.save(tmp_path / "m.keras")
    np.save(tmp_path / "x.npy", HU)
    script = (
        "import keras, numpy as np, wavecnn; m = keras.saving.load_model('m.keras');"
        "assert m.card.trained_on == {'views': [9, 11]}; np.save('y.npy', m(np.load('x.npy')))"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    np.testing.assert_allclose(np.load(tmp_path / "y.npy"), model(HU), atol=0.01)


def test_wrap_pads_to_divisor(tmp_path):
    layers = keras.layers
    network = keras.Sequential(
        [layers.Input((None, None, 1)), layers.MaxPool2D(), layers.UpSampling2D()]
    )
    models.wrap(network, units="hu", divisor=2).save(tmp_path / "m.keras")
    assert wavecnn.restore(np.eye(3), tmp_path / "m.keras").tolist() == [
        [1, 1, 0],
        [1, 1, 0],
        [0, 0, 1],
    ]


def test_model_file_with_lambda_is_rejected(tmp_path):
    network = keras.Sequential([keras.Input((None, None, 1)), keras.layers.Lambda(lambda x: x)])
    models.wrap(network, units="hu").save(tmp_path / "m.keras")
    with pytest.raises(InputError, match="cannot read"):
        wavecnn.load_model(tmp_path / "m.keras")


@pytest.mark.backends
def test_data_consistency_reduces_residual():
    geometry = ParallelGeometry(size=32, angles=12)
    projector, rng = Projector(geometry, "keras"), np.random.default_rng(0)
    sinogram, initial_image = (
        projector.project(rng.random((1, 32, 32))),
        rng.random((1, 32, 32), "f"),
    )
    residual_norms = [np.linalg.norm(projector.project(initial_image) - sinogram)]
    for steps in (1, 4):
        change = DataConsistency(geometry, steps)([initial_image[..., None], sinogram[..., None]])
        residual_norms.append(
            np.linalg.norm(projector.project(initial_image + np.asarray(change)[..., 0]) - sinogram)
        )
    assert residual_norms[0] > residual_norms[1] > residual_norms[2] < 0.2 * residual_norms[0]


def test_fit_for_geometry_trains_shared_weights(pair_file, tmp_path):
    pairs = wavecnn.datasets.open_pairs(pair_file).select(views=20)
    model = models.sparse_view_dc(2, 1, (4,), (1,))
    model.card.context_slices = 2
    bound_model = model.for_geometry(pairs.geometry)
    bound_model.compile(keras.optimizers.Adam(1e-3), "mse", run_eagerly=True)
    losses = bound_model.fit(pairs.sinograms(10), epochs=3, verbose=0).history["loss"]
    assert losses[-1] < losses[0]
    assert model.card.context_slices == 0
    assert all(np.abs(stage.get_weights()[-1]).max() > 0 for stage in model.stages)

    model.save(tmp_path / "m.keras")
    loaded, (x, _) = wavecnn.load_model(tmp_path / "m.keras"), pairs.sinograms(10)[0]
    assert loaded.card.training_patients == pairs.patients
    np.testing.assert_allclose(loaded.for_geometry(pairs.geometry)(x), bound_model(x), atol=0.01)
