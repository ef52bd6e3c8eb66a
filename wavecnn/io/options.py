"""The options that supply what an input file does not state."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypedDict

from wavecnn.core.errors import require
from wavecnn.core.series import Series, Slice

SeriesNumbers = int | Sequence[int] | None
"""One or more series numbers, counted from 1 as `wavecnn info` lists them. None selects all."""


class ReadKeywords(TypedDict, total=False):
    """The fields of `ReadOptions` as keyword arguments, for `**options: Unpack[ReadKeywords]`."""

    dataset: str | None
    slice_axis: int | None
    units: str | None
    slope: float | None
    intercept: float | None
    pixel_size: float | None


class SelectionKeywords(ReadKeywords, total=False):
    """`ReadKeywords` and the `series` argument of `read_all`."""

    series: SeriesNumbers


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """Metadata that an input file may lack.

    Args:
        dataset: The path of the array within an HDF5 file.
        slice_axis: The axis of a NIfTI volume that indexes slices: 0, 1 or 2.
        units: `"hu"` for files that state no units.
        slope: The factor in `hu = value * slope + intercept`, for files other than DICOM.
        intercept: The offset in that formula, in HU.
        pixel_size: In mm, for files that state none. It overrides a TIFF, PNG or JPEG resolution.

    Raises:
        InputError: A value is out of range.
    """

    dataset: str | None = None
    slice_axis: int | None = None
    units: str | None = None
    slope: float | None = None
    intercept: float | None = None
    pixel_size: float | None = None

    def __post_init__(self) -> None:
        require(self.units in (None, "hu"), f"`units` must be hu. Received: units={self.units!r}")
        require(
            self.slope is None or 0 < self.slope < math.inf,
            f"`slope` must be positive and finite. Received: slope={self.slope}",
        )
        require(
            math.isfinite(self.intercept or 0),
            f"`intercept` must be a finite number. Received: intercept={self.intercept}",
        )
        require(
            self.pixel_size is None or 0 < self.pixel_size < math.inf,
            f"`pixel_size` must be a positive number of mm. Received: pixel_size={self.pixel_size}",
        )

    def apply_to(self, series: Series) -> Series:
        """Return `series` with this pixel size, rescale and units.

        Raises:
            InputError: `slope` or `intercept` is set, and `series` has a rescale of its own.
        """
        is_spacing_reliable = series.capabilities.has_reliable_spacing or series.placement
        if self.pixel_size and not (series.spacing and is_spacing_reliable):
            series = series.replace(spacing=(self.pixel_size, self.pixel_size))
        if self.slope is None and self.intercept is None:
            return series.replace(units=self.units or series.units)
        require(
            series.units != "hu" and not series.modality,
            f"{series.name} has its own rescale, so `slope` and `intercept` do not apply",
        )
        slope, intercept, encoding = self.slope or 1, self.intercept or 0, series.storage
        return series.replace(
            units="hu",
            stream=lambda: (Slice(image.pixels * slope + intercept) for image in series),
            storage=encoding._replace(
                slope=encoding.slope * slope, intercept=encoding.intercept * slope + intercept
            ),
        )
