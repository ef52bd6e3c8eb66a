"""Keys that identify the same slice in two sets of files."""

import math
from collections import defaultdict
from collections.abc import Iterable
from typing import Generic, NamedTuple, TypeVar

from wavecnn.core.patients import hash_patient, normalize_hash
from wavecnn.core.series import Series
from wavecnn.io import formats

T = TypeVar("T")
POSITION_TOLERANCE = 0.05
"""The distance in mm within which two slice positions are equal."""


class SliceKey(NamedTuple):
    """The identity of a slice, which its degraded, clean and restored versions share."""

    source: str
    """The hash of the DICOM patient ID, or else of the relative path without its extension."""
    position: float
    """The DICOM position along the slice normal in mm, or else the slice index in the file."""


def get_slice_keys(series: Series, by_name: bool = True) -> list[SliceKey]:
    """Return the key of each slice of `series`. Unless `by_name`, file paths are ignored."""
    if series.capabilities.groups_files and series.placement:
        positions = series.placement.image_positions @ series.placement.normal
        return [SliceKey(series.patient, float(position)) for position in positions]
    return [
        SliceKey(hash_patient(formats.get_stem(path).as_posix() if by_name else ""), index)
        for path, index in series.locate_slices()
    ]


class SliceIndex(Generic[T]):
    """A multimap from `SliceKey` to values, with positions compared within a tolerance."""

    def __init__(self, entries: Iterable[tuple[SliceKey, T]]) -> None:
        self._buckets: dict[tuple[str, int], list[tuple[float, T]]] = defaultdict(list)
        for (source, position), value in entries:
            self._buckets[normalize_hash(source), _get_bucket(position)].append((position, value))

    def find_values(self, key: SliceKey) -> list[T]:
        """Return the values with the source of `key`, within `POSITION_TOLERANCE` of it."""
        source, bucket = normalize_hash(key.source), _get_bucket(key.position)
        return [
            value
            for candidate_bucket in (bucket - 1, bucket, bucket + 1)
            for position, value in self._buckets.get((source, candidate_bucket), ())
            if abs(position - key.position) <= POSITION_TOLERANCE
        ]


def _get_bucket(position: float) -> int:
    return math.floor(position / POSITION_TOLERANCE)
