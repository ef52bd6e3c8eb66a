"""Validating a file's PixelData element, and reading its frames."""

import functools
import struct
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import pydicom
from pydicom import Dataset, uid
from pydicom.encaps import get_frame
from pydicom.pixels import as_pixel_options, get_decoder

from wavecnn.core.errors import require
from wavecnn.core.series import MAX_PIXELS, MAX_SLICES
from wavecnn.io.dicom.codecs import JPEG_SYNTAXES, PLUGIN_SYNTAXES, decode_codestream
from wavecnn.io.dicom.frames import get_frame_count
from wavecnn.io.dicom.header import UNDEFINED_LENGTH, ElementLocation
from wavecnn.io.read_errors import translate_read_errors

ITEM_TAG = b"\xfe\xff\x00\xe0"
SEQUENCE_DELIMITER_TAG = b"\xfe\xff\xdd\xe0"
# Some writers append zeros to PixelData. More than this many bytes indicate a wrong header.
MAX_TRAILING_ZERO_COUNT = 512


class PixelData(NamedTuple):
    """Where and how a file stores its frames."""

    path: Path
    syntax: uid.UID
    offset: int
    options: dict[str, Any]

    def read_frame(self, index: int) -> np.ndarray:
        """Return the stored values of the frame with `index`: `(H, W)`, or `(H, W, 3)` RGB.

        Raises:
            InputError: The frame is damaged.
        """
        with translate_read_errors(self.path, "DICOM"), self.path.open("rb") as file:
            file.seek(self.offset)
            if self.syntax.is_encapsulated:
                codestream = get_frame(
                    file,
                    index,
                    number_of_frames=self.options["number_of_frames"],
                    extended_offsets=self.options.get("extended_offsets"),
                )
                stored = decode_codestream(self.syntax, codestream, self.options)
            else:
                source = _read_deflated_pixels(self.path) if self.syntax.is_deflated else file
                stored, _ = get_decoder(self.syntax).as_array(source, index=index, **self.options)
            return stored


def locate_pixel_data(header: Dataset, element: ElementLocation, path: Path) -> PixelData:
    """Check the PixelData `element` of the file `path` against its `header`, without decoding.

    Raises:
        InputError: The pixel data is unsupported, too large, truncated or of the wrong length.
    """
    _check_supported(header, path)
    syntax = header.file_meta.TransferSyntaxUID
    options = as_pixel_options(header, pixel_keyword="PixelData", pixel_vr=element.vr or "OW")
    frame_count = get_frame_count(header)
    with path.open("rb") as file:
        file.seek(element.value_offset)
        if syntax.is_encapsulated:
            fragment_count = _count_fragments(file, path)
            require(
                fragment_count >= frame_count,
                f"{path} claims {frame_count} frame(s), but holds {fragment_count} fragment(s)",
            )
        else:
            _check_native_length(file, header, element, path)
    return PixelData(path, syntax, element.value_offset, options)


def _check_supported(header: Dataset, path: Path) -> None:
    shape, frame_count = (int(header.Rows), int(header.Columns)), get_frame_count(header)
    require(
        0 < shape[0] * shape[1] <= MAX_PIXELS and 0 < frame_count <= MAX_SLICES,
        f"{path} claims {frame_count} frame(s) of {shape}; the limits are {MAX_PIXELS:,} pixels a "
        f"frame and {MAX_SLICES:,} frames",
    )
    bits = (header.BitsAllocated, header.BitsStored)
    require(
        bits[0] in (8, 16, 32) and 0 < bits[1] <= bits[0] and header.SamplesPerPixel in (1, 3),
        f"{path} must have 1 or 3 samples of 8, 16 or 32 bits. Received: SamplesPerPixel "
        f"{header.SamplesPerPixel}, BitsAllocated {bits[0]} and BitsStored {bits[1]}",
    )
    require(
        "ModalityLUTSequence" not in header,
        f"{path} has a modality lookup table, whose values could not be written back",
    )
    require(
        header.PhotometricInterpretation != "PALETTE COLOR",
        f"{path} has a color palette (PALETTE COLOR): convert it to RGB",
    )
    syntax = header.file_meta.TransferSyntaxUID
    require(
        syntax in (*uid.UncompressedTransferSyntaxes, *JPEG_SYNTAXES, *PLUGIN_SYNTAXES),
        f"{path} has the unsupported transfer syntax {syntax.name}",
    )
    require(
        syntax != uid.JPEGExtended12Bit or header.BitsStored == 8,
        f"{path} is 12-bit lossy JPEG ({syntax.name}): decompress it with DCMTK's dcmdjpeg",
    )


def _check_native_length(
    file: BinaryIO, header: Dataset, element: ElementLocation, path: Path
) -> None:
    require(
        element.length != UNDEFINED_LENGTH,
        f"{path} has compressed pixel data, but its transfer syntax is uncompressed or missing",
    )
    is_deflated = header.file_meta.TransferSyntaxUID.is_deflated
    require(
        is_deflated or element.value_offset + element.length <= path.stat().st_size,
        f"{path} is truncated: its pixel data is incomplete",
    )
    is_subsampled = header.PhotometricInterpretation == "YBR_FULL_422"
    pixel_size = (2 if is_subsampled else header.SamplesPerPixel) * header.BitsAllocated // 8
    expected = get_frame_count(header) * header.Rows * header.Columns * pixel_size
    excess = element.length - expected - expected % 2
    file.seek(element.value_offset + element.length - max(excess, 0))
    require(
        element.length >= expected
        and excess <= MAX_TRAILING_ZERO_COUNT
        and not any(file.read(max(excess, 0))),
        f"{path} claims {get_frame_count(header)} frame(s) of {header.Rows} x {header.Columns} "
        f"pixels: expected {expected:,} bytes of pixel data, got {element.length:,}",
    )


def _count_fragments(file: BinaryIO, path: Path) -> int:
    item_count = 0
    while len(item := file.read(8)) == 8 and item[:4] == ITEM_TAG:
        file.seek(struct.unpack("<L", item[4:])[0], 1)
        item_count += 1
    require(
        item[:4] == SEQUENCE_DELIMITER_TAG,
        f"{path} is truncated or damaged: its compressed pixel data has no end marker",
    )
    return item_count - 1  # The first item is the offset table.


def _read_deflated_pixels(path: Path) -> bytes:
    return _inflate_pixels(path, path.stat().st_mtime_ns)


@functools.lru_cache(maxsize=1)
def _inflate_pixels(path: Path, modification_time: int) -> bytes:
    """Inflate a file once for all its frames. `modification_time` is part of the cache key."""
    return bytes(pydicom.dcmread(path, force=True).PixelData)
