"""The record of what a file format can store."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class FormatCapabilities:
    """What a file format can store. The defaults describe a floating-point array in one file.

    Attributes:
        groups_files: Headers assign the files of a directory to series. A series may span several
            files, and its output is a directory.
        has_scanner_metadata: Headers identify the patient and modality, and the stored values are
            a scanner's measurements rather than display intensities.
        has_reliable_spacing: A stated pixel spacing is physical, never a print resolution.
        stores_stacks: A new file holds any number of slices. Otherwise each slice gets a file.
        stores_axes: An output keeps non-spatial axes, such as time, apart from the slice axis.
        max_unsigned_bits: The depth limit of a format that holds only unscaled unsigned integers.
        max_channel_count: 1 for grayscale only, 3 with RGB, 4 with RGBA.
    """

    groups_files: bool = False
    has_scanner_metadata: bool = False
    has_reliable_spacing: bool = True
    stores_stacks: bool = True
    stores_axes: bool = True
    max_unsigned_bits: int | None = None
    max_channel_count: int = 1
