"""Damaged archives, signals and full disks, through the command line."""

import os
import shutil
import signal
import subprocess
import sys
import time
from importlib import resources
from pathlib import Path

import keras
import numpy as np
import pytest
import tifffile

import wavecnn
from wavecnn.cli import run

COMMAND = [sys.executable, "-m", "wavecnn"]
PYDICOM = resources.files("pydicom") / "data" / "test_files"
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and limits")


@pytest.fixture(scope="module")
def identity_model(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "identity.keras"
    wavecnn.models.wrap(keras.layers.Identity(), units="any", radius=0).save(path)
    return path


def list_output_files(directory):
    return {
        path.relative_to(directory): path.stat().st_mtime_ns
        for path in Path(directory).rglob("*")
        if path.is_file() and ".wavecnn-" not in str(path)
    }


@pytest.mark.parametrize("dtype", ["u1", ">i2", "i4", "f4", "f8"])
def test_an_identity_model_changes_no_stored_bit(cli, identity_model, dtype):
    values = np.random.default_rng(0).uniform(0, 1e9, (2, 5, 7))
    array = (values if dtype[-1] in "48" else values % 250).astype(dtype)
    np.save("a.npy", array)
    for name in ("a.tif", "a.nii.gz", "a.h5", "a.npy"):
        if name == "a.tif":
            tifffile.imwrite(name, array)
        elif name != "a.npy":
            wavecnn.io.write(array, name)
        cli("restore", name, "-o", f"out-{name}", "--model", identity_model)
        restored = wavecnn.io.read(f"out-{name}")
        np.testing.assert_array_equal(restored, array)
        assert restored.storage.dtype.name == wavecnn.io.read(name).storage.dtype.name


def test_a_dicomdir_export_restores_its_ct_and_names_the_rest(cli):
    output = cli("restore", PYDICOM / "dicomdirtests", "-o", "out", "--model", "low-dose-ct")
    assert "9 slice(s) of 2 series" in output
    assert "MR700, which is not CT" in output
    assert len(list_output_files("out")) == 9


@pytest.mark.parametrize("length", [200, 700, 20000])
def test_damaged_series_is_skipped_and_rerun_writes_only_that_series(
    cli, capsys, dicom_directory, identity_model, length
):
    shutil.copytree(dicom_directory, "in")
    os.truncate("in/3/IM1", length)
    command = ["restore", "in", "-o", "out", "--model", str(identity_model)]
    assert run(command) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert "in/3/IM1" in line
    first_outputs = list_output_files("out")
    assert sorted({path.parts[0] for path in first_outputs}) == list("0124")

    shutil.copy(dicom_directory / "3" / "IM1", "in/3")
    assert "2 slice(s) of 1 series" in cli(*command)
    assert first_outputs.items() < list_output_files("out").items()
    np.testing.assert_array_equal(wavecnn.io.read("out/3"), wavecnn.io.read("in/3"))
    assert run([*command[:4], "--model", "sparse-view"]) == 1
    assert "--overwrite" in capsys.readouterr().err


def test_failure_in_one_file_does_not_affect_other_files(cli, capsys, identity_model):
    Path("in").mkdir()
    np.save("in/bad.npy", [np.ones((8, 8)), np.full((8, 8), np.nan)])
    np.save("in/good.npy", np.ones((8, 8)))
    assert (
        run(["restore", "in", "-o", "out", "--model", str(identity_model), "--format", "tif"]) == 1
    )
    assert "bad.npy holds NaN" in capsys.readouterr().err
    assert list(list_output_files("out")) == [Path("good.tif")]


def test_header_text_never_becomes_a_path(cli, write_ct, identity_model, tmp_path):
    for name in "ab":
        tags = {"SeriesDescription": "../../x\x1b[2J", "SeriesInstanceUID": f"../../{name}"}
        with pytest.warns(UserWarning, match="Invalid value"):
            write_ct(tmp_path / "in" / name, np.zeros((1, 8, 8)), "../../y", **tags)
    cli("restore", "in", "-o", "deep/er/out", "--model", identity_model)
    assert len(list_output_files("deep/er/out")) == len(list_output_files(".")) - 2 == 2
    assert "\x1b" not in cli("info", "in")


def kill_when_ready(arguments, is_ready, stop_signal):
    process = subprocess.Popen([*COMMAND, *map(str, arguments)], stderr=subprocess.DEVNULL)
    while not is_ready():
        assert process.poll() is None
        time.sleep(0.01)
    process.send_signal(stop_signal)
    assert process.wait() != 0


@posix_only
@pytest.mark.slow
@pytest.mark.parametrize("stop_signal", ["SIGKILL", "SIGTERM"])
def test_a_killed_command_leaves_the_old_output(stop_signal, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("in.npy", np.random.default_rng(0).integers(0, 99, (200, 256, 256), np.int16))
    Path("out.npy").write_text("old")
    command = ["restore", "in.npy", "-o", "out.npy", "--model", "nlm", "--overwrite"]
    kill_when_ready(
        command, lambda: list(tmp_path.glob(".wavecnn-*/*")), getattr(signal, stop_signal)
    )
    assert Path("out.npy").read_text() == "old"
    assert len(list_output_files(".")) == 2
    assert stop_signal == "SIGKILL" or not list(tmp_path.glob(".wavecnn-*"))


@posix_only
@pytest.mark.slow
def test_training_resumes_after_kill_9(cli, pair_file):
    Path("r.toml").write_text(
        "[[stage]]\nepochs = 4\nsteps = 20\npatch = 16\nbatch = 2\n"
        'schedule = "linear"\nlearning_rate = 1e-3'
    )
    command = [
        "train",
        pair_file,
        "--model",
        "wavelet-residual-cnn",
        "--recipe",
        "r.toml",
        "--from-scratch",
    ]
    checkpoint = Path("b.keras.checkpoint")

    def has_finished_an_epoch():
        return checkpoint.exists() and '"epoch": 0' not in str(np.load(checkpoint)["header"])

    kill_when_ready([*command, "-o", "b.keras"], has_finished_an_epoch, signal.SIGKILL)
    assert not Path("b.keras").exists()
    assert "epoch 1 " not in cli(*command, "-o", "b.keras", "--resume")
    cli(*command, "-o", "a.keras")
    for a, b in zip(*(wavecnn.load_model(f"{n}.keras").get_weights() for n in "ab"), strict=True):
        np.testing.assert_array_equal(a, b)


@posix_only
@pytest.mark.slow
@pytest.mark.parametrize(
    "command",
    [
        "simulate-sparse-view {ct} -o old.h5 --views 9 --size 64",
        "pair {ct} {ct} -o old.h5",
        "reconstruct s.npy -o old.h5",
        "reconstruct s.npy -o out --pixel-size 1",
        "evaluate {pairs} --report old.h5",
        "restore {ct}/0 -o old.h5 --model median",
        "train {pairs} --model wavelet-residual-cnn -o m.keras",
        "export wavelet-residual-cnn -o out",
    ],
)
def test_full_disk_prints_one_line_and_keeps_existing_files(
    command, dicom_directory, pair_file, tmp_path
):
    import resource

    np.save(tmp_path / "s.npy", np.zeros((9, 200)))
    (tmp_path / "old.h5").write_text("old")
    arguments = [word.format(ct=dicom_directory, pairs=pair_file) for word in command.split()]
    process = subprocess.run(
        [*COMMAND, *arguments, "--overwrite"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        check=False,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (30000, 30000)),
    )
    assert process.returncode == 1
    assert "Traceback" not in process.stderr
    assert process.stderr.splitlines()[-1].startswith("Error: ")
    assert {path.name for path in tmp_path.iterdir()} == {"old.h5", "s.npy"}
    assert (tmp_path / "old.h5").read_text() == "old"


def test_a_model_from_a_newer_release_is_refused_by_name(
    run_failing_command, monkeypatch, dicom_directory
):
    with monkeypatch.context() as patch:
        patch.setattr("wavecnn.core.card.FORMAT_VERSION", 99)
        wavecnn.models.wavelet_residual_cnn(2, 2).save("new.keras")
    assert "99" in run_failing_command(
        "restore", dicom_directory, "-o", "out", "--model", "new.keras"
    )
