"""Writing a DICOM series."""

import warnings
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pydicom import Dataset, uid

from wavecnn.core.errors import require
from wavecnn.core.grid import PatientGeometry
from wavecnn.core.pixel_encoding import PixelEncoding
from wavecnn.core.series import Series
from wavecnn.io.common import report_clipping
from wavecnn.io.dicom.derived import (
    SeriesIdentity,
    derive_header,
    is_enhanced,
    set_uncompressed_syntax,
)
from wavecnn.io.dicom.frames import Frame, get_frame_count, read_frames
from wavecnn.io.dicom.header import (
    UNDEFINED_LENGTH,
    EncodedElements,
    encode_header,
    parse_header,
    read_header,
)
from wavecnn.io.dicom.pixel_data import locate_pixel_data
from wavecnn.io.dicom.reader import FORMAT_NAME
from wavecnn.io.formats import Destination, get_source_header
from wavecnn.io.read_errors import translate_read_errors

REQUIRED_EMPTY_KEYWORDS = """
    PatientName PatientID PatientBirthDate PatientSex PatientPosition StudyDate StudyTime StudyID
    ReferringPhysicianName AccessionNumber SeriesNumber PositionReferenceIndicator Manufacturer
    SliceThickness KVP AcquisitionNumber Laterality
""".split()  # noqa: SIM905


@dataclass
class _OutputFile:
    """A file whose header is written, and whose frames arrive in any order."""

    path: Path
    pixel_offset: int
    remaining_count: int
    mosaic: np.ndarray | None = None

    def write_slice(self, frame: Frame, stored: np.ndarray) -> None:
        self.remaining_count -= 1
        if frame.region:
            if self.mosaic is None:  # Unused tiles keep the source's values.
                self.mosaic = _read_mosaic(frame)
            self.mosaic[frame.region] = stored
            if self.remaining_count:
                return
            stored, self.mosaic = self.mosaic, None
        with self.path.open("r+b") as file:
            file.seek(self.pixel_offset + frame.frame_index * stored.nbytes)
            file.write(stored.tobytes())


def check_series(series: Series, encoding: PixelEncoding) -> None:
    """Raise `InputError` unless `series` was read from DICOM, or is in HU with a pixel spacing."""
    require(
        get_source_header(series, FORMAT_NAME) or (series.units == "hu" and series.spacing),
        "DICOM output needs DICOM input, or HU and a pixel size: name a file, such as out.npy",
    )


def write(series: Series, destination: Destination) -> None:
    """Write `series` as a new DICOM series, with one file for each of its source's.

    Args:
        series: Read from DICOM, or else in HU with a pixel spacing.
        destination: An existing directory, or the file for a series of one file. Its encoding is
            ignored, since each frame is stored as its source is.

    Raises:
        InputError: A source file is damaged, or its pixels exceed DICOM's limit of 4 GiB.
    """
    identity, source_frames = (
        SeriesIdentity(series.derivation),
        get_source_header(series, FORMAT_NAME),
    )
    create_files = _create_derived_files if source_frames else _create_ct_files
    path, clipped_count = destination.path, 0
    for image, (output, frame) in zip(series, create_files(series, path, identity), strict=True):
        stored, count = frame.encode(image)
        clipped_count += count
        output.write_slice(frame, stored)
    report_clipping(clipped_count, series)


def _create_derived_files(
    series: Series, path: Path, identity: SeriesIdentity
) -> Iterator[tuple[_OutputFile, Frame]]:
    """Yield the destination of each slice, creating a file at its first slice."""
    frames: list[Frame] = get_source_header(series, FORMAT_NAME)
    frames_by_source = defaultdict(list)
    for frame in frames:
        frames_by_source[frame.path].append(frame)
    outputs: dict[Path, _OutputFile] = {}
    for frame in frames:
        if frame.path not in outputs:
            file_frames = frames_by_source[frame.path]
            with (
                translate_read_errors(frame.path, "DICOM"),
                warnings.catch_warnings(action="ignore"),
            ):
                dataset, encoded = read_header(frame.path)
                dataset = derive_header(dataset, file_frames, series.channel_count > 1)
                identity.apply(dataset)
                header = _encode_header(dataset, {} if is_enhanced(dataset) else encoded, series)
            outputs[frame.path] = _create_file(path, len(outputs) + 1, *header, len(file_frames))
        yield outputs[frame.path], frame


def _encode_header(dataset: Dataset, encoded: EncodedElements, series: Series) -> tuple[bytes, int]:
    """Return the bytes before the pixel values, and the padded length of those values."""
    pixel_count = get_frame_count(dataset) * dataset.Rows * dataset.Columns
    byte_count = pixel_count * dataset.SamplesPerPixel * dataset.BitsAllocated // 8
    byte_count += byte_count % 2
    require(
        byte_count < UNDEFINED_LENGTH,
        f"an uncompressed DICOM file holds less than 4 GiB, and {series.name} needs "
        f"{byte_count:,} bytes: choose another output format",
    )
    return encode_header(dataset, encoded, byte_count), byte_count


def _create_file(
    path: Path, file_number: int, header: bytes, pixel_byte_count: int, slice_count: int
) -> _OutputFile:
    path = path / f"wavecnn-{file_number:05}.dcm" if path.is_dir() else path
    with path.open("wb") as file:
        file.write(header)
        file.truncate(len(header) + pixel_byte_count)
    return _OutputFile(path, len(header), slice_count)


def _read_mosaic(frame: Frame) -> np.ndarray:
    with translate_read_errors(frame.path, "DICOM"):
        header, locations = parse_header(frame.path)
        pixel_data = locate_pixel_data(header, locations[-1], frame.path)
    return pixel_data.read_frame(frame.frame_index).astype(frame.encoding.dtype)


def _create_ct_files(
    series: Series, path: Path, identity: SeriesIdentity
) -> Iterator[tuple[_OutputFile, Frame]]:
    """Yield one new CT image file, with no patient, for each slice."""
    assert series.spacing
    study_uid, frame_of_reference_uid = uid.generate_uid(), uid.generate_uid()
    grid, placement = series.grid, series.placement or _create_axial_placement(series)
    directions = [
        vector / np.linalg.norm(vector) for vector in (placement.column_step, placement.row_step)
    ]
    slice_spacing = grid.slice_spacing
    for index, position in enumerate(placement.image_positions):
        dataset = Dataset()
        set_uncompressed_syntax(dataset)
        for keyword in REQUIRED_EMPTY_KEYWORDS:
            setattr(dataset, keyword, None)
        dataset.SOPClassUID, dataset.Modality = uid.CTImageStorage, "CT"
        dataset.ImageType, dataset.InstanceNumber = ["DERIVED", "SECONDARY", "AXIAL"], index + 1
        dataset.AcquisitionNumber = index // grid.slices_per_volume + 1
        dataset.StudyInstanceUID, dataset.FrameOfReferenceUID = study_uid, frame_of_reference_uid
        dataset.ImagePositionPatient = _format_decimals(position)
        dataset.ImageOrientationPatient = _format_decimals(np.concatenate(directions))
        dataset.Rows, dataset.Columns = series.shape[-2:]
        dataset.PixelSpacing = _format_decimals(list(series.spacing))
        if slice_spacing:
            dataset.SliceThickness = _format_decimals([slice_spacing])[0]
        dataset.SamplesPerPixel, dataset.PhotometricInterpretation = 1, "MONOCHROME2"
        dataset.BitsAllocated, dataset.BitsStored, dataset.HighBit = 16, 16, 15
        dataset.PixelRepresentation, dataset.RescaleSlope, dataset.RescaleIntercept = 1, 1, 0
        identity.apply(dataset)
        output = _create_file(path, index + 1, *_encode_header(dataset, {}, series), 1)
        yield output, read_frames(dataset, output.path)[0]


def _create_axial_placement(series: Series) -> PatientGeometry:
    """Center axial slices on the z axis. With no slice spacing, they are as far apart as rows."""
    assert series.spacing
    grid, (row_spacing, column_spacing) = series.grid, series.spacing
    row_count, column_count = series.shape[-2:]
    positions = np.zeros((len(series), 3))
    positions[:, :2] = (1 - column_count) / 2 * column_spacing, (1 - row_count) / 2 * row_spacing
    slice_indices = np.arange(len(series)) % grid.slices_per_volume
    positions[:, 2] = slice_indices * (grid.slice_spacing or row_spacing)
    return PatientGeometry(
        positions, np.array([0, row_spacing, 0]), np.array([column_spacing, 0, 0])
    )


def _format_decimals(values: np.ndarray | list[float]) -> list[str]:
    return [f"{value:.9g}" for value in values]
