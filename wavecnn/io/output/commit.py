"""Moving a finished temporary output to its final path: locking, permissions and rollback."""

import contextlib
import os
import shutil
import stat
import sys
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Hold an exclusive advisory lock on `directory`, and flush its entries afterward.

    The kernel releases the lock when the process dies. A directory that cannot be opened (any on
    Windows, a write-only one on POSIX) is neither locked nor flushed.
    """
    if sys.platform == "win32" or not os.access(directory, os.R_OK, effective_ids=True):
        yield
        return
    import fcntl

    descriptor = os.open(directory, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
        with contextlib.suppress(OSError):  # Network file systems reject fsync on a directory.
            os.fsync(descriptor)
    finally:
        fcntl.flock(descriptor, fcntl.LOCK_UN)  # A forked child may share the descriptor.
        os.close(descriptor)


def list_files(path: Path) -> list[Path]:
    """Return the files below the directory `path`, or `[path]` if it is a file."""
    return sorted(filter(Path.is_file, path.rglob("*"))) if path.is_dir() else [path]


def flush_files(path: Path) -> None:
    """Write the file `path`, or every file below the directory `path`, to disk."""
    for file in list_files(path):
        with file.open("rb+") as handle:
            os.fsync(handle.fileno())


def copy_permissions(source: Path, destination: Path) -> None:
    """Give `destination` the owner, group, mode and POSIX ACL of `source`, as far as permitted."""
    status = source.stat()
    mode = stat.S_IMODE(status.st_mode)
    with contextlib.suppress(PermissionError):  # FAT and SMB mounts have fixed permissions.
        shutil.copystat(source, destination)
        os.utime(destination)
        if sys.platform != "win32":
            try:
                os.chown(destination, -1, status.st_gid)
            except OSError:  # The group bits must not grant access to a different group.
                destination.chmod(mode & ~stat.S_IRWXG)
            with contextlib.suppress(OSError):  # Only root can change the owner.
                os.chown(destination, status.st_uid, -1)


def merge_directory(source: Path, destination: Path, old_files: list[Path], backup: Path) -> None:
    """Move the files below `source` into the existing directory `destination`.

    Args:
        source: The directory of new files.
        destination: The directory to fill. It keeps its inode, mode and other contents.
        old_files: The files in `destination` that the new ones supersede.
        backup: The directory that receives `old_files`.

    Raises:
        OSError: A rename failed. The completed renames have been reversed.
    """
    moves = [(file, backup / file.relative_to(destination)) for file in old_files]
    for file in list_files(source):
        target = destination / file.relative_to(source)
        if old_files:
            copy_permissions(target if target.exists() else old_files[0], file)
        moves.append((file, target))
    started = []
    try:
        for old_path, new_path in moves:
            new_path.parent.mkdir(parents=True, exist_ok=True)
            started.append((old_path, new_path))
            old_path.rename(new_path)
    except BaseException:
        for old_path, new_path in reversed(started):
            if not os.path.lexists(old_path):
                new_path.rename(old_path)
        raise
