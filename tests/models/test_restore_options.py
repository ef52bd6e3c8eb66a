"""The `restore` options that act on a model's result."""

import keras
import numpy as np
import pytest

import wavecnn

IMAGE = np.random.default_rng(0).normal(0, 40, (64, 64)).round().astype("f")


@pytest.fixture(scope="module")
def model_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "blur.keras"
    wavecnn.models.wrap(keras.layers.AveragePooling2D(3, 1, "same"), "hu").save(path)
    return path


def test_strength_blends_result_with_input(cli, run_failing_command, model_path):
    np.save("in.npy", IMAGE)
    command = ["restore", "in.npy", "--units", "hu", "--model", model_path, "--strength"]
    for strength in (0, 0.25, 1):
        cli(*command, strength, "-o", f"{strength}.npy")
    np.testing.assert_array_equal(np.load("0.npy"), IMAGE)
    expected = 0.75 * IMAGE + 0.25 * np.load("1.npy")
    np.testing.assert_allclose(np.load("0.25.npy"), expected, atol=1e-3)
    assert "from 0 to 1" in run_failing_command(*command, 1.5, "-o", "x.npy")


def test_report_shows_residual_and_omits_patient_name(
    cli, run_failing_command, model_path, tmp_path, write_ct
):
    write_ct(tmp_path / "Doe Jane", [IMAGE])
    command = ["restore", "Doe Jane", "--model", model_path, "--report", "r.html", "-o"]
    cli(*command, "out")
    page, residual = (tmp_path / "r.html").read_text(), IMAGE - wavecnn.io.read("out").pixels
    assert page.count("data:image/png") == 1
    assert "Doe" not in page.split("base64")[0]
    reported_deviation = float(page.split("deviation of ")[1].split()[0])
    assert reported_deviation == pytest.approx(residual.std(), rel=0.02)
    assert "exists" in run_failing_command(*command, "other")
