"""Selecting CT series, and masking the padding outside a scanner's field of view."""

import logging

import numpy as np

from wavecnn.core.color import create_color_error
from wavecnn.core.errors import require
from wavecnn.core.series import Series, Slice

log = logging.getLogger(__name__)

MIN_MEASURED_HU = -1024
MIN_PADDING_PIXEL_COUNT = 16
MIN_BORDER_PIXEL_COUNT = 4
CT_MODALITIES = (None, "CT", "OT")
"""The modalities that may be CT."""


def find_border_components(mask: np.ndarray) -> np.ndarray:
    """Return the connected components of the boolean `(H, W)` `mask` that touch its border."""
    from scipy import ndimage  # Slow to import, and most slices have no padding.

    labels, component_count = ndimage.label(mask)
    touches_border = np.zeros(component_count + 1, bool)
    touches_border[_get_border_values(labels)] = True
    return mask & touches_border[labels]


def find_padding(hu: np.ndarray) -> np.ndarray | None:
    """Detect undeclared padding: a region of one value below -1024 HU that touches the border.

    Streak artifacts reach such values too, but are not constant.

    Args:
        hu: An image of shape `(H, W)`, in HU.

    Returns:
        A boolean mask of that shape, or None if there is no padding.
    """
    border = _get_border_values(hu)
    values, counts = np.unique(border[border < MIN_MEASURED_HU], return_counts=True)
    if not len(values) or counts.max() < MIN_BORDER_PIXEL_COUNT:
        return None
    mask = find_border_components(hu == values[counts.argmax()])
    eroded = mask[1:, 1:] & mask[:-1, 1:] & mask[1:, :-1] & mask[:-1, :-1]
    return mask if eroded.sum() >= MIN_PADDING_PIXEL_COUNT else None


def select_ct_series(candidates: list[Series], consumer: str, advice: str = "") -> list[Series]:
    """Return the series that are CT in HU, and log the names of the others.

    Args:
        candidates: At least one series.
        consumer: The name of the model or command that needs CT, for error messages.
        advice: Appended to the error for another modality.

    Returns:
        The selected series, in their order.

    Raises:
        InputError: No series is CT in HU.
    """
    first = candidates[0]
    ct_series = [series for series in candidates if series.modality in CT_MODALITIES]
    selected = [series for series in ct_series if series.units == "hu"]
    if not selected and first.resolve_color().channel_count > 1:
        raise create_color_error(first.name)
    require(ct_series, f"{first.name} is {first.modality}, and {consumer} is for CT{advice}")
    require(
        selected,
        f"{ct_series[0].name} does not state that it is in HU, which {consumer} needs: pass "
        '`units="hu"`, or `slope` and `intercept`',
    )
    for series in candidates:
        if series.units != "hu" or series.modality not in CT_MODALITIES:
            log.warning("Skipped %s, which is not CT in HU", series.name)
    return selected


def mark_fov_padding(series: Series) -> Series:
    """Return `series`, whose values must be HU, with any undeclared padding added to its masks.

    Raises:
        InputError: `series` is in color.
    """
    if series.channel_count > 1:
        raise create_color_error(series.name)

    def mark_slice(image: Slice) -> Slice:
        padding = find_padding(image.fill_padding_with_air())
        if padding is None:
            return image
        return Slice(image.pixels, padding if image.padding is None else padding | image.padding)

    return series.replace(units="hu", stream=lambda: map(mark_slice, series))


def _get_border_values(image: np.ndarray) -> np.ndarray:
    return np.concatenate([image[0], image[-1], image[:, 0], image[:, -1]])
