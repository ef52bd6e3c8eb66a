"""Outputs that appear whole or not at all, and change nothing else."""

import contextlib
import glob
import os
import secrets
import shutil
import stat
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from wavecnn.core.errors import InputError, require
from wavecnn.io.formats import get_extension
from wavecnn.io.output import commit

PathLike = str | os.PathLike[str]
HIDDEN_PREFIX = ".wavecnn-"

_disposable_directories: set[Path] = set()
"""The temporary directories that hold only unfinished output."""


def get_file_id(path: Path) -> object:
    """Return a key that is equal for all names of one file: links, mounts and letter cases."""
    try:
        status = path.stat()
    except OSError:
        return path
    # Some network drives report inode 0 for every file.
    return (status.st_dev, status.st_ino) if status.st_ino else os.path.normcase(path.resolve())


def check_paths_disjoint(output: Path, inputs: Iterable[PathLike]) -> None:
    """Refuse an output that is, contains or lies inside an input.

    Raises:
        InputError: `output` overlaps one of `inputs`.
    """
    resolved = Path(os.path.realpath(output))
    output_id, ancestor_ids = get_file_id(resolved), set(map(get_file_id, resolved.parents))
    checked: set[Path] = set()
    for source in (Path(os.path.realpath(name)) for name in inputs):
        for path in (source, *source.parents):
            if path in checked:
                break
            checked.add(path)
            require(
                get_file_id(path) != output_id,
                f"the output {output} would replace the input {source}",
            )
        require(
            get_file_id(source) not in ancestor_ids,
            f"the output {output} lies inside the input {source}: choose another path",
        )


def find_output_files(path: Path, patterns: tuple[str, ...]) -> list[Path]:
    """Return the existing files of an output: `path`, or the matches of `patterns` below it."""
    # Path.glob lists the directory even for a literal name, and a stack has one pattern per file.
    names = (name for item in patterns for name in glob.glob(item, root_dir=path))  # noqa: PTH207
    matches = {path / name for name in names} if patterns else {path}
    return sorted(filter(Path.is_file, matches))


def check_output(
    path: PathLike,
    overwrite: bool,
    inputs: Iterable[PathLike] = (),
    file_patterns: tuple[str, ...] = (),
) -> None:
    """Refuse an output that would harm an input, or replace something without `overwrite`.

    Args:
        path: The output file or directory.
        overwrite: Whether an existing output may be replaced.
        inputs: The paths that the output must not overlap.
        file_patterns: For a directory, the glob patterns of the output's files, relative to it.
            Other files in the directory are not part of the output.

    Raises:
        InputError: `path` overlaps an input, is not writable, has the wrong type or exists.
    """
    path = Path(path)
    check_paths_disjoint(path, inputs)
    if path.exists() and file_patterns:
        require(path.is_dir(), f"the output must be a directory, but {path} is a file")
    elif path.exists():
        require(path.is_file(), f"the output must be a file, but {path} is not one")
    directory = _find_nearest_directory(path)
    require(directory.is_dir(), f"cannot write {path}: {directory} is not a directory")
    require(os.access(directory, os.W_OK), f"cannot write {path}: {directory} is read-only")
    if not overwrite and (files := find_output_files(path, file_patterns)):
        raise InputError(f"{files[0]} exists: pass `overwrite=True` to replace it")


@contextlib.contextmanager
def write_atomically(
    path: PathLike,
    overwrite: bool = False,
    file_patterns: tuple[str, ...] = (),
    before_commit: Callable[[Path], None] | None = None,
) -> Iterator[Path]:
    """Yield a temporary path, whose contents move to `path` if the block raises no error.

    An existing directory is filled, and a replaced file keeps its permissions.

    Args:
        path: The output file or directory.
        overwrite: Whether an existing output may be replaced.
        file_patterns: See `check_output`.
        before_commit: Called with the temporary path while other writers of `path` are locked out.
            An exception from it discards the new output.

    Raises:
        InputError: See `check_output`.
        OSError: Writing failed. After a failed rename the message says where the new output is.
    """
    check_output(path, overwrite, file_patterns=file_patterns)
    path = Path(os.path.realpath(path))
    staging_directory = (
        _find_nearest_directory(path) / f"{HIDDEN_PREFIX}partial-{secrets.token_hex(6)}"
    )
    temporary_path = staging_directory / f"partial{get_extension(path) or path.suffix}"
    _disposable_directories.add(staging_directory)
    try:
        _create_private_directory(staging_directory)
        if file_patterns:
            temporary_path.mkdir()
        yield temporary_path
        commit.flush_files(temporary_path)
        path.parent.mkdir(parents=True, exist_ok=True)
        with contextlib.ExitStack() as locks:
            locks.enter_context(commit.lock_directory(path.parent))
            if path.is_dir() and path != path.parent:
                locks.enter_context(commit.lock_directory(path))
            check_output(path, overwrite, file_patterns=file_patterns)
            if before_commit:
                before_commit(temporary_path)
            old_files = _find_superseded_files(temporary_path, path, file_patterns, overwrite)
            _disposable_directories.remove(staging_directory)
            _commit_output(temporary_path, path, old_files)
        _disposable_directories.add(staging_directory)
    except OSError as error:
        cause = error.__cause__ if isinstance(error.__cause__, OSError) else error
        message = f"cannot write {path}: {cause.strerror or cause}"
        if staging_directory not in _disposable_directories:
            message += f"; the new output is kept as {temporary_path}"
            if any(file.is_file() for file in staging_directory.glob("previous/**/*")):
                message += f", and files of the old one in {staging_directory / 'previous'}"
        raise OSError(message) from error
    finally:
        if staging_directory in _disposable_directories:
            shutil.rmtree(staging_directory, ignore_errors=True)
            _disposable_directories.discard(staging_directory)


def remove_unfinished_outputs() -> None:
    """Remove the temporary directories of all `write_atomically` blocks, before a forced exit."""
    for directory in list(_disposable_directories):
        shutil.rmtree(directory, ignore_errors=True)


def _find_nearest_directory(path: Path) -> Path:
    """Return `path` if it is a directory, or else its closest existing ancestor."""
    path = Path(os.path.realpath(path))
    return path if path.is_dir() else next(filter(Path.exists, path.parents))


def _create_private_directory(path: Path) -> None:
    # On Windows, mkdtemp and mkdir(0o700) set an owner-only ACL, which files inherit and keep
    # after a rename. chmod leaves the ACL alone.
    path.mkdir()
    with contextlib.suppress(PermissionError):  # FAT and SMB mounts have fixed permissions.
        path.chmod(stat.S_IMODE(path.stat().st_mode) & ~(stat.S_IRWXG | stat.S_IRWXO))


def _find_superseded_files(
    temporary_path: Path, path: Path, patterns: tuple[str, ...], overwrite: bool
) -> list[Path]:
    old_files = set(find_output_files(path, patterns))
    for file in commit.list_files(temporary_path) if path.is_dir() else ():
        target = path / file.relative_to(temporary_path)
        if target.exists():
            check_output(target, overwrite)
            old_files.add(target)
    return sorted(old_files)


def _commit_output(temporary_path: Path, path: Path, old_files: list[Path]) -> None:
    if path.is_dir():
        commit.merge_directory(temporary_path, path, old_files, temporary_path.parent / "previous")
        return
    if old_files:
        commit.copy_permissions(path, temporary_path)
    temporary_path.replace(path)
