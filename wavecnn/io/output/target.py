"""Writing a series in its source's format or in another."""

from __future__ import annotations

import glob
import math
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from wavecnn.core.errors import require
from wavecnn.core.pixel_encoding import PixelEncoding
from wavecnn.core.series import MAX_SLICES, Series
from wavecnn.io import formats
from wavecnn.io.formats import Destination, Format, normalize_extension
from wavecnn.io.output.atomic import PathLike, check_output, write_atomically

Window = tuple[float, float]
"""The values that map to black and to white."""


def write(
    series: Series | np.ndarray,
    path: PathLike,
    overwrite: bool = False,
    *,
    format: str | None = None,
    window: Window | None = None,
) -> None:
    """Write a series atomically, to a file or into a directory.

    In its source's format a series keeps its bit depth and geometry. In another format grayscale
    values become floating point, except in PNG and JPEG.

    Args:
        series: A series, or an array of shape `(H, W)` or `(slices, H, W)`.
        path: A file, whose extension selects the format, or a directory.
        overwrite: Whether an existing output may be replaced.
        format: The extension of the files in a directory. By default DICOM, or the source's
            formats and names for a series that was stacked from single images.
        window: The values, in the series' units, that become black and white in PNG or JPEG.

    Raises:
        InputError: The format cannot store the series, or `path` exists or overlaps an input.
        OSError: Writing failed.

    Examples:
        >>> from wavecnn.io import read
        >>> write(Series.from_array(np.zeros((2, 8, 8)), units="hu"), "volume.tif")
        >>> read("volume.tif").units
        'hu'
    """
    series = series if isinstance(series, Series) else Series.from_array(series)
    target = OutputTarget.create(series, path, format, window)
    target.check_writable(overwrite, series.input_files)
    with write_atomically(target.path, overwrite, target.file_patterns) as temporary_path:
        target.write_series(series.resolve_color(), temporary_path)


@dataclass(frozen=True)
class OutputTarget:
    """The path, format and encoding of an output.

    Attributes:
        path: The output file or directory.
        extension: Selects the format. It is empty for a directory in which each image of a stack
            keeps the name and format of its source.
        encoding: How the values are stored.
        file_patterns: For a directory, the glob patterns of the output's files.
    """

    path: Path
    extension: str
    encoding: PixelEncoding
    file_patterns: tuple[str, ...]

    @classmethod
    def create(
        cls, series: Series, path: PathLike, format: str | None = None, window: Window | None = None
    ) -> OutputTarget:
        """Plan the output of `series` without reading pixels. See `write` for the arguments.

        Raises:
            InputError: An argument is invalid, or the format cannot store `series`.
        """
        path = Path(path)
        is_file = is_file_output(path)
        if is_file:
            extension = formats.get_extension(path)
            require(
                not format or normalize_extension(format) == extension,
                f"{path} is not of format {format}: `format` must match the output's extension",
            )
        else:
            check_directory_name(path)
            if series.origin and series.origin.members and not format:
                patterns = tuple(glob.escape(file.name) for file in series.files)
                return cls(path, "", series.storage, patterns)
            extension = normalize_extension(format) if format else formats.DEFAULT_EXTENSION
        file_format = formats.load_format(extension)
        encoding = _select_encoding(series, file_format, window)
        _check_shape(series, file_format, extension, is_file)
        if file_format.check_series:
            file_format.check_series(series, encoding)
        patterns = () if is_file else _get_file_patterns(file_format, extension)
        return cls(path, extension, encoding, patterns)

    def check_writable(self, overwrite: bool, inputs: Iterable[PathLike]) -> None:
        """Raise `InputError` if the output overlaps `inputs`, or exists without `overwrite`."""
        check_output(self.path, overwrite, inputs, self.file_patterns)

    def write_series(self, series: Series, temporary_path: Path) -> None:
        """Write `series` to `temporary_path`, the file or directory that will become `path`.

        Raises:
            InputError: `series` is damaged, or has more channels than the format stores.
        """
        if not self.file_patterns:
            self._write_with_format(series, self.extension, temporary_path, self.path.name)
            return
        capabilities = formats.load_format(self.extension).capabilities if self.extension else None
        if capabilities and capabilities.groups_files:
            self._write_with_format(series, self.extension, temporary_path, self.path.name)
        elif capabilities and capabilities.stores_stacks:
            name = f"wavecnn-1{self.extension}"
            self._write_with_format(series, self.extension, temporary_path / name, name)
        else:
            self._write_slice_files(series, temporary_path)

    def _write_slice_files(self, series: Series, directory: Path) -> None:
        template = series.replace(axes=(), placement=None, slice_spacing=series.grid.slice_spacing)
        for index, image in enumerate(series):
            name = f"wavecnn-{index + 1:05}{self.extension}"
            if not self.extension and series.origin:
                template, name = series.origin.members[index], series.files[index].name
            single_image = template.replace(
                shape=series.shape[-2:], stream=[image].__iter__, channel_count=series.channel_count
            )
            path = directory / name
            self._write_with_format(single_image, formats.get_extension(path), path, name)

    def _write_with_format(self, series: Series, extension: str, path: Path, name: str) -> None:
        file_format, encoding = formats.load_format(extension), self.encoding
        if series.channel_count > 1:
            require(
                series.channel_count <= file_format.capabilities.max_channel_count,
                f"{series.name} is a color image with {series.channel_count} channels, and "
                f"{extension} files hold {file_format.capabilities.max_channel_count}: write "
                ".png or .tif",
            )
            if encoding.dtype.kind == "f":  # Viewers expect floating-point RGB to be in [0, 1].
                encoding = series.storage
        file_format.write(series, Destination(path, encoding, name))


def is_file_output(path: Path) -> bool:
    """Return whether the output `path` names a file of a registered format, not a directory."""
    return bool(formats.get_extension(path)) and not path.is_dir()


def check_directory_name(path: Path) -> None:
    """Raise `InputError` if the output directory `path` is named like a file of unknown format."""
    require(
        path.is_dir() or not path.suffix[1:2].isalpha() or len(path.suffix) > 5,
        f"cannot write {path.suffix} files: the output must be a directory or end in one of "
        f"{', '.join(formats.EXTENSIONS)}",
    )


def get_relative_output_path(series: Series, format: str | None) -> Path:
    """Return the path of the output of `series` within a directory that mirrors the input's.

    Args:
        series: A series that was read from files.
        format: The extension of the output. By default the source's format is kept.

    Returns:
        The relative path of a file, or of a directory if the output has several files.

    Raises:
        InputError: `format` is unknown.
    """
    assert series.origin
    if not format:
        return series.origin.relative_path
    extension = normalize_extension(format)
    capabilities = formats.load_format(extension).capabilities
    is_directory = capabilities.groups_files or (not capabilities.stores_stacks and len(series) > 1)
    stem = formats.get_stem(series.origin.relative_path)
    return stem if is_directory else Path(f"{stem}{extension}")


def _check_shape(series: Series, file_format: Format, extension: str, is_file: bool) -> None:
    capabilities = file_format.capabilities
    keeps_files = capabilities.groups_files and file_format.is_source_of(series)
    file_count = len(series.files) if keeps_files else len(series)
    require(
        not is_file or capabilities.stores_stacks or file_count == 1,
        f"one {extension} file cannot hold {len(series)} slices: name a directory as the output, "
        f'with `format="{extension[1:]}"`',
    )
    require(
        capabilities.stores_axes or sum(size > 1 for size in series.grid.shape[:-2]) < 2,
        f"numbered {extension} files hold one axis, and {series.name} has shape "
        f"{series.grid.shape} with axes {', '.join(axis.name for axis in series.axes)}: "
        "write .tif, .nii or .h5",
    )


def _get_file_patterns(file_format: Format, extension: str) -> tuple[str, ...]:
    """Return glob patterns for exactly the names that files get in an output directory."""
    numbers = ("1",) if file_format.capabilities.stores_stacks else ("[0-9]" * 5, str(MAX_SLICES))
    return tuple(f"wavecnn-{number}{extension}" for number in numbers)


def _select_encoding(series: Series, file_format: Format, window: Window | None) -> PixelEncoding:
    source_encoding, max_bits = series.storage, file_format.capabilities.max_unsigned_bits
    if window:
        require(max_bits, "`window` is for PNG and JPEG output; other formats keep every value")
        assert max_bits
        low, high = window
        require(
            0 < high - low < math.inf,
            f"`window` must satisfy low < high. Received: window=({low:g}, {high:g})",
        )
        return PixelEncoding(np.dtype(f"u{max_bits // 8}"), (high - low) / (2**max_bits - 1), low)
    if _can_keep_encoding(series, file_format):
        return source_encoding
    if not max_bits:
        return PixelEncoding(source_encoding.working_dtype)
    dtype = source_encoding.dtype
    require(
        dtype.kind == "u" and 8 * dtype.itemsize <= max_bits and not source_encoding.is_scaled,
        f"{file_format.name.upper()} would lose part of the range of {series.name}: pass `window` "
        "with the values of black and white, or write .tif",
    )
    return PixelEncoding(dtype.newbyteorder("="))


def _can_keep_encoding(series: Series, file_format: Format) -> bool:
    if not (series.origin and series.origin.members):
        return file_format.is_source_of(series)
    # A stack gets a new header, without the tags on which its members' encoding may depend.
    first = series.origin.members[0]
    assert first.origin
    return file_format.is_source_of(first) and not first.origin.is_encoding_in_header
