"""Typed access to DICOM attributes, which may be missing, empty or multi-valued."""

import math
from typing import Any

from pydicom import Dataset
from pydicom.multival import MultiValue


def get_values(dataset: Dataset, keyword: str) -> list[Any]:
    """Return the values of an attribute: none if it is missing or empty."""
    value = dataset.get(keyword)
    if isinstance(value, MultiValue | list):
        return list(value)
    return [] if value is None or value == "" else [value]


def get_numbers(dataset: Dataset, keyword: str, count: int) -> tuple[float, ...]:
    """Return the values of an attribute if it has `count` of them, else an empty tuple.

    Raises:
        ValueError: A value is not a finite number.
    """
    numbers = tuple(float(value) for value in get_values(dataset, keyword) if value != "")
    if not all(map(math.isfinite, numbers)):
        raise ValueError(f"{keyword} must be finite. Received: {numbers}")
    return numbers if len(numbers) == count else ()


def get_optional_number(dataset: Dataset, *keywords: str) -> float:
    """Return the first non-zero number among descriptive attributes, or 0.

    Malformed values count as missing: the pixel values do not depend on them.
    """
    for keyword in keywords:
        try:
            numbers = get_numbers(dataset, keyword, 1)
        except (TypeError, ValueError):
            continue
        if any(numbers):
            return numbers[0]
    return 0.0


class FunctionalGroups:
    """One frame's attributes: from its own groups, else the shared ones, else the top level."""

    def __init__(self, header: Dataset, frame_index: int) -> None:
        per_frame = header.get("PerFrameFunctionalGroupsSequence") or ()
        shared = header.get("SharedFunctionalGroupsSequence") or ()
        self.header = header
        self._groups = (*per_frame[frame_index : frame_index + 1], *shared)

    def __getitem__(self, keyword: str) -> Dataset:
        items = (group.get(keyword) for group in self._groups)
        return next((item[0] for item in items if item), self.header)
