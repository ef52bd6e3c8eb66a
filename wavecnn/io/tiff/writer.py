"""Writing uncompressed TIFF files, a slice at a time and in any page order."""

import dataclasses
import json
import math
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from wavecnn.core.errors import require
from wavecnn.core.pixel_encoding import PixelEncoding
from wavecnn.core.series import Series
from wavecnn.io.calibration import serialize_metadata
from wavecnn.io.common import encode_slices
from wavecnn.io.formats import Destination, get_source_header, get_stem
from wavecnn.io.layout import ArrayLayout
from wavecnn.io.tiff.header import FORMAT_NAME, TiffHeader
from wavecnn.io.tiff.metadata import IMAGEJ_METADATA_KEY, OME_METADATA_PREFIX, TiffMetadata

MAX_CLASSIC_BYTES = 2**32 - 2**26
MM_PER_CM = 10


def write(series: Series, destination: Destination) -> None:
    """Write `series`, with its source's pages and description if that is a TIFF file.

    A file name that ends in `.ome.tif` selects OME metadata, unless the source's values are scaled.
    """
    path, encoding = destination.path, destination.encoding
    is_ome = get_stem(Path(destination.final_name)).name.lower().endswith(".ome")
    encoding = encoding._replace(dtype=encoding.dtype.newbyteorder("="))
    pixel_bytes = encoding.dtype.itemsize * series.channel_count
    is_big = pixel_bytes * math.prod(series.shape) > MAX_CLASSIC_BYTES
    source: TiffHeader | None = get_source_header(series, FORMAT_NAME)
    if source and series.channel_count > 1:
        metadata = dataclasses.replace(source.metadata, description=source.color_description)
        source = source._replace(metadata=metadata)
    has_ome_source = bool(source and source.metadata.kind == "ome")
    if (
        source
        and source.metadata.description
        and (has_ome_source or source.is_scaled or not is_ome)
    ):
        header = _copy_header(source, series, encoding)
    else:
        header = _create_header(series, encoding, source, is_ome or has_ome_source, is_big)
    page_count, page_shape = header.metadata.page_indices.size, header.page_shape
    arguments = {"shape": (page_count, *page_shape), "ome": False, **header.options}
    if series.channel_count > 1:
        arguments = _add_color_arguments(arguments, series.channel_count, source)
    extent = tifffile.imwrite(
        path, dtype=encoding.dtype, bigtiff=is_big, returnoffset=True, **arguments
    )
    assert extent
    page_bytes = math.prod(page_shape) * pixel_bytes
    with path.open("r+b") as file:
        planes = encode_slices(series, encoding)
        for (page_index, key), plane in zip(header.iterate_locations(), planes, strict=True):
            offset, data = extent[0] + page_index * page_bytes, plane
            if isinstance(key[0], int):  # planar samples
                offset += key[0] * plane.nbytes
            elif len(key) == 3:  # interleaved samples
                file.seek(offset)
                data = np.frombuffer(file.read(page_bytes), plane.dtype).reshape(page_shape).copy()
                data[key] = plane
            file.seek(offset)
            file.write(data.tobytes())


def _add_color_arguments(
    arguments: dict[str, Any], channel_count: int, source: TiffHeader | None
) -> dict[str, Any]:
    """Return the `arguments` of `tifffile.imwrite` for interleaved RGB or RGBA pages."""
    arguments = arguments | {
        "shape": (*arguments["shape"], channel_count),
        "photometric": "rgb",
        "planarconfig": "contig",
        "colormap": None,
    }
    if metadata := arguments["metadata"]:
        arguments["metadata"] = metadata | {"axes": f"{metadata['axes']}S"}
    return arguments | ((source and source.color_options) or {})


def _copy_header(source: TiffHeader, series: Series, encoding: PixelEncoding) -> TiffHeader:
    description = source.metadata.description or ""
    if source.metadata.kind == "shaped":
        description = json.dumps(source.metadata.attributes | serialize_metadata(series, encoding))
    options = source.options | {"description": description.encode(), "metadata": None}
    return source._replace(options=options)


def _create_header(
    series: Series, encoding: PixelEncoding, source: TiffHeader | None, is_ome: bool, is_big: bool
) -> TiffHeader:
    """Describe `series` as OME if `is_ome`, as ImageJ if it is a calibrated stack, else as JSON."""
    layout = ArrayLayout.from_series(series)
    options: dict[str, Any] = {"photometric": "minisblack"}
    if series.spacing:
        resolution = [MM_PER_CM / spacing for spacing in series.spacing[::-1]]
        options |= {"resolution": resolution, "resolutionunit": "centimeter"}
    options |= source.options if source else {}
    attributes = serialize_metadata(series, encoding)
    codes, page_indices = layout.codes[:-2], np.arange(len(series)).reshape(layout.shape[:-2])
    is_hyperstack = len(set(codes) & set("TZC")) == len(codes)
    is_calibrated = len(series) > 1 and (series.axes or series.grid.slice_spacing)
    fits_imagej = encoding.dtype == np.float32 and not is_big
    if source and not is_ome:
        # The pages keep the source's order.
        metadata = {"axes": source.layout.codes, **attributes}
        options |= {"shape": source.layout.shape, "metadata": metadata}
        return source._replace(options=options)
    if is_ome and is_hyperstack:
        require(
            encoding.dtype.name not in ("float16", "int64", "uint64"),
            f"OME-TIFF cannot hold the {encoding.dtype} values of {series.name}: omit .ome",
        )
        options.pop("planarconfig", None)
        metadata = {"axes": layout.codes, **_describe_ome(series, attributes)}
        options |= {"shape": layout.shape, "ome": True, "metadata": metadata}
    elif is_hyperstack and is_calibrated and fits_imagej:
        order = [codes.index(code) for code in "TZC" if code in codes]
        shape = tuple(layout.shape[index] for index in order)
        page_indices = page_indices.reshape(shape).transpose(np.argsort(order))
        axes = "".join(codes[index] for index in order) + "YX"
        metadata = {"axes": axes, **_describe_imagej(series, attributes)}
        options |= {"shape": shape + layout.shape[-2:], "imagej": True, "metadata": metadata}
    else:
        options.pop("planarconfig", None)
        options |= {"shape": layout.shape, "metadata": {"axes": layout.codes, **attributes}}
    page_layout = ArrayLayout("YX", layout.shape[-2:])
    return TiffHeader(TiffMetadata(page_indices, codes), page_layout, options)


def _get_time_step(series: Series) -> float | None:
    return next((axis.step for axis in series.axes if axis.name == "time"), None)


def _describe_ome(series: Series, attributes: dict[str, Any]) -> dict[str, Any]:
    metadata: dict[str, Any] = {"Description": OME_METADATA_PREFIX + json.dumps(attributes)}
    for code, spacing in zip("ZYX", series.grid.spacing, strict=True):
        if spacing:
            metadata[f"PhysicalSize{code}"] = 1000 * spacing  # OME's default unit is micrometers
    if time_step := _get_time_step(series):
        metadata["TimeIncrement"] = time_step
    return metadata


def _describe_imagej(series: Series, attributes: dict[str, Any]) -> dict[str, Any]:
    metadata: dict[str, Any] = {}
    if series.spacing:
        metadata["unit"] = "cm"  # the unit of the resolution tags, for readers of only those
        if slice_spacing := series.grid.slice_spacing:
            metadata["spacing"] = slice_spacing / MM_PER_CM
    if time_step := _get_time_step(series):
        metadata["finterval"] = time_step
    return metadata | {IMAGEJ_METADATA_KEY: json.dumps(attributes)}
