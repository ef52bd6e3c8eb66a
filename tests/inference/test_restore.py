"""`restore` and `restore_files`: units, padding, neighboring slices and noise levels."""

import tracemalloc
from dataclasses import dataclass, field

import numpy as np
import pydicom
import pytest
from PIL import Image

import wavecnn
from wavecnn.core.card import Card
from wavecnn.core.grid import Axis
from wavecnn.core.series import Series, Slice
from wavecnn.evaluation import score
from wavecnn.inference.images import restore_series
from wavecnn.recon import ParallelGeometry, Projector, to_attenuation, to_hu
from wavecnn.runtime.tiling import predict_windows


@dataclass
class RecordingPredictor:
    """Adds 1 to each center slice, and records the first pixel of every slice of each window."""

    context_slices: int = 2
    windows: list = field(default_factory=list, repr=False)
    weights_digest = None

    @property
    def card(self):
        return Card(
            name="recorder",
            units="any",
            context_slices=self.context_slices,
            accepts_noise_level=True,
        )

    def compute_statistics(self, image):
        return None

    def predict_batch(self, windows, noise_level=None, statistics=None):
        self.windows += windows[:, 0, 0].astype(int).tolist()
        return windows[..., windows.shape[-1] // 2] + 1


def create_indexed_slices(count):
    """Return `count` slices that are each filled with their index."""
    return np.arange(count, dtype=np.float32)[:, None, None] * np.ones((8, 8), np.float32)


def list_mirrored_windows(*runs):
    padded_runs = [np.pad(run, 2, "reflect").tolist() for run in runs]
    return [run[start : start + 5] for run in padded_runs for start in range(len(run) - 4)]


@pytest.fixture(scope="module")
def volume_network(randomize_weights):
    model = randomize_weights(wavecnn.models.low_dose_ct((4, 4), (1, 1)))
    model.card.context_slices = 2
    return model


@pytest.mark.backends
def test_cli_and_api_outputs_match_and_remove_streaks(phantoms, cli):
    truth, name = phantoms(2, 128, seed=99), "wavelet-residual-cnn"
    projector = Projector(ParallelGeometry(size=128, angles=45))
    fbp = to_hu(projector.fbp(projector.project(to_attenuation(truth))))
    np.save("in.npy", fbp)
    cli("restore", "in.npy", "-o", "out.npy", "--model", name, "--units", "hu")
    restored, model = np.load("out.npy"), wavecnn.load_model(name)
    gains = [score(restored[i], truth[i]).psnr - score(fbp[i], truth[i]).psnr for i in range(2)]
    assert min(gains) > 5
    np.testing.assert_allclose(np.asarray(model(fbp[..., None]))[..., 0], restored, atol=0.01)
    np.testing.assert_allclose(wavecnn.restore(fbp[1], name), restored[1], atol=0.01)
    blended = wavecnn.restore(fbp[..., None], name, strength=0.25)[..., 0]
    np.testing.assert_allclose(blended, 0.75 * fbp + 0.25 * restored, atol=0.01)


@pytest.mark.parametrize("tags", [{}, {"PixelPaddingValue": -2000}], ids=["undeclared", "declared"])
def test_padding_is_air_in_every_neighbor_and_is_preserved(
    tags, volume_network, write_ct, phantoms, tmp_path
):
    hu = phantoms(3, 32)[:, :, :29]
    is_padding = np.hypot(*np.ogrid[-16:16, -16:13]) > 15
    write_ct(tmp_path / "in", np.where(is_padding, -3024, hu), **tags)
    wavecnn.restore_files(tmp_path / "in", tmp_path / "out", volume_network)
    restored = wavecnn.restore(np.where(is_padding, -1000, hu), volume_network, context="volume")
    expected = np.where(is_padding, -3024, restored)
    np.testing.assert_allclose(wavecnn.io.read(tmp_path / "out"), expected, atol=0.51)


@pytest.mark.backends
def test_keras_model_receives_neighbors_and_noise_level(volume_network, phantoms):
    hu = phantoms(3, 32)[:, :, :29]
    windows = np.moveaxis(hu[list_mirrored_windows(range(3))], 1, -1)
    copies = np.repeat(hu[..., None], 5, -1)
    results = []
    for context, slices in (("volume", windows), ("auto", copies)):
        for noise_level in (None, 40):
            noise_levels = np.full((3, 1, 1, 1), noise_level or 0, np.float32)
            expected = np.asarray(volume_network.volume_model([slices, noise_levels]))[..., 0]
            actual = wavecnn.restore(hu, volume_network, context=context, noise_level=noise_level)
            np.testing.assert_allclose(actual, expected, atol=0.01)
            assert all(np.abs(actual - previous).max() > 0.1 for previous in results)
            results.append(actual)


def test_tiled_windows_equal_untiled(volume_network):
    predictor = wavecnn.presets.load_predictor(volume_network)
    width = 2 * volume_network.card.radius + 70
    windows = np.random.default_rng(0).normal(0, 50, (1, 70, width, 5))
    np.testing.assert_allclose(
        predict_windows(predictor, windows, 30, tile_size=62),
        predict_windows(predictor, windows, 30),
        atol=0.01,
    )


SINGLE_SLICES = [[index] for index in range(6)]
TWO_VOLUMES = list_mirrored_windows(range(3), range(3, 6))
TIME_SERIES = {"slice_spacing": 2.0, "axes": (Axis("time", 2),)}


@pytest.mark.parametrize(
    ("details", "context", "expected"),
    [
        ({}, "auto", SINGLE_SLICES),
        ({}, "volume", list_mirrored_windows(range(6))),
        ({"slice_spacing": 2.0}, "auto", list_mirrored_windows(range(6))),
        ({"slice_spacing": 2.0}, "none", SINGLE_SLICES),
        (TIME_SERIES, "auto", TWO_VOLUMES),
        (TIME_SERIES, "volume", TWO_VOLUMES),
    ],
)
def test_context_selects_neighbors(details, context, expected):
    predictor, slices = RecordingPredictor(), create_indexed_slices(6)
    restored = wavecnn.restore(Series.from_array(slices, **details), predictor, context=context)
    assert predictor.windows == expected
    np.testing.assert_equal(restored.pixels, slices + 1)
    assert ("2 neighbors" in restored.derivation) == (expected != SINGLE_SLICES)


def test_model_without_context_never_receives_neighbors(caplog):
    predictor = RecordingPredictor(context_slices=0)
    wavecnn.restore(create_indexed_slices(6), predictor, context="volume")
    assert predictor.windows == SINGLE_SLICES
    assert "recorder uses no neighboring slices" in caplog.text


@pytest.mark.parametrize("context", ["auto", "none"])
def test_dicom_neighbors_stop_at_a_gap_and_settings_are_recorded(context, write_ct, tmp_path):
    source, predictor = write_ct(tmp_path / "in", create_indexed_slices(7)), RecordingPredictor()
    (source / "IM4").unlink()
    summary = wavecnn.restore_files(
        source, tmp_path / "out", predictor, context=context, noise_level=12.5
    )
    description = pydicom.dcmread(min(tmp_path.glob("out/*.dcm"))).DerivationDescription
    assert f"restored by recorder, noise level 12.5, context {context}" in description
    assert summary.series_with_neighbors == {"recorder": int(context == "auto")}
    if context == "auto":
        assert predictor.windows == list_mirrored_windows(range(3), range(4, 7))


def write_image_directory(directory, indices):
    directory.mkdir(parents=True, exist_ok=True)
    for index in indices:
        wavecnn.io.write(np.full((8, 8), index, np.uint8), directory / f"slice{index}.png")


@pytest.mark.parametrize("output_name", ["out", "out.npy"])
@pytest.mark.parametrize("context", ["auto", "volume"])
def test_image_directory_is_a_volume_only_when_declared(context, output_name, tmp_path):
    indices, predictor = range(8, 12), RecordingPredictor()
    write_image_directory(tmp_path / "in", indices)
    wavecnn.restore_files(tmp_path / "in", tmp_path / output_name, predictor, context=context)
    if context == "volume":
        assert predictor.windows == list_mirrored_windows(indices)
    else:
        assert sorted(predictor.windows) == [[index] for index in indices]
    assert wavecnn.io.read(tmp_path / output_name).pixels[:, 0, 0].tolist() == [9, 10, 11, 12]
    if output_name == "out":
        assert {path.name for path in tmp_path.glob("out/*.png")} == {
            f"slice{index}.png" for index in indices
        }


@pytest.mark.parametrize("format", [None, "tif"])
def test_each_image_directory_is_its_own_volume(format, tmp_path):
    source, predictor = tmp_path / "in", RecordingPredictor()
    write_image_directory(source, range(3))
    write_image_directory(source / "nested", range(3, 6))
    for expected_count in (2, 0):
        summary = wavecnn.restore_files(
            source, tmp_path / "out", predictor, context="volume", format=format
        )
        assert (summary.series, summary.failures) == (expected_count, [])
    assert sorted(predictor.windows) == sorted(TWO_VOLUMES)
    outputs = wavecnn.io.read_all(tmp_path / "out")
    assert sorted(image.pixels[0, 0] for series in outputs for image in series) == [*range(1, 7)]


def test_declared_volume_refuses_unreadable_or_unequal_images(tmp_path):
    write_image_directory(tmp_path / "in", range(3))
    extra_path = tmp_path / "in" / "slice3.png"
    for write, message in [
        (lambda: wavecnn.io.write(np.ones((9, 8), np.uint8), extra_path), "one shape"),
        (lambda: extra_path.write_bytes(b"invalid"), "slice3.png"),
    ]:
        write()
        with pytest.raises(wavecnn.InputError, match=message):
            wavecnn.restore_files(tmp_path / "in", tmp_path / "out", "median", context="volume")
    assert not (tmp_path / "out").exists()


def test_color_is_restored_unless_the_model_is_for_ct(volume_network, tmp_path):
    rgb = np.random.default_rng(0).normal((200, 120, 40), 10, (32, 32, 3)).astype(np.uint8)
    Image.fromarray(rgb).save(source := tmp_path / "in.png")
    observed_indices = []
    wavecnn.restore_files(
        source,
        tmp_path / "out.png",
        "wavelet",
        noise_level=10,
        observe=lambda series, index, original, restored: observed_indices.append(index),
    )
    restored = np.asarray(Image.open(tmp_path / "out.png"))
    np.testing.assert_allclose(restored.mean((0, 1)), rgb.mean((0, 1)), atol=1)
    assert (restored.std((0, 1)) < 5).all()
    assert observed_indices == [0]
    with pytest.raises(wavecnn.InputError, match="color"):
        wavecnn.restore_files(source, tmp_path / "ct.png", volume_network, units="hu")


def test_memory_does_not_grow_with_slice_count():
    def measure_peak_bytes(count):
        series = Series(
            (count, 64, 64), lambda: (Slice(np.ones((64, 64), np.float32)) for _ in range(count))
        )
        tracemalloc.start()
        try:
            restored = restore_series(series, RecordingPredictor(), context="volume")
            assert sum(1 for _ in restored) == count
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert measure_peak_bytes(1500) < 1.25 * measure_peak_bytes(150)


def test_noise_level_sets_the_sigma_of_a_baseline():
    noisy = np.random.default_rng(0).normal(100, 10, (32, 32))
    restored = wavecnn.restore(noisy, "nlm", noise_level=4)
    np.testing.assert_equal(restored, wavecnn.restore(noisy, wavecnn.baselines.NLM(sigma=4)))
    assert restored.std() > 2 * wavecnn.restore(noisy, "nlm", noise_level=15).std()


@pytest.mark.parametrize(
    ("model", "arguments", "message"),
    [
        ("median", {"noise_level": 5}, "median does not accept `noise_level`"),
        (None, {"noise_level": 5, "units": "hu"}, "sparse-view does not accept `noise_level`"),
        ("nlm", {"noise_level": 0}, "Received: noise_level=0"),
        ("nlm", {"noise_level": float("nan")}, "Received: noise_level=nan"),
        ("nlm", {"noise_level": float("inf")}, "Received: noise_level=inf"),
        ("nlm", {"context": "all"}, "auto, volume, none. Received: context='all'"),
        ("nlm", {"strength": 1.5}, "Received: strength=1.5"),
        ("fbp", {}, "fbp needs sinograms"),
    ],
)
def test_invalid_settings_are_refused_before_writing(model, arguments, message, tmp_path):
    np.save(tmp_path / "in.npy", np.ones((8, 8)))
    with pytest.raises(wavecnn.InputError, match=message):
        wavecnn.restore(np.ones((8, 8)), model, **arguments)
    with pytest.raises(wavecnn.InputError, match=message):
        wavecnn.restore_files(tmp_path / "in.npy", tmp_path / "out", model, **arguments)
    assert not (tmp_path / "out").exists()
