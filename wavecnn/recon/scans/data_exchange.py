"""Data Exchange HDF5 scans: projections, flats, darks, angles and pixel size."""

import itertools
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from wavecnn.core.errors import require
from wavecnn.io.formats import get_format_name
from wavecnn.io.hdf5.sources import check_links, check_sources
from wavecnn.io.read_errors import translate_read_errors
from wavecnn.recon.geometry import MAX_VIEWS
from wavecnn.recon.scans.frames import Block, Frames, MeasuredScan, ScanMetadata

MAX_BLOCK_BYTES = 2**28
FLAT_PATTERN = r"(data_)?(white|flat|bright)"
DARK_PATTERN = r"(data_)?dark"
ACQUISITION = "process/acquisition"
INSTRUMENT = "measurement/instrument"
MM_PER_UNIT = {"m": 1e3, "cm": 10, "mm": 1, "um": 1e-3, "μm": 1e-3, "micron": 1e-3, "nm": 1e-6}


def is_data_exchange_path(path: Path) -> bool:
    """Return whether `path` is an HDF5 file. NeXus files match, to be rejected by name."""
    return path.is_file() and (
        get_format_name(path) == "hdf5" or path.suffix.lower() in (".nxs", ".nx")
    )


def read_data_exchange(path: Path) -> MeasuredScan:
    """Read the headers of the Data Exchange file at `path`.

    Raises:
        InputError: The file has another layout, lacks data that it refers to, or is too large.
    """
    with translate_read_errors(path, "Data Exchange HDF5"), h5py.File(path) as file:
        require(
            "exchange" in file and "data" in list(_open_item(file, "exchange")),
            f"{path} is not Data Exchange: it has no exchange/data. NeXus scans are not supported",
        )
        frames = _open_frames(path, file, ["exchange/data"])
        require(frames, f"{path} contains no projections")
        assert frames
        axes = _decode_text(file["exchange/data"].attrs.get("axes", "theta:y:x"))
        require(
            axes.startswith("theta") or frames.shape[0] == 1,
            f"The axes of {path} must be theta:y:x. Received: {axes}",
        )
        flats, darks = (
            _open_frames(
                path, file, [f"exchange/{name}" for name in file["exchange"] if re.match(key, name)]
            )
            for key in (FLAT_PATTERN, DARK_PATTERN)
        )
        darks = darks or _read_constant_dark(path, file, frames)
        view_count = frames.shape[0] if frames.shape[0] > 1 else frames.shape[1]
        metadata = ScanMetadata(
            *_read_angles(file, view_count), includes_end_angle=True, **_read_spacing(file)
        )
        return MeasuredScan(frames, flats, darks, metadata)


def _open_item(file: h5py.File, name: str) -> h5py.Dataset | h5py.Group:
    """Return the item `name`, unless a link or a data source that it needs is missing."""
    check_links(file, name)
    if isinstance(item := file[name], h5py.Dataset):
        check_sources(item)
    return item


def _open_frames(path: Path, file: h5py.File, names: list[str]) -> Frames | None:
    """Concatenate the datasets `names`, each one frame or a stack. Empty datasets are skipped."""
    datasets = {name: _open_item(file, name) for name in names}
    datasets = {
        name: item
        for name, item in datasets.items()
        if isinstance(item, h5py.Dataset) and item.size
    }
    if not datasets:
        return None
    label = f"{path}:{' and '.join(datasets)}"
    shapes = [(1, *item.shape) if item.ndim == 2 else item.shape for item in datasets.values()]
    require(
        all(len(shape) == 3 and shape[1:] == shapes[0][1:] for shape in shapes),
        f"{label} must contain (views, rows, bins) frames of one size. Received: {shapes}",
    )
    starts = [0, *itertools.accumulate(shape[0] for shape in shapes)]
    stored_names = list(datasets)

    def read_blocks(rows: slice) -> Iterator[Block]:
        with translate_read_errors(path, "a scan"), h5py.File(path) as reopened:
            for name, start in zip(stored_names, starts, strict=False):
                yield from _read_dataset_blocks(reopened[name], rows, start)

    dtype = np.result_type(*(item.dtype for item in datasets.values()))
    frames = Frames(label, (starts[-1], *shapes[0][1:]), dtype, read_blocks)
    frames.check_shape()
    for dataset in datasets.values():
        _check_allocation(dataset, label)
    return frames


def _check_allocation(dataset: h5py.Dataset, label: str) -> None:
    """Reject a header that declares far more than was written, which HDF5 would read as zeros."""
    if dataset.chunks:
        chunk_count = math.prod(np.ceil(np.divide(dataset.shape, dataset.chunks)))
        fraction = dataset.id.get_num_chunks() / chunk_count
        require(
            fraction >= 0.25 or dataset.nbytes <= 2**24,
            f"{label} declares shape {dataset.shape}, but only {fraction:.0%} of it was written",
        )


def _read_dataset_blocks(dataset: h5py.Dataset, rows: slice, first_index: int) -> Iterator[Block]:
    """Read whole chunks together, so that each is decompressed once if memory allows."""
    if dataset.ndim == 2:
        yield first_index, 0, dataset[rows]
        return
    view_step = (dataset.chunks or (1,))[0]
    row_step = max(1, MAX_BLOCK_BYTES // (view_step * dataset.shape[2] * dataset.dtype.itemsize))
    for view in range(0, len(dataset), view_step):
        for row in range(rows.start, rows.stop, row_step):
            blocks = dataset[view : view + view_step, row : min(row + row_step, rows.stop)]
            for index, block in enumerate(blocks, first_index + view):
                yield index, row - rows.start, block


def _read_constant_dark(path: Path, file: h5py.File, frames: Frames) -> Frames | None:
    name = f"{ACQUISITION}/dark_fields/dark_field_value"
    if not (value := _read_number(file, name)):
        return None

    def read_blocks(rows: slice) -> Iterator[Block]:
        yield 0, 0, np.full((rows.stop - rows.start, frames.shape[2]), value, np.float32)

    return Frames(f"{path}:{name}", (1, *frames.shape[1:]), np.dtype(np.float32), read_blocks)


def _read_angles(file: h5py.File, view_count: int) -> tuple[np.ndarray | None, str | None, str]:
    """Return the angles, their units and the name of their dataset or group."""
    for name in ("exchange/theta", f"{ACQUISITION}/image_theta"):
        check_links(file, name)
        dataset = file.get(name)
        if dataset is not None and (dataset.is_virtual or dataset.id.get_storage_size()):
            check_sources(dataset)
            require(
                dataset.size <= MAX_VIEWS,
                f"{file.filename}:{name} has {dataset.size} angles; the limit is {MAX_VIEWS}",
            )
            angles = np.ravel(dataset[()]).astype(float)
            if np.ptp(angles) != 0:  # Acquisition software fills an unused dataset with zeros.
                return angles, _read_units(dataset), name
    for group, start_name, step_name, end_name in (
        (f"{ACQUISITION}/rotation", "rotation_start", "rotation_step", "rotation_end"),
        (f"{ACQUISITION}/setup", "rotation_start_angle", "angular_step", "rotation_end_angle"),
    ):
        start = _read_number(file, f"{group}/{start_name}") or 0
        if step := _read_number(file, f"{group}/{step_name}"):
            units = _read_units(file[group][step_name])
            return start + step * np.arange(view_count), units, group
        if (end := _read_number(file, f"{group}/{end_name}")) is not None and end != start:
            return np.linspace(start, end, view_count), _read_units(file[group][end_name]), group
    return None, None, ""


def _read_spacing(file: h5py.File) -> dict[str, Any]:
    """Return the pixel size at the sample, as fields of `ScanMetadata`."""
    objectives = (f"{INSTRUMENT}/objective", f"{INSTRUMENT}/detection_system/objective")
    magnifications = (_read_number(file, f"{group}/magnification") for group in objectives)
    magnification = next(filter(None, magnifications), 1)
    detector = f"{INSTRUMENT}/detector"
    for template, divisor in (
        (f"{detector}/actual_pixel_size_{{}}", 1),
        (f"{detector}/{{}}_actual_pixel_size", 1),
        *((f"{group}/resolution", 1) for group in objectives),
        (f"{detector}/pixel_size_{{}}", magnification),
        (f"{detector}/{{}}_pixel_size", magnification),
        (f"{detector}/pixel_size", magnification),
    ):
        if width := _read_length(file, template.format("x")):
            height = _read_length(file, template.format("y")) or width
            spacing = (height / divisor, width / divisor)
            return {"pixel_spacing": spacing, "spacing_source": template.format("x")}
    return {}


def _read_length(file: h5py.File, name: str) -> float | None:
    """Return a length in mm. Writers disagree on the default unit, so it must be stated."""
    value = _read_number(file, name)
    if value is None or value <= 0:
        return None
    units = (_read_units(file[name]) or "").strip().casefold().removesuffix("s")
    units = re.sub("met(er|re)", "m", units).replace("microm", "um").replace("milli", "m")
    return value * MM_PER_UNIT[units] if units in MM_PER_UNIT else None


def _read_number(file: h5py.File, name: str) -> float | None:
    dataset = file.get(name)
    if not (isinstance(dataset, h5py.Dataset) and dataset.size == 1):
        return None
    try:
        value = float(np.ravel(dataset[()])[0])
    except ValueError:  # Some writers store text, such as "Unknown".
        return None
    return value if math.isfinite(value) else None


def _read_units(dataset: h5py.Dataset) -> str | None:
    return _decode_text(dataset.attrs["units"]) if "units" in dataset.attrs else None


def _decode_text(attribute: Any) -> str:
    value = np.asarray(attribute).item()
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)
