"""Opening the selected detector rows of a scan, with their flat and dark fields."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from wavecnn.core.card import NEIGHBOR_RADIUS
from wavecnn.core.errors import require
from wavecnn.core.series import Series
from wavecnn.io import npy
from wavecnn.io.common import format_list
from wavecnn.io.formats import get_format_name
from wavecnn.io.output.atomic import PathLike
from wavecnn.recon.geometry import MAX_BINS, MAX_VIEWS
from wavecnn.recon.scans import data_exchange, outliers, tiff_projections
from wavecnn.recon.scans.frames import Frames, MeasuredScan, RowCache, ScanMetadata
from wavecnn.recon.scans.report import ScanReport

RowReader = Callable[[int], np.ndarray]
"""A function of a row's index on the detector."""

PROJECTION_READERS: dict[Callable[[Path], bool], Callable[[Path], MeasuredScan]] = {
    data_exchange.is_data_exchange_path: data_exchange.read_data_exchange,
    tiff_projections.is_tiff_path: tiff_projections.read_tiff,
}
"""For each format that stores projections, a test of the path and the reader."""


class RawRows(NamedTuple):
    """A scan's rows as stored."""

    shape: tuple[int, ...]
    """`(views, bins)` for a single sinogram, else `(selected rows, views, bins)`."""
    read_row: RowReader
    """Returns float32 `(views, bins)` readings."""
    metadata: ScanMetadata
    selected_rows: range = range(1)
    readable_rows: range = range(1)
    """`selected_rows`, and the adjacent rows that a model may use as context."""
    get_flat: RowReader | None = None
    """Returns the `(bins,)` mean flat field."""
    get_dark: RowReader | None = None
    """Returns the `(bins,)` mean dark field."""


def open_rows(
    path: Path, rows: slice, flats: PathLike | None, darks: PathLike | None, report: ScanReport
) -> RawRows:
    """Open `rows` of the scan at `path`. The TIFF `flats` and `darks` replace the scan's own.

    Raises:
        InputError: A file cannot be read, the fields do not match, or `rows` is out of range.
    """
    if get_format_name(path) == "npy":
        require(
            not (flats or darks),
            f"`flats` and `darks` apply only to TIFF and HDF5 scans. Received: {path}",
        )
        return _open_array_rows(path, rows)
    readers = [read for is_match, read in PROJECTION_READERS.items() if is_match(path)]
    require(readers, f"The scan must be .npy, Data Exchange HDF5 or TIFF. Received: {path}")
    scan = readers[0](path)
    if flats:
        scan = scan._replace(flats=tiff_projections.read_tiff(Path(flats)).frames)
    if darks:
        scan = scan._replace(darks=tiff_projections.read_tiff(Path(darks)).frames)
    view_count, row_count, _ = scan.frames.shape
    if view_count > 1:
        return _open_projection_rows(scan, rows, report)
    require(
        not (scan.flats or scan.darks),
        f"{path} has one page, so it is a sinogram, which takes no `flats` or `darks`",
    )
    _resolve_rows(rows, 1)
    sinogram = scan.frames.compute_mean(slice(0, row_count), np.ones(1, bool))
    return RawRows(sinogram.shape, lambda row: sinogram, scan.metadata)


def _open_array_rows(path: Path, rows: slice) -> RawRows:
    array, metadata = npy.RemappedArray(path), ScanMetadata(is_measured=False)
    Series.from_array(array, name=str(path))  # Validates the rank and the dtype.
    require(
        array.shape[-2] <= MAX_VIEWS and array.shape[-1] <= MAX_BINS,
        f"{path} has shape {array.shape}; the limits are {MAX_VIEWS} views and {MAX_BINS} bins",
    )
    if len(array.shape) == 2:
        _resolve_rows(rows, 1)
        return RawRows(array.shape, lambda row: np.array(array[...], np.float32), metadata)
    selected, readable = _resolve_rows(rows, array.shape[0])
    shape = (len(selected), *array.shape[1:])
    return RawRows(
        shape, lambda row: np.array(array[row], np.float32), metadata, selected, readable
    )


def _open_projection_rows(scan: MeasuredScan, rows: slice, report: ScanReport) -> RawRows:
    view_count, row_count, bin_count = scan.frames.shape
    selected, readable = _resolve_rows(rows, row_count)
    for fields in filter(None, (scan.flats, scan.darks)):
        require(
            fields.shape[1:] == (row_count, bin_count),
            f"The frames of {fields.name} must have the projections' shape "
            f"{(row_count, bin_count)}. Received: {fields.shape[1:]}",
        )
    cache = RowCache(scan.frames, slice(readable.start, readable.stop))
    get_flat = get_dark = None
    if scan.flats:
        is_outlier = outliers.find_outlier_flats(_read_profiles(scan.flats, selected))
        get_flat = _average_fields("Flats", scan.flats, readable, is_outlier, report)
    if scan.darks:
        beam_level = float(np.median((get_flat or cache.read_row)(selected.start)))
        is_outlier = outliers.find_outlier_darks(_read_profiles(scan.darks, selected), beam_level)
        get_dark = _average_fields("Darks", scan.darks, readable, is_outlier, report)
    shape = (len(selected), view_count, bin_count)
    return RawRows(shape, cache.read_row, scan.metadata, selected, readable, get_flat, get_dark)


def _read_profiles(fields: Frames, rows: range) -> np.ndarray:
    profiles = fields.compute_profiles(slice(rows.start, rows.stop))
    require(np.isfinite(profiles).all(), f"{fields.name} contains NaN or infinity")
    return profiles


def _average_fields(
    label: str, fields: Frames, rows: range, is_outlier: np.ndarray, report: ScanReport
) -> RowReader:
    report.settings.append(f"{label}: the mean of {(~is_outlier).sum()} (from {fields.name})")
    if is_outlier.any():
        report.warnings.append(
            f"{is_outlier.sum()} outlier {label.lower()} of {fields.name} were excluded: frame(s) "
            f"{format_list(np.flatnonzero(is_outlier))}"
        )
    mean = fields.compute_mean(slice(rows.start, rows.stop), ~is_outlier)
    return lambda row: mean[row - rows.start]


def _resolve_rows(rows: slice, row_count: int) -> tuple[range, range]:
    """Return the selected rows, and the same range with `NEIGHBOR_RADIUS` more on each side."""
    start, stop = rows.start or 0, row_count if rows.stop is None else rows.stop
    require(
        0 <= start < stop <= row_count and rows.step is None,
        f"`rows` must be a non-empty, contiguous range within 0:{row_count}. "
        f"Received: rows={start}:{stop}" + ("" if rows.step is None else f":{rows.step}"),
    )
    readable = range(max(0, start - NEIGHBOR_RADIUS), min(row_count, stop + NEIGHBOR_RADIUS))
    return range(start, stop), readable
