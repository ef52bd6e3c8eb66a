"""The axes and calibration that a TIFF file's description and resolution tags state."""

import json
import logging
import math
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import tifffile

from wavecnn.core.errors import require
from wavecnn.core.series import MAX_SLICES
from wavecnn.io.calibration import (
    MM_PER_UNIT,
    SECONDS_PER_UNIT,
    convert_dpi,
    convert_quantity,
    convert_spacing,
)
from wavecnn.io.layout import ArrayLayout

log = logging.getLogger(__name__)

IMAGEJ_METADATA_KEY = "wavecnn"
IMAGEJ_LINEAR_FUNCTION = 0
OME_METADATA_PREFIX = "wavecnn="
SHAPED_PATTERN = r'(?s)\{.*"shape":\s*\['
RESOLUTION_UNITS = {3: "cm", 4: "mm", 5: "um"}


@dataclass
class TiffMetadata:
    """What a file states about its pages."""

    page_indices: np.ndarray
    """The page at each position along the axes `codes`."""
    codes: str
    kind: str = "plain"
    """`"imagej"`, `"ome"`, `"shaped"` (tifffile's JSON) or `"plain"`."""
    description: str | None = None
    """A description that is also valid for a copy of the file's pages."""
    attributes: dict[str, Any] = field(default_factory=dict)
    """JSON metadata, which holds the output of `serialize_metadata` in wavecnn's own files."""
    spacing: tuple[float, float] | None = None
    slice_spacing: float | None = None
    time_step: float | None = None
    slope: float = 1.0
    intercept: float = 0.0
    companion_files: tuple[Path, ...] = ()
    """The separate OME metadata file, if there is one."""


def read_metadata(tiff: tifffile.TiffFile, page_count: int, path: Path) -> TiffMetadata:
    """Interpret the first page's tags, without opening the other files of an OME dataset.

    Args:
        tiff: The open file.
        page_count: The number of its full-resolution pages.
        path: Its path.

    Raises:
        InputError: The description contradicts the pages.
    """
    page = tiff.pages.first
    if page.is_ome:
        metadata = _read_ome(page, page_count, path)
    elif tiff.imagej_metadata:
        metadata = _read_imagej(tiff.imagej_metadata, page, page_count, path)
    elif (description := page.shaped_description) and re.match(SHAPED_PATTERN, description):
        metadata = _read_shaped(json.loads(description), page, page_count, path)
    else:
        metadata = _create_stack(page_count)
    metadata.spacing = metadata.spacing or _read_resolution(page)
    return metadata


def _create_stack(page_count: int, **fields: Any) -> TiffMetadata:
    indices = np.arange(page_count) if page_count > 1 else np.array(0)
    return TiffMetadata(indices, "Q" * indices.ndim, **fields)


def _arrange_pages(layout: ArrayLayout, page_count: int, path: Path) -> TiffMetadata:
    """Lay the pages out in C order. Appended copies of `layout` form a further axis."""
    expected_count = math.prod(layout.shape)
    require(
        expected_count <= page_count,
        f"{path} describes {expected_count} pages and holds {page_count}: it is truncated, or is "
        "an ImageJ stack over 4 GB, which must be saved as an image sequence",
    )
    if page_count % expected_count:
        return _create_stack(page_count)
    if page_count > expected_count:
        layout = ArrayLayout(f"Q{layout.codes}", (page_count // expected_count, *layout.shape))
    return TiffMetadata(np.arange(page_count).reshape(layout.shape), layout.codes)


def _drop_singleton_axes(codes: str, shape: tuple[int, ...]) -> ArrayLayout:
    indices = [index for index, size in enumerate(shape) if size != 1]
    return ArrayLayout("".join(codes[i] for i in indices), tuple(shape[i] for i in indices))


def _read_resolution(page: tifffile.TiffPage) -> tuple[float, float] | None:
    if "XResolution" not in page.tags or not all(page.resolution):
        return None
    if page.resolutionunit == tifffile.RESUNIT.INCH:
        return convert_dpi(page.resolution)
    unit = RESOLUTION_UNITS.get(page.resolutionunit)
    return convert_spacing((1 / value for value in page.resolution[::-1]), unit)


def _read_shaped(
    attributes: dict[str, Any], page: tifffile.TiffPage, page_count: int, path: Path
) -> TiffMetadata:
    shape, codes = tuple(attributes["shape"]), str(attributes.get("axes", "")).upper()
    if len(codes) != len(shape):
        codes = "Q" * len(shape)
    # The page's own axes are the shortest tail of the shape that holds a page.
    tails = (i for i in range(len(shape) - 2, -1, -1) if math.prod(shape[i:]) == page.size)
    if (split := next(tails, None)) is None:
        return _create_stack(page_count)
    require(
        not {"X", "Y"} & set(codes[:split]),
        f"{path} has axes {codes} and pages of shape {page.shape}: a page must hold Y and X",
    )
    metadata = _arrange_pages(ArrayLayout(codes[:split], shape[:split]), page_count, path)
    metadata.kind, metadata.attributes = "shaped", attributes
    if math.prod(shape[:split]) == page_count:
        metadata.description = json.dumps(attributes)
    return metadata


def _read_imagej(
    values: dict[str, Any], page: tifffile.TiffPage, page_count: int, path: Path
) -> TiffMetadata:
    sizes = {
        "T": values.get("frames", 1),
        "Z": values.get("slices", 1),
        "C": values.get("channels", 1),
    }
    if page.samplesperpixel == sizes["C"] and sizes["T"] * sizes["Z"] == page_count:
        sizes["C"] = 1  # Bio-Formats declares samples as channels
    if math.prod(sizes.values()) == 1 and page.samplesperpixel == 1:
        sizes["Z"] = values.get("images", 1)
    order = str(values.get("order")).upper()[::-1]
    codes = order if sorted(order) == sorted(sizes) else "TZC"
    layout = _drop_singleton_axes(codes, tuple(sizes[code] for code in codes))
    metadata = _arrange_pages(layout, page_count, path)
    metadata.kind, metadata.description = "imagej", page.description
    metadata.attributes = json.loads(values.get(IMAGEJ_METADATA_KEY, "{}"))
    unit = values.get("unit")
    if all(page.resolution):
        row_spacing, column_spacing = (
            convert_quantity(1 / resolution, axis_unit, MM_PER_UNIT)
            for resolution, axis_unit in zip(
                page.resolution[::-1], (values.get("yunit", unit), unit), strict=True
            )
        )
        metadata.spacing = convert_spacing((row_spacing, column_spacing), "mm")
    # ImageJ omits a spacing of 1 unit, and wavecnn omits an unknown one.
    default_spacing = 1 if "slices" in values and IMAGEJ_METADATA_KEY not in values else None
    metadata.slice_spacing = convert_quantity(
        values.get("spacing", default_spacing), values.get("zunit", unit), MM_PER_UNIT
    )
    metadata.time_step = convert_quantity(
        values.get("finterval"), values.get("tunit", "s"), SECONDS_PER_UNIT
    )
    if values.get("cf") == IMAGEJ_LINEAR_FUNCTION and values.get("c1"):
        metadata.slope, metadata.intercept = float(values["c1"]), float(values.get("c0", 0))
    elif "cf" in values:
        log.warning("%s has a nonlinear ImageJ calibration, so its raw values are read", path)
    return metadata


def _read_ome(page: tifffile.TiffPage, page_count: int, path: Path) -> TiffMetadata:
    root = ElementTree.fromstring(page.description)
    file_uuid = root.get("UUID")
    companion_files: tuple[Path, ...] = ()
    if (reference := root.find("{*}BinaryOnly")) is not None:
        companion_files = (path.with_name(Path(reference.attrib["MetadataFile"]).name),)
        root = _read_ome_companion(companion_files[0], path)
    images = [
        (image, planes)
        for image in root.iterfind("{*}Image")
        # Narrower images are thumbnails.
        if image.find(f"{{*}}Pixels[@SizeX='{page.imagewidth}']") is not None
        and (planes := _locate_ome_planes(image, file_uuid, path))
    ]
    pages = [index for _, planes in images for _, index in sorted(planes.items())]
    require(
        sorted(pages) == list(range(page_count)),
        f"{path} holds {page_count} pages, and its OME metadata describes {len(pages)}: it is "
        "truncated, or the metadata belongs to another file",
    )
    calibrations = {_read_ome_calibration(image) for image, _ in images}
    shapes = {
        tuple(len(set(indices)) for indices in zip(*planes, strict=True)) for _, planes in images
    }
    require(
        len(calibrations) == len(shapes) == 1,
        f"{path} holds OME images of different shapes or voxel sizes: save each in its own file",
    )
    layout = _drop_singleton_axes("QTCZ", (len(images), *shapes.pop()))
    require(
        math.prod(layout.shape) == page_count,
        f"{path} holds incomplete volumes of an OME dataset: save the dataset as one file",
    )
    metadata = TiffMetadata(np.reshape(pages, layout.shape), layout.codes, "ome")
    metadata.companion_files = companion_files
    if "Z" not in layout.codes and len(images) > 1 and layout.codes != "Q":
        metadata.page_indices, metadata.codes = metadata.page_indices[..., None], f"{layout.codes}Z"
    metadata.spacing, slice_spacing, metadata.time_step = calibrations.pop()
    z_steps = set(np.diff(sorted({z for _, _, z in images[0][1]})).tolist())
    if slice_spacing and z_steps <= {1} and (z_steps or len(images) == 1):
        metadata.slice_spacing = slice_spacing
    if (text := images[0][0].findtext("{*}Description", "")).startswith(OME_METADATA_PREFIX):
        metadata.attributes = json.loads(text.removeprefix(OME_METADATA_PREFIX))
    all_images = root.findall("{*}Image")
    if reference is None and sum(math.prod(_read_ome_shape(i)) for i in all_images) == page_count:
        # UUID elements name the file that holds each plane, and would lead readers to the input.
        pattern = r"<(\w+:)?UUID\b[^>]*?(/>|>.*?</(\w+:)?UUID>)"
        metadata.description = re.sub(pattern, "", page.description, flags=re.DOTALL)
    return metadata


def _read_ome_companion(companion_path: Path, path: Path) -> ElementTree.Element:
    require(
        companion_path.is_file(), f"{path} needs the missing OME metadata file {companion_path}"
    )
    if not companion_path.suffix.lower().startswith(".tif"):
        return ElementTree.parse(companion_path).getroot()
    with tifffile.TiffFile(companion_path) as tiff:
        return ElementTree.fromstring(tiff.pages.first.description)


def _read_ome_shape(image: ElementTree.Element) -> tuple[int, int, int]:
    """Return the number of planes along T, C and Z. A plane may hold several channels."""
    (pixels,) = image.iterfind("{*}Pixels")
    channel = pixels.find("{*}Channel")
    sample_count = 1 if channel is None else int(channel.get("SamplesPerPixel", 1))
    time_count, channel_count, slice_count = (int(pixels.attrib[f"Size{code}"]) for code in "TCZ")
    return time_count, max(1, channel_count // sample_count), slice_count


def _locate_ome_planes(
    image: ElementTree.Element, file_uuid: str | None, path: Path
) -> dict[tuple[int, ...], int]:
    """Return the page of each `(t, c, z)` plane of `image` that is stored in this file."""
    (pixels,) = image.iterfind("{*}Pixels")
    sizes = dict(zip("TCZ", _read_ome_shape(image), strict=True))
    codes = pixels.attrib["DimensionOrder"][:1:-1]
    shape = [sizes[code] for code in codes]
    blocks = pixels.findall("{*}TiffData") or [ElementTree.Element("TiffData")]
    references = [block.find("{*}UUID") for block in blocks]
    is_single_file = len({uuid.text for uuid in references if uuid is not None}) == 1
    planes: dict[tuple[int, ...], int] = {}
    foreign_count = 0
    for block, reference in zip(blocks, references, strict=True):
        if file_uuid:
            is_local = reference is None or (reference.text or "").strip() == file_uuid
        else:
            is_local = reference is None or is_single_file or reference.get("FileName") == path.name
        if not is_local:
            foreign_count += 1
            continue
        first_indices = [int(block.get(f"First{code}", 0)) for code in codes]
        first_plane = int(np.ravel_multi_index(first_indices, shape))
        default_count = 1 if "IFD" in block.attrib else math.prod(shape) - first_plane
        plane_count = int(block.get("PlaneCount", block.get("NumPlanes", default_count)))
        require(
            len(planes) + plane_count <= MAX_SLICES,
            f"{path} describes {math.prod(shape):,} OME planes; the limit is {MAX_SLICES:,}",
        )
        coordinates = np.unravel_index(first_plane + np.arange(plane_count), shape)
        keys = zip(*(coordinates[codes.index(code)].tolist() for code in "TCZ"), strict=True)
        planes |= {key: int(block.get("IFD", 0)) + offset for offset, key in enumerate(keys)}
    require(
        foreign_count or len(planes) == math.prod(shape),
        f"{path} holds {len(planes)} of the {math.prod(shape)} planes that its OME metadata states",
    )
    return planes


def _read_ome_calibration(
    image: ElementTree.Element,
) -> tuple[tuple[float, float] | None, float | None, float | None]:
    """Return the pixel spacing and slice spacing in mm, and the time step in seconds."""
    (pixels,) = image.iterfind("{*}Pixels")
    slice_spacing, *spacing = (
        convert_quantity(pixels.get(key), pixels.get(f"{key}Unit", "um"), MM_PER_UNIT)
        for key in ("PhysicalSizeZ", "PhysicalSizeY", "PhysicalSizeX")
    )
    time_step = convert_quantity(
        pixels.get("TimeIncrement"), pixels.get("TimeIncrementUnit", "s"), SECONDS_PER_UNIT
    )
    return convert_spacing(spacing, "mm"), slice_spacing, time_step
