"""The voxel grid of a series: shape, spacing, orientation and non-spatial axes."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from wavecnn.core.errors import require

# Slice positions count as evenly spaced within this fraction of the slice spacing.
POSITION_TOLERANCE = 0.02
# Slices closer than this many mm are at the same position.
MIN_SLICE_SPACING = 1e-7


class PatientGeometry(NamedTuple):
    """The position of a series, in mm along DICOM's patient axes (left, posterior, superior)."""

    image_positions: np.ndarray
    """`(slices, 3)`: each slice's first pixel."""
    row_step: np.ndarray
    """The step from a row to the next."""
    column_step: np.ndarray
    """The step from a column to the next."""

    @property
    def normal(self) -> np.ndarray:
        """The unit vector perpendicular to the slices."""
        normal = np.cross(self.column_step, self.row_step)
        return normal / np.linalg.norm(normal)


class Axis(NamedTuple):
    """A non-spatial axis, along which whole volumes repeat."""

    name: str
    """`"time"`, `"channel"`, `"echo"`, or `"volume"` where the file does not say what varies."""
    size: int
    step: float | None = None
    """The interval between volumes, where it is stated. Seconds for `"time"`."""


@dataclass(frozen=True, eq=False)
class VoxelGrid:
    """The geometry of a series. Its slices are in C order over `shape`: volume after volume."""

    slice_count: int
    """The total over all volumes."""
    slice_shape: tuple[int, ...]
    pixel_spacing: tuple[float, float] | None = None
    """The distances between rows and between columns, in mm."""
    nominal_slice_spacing: float | None = None
    """In mm, as the file states it. The positions in `placement` take precedence."""
    placement: PatientGeometry | None = None
    axes: tuple[Axis, ...] = ()
    """The non-spatial axes, slowest first."""

    def __post_init__(self) -> None:
        require(
            self.volume_count > 0 and self.slice_count % self.volume_count == 0,
            f"the sizes of `axes` must divide the slice count {self.slice_count}. "
            f"Received: axes={self.axes}",
        )

    @property
    def volume_count(self) -> int:
        return math.prod(axis.size for axis in self.axes)

    @property
    def slices_per_volume(self) -> int:
        return self.slice_count // self.volume_count

    @property
    def shape(self) -> tuple[int, ...]:
        """`(*axes, slices per volume, H, W)`."""
        return (*(axis.size for axis in self.axes), self.slices_per_volume, *self.slice_shape)

    @property
    def slice_step(self) -> np.ndarray | None:
        """The vector in mm from a slice to the next, if all volumes share evenly spaced positions.

        For volumes of one slice it is the normal, times the nominal slice spacing or else 1 mm.
        """
        if self.placement is None:
            return None
        count = self.slices_per_volume
        positions = self.placement.image_positions.reshape(-1, count, 3)
        if count == 1:
            step = self.placement.normal * (self.nominal_slice_spacing or 1)
        else:
            step = (positions[0, -1] - positions[0, 0]) / (count - 1)
        deviation = np.abs(positions[0, 0] + np.arange(count)[:, None] * step - positions).max()
        is_stack = abs(step @ self.placement.normal) > MIN_SLICE_SPACING
        return step if is_stack and deviation < POSITION_TOLERANCE * np.linalg.norm(step) else None

    @property
    def slice_spacing(self) -> float | None:
        """The distance between slices along their normal in mm, or None if unknown or uneven."""
        if self.placement is None or self.slices_per_volume == 1:
            return self.nominal_slice_spacing
        step = self.slice_step
        return None if step is None else abs(float(step @ self.placement.normal))

    @property
    def spacing(self) -> tuple[float | None, float | None, float | None]:
        """The slice, row and column spacings in mm. An unknown spacing is None."""
        row_spacing, column_spacing = self.pixel_spacing or (None, None)
        return self.slice_spacing, row_spacing, column_spacing

    def split_volumes(self) -> list[range]:
        """Partition the slice indices into runs that each form one regularly spaced volume.

        A run never spans a gap, a change of spacing or a non-spatial axis. Without positions or a
        slice spacing, every slice is a run of its own.

        Returns:
            Consecutive ranges that cover all slices in streaming order, so that a sliding window
            over the stream sees each slice's neighbors.
        """
        count = self.slices_per_volume
        is_linked = np.zeros((self.volume_count, count), bool)
        if self.placement is not None:
            for index, positions in enumerate(self.placement.image_positions.reshape(-1, count, 3)):
                is_linked[index, 1:] = _find_regular_steps(positions, self.placement.normal)
        elif self.nominal_slice_spacing:
            is_linked[:, 1:] = True
        starts = [*np.flatnonzero(~is_linked).tolist(), self.slice_count]
        return list(itertools.starmap(range, itertools.pairwise(starts)))


def _find_regular_steps(positions: np.ndarray, normal: np.ndarray) -> np.ndarray:
    """Return, for each pair of consecutive `positions`, whether both belong to one regular run."""
    steps = np.diff(positions, axis=0)
    distances = np.abs(steps @ normal)
    is_regular = np.zeros(len(steps), bool)
    # Slices that share a position belong to different time points, in an unknown order.
    is_claimed = np.zeros(len(positions), bool)
    is_repeated = distances <= MIN_SLICE_SPACING
    is_claimed[:-1] |= is_repeated
    is_claimed[1:] |= is_repeated
    if is_repeated.all():
        return is_regular
    starts = [0]
    for index, step in enumerate(steps):
        if np.abs(step - steps[starts[-1]]).max() > 2 * POSITION_TOLERANCE * distances[starts[-1]]:
            starts.append(index)
    finest = distances[~is_repeated].min() * (1 + 2 * POSITION_TOLERANCE)
    # A slice between two runs joins the finer one. A single coarser step is a gap.
    runs = itertools.pairwise([*starts, len(steps)])
    for first, last in sorted(runs, key=lambda run: distances[run[0]]):
        min_step_count = 1 if distances[first] <= finest else 2
        start, stop = first + int(is_claimed[first]), last - int(is_claimed[last])
        if stop - start >= min_step_count and not is_repeated[first]:
            is_regular[start:stop] = is_claimed[start : stop + 1] = True
    return is_regular
