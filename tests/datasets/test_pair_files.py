import json
import shutil

import h5py
import numpy as np
import pytest

import wavecnn
from wavecnn import InputError
from wavecnn.core.patients import hash_patient
from wavecnn.datasets import from_arrays, open_pairs, simulate_sparse_view
from wavecnn.recon import ParallelGeometry, Projector, to_attenuation

pytestmark = pytest.mark.usefixtures("skip_metadata_probe")


def test_file_has_documented_layout(pair_file, phantoms):
    with h5py.File(pair_file) as file:
        assert (file.attrs["format_version"], file.attrs["seed"]) == (2, 0)
        assert file.attrs["projection"] == "distance-driven"
        stack = file["stacks/0"]
        expected_truth = phantoms(2, 128).reshape(2, 64, 2, 64, 2).mean((2, 4))
        np.testing.assert_allclose(stack["truth"][:2], expected_truth, atol=1e-3)
        assert stack["patient"][0].decode() == hash_patient("DOE-0")
        assert list(stack["pixel_size"][::2]) == [4, 4.5, 5, 5.5, 6]
        assert list(stack["series_id"]) == [0, 0, 1, 1, 2, 2, 3, 3, 4, 4]
        assert list(stack["slice_index"]) == [0, 1] * 5
        assert list(stack["volume_index"]) == [0] * 10
        assert list(stack["slice_spacing"]) == [2.5] * 10
        assert stack["inputs/1/image"].shape == (10, 64, 64)
        assert stack["inputs/1/sinogram"].shape == (10, 30, 92)
        assert len(json.loads(stack["inputs/1/geometry"][()])["angles"]) == 30
    assert b"DOE-" not in pair_file.read_bytes()
    assert b"Doe^" not in pair_file.read_bytes()


def test_sinograms_are_line_integrals_from_finer_grid(sparse_view_pairs):
    pair = sparse_view_pairs[7]
    projector = Projector(ParallelGeometry(size=64, angles=20, pixel_size=pair.pixel_size))
    difference = projector.project(to_attenuation(pair.truth)) - pair.sinogram
    assert 1e-4 < np.linalg.norm(difference) / np.linalg.norm(pair.sinogram) < 0.02
    fbp = wavecnn.reconstruct(pair.sinogram, projector.geometry, units="hu")
    np.testing.assert_allclose(fbp, pair.input, atol=0.5)


def test_engines_agree_and_seed_determines_noise(dicom_directory, tmp_path):
    pytest.importorskip("astra")

    def simulate_input(name, **options):
        simulate_sparse_view(dicom_directory / "0", tmp_path / name, [20], 64, **options)
        return open_pairs(tmp_path / name)[1].input

    astra_input, keras_input = (simulate_input(name, engine=name) for name in ("astra", "keras"))
    np.testing.assert_allclose(astra_input, keras_input, atol=0.5)
    seeds = {"first": 1, "repeat": 1, "other": 2}
    first, _, other = (simulate_input(name, photons=1e4, seed=seeds[name]) for name in seeds)
    assert (tmp_path / "first").read_bytes() == (tmp_path / "repeat").read_bytes()
    assert np.abs(first - other).mean() > 5


def test_rectangular_slice_keeps_aspect_ratio_and_padding_becomes_air(tmp_path, write_ct):
    rows, columns = np.ogrid[-29.5:30, -49.5:50]
    hu = np.where(np.hypot(2 * rows, 1.6 * columns) < 40, 0, -1000)
    hu[:6] = -3024
    write_ct(tmp_path / "in", [hu], spacing=(2, 1.6))
    simulate_sparse_view(tmp_path / "in", tmp_path / "pairs.h5", [20], 80)
    (pair,) = open_pairs(tmp_path / "pairs.h5")
    disk = pair.truth > -500
    assert (pair.pixel_size, disk.any(0).sum(), disk.any(1).sum()) == (2, 40, 40)
    assert (pair.padding.all(1).sum(), pair.truth.min()) == (26, -1000)


def test_geometry_file_is_in_millimeters(dicom_directory, tmp_path):
    fields = {"kind": "fan", "source_to_axis": 600, "source_to_detector": 900, "pitch": 9}
    (tmp_path / "geometry.json").write_text(json.dumps({**fields, "size": 64, "angles": 120}))
    simulate_sparse_view(
        dicom_directory / "0", tmp_path / "pairs.h5", geometry=tmp_path / "geometry.json"
    )
    pair = open_pairs(tmp_path / "pairs.h5")[0]
    assert (pair.pixel_size, pair.geometry.views, pair.truth[:10].max()) == (6, 120, -1000)
    assert np.abs(pair.input - pair.truth).mean() < 25


@pytest.mark.parametrize(("fraction", "expected_count"), [(0.01, 1), (0.4, 2), (0.99, 4)])
def test_split_shares_no_patient(sparse_view_pairs, fraction, expected_count):
    training, validation = sparse_view_pairs.split(fraction, seed=expected_count)
    assert (len(training) + len(validation), len(validation.patients)) == (20, expected_count)
    assert not set(training.patients) & set(validation.patients)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda pairs: pairs.split(1), "Received: val=1"),
        (lambda pairs: pairs.split(patients=pairs.patients), "1 to 4 of the 5 patients"),
        (lambda pairs: pairs.select(views=7), r"one of \[20, 30\]. Received: views=7"),
        (lambda pairs: pairs.sinograms(), "one geometry"),
        (lambda pairs: pairs.patches(65), "1 to 64 pixels. Received: size=65"),
        (lambda pairs: pairs.images(0), "Received: batch_size=0"),
        (lambda pairs: pairs[0].get_window(-1), "Received: context_slices=-1"),
    ],
)
def test_invalid_argument_is_named(sparse_view_pairs, call, message):
    with pytest.raises(InputError, match=message):
        call(sparse_view_pairs)


def test_patches_are_aligned_and_change_each_epoch(pair_file, tmp_path):
    with h5py.File(shutil.copy(pair_file, tmp_path / "pairs.h5"), "r+") as file:
        file["stacks/0/inputs/0/image"][:] = file["stacks/0/truth"][:] + 7
    patches = open_pairs(tmp_path / "pairs.h5").select(views=20).patches(32, batch_size=8)
    x, y = patches[0]
    assert (len(patches), x.shape) == (5, (8, 32, 32, 1))
    np.testing.assert_array_equal(x, y + 7)
    np.testing.assert_array_equal(patches[0][0], x)
    patches.on_epoch_end()
    assert not np.array_equal(patches[0][0], x)


@pytest.mark.parametrize(("balance", "expected_fraction"), [(True, 1 / 4), (False, 1 / 10)])
def test_balance_weights_patient_by_square_root(tmp_path, balance, expected_fraction):
    images = np.zeros((10, 2, 2))
    images[0] = 1
    pairs = from_arrays(images, images, tmp_path / "p.h5", units="any", patients="a" + 9 * "b")
    _, y = pairs.patches(1, 600, balance=balance)[0]
    assert y.mean() == pytest.approx(expected_fraction, abs=0.05)


def test_detail_avoids_constant_patches(tmp_path):
    image = np.zeros((1, 8, 64))
    image[..., 32:] = np.random.default_rng(0).random((8, 32))
    pairs = from_arrays(image, image, tmp_path / "pairs.h5", units="any")
    uniform, detailed = (pairs.patches(8, 300, detail=detail)[0][1] for detail in (False, True))
    constant_fractions = [(y.std((1, 2, 3)) == 0).mean() for y in (uniform, detailed)]
    assert constant_fractions == pytest.approx([25 / 57, (25 / 57) ** 2], abs=0.08)


def test_later_format_version_is_refused(tmp_path):
    with h5py.File(tmp_path / "pairs.h5", "w") as file:
        file.attrs.update(format="wavecnn-pairs", format_version=3)
    with pytest.raises(InputError, match="format version 3"):
        open_pairs(tmp_path / "pairs.h5")
