"""PNG and JPEG images."""

import io
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
from PIL import ExifTags, Image, PngImagePlugin

from wavecnn.core.capabilities import FormatCapabilities
from wavecnn.core.color import YCBCR_ROUNDING_TOLERANCE, ColorSource, to_grayscale
from wavecnn.core.errors import require
from wavecnn.core.pixel_encoding import PixelEncoding
from wavecnn.core.series import Series, SeriesFields, SourceFiles
from wavecnn.io.calibration import (
    MM_PER_UNIT,
    UNITS_KEY,
    convert_dpi,
    deserialize_metadata,
    serialize_metadata,
)
from wavecnn.io.common import encode_slices
from wavecnn.io.formats import Destination, Format, get_source_header
from wavecnn.io.options import ReadOptions
from wavecnn.io.read_errors import translate_read_errors

PNG_BIT_DEPTH_OFFSET = 24
PNG_HEADER_BYTES = 33
"""The length of the signature and the IHDR chunk."""
PNG_MAX_DPI = 2**31 * 0.0254
JPEG_MAX_DPI = 2**16 - 1
JPEG_END_MARKER = b"\xff\xd9"
JPEG_ARITHMETIC_MARKERS = (b"\xff\xc9", b"\xff\xca")
COLOR_MODES = ("RGB", "RGBA", "P", "CMYK")
# PNG and JPEG round a resolution to an integer, so a comment holds the exact spacing.
COMMENT_PREFIX = "wavecnn="


def read(path: Path, options: ReadOptions | None = None) -> Series:
    """Read the header of a PNG or JPEG file. Its content, not its extension, selects the format.

    Raises:
        InputError: The file is damaged or animated.
    """
    with (
        translate_read_errors(path, "an image"),
        Image.open(path, formats=["PNG", "JPEG"]) as image,
    ):
        is_png, shape = isinstance(image, PngImagePlugin.PngImageFile), image.size[::-1]
        if isinstance(image, PngImagePlugin.PngImageFile):
            require(not image.is_animated, f"{path} is animated, and must be a single image")
        with path.open("rb") as file:
            is_16_bit = is_png and file.read(PNG_BIT_DEPTH_OFFSET + 1)[-1] == 16
        save_options, fields = _read_save_options(image), _read_grid(image)
        may_have_color = image.mode in COLOR_MODES

    def read_planes() -> Iterator[np.ndarray]:
        with translate_read_errors(path, "an image"):
            plane = _decode_png(path) if is_png else _decode_jpeg(path)
        yield plane

    file_format, tolerance = (PNG_FORMAT, 0) if is_png else (JPEG_FORMAT, YCBCR_ROUNDING_TOLERANCE)
    fields["name"] = str(path)
    fields["origin"] = SourceFiles(
        file_format.name, (path,), save_options, capabilities=file_format.capabilities
    )
    fields["color_source"] = ColorSource(read_planes, tolerance) if may_have_color else None
    return Series.from_stored(
        shape,
        lambda: (to_grayscale(plane, path, tolerance) for plane in read_planes()),
        "u2" if is_16_bit else "u1",
        **fields,
    )


def write_png(series: Series, destination: Destination) -> None:
    """Write a series of one slice as an 8-bit or 16-bit PNG file."""
    (plane,) = encode_slices(series, destination.encoding)
    options = _create_save_options(series, destination.encoding, PNG_MAX_DPI)
    if plane.ndim == 2 or plane.dtype == np.uint8:
        Image.fromarray(plane).save(destination.path, "PNG", compress_level=3, **options)
        return
    # Pillow cannot encode 16-bit color, and imagecodecs writes no metadata chunks.
    Image.new("RGB", (1, 1)).save(buffer := io.BytesIO(), "PNG", **options)
    metadata_chunks = buffer.getvalue()[PNG_HEADER_BYTES : buffer.getvalue().rindex(b"IDAT") - 4]
    content = bytes(imagecodecs.png_encode(plane, level=3))
    destination.path.write_bytes(
        content[:PNG_HEADER_BYTES] + metadata_chunks + content[PNG_HEADER_BYTES:]
    )


def write_jpeg(series: Series, destination: Destination) -> None:
    """Write a series of one slice as a JPEG file of quality 98, with no chroma subsampling."""
    (plane,) = encode_slices(series, destination.encoding)
    options = _create_save_options(series, destination.encoding, JPEG_MAX_DPI)
    Image.fromarray(plane).save(destination.path, "JPEG", quality=98, subsampling=0, **options)


def _read_save_options(image: Image.Image) -> dict[str, Any]:
    """Return the arguments of `Image.save` that keep the resolution, orientation and profile."""
    options = {"dpi": image.info["dpi"]} if "dpi" in image.info else {}
    if image.format != "PNG" and (orientation := image.getexif().get(ExifTags.Base.Orientation)):
        options["exif"] = Image.Exif()
        options["exif"][ExifTags.Base.Orientation] = orientation
    if image.mode != "CMYK" and image.info.get("icc_profile"):
        options["icc_profile"] = image.info["icc_profile"]
    return options


def _read_grid(image: Image.Image) -> SeriesFields:
    dpi, comment = image.info.get("dpi"), image.info.get("comment", "")
    fields: SeriesFields = {"spacing": convert_dpi(dpi) if dpi else None}
    comment = comment.decode(errors="replace") if isinstance(comment, bytes) else comment
    if comment.startswith(COMMENT_PREFIX):
        fields |= deserialize_metadata(json.loads(comment.removeprefix(COMMENT_PREFIX)), 1)
    return fields


def _decode_png(path: Path) -> np.ndarray:
    with Image.open(path) as image:
        image.verify()  # libpng checks no CRC after the last row.
    return imagecodecs.png_decode(path.read_bytes())  # Pillow drops the low byte of 16-bit RGB.


def _decode_jpeg(path: Path) -> np.ndarray:
    """Return `(H, W, 3)` RGB. Pillow discards libjpeg's warning that a scan ends early.

    That damage is detected by appending bytes, which do not affect a complete Huffman scan.
    """
    content = path.read_bytes()
    pixels = _decode_rgb(content)
    scan, marker, trailer = content.rpartition(JPEG_END_MARKER)
    if marker and not any(code in content for code in JPEG_ARITHMETIC_MARKERS):
        padded_scan = scan.rstrip(b"\xff") + bytes(range(85, 149))  # 0xFF may pad a marker.
        require(
            np.array_equal(_decode_rgb(padded_scan + marker + trailer), pixels),
            f"{path} is damaged: its JPEG data ends before the last pixel",
        )
    return pixels


def _decode_rgb(content: bytes) -> np.ndarray:
    with Image.open(io.BytesIO(content)) as image:
        return np.asarray(image.convert("RGB"))


def _create_save_options(series: Series, encoding: PixelEncoding, max_dpi: float) -> dict[str, Any]:
    """Return the arguments of `Image.save` that store the spacings and the source's metadata."""
    metadata = serialize_metadata(
        series.replace(placement=None, slice_spacing=series.grid.slice_spacing), encoding
    )
    metadata.pop(UNITS_KEY, None)
    options: dict[str, Any] = {}
    if metadata:
        comment, text_chunks = COMMENT_PREFIX + json.dumps(metadata), PngImagePlugin.PngInfo()
        text_chunks.add_text("comment", comment)
        options = {"comment": comment, "pnginfo": text_chunks}
    dpi = [MM_PER_UNIT["inch"] / spacing for spacing in (series.spacing or ())[::-1]]
    if dpi and 1 <= min(dpi) <= max(dpi) <= max_dpi:
        options["dpi"] = tuple(dpi)
    options |= get_source_header(series, PNG_FORMAT.name, JPEG_FORMAT.name) or {}
    if series.channel_count == 1:
        options.pop("icc_profile", None)  # An RGB profile is invalid in a grayscale file.
    return options


def _create_capabilities(max_unsigned_bits: int, max_channel_count: int) -> FormatCapabilities:
    return FormatCapabilities(
        has_reliable_spacing=False,
        stores_stacks=False,
        stores_axes=False,
        max_unsigned_bits=max_unsigned_bits,
        max_channel_count=max_channel_count,
    )


PNG_FORMAT = Format(
    name="png",
    capabilities=_create_capabilities(max_unsigned_bits=16, max_channel_count=4),
    read=read,
    write=write_png,
)
JPEG_FORMAT = Format(
    name="jpeg",
    capabilities=_create_capabilities(max_unsigned_bits=8, max_channel_count=3),
    read=read,
    write=write_jpeg,
)
