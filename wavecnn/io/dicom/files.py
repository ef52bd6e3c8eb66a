"""Classifying one file as an image, a file with no slices, or a damaged file."""

import contextlib
import re
from pathlib import Path
from typing import Any, NamedTuple

from pydicom import Dataset, uid

from wavecnn.core.errors import InputError, require
from wavecnn.io.dicom.attributes import get_optional_number, get_values
from wavecnn.io.dicom.frames import Frame, read_frames
from wavecnn.io.dicom.geometry import is_cine
from wavecnn.io.dicom.header import PIXEL_DATA, UNDEFINED_LENGTH, is_dicom, parse_header
from wavecnn.io.dicom.pixel_data import PixelData, locate_pixel_data
from wavecnn.io.read_errors import translate_read_errors

SERIES_INSTANCE_UID = 0x0020000E
DICOM_SUFFIXES = (".dcm", ".dicom", ".dic", ".ima")
SCOUT_TYPE = re.compile("LOCALIZER|SURVIEW|SCOUT|TOPOGRAM|SCANOGRAM")
DETAILS = {
    "thickness": "SliceThickness",
    "kernel": "ConvolutionKernel",
    "description": "SeriesDescription",
}


class SeriesKey(NamedTuple):
    """What the files of one series share."""

    uid: str
    patient: str
    modality: str
    shape: tuple[int, int]
    spacing: tuple[float, ...]
    in_hu: bool
    file: Path | None
    """Of a multi-frame image that is a series of its own, such as a cine."""


class ImageFile(NamedTuple):
    path: Path
    key: SeriesKey
    frames: list[Frame]
    pixel_data: PixelData
    details: dict[str, str]
    is_time_series: bool
    """Its frames show one plane repeatedly."""


class DamagedFile(NamedTuple):
    path: Path
    error: InputError
    series_uid: str = ""
    """Empty if the damage precedes it."""
    is_header_only: bool = False
    """It ends after a complete element and describes no pixels, as catalog entries do."""
    is_unidentified: bool = False
    """Its content is missing, so it counts as DICOM only if images have the same extension."""


def classify_file(path: Path) -> ImageFile | DamagedFile | None:
    """Read the header of `path`. None means that it holds no slices. No pixels are decoded."""
    try:
        if not is_dicom(path):
            return _classify_unrecognized_file(path)
    except OSError as error:
        return _classify_unreadable_file(path, error)
    try:
        with translate_read_errors(path, "DICOM"):
            return _read_image_file(path)
    except InputError as error:
        return _classify_damaged_file(path, error)


def _classify_unrecognized_file(path: Path) -> DamagedFile | None:
    """Detect a file that is empty, zero-filled or truncated within its preamble."""
    with path.open("rb") as file:
        start = file.read(2**16)
    is_blank = not any(start[:128] if len(start) < 132 else start)
    # Some preambles hold a TIFF header.
    is_tiff_preamble = len(start) < 132 and start.startswith((b"II*\0", b"MM\0*"))
    if is_blank or is_tiff_preamble:
        return _classify_by_name(path, "it is truncated or zero-filled" if start else "it is empty")
    return None


def _classify_unreadable_file(path: Path, error: OSError) -> DamagedFile | None:
    is_dangling = isinstance(error, FileNotFoundError) and path.is_symlink()
    reason = "it is a dangling link" if is_dangling else error.strerror or str(error)
    file = _classify_by_name(path, reason)
    if has_extension(path):
        return file
    # A link with no extension may stand for a whole directory, so it is always reported.
    series_uid = "" if file else str(path)
    return DamagedFile(path, InputError(f"cannot read {path}: {reason}"), series_uid)


def _classify_by_name(path: Path, reason: str) -> DamagedFile | None:
    has_dicom_suffix = path.suffix.lower() in DICOM_SUFFIXES
    # Exports also use names such as IM0001, CT.1.2.840.5 and 3fa9c1.
    is_numbered = re.search(r"\d", path.name) and not path.name.startswith(".")
    if not (has_dicom_suffix or is_numbered):
        return None
    error = InputError(f"cannot read {path} as DICOM: {reason}")
    return DamagedFile(path, error, is_unidentified=not has_dicom_suffix)


def has_extension(path: Path) -> bool:
    """Return whether the suffix of `path` names a file type, unlike the end of a UID."""
    return path.suffix[1:2].isalpha()


def _classify_damaged_file(path: Path, error: InputError) -> DamagedFile | None:
    """Recover the series from the start of the header, which may precede the damage."""
    with contextlib.suppress(InputError), translate_read_errors(path, "DICOM"):
        header, locations = parse_header(path, SERIES_INSTANCE_UID + 1)
        element: Any = header.get_item(SERIES_INSTANCE_UID)
        if element is not None and len(element.value) == element.length:
            if _is_non_image(header) or _is_excluded_image(header):
                return None
            return DamagedFile(path, error, str(header.SeriesInstanceUID))
        if locations and _is_non_image(header):
            return None
    return DamagedFile(path, error)


def _read_image_file(path: Path) -> ImageFile | DamagedFile | None:
    header, locations = parse_header(path)
    truncated = f"{path} is truncated or damaged: it has no pixel data"
    require(locations, truncated)
    last = locations[-1]
    if _is_excluded_image(header) and "Rows" in header:
        return None
    if last.tag != PIXEL_DATA:
        if _is_non_image(header):
            return None
        require(last.tag >> 16 != 0x7FE0, f"{path} must hold integer pixels, and holds floats")
        is_complete = last.length == UNDEFINED_LENGTH or (
            last.value_offset + last.length == path.stat().st_size
        )
        require(is_complete and last.tag > SERIES_INSTANCE_UID, truncated)
        require("SamplesPerPixel" not in header, truncated)
        series_uid = str(header.get("SeriesInstanceUID", ""))
        return DamagedFile(path, InputError(truncated), series_uid, is_header_only=True)
    if _is_screenshot(header):
        return None
    pixel_data = locate_pixel_data(header, last, path)
    require(
        header.get("SOPInstanceUID") or not header.file_meta.get("MediaStorageSOPInstanceUID"),
        f"{path} is damaged: it has no SOPInstanceUID",
    )
    frames = read_frames(header, path)
    details = {name: str(header.get(keyword) or "") for name, keyword in DETAILS.items()}
    details["number"] = str(abs(int(get_optional_number(header, "SeriesNumber"))))
    is_planar_nm = header.get("Modality") == "NM" and not frames[0].geometry.slice_spacing
    is_time_series = len(frames) > 1 and (is_cine(header) or is_planar_nm)
    key = _create_series_key(header, frames)
    return ImageFile(path, key, frames, pixel_data, details, is_time_series)


def _create_series_key(header: Dataset, frames: list[Frame]) -> SeriesKey:
    first = frames[0]
    shape = (int(header.Rows), int(header.Columns))
    if first.region:
        rows, columns = first.region
        shape = (rows.stop - rows.start, columns.stop - columns.start)
    is_volume_part = first.geometry.is_positioned and (
        first.region or "PerFrameFunctionalGroupsSequence" in header
    )
    patient = header.get("PatientID") or header.get("PatientName") or header.get("StudyInstanceUID")
    return SeriesKey(
        str(header.get("SeriesInstanceUID", "")),
        str(patient),
        re.sub("[^A-Z]", "", str(header.get("Modality", "")))[:16],
        shape,
        tuple(round(value, 5) for value in first.geometry.pixel_spacing),
        all(frame.in_hu for frame in frames),
        first.path if len(frames) > 1 and not is_volume_part else None,
    )


def _is_non_image(header: Dataset) -> bool:
    """Return whether the SOP class is that of a report, directory, plan or private object."""
    sop_class = uid.UID(
        header.file_meta.get("MediaStorageSOPClassUID") or header.get("SOPClassUID") or ""
    )
    if sop_class.is_private:
        return bool(sop_class) and "BitsAllocated" not in header
    is_image = "Image Storage" in sop_class.name or "Volume Storage" in sop_class.name
    return sop_class.type == "SOP Class" and not is_image and sop_class != uid.ParametricMapStorage


def _is_excluded_image(header: Dataset) -> bool:
    """Return whether the image is a scout, a dose map or a segmentation."""
    image_type = " ".join(map(str, get_values(header, "ImageType")))
    return bool(SCOUT_TYPE.search(image_type)) or header.get("Modality") in ("RTDOSE", "SEG")


def _is_screenshot(header: Dataset) -> bool:
    if not str(header.get("SOPClassUID")).startswith(uid.SecondaryCaptureImageStorage):
        return False
    has_rescale = "RescaleIntercept" in header or "SharedFunctionalGroupsSequence" in header
    return bool(
        header.SamplesPerPixel > 1
        or (header.get("Modality") == "CT" and not has_rescale)
        or "SCREEN SAVE" in get_values(header, "ImageType")
    )
