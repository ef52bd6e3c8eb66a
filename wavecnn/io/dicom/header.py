"""Reading a DICOM header, and encoding it again so that unchanged elements keep their bytes."""

import itertools
import struct
import zlib
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import pydicom
from pydicom import Dataset, uid
from pydicom.datadict import dictionary_has_tag
from pydicom.filebase import DicomBytesIO
from pydicom.filereader import read_dataset, read_partial, read_preamble
from pydicom.filewriter import write_data_element, write_file_meta_info
from pydicom.valuerep import EXPLICIT_VR_LENGTH_32, STANDARD_VR

from wavecnn.core.errors import require

FIRST_PIXEL_TAG = 0x7FE00008
PIXEL_DATA = 0x7FE00010
UNDEFINED_LENGTH = 0xFFFFFFFF
PREFIX = bytes(128) + b"DICM"
MAX_INFLATED_BYTES = 2**29
EncodedElements = dict[int, tuple[Any, bytes]]
"""By tag, an element as it was read, and its bytes."""


class ElementLocation(NamedTuple):
    tag: int
    vr: str | None
    value_offset: int
    length: int

    @property
    def start(self) -> int:
        return self.value_offset - (12 if self.vr in EXPLICIT_VR_LENGTH_32 else 8)


def is_dicom(path: Path) -> bool:
    """Return whether `path` starts like a DICOM file, with or without a preamble."""
    with path.open("rb") as file:
        start = file.read(140)
    # The second test finds the file meta group where the marker before it is damaged.
    if start[128:132] == b"DICM" or start[132:140] == b"\x02\x00\x00\x00UL\x04\x00":
        return True
    if len(start) < 8:
        return False
    for byte_order in "<>":
        group, element, length = struct.unpack_from(f"{byte_order}HHL", start)
        is_known_tag = not element or dictionary_has_tag(group << 16 | element)
        has_vr = start[4:6].decode("latin-1") in STANDARD_VR
        is_valid_length = length <= 256 and (length > 0 if element else length == 4)
        if group in (2, 8) and is_known_tag and (has_vr or is_valid_length):
            return True
    return False


def parse_header(
    path: Path, stop_tag: int = FIRST_PIXEL_TAG
) -> tuple[Dataset, list[ElementLocation]]:
    """Parse the elements before `stop_tag`. A missing transfer syntax or class is inferred.

    Returns:
        The dataset, and the locations of its elements and of the one that ended it.

    Raises:
        InputError: A deflated file expands to more than `MAX_INFLATED_BYTES`.
    """
    locations: list[ElementLocation] = []
    with path.open("rb") as file:

        def record_element(tag: int, vr: str | None, length: int) -> bool:
            locations.append(ElementLocation(int(tag), vr, file.tell(), length))
            return locations[-1].tag >= stop_tag

        _check_inflated_size(file, path)
        dataset = read_partial(file, record_element, force=True)
    if not dataset.file_meta.get("TransferSyntaxUID"):
        is_implicit, is_little_endian = dataset.original_encoding
        explicit = uid.ExplicitVRLittleEndian if is_little_endian else uid.ExplicitVRBigEndian
        dataset.file_meta.TransferSyntaxUID = (
            uid.ImplicitVRLittleEndian if is_implicit else explicit
        )
    if "SOPClassUID" not in dataset and dataset.file_meta.get("MediaStorageSOPClassUID"):
        dataset.SOPClassUID = dataset.file_meta.MediaStorageSOPClassUID
    return dataset, locations


def read_header(path: Path) -> tuple[Dataset, EncodedElements]:
    """Return the elements before the pixels, and the bytes of those that a writer may copy."""
    dataset, locations = parse_header(path)
    syntax = dataset.file_meta.TransferSyntaxUID
    is_as_declared = {location.vr is None for location in locations} == {syntax.is_implicit_VR}
    if syntax.is_deflated or not (syntax.is_little_endian and is_as_declared):
        return dataset, {}
    with path.open("rb") as file:
        data = file.read(locations[-1].start)
    elements = {int(tag): element for tag, element in dataset.items()}
    return dataset, {
        first.tag: (elements[first.tag], data[first.start : second.start])
        for first, second in itertools.pairwise(locations)
    }


def encode_header(dataset: Dataset, encoded: EncodedElements, pixel_byte_count: int) -> bytes:
    """Return all the bytes of a little-endian file that precede its pixel values.

    Args:
        dataset: The header, without PixelData.
        encoded: The source's elements, which are copied where they are unchanged. Empty if a
            sequence was edited in place, which this function cannot detect.
        pixel_byte_count: The even length of PixelData.
    """
    meta, buffer = dataset.file_meta, DicomBytesIO()
    if encoded:
        meta.MediaStorageSOPClassUID = dataset.SOPClassUID
        meta.MediaStorageSOPInstanceUID = dataset.SOPInstanceUID
        buffer.write(PREFIX)
        write_file_meta_info(buffer, meta)
    else:
        pydicom.dcmwrite(buffer, dataset, enforce_file_format=True)
    buffer.is_implicit_VR, buffer.is_little_endian = meta.TransferSyntaxUID.is_implicit_VR, True
    charset = dataset.get("SpecificCharacterSet")
    for tag, element in (
        sorted((int(tag), item) for tag, item in dataset.items()) if encoded else ()
    ):
        original, data = encoded.get(tag, (None, b""))
        if not tag & 0xFFFF:  # A retired group length, which the edits invalidate.
            continue
        if element is original and (element.is_raw or element.VR == "SQ"):
            buffer.write(data)
        else:
            write_data_element(buffer, element, charset)
    buffer.write_tag(PIXEL_DATA)
    if not buffer.is_implicit_VR:
        buffer.write(b"OB\0\0" if dataset.BitsAllocated == 8 else b"OW\0\0")
    buffer.write_UL(pixel_byte_count)
    return buffer.getvalue()


def _check_inflated_size(file: BinaryIO, path: Path) -> None:
    """Bound a deflated dataset, which pydicom inflates in one piece, and rewind `file`."""
    is_deflated = uid.DeflatedExplicitVRLittleEndian.encode() in file.read(2048)
    file.seek(0)
    if not is_deflated:
        return
    read_preamble(file, force=True)
    read_dataset(file, False, True, stop_when=lambda tag, vr, length: tag.group != 2)
    decompressor, byte_count = zlib.decompressobj(-zlib.MAX_WBITS), 0
    while chunk := file.read(2**14):
        byte_count += len(decompressor.decompress(chunk))
        require(
            byte_count <= MAX_INFLATED_BYTES,
            f"{path} is deflated and expands beyond the limit of {MAX_INFLATED_BYTES:,} bytes",
        )
    file.seek(0)
