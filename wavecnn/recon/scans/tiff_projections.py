"""Projections, flats and darks stored as the pages of TIFF files."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from wavecnn.core.errors import require
from wavecnn.io import tiff
from wavecnn.io.common import get_natural_sort_key
from wavecnn.io.formats import get_format_name
from wavecnn.io.read_errors import translate_read_errors
from wavecnn.recon.geometry import MAX_VIEWS
from wavecnn.recon.scans.frames import Block, Frames, MeasuredScan, ScanMetadata


def is_tiff_path(path: Path) -> bool:
    """Return whether `path` is a directory or has a TIFF extension."""
    return path.is_dir() or get_format_name(path) == "tiff"


def read_tiff(path: Path) -> MeasuredScan:
    """Open a TIFF file, or a directory of them in numerical order, with one frame per page.

    Raises:
        InputError: A file is damaged, or differs from the others in name pattern, size or type.
    """
    with translate_read_errors(path, "TIFF"):
        files, numbers = _list_tiff_files(path) if path.is_dir() else ([path], None)
    stacks = [tiff.read(file) for file in files]
    frame_shape, dtype = stacks[0].shape[-2:], stacks[0].storage.working_dtype
    for stack in stacks:
        require(
            (stack.shape[-2:], stack.storage.dtype) == (frame_shape, stacks[0].storage.dtype),
            f"{stack.name} differs in size or type from {stacks[0].name}: expected {frame_shape} "
            f"{stacks[0].storage.dtype}, received {stack.shape[-2:]} {stack.storage.dtype}",
        )

    def read_blocks(rows: slice) -> Iterator[Block]:
        for index, page in enumerate(page for stack in stacks for page in stack):
            yield index, 0, page.pixels[rows]

    shape = (sum(map(len, stacks)), *frame_shape)
    frames = Frames(str(path), shape, np.dtype(dtype), read_blocks)
    frames.check_shape()
    view_indices = None if numbers is None else _find_view_indices(numbers)
    require(
        view_indices is None or shape[0] == len(files),
        f"The numbering of the multi-page files in {path} has a gap, so views are missing",
    )
    metadata = ScanMetadata(
        view_indices=view_indices, pixel_spacing=stacks[0].spacing, spacing_source="the TIFF tags"
    )
    return MeasuredScan(frames, metadata=metadata)


def _list_tiff_files(directory: Path) -> tuple[list[Path], np.ndarray | None]:
    """Return the sorted files, and their numbers if exactly one number in the names varies."""
    files = [file for file in directory.iterdir() if get_format_name(file) == "tiff"]
    files = sorted(
        (file for file in files if not file.name.startswith(".")), key=get_natural_sort_key
    )
    require(
        files, f"{directory} contains no TIFF files: projections in other formats are not supported"
    )
    patterns = sorted({re.sub(r"[\d.]+", "#", file.stem.lower()) for file in files})
    require(
        len(patterns) == 1,
        f"{directory} mixes files named like {patterns[0]} and {patterns[-1]}: store "
        "projections, flats and darks in separate directories",
    )
    fields = zip(*(re.findall(r"\d+(?:\.\d+)?", file.stem) for file in files), strict=False)
    varying_fields = [field for field in fields if len(set(field)) > 1]
    if len(varying_fields) != 1:
        return files, None
    numbers = np.array(varying_fields[0], float)
    order = np.argsort(numbers, kind="stable")
    return [files[index] for index in order], numbers[order]


def _find_view_indices(numbers: np.ndarray) -> np.ndarray | None:
    """Return the indices that the sorted file `numbers` represent, or None if there is no gap."""
    steps = np.diff(numbers)
    if steps.min() <= 0:
        return None
    multiples = steps / steps.min()
    is_gap = multiples > 1.5
    # Timestamps and rounded angles step irregularly, and do not count views.
    is_counter = np.allclose(multiples, np.rint(multiples), atol=0.05) and is_gap.mean() <= 0.25
    if not (is_counter and is_gap.any() and multiples.sum() < MAX_VIEWS):
        return None
    return np.cumsum([0, *np.rint(multiples)]).astype(int)
