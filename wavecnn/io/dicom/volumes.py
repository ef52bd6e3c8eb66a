"""The order of a series' frames, and the voxel grid that they form."""

import itertools
from collections import Counter
from typing import NamedTuple

import numpy as np

from wavecnn.core.grid import Axis, PatientGeometry
from wavecnn.io.common import get_natural_sort_key
from wavecnn.io.dicom.acquisition import Acquisition
from wavecnn.io.dicom.frames import Frame

# Direction cosines that differ by less than this are equal.
ORIENTATION_TOLERANCE = 1e-3
# Slices nearer to each other than this fraction of a pixel share a position.
POSITION_TOLERANCE = 0.02
# Time points are evenly spaced within this fraction of their interval.
TIME_TOLERANCE = 0.05


class Layout(NamedTuple):
    frames: list[Frame]
    """Volume after volume, each in order along the slice normal."""
    axes: tuple[Axis, ...]
    placement: PatientGeometry | None
    slice_spacing: float | None
    geometry_error: str
    """Why the stated geometry fits no voxel grid, or an empty string."""


def get_common_orientation(frames: list[Frame]) -> np.ndarray | None:
    """Return the direction cosines that all `frames` share, if they do."""
    if not all(frame.geometry.is_positioned for frame in frames):
        return None
    orientations = np.array([frame.geometry.orientation for frame in frames])
    return orientations[0] if np.ptp(orientations, axis=0).max() < ORIENTATION_TOLERANCE else None


def arrange_frames(frames: list[Frame], is_time_series: bool) -> Layout:
    """Sort the frames of one series, and find its axes.

    Args:
        frames: In any order.
        is_time_series: The frames show one plane repeatedly, although they state no position.
    """
    frames = sorted(
        frames,
        key=lambda f: (f.acquisition.instance_number, get_natural_sort_key(f.path), f.frame_index),
    )
    geometry, orientation = frames[0].geometry, get_common_orientation(frames)
    error = _find_geometry_error(frames, orientation is not None)
    if orientation is not None:
        stacks = _group_by_position(frames)
    else:
        stacks = [frames] if is_time_series else [[frame] for frame in frames]
    for stack in stacks:
        stack.sort(key=lambda frame: frame.acquisition)
    axes: tuple[Axis, ...] = ()
    if len({len(stack) for stack in stacks}) == 1:
        frames = list(itertools.chain.from_iterable(zip(*stacks, strict=True)))
        axes = _find_axes(stacks)
    else:
        frames = list(itertools.chain.from_iterable(stacks))
    placement = None
    if orientation is not None and geometry.pixel_spacing:
        placement = PatientGeometry(
            np.array([frame.geometry.position for frame in frames]),
            orientation[3:] * geometry.pixel_spacing[0],
            orientation[:3] * geometry.pixel_spacing[1],
        )
    slice_spacing = geometry.slice_spacing or (geometry.thickness if len(stacks) == 1 else 0)
    return Layout(frames, axes, placement, None if error else slice_spacing or None, error)


def _find_geometry_error(frames: list[Frame], has_common_orientation: bool) -> str:
    geometries = [frame.geometry for frame in frames]
    if error := next((geometry.error for geometry in geometries if geometry.error), ""):
        return error
    if not has_common_orientation and any(geometry.is_positioned for geometry in geometries):
        return "its images differ in orientation"
    spacings = np.array([geometry.pixel_spacing or (0, 0) for geometry in geometries])
    return "" if np.allclose(spacings, spacings[0], 1e-3) else "its frames differ in pixel spacing"


def _group_by_position(frames: list[Frame]) -> list[list[Frame]]:
    """Return the frames at each position, in order along the slice normal."""
    geometry = frames[0].geometry
    tolerance = POSITION_TOLERANCE * min(geometry.pixel_spacing, default=0.01)
    distances = np.array([frame.geometry.position for frame in frames]) @ geometry.normal
    order = np.argsort(distances, kind="stable")
    starts = np.flatnonzero(np.diff(distances[order]) > tolerance) + 1
    return [[frames[index] for index in sorted(group)] for group in np.split(order, starts)]


def _find_axes(stacks: list[list[Frame]]) -> tuple[Axis, ...]:
    """Return the non-spatial axes of `stacks`, the equally many sorted frames at each position."""
    acquisitions = [frame.acquisition for frame in stacks[0]]
    counts = Counter((a.channel, a.echo) for a in acquisitions)
    channel_count, echo_count = (len(set(values)) for values in zip(*counts, strict=True))
    if len(set(counts.values())) > 1 or len(counts) != channel_count * echo_count:
        return (Axis("volume", len(acquisitions)),)
    axes = (
        Axis("channel", channel_count),
        Axis("echo", echo_count),
        _find_repetition_axis(acquisitions[: len(acquisitions) // len(counts)]),
    )
    return tuple(axis for axis in axes if axis.size > 1)


def _find_repetition_axis(acquisitions: list[Acquisition]) -> Axis:
    count, first, last = len(acquisitions), acquisitions[0], acquisitions[-1]
    if any(acquisition.is_diffusion for acquisition in acquisitions):
        return Axis("volume", count)
    for times in ([a.frame_time for a in acquisitions], [a.timestamp for a in acquisitions]):
        intervals = np.diff(times)
        if count > 1 and intervals.min() > 0:
            is_uniform = np.ptp(intervals) <= 2 * TIME_TOLERANCE * intervals.mean()
            return Axis("time", count, round(float(intervals.mean()), 6) if is_uniform else None)
    if first.temporal_index != last.temporal_index:
        return Axis("time", count, first.repetition_time or None)
    return Axis("volume", count)
