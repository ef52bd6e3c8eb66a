"""An unreadable file costs its whole series, and nothing else."""

import gzip
import pickle
from pathlib import Path

import nibabel
import numpy as np
import pytest
from PIL import Image

import wavecnn
from wavecnn import InputError
from wavecnn.cli import run
from wavecnn.datasets import open_pairs

pytestmark = pytest.mark.usefixtures("skip_metadata_probe")

IMAGES = np.random.default_rng(0).normal(0, 50, (3, 16, 16)).astype("f4")
NOISE_OPTIONS = ["--kind", "gaussian", "--level", "0.1"]
CT_OPTIONS = {"units": "hu", "pixel_size": 1}
WRITERS = {
    "noise": lambda path, output: wavecnn.simulate_noise(path, output, "gaussian", 0.1),
    "low-dose": lambda path, output: wavecnn.simulate_low_dose(path, output, views=8, **CT_OPTIONS),
    "sparse-view": lambda path, output: wavecnn.simulate_sparse_view(
        path, output, [8], 8, photons=1e4, **CT_OPTIONS
    ),
    "pair": lambda path, output: wavecnn.pair(path, "clean", output),
}


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def dicom_directories(tmp_path, write_ct):
    """`scans` holds patient A with a truncated slice and patient B. `intact` holds both."""
    for directory in ("scans/a", "scans/b", "intact/a", "intact/b"):
        write_ct(tmp_path / directory, IMAGES, directory[-1].upper())
    Path("scans/a/IM1").write_bytes(Path("scans/a/IM1").read_bytes()[:-100])


@pytest.mark.parametrize("name", WRITERS)
def test_file_equals_that_of_the_readable_series_alone(name, caplog, monkeypatch):
    monkeypatch.setattr("wavecnn.datasets.noise_simulation.compute_batch_size", lambda *sizes: 2)
    for directory in ("in", "clean"):
        Path(directory).mkdir()
        for offset, stem in enumerate("abcde"):
            np.save(f"{directory}/{stem}.npy", IMAGES + offset)
    for stem in "be":  # these fail only when their last slice is read
        np.save(f"in/{stem}.npy", np.concatenate([IMAGES[:2], np.full((1, 16, 16), np.nan)]))
    Path("in/c.npy").write_bytes(b"no header")
    result = WRITERS[name]("in", "partial.h5")
    assert (result, len(result.failures)) == (6, 3)
    for stem in "bce":
        assert f"{stem}.npy" in str(result.failures)
        assert f"{stem}.npy" in caplog.text
        Path(f"in/{stem}.npy").unlink()
    assert WRITERS[name]("in", "complete.h5").failures == []
    assert Path("partial.h5").read_bytes() == Path("complete.h5").read_bytes()
    assert not list(Path().glob(".*"))


@pytest.mark.usefixtures("dicom_directories")
@pytest.mark.parametrize(
    "command",
    [
        ["simulate-noise", "scans", *NOISE_OPTIONS],
        ["simulate-low-dose", "scans", "--views", "8"],
        ["simulate-sparse-view", "scans", "--views", "8", "--size", "8"],
        ["pair", "scans", "intact"],
        ["pair", "intact", "scans"],
    ],
)
def test_command_writes_other_series_and_exits_with_1(command, capsys):
    status = run([*command, "-o", "pairs.h5"])
    assert capsys.readouterr().err.count(str(Path("scans/a/IM1"))) == 1
    pairs = open_pairs("pairs.h5")
    assert (len(pairs), pairs.patients) == (3, [wavecnn.io.read("intact/b").patient])
    assert status == 1


@pytest.mark.usefixtures("dicom_directories")
@pytest.mark.parametrize(
    "command",
    [
        ["simulate-noise", "scans", "--series", 1, *NOISE_OPTIONS],
        ["pair", "intact", "scans", "--clean-series", 1],
        ["pair", "intact/a", "scans"],
    ],
)
def test_nothing_is_written_without_a_readable_series(run_failing_command, command):
    assert str(Path("scans/a/IM1")) in run_failing_command(*command, "-o", "pairs.h5")


@pytest.mark.usefixtures("dicom_directories")
def test_damage_outside_the_selection_is_only_logged(caplog):
    result = wavecnn.simulate_noise("scans", "pairs.h5", "gaussian", 0.1, series=2)
    assert (result, result.failures) == (3, [])
    assert "IM1" in caplog.text


def test_unreadable_path_is_omitted_but_missing_path_is_refused():
    np.save("intact.npy", IMAGES)
    Path("empty.npy").touch()
    Image.new("RGB", (16, 16), "red").save("color.png")
    inputs = ["empty.npy", "color.png", "intact.npy"]
    result = pickle.loads(pickle.dumps(wavecnn.simulate_noise(inputs, "a.h5", "gaussian", 0.1)))
    assert (result, f"{result}", len(result.failures)) == (3, "3", 2)
    with pytest.raises(InputError, match=r"missing\.npy does not exist"):
        wavecnn.simulate_noise(["missing.npy", "intact.npy"], "b.h5", "gaussian", 0.1)


def test_trailing_checksum_is_verified_after_a_full_batch(run_failing_command, monkeypatch):
    monkeypatch.setattr("wavecnn.datasets.noise_simulation.compute_batch_size", lambda *sizes: 2)
    volume = np.random.default_rng(0).random((128, 128, 2), "f4")
    content = bytearray(gzip.compress(nibabel.Nifti1Image(volume, np.eye(4)).to_bytes()))
    content[-8] ^= 1
    Path("a.nii.gz").write_bytes(content)
    for command in (["simulate-noise", *NOISE_OPTIONS], ["pair", "a.nii.gz"]):
        assert "a.nii.gz" in run_failing_command(*command, "a.nii.gz", "-o", "pairs.h5")
