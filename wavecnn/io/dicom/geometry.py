"""The position, orientation and spacing of a frame, from wherever its modality states them."""

from typing import NamedTuple

import numpy as np
from pydicom import Dataset

from wavecnn.io.dicom.attributes import (
    FunctionalGroups,
    get_numbers,
    get_optional_number,
    get_values,
)

PIXEL_SPACING_SOURCES = (
    ("PixelMeasuresSequence", "PixelSpacing"),
    ("FramePixelDataPropertiesSequence", "ImagerPixelSpacing"),
    ("PixelMeasuresSequence", "NominalScannedPixelSpacing"),
    ("PixelMeasuresSequence", "ImagePlanePixelSpacing"),
)
# Values of PhysicalUnitsXDirection and RegionSpatialFormat in an ultrasound region.
CENTIMETERS = 3
TWO_DIMENSIONAL = 1


class FrameGeometry(NamedTuple):
    """In mm. A value that the file does not state is empty or 0."""

    pixel_spacing: tuple[float, ...]
    """Between rows and between columns."""
    orientation: tuple[float, ...]
    position: tuple[float, ...]
    slice_spacing: float
    thickness: float
    error: str = ""
    """Why the stated geometry fits no voxel grid."""

    @property
    def is_positioned(self) -> bool:
        return bool(self.orientation and self.position)

    @property
    def normal(self) -> np.ndarray:
        return np.cross(self.orientation[:3], self.orientation[3:])

    def translate(self, offset: np.ndarray) -> "FrameGeometry":
        return self._replace(position=tuple((self.position + offset).tolist()))


def read_geometry(groups: FunctionalGroups, frame_index: int) -> FrameGeometry:
    """Return the geometry of the frame with `frame_index`, whose attributes are `groups`."""
    header, measures = groups.header, groups["PixelMeasuresSequence"]
    orientation_item = groups["PlaneOrientationSequence"]
    position_item = groups["PlanePositionSequence"]
    has_frame_position = position_item is not header
    # Nuclear medicine states a reconstructed volume's first slice with its detector.
    is_reconstruction = any("RECON" in str(value) for value in get_values(header, "ImageType"))
    if is_reconstruction and not has_frame_position and header.get("DetectorInformationSequence"):
        orientation_item = position_item = header.DetectorInformationSequence[0]
    orientation = get_numbers(orientation_item, "ImageOrientationPatient", 6)
    pixel_spacing, error = _read_pixel_spacing(groups)
    signed_spacing = get_optional_number(measures, "SpacingBetweenSlices")
    thickness = abs(get_optional_number(measures, "SliceThickness"))
    if is_reconstruction and "SliceVector" in header:
        signed_spacing = signed_spacing or thickness
    geometry = FrameGeometry(
        pixel_spacing,
        orientation if any(orientation[:3]) and any(orientation[3:]) else (),
        get_numbers(position_item, "ImagePositionPatient", 3),
        abs(signed_spacing),
        thickness,
        error,
    )
    if not frame_index or has_frame_position or not geometry.is_positioned or is_cine(header):
        return geometry
    return geometry.translate(
        geometry.normal * _get_frame_offset(header, frame_index, signed_spacing)
    )


def is_cine(header: Dataset) -> bool:
    """Return whether the frames of a file are consecutive time points of one plane."""
    has_frame_times = get_optional_number(header, "FrameTime") or header.get("FrameTimeVector")
    return bool(has_frame_times) and not get_optional_number(header, "SpacingBetweenSlices")


def _get_frame_offset(header: Dataset, frame_index: int, slice_spacing: float) -> float:
    """Return the mm from the first frame along the normal, in a file that states one position."""
    if offsets := header.get("GridFrameOffsetVector") or header.get("SliceLocationVector"):
        return float(offsets[frame_index] - offsets[0])
    if slice_numbers := header.get("SliceVector"):
        return float(slice_numbers[frame_index] - slice_numbers[0]) * slice_spacing
    return frame_index * slice_spacing


def _read_pixel_spacing(groups: FunctionalGroups) -> tuple[tuple[float, ...], str]:
    """Return the pixel spacing, and the reason if the file states several."""
    for group, keyword in PIXEL_SPACING_SOURCES:
        spacing = get_numbers(groups[group], keyword, 2) or get_numbers(groups.header, keyword, 2)
        if min(spacing, default=0) > 0:
            return spacing, ""
    regions = groups.header.get("SequenceOfUltrasoundRegions") or ()
    spacings = {
        tuple(
            round(10 * abs(get_optional_number(region, f"PhysicalDelta{axis}")), 9) for axis in "YX"
        )
        for region in regions
        if region.get("RegionSpatialFormat", TWO_DIMENSIONAL) == TWO_DIMENSIONAL
        and region.get("PhysicalUnitsXDirection") == CENTIMETERS
        and region.get("PhysicalUnitsYDirection") == CENTIMETERS
    }
    spacings = {spacing for spacing in spacings if min(spacing) > 0}
    if len(spacings) == 1:
        return spacings.pop(), ""
    return (), "its ultrasound regions state no single pixel spacing" if regions else ""
