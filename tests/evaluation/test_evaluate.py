import csv
import json
import re
from pathlib import Path

import keras
import numpy as np
import pytest

import wavecnn
from wavecnn import InputError


@pytest.fixture
def identity_model():
    return wavecnn.models.wrap(keras.layers.Identity(), "hu", name="identity")


def test_training_and_validation_patients_are_not_in_test_rows(pair_file, identity_model):
    pairs = wavecnn.datasets.open_pairs(pair_file)
    identity_model.card.training_patients = pairs.patients[:2]
    identity_model.card.validation_patients = pairs.patients[2:3]
    evaluation = wavecnn.evaluate(pairs, identity_model)
    patient_counts = {row.split: row.patients for row in evaluation.rows}
    assert patient_counts == {"test": 2, "validation": 1, "training": 2}
    assert "not test results" in str(evaluation)


def test_output_formats_agree_and_escape_labels(pair_file, cli):
    file_name = "=<b>$x^$.keras"
    wavecnn.models.wrap(keras.layers.Rescaling(1, 100), "hu").save(file_name)
    report_options = ("--report", "r.html", "--json", "r.json", "--csv", "r.csv")
    output = cli("evaluate", pair_file, "--model", "fbp", "--model", file_name, *report_options)
    assert "-1000 to 1000 HU" in output

    rows = json.loads(Path("r.json").read_text())["rows"]
    assert [(row["condition"], row["method"]) for row in rows] == [
        (f"{views} views", method) for views in (20, 30) for method in ("input", "fbp", file_name)
    ]
    assert rows[2]["psnr_db"] < rows[1]["psnr_db"] == pytest.approx(rows[0]["psnr_db"], abs=0.01)
    assert f"{rows[5]['ssim']:.4f} +/- {rows[5]['ssim_ci95']:.4f}" in output
    csv_rows = list(csv.DictReader(Path("r.csv").read_text().splitlines()))
    assert (csv_rows[2]["method"], float(csv_rows[2]["ssim"])) == (f"'{file_name}", rows[2]["ssim"])

    page = Path("r.html").read_text()
    assert f"{rows[5]['psnr_db']:.2f}" in page
    assert "<b>" not in page
    assert re.findall(r'(?:src|href)="(.{14})', page) == ["data:image/png"] * 2


def test_text_table_is_aligned(pair_file):
    evaluation = wavecnn.evaluate(pair_file)
    patient_table, table, _ = evaluation.to_text(by_patient=True).split("\n\n")
    assert len(patient_table.splitlines()) == 1 + 2 * 5
    assert re.split(r"\s{2,}", table.splitlines()[1])[:5] == [
        "test",
        "20 views",
        "input",
        "5",
        "10",
    ]
    assert len(set(map(len, table.splitlines()))) == 1


def test_duplicate_model_names_get_distinct_labels(pair_file, identity_model):
    pairs = wavecnn.datasets.open_pairs(pair_file).select(20)
    rows = wavecnn.evaluate(pairs, [identity_model, identity_model]).rows
    assert [row.method for row in rows] == ["input", "identity", "identity (2)"]
    with pytest.raises(InputError, match=r"must be unique.*\['input'\]"):
        wavecnn.evaluate(pairs, {"input": identity_model})


def test_external_results_are_scored_in_the_given_window(pair_file, tmp_path):
    pairs = wavecnn.datasets.open_pairs(pair_file)
    for views in (20, 30):
        np.save(tmp_path / f"{views}-views.npy", [p.truth + views for p in pairs.select(views)])
    rows = wavecnn.evaluate(pairs, results={"external": tmp_path}, window=(-2000, 8000)).rows
    assert [row.psnr_db for row in rows[1::2]] == pytest.approx(20 * np.log10([1e4 / 20, 1e4 / 30]))


@pytest.mark.parametrize(
    ("file_name", "shape", "message"),
    [
        ("other.npy", (10, 64, 64), "20-views.npy.*no file of that name"),
        ("20-views.npy", (9, 64, 64), r"10 slices.*slice counts of \[9\]"),
        ("20-views.npy", (10, 64, 32), r"\(64, 64\).*\(64, 32\)"),
    ],
)
def test_mismatched_external_results_are_rejected(file_name, shape, message, pair_file, tmp_path):
    np.save(tmp_path / file_name, np.zeros(shape))
    with pytest.raises(InputError, match=message):
        wavecnn.evaluate(pair_file, results={"external": tmp_path})
