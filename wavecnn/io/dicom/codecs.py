"""Decoding one compressed frame. This module is also a pydicom decoder plug-in.

The imagecodecs decoders release the GIL, so threads use every core, and raise on damaged input.
"""

import itertools
import struct
from typing import Any

import imagecodecs
import numpy as np
from pydicom import uid
from pydicom.encaps import encapsulate
from pydicom.pixels import get_decoder

from wavecnn.io.dicom.jpeg import decode_jpeg

PLUGIN = "wavecnn"
JPEG_SYNTAXES = (uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit, uid.JPEGLossless, uid.JPEGLosslessSV1)
JPEG_LS_SYNTAXES = (uid.JPEGLSLossless, uid.JPEGLSNearLossless)
JPEG_2000_SYNTAXES = (
    uid.JPEG2000Lossless,
    uid.JPEG2000,
    uid.HTJ2KLossless,
    uid.HTJ2KLosslessRPCL,
    uid.HTJ2K,
)
PLUGIN_SYNTAXES = (*JPEG_LS_SYNTAXES, *JPEG_2000_SYNTAXES, uid.RLELossless)
START_OF_FRAME_MARKERS = {*range(0xC0, 0xD0), 0xF7} - {0xC4, 0xC8, 0xCC}


def decode_codestream(syntax: uid.UID, codestream: bytes, options: dict[str, Any]) -> np.ndarray:
    """Return the stored values of one frame, given pydicom's pixel `options`.

    Raises:
        ValueError: The codestream's size differs from the header's. Decoders raise other errors.
    """
    shape = (options["rows"], options["columns"])
    if syntax != uid.RLELossless and (actual := _read_shape(syntax, codestream)) != shape:
        raise ValueError(f"expected a codestream of shape {shape}, got {actual or 'no header'}")
    options = {key: value for key, value in options.items() if key != "extended_offsets"}
    options["number_of_frames"] = 1
    frame = encapsulate([codestream])
    if syntax in JPEG_SYNTAXES:
        return decode_jpeg(syntax, frame, options)
    return get_decoder(syntax).as_array(frame, decoding_plugin=PLUGIN, **options)[0]


def is_available(syntax: str) -> bool:
    """Return whether the plug-in decodes `syntax`. pydicom calls this."""
    return syntax in PLUGIN_SYNTAXES


def decode_frame(source: bytes, runner: Any) -> bytes:
    """Return the little-endian pixels of the codestream `source`. pydicom calls this."""
    runner.set_option("planar_configuration", 0)
    if runner.transfer_syntax == uid.RLELossless:
        return _decode_rle(source, runner)
    if runner.transfer_syntax in JPEG_LS_SYNTAXES:
        pixels = imagecodecs.jpegls_decode(source)
    else:
        pixels = imagecodecs.jpeg2k_decode(source, numthreads=1)
    return pixels.astype(f"<{pixels.dtype.kind}{runner.bits_allocated // 8}").tobytes()


def _decode_rle(source: bytes, runner: Any) -> bytes:
    """Decode RLE. pydicom's own decoder only warns about a segment that is too long."""
    segment_count, *offsets = struct.unpack_from("<16L", source)
    pixel_count, segments = runner.rows * runner.columns, []
    for start, stop in itertools.pairwise([*offsets[:segment_count], len(source)]):
        # The byte that pads a segment to even length is a run header with no data.
        try:
            segment = imagecodecs.packbits_decode(source[start:stop])
        except imagecodecs.PackbitsError:
            segment = imagecodecs.packbits_decode(source[start : stop - 1])
        if len(segment) - pixel_count not in (0, 1):
            raise ValueError(f"expected an RLE segment of {pixel_count} bytes, got {len(segment)}")
        segments.append(np.frombuffer(segment, np.uint8, pixel_count))
    planes = np.reshape(segments, (runner.samples_per_pixel, runner.bits_allocated // 8, -1))
    return planes[:, ::-1].transpose(2, 0, 1).tobytes()


def _read_shape(syntax: uid.UID, codestream: bytes) -> tuple[int, ...]:
    """Return the rows and columns that a decoder would allocate, or an empty tuple."""
    if syntax in JPEG_2000_SYNTAXES:
        if (offset := codestream.find(b"\xff\x4f\xff\x51")) < 0:
            return ()
        right, bottom, left, top = struct.unpack_from(">4L", codestream, offset + 8)
        return bottom - top, right - left
    offset = 2
    while offset + 9 <= len(codestream) and codestream[offset] == 0xFF:
        marker, length, _, *shape = struct.unpack_from(">BHBHH", codestream, offset + 1)
        if marker in START_OF_FRAME_MARKERS:
            return tuple(shape)
        offset += 1 if marker == 0xFF else 2 + length
    return ()


for _syntax in PLUGIN_SYNTAXES:
    get_decoder(_syntax).add_plugin(PLUGIN, (__name__, "decode_frame"))
