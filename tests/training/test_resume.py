import keras
import numpy as np
import pytest

import wavecnn
from wavecnn.training import Stage
from wavecnn.training.checkpoint import Checkpoint
from wavecnn.training.digests import compute_model_digest

RECIPE = [Stage(epochs=1, steps=1, patch=8, batch=1)]


def write_pairs(path, last_pixel=0):
    truths = np.random.default_rng(0).normal(0, 100, (5, 8, 8))
    inputs = truths + 1
    inputs[-1, -1, -1] = last_pixel
    return wavecnn.datasets.from_arrays(inputs, truths, path, units="hu", patients=list("abcde"))


def build_model(bias=0.0, activation=None):
    convolution = keras.layers.Conv2D(1, 1, activation=activation)
    network = keras.Sequential([keras.Input((None, None, 1)), convolution])
    network.set_weights([np.ones((1, 1, 1, 1)), np.array([bias])])
    return wavecnn.models.wrap(network, "hu")


def resume_training(directory, pairs, model):
    return wavecnn.train(pairs, model, directory / "m.keras", recipe=RECIPE, resume=True)


@pytest.fixture
def checkpoint_path(tmp_path, monkeypatch):
    save = Checkpoint.save

    def save_and_interrupt(self, path):
        save(self, path)
        raise KeyboardInterrupt

    pairs = write_pairs(tmp_path / "pairs.h5")
    with monkeypatch.context() as patch:
        patch.setattr(Checkpoint, "save", save_and_interrupt)
        with pytest.raises(KeyboardInterrupt):
            wavecnn.train(pairs, build_model(), tmp_path / "m.keras", recipe=RECIPE)
    return tmp_path / "m.keras.checkpoint"


def test_resume_compares_contents(checkpoint_path, tmp_path):
    with pytest.raises(wavecnn.InputError, match="the data changed"):
        resume_training(tmp_path, write_pairs(tmp_path / "other.h5", 1), build_model())
    for model in (build_model(bias=1), build_model(activation="relu")):
        with pytest.raises(wavecnn.InputError, match="the starting model changed"):
            resume_training(tmp_path, tmp_path / "pairs.h5", model)
    resume_training(tmp_path, write_pairs(tmp_path / "copy.h5"), build_model())
    assert (tmp_path / "m.keras").exists()
    assert not checkpoint_path.exists()


def test_damaged_checkpoint_is_rejected(checkpoint_path, tmp_path):
    original = checkpoint_path.read_bytes()
    with np.load(checkpoint_path) as file:
        np.savez(tmp_path / "edited.npz", **{**file, "arr_0": file["arr_0"] + 1})
    edited = (tmp_path / "edited.npz").read_bytes()
    for contents in (b"", original[:-100], original[:150] + bytes(50) + original[200:], edited):
        checkpoint_path.write_bytes(contents)
        with pytest.raises(wavecnn.InputError, match=r"m\.keras\.checkpoint.*`overwrite=True`"):
            resume_training(tmp_path, tmp_path / "pairs.h5", build_model())
    assert not (tmp_path / "m.keras").exists()


@pytest.mark.parametrize("name", ["fuzzy-rnn", "neural-dwt"])
def test_rebuilt_model_has_same_digest(name):
    assert len({compute_model_digest(wavecnn.load_model(name)) for _ in range(2)}) == 1


def test_rebuilt_unrolled_model_has_same_digest():
    first, second = (wavecnn.models.sparse_view_dc(2, 1, (2,), (1,)) for _ in range(2))
    second.set_weights(first.get_weights())
    assert compute_model_digest(first) == compute_model_digest(second)
