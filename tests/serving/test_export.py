"""SavedModel exports, run in a process that imports neither wavecnn nor Keras."""

import json
import subprocess
import sys

import keras
import numpy as np
import pytest

import wavecnn
from wavecnn.recon import FanGeometry, ParallelGeometry
from wavecnn.recon.phantoms import Ellipse, project_ellipses

# For each export, runs the arrays in inputs.npz and then the warm-up request, as a server would.
SERVER_SCRIPT = """
import sys
sys.modules["wavecnn"] = sys.modules["keras"] = None
from pathlib import Path
import numpy as np, tensorflow as tf
from tensorflow_serving.apis.prediction_log_pb2 import PredictionLog
for directory in Path().iterdir():
    (record,) = tf.data.TFRecordDataset(f"{directory}/1/assets.extra/tf_serving_warmup_requests")
    request = PredictionLog.FromString(record.numpy()).predict_log.request
    ((input_name, warmup_input),) = request.inputs.items()
    with tf.compat.v1.Session(graph=tf.Graph()) as session:
        graph = tf.compat.v1.saved_model.load(session, ["serve"], f"{directory}/1")
        signature = graph.signature_def[request.model_spec.signature_name]
        fetch, feed = signature.outputs["restored"].name, signature.inputs[input_name].name
        inputs = [*np.load(directory / "inputs.npz").values(), tf.make_ndarray(warmup_input)]
        np.savez(directory / "outputs.npz", *[session.run(fetch, {feed: x}) for x in inputs])
    (directory / "input-name").write_text(input_name)
"""
# The image flagships share one architecture, which the tests of the volume signature export.
PAPER_PRESETS = ["wavelet-residual-cnn", "wt-dncnn", "swt-cnn", "fuzzy-rnn", "neural-dwt"]
PARALLEL = ParallelGeometry(size=32, angles=12, pixel_size=4)
FAN = FanGeometry(size=44, angles=20, pixel_size=3, source_to_axis=300, source_to_detector=500)


@pytest.fixture(scope="module")
def models(randomize_weights):
    return {
        **{name: wavecnn.load_model(name) for name in PAPER_PRESETS},
        "low-dose-ct": randomize_weights(wavecnn.models.low_dose_ct((4,), (1,))),
        "sparse-view-dc": randomize_weights(wavecnn.models.sparse_view_dc(2, 1, (4,), (1,))),
    }


@pytest.fixture(scope="module")
def served_root(models, tmp_path_factory, phantoms):
    root, images = tmp_path_factory.mktemp("served"), phantoms(2, 56)[..., None]
    sinograms = np.array([project_ellipses([Ellipse(0.02, axis, 30)], FAN) for axis in (20, 50)])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("wavecnn.export.signatures.WARMUP_SHAPE", (1, 32, 32))
        for name, model in models.items():
            if model.card.takes == "image":
                wavecnn.export_model(model, root / name)
                inputs = [images, images[:1, 5:36, :49], images[:, 32:33, 32:33]]
            else:
                wavecnn.export_model(model, root / name, FAN)
                inputs = [sinograms[..., None]]
            np.savez(root / name / "inputs.npz", *inputs)
    subprocess.run([sys.executable, "-c", SERVER_SCRIPT], cwd=root, check=True)
    return root


def read_served_results(directory):
    """Return the pairs of input and output, after checking the graph and the warm-up result."""
    graph_bytes = (directory / "1" / "saved_model.pb").read_bytes()
    assert not any(
        name in graph_bytes for name in (b"_XlaMustCompile", b"XlaCallModule", b"PyFunc")
    )
    *outputs, warmup_output = np.load(directory / "outputs.npz").values()
    assert np.isfinite(warmup_output).all()
    return list(zip(np.load(directory / "inputs.npz").values(), outputs, strict=True))


@pytest.mark.slow
@pytest.mark.parametrize("name", [*PAPER_PRESETS, "low-dose-ct"])
def test_image_model_is_served_at_any_size(name, models, served_root):
    directory, model = served_root / name, models[name]
    for images, served in read_served_results(directory):
        np.testing.assert_allclose(served, model(images), atol=0.01)
    assert (directory / "input-name").read_text() == "image"
    card = json.loads((directory / "1/assets.extra/card.json").read_text())
    assert (card["name"], card["units"]) == (name, model.card.units)
    assert card["weights"] == wavecnn.presets.compute_model_digest(model)[:12]
    assert not any("patients" in key for key in card)


@pytest.mark.slow
def test_sinogram_model_is_served_for_its_geometry(models, served_root):
    directory = served_root / "sparse-view-dc"
    ((sinograms, served),) = read_served_results(directory)
    expected = wavecnn.reconstruct(sinograms[..., 0], FAN, models["sparse-view-dc"])
    np.testing.assert_allclose(served[..., 0], expected, atol=1e-6)
    assert (directory / "input-name").read_text() == "sinogram"


@pytest.mark.parametrize("context_slices", [2, 0])
def test_volume_signature_matches_restore(context_slices, randomize_weights, tmp_path):
    import tensorflow as tf

    model = randomize_weights(wavecnn.models.denoise((4,), (1,)))
    model.card.context_slices, model.card.accepts_noise_level = context_slices, bool(context_slices)
    signatures = tf.saved_model.load(wavecnn.export_model(model, tmp_path)).signatures
    assert set(signatures) == {"serving_default", "volume"}
    volume = np.random.default_rng(0).normal(100, 20, (5, 21, 18)).astype(np.float32)
    slices = np.stack([np.moveaxis(volume, 0, -1)] * 2)
    served = signatures["volume"](slices=slices, noise_level=np.float32([0, 30]))["restored"]
    for actual, noise_level in zip(served, [None, 30 if context_slices else None], strict=True):
        expected = wavecnn.restore(volume, model, context="volume", noise_level=noise_level)[2]
        np.testing.assert_allclose(actual[..., 0], expected, atol=1e-3)
    served = signatures["serving_default"](image=volume[..., None])["restored"]
    np.testing.assert_allclose(served[..., 0], wavecnn.restore(volume, model), atol=1e-3)


def test_command_accepts_geometry_and_version(cli, tmp_path):
    (tmp_path / "geometry.json").write_text(json.dumps(PARALLEL.to_dict()))
    cli("export", "fbp", "-o", "served", "--geometry", "geometry.json", "--version", 3)
    card = json.loads((tmp_path / "served/3/assets.extra/card.json").read_text())
    assert card["geometry"] == PARALLEL.to_dict()


@pytest.mark.parametrize(
    ("model", "arguments", "message"),
    [
        ("fbp", {}, "pass `geometry`"),
        ("fbp", {"geometry": PARALLEL, "version": 0}, "Received: version=0"),
        ("nlm", {}, "has no export"),
        ("wt-dncnn", {"geometry": PARALLEL}, "needs no `geometry`"),
    ],
)
def test_invalid_arguments_are_refused(model, arguments, message, tmp_path):
    with pytest.raises(wavecnn.InputError, match=message):
        wavecnn.export_model(model, tmp_path, **arguments)
    assert not list(tmp_path.iterdir())


def test_graph_that_needs_xla_is_refused(run_failing_command, tmp_path):
    layers = [
        keras.layers.Conv2D(filters, 3, padding="same", groups=groups)
        for filters, groups in ((4, 1), (4, 2), (1, 1))
    ]
    wavecnn.models.wrap(keras.Sequential(layers), "hu").save(tmp_path / "grouped.keras")
    message = run_failing_command("export", "grouped.keras", "-o", "served")
    assert "stock TensorFlow Serving" in message
