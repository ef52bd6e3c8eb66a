"""Creating HDF5 files that fail cleanly on a full disk."""

import contextlib
import io
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import h5py


class _DeferredErrorFile(io.FileIO):
    """A file that stores a write error for later, since HDF5 crashes if it receives one."""

    _error: OSError | None = None

    def write(self, data: Any) -> int:
        remaining = memoryview(data).cast("B")
        with self._defer_error():
            while remaining and not self._error:
                remaining = remaining[super().write(remaining) :]
        return len(data)

    def truncate(self, size: int | None = None) -> int:
        with self._defer_error():
            return super().truncate(size)
        return 0

    def raise_deferred_error(self) -> None:
        if self._error:
            raise self._error

    @contextlib.contextmanager
    def _defer_error(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self._error = self._error or error


@contextlib.contextmanager
def create_hdf5_file(
    path: Path, checksums: bool = False
) -> Iterator[tuple[h5py.File, Callable[[], None]]]:
    """Create an HDF5 file, and close it at the end of the block.

    Args:
        path: The new file.
        checksums: Use the HDF5 1.10 format, whose object headers and chunk indexes have checksums.

    Yields:
        The open file, and a function that raises the first write error so far.

    Raises:
        OSError: A write failed, for example on a full disk.
    """
    with _DeferredErrorFile(path, "w+") as raw:
        try:
            with _create_checksummed_file(raw) if checksums else h5py.File(raw, "w") as file:
                yield file, raw.raise_deferred_error
        finally:
            raw.raise_deferred_error()


def _create_checksummed_file(raw: Any) -> h5py.File:
    """Use the low-level API: `h5py.File(libver=...)` stores a timestamp, so its bytes vary."""
    creation = h5py.h5p.create(h5py.h5p.FILE_CREATE)
    creation.set_obj_track_times(False)
    access = h5py.h5p.create(h5py.h5p.FILE_ACCESS)
    access.set_fileobj_driver(h5py.h5fd.fileobj_driver, raw)
    access.set_libver_bounds(h5py.h5f.LIBVER_V110, h5py.h5f.LIBVER_V110)
    return h5py.File(h5py.h5f.create(os.fsencode(raw.name), fcpl=creation, fapl=access))
