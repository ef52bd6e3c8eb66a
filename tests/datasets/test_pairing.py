import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import wavecnn
from wavecnn import InputError
from wavecnn.core.patients import hash_patient
from wavecnn.datasets import from_arrays, open_pairs

pytestmark = pytest.mark.usefixtures("skip_metadata_probe")


@pytest.fixture
def dose_directories(tmp_path, write_ct, phantoms):
    """Three patients in `low` and `full`. The low dose adds 10 HU, and has one more slice."""
    for index in range(3):
        hu, patient_id = phantoms(3, 40, index)[:, :32], f"DOE-{index}"
        write_ct(tmp_path / "low" / f"a{index}", hu + 10, patient_id)
        write_ct(tmp_path / "full" / f"b{2 - index}", hu[: 3 if index else 2], patient_id)


@pytest.mark.usefixtures("dose_directories")
def test_dicom_is_matched_by_patient_and_position(cli):
    output = cli("pair", "low", "full", "-o", "pairs.h5")
    assert f"No match for 1 of the 3 slice(s) of {Path('low/a0')}" in output
    pairs = open_pairs("pairs.h5")
    assert (len(pairs), len(pairs.patients), pairs.attributes["units"]) == (8, 3, "hu")
    assert all((pair.input - pair.truth == 10).all() for pair in pairs)


@pytest.mark.usefixtures("dose_directories")
def test_second_kernel_is_ambiguous_unless_series_are_selected(
    cli, run_failing_command, write_ct, tmp_path
):
    write_ct(tmp_path / "full" / "c", np.zeros((3, 32, 40)), "DOE-1", ConvolutionKernel="B70f")
    error = run_failing_command("pair", "low", "full", "-o", "pairs.h5")
    assert "ambiguous" in error
    assert "--clean-series" in error
    (row,) = (line for line in cli("info", "full").splitlines() if "B70f" in line)
    assert row.split()[0] == "4"
    assert "8 pair(s)" in cli("pair", "low", "full", "-o", "pairs.h5", "--clean-series", "1,2,3")


def test_different_field_of_view_is_refused(run_failing_command, write_ct, tmp_path):
    for name, spacing in (("low", 1), ("full", 1.1)):
        write_ct(tmp_path / name, np.zeros((2, 32, 40)), spacing=(spacing, spacing))
    assert "fields of view" in run_failing_command("pair", "low", "full", "-o", "pairs.h5")


def save_linear_model(path, units):
    import keras

    layers = [keras.Input((None, None, 1)), keras.layers.Conv2D(1, 1, kernel_initializer="ones")]
    wavecnn.models.wrap(keras.Sequential(layers), units=units).save(path)


@pytest.mark.usefixtures("dose_directories")
def test_training_and_evaluation_leak_no_patient_id(cli):
    save_linear_model("start.keras", "hu")
    output = cli("pair", "low", "full", "-o", "pairs.h5")
    options = ("--model", "start.keras", "--epochs", 1, "--val-patients", "DOE-1")
    output += cli("train", "pairs.h5", "-o", "model.keras", *options)
    card = wavecnn.presets.read_model_card("model.keras")
    assert hash_patient("DOE-1") in card.validation_patients
    options = ("--json", "r.json", "--csv", "r.csv", "--report", "r.html", "--by-patient")
    output += cli("evaluate", "pairs.h5", "--model", "model.keras", "--results", "x=low", *options)
    rows = json.loads(Path("r.json").read_text())["rows"]
    splits = [(row["split"], row["slices"]) for row in rows[::3]]
    assert splits == [("validation", 3), ("training", 5)]
    assert rows[2] == {**rows[0], "method": "x"}
    names = "pairs.h5", "model.keras", "r.json", "r.csv", "r.html"
    content = b"".join(Path(name).read_bytes() for name in names)
    for identifier in (b"DOE-", b"Doe^"):
        assert identifier not in content + (output + cli("info", "low")).encode()


def test_other_formats_are_matched_by_name_at_any_size(cli, run_failing_command):
    rng = np.random.default_rng(0)
    for directory in ("noisy", "clean"):
        Path(directory).mkdir()
    for name, shape in (("a", (20, 30)), ("b", (24, 18)), ("c", (20, 30))):
        clean = rng.integers(0, 200, shape).astype(np.uint8)
        Image.fromarray(clean).save(f"clean/{name}.png")
        np.save(f"noisy/{name}.npy", clean + 5.0)
    np.save("noisy/d.npy", np.zeros((9, 9)))
    assert str(Path("noisy/d.npy")) in cli("pair", "noisy", "clean", "-o", "pairs.h5")
    assert tuple(open_pairs("pairs.h5").attributes["data_range"]) == (0, 199)
    assert "is for CT in HU" in run_failing_command(
        "evaluate", "pairs.h5", "--model", "sparse-view"
    )

    save_linear_model("start.keras", "any")
    options = ("--model", "start.keras", "--epochs", 3, "--val-patients", "b")
    cli("train", "pairs.h5", "-o", "model.keras", *options)
    before, after = wavecnn.evaluate("pairs.h5", "model.keras", window=(0, 255)).rows[:2]
    assert after.rmse < before.rmse == pytest.approx(5)

    Image.open("clean/a.png").save("clean/a.tif")
    assert "ambiguous" in run_failing_command("pair", "noisy", "clean", "-o", "other.h5")


def test_arrays_with_sinograms_support_sinogram_methods(tmp_path, phantoms):
    clean = phantoms(2, 32)
    geometry = wavecnn.recon.ParallelGeometry(size=32, angles=20, pixel_size=5)
    sinograms = wavecnn.recon.Projector(geometry).project(wavecnn.recon.to_attenuation(clean))
    fbp = wavecnn.reconstruct(sinograms, geometry, units="hu")
    options = {"units": "hu", "patients": ["x", "y"]}
    with pytest.raises(InputError, match="needs sinograms"):
        wavecnn.evaluate(from_arrays(fbp, clean, tmp_path / "a.h5", **options), "fbp")
    with pytest.raises(InputError, match="Received: only `sinograms`"):
        from_arrays(fbp, clean, tmp_path / "b.h5", sinograms=sinograms, **options)
    options |= {"sinograms": sinograms, "geometry": geometry}
    pairs = from_arrays(fbp, clean, tmp_path / "b.h5", **options)
    input_row, fbp_row = wavecnn.evaluate(pairs, "fbp").rows
    assert (input_row.patients, input_row.psnr_db) == (2, pytest.approx(fbp_row.psnr_db, abs=0.01))
