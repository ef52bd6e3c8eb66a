"""The training data of the papers' presets."""

import numpy as np
import pytest

import wavecnn
from wavecnn.core.patients import hash_patient
from wavecnn.datasets import domain_randomization, open_pairs, simulate_varied
from wavecnn.datasets.augmentation import sample_training_images
from wavecnn.datasets.ct_augmentation import load_ct_slices, sample_ct_slices
from wavecnn.datasets.reading import read_ct_series
from wavecnn.recon import ParallelGeometry


def test_training_images_follow_fractions_and_seed(dicom_directory):
    series = wavecnn.io.read_all(dicom_directory)
    sources = {"ct": series[:1], "mri": series[1:2]}
    fractions = {"ct": 0.5, "mri": 0.3, "phantom": 0.2}
    pairs, repeat = (sample_training_images(sources, 20, 1, fractions) for _ in range(2))
    patients = [pair.patient for pair in pairs]
    categories = series[0].patient, series[1].patient, "phantom"
    assert [patients.count(patient) for patient in categories] == [10, 6, 4]
    assert all(0 <= pair.truth.min() <= pair.truth.max() <= 1 for pair in pairs)
    assert len({pair.truth.sum() for pair in pairs}) > 15
    np.testing.assert_equal([pair.truth for pair in pairs], [pair.truth for pair in repeat])


def test_zoomed_ct_slices_keep_their_physical_area(tmp_path, write_ct):
    coordinates = np.arange(64) - 31.5
    disk = np.where(np.hypot(coordinates, coordinates[:, None]) < 12, 0, -1000)
    slices = load_ct_slices(read_ct_series(write_ct(tmp_path, [disk], spacing=(2, 2))))
    pairs = sample_ct_slices(slices, 5).where(lambda pair: pair.patient != "phantom")
    assert len({pair.pixel_size for pair in pairs}) > 2
    areas = [(pair.truth > -500).sum() * pair.pixel_size**2 for pair in pairs]
    assert areas == pytest.approx([np.pi * 24**2] * len(pairs), rel=0.03)


def test_random_geometries_cover_both_beams_and_all_sizes():
    rng = np.random.default_rng(0)
    geometries = [domain_randomization._sample_geometry(rng) for _ in range(100)]
    assert {geometry.size for geometry in geometries} == {256, 320, 384, 512}
    assert 10 <= sum(geometry.kind == "fan" for geometry in geometries) <= 30
    assert 70 < np.median([geometry.views for geometry in geometries]) < 180


def test_varied_scans_are_consistent_with_their_truth(dicom_directory, tmp_path, monkeypatch):
    geometry = ParallelGeometry(size=32, angles=60)
    monkeypatch.setattr(domain_randomization, "_sample_geometry", lambda rng: geometry)
    assert simulate_varied(dicom_directory, tmp_path / "pairs.h5", scanners=1) == 32
    pairs = open_pairs(tmp_path / "pairs.h5")
    assert {hash_patient("DOE-3"), "phantom"} <= set(pairs.patients)
    assert len({pair.truth.sum() for pair in pairs}) == 32
    assert not pairs.has_volumes
    noiseless = pairs.where(lambda pair: not pair.condition.photons[pair.index])
    assert 10 < len(noiseless) < 30
    for pair in noiseless:
        expected_mass = wavecnn.recon.to_attenuation(pair.truth).sum() * pair.pixel_size
        np.testing.assert_allclose(pair.sinogram.sum(1), expected_mass, rtol=0.01)
        assert np.abs(pair.input - pair.truth).mean() < 60
