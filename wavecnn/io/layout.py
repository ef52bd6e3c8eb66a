"""The mapping between the axes of a stored array and the slice order of a series."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from wavecnn.core.grid import Axis
from wavecnn.core.series import Series

AXIS_NAMES = {"T": "time", "C": "channel", "S": "channel"}
AXIS_CODES = {"time": "T", "channel": "C"}
UNLABELED_CODES = "QI"


class ArrayLayout(NamedTuple):
    """The axes of a stored array, as tifffile's one-letter codes, and its shape."""

    codes: str
    shape: tuple[int, ...]

    @classmethod
    def from_shape(cls, shape: tuple[int, ...]) -> ArrayLayout:
        """Return the layout of an unlabeled array, whose last two axes are rows and columns."""
        return cls("Q" * (len(shape) - 2) + "YX", shape)

    @classmethod
    def from_series(cls, series: Series) -> ArrayLayout:
        """Return the layout that stores the slices of `series` in streaming order."""
        if not series.axes:
            return cls("ZYX"[-len(series.shape) :], series.shape)
        codes = "".join(AXIS_CODES.get(axis.name, "Q") for axis in series.axes)
        return cls(f"{codes}ZYX", series.grid.shape)

    @property
    def slice_dimension(self) -> int | None:
        """The index of Z, or else of the last unlabeled axis."""
        if "Z" in self.codes:
            return self.codes.index("Z")
        return max(
            (i for i, code in enumerate(self.codes) if code in UNLABELED_CODES), default=None
        )

    @property
    def stream_dimensions(self) -> list[int]:
        """The indices of the axes other than Y and X, slowest first: time, then slices, last."""
        dimensions = [index for index, code in enumerate(self.codes) if code not in "YX"]
        return sorted(dimensions, key=lambda i: (i == self.slice_dimension, self.codes[i] == "T"))

    @property
    def series_shape(self) -> tuple[int, ...]:
        slice_shape = (self.shape[self.codes.index("Y")], self.shape[self.codes.index("X")])
        sizes = [self.shape[index] for index in self.stream_dimensions]
        return (math.prod(sizes), *slice_shape) if sizes else slice_shape

    def get_axes(self, time_step: float | None = None) -> tuple[Axis, ...]:
        """Return the non-spatial axes of more than one element. `time_step` is in seconds."""
        return tuple(
            Axis(AXIS_NAMES.get(code, "volume"), size, time_step if code == "T" else None)
            for index in self.stream_dimensions
            for code, size in [(self.codes[index], self.shape[index])]
            if index != self.slice_dimension and size > 1
        )

    def iterate_keys(self) -> Iterator[tuple[Any, ...]]:
        """Yield each slice's index into the stored array, in streaming order."""
        dimensions = self.stream_dimensions
        for indices in itertools.product(*(range(self.shape[index]) for index in dimensions)):
            by_dimension = dict(zip(dimensions, indices, strict=True))
            yield tuple(by_dimension.get(index, slice(None)) for index in range(len(self.shape)))
