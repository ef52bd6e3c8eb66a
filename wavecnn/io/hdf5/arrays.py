"""Reading and writing one image array in an HDF5 file."""

import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np

from wavecnn.core.capabilities import FormatCapabilities
from wavecnn.core.errors import require
from wavecnn.core.pixel_encoding import PixelEncoding
from wavecnn.core.series import Series, SeriesFields, SourceFiles
from wavecnn.io import calibration
from wavecnn.io.calibration import GRID_KEY, MM_PER_UNIT
from wavecnn.io.common import encode_slices, format_list
from wavecnn.io.formats import Destination, Format, get_source_header
from wavecnn.io.hdf5.creation import create_hdf5_file
from wavecnn.io.hdf5.sources import check_links, check_sources, list_linked_files, list_links
from wavecnn.io.layout import ArrayLayout
from wavecnn.io.options import ReadOptions
from wavecnn.io.read_errors import translate_read_errors

ELEMENT_SIZE_KEY = "element_size_um"
MAX_BLOCK_BYTES = 2**28
MAX_COLOR_SAMPLES = 4


class _Header(NamedTuple):
    name: str
    attributes: dict[str, Any]
    layout: ArrayLayout


def read(path: Path, options: ReadOptions) -> Series:
    """Read the header of the only image array in `path`, or of the one named `options.dataset`.

    Raises:
        InputError: The array is ambiguous or not an image, or some of its data is missing.
    """
    with translate_read_errors(path, "HDF5"), h5py.File(path) as file:
        name = _select_dataset(file, options.dataset, path)
        array = file[name]
        attributes = {
            key: value
            for key, value in array.attrs.items()
            if key not in ("DIMENSION_LIST", "REFERENCE_LIST")  # they point into this file
        }
        layout = _read_layout(array, path)

        def read_planes() -> Iterator[np.ndarray]:
            with translate_read_errors(path, "HDF5"), h5py.File(path) as file:
                yield from _read_planes(file[name], layout)

        fields = _read_grid(attributes, layout)
        fields["name"] = str(path)
        # The limits are checked first, so that an oversized array is reported as such.
        series = Series.from_stored(layout.series_shape, read_planes, array.dtype, **fields)
        source_files = [*list_linked_files(file, name), *check_sources(array)]
    origin = SourceFiles(
        FORMAT.name,
        (path,),
        _Header(name, attributes, layout),
        details={"description": name},
        capabilities=FORMAT.capabilities,
        dependencies=tuple(sorted({file.resolve() for file in source_files} - {path.resolve()})),
    )
    return series.replace(origin=origin)


def write(series: Series, destination: Destination) -> None:
    """Write `series` as one dataset, with its grid in the dataset's attributes."""
    encoding, source_header = destination.encoding, get_source_header(series, FORMAT.name)
    name, attributes, layout = source_header or _create_header(series, encoding)
    with create_hdf5_file(destination.path) as (file, raise_write_error):
        array = file.create_dataset(name, layout.shape, encoding.dtype)
        array.attrs.update(attributes)
        for key, plane in zip(layout.iterate_keys(), encode_slices(series, encoding), strict=True):
            array[key] = _orient_plane(plane, layout)
            raise_write_error()


def _select_dataset(file: h5py.File, requested_name: str | None, path: Path) -> str:
    name = requested_name.strip("/") if requested_name else None
    check_links(file, name)
    if name and _is_image_array(file.get(name)):
        return name
    names: dict[h5py.Dataset, str] = {}

    def collect_name(name: str, item: Any) -> None:
        if _is_image_array(item):
            names.setdefault(item, name)

    file.visititems(collect_name)
    for link_name in list_links(file):
        collect_name(link_name, target := file.get(link_name))
        if isinstance(target, h5py.Group):
            target.visititems(
                lambda name, item, prefix=link_name: collect_name(f"{prefix}/{name}", item)
            )
    require(names, f"{path} holds no numeric array of two or more dimensions")
    require(
        len(names) == 1 and not name,
        f"select an array in {path} with `dataset`: {format_list(names.values(), 20)}",
    )
    return names.popitem()[1]


def _read_layout(array: h5py.Dataset, path: Path) -> ArrayLayout:
    """Label the axes from dimension labels, an `axes` attribute or ilastik's `axistags`."""
    labels = [dimension.label for dimension in array.dims]
    if "axistags" in array.attrs:
        labels = [axis["key"] for axis in json.loads(array.attrs["axistags"])["axes"]]
    elif not any(labels) and isinstance(text := _decode_text(array.attrs.get("axes")), str):
        labels = text.split(":") if ":" in text else list(text)
    labels = [label.upper() for label in labels]
    if len(labels) == array.ndim and labels.count("Y") == labels.count("X") == 1:
        codes_by_label = {"TIME": "T", "CHANNEL": "C"} | {code: code for code in "TCZYX"}
        return ArrayLayout("".join(codes_by_label.get(label, "Q") for label in labels), array.shape)
    require(
        array.ndim < 4 or array.shape[-1] > MAX_COLOR_SAMPLES,
        f"{path}: the axes of {array.name}, of shape {array.shape}, are ambiguous: name them in an "
        "attribute such as axes='ZYXC'",
    )
    return ArrayLayout.from_shape(array.shape)


def _read_grid(attributes: dict[str, Any], layout: ArrayLayout) -> SeriesFields:
    """Return the `Series` fields that a dataset's attributes state."""
    fields: SeriesFields = {"axes": layout.get_axes()}
    sizes = np.ravel(attributes.get(ELEMENT_SIZE_KEY, ())).tolist()  # (z, y, x) or (y, x)
    fields["spacing"] = calibration.convert_spacing(sizes[-2:], "um")
    if len(sizes) == 3 and (layout.slice_dimension is not None or len(layout.shape) == 2):
        fields["slice_spacing"] = calibration.convert_quantity(sizes[0], "um", MM_PER_UNIT)
    metadata = {key: _decode_text(value) for key, value in attributes.items()}
    metadata[GRID_KEY] = json.loads(metadata.get(GRID_KEY, "{}"))
    return fields | calibration.deserialize_metadata(metadata, math.prod(layout.series_shape[:-2]))


def _read_planes(array: h5py.Dataset, layout: ArrayLayout) -> Iterator[np.ndarray]:
    if array.ndim == 2:
        yield _orient_plane(array[()], layout)
        return
    # A chunk that spans many slices is read once for as many of them as fit in MAX_BLOCK_BYTES.
    dimension = layout.stream_dimensions[-1]
    plane_bytes = math.prod(layout.series_shape[-2:]) * array.dtype.itemsize
    chunk_depth = array.chunks[dimension] if array.chunks else 1
    block_depth = max(1, min(chunk_depth, MAX_BLOCK_BYTES // plane_bytes))
    block_axis = sum(code in "YX" for code in layout.codes[:dimension])
    for key in layout.iterate_keys():
        if key[dimension] % block_depth == 0:
            block_range = slice(key[dimension], key[dimension] + block_depth)
            block = array[(*key[:dimension], block_range, *key[dimension + 1 :])]
            yield from (_orient_plane(plane, layout) for plane in np.moveaxis(block, block_axis, 0))


def _orient_plane(plane: np.ndarray, layout: ArrayLayout) -> np.ndarray:
    return plane.T if layout.codes.index("X") < layout.codes.index("Y") else plane


def _create_header(series: Series, encoding: PixelEncoding) -> _Header:
    layout = ArrayLayout.from_series(series)
    attributes = calibration.serialize_metadata(series, encoding)
    if GRID_KEY in attributes:
        attributes[GRID_KEY] = json.dumps(attributes[GRID_KEY])
    if len(spacing := list(filter(None, series.grid.spacing))) == 3:
        attributes[ELEMENT_SIZE_KEY] = np.multiply(spacing, 1000)
    if series.axes:
        attributes["axes"] = layout.codes
    return _Header("images", attributes, layout)


def _decode_text(value: Any) -> Any:
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def _is_image_array(item: Any) -> bool:
    return isinstance(item, h5py.Dataset) and item.ndim >= 2 and item.dtype.kind in "fiuc"


FORMAT = Format(name="hdf5", capabilities=FormatCapabilities(), read=read, write=write)
