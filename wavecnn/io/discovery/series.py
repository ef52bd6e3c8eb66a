"""Discovering, selecting and stacking the series in a file or directory."""

import dataclasses
import itertools
import logging
import mimetypes
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Unpack

import numpy as np

from wavecnn.core.color import ColorSource, create_color_error
from wavecnn.core.errors import InputError, require
from wavecnn.core.series import Series, Slice, SourceFiles
from wavecnn.io import formats
from wavecnn.io.common import format_list, get_natural_sort_key
from wavecnn.io.discovery.walk import (
    Listing,
    has_readable_data,
    remove_duplicate_links,
    walk_directory,
)
from wavecnn.io.options import ReadKeywords, ReadOptions, SelectionKeywords, SeriesNumbers
from wavecnn.io.output.atomic import PathLike

log = logging.getLogger(__name__)

Inputs = PathLike | Series | Iterable[PathLike | Series]
"""One or more files, directories or series."""


@dataclass
class Contents:
    """The series in a file or directory.

    Attributes:
        numbered: Series number N is at index N - 1. An unreadable series is its first path.
        skipped: The files that hold no slices.
        damaged: One error for each unreadable file or directory.
    """

    entries: list[Series | Path] = field(default_factory=list)
    skipped: list[Path] = field(default_factory=list)
    damaged: list[InputError] = field(default_factory=list)

    @property
    def series(self) -> list[Series]:
        """The readable series."""
        return [entry for entry in self.entries if isinstance(entry, Series)]

    def select_entries(self, numbers: SeriesNumbers) -> list[Series | Path]:
        """Return the entries with these series `numbers`, counted from 1, or all for None.

        Raises:
            InputError: A number is out of range.
        """
        numbers = [numbers] if isinstance(numbers, int) else numbers
        for number in numbers or ():
            require(
                1 <= number <= len(self.entries),
                f"there is no series {number}: `series` must be from 1 to {len(self.entries)}",
            )
        return [self.entries[n - 1] for n in dict.fromkeys(numbers)] if numbers else self.entries

    def select_series(self, numbers: SeriesNumbers) -> list[Series]:
        """Return the readable series with these `numbers`, or all readable series for None.

        Raises:
            InputError: A number is out of range, or none of the series is readable.
        """
        readable = [entry for entry in self.select_entries(numbers) if isinstance(entry, Series)]
        if not readable:
            raise self.combine_errors()
        return readable

    def require_readable(self, numbers: SeriesNumbers) -> None:
        """Raise `InputError` unless the series with these `numbers`, or all, are readable."""
        is_readable = all(isinstance(entry, Series) for entry in self.select_entries(numbers))
        if not is_readable or (self.damaged and not numbers):
            raise self.combine_errors()

    def combine_errors(self) -> InputError:
        """Return one error that names the unreadable files and directories."""
        return self.damaged[0] if len(self.damaged) == 1 else InputError(format_list(self.damaged))


def survey(path: PathLike, **options: Unpack[ReadKeywords]) -> Contents:
    """List the series in a file or directory, reading only headers.

    In a directory that holds DICOM slices, all other files are skipped. Otherwise each image file
    is a series, whose patient ID is the name of its top-level directory, or else its own name.

    Series are numbered in the natural order of their first files. An unreadable series keeps its
    number, and an unreadable directory counts as one series.

    Args:
        path: A file, or a directory that is searched recursively.
        **options: See `ReadOptions`.

    Returns:
        The series, the skipped files and an error for each unreadable file.

    Raises:
        InputError: An option is invalid, or `path` holds no readable series.
    """
    path, read_options = Path(path), ReadOptions(**options)
    require(path.exists(), f"{path} does not exist")
    root = path if path.is_dir() else path.parent
    listing = walk_directory(path) if path.is_dir() else Listing([path], [], {})
    contents = _read_headers(listing.files, root, read_options)
    contents.entries = sorted([*contents.entries, *listing.errors], key=_get_sort_key)
    contents.damaged += listing.errors.values()
    contents.skipped = sorted([*contents.skipped, *listing.special_files], key=get_natural_sort_key)
    if contents.damaged and not contents.series:
        raise contents.combine_errors()
    require(contents.series, f"no images in {path}: wavecnn reads {', '.join(formats.EXTENSIONS)}")
    if contents.skipped:
        names = format_list(file.relative_to(root) for file in contents.skipped)
        log.warning("Skipped %d file(s) that hold no slices: %s", len(contents.skipped), names)
    contents.entries = [
        read_options.apply_to(entry) if isinstance(entry, Series) else entry
        for entry in contents.entries
    ]
    return contents


def read_all(
    path: PathLike, series: SeriesNumbers = None, **options: Unpack[ReadKeywords]
) -> list[Series]:
    """Open every series in a file or directory. Pixels are decoded when a series is iterated.

    Args:
        path: A file, or a directory that is searched recursively.
        series: The numbers of the series to open, counted from 1. By default all.
        **options: See `ReadOptions`.

    Returns:
        The series, in the order of `series` or else of their numbers.

    Raises:
        InputError: A selected series is missing or damaged. Damage to others is only logged.
    """
    contents = survey(path, **options)
    contents.require_readable(series)
    for error in contents.damaged:
        log.warning("Outside the selected series: %s", error)
    return contents.select_series(series)


def read(path: PathLike, series: int | None = None, **options: Unpack[ReadKeywords]) -> Series:
    """Open the series in a file or directory. Pixels are decoded when it is iterated.

    Args:
        path: A file or a directory. Single images of one size in one directory form one series.
        series: The number of the series to open if there are several, counted from 1.
        **options: See `ReadOptions`.

    Returns:
        A series of shape `(H, W)` or `(slices, H, W)`.

    Raises:
        InputError: The input is missing or damaged, or holds several series and `series` is None.

    Examples:
        >>> np.save("scan.npy", np.full((2, 8, 8), 1024, np.uint16))
        >>> scan = read("scan.npy", intercept=-1024, pixel_size=0.5)
        >>> scan.shape, scan.units, scan.spacing, float(scan.pixels.max())
        ((2, 8, 8), 'hu', (0.5, 0.5), 0.0)
    """
    return stack_series(read_all(path, series, **options), str(path))


def read_unique_series(inputs: Inputs, **options: Unpack[SelectionKeywords]) -> list[Series]:
    """Open the grayscale series in `inputs`, omitting those that are repeated.

    Args:
        inputs: One or more files, directories or series.
        **options: The arguments of `read_all`, applied to each path.

    Returns:
        The series, in the order of their first occurrence.

    Raises:
        InputError: `inputs` is empty, a series is damaged or in color, or two overlap in part.
    """
    sources = [inputs] if isinstance(inputs, str | os.PathLike | Series) else list(inputs)
    require(sources, "there is no input: `inputs` must name at least one file, directory or series")
    unique_series, seen_files = [], set[Path]()
    for source in sources:
        for series in [source] if isinstance(source, Series) else read_all(source, **options):
            if series.channel_count > 1:
                raise create_color_error(series.name)
            files = {file.resolve() for file in series.files}
            require(
                files <= seen_files or not files & seen_files,
                f"part of {series.name} is given twice",
            )
            if not files or not files <= seen_files:
                unique_series.append(series)
            seen_files |= files
    return unique_series


def stack_series(members: list[Series], name: str) -> Series:
    """Return the only series in `members`, or the stack of its single images.

    Args:
        members: Series that were read from files.
        name: The name of the stack in messages.

    Returns:
        `members[0]`, or a series of shape `(len(members), H, W)`.

    Raises:
        InputError: `members` are not single images of one size, encoding and directory.
    """
    first = members[0]
    if len(members) == 1:
        return first
    signatures = {(m.shape, m.storage, m.spacing, m.files[0].parent) for m in members}
    require(
        len(signatures) == 1 and len(first.shape) == 2,
        f"{name} holds {len(members)} series: select one with `series` (wavecnn info lists them)",
    )

    def stream() -> Iterator[Slice]:
        return itertools.chain.from_iterable(members)

    origin = SourceFiles(
        "stack",
        tuple(member.files[0] for member in members),
        dependencies=tuple(file for member in members for file in member.input_files[1:]),
        members=tuple(members),
    )
    return first.replace(
        shape=(len(members), *first.shape),
        stream=stream,
        name=name,
        origin=origin,
        color_source=_stack_color_sources(members),
    )


def _stack_color_sources(members: list[Series]) -> ColorSource | None:
    sources = [member.color_source for member in members if member.color_source]
    if not sources:
        return None

    def read_planes() -> Iterator[np.ndarray]:
        for member in members:
            if member.color_source:
                yield from member.color_source.read_planes()
            else:
                yield member.storage.encode(member.pixels)[0]

    return ColorSource(read_planes, max(source.tolerance for source in sources))


def _get_sort_key(entry: Series | Path) -> list[int | str]:
    return (
        min(map(get_natural_sort_key, entry.files))
        if isinstance(entry, Series)
        else get_natural_sort_key(entry)
    )


def _read_headers(files: list[Path], root: Path, options: ReadOptions) -> Contents:
    """Scan `files` in the default format. If it finds no slices, read them by extension."""
    scan_files = formats.load_format(formats.DEFAULT_EXTENSION).scan_files
    assert scan_files
    image_files = {
        file for file in files if formats.get_extension(file) not in ("", formats.DEFAULT_EXTENSION)
    }
    candidates = remove_duplicate_links(files)
    scan = scan_files(candidates, root)
    contents = Contents(list(scan.series), [], list(scan.errors))
    for group in scan.withheld:
        contents.entries += _get_placeholders(group)
    skipped = set(scan.skipped) | (set(files) - set(candidates))
    if not (scan.series or any(map(has_readable_data, itertools.chain(*scan.withheld)))):
        for file in filter(image_files.__contains__, files):
            skipped.discard(file)
            try:
                contents.entries.append(_read_file(file, root, options))
            except InputError as error:
                contents.entries.append(file)
                contents.damaged.append(error)
    for file in sorted(skipped, key=get_natural_sort_key):
        if os.path.exists(file):  # noqa: PTH110  (Path.exists raises PermissionError)
            contents.skipped.append(file)
            continue
        contents.damaged.append(InputError(f"cannot read {file}: its link target is inaccessible"))
        # With no known file extension, as in `Doe.Jane`, the target may be a series directory.
        if not (file in image_files or mimetypes.guess_type(file.name)[0]):
            contents.entries.append(file)
    return contents


def _get_placeholders(files: tuple[Path, ...]) -> list[Path]:
    """Return one path for each series that a group of unreadable files represents."""
    # Dangling links beside subdirectories are most likely links to one series directory each.
    are_dangling = len(files) > 1 and not any(map(os.path.exists, files))
    if are_dangling and any(map(os.path.isdir, files[0].parent.iterdir())):
        return list(files)
    return [min(files, key=get_natural_sort_key)]


def _read_file(path: Path, root: Path, options: ReadOptions) -> Series:
    series = formats.load_format(formats.get_extension(path)).read(path, options)
    assert series.origin
    relative_path = path.relative_to(root)
    return series.replace(
        patient_id=formats.get_stem(relative_path).parts[0],
        origin=dataclasses.replace(series.origin, relative_path=relative_path),
    )
