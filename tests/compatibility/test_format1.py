"""Stored format-1 pair files and models give the numbers that they gave when they were written."""

import json
from pathlib import Path

import numpy as np
import pytest

import wavecnn
from wavecnn.recon.geometry import Geometry

DIRECTORY = Path(__file__).with_name("format1")
EXPECTED = dict(np.load(DIRECTORY / "expected.npz"))
PAIR_FILES = ["sparse_view", "low_dose", "noise", "pair", "from_arrays"]


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, atol=1e-4 * np.abs(expected).max())


@pytest.mark.parametrize("name", PAIR_FILES)
def test_pair_file_keeps_its_arrays_scores_and_splits(name):
    with wavecnn.datasets.open_pairs(DIRECTORY / f"{name}.h5") as pairs:
        fields = ["input", "truth", "padding", "pixel_size"]
        fields += ["sinogram", "scaled_sinogram"] if f"{name}.sinogram" in EXPECTED else []
        for field in fields:
            actual = [getattr(pair, field) for pair in pairs]
            np.testing.assert_allclose(actual, EXPECTED[f"{name}.{field}"], rtol=1e-6)
        assert_close(wavecnn.evaluate(pairs).rows[0].psnr_db, EXPECTED[f"{name}.psnr_db"])
        indices = [pairs.split(seed=seed)[1][0].index for seed in range(6)]
        assert indices == EXPECTED[f"{name}.validation_indices"].tolist()


@pytest.mark.parametrize("name", PAIR_FILES)
def test_validation_patients_are_selected_by_plain_id(name):
    with wavecnn.datasets.open_pairs(DIRECTORY / f"{name}.h5") as pairs:
        assert [pair.index for pair in pairs.split(patients=["000102"])[1]] == [1]


def test_external_results_are_matched_to_a_stored_pair_file(tmp_path):
    for index, image in enumerate(EXPECTED["degraded"], 1):
        np.save(tmp_path / f"00010{index}.npy", image)
    rows = wavecnn.evaluate(DIRECTORY / "pair.h5", results={"copy": tmp_path}).rows
    assert rows[1].psnr_db == pytest.approx(rows[0].psnr_db, abs=0.01)


@pytest.mark.parametrize("name", ["sparse_view", "low_dose_ct", "denoise", "wrap"])
def test_image_model_keeps_its_output(name):
    model = wavecnn.load_model(DIRECTORY / f"{name}.keras")
    expected = EXPECTED[f"{name}.output"][0, ..., 0]
    assert np.abs(expected - EXPECTED["image"]).max() > 5
    assert_close(model(EXPECTED["image"][None, ..., None])[0, ..., 0], expected)


def test_sinogram_model_keeps_its_output():
    geometry = Geometry.from_dict(json.loads(str(EXPECTED["geometry"])))
    model = wavecnn.load_model(DIRECTORY / "sparse_view_dc.keras").for_geometry(geometry)
    assert_close(model(EXPECTED["sinogram"][..., None]), EXPECTED["sparse_view_dc.output"])


def test_stored_model_recognizes_its_patients_in_a_stored_pair_file():
    rows = wavecnn.evaluate(DIRECTORY / "low_dose.h5", DIRECTORY / "wrap.keras").rows
    assert [row.split for row in rows[::2]] == ["test", "validation", "training"]
