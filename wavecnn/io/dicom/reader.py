"""Sorting DICOM files into series."""

import hashlib
import itertools
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from wavecnn.core.capabilities import FormatCapabilities
from wavecnn.core.color import YCBCR_ROUNDING_TOLERANCE, ColorSource, to_grayscale
from wavecnn.core.errors import InputError, require
from wavecnn.core.series import Series, Slice, SourceFiles
from wavecnn.io.common import get_natural_sort_key
from wavecnn.io.dicom.damage import DirectoryIndex, count_instance_gaps, find_mislabeled_files
from wavecnn.io.dicom.files import DamagedFile, ImageFile, SeriesKey, classify_file, has_extension
from wavecnn.io.dicom.frames import Frame
from wavecnn.io.dicom.volumes import ORIENTATION_TOLERANCE, arrange_frames, get_common_orientation
from wavecnn.io.formats import ScanResult
from wavecnn.io.options import ReadOptions
from wavecnn.runtime.streams import map_in_threads

FORMAT_NAME = "dicom"
CAPABILITIES = FormatCapabilities(
    groups_files=True, has_scanner_metadata=True, stores_stacks=False, max_channel_count=3
)


class _Group(NamedTuple):
    """The intact files of one series."""

    images: list[ImageFile]
    part_index: int
    """Distinguishes the orientations that share a `SeriesKey`."""


def read(path: Path, options: ReadOptions | None = None) -> Series:
    """Read the header of one file as a series of its own.

    Raises:
        InputError: The file is damaged or holds no slices.
    """
    result = scan_files([path], path.parent)
    if result.errors:
        raise result.errors[0]
    require(result.series, f"{path} holds no DICOM slices")
    return result.series[0]


def scan_files(files: list[Path], root: Path) -> ScanResult:
    """Sort `files`, which lie below `root`, into series. Only headers are read."""
    files = sorted(files, key=get_natural_sort_key)
    with warnings.catch_warnings(action="ignore"):  # pydicom warns about every invalid value.
        results = [result for path in files if (result := classify_file(path))]
    images, damaged_files = _separate_damaged_files(results)
    groups = _group_images(images)
    damaged_paths, withheld = _attribute_damage(damaged_files, groups, images)
    series, errors = [], [file.error for file in damaged_files]
    for index, group in enumerate(groups):
        paths = [image.path for image in group.images]
        if index in damaged_paths:
            withheld.append((*paths, *damaged_paths[index]))
            continue
        try:
            series.append(_create_series(group, root))
        except InputError as error:
            withheld.append(tuple(paths))
            errors.append(error)
    classified_paths = {file.path for file in images} | {file.path for file in damaged_files}
    return ScanResult(
        series, [path for path in files if path not in classified_paths], errors, withheld
    )


def _separate_damaged_files(
    results: list[ImageFile | DamagedFile],
) -> tuple[list[ImageFile], list[DamagedFile]]:
    """Decide the cases that depend on other files. Files in neither list are skipped."""
    headers = [result for result in results if isinstance(result, ImageFile)]
    series_uids = {"", *(image.key.uid for image in headers)}
    mislabeled = find_mislabeled_files(headers)
    suffixes = set(map(_get_suffix, headers))
    images, damaged_files = [], []
    for file in results:
        if isinstance(file, DamagedFile):
            is_catalog_entry = file.is_header_only and file.series_uid not in series_uids
            if not is_catalog_entry and (not file.is_unidentified or _get_suffix(file) in suffixes):
                damaged_files.append(file)
        elif file.path in mislabeled:
            damaged_files.append(mislabeled[file.path])
        else:
            images.append(file)
    return images, damaged_files


def _get_suffix(file: ImageFile | DamagedFile) -> str:
    return file.path.suffix.lower() if has_extension(file.path) else ""


def _group_images(images: list[ImageFile]) -> list[_Group]:
    by_key: dict[SeriesKey, list[ImageFile]] = defaultdict(list)
    for image in images:
        by_key[image.key].append(image)
    return [
        _Group(part, index)
        for members in by_key.values()
        for index, part in enumerate(_split_by_orientation(members))
    ]


def _split_by_orientation(images: list[ImageFile]) -> list[list[ImageFile]]:
    """Return the stacks of parallel images. Images parallel to no other form one last part."""
    stacks: list[list[ImageFile]] = []
    orientations = np.empty((len(images), 6))
    for image in images:
        orientation = get_common_orientation(image.frames)
        orientations[len(stacks)] = 0 if orientation is None else orientation
        differences = np.abs(orientations[: len(stacks) + 1] - orientations[len(stacks)])
        index = int(np.argmax(differences.max(axis=1) < ORIENTATION_TOLERANCE))
        if index == len(stacks):
            stacks.append([])
        stacks[index].append(image)
    is_single = [len(stack) == len(stack[0].frames) == 1 for stack in stacks]
    singles = [stack[0] for stack in itertools.compress(stacks, is_single)]
    parts = [stack for stack, single in zip(stacks, is_single, strict=True) if not single]
    return [*parts, singles] if singles else parts


def _attribute_damage(
    damaged_files: list[DamagedFile], groups: list[_Group], images: list[ImageFile]
) -> tuple[dict[int, list[Path]], list[tuple[Path, ...]]]:
    """Find the series that damaged files belong to.

    Returns:
        By index, the groups to withhold, with the damaged files that certainly belong to them; and
        the files of each series that has no intact file.
    """
    indices_by_uid: dict[str, list[int]] = defaultdict(list)
    index_by_path = {}
    for index, group in enumerate(groups):
        index_by_path.update({image.path: index for image in group.images})
        if not group.images[0].key.file:
            indices_by_uid[group.images[0].key.uid].append(index)
    owners_by_uid = {key: frozenset(indices) for key, indices in indices_by_uid.items()}
    cine_uids = {image.key.uid for image in images if image.key.file}
    by_directory = defaultdict(list)
    for image in images:
        by_directory[image.path.parent].append((image, index_by_path[image.path]))
    gap_counts = [count_instance_gaps(group.images) for group in groups]
    unknown_counts = Counter(file.path.parent for file in damaged_files if not file.series_uid)
    directories = {
        directory: DirectoryIndex(by_directory[directory], gap_counts, count)
        for directory, count in unknown_counts.items()
    }
    uid_by_directory = {
        file.path.parent: file.series_uid for file in damaged_files if file.series_uid
    }
    paths_by_owners: dict[frozenset[int], list[Path]] = defaultdict(list)
    orphans: dict[object, list[Path]] = defaultdict(list)
    for file in damaged_files:
        directory = file.path.parent
        if file.series_uid:
            owners = owners_by_uid.get(file.series_uid, frozenset())
        else:
            owners = directories[directory].find_series(file.path)
        if owners:
            paths_by_owners[owners].append(file.path)
        elif file.series_uid in cine_uids or (not file.series_uid and by_directory[directory]):
            orphans[file.path].append(file.path)
        else:
            series_uid = file.series_uid or uid_by_directory.get(directory)
            orphans[series_uid or directory].append(file.path)
    damaged_paths: dict[int, list[Path]] = {i: [] for owners in paths_by_owners for i in owners}
    for owners, paths in paths_by_owners.items():
        if len(owners) == 1:
            damaged_paths[min(owners)] += paths
    return damaged_paths, [tuple(paths) for paths in orphans.values()]


def _create_series(group: _Group, root: Path) -> Series:
    image = group.images[0]
    key, pixel_data = image.key, {file.path: file.pixel_data for file in group.images}
    layout = arrange_frames(
        [frame for file in group.images for frame in file.frames], image.is_time_series
    )
    frames = layout.frames

    map_frames = map_in_threads if image.pixel_data.syntax.is_compressed else map

    def read_frame(frame: Frame) -> np.ndarray:
        return pixel_data[frame.path].read_frame(frame.frame_index)

    def decode_slices(tiles: list[Frame]) -> list[Slice]:
        stored = to_grayscale(read_frame(tiles[0]), tiles[0].path, YCBCR_ROUNDING_TOLERANCE)
        return [tile.decode(stored[tile.region or ...]) for tile in tiles]

    def stream() -> Iterator[Slice]:
        runs = (
            list(run) for _, run in itertools.groupby(frames, lambda f: (f.path, f.frame_index))
        )
        return itertools.chain.from_iterable(map_frames(decode_slices, runs))

    files = tuple(dict.fromkeys(frame.path for frame in frames))
    spacing = frames[0].geometry.pixel_spacing
    details = dict(image.details)
    if layout.geometry_error:
        details["geometry_error"] = layout.geometry_error
    # Nothing from the header but a number and a digest goes into a path.
    identity = repr((key[:-1], key.file and key.file.name)) + "+" * group.part_index
    digest = hashlib.sha256(identity.encode()).hexdigest()
    relative_path = min(files).parent.relative_to(root) / f"series-{details['number']}-{digest[:8]}"
    origin = SourceFiles(
        FORMAT_NAME,
        files,
        frames,
        relative_path,
        details,
        CAPABILITIES,
        slice_locations=tuple((frame.path, frame.frame_index) for frame in frames),
    )
    color_source = None
    if any(data.options["samples_per_pixel"] > 1 for data in pixel_data.values()):
        color_source = ColorSource(lambda: map_frames(read_frame, frames), YCBCR_ROUNDING_TOLERANCE)
    return Series(
        (len(frames), *key.shape),
        stream,
        units="hu" if key.in_hu else None,
        modality=key.modality or None,
        spacing=(spacing[0], spacing[1]) if spacing else None,
        patient_id=key.patient,
        name=str(files[0] if len(files) == 1 else files[0].parent),
        placement=layout.placement,
        storage=frames[0].encoding,
        origin=origin,
        color_source=color_source,
        slice_spacing=layout.slice_spacing,
        axes=layout.axes,
    )
