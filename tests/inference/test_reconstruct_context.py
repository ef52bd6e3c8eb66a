"""Reconstruction with models, and their use of neighboring slices."""

import tracemalloc

import h5py
import numpy as np
import pytest

import wavecnn
from wavecnn.core.card import Card
from wavecnn.core.series import Series, Slice
from wavecnn.inference.sinograms import Reconstruction
from wavecnn.recon import MU_WATER, ParallelGeometry, Projector, to_attenuation, to_hu
from wavecnn.recon.phantoms import Ellipse, project_ellipses

GEOMETRY = ParallelGeometry(size=32, bins=32, angles=24)
ROW_COUNT = 7
SINOGRAMS = np.stack(
    [
        project_ellipses([Ellipse(0.02, 12, 10), Ellipse(0.01 * row, 3, 2, row - 3, 4)], GEOMETRY)
        for row in range(ROW_COUNT)
    ]
)
WINDOW_INDICES = np.lib.stride_tricks.sliding_window_view(
    np.pad(np.arange(ROW_COUNT), 2, "reflect"), 5
)
SLICE_WEIGHTS = np.array([0.05, 0.1, 0.4, 0.2, 0.25], np.float32)


class AveragingPredictor:
    """Returns an asymmetric weighted mean of a window, plus the noise level."""

    weights_digest = None

    def __init__(self, units="hu", context_slices=2):
        self.card = Card(
            name="average", units=units, context_slices=context_slices, accepts_noise_level=True
        )

    def compute_statistics(self, image):
        return None

    def predict_batch(self, windows, noise_level=None, statistics=None):
        return (windows * SLICE_WEIGHTS).sum(-1) + (noise_level or 0)


class AveragingReconstructor:
    """Returns the same weighted mean of `fbp_slices`, and records the size of each grid."""

    card = Card(name="average", takes="sinogram", units="attenuation", context_slices=2)

    def __init__(self):
        self.grid_sizes = set()

    def create_solver(self, geometry, truncated=False):
        self.grid_sizes.add(geometry.size)

        def solve(sinograms, fbp_slices=None):
            assert fbp_slices.shape == (len(sinograms), geometry.size, geometry.size, 5)
            return (fbp_slices * SLICE_WEIGHTS).sum(-1, keepdims=True)

        return solve

    def for_geometry(self, geometry, jit=True, truncated=False):
        raise NotImplementedError


def average_windows(images):
    return np.einsum("schw,c->shw", images[WINDOW_INDICES], SLICE_WEIGHTS)


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, atol=2e-5)


def write_data_exchange(path, transmission):
    flat = np.linspace(1e4, 2e4, ROW_COUNT)[:, None].repeat(32, 1)
    with h5py.File(path, "w") as file:
        file["exchange/data"] = transmission.swapaxes(0, 1) * flat
        file["exchange/data_white"], file["exchange/theta"] = flat[None], GEOMETRY.angles
    return path


@pytest.fixture
def scan_path(tmp_path):
    return write_data_exchange(tmp_path / "scan.h5", np.exp(-SINOGRAMS))


@pytest.fixture(scope="module")
def fbp():
    return wavecnn.reconstruct(SINOGRAMS, GEOMETRY)


@pytest.mark.parametrize("context", ["auto", "volume", "none"])
@pytest.mark.parametrize("source", ["array", "npy", "measured"])
def test_auto_uses_neighbors_only_in_a_measured_scan(source, context, fbp, scan_path, tmp_path):
    np.save(tmp_path / "scan.npy", SINOGRAMS)
    if source == "array":
        images = wavecnn.reconstruct(SINOGRAMS, GEOMETRY, AveragingPredictor(), context=context)
    else:
        path = scan_path if source == "measured" else tmp_path / "scan.npy"
        output_path = tmp_path / "images.npy"
        wavecnn.reconstruct_files(
            path, output_path, AveragingPredictor(), center=15.5, context=context
        )
        images = np.load(output_path)
    uses_context = context == "volume" or (context, source) == ("auto", "measured")
    assert_close(images, average_windows(fbp) if uses_context else fbp)


def test_a_model_without_context_slices_receives_no_neighbors(fbp):
    predictor = AveragingPredictor(context_slices=0)
    assert_close(wavecnn.reconstruct(SINOGRAMS, GEOMETRY, predictor, context="volume"), fbp)


@pytest.mark.parametrize("rows", [slice(0, 1), slice(1, 3), slice(3, 4), slice(4, None)])
def test_selected_rows_equal_those_of_the_whole_scan(rows, fbp, scan_path):
    sinograms, geometry = wavecnn.read_scan(scan_path, rows=rows, center=15.5)
    for series in (sinograms, sinograms.load_into_memory()):
        images = wavecnn.reconstruct(series, geometry, AveragingPredictor())
        assert_close(images, average_windows(fbp)[rows])


def test_replaced_sinograms_do_not_get_the_original_neighbors(fbp, scan_path):
    sinograms, geometry = wavecnn.read_scan(scan_path, rows=slice(3, 4), center=15.5)
    doubled = sinograms.replace(stream=lambda: (Slice(2 * row.pixels) for row in sinograms))
    assert_close(wavecnn.reconstruct(doubled, geometry, AveragingPredictor()), 2 * fbp[3:4])


def test_an_unusable_row_outside_the_selection_ends_the_volume(fbp, tmp_path):
    transmission = np.exp(-SINOGRAMS)
    transmission[1] = 0
    path = write_data_exchange(tmp_path / "scan.h5", transmission)
    scan = wavecnn.read_scan(path, rows=slice(3, 4), center=15.5)
    expected = np.tensordot(SLICE_WEIGHTS, fbp[[3, 2, 3, 4, 5]], 1)
    assert_close(wavecnn.reconstruct(*scan, AveragingPredictor())[0], expected)


@pytest.mark.parametrize("create_model", [AveragingPredictor, AveragingReconstructor])
def test_each_fbp_is_computed_once(create_model, monkeypatch):
    counts, compute_fbp = [], Projector.fbp

    def count_and_compute_fbp(projector, sinograms, *arguments):
        counts.append(len(sinograms))
        return compute_fbp(projector, sinograms, *arguments)

    monkeypatch.setattr(Projector, "fbp", count_and_compute_fbp)
    wavecnn.reconstruct(SINOGRAMS, GEOMETRY, create_model(), context="volume")
    assert sum(counts) == ROW_COUNT


def test_neighbors_are_on_the_grid_of_the_center_slice():
    sinograms, reconstructor = SINOGRAMS.copy(), AveragingReconstructor()
    sinograms[1] = project_ellipses([Ellipse(0.02, 19, 12)], GEOMETRY)
    images = wavecnn.reconstruct(sinograms, GEOMETRY, reconstructor, context="volume")
    assert reconstructor.grid_sizes == {32, 48}
    assert_close(images, average_windows(wavecnn.reconstruct(sinograms, GEOMETRY)))


def test_independent_windows_give_their_center_slices(fbp):
    series = Series.from_array(SINOGRAMS)
    for context, expected in (("volume", average_windows(fbp)), ("none", fbp)):
        reconstruction = Reconstruction(series, GEOMETRY, AveragingPredictor(), context=context)
        assert_close(reconstruction.reconstruct_windows(SINOGRAMS[WINDOW_INDICES]), expected)
    with pytest.raises(wavecnn.InputError, match="`windows` must be"):
        reconstruction.reconstruct_windows(SINOGRAMS)


@pytest.mark.parametrize("model_units", ["hu", "any"])
@pytest.mark.parametrize(("units", "noise_level"), [("hu", 50), ("attenuation", 1e-3)])
def test_noise_level_is_in_the_output_units(units, noise_level, model_units, fbp):
    images = wavecnn.reconstruct(
        SINOGRAMS, GEOMETRY, AveragingPredictor(model_units), units=units, noise_level=noise_level
    )
    expected = to_hu(fbp) if units == "hu" else fbp
    np.testing.assert_allclose(images - expected, noise_level, rtol=1e-3)


def test_memory_does_not_grow_with_the_slice_count():
    def measure_peak_bytes(slice_count):
        series = Series(
            (slice_count, *GEOMETRY.sinogram_shape),
            lambda: (Slice(SINOGRAMS[0].copy()) for _ in range(slice_count)),
        )
        images = Reconstruction(series, GEOMETRY, AveragingPredictor(), context="volume").images()
        tracemalloc.start()
        try:
            assert sum(1 for _ in images) == slice_count
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    baseline_bytes = measure_peak_bytes(128)
    assert measure_peak_bytes(384) - baseline_bytes < 0.25 * 256 * 32 * 32 * 4


def test_image_network_receives_five_fbp_slices(randomize_weights, fbp):
    model = randomize_weights(wavecnn.models.sparse_view((4, 4), (1, 1)))
    model.card.context_slices = 2
    hu_slices = to_hu(fbp)[WINDOW_INDICES].transpose(0, 2, 3, 1)
    expected = np.asarray(model.volume_model([hu_slices, np.zeros((ROW_COUNT, 1, 1, 1), "f")]))
    images = wavecnn.reconstruct(SINOGRAMS, GEOMETRY, model, units="hu", context="volume")
    assert_close(to_attenuation(images), to_attenuation(expected[..., 0]))
    assert_volume_is_scale_equivariant(model)


def test_unrolled_network_uses_only_its_five_slices(randomize_weights):
    model = randomize_weights(wavecnn.models.sparse_view_dc(2, 1, (4, 4), (1, 1)))
    model.card.context_slices = 2
    sinograms = SINOGRAMS.copy()
    sinograms[:5] = sinograms[2]
    reconstruction = Reconstruction(Series.from_array(sinograms), GEOMETRY, model, context="volume")
    images = reconstruction.images().pixels
    for image in images[:3]:
        assert_close(image, wavecnn.reconstruct(sinograms[2], GEOMETRY, model))
    assert np.abs(images[3] - images[2]).max() > 0.01 * MU_WATER
    assert_volume_is_scale_equivariant(model)


def assert_volume_is_scale_equivariant(model):
    """The volume has an empty slice, whose own intensity gives no scale for its neighbors."""
    sinograms = np.concatenate([SINOGRAMS[:-1], 0 * SINOGRAMS[:1]])
    images = wavecnn.reconstruct(sinograms, GEOMETRY, model, context="volume")
    scaled = wavecnn.reconstruct(sinograms / 300, GEOMETRY, model, context="volume")
    np.testing.assert_allclose(scaled * 300, images, atol=2e-3 * MU_WATER)
