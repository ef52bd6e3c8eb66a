"""Reading and validating TIFF files."""

import contextlib
import contextvars
import logging
import math
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, PLANARCONFIG

from wavecnn.core.color import ColorSource, to_grayscale
from wavecnn.core.errors import require
from wavecnn.core.pixel_encoding import PixelEncoding
from wavecnn.core.series import MAX_PIXELS, MAX_SLICES, Series, SeriesFields, SourceFiles
from wavecnn.io.calibration import deserialize_metadata
from wavecnn.io.layout import ArrayLayout
from wavecnn.io.options import ReadOptions
from wavecnn.io.read_errors import translate_read_errors
from wavecnn.io.tiff.header import CAPABILITIES, FORMAT_NAME, TiffHeader
from wavecnn.io.tiff.metadata import TiffMetadata, read_metadata

MAX_PAGE_SAMPLES = 4 * MAX_PIXELS
DESCRIPTION_TAG = 270
GRAYSCALE = (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE)

# tifffile logs structural damage and continues. This module detects it and raises one error.
_is_reading = contextvars.ContextVar("is_reading", default=False)
logging.getLogger("tifffile").addFilter(lambda _: not _is_reading.get())


def read(path: Path, options: ReadOptions | None = None) -> Series:
    """Read the headers of `path`. Each file of a multi-file OME dataset is a series of its own.

    Raises:
        InputError: The file is damaged, exceeds a limit or has pages of different sizes.
    """
    with _translate_tiff_errors(path), tifffile.TiffFile(path) as tiff:
        page_offsets, first = _list_pages(tiff, path), tiff.pages.first
        metadata = read_metadata(tiff, len(page_offsets), path)
        header = _create_header(first, metadata)
        is_imagej = metadata.kind == "imagej"  # its palettes are display settings
        has_palette = first.photometric == PHOTOMETRIC.PALETTE and not is_imagej
        palette = first.colormap if has_palette else None
        dtype = np.dtype(first.dtype)
        is_inverted = first.photometric == PHOTOMETRIC.MINISWHITE and not is_imagej
        layout = header.layout
        may_have_color = len(header.page_shape) == 2 and (has_palette or _is_rgb(first))
        fields: SeriesFields = {
            "spacing": metadata.spacing,
            "slice_spacing": metadata.slice_spacing,
            "axes": layout.get_axes(metadata.time_step),
        }
        fields |= deserialize_metadata(metadata.attributes, math.prod(layout.series_shape[:-2]))

    def decode_page(tiff: tifffile.TiffFile, index: int) -> np.ndarray:
        tiff.filehandle.seek(page_offsets[index])
        pixels = tifffile.TiffPage(tiff, index=index).asarray()
        if palette is not None:
            shift = 8 if dtype == np.uint8 and palette.max() > 255 else 0
            pixels = (palette.T >> shift)[pixels]
        return pixels

    def read_planes() -> Iterator[np.ndarray]:
        with _translate_tiff_errors(path):
            tiff = tifffile.TiffFile(path)
        with tiff:
            decoded_index = None
            for page_index, key in header.iterate_locations():
                if page_index != decoded_index:
                    with _translate_tiff_errors(path):
                        pixels, decoded_index = decode_page(tiff, page_index), page_index
                yield pixels[key]

    encoding = PixelEncoding(
        slope=metadata.slope,
        intercept=metadata.intercept,
        inverted=is_inverted and dtype.kind != "f",
    )
    fields["name"], fields["storage"] = str(path), encoding
    fields["color_source"] = ColorSource(read_planes) if may_have_color else None
    fields["origin"] = SourceFiles(
        FORMAT_NAME,
        (path,),
        header,
        capabilities=CAPABILITIES,
        dependencies=metadata.companion_files,
        is_encoding_in_header=encoding.inverted or header.is_scaled,
    )
    return Series.from_stored(
        layout.series_shape,
        lambda: (to_grayscale(plane, path) for plane in read_planes()),
        dtype,
        **fields,
    )


def _is_rgb(page: tifffile.TiffPage) -> bool:
    """Return whether `page` decodes to RGB or RGBA. The JPEG decoder converts YCbCr."""
    is_jpeg = page.photometric == PHOTOMETRIC.YCBCR and page.compression == COMPRESSION.JPEG
    return (page.photometric == PHOTOMETRIC.RGB or is_jpeg) and page.samplesperpixel in (3, 4)


@contextlib.contextmanager
def _translate_tiff_errors(path: Path) -> Iterator[None]:
    token = _is_reading.set(True)
    try:
        with translate_read_errors(path, "TIFF"):
            yield
    finally:
        _is_reading.reset(token)


def _list_pages(tiff: tifffile.TiffFile, path: Path) -> list[int]:
    """Check every page's header, and return the file offsets of the full-resolution pages."""
    require(len(tiff.pages), f"{path} is truncated: it has no complete page")
    first, page_count = tiff.pages.first, len(tiff.pages)
    require(page_count <= MAX_SLICES, f"{path} has {page_count} pages; the limit is {MAX_SLICES:,}")
    require(first.imagedepth == 1, f"{path} has volumetric pages: save it with one slice a page")
    tiff.filehandle.seek(tiff.pages.next_page_offset or 0)
    require(
        not any(tiff.filehandle.read(tiff.tiff.offsetsize)),
        f"{path} is truncated after page {page_count - 1}",
    )
    require(
        DESCRIPTION_TAG in first.tags or DESCRIPTION_TAG not in _list_tag_codes(first),
        f"{path} is truncated: its description lies beyond the end of the file",
    )
    offsets = []
    for index in range(page_count):
        page = tiff.pages[index].aspage()
        if page.is_reduced and page.size < first.size:  # a thumbnail or pyramid level
            continue
        require(
            (page.shape, page.dtype) == (first.shape, first.dtype),
            f"{path} has pages of several sizes or types: page 0 is {first.dtype} {first.shape}, "
            f"and page {index} is {page.dtype} {page.shape}",
        )
        _check_segments(page, index, path)
        offsets.append(page.offset)
    return offsets


def _list_tag_codes(page: tifffile.TiffPage) -> list[int]:
    """Return the codes of the tags that `page` declares, including those that tifffile drops."""
    file, tiff_format = page.parent.filehandle, page.parent.tiff
    file.seek(page.offset)
    (tag_count,) = struct.unpack(tiff_format.tagnoformat, file.read(tiff_format.tagnosize))
    entry_format = f"{tiff_format.byteorder}H{tiff_format.tagsize - 2}x"
    entries = file.read(tag_count * tiff_format.tagsize)
    return [code for (code,) in struct.iter_unpack(entry_format, entries)]


def _check_segments(page: tifffile.TiffPage, index: int, path: Path) -> None:
    """Refuse oversized pages, and missing strips or tiles, which tifffile fills with zeros."""
    require(
        page.imagelength * page.imagewidth <= MAX_PIXELS
        and max(page.size, math.prod(page.chunks)) <= MAX_PAGE_SAMPLES,
        f"{path} has pages of shape {page.shape} in segments of {page.chunks}; the limits are "
        f"{MAX_PIXELS:,} pixels and {MAX_PAGE_SAMPLES:,} samples a page",
    )
    file_size, segment_count = page.parent.filehandle.size, math.prod(page.chunked)
    segments = list(zip(page.dataoffsets, page.databytecounts, strict=False))[:segment_count]
    present_count = sum(0 < offset < offset + size <= file_size for offset, size in segments)
    require(
        present_count == segment_count,
        f"{path} is truncated or incomplete: page {index} has {present_count} of its "
        f"{segment_count} strips or tiles",
    )


def _create_header(page: tifffile.TiffPage, metadata: TiffMetadata) -> TiffHeader:
    """Decide which of a page's samples are data, and what a copy of the file keeps."""
    options: dict[str, Any] = {"photometric": PHOTOMETRIC.MINISBLACK}
    if "XResolution" in page.tags:
        options |= {"resolution": page.resolution, "resolutionunit": page.resolutionunit}
    if page.photometric == PHOTOMETRIC.MINISWHITE:
        options["photometric"] = page.photometric
    if metadata.kind == "imagej" and page.colormap is not None:
        options |= {"photometric": page.photometric, "colormap": page.colormap}
    plane_shape, sample_count = (page.imagelength, page.imagewidth), page.samplesperpixel
    is_gray, is_planar = page.photometric in GRAYSCALE, page.planarconfig == PLANARCONFIG.SEPARATE
    has_alpha = any(kind != EXTRASAMPLE.UNSPECIFIED for kind in page.extrasamples)
    is_one_channel = (sample_count == 2 and has_alpha) if is_gray else sample_count <= 4
    page_layout = ArrayLayout("YX", plane_shape)
    color_options = {"extrasamples": page.extrasamples or None, "iccprofile": page.iccprofile}
    # The description of a palette image counts one sample.
    color_description = metadata.description if sample_count > 1 else None
    if sample_count > 1 and is_planar and not is_gray and metadata.kind in ("plain", "shaped"):
        # Writers take an array of 3 or 4 slices for one page of separate color planes.
        codes = str(metadata.attributes.get("axes", "QYX")).upper()
        code = codes[-3] if codes.endswith("YX") and len(codes) > 2 else "Q"
        page_layout = ArrayLayout(f"{code.replace('S', 'Q')}YX", page.shape)
    elif sample_count > 1 and (is_planar or not is_one_channel):
        page_layout = ArrayLayout(page.axes, page.shape)
        options["planarconfig"] = page.planarconfig
    elif sample_count > 1 and metadata.kind != "imagej":
        metadata.description = None  # it counts the samples that are dropped
    return TiffHeader(metadata, page_layout, options, color_options, color_description)
