"""The angles of a scan's views: from the options, the geometry file, the scan or its data."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from wavecnn.core.errors import require
from wavecnn.io.common import format_list
from wavecnn.io.output.atomic import PathLike
from wavecnn.recon import geometry_file
from wavecnn.recon.geometry import get_geometry_class
from wavecnn.recon.scans.angular_range import (
    AngularRange,
    infer_angular_ranges,
    is_rotationally_symmetric,
)
from wavecnn.recon.scans.correction import CorrectedRows
from wavecnn.recon.scans.frames import ScanMetadata
from wavecnn.recon.scans.report import ScanReport

AnglesLike = Sequence[float] | np.ndarray | slice | PathLike


def resolve_angles(
    angles: AnglesLike | None,
    angle_units: str | None,
    fields: dict[str, Any],
    metadata: ScanMetadata,
    rows: CorrectedRows,
    view_count: int,
    report: ScanReport,
) -> np.ndarray:
    """Return the degrees of each stored view.

    Args:
        angles: As for `read_scan`.
        angle_units: As for `read_scan`.
        fields: The geometry file's fields.
        metadata: What the scan's files state.
        rows: The scan's line integrals.
        view_count: The number of stored views.
        report: Receives the angles' source.

    Returns:
        The angles. A stated list whose length does not match the scan is returned as it is.

    Raises:
        InputError: The angles are not stated and the data do not show them, or contradict them.
    """
    indices = np.arange(view_count) if metadata.view_indices is None else metadata.view_indices
    total_count, geometry_class = int(indices[-1]) + 1, get_geometry_class(fields["kind"])
    ranges = infer_angular_ranges(
        rows.sample, indices[rows.usable_views], geometry_class.is_divergent, total_count
    )
    if angles is not None:
        degrees = _convert_to_degrees(_list_angles(angles, total_count), angle_units)
        source = "`angles`"
    elif "angles" in fields:
        degrees = np.array(geometry_file.build_geometry({"size": 1, **fields}).angles)
        source = "the geometry file"
    elif metadata.angles is not None:
        degrees = _convert_to_degrees(metadata.angles, angle_units or metadata.angle_units)
        source = metadata.angle_source
    else:
        angular_range, source = _choose_range(
            ranges, rows.sample, geometry_class.period, metadata.is_measured, report
        )
        includes_end = angular_range.includes_end
        if includes_end is None:
            includes_end = metadata.includes_end_angle
            source += f"; the end angle is assumed {'included' if includes_end else 'excluded'}"
        elif includes_end and not metadata.is_measured and angular_range.degrees == 180:
            includes_end, source = False, "the default"
            report.warnings.append(
                "the last view appears to be at 180 degrees, which a .npy sinogram excludes by "
                "convention: if it is, set `angles` to the range "
                f"0:{180 * total_count / (total_count - 1):.6g}"
            )
        degrees = np.linspace(0, angular_range.degrees, total_count, endpoint=includes_end)
    if total_count > view_count and len(degrees) == total_count:
        degrees = degrees[indices]
        report.warnings.append(
            f"{total_count - view_count} numbered file(s) are missing, and the others keep their "
            f"angles: view(s) {format_list(np.setdiff1d(np.arange(total_count), indices))}"
        )
    if len(degrees) == view_count > 1:
        _check_range(degrees, ranges, source, report)
    report.settings.append(
        f"Angles: {len(degrees)} views from {degrees[0]:.6g} to {degrees[-1]:.6g} degrees "
        f"(from {source})"
    )
    return degrees


def _choose_range(
    ranges: list[AngularRange],
    sample: np.ndarray,
    period: float,
    is_measured: bool,
    report: ScanReport,
) -> tuple[AngularRange, str]:
    if len(ranges) == 1:
        return ranges[0], "the data's first, last and opposite views"
    if not ranges:
        report.reject_defect(
            "the scan states no angles, and its views fit neither 180 nor 360 degrees: pass "
            "`angles`, and `geometry` for a fan beam"
        )
    elif is_measured and not is_rotationally_symmetric(sample):
        report.reject_defect(
            "the scan states no angles, and its views fit both 180 and 360 degrees: pass `angles`"
        )
    return AngularRange(int(period), None), "the default; the data do not show them"


def _check_range(
    degrees: np.ndarray, ranges: list[AngularRange], source: str, report: ScanReport
) -> None:
    span, steps = np.ptp(degrees), np.diff(degrees)
    require(
        15 <= span <= 750,
        f"The angles must span 15 to 750 degrees. Received: a span of {span:.4g} degrees. Check "
        "`angle_units`; angles in a geometry file are always degrees",
    )
    if len(ranges) == 1 and np.ptp(steps) < 0.5 * abs(steps.mean()):
        other_range = 540 - ranges[0].degrees
        if abs(span - other_range) <= 1.5 * abs(steps.mean()):
            report.reject_defect(
                f"the angles from {source} cover {other_range} degrees, but the views fit "
                f"{ranges[0].degrees}: check `angles`"
            )


def _list_angles(angles: AnglesLike, view_count: int) -> np.ndarray:
    if isinstance(angles, slice):
        return np.linspace(angles.start or 0, angles.stop, view_count, endpoint=False)
    if isinstance(angles, str | Path):
        angles = geometry_file.read_angles(angles)
    values = np.asarray(angles, float)
    require(
        values.ndim == 1 and len(values),
        f"`angles` must be a non-empty 1-D sequence of numbers. Received: shape {values.shape}",
    )
    return values


def _convert_to_degrees(angles: np.ndarray, units: str | None) -> np.ndarray:
    name = (units or "degrees").strip().lower()
    require(
        name.startswith(("deg", "rad")),
        f"The units of the angles must be degrees or radians. Received: {units!r}",
    )
    return np.degrees(angles) if name.startswith("rad") else angles
