"""The spacing of a pair file's slices, and their grouping into regularly spaced volumes."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from wavecnn.core.series import Series

CONTEXT_SLICES = 2
"""The slice count on either side of the center of a window."""
LAYOUT_DTYPE = np.dtype(
    [("series_id", "i4"), ("volume_index", "i4"), ("slice_index", "i4"), ("slice_spacing", "f8")]
)
"""One record per slice: the index of its series in the file, of its volume in the series and of
the slice in the series, and the slice spacing in mm (NaN if unknown)."""


def compute_layout(series: Series, series_id: int) -> np.ndarray:
    """Return one `LAYOUT_DTYPE` record for each slice of `series`."""
    grid, layout = series.grid, np.zeros(len(series), LAYOUT_DTYPE)
    layout["series_id"], layout["slice_index"] = series_id, np.arange(len(series))
    for volume_index, volume in enumerate(grid.split_volumes()):
        spacing = grid.nominal_slice_spacing or math.nan
        if grid.placement is not None and len(volume) > 1:
            first, last = grid.placement.image_positions[[volume[0], volume[-1]]]
            spacing = abs((last - first) @ grid.placement.normal) / (len(volume) - 1)
        layout["volume_index"][volume.start : volume.stop] = volume_index
        layout["slice_spacing"][volume.start : volume.stop] = spacing
    return layout


def create_array_layout(volume_labels: Sequence[object], slice_spacing: float) -> np.ndarray:
    """Return a layout in which each run of equal `volume_labels` is a series of one volume."""
    labels = np.array([str(label) for label in volume_labels])
    is_start = np.r_[True, labels[1:] != labels[:-1]]
    layout = np.zeros(len(labels), LAYOUT_DTYPE)
    layout["series_id"], layout["slice_spacing"] = np.cumsum(is_start) - 1, slice_spacing
    layout["slice_index"] = np.arange(len(labels)) - np.flatnonzero(is_start)[layout["series_id"]]
    return layout


def find_volume_bounds(layout: np.ndarray | None, patients: np.ndarray) -> np.ndarray:
    """Return the `(slices, 2)` start and stop index of each slice's volume within its stack.

    A volume ends at another patient, series or volume index, and at a missing slice. If `layout`
    is None, every slice is a volume of its own.
    """
    is_start = np.ones(len(patients), bool)
    if layout is not None:
        is_start[1:] = np.diff(layout["slice_index"]) != 1
        for column in (patients, layout["series_id"], layout["volume_index"]):
            is_start[1:] |= column[1:] != column[:-1]
    boundaries = np.r_[np.flatnonzero(is_start), len(patients)]
    return boundaries[np.cumsum(is_start)[:, None] + [-1, 0]]


def compute_pixel_size(series: Series) -> float:
    """Return the geometric mean of the row and column spacing in mm, or NaN if it is unknown."""
    return math.sqrt(math.prod(series.spacing)) if series.spacing else math.nan
