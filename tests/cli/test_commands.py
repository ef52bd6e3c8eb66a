import os
import re
import subprocess
import sys
from importlib import resources
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import wavecnn

MR_PATH = resources.files("pydicom") / "data" / "test_files" / "MR_small.dcm"
PAPER_PRESET = "wavelet-residual-cnn"


def run_subprocess(*arguments):
    environment = {k: v for k, v in os.environ.items() if k != "TF_CPP_MIN_LOG_LEVEL"}
    command = [sys.executable, "-m", "wavecnn", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False, env=environment)


@pytest.mark.slow
def test_demo_restores_a_real_slice_without_warnings(tmp_path):
    process = run_subprocess("demo", "-o", tmp_path)
    assert (process.returncode, process.stderr) == (0, "")
    input_psnr, output_psnr = map(float, re.findall(r"PSNR (\S+)", process.stdout))
    assert output_psnr > input_psnr + 5
    assert np.asarray(Image.open(tmp_path / "wavecnn-demo.png")).std() > 30


@pytest.mark.parametrize(
    ("arguments", "expected_status"),
    [("--help", 0), ("models", 0), ("info .", 0), ("restore", 2), ("restore x -o y.npy", 1)],
)
def test_lightweight_commands_import_no_framework(arguments, expected_status, dicom_directory):
    script = (
        f"import sys; from wavecnn.cli import run; status = run({arguments.split()});"
        "print(status, sorted({'keras', 'tensorflow', 'jax'} & set(sys.modules)))"
    )
    output = subprocess.check_output([sys.executable, "-c", script], cwd=dicom_directory, text=True)
    assert output.splitlines()[-1] == f"{expected_status} []"


def test_errors_name_the_argument_in_python_and_the_option_in_the_cli(run_failing_command):
    np.save("a.npy", np.ones((12, 12)))
    np.save("b.npy", np.ones((12, 12)))
    with pytest.raises(wavecnn.InputError, match="`overwrite=True`"):
        wavecnn.restore_files("a.npy", "b.npy", "median")
    assert "--overwrite" in run_failing_command("restore", "a.npy", "-o", "b.npy")


def test_models_lists_presets_and_baselines(cli):
    names = [line.split()[0] for line in cli("models").splitlines()]
    assert {"denoise", "low-dose-ct", "sparse-view", PAPER_PRESET, "fbp", "tv", "nlm"} <= set(names)


@pytest.mark.parametrize(
    ("command", "expected_message"),
    [
        ("restore missing.npy -o o.npy", "missing.npy does not exist"),
        ("restore invalid.npy -o o.npy", "cannot read invalid.npy"),
        ("restore invalid.h5 -o o.npy", "invalid.h5 as HDF5"),
        ("restore empty -o o.npy", "no images in empty"),
        ("restore a.npy -o o.npy --model sparse-view", "--units hu"),
        ("restore a.npy -o o.npy --units hu --model best", "unknown model 'best'"),
        (
            "restore a.npy -o o.npy --units hu --model invalid.keras",
            "invalid.keras as a Keras model",
        ),
        ("restore a.npy -o o.npy --units hu --model sparse-view-dc", "needs sinograms"),
        ("restore a.npy -o o.bmp --units hu", "cannot write .bmp"),
        ("restore a.npy -o o.png --units hu", "--window"),
        ("restore a.npy -o o.png --units hu --window 5:1", "--window must satisfy low < high"),
        ("restore a.npy -o o.dcm --units hu", "DICOM output needs"),
        ("restore a.npy -o out --units hu --format bmp", "format must be"),
        ("restore {ct} -o out --series 6", "no series 6"),
        ("restore a.npy -o invalid.npy --units hu", "--overwrite"),
        ("restore a.npy -o a.npy --units hu --overwrite", "would replace the input"),
        ("restore a.npy -o a.npy/o.npy --units hu", "inside the input"),
        ("restore nan.npy -o new/o.npy --units hu", "NaN or infinity in slice 1"),
        ("restore {mr} -o o.npy --units hu --model sparse-view", "a model that fits"),
        ("restore {ct} -o o.npy", "5 series"),
        ("restore a.npy", "Missing option '-o'"),
        ("reconstruct a.npy -o o.npy --size 0", "size must be"),
        ("reconstruct a.npy -o o.npy --pixel-size -1", "--pixel-size must be"),
        ("reconstruct a.npy -o o.npy --filter sharp", "ram-lak, shepp-logan"),
        ("reconstruct a.npy -o o.npy --units hu", "--pixel-size"),
        ("reconstruct a.npy -o o.npy --geometry invalid.h5", "as a geometry"),
        ("simulate-sparse-view {ct} -o p.h5 --views 0", "views must be"),
        ("simulate-sparse-view {ct} -o p.h5 --views 9,x", "view counts such as"),
        ("simulate-sparse-view {ct} -o p.h5 --views 9,9", "twice"),
        ("simulate-sparse-view {ct} -o p.h5 --size -4", "size must be"),
        ("simulate-sparse-view {ct} -o p.h5 --size -4 --geometry fan", "size must be"),
        ("simulate-sparse-view {ct} -o p.h5 --photons 0", "photons must be"),
        ("simulate-sparse-view {ct} -o p.h5 --engine fast", "engine must be"),
        ("simulate-sparse-view {ct} -o p.h5 --seed -1", "seed must be"),
        ("simulate-sparse-view {mr} -o p.h5", "is MR"),
        ("train invalid.h5 --model {paper} -o m.keras", "as a pair file"),
        ("train {pairs} --model {paper} -o m.h5", "end in .keras"),
        ("train {pairs} --model {paper} -o m.keras --epochs 0", "epochs must be"),
        ("train {pairs} --model {paper} -o m.keras --minutes nan", "minutes must be"),
        ("train {pairs} --model {paper} -o m.keras --val 2", "between 0 and 1"),
        ("train {pairs} --model {paper} -o m.keras --val {pairs}", "in both"),
        ("train {pairs} --model {paper} -o m.keras --resume", "nothing to resume"),
        ("train {pairs} --model tv -o m.keras", "no weights"),
        ("evaluate {pairs} --model best --json r.json", "unknown model"),
        ("evaluate {pairs} --model fbp --json {pairs} --overwrite", "would replace the input"),
        ("evaluate {pairs} --results external", "NAME=DIR"),
        ("evaluate {pairs} --results external=a.npy", "20-views.npy"),
        ("pair {ct} a.npy -o p.h5", "--units hu"),
        ("info missing", "does not exist"),
        ("export sparse-view-dc -o out", "--geometry"),
        ("export {paper} -o invalid.h5", "not a directory"),
    ],
)
def test_invalid_input_prints_one_line_and_writes_nothing(
    command, expected_message, run_failing_command, dicom_directory, pair_file
):
    np.save("a.npy", np.ones((12, 12)))
    np.save("nan.npy", np.ones((2, 12, 12)) * [[[1]], [[np.nan]]])
    Path("empty").mkdir()
    for suffix in ("npy", "h5", "keras"):
        Path(f"invalid.{suffix}").write_text("invalid")
    placeholders = {"ct": dicom_directory, "mr": MR_PATH, "pairs": pair_file, "paper": PAPER_PRESET}
    assert expected_message in run_failing_command(
        *(word.format(**placeholders) for word in command.split())
    )
