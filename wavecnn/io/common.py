"""Helpers that the readers and writers of all formats share."""

import logging
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from wavecnn.core.pixel_encoding import PixelEncoding
from wavecnn.core.series import Series

log = logging.getLogger(__name__)


def get_natural_sort_key(path: Path) -> list[int | str]:
    """Return a sort key that compares digit sequences as numbers, so that 2 precedes 10."""
    tokens = re.split(r"(\d+)", path.as_posix())
    return [int(token) if token.isdecimal() else token.lower() for token in tokens]


def format_list(items: Iterable[object], max_count: int = 8) -> str:
    """Join the first `max_count` of `items` with commas, and append the count of the others."""
    names = [str(item) for item in items]
    suffix = f" and {len(names) - max_count} more" if len(names) > max_count else ""
    return ", ".join(names[:max_count]) + suffix


def encode_slices(series: Series, encoding: PixelEncoding) -> Iterator[np.ndarray]:
    """Yield the stored values of each slice of `series`, and log how many were clipped."""
    total_clipped_count = 0
    for index, image in enumerate(series):
        stored, clipped_count = encoding.encode(image.pixels)
        total_clipped_count += clipped_count
        if index == len(series) - 1:  # Consumers do not advance past the last slice.
            report_clipping(total_clipped_count, series)
        yield stored


def report_clipping(clipped_count: int, series: Series) -> None:
    """Log a warning if `clipped_count` pixels of `series` exceeded the stored range."""
    if clipped_count:
        log.warning(
            "%d pixel(s) were clipped to the stored range of %s", clipped_count, series.name
        )
