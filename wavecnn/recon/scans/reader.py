"""From a scan's files and options to line integrals and their geometry."""

import contextlib
import logging
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple, TypedDict, Unpack

import numpy as np

from wavecnn.core.errors import InputError, require
from wavecnn.core.series import Slice
from wavecnn.io.output.atomic import PathLike
from wavecnn.recon.geometry import Geometry, ParallelGeometry, select_view_indices
from wavecnn.recon.geometry_file import build_geometry, read_fields
from wavecnn.recon.scans import checks
from wavecnn.recon.scans.angles import AnglesLike, resolve_angles
from wavecnn.recon.scans.center import find_center
from wavecnn.recon.scans.conjugate import stitch_sinogram, widen_detector
from wavecnn.recon.scans.correction import correct_rows
from wavecnn.recon.scans.frames import ScanMetadata
from wavecnn.recon.scans.preprocessing import LINE_INTEGRALS, remove_stripes
from wavecnn.recon.scans.report import ScanReport
from wavecnn.recon.scans.rows import RawRows, open_rows
from wavecnn.recon.scans.series import Margins, ScanSeries
from wavecnn.recon.scans.statistics import has_air_at_edges, is_full_rotation, measure_edges

log = logging.getLogger(__name__)


class Scan(NamedTuple):
    """The first two arguments of `wavecnn.reconstruct`."""

    sinograms: ScanSeries
    geometry: Geometry


class ScanOptions(TypedDict, total=False):
    """The keyword arguments that say how to interpret a scan's files. None selects the default.

    Attributes:
        geometry: A JSON geometry file. The other options override it, and it overrides the scan.
        size: The number of pixels along each side of the image. By default the detector's width.
        pixel_size: The width of an image pixel in mm, and of a bin unless `geometry` states it.
        angles: The angle of each view, a file that lists them, or `slice(start, stop)` for evenly
            spaced angles that exclude `stop`.
        angle_units: `"degrees"` or `"radians"`, for `angles` or a file that states no units.
        center: The bin of the rotation axis, or `"auto"`, which is the default except for `.npy`.
        flats: A TIFF file or directory of flat fields.
        darks: A TIFF file or directory of dark fields.
        rows: The detector rows to reconstruct. By default all.
        views: The number of evenly spaced views to keep. By default all.
        rings: Remove the stripes that cause ring artifacts.
        input_type: `"counts"` or `"line-integrals"`. By default inferred from the data.
        air_level: The reading in air, for counts or transmission without flats.
        skip_checks: Log a warning instead of raising when the data fail a check.
    """

    geometry: PathLike | None
    size: int | None
    pixel_size: float | None
    angles: AnglesLike | None
    angle_units: str | None
    center: float | str | None
    flats: PathLike | None
    darks: PathLike | None
    rows: slice | None
    views: int | None
    rings: bool
    input_type: str | None
    air_level: float | None
    skip_checks: bool


def read_scan(path: PathLike, **options: Unpack[ScanOptions]) -> Scan:
    """Open a scan for `wavecnn.reconstruct(*scan, model)`. Rows are corrected as they are read.

    Args:
        path: `.npy` sinograms, Data Exchange HDF5, or TIFF projections in a file or a directory.
        **options: See `ScanOptions`.

    Returns:
        The `(views, bins)` or `(rows, views, bins)` line integrals, and their geometry. Each value
        used is logged with its source.

    Raises:
        InputError: The scan cannot be read, or would not give a correct image.
        TypeError: An option is unknown.

    Examples:
        >>> from wavecnn.recon.phantoms import Ellipse, project_ellipses
        >>> geometry = ParallelGeometry(size=64, bins=64, angles=90)
        >>> np.save("scan.npy", project_ellipses([Ellipse(0.02, 20, 12, 5)], geometry))
        >>> scan = read_scan("scan.npy", views=30)
        >>> scan.sinograms.shape, scan.geometry.angles[:3]
        ((30, 64), (0.0, 6.0, 12.0))
    """
    scan, report = open_scan(Path(path), options)
    report.emit_messages(log.info)
    return scan


def open_scan(
    path: Path, options: ScanOptions, needs_scale: bool = False
) -> tuple[Scan, ScanReport]:
    """Open a scan as `read_scan` does, but return its messages instead of logging them.

    With `needs_scale`, a scan whose pixel size is unknown is rejected.
    """
    if unknown_names := sorted(options.keys() - ScanOptions.__annotations__.keys()):
        raise TypeError(
            f"Scan options must be among {', '.join(ScanOptions.__annotations__)}. "
            f"Received: {', '.join(unknown_names)}"
        )
    require(path.exists(), f"{path} does not exist")
    report = ScanReport(options.get("skip_checks", False))
    geometry_path = options.get("geometry")
    fields = read_fields(geometry_path) if geometry_path else {"kind": ParallelGeometry.kind}
    source = open_rows(
        path, options.get("rows") or slice(None), options.get("flats"), options.get("darks"), report
    )
    view_count, bin_count = source.shape[-2:]
    scale_source = _apply_scale(fields, options, source.metadata)
    require(
        not needs_scale or scale_source or geometry_path,
        f"Output in HU requires a length scale, and {path} states none: pass `pixel_size`",
    )
    center, center_source = options.get("center"), "`center`"
    if center is None:
        center = fields.get("center", "auto" if source.metadata.is_measured else None)
        center_source = "the geometry file" if "center" in fields else "the default, the midpoint"
    fields = {"bins": bin_count, **fields, "center": None if center == "auto" else center}
    build_geometry({"angles": view_count, **fields})  # Reports invalid options before bad data.

    rows = correct_rows(
        source, str(path), options.get("input_type"), options.get("air_level"), report
    )
    fields["angles"] = resolve_angles(
        options.get("angles"),
        options.get("angle_units"),
        fields,
        source.metadata,
        rows,
        view_count,
        report,
    )
    measured = build_geometry(fields)
    require(
        measured.sinogram_shape == (view_count, bin_count),
        f"{path} has {(view_count, bin_count)} views and bins, but the geometry has "
        f"{measured.sinogram_shape}",
    )
    measured = measured[rows.usable_views]
    sample = remove_stripes(rows.sample) if options.get("rings") else rows.sample
    report.reject_defect(checks.check_angular_coverage(sample, measured))
    measured = _resolve_center(sample, measured, center, center_source, report)

    geometry, is_stitched = measured, _needs_stitching(sample, measured)
    if is_stitched:
        widened = widen_detector(measured)
        fields |= {"angles": widened.angles, "bins": widened.bins, "center": widened.center}
        geometry = build_geometry(fields)
        sample = stitch_sinogram(sample, measured, geometry)
        report.settings.append(
            f"Offset detector: opposite views are stitched to {geometry.bins} bins"
        )
    _check_edges(sample, report)
    view_indices = np.arange(geometry.views)
    if (selected_count := options.get("views")) is not None:
        view_indices = select_view_indices(geometry.views, selected_count)

    def read_slice(row: int) -> Slice:
        sinogram = rows.read_row(row)
        if options.get("rings"):
            sinogram = remove_stripes(sinogram)
        if is_stitched:
            sinogram = stitch_sinogram(sinogram, measured, geometry)
        return Slice(sinogram[view_indices])

    sinograms = _create_series(source, read_slice, geometry[view_indices], str(path))
    report.settings[:0] = [
        f"Geometry: {geometry.kind} beam, {bin_count} bins, {geometry.size} x {geometry.size} "
        f"pixels (from {geometry_path or 'the default'})",
        f"Voxel size: {geometry.pixel_size:.6g} x {geometry.pixel_size:.6g} x "
        f"{sinograms.slice_spacing:.6g} "
        + (f"mm (from {scale_source})" if scale_source else "bins (not stated; see `pixel_size`)"),
    ]
    return Scan(sinograms, geometry[view_indices]), report


def _create_series(
    source: RawRows, read_slice: Callable[[int], Slice], geometry: Geometry, name: str
) -> ScanSeries:
    selected, readable = source.selected_rows, source.readable_rows

    def read_usable_rows(rows: Iterable[int]) -> list[Slice]:
        # An unselected row may be outside the beam or damaged. The volume then ends before it.
        slices = []
        with contextlib.suppress(InputError):
            for row in rows:
                slices.append(read_slice(row))
        return slices

    def read_margins(radius: int) -> Margins:
        before = read_usable_rows(reversed(range(readable.start, selected.start)[-radius:]))
        return before[::-1], read_usable_rows(range(selected.stop, readable.stop)[:radius])

    row_pitch, bin_pitch = source.metadata.pixel_spacing or (1, 1)
    aspect_ratio = row_pitch / bin_pitch if len(source.shape) == 3 else 1
    return ScanSeries(
        (*source.shape[:-2], *geometry.sinogram_shape),
        lambda: map(read_slice, selected),
        units=LINE_INTEGRALS,
        name=name,
        slice_spacing=aspect_ratio * geometry.pitch / geometry.magnification,
        is_measured=source.metadata.is_measured,
        read_margins=read_margins,
    )


def _apply_scale(fields: dict[str, Any], options: ScanOptions, metadata: ScanMetadata) -> str:
    """Set the image's size and scale in `fields`. Return the scale's source, or "" if unknown."""
    if options.get("size") is not None:
        fields["size"] = options["size"]
    if options.get("pixel_size") is not None:
        fields["pixel_size"] = options["pixel_size"]
        return "`pixel_size`"
    if "pitch" in fields or "pixel_size" in fields:
        return "the geometry file"
    if metadata.pixel_spacing:
        fields["pitch"] = metadata.pixel_spacing[1]
        return metadata.spacing_source
    return ""


def _resolve_center(
    sample: np.ndarray,
    geometry: Geometry,
    center: float | str | None,
    source: str,
    report: ScanReport,
) -> Geometry:
    """Estimate the axis if `center` is "auto", and check that the geometry fits the data."""
    try:
        estimate = find_center(sample, geometry)
    except InputError:
        if center == "auto":
            raise
        estimate = geometry.center
    if center == "auto":
        require(
            0 <= estimate <= geometry.bins - 1,
            f"the rotation axis is inconsistent with the data: the estimate is bin {estimate:.1f}, "
            f"expected 0 to {geometry.bins - 1}. Pass `center`, and check `angles`",
        )
        geometry, source = geometry.replace(center=estimate), "the data"
    defect = checks.check_center(sample, geometry, estimate)
    fitted_geometry = geometry.replace(center=estimate) if defect else geometry
    report.reject_defect(checks.check_divergence(sample, fitted_geometry))
    if defect and center is not None:
        report.warnings.append(defect)  # Users try several centers deliberately.
    else:
        report.reject_defect(defect)
    report.reject_defect(checks.check_consistency(sample, fitted_geometry))
    report.settings.append(f"The rotation axis is at bin {geometry.center:.2f} (from {source})")
    return geometry


def _needs_stitching(sample: np.ndarray, geometry: Geometry) -> bool:
    """Return whether a full rotation's object leaves the detector at the end nearer the axis."""
    offset = geometry.center - (geometry.bins - 1) / 2
    near_edge = measure_edges(sample)[0][int(offset > 0)]
    return bool(
        is_full_rotation(geometry)
        and abs(offset) > max(2, 0.03 * geometry.bins)
        and np.quantile(near_edge, 0.98) > 0.06 * np.quantile(sample, 0.99)
        and not has_air_at_edges(sample)
    )


def _check_edges(sample: np.ndarray, report: ScanReport) -> None:
    """Reject severe truncation, and warn of mild truncation."""
    defect = checks.check_truncation(sample)
    report.reject_defect(defect)
    if not defect and not has_air_at_edges(sample):
        report.warnings.append(
            "the views do not fall to zero at the detector's edges: if the object is wider than "
            "the detector, expect an offset in its attenuation"
        )
