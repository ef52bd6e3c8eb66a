"""Links, unreadable inputs, series numbers, reruns and default models of `restore`."""

import errno
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import wavecnn
from wavecnn.cli import run

RESTORE = ["restore", "in", "-o", "out", "--model", "median"]
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs symbolic links and flock")


@pytest.fixture(autouse=True)
def input_directory(tmp_path, monkeypatch, write_ct):
    monkeypatch.chdir(tmp_path)
    for name in "abc":
        write_ct(Path("in", name), np.zeros((2, 8, 8)), name)


def list_patients(path):
    return [series.patient_id for series in wavecnn.io.read_all(path)]


def read_outputs():
    return {path: path.read_bytes() for path in Path("out").rglob("*.dcm")}


@posix_only
def test_links_are_followed_and_each_file_is_read_once(cli):
    Path("in/b").rename("store")
    links = {"b": "../store", "0": "c", "a/loop": "..", "parent": "..", "a/copy": "IM1"}
    for name, target in links.items():
        Path("in", name).symlink_to(target)
    os.mkfifo("in/pipe")
    assert "6 slice(s) of 3 series" in cli(*RESTORE)
    assert list_patients("out") == list("abc")


@posix_only
def test_output_inside_a_linked_input_is_refused(run_failing_command):
    Path("in/b").rename("store")
    Path("in/b").symlink_to("../store")
    assert "inside the input" in run_failing_command(
        "restore", "in", "-o", "store/out", "--model", "median"
    )


@posix_only
@pytest.mark.parametrize("fault", ["truncated", "dangling", "loop", "directory", "directory link"])
def test_unreadable_input_is_reported_and_series_numbers_are_stable(fault, capsys, monkeypatch):
    if fault == "truncated":
        os.truncate("in/b/IM1", 700)
    elif fault == "directory":
        list_directory = os.listdir

        def deny_listing(path):  # chmod has no effect on root.
            if Path(path) == Path("in/b"):
                raise PermissionError(errno.EACCES, "Permission denied")
            return list_directory(path)

        monkeypatch.setattr(os, "listdir", deny_listing)
    elif fault == "directory link":
        shutil.rmtree("in/b")
        Path("in/b").symlink_to("missing")
    else:
        Path("in/b/IM1").unlink()
        Path("in/b/IM1").symlink_to("missing" if fault == "dangling" else "IM1")
    for arguments in (
        ["info", "in"],
        [*RESTORE, "--series", "2"],
        [*RESTORE, "--series", "3"],
        ["restore", "in", "-o", "all", "--model", "median"],
        ["simulate-noise", "in", "-o", "pairs.h5", "--kind", "gaussian", "--level", "0.1"],
    ):
        assert run(arguments) == 1
        assert "in/b" in capsys.readouterr().err
    assert (list_patients("out"), list_patients("all")) == (["c"], ["a", "c"])
    assert wavecnn.io.read("in", series=3).patient_id == "c"
    with pytest.raises(wavecnn.InputError, match="in/b"):
        wavecnn.io.read("in", series=2)


@posix_only
@pytest.mark.parametrize("link_suffix", ["", ".1.2", ".study"])
def test_each_dangling_directory_link_counts_as_one_series(link_suffix):
    for path in list(Path("in/c").iterdir()):
        path.rename(f"{path}.dcm")
    for name in "ab":
        shutil.rmtree(Path("in", name))
        Path("in", name + link_suffix).symlink_to("missing")
    assert wavecnn.io.read("in", series=3).patient_id == "c"
    assert len(wavecnn.io.survey("in").damaged) == 2


@pytest.mark.parametrize("length", [0, 400, 700])
def test_series_in_one_directory_keep_their_numbers(length):
    for path in list(Path("in").glob("*/*")):
        path.rename(f"in/{path.parent.name}{path.name}")
    os.truncate("in/aIM1", length)
    entries = wavecnn.io.survey("in").entries
    assert isinstance(entries[0], Path)
    assert [series.patient_id for series in entries[1:]] == ["b", "c"]
    assert run([*RESTORE, "--series", "1"]) == 1
    assert not Path("out").exists()


@posix_only
def test_unreadable_arrays_keep_their_numbers_and_others_are_written():
    Path("arrays").mkdir()
    Path("arrays/1.npy").touch()
    Path("arrays/2.npy").symlink_to("missing")
    np.save("arrays/3.npy", np.ones((8, 8)))
    summary = wavecnn.restore_files("arrays", "out", "median", series=3)
    assert [path.name for path in Path("out").glob("*.npy")] == ["3.npy"]
    assert len(summary.failures) == 2


@pytest.mark.parametrize("damage", [Path.unlink, lambda path: os.truncate(path, 0)])
def test_rerun_repairs_missing_and_empty_files(cli, damage):
    cli(*RESTORE)
    damage(min(read_outputs()))
    assert "2 slice(s) of 1 series to out; 2 series were" in cli(*RESTORE)
    assert [len(series) for series in wavecnn.io.read_all("out")] == [2, 2, 2]


@pytest.mark.parametrize(("pattern", "cause"), [("in/a/*", "changed"), ("out/a/*/*", "modified")])
def test_rerun_reports_changed_bytes_and_replaces_nothing(cli, capsys, pattern, cause):
    cli(*RESTORE)
    path = min(Path().glob(pattern))
    file_stat = path.stat()
    path.write_bytes(path.read_bytes()[:-2] + b"\1\1")
    os.utime(path, ns=(file_stat.st_atime_ns, file_stat.st_mtime_ns))
    shutil.rmtree("out/c")
    expected = read_outputs()
    assert run(RESTORE) == 1
    assert cause in capsys.readouterr().err
    assert expected.items() < read_outputs().items()
    assert "of 3 series" in cli(*RESTORE, "--overwrite")


def test_rerun_refuses_other_settings_but_ignores_timestamps(cli, run_failing_command):
    cli(*RESTORE)
    assert "different model" in run_failing_command(*RESTORE, "--strength", "0.5")
    assert "different model" in run_failing_command(*RESTORE[:-1], "nlm")
    with pytest.raises(wavecnn.InputError, match="different model, options"):
        wavecnn.restore_files("in", "out", "median", context="none")
    for path in Path().rglob("*"):
        os.utime(path, (0, 0))
    assert wavecnn.restore_files("in", "out", "median").already_complete == 3


def test_rerun_refuses_another_noise_level():
    assert wavecnn.restore_files("in", "out", "wavelet", noise_level=10).series == 3
    assert wavecnn.restore_files("in", "out", "wavelet", noise_level=10.0).series == 0
    for noise_level in (20, None):
        with pytest.raises(wavecnn.InputError, match="different model, options"):
            wavecnn.restore_files("in", "out", "wavelet", noise_level=noise_level)


def test_colliding_outputs_are_refused_by_input_name():
    Path("arrays").mkdir()
    for name in ("x.npy", "x.tif"):
        wavecnn.io.write(np.ones((8, 8), np.float32), Path("arrays", name))
    with pytest.raises(wavecnn.InputError, match=r"x\.npy and .*x\.tif would collide"):
        wavecnn.restore_files("arrays", "out", "median", format="h5")
    assert not Path("out").exists()


@posix_only
def test_concurrent_runs_write_each_series_once(cli):
    with ThreadPoolExecutor(3) as pool:
        summaries = list(pool.map(lambda _: wavecnn.restore_files("in", "out", "median"), range(3)))
    assert sum(summary.series for summary in summaries) == 3
    assert not any(summary.failures for summary in summaries)
    assert "3 series were there already" in cli(*RESTORE)


def test_default_model_is_selected_per_series(cli, write_ct, monkeypatch):
    loaded_names = []

    def load_baseline(name):
        loaded_names.append(name)
        return wavecnn.load_model("median")

    monkeypatch.setattr(wavecnn.presets, "load_predictor", load_baseline)
    write_ct(Path("in/d"), np.zeros((1, 8, 8)), Modality="MR")
    stdout = cli("restore", "in", "-o", "out")
    assert "low-dose-ct for 3 series" in stdout
    assert "denoise for 1 series" in stdout
    assert sorted(loaded_names) == ["denoise", "low-dose-ct"]
    for images, units, expected in [
        (wavecnn.io.read("in/a"), None, "low-dose-ct"),
        (np.zeros((8, 8)), "hu", "sparse-view"),
        (np.zeros((8, 8)), None, "denoise"),
    ]:
        wavecnn.restore(images, units=units)
        assert loaded_names[-1] == expected
