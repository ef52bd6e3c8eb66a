"""Training with and without neighboring slices."""

import keras
import numpy as np
import pytest

import wavecnn
from wavecnn import InputError, models
from wavecnn.training import Stage, stagewise
from wavecnn.training.context import MixedContextPatches, enable_context

SHORT_RECIPE = [Stage(epochs=1, steps=6, patch=16, batch=4, learning_rate=3e-3)]


def create_volume_arrays(seed):
    """Return five volumes of six equal slices of white texture, with independent noise."""
    rng = np.random.default_rng(seed)
    truths = rng.normal(0, 50, (5, 16, 16)).repeat(6, 0).astype("f")
    return truths + rng.normal(0, 50, truths.shape).astype("f"), truths


def write_pairs(path, has_volumes=True):
    labels = np.repeat(list("abcde"), 6).tolist()
    return wavecnn.datasets.from_arrays(
        *create_volume_arrays(0),
        path,
        units="hu",
        patients=labels,
        volumes=labels if has_volumes else None,
    )


def build_model(context_slices=0):
    keras.utils.set_random_seed(0)
    model = models.low_dose_ct((12,), (1,))
    model.card.context_slices = context_slices
    return model


@pytest.fixture(scope="module")
def volume_pairs(tmp_path_factory):
    return write_pairs(tmp_path_factory.mktemp("volumes") / "pairs.h5")


@pytest.fixture(scope="module")
def sinogram_pairs(pair_file):
    return wavecnn.datasets.open_pairs(pair_file).select(views=20)


def test_training_on_volumes_learns_to_use_neighbors(volume_pairs, tmp_path):
    recipe = [Stage(epochs=1, steps=150, batch=8, optimizer="soap", learning_rate=1e-2)]
    wavecnn.train(volume_pairs, build_model(), tmp_path / "m.keras", recipe=recipe)
    model = wavecnn.load_model(tmp_path / "m.keras")
    assert model.card.context_slices == 2
    inputs, truths = create_volume_arrays(1)
    windows = inputs.reshape(5, 6, 16, 16)[:, :5].transpose(0, 2, 3, 1)
    results = model.volume_model([windows, np.zeros((5, 1, 1, 1), "f")]), model(windows[..., 2:3])
    volume_error, single_error = (np.std(np.asarray(y)[..., 0] - truths[::6]) for y in results)
    assert volume_error < 32 < single_error < 48  # the optimum for a single slice is 35.4


@pytest.mark.backends
@pytest.mark.skipif(keras.backend.backend() != "jax", reason="the device buffer needs JAX")
def test_device_buffer_trains_with_context(volume_pairs, tmp_path):
    recipe = [Stage(epochs=1, steps=50, patch=8, batch=2, pool=16, learning_rate=3e-3)]
    model = wavecnn.train(volume_pairs, build_model(), tmp_path / "m.keras", recipe=recipe)
    input_kernel = model.volume_model.get_layer("trunk").get_layer("conv_input_0").get_weights()[0]
    assert model.card.context_slices == 2
    assert input_kernel[:, :, 4:20].all()  # the neighbors' weights start at zero


def test_every_fifth_patch_is_five_copies(volume_pairs):
    patches = volume_pairs.patches(8, 2, steps=5, context_slices=2, measure=build_model().measure)
    dataset = MixedContextPatches(patches)
    slices = np.concatenate([dataset[index][0][0] for index in range(5)])
    original_slices = np.concatenate([patches[index][0][0] for index in range(5)])
    assert np.flatnonzero(np.ptp(slices, axis=-1).max((1, 2)) == 0).tolist() == [4, 9]
    np.testing.assert_array_equal(slices[..., 2], original_slices[..., 2])


def test_enabling_context_changes_no_result(randomize_weights):
    model = randomize_weights(models.denoise((4, 4), (1, 1)))
    slices = np.random.default_rng(0).normal(3, 1, (1, 16, 16, 5)).astype("f")
    expected = model(slices[..., 2:3])
    enable_context(model)
    result = model.volume_model([slices, np.zeros((1, 1, 1, 1), "f")])
    np.testing.assert_allclose(result, expected, atol=1e-5)


@pytest.mark.parametrize(("has_volumes", "context"), [(True, "none"), (False, "auto")])
def test_training_on_single_slices_disables_context(has_volumes, context, tmp_path, caplog):
    pairs, output = write_pairs(tmp_path / "pairs.h5", has_volumes), tmp_path / "m.keras"
    recipe = [Stage(epochs=1, steps=20, batch=4, learning_rate=1e-3)]
    wavecnn.train(pairs, build_model(2), output, recipe=recipe, context=context)
    assert wavecnn.presets.read_model_card(output).context_slices == 0
    assert "no longer use neighboring slices" in caplog.text


def test_unchanged_weights_keep_context(volume_pairs, tmp_path):
    recipe = [Stage(epochs=1, steps=1, learning_rate=30)]
    model = build_model(2)
    wavecnn.train(volume_pairs, model, tmp_path / "m.keras", recipe=recipe, context="none")
    assert model.card.context_slices == 2


@pytest.mark.parametrize("use_local_model", [False, True])
def test_fit_on_single_slices_disables_context(volume_pairs, use_local_model, caplog):
    model = build_model(2)
    network, measure = (model.local, model.measure) if use_local_model else (model, None)
    network.compile("adam", "mse", run_eagerly=True)
    network.fit(volume_pairs.patches(8, 2, steps=1, measure=measure), verbose=0)
    assert model.card.context_slices == 0
    assert model.card.training_patients == volume_pairs.patients
    assert "no longer use neighboring slices" in caplog.text


def test_unknown_context_is_rejected(volume_pairs, tmp_path):
    with pytest.raises(InputError, match="Received: context='volume'"):
        wavecnn.train(volume_pairs, "denoise", tmp_path / "m.keras", context="volume")


def test_subnetwork_inputs_hold_neighbor_differences(sinogram_pairs):
    model = models.sparse_view_dc(1, 1, (2,), (1,))
    pairs = stagewise.create_subnetwork_pairs(model, 0, sinogram_pairs, True, True)
    first_input, second_input = pairs[0].input, pairs[1].input
    assert len(pairs) == 10 + 3
    difference = second_input[..., 0] - first_input[..., 0]
    expected = np.stack([0 * difference, difference, difference, 0 * difference], -1)
    np.testing.assert_allclose(first_input[..., 1:5], expected, atol=1e-2)
    np.testing.assert_allclose(pairs[10].input[..., 0], first_input[..., 0], atol=1e-2)
    assert not pairs[10].input[..., 1:5].any()


def test_unrolled_model_trains_with_and_without_context(sinogram_pairs, tmp_path):
    keras.utils.set_random_seed(0)
    model = models.sparse_view_dc(1, 1, (4,), (1,))
    wavecnn.train(sinogram_pairs, model, tmp_path / "a.keras", recipe=SHORT_RECIPE)
    assert wavecnn.presets.read_model_card(tmp_path / "a.keras").context_slices == 2

    geometry, rng = sinogram_pairs.geometry, np.random.default_rng(0)
    sinograms = sinogram_pairs.sinograms()[0][0]
    fbp_slices = rng.normal(1000, 100, (1, 64, 64, 5)).astype("f")
    np.testing.assert_allclose(
        model.for_geometry(geometry, context=True)([sinograms, fbp_slices]),
        model.create_solver(geometry)(sinograms, fbp_slices),
        atol=0.01,
    )

    wavecnn.train(sinogram_pairs, model, tmp_path / "b.keras", recipe=SHORT_RECIPE, context="none")
    assert wavecnn.presets.read_model_card(tmp_path / "b.keras").context_slices == 0
