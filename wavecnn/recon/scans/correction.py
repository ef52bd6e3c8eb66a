"""Converting a scan's stored rows to line integrals, without its blank and outlier views."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from wavecnn.core.errors import require
from wavecnn.io.common import format_list
from wavecnn.recon.geometry import select_view_indices
from wavecnn.recon.scans import outliers
from wavecnn.recon.scans.preprocessing import (
    LINE_INTEGRALS,
    compute_line_integrals,
    find_air_level,
    is_intensity,
)
from wavecnn.recon.scans.report import ScanReport
from wavecnn.recon.scans.rows import RawRows, RowReader

SAMPLE_ROW_COUNT = 8

Converter = Callable[[np.ndarray, int], np.ndarray]
"""Maps a row's `(views, bins)` readings and its index to line integrals."""


class CorrectedRows(NamedTuple):
    """A scan's rows as line integrals."""

    read_row: RowReader
    """Returns `(usable views, bins)` line integrals."""
    usable_views: np.ndarray
    """The indices of the views that are neither blank nor outliers."""
    sample: np.ndarray
    """The mean sinogram of a few selected rows, from which the geometry is estimated."""


def correct_rows(
    source: RawRows, name: str, input_type: str | None, air_level: float | None, report: ScanReport
) -> CorrectedRows:
    """Convert `source` to line integrals, and exclude its blank and outlier views.

    Args:
        source: The stored rows.
        name: The scan's name in messages.
        input_type: As for `read_scan`.
        air_level: As for `read_scan`.
        report: Receives the conversion that was chosen, and the excluded views.

    Raises:
        InputError: An argument is invalid, or the readings cannot be normalized.
    """
    require(
        input_type in (None, "counts", LINE_INTEGRALS),
        f"`input_type` must be 'counts' or {LINE_INTEGRALS!r}. Received: input_type={input_type!r}",
    )
    require(
        air_level is None or (0 < air_level < math.inf and input_type != LINE_INTEGRALS),
        "`air_level` must be positive, and applies only to counts. "
        f"Received: air_level={air_level}, input_type={input_type!r}",
    )

    def read_finite_row(row: int) -> np.ndarray:
        values = source.read_row(row)
        require(np.isfinite(values).all(), f"{name} contains NaN or infinity in row {row}")
        return values

    sample_rows = _select_sample_rows(source.selected_rows)
    readings = np.array([read_finite_row(row) for row in sample_rows])
    usable_views = np.flatnonzero(~outliers.find_blank_views(readings))
    readings = readings[:, usable_views]
    convert = _create_converter(source, readings, sample_rows, name, input_type, air_level, report)
    sample = np.mean(list(map(convert, readings, sample_rows)), axis=0)
    is_outlier = outliers.find_outlier_views(sample)
    usable_views = usable_views[~is_outlier]
    if len(excluded_views := np.setdiff1d(np.arange(source.shape[-2]), usable_views)):
        report.warnings.append(
            f"{len(excluded_views)} blank or outlier view(s) of {name} were excluded: "
            f"{format_list(excluded_views)}"
        )
    return CorrectedRows(
        lambda row: convert(read_finite_row(row)[usable_views], row),
        usable_views,
        sample[~is_outlier],
    )


def _select_sample_rows(rows: range) -> np.ndarray:
    """Return evenly spaced, centered rows, since the outermost are often outside the beam."""
    offsets = select_view_indices(len(rows), min(len(rows), SAMPLE_ROW_COUNT))
    return rows.start + offsets + (len(rows) - 1 - offsets[-1]) // 2


def _create_converter(
    source: RawRows,
    readings: np.ndarray,
    sample_rows: np.ndarray,
    name: str,
    input_type: str | None,
    air_level: float | None,
    report: ScanReport,
) -> Converter:
    if input_type == LINE_INTEGRALS or not (
        input_type
        or air_level
        or source.get_flat
        or source.get_dark
        or is_intensity(readings.mean(0))
    ):
        origin = "`input_type`" if input_type else "the data"
        report.settings.append(f"Values: line integrals (from {origin}); no flats or darks used")
        return lambda values, row: values
    if not source.get_dark:
        report.settings.append("Darks: none")
    get_dark = source.get_dark or (lambda row: np.zeros(source.shape[-1], np.float32))
    if air_level:
        report.settings.append(f"Flats: an air level of {air_level:.5g} (from `air_level`)")
        flat = np.full(source.shape[-1], air_level)
        return lambda values, row: compute_line_integrals(values, flat, get_dark(row))
    if get_flat := source.get_flat:
        return lambda values, row: compute_line_integrals(values, get_flat(row), get_dark(row))
    levels = [
        find_air_level(values - get_dark(row))
        for values, row in zip(readings, sample_rows, strict=True)
    ]
    require(
        any(levels),
        f"{name} appears to contain raw counts or transmission, with no flats and no air beside "
        'the object: pass `flats` or `air_level`, or else `input_type="line-integrals"`',
    )
    median_level = float(np.median([level for level in levels if level]))
    report.settings.append(
        f"Flats: none; counts are normalized by an air level of {median_level:.5g} (from the "
        "detector's edges) before the logarithm"
    )

    def normalize_by_air(values: np.ndarray, row: int) -> np.ndarray:
        level = find_air_level(values - get_dark(row)) or median_level
        # A plateau far below the other rows' is a sample holder, not air.
        level = level if level > 0.7 * median_level else median_level
        return compute_line_integrals(values, level + get_dark(row), get_dark(row))

    return normalize_by_air
