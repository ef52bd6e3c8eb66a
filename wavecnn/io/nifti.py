"""NIfTI volumes, of up to seven dimensions."""

import itertools
import logging
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import nibabel
import numpy as np

from wavecnn.core.capabilities import FormatCapabilities
from wavecnn.core.errors import require
from wavecnn.core.grid import Axis, PatientGeometry
from wavecnn.core.pixel_encoding import PixelEncoding
from wavecnn.core.series import MAX_PIXELS, MAX_SLICES, Series, SeriesFields, SourceFiles
from wavecnn.io.calibration import MM_PER_UNIT, SECONDS_PER_UNIT, convert_quantity, convert_spacing
from wavecnn.io.common import encode_slices
from wavecnn.io.formats import Destination, Format, get_source_header
from wavecnn.io.options import ReadOptions
from wavecnn.io.read_errors import translate_read_errors

log = logging.getLogger(__name__)

RAS_TO_LPS = np.array([-1.0, -1.0, 1.0])
DEFAULT_AXIS_NAMES = ("time", "channel", "volume", "volume")
MAX_DIMENSION_SIZE = 2**15 - 1
MAX_DEFLATE_RATIO = 1032
MAX_AXIS_COSINE = 1e-3
# Words of the `descrip` field, for what the other fields cannot state.
AXES_PREFIX = "axes="
UNKNOWN_SLICE_SPACING = "dz=unknown"


class _Header(NamedTuple):
    nifti_header: nibabel.Nifti1Header
    slice_axis: int
    slices_per_volume: int


def read(path: Path, options: ReadOptions) -> Series:
    """Read the header of `path`.

    Slices are taken across `options.slice_axis`, volume after volume. Of the two other spatial
    axes, the first indexes columns and the second rows.

    Raises:
        InputError: The file is damaged, truncated or exceeds a limit.
    """
    with translate_read_errors(path, "NIfTI"):
        image: Any = nibabel.load(path)
        header, proxy = image.header.copy(), image.dataobj
        shape = (*proxy.shape, 1, 1)[: max(3, proxy.ndim)]
        steps, has_orientation = _read_steps(header)
        axis = options.slice_axis
        if axis is None:
            axis = _infer_slice_axis(steps[:3], shape)
        require(axis in (0, 1, 2), f"`slice_axis` must be 0, 1 or 2. Received: slice_axis={axis}")
        header.set_slope_inter(proxy.slope, proxy.inter)
    column_axis, row_axis = (index for index in range(3) if index != axis)
    slice_count, volume_count = shape[axis], math.prod(shape[3:])
    require(min(shape) > 0, f"{path} must not be empty. Received: shape={shape}")
    require(
        slice_count * volume_count <= MAX_SLICES
        and shape[row_axis] * shape[column_axis] <= MAX_PIXELS
        and (axis == 2 or math.prod(shape[:3]) <= 8 * MAX_PIXELS),
        f"{path} has shape {shape}; the limits are {MAX_SLICES:,} slices of {MAX_PIXELS:,} pixels "
        f"and, unless they lie across the last axis, {8 * MAX_PIXELS:,} voxels a volume",
    )
    expected_size = proxy.offset + math.prod(shape) * proxy.dtype.itemsize
    file_size = path.stat().st_size
    require(
        expected_size <= file_size * (MAX_DEFLATE_RATIO if path.suffix.lower() == ".gz" else 1),
        f"{path} is truncated: its header describes {expected_size:,} bytes, and it has "
        f"{file_size:,}",
    )

    def read_planes() -> Iterator[np.ndarray]:
        # In the file the first axis varies fastest, so only slices across the third are in order.
        block = (1 if axis == 2 else shape[2], shape[1], shape[0])
        block_bytes = math.prod(block) * proxy.dtype.itemsize
        with translate_read_errors(path, "NIfTI"), nibabel.openers.ImageOpener(str(path)) as file:
            file.seek(proxy.offset)
            for remaining_count in reversed(range(math.prod(shape) // math.prod(block))):
                raw = file.read(block_bytes)
                require(len(raw) == block_bytes, f"{path} is truncated")
                # gzip verifies its CRC at end of file, and consumers stop at the last slice.
                while not remaining_count and file.read(2**20):
                    pass
                yield from np.moveaxis(np.frombuffer(raw, proxy.dtype).reshape(block), 2 - axis, 0)

    fields: SeriesFields = {"axes": _read_axes(header, shape)}
    sizes = np.linalg.norm(steps[:3], axis=1)
    # A header without units or orientation has voxels of size 1 by default.
    if has_orientation or header.get_xyzt_units()[0] != "unknown" or (sizes != 1).any():
        fields["spacing"] = convert_spacing(sizes[[row_axis, column_axis]], "mm")
        if proxy.ndim > 2 and UNKNOWN_SLICE_SPACING not in _read_description(header):
            fields["slice_spacing"] = convert_quantity(sizes[axis], "mm", MM_PER_UNIT)
    if has_orientation:
        positions = steps[3] + np.tile(np.arange(slice_count), volume_count)[:, None] * steps[axis]
        fields["placement"] = PatientGeometry(positions, steps[row_axis], steps[column_axis])
    fields["name"] = str(path)
    fields["storage"] = PixelEncoding(slope=float(proxy.slope), intercept=float(proxy.inter))
    fields["origin"] = SourceFiles(
        FORMAT.name, (path,), _Header(header, axis, slice_count), capabilities=FORMAT.capabilities
    )
    series_shape = (slice_count * volume_count, shape[row_axis], shape[column_axis])
    return Series.from_stored(series_shape, read_planes, proxy.dtype, **fields)


def check_series(series: Series, encoding: PixelEncoding) -> None:
    """Raise `InputError` if NIfTI cannot hold the shape or the slice positions of `series`."""
    if not FORMAT.is_source_of(series):
        _create_header(series, encoding)


def write(series: Series, destination: Destination) -> None:
    """Write `series`, with its source's header if that is a NIfTI file."""
    path, encoding = destination.path, destination.encoding
    source = get_source_header(series, FORMAT.name)
    header, axis, slice_count = source or _Header(_create_header(series, encoding), 2, 1)
    if not source:
        _report_geometry(series, header)
    header, planes = header.copy(), encode_slices(series, encoding)
    with nibabel.openers.ImageOpener(str(path), "wb") as file:
        header.write_to(file)
        file.write(bytes(header.get_data_offset() - file.tell()))
        while block := list(itertools.islice(planes, 1 if axis == 2 else slice_count)):
            file.write(np.stack(block, 2 - axis).astype(header.get_data_dtype()).tobytes())


def _create_header(series: Series, encoding: PixelEncoding) -> nibabel.Nifti1Header:
    """Return the header for a series from another format, with each voxel at its position.

    Raises:
        InputError: NIfTI cannot hold the series' shape or slice positions.
    """
    geometry_error = series.origin.details.get("geometry_error") if series.origin else None
    require(not geometry_error, f"cannot write {series.name} as NIfTI: {geometry_error}")
    header, grid, axes = nibabel.Nifti1Header(), series.grid, list(series.axes[::-1])
    if axes and axes[0].name == "channel" and all(axis.name != "time" for axis in axes):
        axes.insert(0, Axis("time", 1))  # the fourth dimension is reserved for time
    shape = (*grid.shape[:-4:-1], *(axis.size for axis in axes))
    require(
        max(shape) <= MAX_DIMENSION_SIZE and len(shape) <= 7,
        f"NIfTI holds 7 dimensions of at most {MAX_DIMENSION_SIZE}, and {series.name} has shape "
        f"{grid.shape}: write .tif or .h5",
    )
    header.set_data_dtype(encoding.dtype)
    header.set_data_shape(shape)
    header.set_slope_inter(1, 0)
    row_spacing, column_spacing = series.spacing or (1, 1)
    slice_spacing = grid.slice_spacing or row_spacing
    header.set_zooms((column_spacing, row_spacing, slice_spacing, *(a.step or 1 for a in axes)))
    has_time_step = any(axis.name == "time" and axis.step for axis in axes)
    header.set_xyzt_units("mm" if series.spacing else None, "sec" if has_time_step else None)
    description = ["wavecnn"]
    if (names := tuple(axis.name for axis in axes)) != DEFAULT_AXIS_NAMES[: len(axes)]:
        description.append(AXES_PREFIX + ",".join(names))
    if not grid.slice_spacing:
        description.append(UNKNOWN_SLICE_SPACING)
    header["descrip"] = " ".join(description).encode()
    if placement := series.placement:
        step = grid.slice_step
        require(
            step is not None,
            f"NIfTI needs evenly spaced slices, and {series.name} has gaps or repeated positions: "
            "write DICOM, .tif or .h5",
        )
        affine = np.eye(4)
        vectors = np.array(
            [placement.column_step, placement.row_step, step, placement.image_positions[0]]
        )
        affine[:3] = (vectors * RAS_TO_LPS).T
        header.set_sform(affine, "scanner")
        # A qform cannot hold the shear of a tilted gantry.
        directions = vectors[:3] / np.linalg.norm(vectors[:3], axis=1, keepdims=True)
        is_sheared = np.abs(directions @ directions.T - np.eye(3)).max() > MAX_AXIS_COSINE
        header.set_qform(affine, "unknown" if is_sheared else "scanner")
    return header


def _report_geometry(series: Series, header: nibabel.Nifti1Header) -> None:
    """Warn of what other programs would misread in `header`, which was created for `series`."""
    if header["sform_code"] and not header["qform_code"]:
        log.warning(
            "%s has a sheared grid (gantry tilt), which only the NIfTI sform holds. ITK and "
            "programs built on it refuse such a file or ignore the shear: write DICOM for them",
            series.name,
        )
    if not series.spacing:
        log.warning(
            "%s states no pixel size, so the NIfTI voxel size is 1 with unknown units: pass "
            "`pixel_size` to set it",
            series.name,
        )
    elif series.grid.slices_per_volume > 1 and not series.grid.slice_spacing:
        log.warning(
            "%s states no slice spacing, so the NIfTI file uses the row spacing, %g mm",
            series.name,
            series.spacing[0],
        )


def _read_steps(header: Any) -> tuple[np.ndarray, bool]:
    """Return the three voxel axes and the origin in LPS mm, and whether the file orients them."""
    scale = MM_PER_UNIT.get(header.get_xyzt_units()[0], 1.0)
    for read_affine in (header.get_sform, header.get_qform):
        affine, code = read_affine(coded=True)
        if code and np.isfinite(affine).all() and np.linalg.matrix_rank(affine[:3, :3]) == 3:
            return affine[:3].T * RAS_TO_LPS * scale, True
    sizes = [convert_quantity(size, "mm", MM_PER_UNIT) or 1 for size in header["pixdim"][1:4]]
    return np.eye(4, 3) * sizes * scale, False


def _read_description(header: Any) -> list[str]:
    words = header["descrip"].item().decode(errors="replace").split()
    return words if words[:1] == ["wavecnn"] else []


def _read_axes(header: Any, shape: tuple[int, ...]) -> tuple[Axis, ...]:
    names = list(DEFAULT_AXIS_NAMES)
    for word in _read_description(header):
        if word.startswith(AXES_PREFIX):
            names[:0] = word.removeprefix(AXES_PREFIX).split(",")
    time_unit = header.get_xyzt_units()[1]
    axes = [
        Axis(name, size, convert_quantity(step, time_unit, SECONDS_PER_UNIT))
        if name == "time"
        else Axis(name, size)
        for name, size, step in zip(names, shape[3:], header["pixdim"][4:], strict=False)
        if size > 1
    ]
    return tuple(axes[::-1])


def _infer_slice_axis(steps: np.ndarray, shape: tuple[int, ...]) -> int:
    """Return the axis whose slices have the most isotropic pixels; among ties, the most axial."""
    if 1 in shape[:3]:
        return 2 - shape[2::-1].index(1)
    sizes = np.linalg.norm(steps, axis=1)
    anisotropy = [round(np.ptp(np.log(np.delete(sizes, axis))), 2) for axis in range(3)]
    return min(range(3), key=lambda axis: (anisotropy[axis], -abs(steps[axis, 2]) / sizes[axis]))


FORMAT = Format(
    name="nifti",
    capabilities=FormatCapabilities(),
    read=read,
    write=write,
    check_series=check_series,
)
