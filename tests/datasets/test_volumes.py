from pathlib import Path

import numpy as np
import pydicom
import pytest

import wavecnn
from wavecnn import InputError
from wavecnn.core.series import Series
from wavecnn.datasets import RandomDose, RandomNoise, from_arrays, open_pairs
from wavecnn.datasets.pair_file import Condition, Stack
from wavecnn.datasets.pairs import Pairs
from wavecnn.datasets.slice_pair import Pair
from wavecnn.degradations.low_dose import VariedDose

pytestmark = pytest.mark.usefixtures("skip_metadata_probe", "small_online_degradation")

# The windows of slices that form volumes of five, two and one.
EXPECTED_WINDOWS = [
    [2, 1, 0, 1, 2],
    [1, 0, 1, 2, 3],
    [0, 1, 2, 3, 4],
    [1, 2, 3, 4, 3],
    [2, 3, 4, 3, 2],
    [5, 6, 5, 6, 5],
    [6, 5, 6, 5, 6],
    [7, 7, 7, 7, 7],
]


def create_indexed_slices(count, size=8):
    """Return slices whose pixels all equal the slice index."""
    return np.arange(count, dtype=np.float32)[:, None, None] + np.zeros((size, size), np.float32)


def get_volume_lengths(pairs):
    return [len(volume) for volume in pairs.group_by_volume()]


@pytest.fixture
def indexed_pairs(tmp_path):
    slices = create_indexed_slices(8)
    path = tmp_path / "indexed.h5"
    return from_arrays(slices, slices, path, units="any", volumes="aaaaabbc", slice_spacing=1.5)


def test_window_is_mirrored_within_its_volume(indexed_pairs):
    assert [pair.input_window[0, 0].tolist() for pair in indexed_pairs] == EXPECTED_WINDOWS
    assert (indexed_pairs.has_volumes, indexed_pairs[0].slice_spacing) == (True, 1.5)
    assert not indexed_pairs.where(lambda pair: pair.index == 7).has_volumes


def test_volume_without_patient_id_is_not_split(indexed_pairs):
    validation_sizes = {len(indexed_pairs.split(seed=seed)[1]) for seed in range(12)}
    assert validation_sizes == {5, 2, 1}


def test_filtered_pairs_keep_their_neighbors(indexed_pairs):
    (pair,) = indexed_pairs.where(lambda pair: pair.index == 2)
    assert pair.input_window[0, 0].tolist() == [0, 1, 2, 3, 4]


def test_volume_label_never_joins_patients(tmp_path):
    slices = create_indexed_slices(4)
    pairs = from_arrays(
        slices, slices, tmp_path / "pairs.h5", units="any", patients="aabb", volumes=[0] * 4
    )
    assert get_volume_lengths(pairs) == [2, 2]


@pytest.mark.parametrize(
    ("options", "message"),
    [({"volumes": [0]}, "`volumes` must"), ({"slice_spacing": 0}, "`slice_spacing` must")],
)
def test_invalid_volume_argument_is_refused(tmp_path, options, message):
    slices = create_indexed_slices(2)
    with pytest.raises(InputError, match=message):
        from_arrays(slices, slices, tmp_path / "pairs.h5", units="any", **options)


def test_window_keeps_condition_and_patient_after_split_and_select(sparse_view_pairs):
    first, second = sparse_view_pairs.split()[1].select(views=30)
    expected = np.stack([first.input, second.input] * 2 + [first.input], -1)
    np.testing.assert_array_equal(first.input_window, expected)


def test_format1_slices_have_no_neighbors():
    pairs = open_pairs(Path(__file__).parents[1] / "compatibility/format1/sparse_view.h5")
    assert not pairs.has_volumes
    assert np.isnan(pairs[1].slice_spacing)
    np.testing.assert_array_equal(pairs[1].input_window, np.dstack([pairs[1].input] * 5))


def test_simulator_splits_volumes_at_gaps_and_series(tmp_path, write_ct, monkeypatch):
    monkeypatch.setattr("wavecnn.datasets.noise_simulation.compute_batch_size", lambda *sizes: 4)
    for name, count in (("a", 7), ("b", 2)):
        write_ct(tmp_path / "in" / name, create_indexed_slices(count), "same patient")
    (tmp_path / "in/a/IM3").unlink()
    unspaced = Series.from_array(create_indexed_slices(2))
    wavecnn.simulate_noise([tmp_path / "in", unspaced], tmp_path / "pairs.h5", "gaussian", 0.1)
    pairs = open_pairs(tmp_path / "pairs.h5")
    assert get_volume_lengths(pairs) == [4, 2, 2, 1, 1]
    np.testing.assert_array_equal([pair.slice_spacing for pair in pairs], [2.5] * 8 + [np.nan] * 2)


def test_pair_splits_volume_at_unmatched_slice(tmp_path, write_ct):
    for name in ("degraded", "clean"):
        write_ct(tmp_path / name, create_indexed_slices(6))
    dataset = pydicom.dcmread(tmp_path / "clean/IM3")
    dataset.ImagePositionPatient[2] += 1
    dataset.save_as(tmp_path / "clean/IM3")
    wavecnn.pair(tmp_path / "degraded", tmp_path / "clean", tmp_path / "pairs.h5")
    pairs = open_pairs(tmp_path / "pairs.h5")
    assert get_volume_lengths(pairs) == [3, 2]
    assert pairs[2].input_window[0, 0].tolist() == [0, 1, 2, 1, 0]


def test_images_yield_windows(indexed_pairs):
    x, y = indexed_pairs.images(8, context_slices=2)[0]
    assert (x[:, 0, 0].tolist(), y[:, 0, 0, 0].tolist()) == (EXPECTED_WINDOWS, list(range(8)))


def test_patch_slices_share_crop_and_orientation(tmp_path):
    slices = create_indexed_slices(5) + np.random.default_rng(0).integers(0, 99, (8, 8)) * 8
    pairs = from_arrays(slices, slices, tmp_path / "pairs.h5", units="any", volumes=[0] * 5)
    patches = pairs.patches(4, 32, context_slices=2, measure=lambda image: image[:1, :1, None] % 8)
    (x, statistics), y = patches[0]
    np.testing.assert_array_equal(x // 8, np.repeat(y // 8, 5, -1))
    np.testing.assert_array_equal(statistics, y[:, :1, :1] % 8)
    expected = [EXPECTED_WINDOWS[int(index)] for index in statistics.ravel()]
    assert (x[:, 0, 0] % 8).tolist() == expected


def test_multichannel_inputs_keep_their_channels():
    inputs = np.random.default_rng(0).random((1, 8, 8, 3), np.float32)
    stack = Stack(inputs[..., 1], np.zeros((1, 8, 8), bool), np.array(["a"]), np.ones(1))
    pairs = Pairs([Pair(Condition(stack, "channels", inputs), 0)], {})
    x, y = pairs.patches(4, 2)[0]
    np.testing.assert_array_equal(x[..., 1:2], y)
    np.testing.assert_array_equal(pairs.images()[0][0], inputs)


@pytest.mark.parametrize(
    "degradation",
    [
        RandomNoise(kinds=["gaussian"], correlated=0.5),
        RandomDose(geometries=["parallel"], filters=["ram-lak"], photons=(1e3, 1e6)),
    ],
    ids=["noise", "dose"],
)
def test_degraded_window_has_independent_noise_of_one_level(tmp_path, degradation):
    levels = np.array([0, 1, 2, 3, 4, 20])  # a volume of five slices, and a single image
    slices = np.broadcast_to(levels[:, None, None], (6, 32, 32))
    geometry = wavecnn.recon.ParallelGeometry(size=32, angles=1)
    pairs = from_arrays(
        slices,
        slices,
        tmp_path / "pairs.h5",
        units="hu",
        volumes="aaaaab",
        sinograms=np.zeros((6, *geometry.sinogram_shape)),
        geometry=geometry,
    )
    x, y = pairs.patches(32, 32, degradation, context_slices=2)[0]
    assert (x.shape, y.shape) == ((32, 32, 32, 5), (32, 32, 32, 1))
    deviations = x.std((1, 2))
    assert deviations.max() > 3 * deviations.min()
    assert (deviations.max(1) < 1.5 * deviations.min(1)).all()
    for window, truth in zip(x, y[:, 0, 0, 0], strict=True):
        indices = np.array(EXPECTED_WINDOWS[min(int(truth), 7)])
        correlations = np.corrcoef(window.reshape(-1, 5).T)
        is_same_slice = indices[:, None] == indices
        assert correlations[is_same_slice] == pytest.approx(1)
        assert (np.abs(correlations[~is_same_slice]) < 0.45).all()


def test_varied_dose_adds_noise_to_stored_input_windows(sparse_view_pairs, monkeypatch):
    geometry = wavecnn.recon.ParallelGeometry(size=64, angles=20)
    monkeypatch.setattr(VariedDose, "_sample_geometry", lambda self, size, rng: geometry)
    pairs = sparse_view_pairs.where(lambda pair: pair.index == 0).select(views=20)
    x, y = pairs.patches(64, 4, VariedDose(untouched=1), context_slices=2)[0]
    expected = np.sort(pairs[0].input_window.reshape(-1, 5).clip(-1024), 0)
    actual = np.sort(x.reshape(4, -1, 5).clip(-1024), 1)
    assert np.abs(actual - expected).mean() < 1
    assert y.mean() == pytest.approx(pairs[0].truth.mean())
