"""NumPy's .npy files, read and written one slice at a time."""

from pathlib import Path
from typing import Any

import numpy as np

from wavecnn.core.capabilities import FormatCapabilities
from wavecnn.core.series import Series, SourceFiles
from wavecnn.io.common import encode_slices
from wavecnn.io.formats import Destination, Format
from wavecnn.io.options import ReadOptions
from wavecnn.io.read_errors import translate_read_errors


class RemappedArray:
    """An array that maps its file again at each access, so that pages already read are released."""

    def __init__(self, path: Path) -> None:
        self.path = path
        array = self._map_file()
        self.shape, self.dtype = array.shape, array.dtype

    def _map_file(self) -> np.ndarray:
        with translate_read_errors(self.path, "a NumPy array"):
            return np.lib.format.open_memmap(self.path, mode="r")

    def __getitem__(self, key: Any) -> np.ndarray:
        return self._map_file()[key]


def read(path: Path, options: ReadOptions | None = None) -> Series:
    """Open the `(H, W)` or `(slices, H, W)` array in `path`."""
    origin = SourceFiles(FORMAT.name, (path,), capabilities=FORMAT.capabilities)
    return Series.from_array(RemappedArray(path), name=str(path), origin=origin)


def write(series: Series, destination: Destination) -> None:
    """Write `series` as one array, whose leading dimensions are its non-spatial axes."""
    shape = series.grid.shape if series.axes else series.shape
    header = {"descr": destination.encoding.dtype.str, "fortran_order": False, "shape": shape}
    with destination.path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, header)
        file.writelines(plane.tobytes() for plane in encode_slices(series, destination.encoding))


FORMAT = Format(name="npy", capabilities=FormatCapabilities(), read=read, write=write)
