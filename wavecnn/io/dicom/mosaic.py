"""Siemens mosaics: MR volumes whose slices are stored as the tiles of one image."""

import math
import warnings
from typing import Any

import numpy as np
from pydicom import Dataset

from wavecnn.io.dicom.attributes import get_values
from wavecnn.io.dicom.geometry import FrameGeometry

Region = tuple[slice, slice]


def split_mosaic(
    header: Dataset, geometry: FrameGeometry
) -> list[tuple[Region | None, FrameGeometry]]:
    """Return the region and geometry of each slice in a frame. None is the whole frame."""
    if not {"MOSAIC", "GRID", "VFRAME"} & set(get_values(header, "ImageType")):
        return [(None, geometry)]
    csa_tags = _read_csa_tags(header)
    tile_count = _read_tile_count(header, csa_tags)
    side = math.ceil(math.sqrt(tile_count))
    if not tile_count or header.Rows % side or header.Columns % side:
        return [(None, geometry._replace(error="it is a mosaic of an unknown number of slices"))]
    height, width = header.Rows // side, header.Columns // side
    spacing = geometry.slice_spacing or geometry.thickness
    geometries = [geometry._replace(slice_spacing=spacing)] * tile_count
    if geometry.is_positioned and geometry.pixel_spacing:
        # The stated position is that of an image as large as the mosaic, centered on slice 0.
        column_direction, row_direction = np.reshape(geometry.orientation, (2, 3))
        offset = row_direction * geometry.pixel_spacing[0] * (header.Rows - height) / 2
        offset += column_direction * geometry.pixel_spacing[1] * (header.Columns - width) / 2
        step = geometry.normal * spacing
        if len(normal := csa_tags.get("SliceNormalVector", ())) == 3 and step @ normal < 0:
            step = -step
        geometries = [geometries[0].translate(offset + index * step) for index in range(tile_count)]
    regions = [
        (slice(row * height, (row + 1) * height), slice(column * width, (column + 1) * width))
        for row, column in (divmod(index, side) for index in range(tile_count))
    ]
    return list(zip(regions, geometries, strict=True))


def _read_tile_count(header: Dataset, csa_tags: dict[str, Any]) -> int:
    if counts := csa_tags.get("NumberOfImagesInMosaic"):
        return int(counts[0])
    try:
        value = header.get_private_item(0x0019, 0x0A, "SIEMENS MR HEADER").value
    except KeyError:
        return 0
    return int.from_bytes(value, "little") if isinstance(value, bytes) else int(value or 0)


def _read_csa_tags(header: Dataset) -> dict[str, Any]:
    """Return the values in Siemens' private image header, which anonymizers may have emptied."""
    with warnings.catch_warnings(action="ignore"):  # nibabel.nicom warns that it is experimental.
        from nibabel.nicom import csareader
    try:
        csa_header = csareader.get_csa_header(header) or {"tags": {}}
    except Exception:  # The parser raises arbitrary exceptions on an overwritten header.
        return {}
    return {name: tag["items"] for name, tag in csa_header["tags"].items()}
