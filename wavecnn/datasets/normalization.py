"""The mapping of images of any modality to 0..1, the scale of the noise levels."""

import numpy as np

from wavecnn.core.series import Series, Slice
from wavecnn.core.units import HU_RANGE


def normalize_to_unit_range(series: Series, image: Slice) -> np.ndarray:
    """Scale and clip a slice to 0..1.

    The source range is -1000 to 1000 HU for CT, and 0 to 255 for 8-bit files other than DICOM.
    Otherwise it is from 0, or a negative minimum, to the slice's 99.9th percentile.

    Args:
        series: The series of `image`, which determines the rule.
        image: The slice.

    Returns:
        A float32 array of `(H, W)`.
    """
    pixels = image.pixels
    is_display_image = series.origin and not series.capabilities.has_scanner_metadata
    if series.units == "hu":
        pixels, (low, high) = image.fill_padding_with_air(), HU_RANGE
    elif series.storage.dtype == np.uint8 and is_display_image:
        low, high = 0, 255
    else:
        low, high = min(0, pixels.min()), np.percentile(pixels, 99.9)
        high = high if high > low else max(pixels.max(), low + 1)
    return np.clip((pixels - low) / (high - low), 0, 1).astype(np.float32)
