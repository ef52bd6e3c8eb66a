"""Writing into existing directories, permissions, and failed renames."""

import errno
import os
import stat
from pathlib import Path

import numpy as np
import pytest

from wavecnn import InputError, io
from wavecnn.io.output.atomic import check_output, write_atomically

PATTERNS = ("*.part",)
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")


def write_files(directory, text, names="ab"):
    with write_atomically(directory, True, PATTERNS) as temporary_path:
        for name in names:
            (temporary_path / f"{name}.part").write_text(text)


def read_files(directory):
    return {path.name: path.read_text() for path in directory.iterdir() if path.is_file()}


def get_mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@posix_only
def test_an_existing_directory_keeps_its_inode_mode_and_contents(tmp_path, monkeypatch):
    (output := tmp_path / "out").mkdir(0o700)
    (output / "lost+found").mkdir()
    inode = output.stat().st_ino
    monkeypatch.chdir(output)
    with write_atomically(".", False, PATTERNS) as temporary_path:
        assert temporary_path.is_relative_to(output)  # A rename cannot cross a mount point.
        assert get_mode(temporary_path.parent) == 0o700
        (temporary_path / "a.part").touch()
    assert sorted(path.name for path in Path().iterdir()) == ["a.part", "lost+found"]
    assert (output.stat().st_ino, get_mode(output)) == (inode, 0o700)


@posix_only
def test_replaced_and_added_files_keep_the_old_mode(tmp_path):
    write_files(tmp_path, "old", "a")
    (tmp_path / "a.part").chmod(0o600)
    write_files(tmp_path, "new")
    with write_atomically(tmp_path / "a.part", True) as temporary_path:
        temporary_path.write_text("newer")
    assert [get_mode(path) for path in tmp_path.iterdir()] == [0o600, 0o600]


def test_overwrite_removes_only_the_same_output(tmp_path):
    unrelated = [
        "wavecnn-notes.txt",
        "wavecnn-demo.png",
        "wavecnn-00001.dcm",
        "a/wavecnn-00001.png",
    ]
    (tmp_path / "a").mkdir()
    for name in unrelated:
        (tmp_path / name).touch()
    io.write(np.zeros((3, 8, 8), "u1"), tmp_path, format="png")
    io.write(np.zeros((1, 8, 8), "u1"), tmp_path, True, format="png")
    names = {path.relative_to(tmp_path).as_posix() for path in tmp_path.rglob("*.*")}
    assert names == {*unrelated, "wavecnn-00001.png"}


@pytest.mark.parametrize("failing_call", range(4))
def test_a_failed_rename_keeps_the_old_and_the_new_output(tmp_path, monkeypatch, failing_call):
    write_files(tmp_path, "old")
    rename, call_indices = Path.rename, iter(range(100))

    def rename_or_fail(source, destination):
        if next(call_indices) == failing_call:
            raise OSError(errno.EIO, "Input/output error")
        return rename(source, destination)

    monkeypatch.setattr(Path, "rename", rename_or_fail)
    with pytest.raises(OSError, match="kept as") as error_info:
        write_files(tmp_path, "new")
    new_output = Path(str(error_info.value).partition("kept as ")[2])
    assert read_files(tmp_path) == {"a.part": "old", "b.part": "old"}
    assert read_files(new_output) == {"a.part": "new", "b.part": "new"}


def test_files_are_flushed_before_they_are_renamed(tmp_path, monkeypatch):
    flushed = {}

    def record_flush(descriptor):
        flushed[os.fstat(descriptor).st_ino] = (tmp_path / "out").exists()

    monkeypatch.setattr(os, "fsync", record_flush)
    write_files(tmp_path / "out", "new")
    assert [flushed[path.stat().st_ino] for path in (tmp_path / "out").iterdir()] == [False, False]


def test_another_name_of_the_input_is_refused(tmp_path):
    # A hard link has the same file ID under a different name, as on a case-insensitive disk.
    (tmp_path / "scan.npy").touch()
    (tmp_path / "alias.npy").hardlink_to(tmp_path / "scan.npy")
    with pytest.raises(InputError, match="would replace the input"):
        check_output(tmp_path / "alias.npy", True, [tmp_path / "scan.npy"])
