"""A measured scan's files, as frames of `(views, rows, bins)` that can be read a row at a time."""

import tempfile
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from wavecnn.core.errors import require
from wavecnn.recon.geometry import MAX_BINS, MAX_VIEWS

MAX_ROWS = MAX_VIEWS  # A single page is a sinogram, whose rows are views.

Block = tuple[int, int, np.ndarray]
"""The index of a frame, an offset within the selected rows, and `(rows, bins)` readings."""


class Frames(NamedTuple):
    """Detector readings that are still in their file. No file stays open between reads."""

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype
    read_blocks: Callable[[slice], Iterator[Block]]
    """Yields each reading of the selected rows once, in the order of storage."""

    def check_shape(self) -> None:
        """Raise `InputError` unless the header describes real frames within the size limits."""
        require(
            len(self.shape) == 3 and min(self.shape) > 0 and self.dtype.kind in "fiu",
            f"{self.name} must contain real numbers of shape (views, rows, bins). "
            f"Received: {self.dtype} {self.shape}",
        )
        require(
            np.less_equal(self.shape, (MAX_VIEWS, MAX_ROWS, MAX_BINS)).all(),
            f"{self.name} has shape {self.shape}; the limits are {MAX_VIEWS} views, {MAX_ROWS} "
            f"rows and {MAX_BINS} bins",
        )

    def compute_mean(self, rows: slice, is_included: np.ndarray) -> np.ndarray:
        """Return the `(rows, bins)` mean of the frames for which `is_included` is true."""
        total = np.zeros((rows.stop - rows.start, self.shape[2]), np.float32)
        for index, offset, block in self.read_blocks(rows):
            if is_included[index]:
                total[offset : offset + len(block)] += block
        return total / np.float32(is_included.sum())

    def compute_profiles(self, rows: slice) -> np.ndarray:
        """Return each frame's mean over `rows`, as `(frames, bins)`."""
        total = np.zeros((self.shape[0], self.shape[2]), np.float32)
        for index, _, block in self.read_blocks(rows):
            total[index] += block.sum(0, np.float32)
        return total / (rows.stop - rows.start)


class RowCache:
    """A copy of some rows in a temporary file, since scans are stored by view and used by row."""

    def __init__(self, frames: Frames, rows: slice) -> None:
        self._first_row = rows.start
        self._shape, self._dtype = (frames.shape[0], frames.shape[2]), frames.dtype
        self._row_bytes = frames.shape[2] * frames.dtype.itemsize
        self._view_bytes = (rows.stop - rows.start) * self._row_bytes
        self._file, self._lock = tempfile.TemporaryFile(), threading.Lock()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        for index, offset, block in frames.read_blocks(rows):
            self._file.seek(index * self._view_bytes + offset * self._row_bytes)
            self._file.write(block.astype(self._dtype, copy=False).tobytes())
        self._file.flush()

    def read_row(self, row: int) -> np.ndarray:
        """Return the float32 `(views, bins)` readings of the detector row with index `row`."""
        readings = np.empty(self._shape, np.float32)
        row_offset = (row - self._first_row) * self._row_bytes
        with self._lock:
            for index, view in enumerate(readings):
                self._file.seek(index * self._view_bytes + row_offset)
                view[:] = np.frombuffer(self._file.read(self._row_bytes), self._dtype)
        return readings


class ScanMetadata(NamedTuple):
    """What a scan's files state about its geometry."""

    angles: np.ndarray | None = None
    angle_units: str | None = None
    angle_source: str = ""
    includes_end_angle: bool = False
    """The format's convention for angles that are not stated."""
    view_indices: np.ndarray | None = None
    """Each frame's index in the acquisition, if numbered files are missing."""
    pixel_spacing: tuple[float, float] | None = None
    """The distances between detector rows and between bins, in mm."""
    spacing_source: str = ""
    is_measured: bool = True
    """False for `.npy` sinograms, whose axis and angles follow a convention by default."""


class MeasuredScan(NamedTuple):
    """The contents of a file or directory of projections."""

    frames: Frames
    flats: Frames | None = None
    darks: Frames | None = None
    metadata: ScanMetadata = ScanMetadata()
