"""From a name, a file or a model to a predictor or a reconstructor."""

import keras
import numpy as np
import pytest

import wavecnn
from wavecnn import presets
from wavecnn.baselines import BASELINES
from wavecnn.recon.reconstructor import Reconstructor
from wavecnn.runtime.predictor import Predictor


@pytest.mark.parametrize("name", BASELINES)
def test_baseline_implements_the_protocol_of_its_card(name):
    method = presets.load_method(name)
    assert method.card.name == name
    assert isinstance(method, Predictor) == (method.card.takes == "image")
    assert isinstance(method, Reconstructor) == (method.card.takes == "sinogram")
    with pytest.raises(wavecnn.InputError, match=f"{name} has no weights"):
        presets.load_network(name)


def test_model_file_is_cached_until_its_bytes_change(randomize_weights, tmp_path):
    model, path = wavecnn.models.plain_cnn(width=2, depth=3), tmp_path / "model.keras"
    model.save(path)
    predictor = presets.load_predictor(path)
    network = presets.load_network(predictor)
    assert presets.load_network(presets.load_predictor(path)) is network
    assert presets.load_network(path) is not network
    assert predictor.weights_digest == presets.compute_model_digest(model)
    randomize_weights(model).save(path)
    reloaded, images = presets.load_predictor(path), np.ones((1, 8, 8, 1), np.float32)
    assert reloaded.weights_digest != predictor.weights_digest
    np.testing.assert_allclose(reloaded.predict_batch(images), model(images)[..., 0], rtol=1e-4)


def test_remote_loader_refuses_a_changed_file(tmp_path):
    path = tmp_path / "model.keras"
    path.write_bytes(b"first")
    load_predictor = presets.create_predictor_loader(path)
    path.write_bytes(b"second")
    with pytest.raises(wavecnn.InputError, match="differs from the client's"):
        load_predictor()


def test_model_without_card_is_refused():
    with pytest.raises(wavecnn.InputError, match="has no card"):
        presets.load_method(keras.Sequential([keras.layers.Identity()]))


@pytest.mark.parametrize("name", ["plain-cnn", "dncnn", "cdae", "image-cnn", "sigmoid-rnn", "lstm"])
def test_preset_without_weights_has_a_builder_and_a_recipe(name):
    assert name in set(presets.UNTRAINED) - set(presets.names())
    assert presets.build_untrained_model(name).card.name == name
    assert presets.get_recipe_path(name).is_file()
    with pytest.raises(wavecnn.InputError, match="ships no weights"):
        wavecnn.load_model(name)
