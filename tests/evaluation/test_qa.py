import dataclasses
import json
import re

import keras
import numpy as np
import pytest

import wavecnn
from wavecnn.core.card import Card
from wavecnn.evaluation.qa import tables
from wavecnn.models.base import VOLUME_MODEL_NAME, build_image_model
from wavecnn.models.flagships import BlindNoiseLevel

# All runs share one geometry, so the projector compiles once.
SETTINGS = {"views": [90], "photons": [4e6], "scans": 4, "size": 128, "ascent_steps": 4}
BLUR_SIGMA_MM = 1.8
PIXEL_SIZE = 1.6


def build_blur_model():
    """Return a Gaussian blur that also adds 5 HU."""
    taps = np.exp(-0.5 * (np.arange(-4, 5) * PIXEL_SIZE / BLUR_SIGMA_MM) ** 2)
    network = keras.Sequential([keras.layers.Conv2D(1, len(taps), padding="same")])
    model = wavecnn.models.wrap(network, "hu", name="<b>blur")
    model.set_weights([np.outer(taps, taps)[..., None, None] / taps.sum() ** 2, np.array([5])])
    return model


def build_opening_model():
    """Return a grayscale opening, which erases small bright features and preserves edges."""
    layers = keras.layers
    erosion = [layers.Rescaling(-1), layers.MaxPooling2D(4, 1, "same"), layers.Rescaling(-1)]
    network = keras.Sequential([*erosion, layers.MaxPooling2D(4, 1, "same")])
    return wavecnn.models.wrap(network, "hu", name="opening")


@pytest.fixture(scope="module")
def report():
    """A run that tests the blur, with the opening as its baseline."""
    return wavecnn.qa(build_blur_model(), baseline=build_opening_model(), **SETTINGS)


def test_fbp_is_accurate_and_recovers_all_lesions(report):
    fbp = report.conditions[0].methods["fbp"]
    assert max(map(abs, [*fbp["hu_error"].values(), fbp["uniformity"]])) < 2
    assert [len(rows) for rows in fbp["recovery"].values()] == [9, 9]
    assert all(0.85 < row["share"] < 1.02 for row in fbp["recovery"]["phantom"])
    # The clinical slice has pixels of about 3 mm at this matrix size, which blurs small lesions.
    min_shares = {3: 0.3, 5: 0.6, 10: 0.85}
    assert all(min_shares[row["diameter"]] < row["share"] < 1 for row in fbp["recovery"]["slices"])
    assert fbp["transfer"]["low"]["f50"] == pytest.approx(fbp["transfer"]["high"]["f50"], rel=0.1)


def test_blur_lowers_the_ttf_and_preserves_detectability(report):
    fbp, _, blur = report.conditions[0].methods.values()
    fbp_ttf, blur_ttf = fbp["transfer"]["high"], blur["transfer"]["high"]
    gaussian = np.exp(-2 * (np.pi * BLUR_SIGMA_MM * np.array(fbp_ttf["frequency"])) ** 2)
    np.testing.assert_allclose(blur_ttf["curve"], gaussian * fbp_ttf["curve"], atol=0.03)
    assert blur["noise"]["peak_shift"] < -0.1
    assert blur["hu_error"]["water"] == pytest.approx(5, abs=1)
    assert blur["stability"]["gain"] == pytest.approx(1, abs=0.1)
    assert blur["detectability_over_fbp"]["value"] == pytest.approx(1, abs=0.08)
    assert {"blur", "shift"} <= {flag["kind"] for flag in report.flags}


def test_erasure_of_small_lesions_is_flagged(report):
    flags = dataclasses.replace(report, model="opening").flags
    texts = [flag["text"] for flag in flags if flag["kind"] == "erasure"]
    assert "3 mm at 100 HU" in texts[0]
    assert "10 mm at 100 HU" not in texts[0]


def test_html_matches_json_and_escapes_the_model_name(report):
    page, (condition,) = report.to_html(), json.loads(report.to_json())["conditions"]
    cells = "|".join(re.findall(r"<td[^>]*>([^<]*)</td>", page))
    formatters = (
        tables.format_accuracy,
        tables.format_noise,
        tables.format_detectability,
        tables.format_stability,
    )
    for measurements in condition["methods"].values():
        for formatter in formatters:
            assert "|".join(formatter(measurements).values()) in cells
    assert "matrix size of 128 \N{MULTIPLICATION SIGN} 128" in page
    assert "<b>" not in page
    assert page.count("data:image/png") == 3


def test_text_has_one_row_for_each_method_and_the_flags(report):
    header, *lines = report.to_text().splitlines()
    assert "cycles/mm" in header
    assert [re.split(r"\s{2,}", line)[1] for line in lines[:3]] == ["fbp", "opening", "<b>blur"]
    assert sum(line.startswith("Flag, 90 views") for line in lines) == len(report.flags)


def test_classical_denoiser_receives_the_noise_level_only_by_name():
    instance = wavecnn.baselines.WaveletShrinkage(sigma=1e-9)
    result = wavecnn.qa(instance, baseline="wavelet", **SETTINGS)
    fbp, by_name, by_instance = result.conditions[0].methods.values()
    assert result.model == "wavelet (tested)"
    assert by_name["noise"]["deviation"] < 0.7 * fbp["noise"]["deviation"]
    assert by_instance["noise"]["deviation"] == pytest.approx(fbp["noise"]["deviation"], rel=0.01)
    assert not by_name["stability"]["own_ascent"]


def build_slice_averaging_model():
    """Return a volume model that averages its five slices."""
    slices, noise_level = keras.Input((None, None, 5)), keras.Input((1, 1, 1))
    mean = keras.ops.mean(slices, -1, keepdims=True) + noise_level
    volume_model = keras.Model([slices, noise_level], mean, name=VOLUME_MODEL_NAME)
    return build_image_model(
        lambda image, level: volume_model([keras.ops.concatenate([image] * 5, -1), level]),
        Card(name="average", context_slices=2),
        statistics=BlindNoiseLevel,
    )


def test_volume_model_receives_independent_noise_and_extended_lesions(report):
    result = wavecnn.qa(build_slice_averaging_model(), baseline="fbp", **SETTINGS)
    fbp, average = result.conditions[0].methods.values()
    expected_std = report.conditions[0].methods["fbp"]["noise"]["deviation"]
    assert fbp["noise"]["deviation"] == pytest.approx(expected_std, rel=1e-4)
    assert average["noise"]["deviation"] == pytest.approx(expected_std / 5**0.5, rel=0.05)
    assert average["detectability_over_fbp"]["value"] == pytest.approx(5**0.5, rel=0.25)
    for background in ("phantom", "slices"):
        fbp_shares, shares = (
            [r["share"] for r in m["recovery"][background]] for m in (fbp, average)
        )
        assert shares == pytest.approx(fbp_shares, abs=0.01)
    assert average["stability"]["gain"] == pytest.approx(fbp["stability"]["gain"], rel=0.01)
    assert result.to_dict()["settings"]["context"] == "volume"
    assert (fbp["context_slices"], average["context_slices"]) == (0, 2)
    assert "Context: volume. average received neighboring slices" in result.to_text()


def test_context_none_gives_a_volume_model_single_slices():
    result = wavecnn.qa(build_slice_averaging_model(), baseline="fbp", context="none", **SETTINGS)
    fbp, average = result.conditions[0].methods.values()
    assert average["noise"]["deviation"] == pytest.approx(fbp["noise"]["deviation"], rel=1e-3)
    assert result.to_dict()["settings"]["context"] == "none"
    assert "Context: none" in result.to_text()


def test_cli_runs_a_sinogram_model_on_user_slices(cli, dicom_directory, tmp_path):
    model = wavecnn.models.sparse_view_dc(2, 1, widths=[4], depths=[1])
    model.card.context_slices = 2
    model.save(tmp_path / "m.keras")
    options = ("--views", 90, "--photons", 4e6, "--scans", 4, "--baseline", "fbp")
    options += ("--size", SETTINGS["size"], "--ascent-steps", 1)
    paths = ("--slices", dicom_directory / "4", "-o", "r.html", "--json", "r.json")
    assert "No flags" in cli("qa", "--model", "m.keras", *options, *paths)
    json_text = (tmp_path / "r.json").read_text()
    measurements = json.loads(json_text)["conditions"][0]["methods"]["sparse-view-dc"]
    assert len(measurements["worst_patches"]) == 4
    assert measurements["stability"]["own_ascent"]
    assert "DOE" not in json_text
    page = (tmp_path / "r.html").read_text()
    assert "Context: volume" in page
    assert "Pancreas" not in page


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--views 4", "from 8"),
        ("--photons nan", "photons=nan"),
        ("--scans 1", "from 4"),
        ("--json r.html", "different files"),
        ("--baseline nothing", "unknown model"),
        ("--slices missing", "does not exist"),
        ("--units hu", "--slices"),
    ],
)
def test_invalid_option_fails_with_one_line(options, message, run_failing_command):
    arguments = ("qa", "--model", "sparse-view", "-o", "r.html", *options.split())
    assert message in run_failing_command(*arguments)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"size": 100}, "size=100"),
        ({"ascent_steps": 0}, "ascent_steps=0"),
        ({"context": "volume"}, "context='volume'"),
        ({"views": []}, "0 combinations"),
    ],
)
def test_invalid_argument_is_named_in_the_error(arguments, message):
    with pytest.raises(wavecnn.InputError, match=message):
        wavecnn.qa("fbp", **arguments)
