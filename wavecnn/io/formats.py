"""The interface of a file format, and the registry of formats.

To add a format, define a `Format` in its own module and add one line to `_REGISTRY`. A format's
module, and so its library, is imported on first use.
"""

import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from wavecnn.core.capabilities import FormatCapabilities
from wavecnn.core.errors import InputError, require
from wavecnn.core.pixel_encoding import PixelEncoding
from wavecnn.core.series import Series
from wavecnn.io.options import ReadOptions


class Destination(NamedTuple):
    """The path and encoding with which a format writes a series."""

    path: Path
    """A new file, or an existing directory if the format groups files."""
    encoding: PixelEncoding
    final_name: str
    """The file name that the output has after it is moved from the temporary `path`."""


class ScanResult(NamedTuple):
    """The series that a format which groups files finds among the files of a directory."""

    series: list[Series]
    """The series with no damaged file."""
    skipped: list[Path]
    """The files that hold no slices in this format."""
    errors: list[InputError]
    """One error for each unusable file."""
    withheld: list[tuple[Path, ...]]
    """The files of each series that is omitted from `series`, including the damaged ones."""


@dataclass(frozen=True, kw_only=True)
class Format:
    """A file format. Its functions raise `InputError` for data that they cannot handle.

    Attributes:
        name: Its key in the registry, and the `format` of the series that it reads.
        capabilities: What it can store.
        read: Reads the header of one file. Pixels are decoded when the series is iterated.
        write: Streams a series to a destination.
        check_series: Refuses, before any pixel is computed, a series that `write` cannot store
            for a reason that `capabilities` does not express.
        scan_files: For a format that groups files: sorts files below a root directory into series.
    """

    name: str
    capabilities: FormatCapabilities
    read: Callable[[Path, ReadOptions], Series]
    write: Callable[[Series, Destination], None]
    check_series: Callable[[Series, PixelEncoding], None] | None = None
    scan_files: Callable[[list[Path], Path], ScanResult] | None = None

    def is_source_of(self, series: Series) -> bool:
        """Return whether `series` was read from this format."""
        return series.origin is not None and series.origin.format == self.name


_REGISTRY = {
    "dicom": ("wavecnn.io.dicom:FORMAT", (".dcm",)),
    "nifti": ("wavecnn.io.nifti:FORMAT", (".nii.gz", ".nii")),
    "tiff": ("wavecnn.io.tiff:FORMAT", (".tif", ".tiff")),
    "png": ("wavecnn.io.png_jpeg:PNG_FORMAT", (".png",)),
    "jpeg": ("wavecnn.io.png_jpeg:JPEG_FORMAT", (".jpg", ".jpeg")),
    "hdf5": ("wavecnn.io.hdf5:FORMAT", (".h5", ".hdf5", ".hdf")),
    "npy": ("wavecnn.io.npy:FORMAT", (".npy",)),
}
"""By name, the location of each `Format` and its extensions."""

EXTENSIONS = {
    extension: name for name, (_, extensions) in _REGISTRY.items() for extension in extensions
}
"""The name of the format, by lowercase extension."""
DEFAULT_EXTENSION = next(iter(EXTENSIONS))
"""Selects the format that scans files with any name, and that fills an output directory."""


def load_format(extension: str) -> Format:
    """Import and return the format for `extension`, a key of `EXTENSIONS`."""
    location, _ = _REGISTRY[EXTENSIONS[extension]]
    return pkgutil.resolve_name(location)


def get_extension(path: Path) -> str:
    """Return the registered extension that `path` has, in lowercase, or an empty string."""
    return next((suffix for suffix in EXTENSIONS if path.name.lower().endswith(suffix)), "")


def get_format_name(path: Path) -> str | None:
    """Return the name of the format that the extension of `path` selects, or None."""
    return EXTENSIONS.get(get_extension(path))


def get_stem(path: Path) -> Path:
    """Return `path` without its registered extension, which may have two parts."""
    return path.with_name(path.name[: len(path.name) - len(get_extension(path))] or path.name)


def normalize_extension(format: str) -> str:
    """Return the key of `EXTENSIONS` for a `format` argument, such as `"TIF"` or `".tif"`.

    Raises:
        InputError: No format has that extension.
    """
    extension = f".{format.lower().lstrip('.')}"
    require(
        extension in EXTENSIONS,
        f"`format` must be one of {', '.join(suffix[1:] for suffix in EXTENSIONS)}. "
        f"Received: format={format!r}",
    )
    return extension


def get_source_header(series: Series, *format_names: str) -> Any:
    """Return the header of the source of `series` if it has one of these formats, else None."""
    origin = series.origin
    return origin.header if origin and origin.format in format_names else None
