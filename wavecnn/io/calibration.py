"""Units of length and time, and the metadata in which wavecnn's own files keep their grid."""

import math
from collections.abc import Iterable, Mapping
from typing import Any, cast

import numpy as np

from wavecnn.core.grid import Axis, PatientGeometry
from wavecnn.core.pixel_encoding import PixelEncoding
from wavecnn.core.series import Series, SeriesFields

MM_PER_UNIT = {
    alias: scale
    for scale, aliases in {
        1e3: "m meter metre",
        25.4: "in inch inches",
        10.0: "cm centimeter centimetre",
        1.0: "mm millimeter millimetre",
        1e-3: "um \u00b5m \u03bcm \\u00b5m micron micrometer micrometre",
        1e-6: "nm nanometer nanometre",
        1e-7: "\u00e5 \\u00c5 \\u212b angstrom",
        1e-9: "pm picometer picometre",
    }.items()
    for alias in aliases.split()
}
SECONDS_PER_UNIT = {
    alias: scale
    for scale, aliases in {
        3600.0: "h hr hour",
        60.0: "min minute",
        1.0: "s sec second",
        1e-3: "ms msec millisecond",
        1e-6: "us \u00b5s \u03bcs usec microsecond",
    }.items()
    for alias in aliases.split()
}
# Resolutions that programs write when they know no pixel size.
PLACEHOLDER_DPI = (1, 72, 96)

UNITS_KEY = "units"
PIXEL_SPACING_KEY = "pixel_spacing_mm"
GRID_KEY = "voxel_grid"


def convert_quantity(value: Any, unit: object, scales: Mapping[str, float]) -> float | None:
    """Return `value` in the base unit of `scales`, or None if it or its unit is not valid."""
    name = str(unit).strip().lower()
    scale = scales.get(name) or scales.get(name.removesuffix("s"))
    try:
        result = abs(float(value)) * (scale or 0)
    except (TypeError, ValueError):
        return None
    return result if 0 < result < math.inf else None


def convert_spacing(values: Iterable[Any], unit: object) -> tuple[float, float] | None:
    """Return the row and column spacings `values` in mm, or None unless both are valid."""
    match [convert_quantity(value, unit, MM_PER_UNIT) for value in values]:
        case [float(row_spacing), float(column_spacing)]:
            return row_spacing, column_spacing
    return None


def convert_dpi(resolution: Iterable[float]) -> tuple[float, float] | None:
    """Return the row and column spacings in mm for an `(x, y)` resolution in dots per inch."""
    x_dpi, y_dpi = map(float, resolution)
    is_placeholder = x_dpi == y_dpi and any(abs(x_dpi - dpi) < 0.05 for dpi in PLACEHOLDER_DPI)
    if is_placeholder or not (x_dpi and y_dpi):
        return None
    return convert_spacing((1 / y_dpi, 1 / x_dpi), "inch")


def serialize_metadata(series: Series, encoding: PixelEncoding) -> dict[str, Any]:
    """Return the units and grid of `series`, written with `encoding`, as JSON values."""
    grid: dict[str, Any] = {}
    if slice_spacing := series.grid.slice_spacing:
        grid["slice_spacing_mm"] = float(slice_spacing)
    if series.axes:
        grid["axes"] = [[name, int(size), step and float(step)] for name, size, step in series.axes]
    if series.placement:
        grid["placement_lps_mm"] = [np.asarray(vector).tolist() for vector in series.placement]
    metadata = {
        # Scaled values are in the units only after the slope and intercept are applied.
        UNITS_KEY: None if encoding.is_scaled else series.units,
        PIXEL_SPACING_KEY: series.spacing and [float(value) for value in series.spacing],
        GRID_KEY: grid,
    }
    return {key: value for key, value in metadata.items() if value}


def deserialize_metadata(metadata: Mapping[str, Any], slice_count: int) -> SeriesFields:
    """Return the `Series` fields in the output of `serialize_metadata`.

    Other programs copy metadata to cropped arrays, so fields that contradict `slice_count` are
    omitted, as are those that `metadata` lacks.
    """
    grid, units = metadata.get(GRID_KEY, {}), str(metadata.get(UNITS_KEY)).lower()
    fields: dict[str, Any] = {
        "units": units if units in ("hu", "attenuation") else None,
        "spacing": convert_spacing(np.ravel(metadata.get(PIXEL_SPACING_KEY, ())), "mm"),
        "slice_spacing": convert_quantity(grid.get("slice_spacing_mm"), "mm", MM_PER_UNIT),
    }
    axes = tuple(Axis(*values) for values in grid.get("axes", ()))
    if slice_count % math.prod(axis.size for axis in axes) == 0:
        fields["axes"] = axes
    if vectors := grid.get("placement_lps_mm"):
        placement = PatientGeometry(*(np.array(vector, float) for vector in vectors))
        if placement.image_positions.shape == (slice_count, 3):
            fields["placement"] = placement
    return cast(SeriesFields, {key: value for key, value in fields.items() if value})
