"""A DICOM file's frames: where each lies, and how its stored integers become values."""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
from pydicom import Dataset

from wavecnn.core.fov_mask import find_border_components
from wavecnn.core.pixel_encoding import PixelEncoding
from wavecnn.core.series import Slice
from wavecnn.core.units import AIR_HU
from wavecnn.io.dicom.acquisition import Acquisition, read_acquisition
from wavecnn.io.dicom.attributes import FunctionalGroups, get_numbers, get_values
from wavecnn.io.dicom.geometry import FrameGeometry, read_geometry
from wavecnn.io.dicom.mosaic import Region, split_mosaic


class Frame(NamedTuple):
    """One slice of a file: a frame, or a tile of a mosaic frame."""

    path: Path
    frame_index: int
    """Within the file, from 0."""
    encoding: PixelEncoding
    padding: tuple[int, int] | None
    """The lowest and highest stored value that the header declares to be padding."""
    in_hu: bool
    geometry: FrameGeometry
    acquisition: Acquisition
    region: Region | None
    """The slice's tile, in a mosaic."""

    def decode(self, stored: np.ndarray) -> Slice:
        """Return the slice for `(H, W)` stored integers, with its declared padding marked."""
        pixels = self.encoding.decode(stored)
        if self.padding is None:
            return Slice(pixels)
        padding = (stored >= self.padding[0]) & (stored <= self.padding[1])
        # Tissue can hold a padding value that is declared within the range of real values.
        if self.in_hu and self.encoding.decode(self.padding).max() > AIR_HU:
            padding = find_border_components(padding)
        return Slice(pixels, padding if padding.any() else None)

    def encode(self, image: Slice) -> tuple[np.ndarray, int]:
        """Return the stored integers and the clipped count. Only padding gets padding values."""
        stored, clipped_count = self.encoding.encode(image.pixels)
        if self.padding:
            low, high = self.padding
            collisions = (stored >= low) & (stored <= high)
            if image.padding is not None:
                collisions &= ~image.padding
            stored[collisions] = high + 1 if high < self.encoding.limits[1] else low - 1
        return stored, clipped_count


def read_frames(header: Dataset, path: Path) -> list[Frame]:
    """Return the slices of the file `path`: its frames, or the tiles of its mosaic."""
    is_signed = bool(header.PixelRepresentation)
    dtype = np.dtype(f"<{'i' if is_signed else 'u'}{header.BitsAllocated // 8}")
    declared_limits = (header.get("PixelPaddingValue"), header.get("PixelPaddingRangeLimit"))
    # Scanners often write a signed image's -2000 as the unsigned 63536.
    limits = [
        np.array(n).astype("i2" if is_signed else "u2").item()
        for n in declared_limits
        if isinstance(n, int)
    ]
    padding = (min(limits), max(limits)) if limits else None
    is_ct = header.get("Modality") == "CT"
    is_original = "ORIGINAL" in get_values(header, "ImageType")
    frames = []
    for index in range(get_frame_count(header)):
        groups = FunctionalGroups(header, index)
        rescale = groups["PixelValueTransformationSequence"]
        rescale_type = str(rescale.get("RescaleType") or "HU")
        # Converters write "US", for unspecified, on ordinary CT. By the standard, originals are HU.
        is_type_hu = re.match("hu|houn", rescale_type, re.IGNORECASE) or (
            is_original and rescale_type == "US"
        )
        in_hu = bool(is_ct and is_type_hu and rescale.get("RescaleIntercept") is not None)
        slope, intercept = (
            sum(get_numbers(rescale, keyword, len(get_values(rescale, keyword)))[:1])
            for keyword in ("RescaleSlope", "RescaleIntercept")
        )
        encoding = PixelEncoding(
            dtype,
            slope or 1.0,
            float(intercept),
            int(header.BitsStored),
            inverted=header.PhotometricInterpretation == "MONOCHROME1" and not in_hu,
        )
        acquisition = read_acquisition(groups, index)
        frames += [
            Frame(path, index, encoding, padding, in_hu, geometry, acquisition, region)
            for region, geometry in split_mosaic(header, read_geometry(groups, index))
        ]
    return frames


def get_frame_count(header: Dataset) -> int:
    """Return NumberOfFrames, which single-frame files omit."""
    return int(header.get("NumberOfFrames") or 1)
