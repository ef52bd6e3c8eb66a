"""Sliding windows over the slices of a volume.

A window holds a slice and `radius` neighbors on each side. It never leaves its run, the range of
slice indices that form one regularly spaced volume. At the ends of a run it is mirrored without
repeating the edge slice, so a run of one slice gives copies of that slice.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, TypeVar, get_args

import numpy as np

from wavecnn.core.errors import require
from wavecnn.core.grid import VoxelGrid

T = TypeVar("T")
Context = Literal["auto", "volume", "none"]
"""Which slices may be used as each other's neighbors. See `split_context_runs`."""


def check_context(context: str) -> None:
    """Raise `InputError` unless `context` is a `Context`."""
    require(
        context in get_args(Context),
        f"`context` must be one of {', '.join(get_args(Context))}. Received: context={context!r}",
    )


def split_context_runs(grid: VoxelGrid, context: Context = "auto") -> list[range]:
    """Partition a series' slice indices into the runs within which slices are neighbors.

    Args:
        grid: The series' voxel grid.
        context: `"auto"` uses the regularly spaced volumes that the file describes. `"volume"`
            declares all slices one volume, or one for each time point, echo or channel. `"none"`
            makes every slice a run of its own.

    Returns:
        Consecutive ranges that cover all slices.

    Raises:
        InputError: `context` is none of these.
    """
    check_context(context)
    if context == "auto":
        return grid.split_volumes()
    length = grid.slices_per_volume if context == "volume" else 1
    return [range(start, start + length) for start in range(0, grid.slice_count, length)]


def get_window_indices(index: int, run: range, radius: int) -> list[int]:
    """Return the `2 * radius + 1` slice indices of the window centered on `index` within `run`.

    Examples:
        >>> get_window_indices(10, range(10, 20), 2)
        [12, 11, 10, 11, 12]
    """
    period = max(1, 2 * (len(run) - 1))
    phases = ((index - run.start + offset) % period for offset in range(-radius, radius + 1))
    return [run.start + min(phase, period - phase) for phase in phases]


def iterate_windows(
    slices: Iterable[T], runs: Iterable[range], radius: int
) -> Iterator[tuple[T, ...]]:
    """Yield the window of every slice, reading `slices` once and holding one window in memory.

    Args:
        slices: Items of any type, in index order.
        runs: Consecutive ranges from 0 that cover `slices`, as from `split_context_runs`.
        radius: The number of neighbors on each side.

    Yields:
        Tuples of `2 * radius + 1` items, whose item `radius` is the slice itself.

    Examples:
        >>> ["".join(window) for window in iterate_windows("abcd", [range(3), range(3, 4)], 1)]
        ['bab', 'abc', 'bcb', 'ddd']
    """
    run_of_each_slice = (run for run in runs for _ in run)
    buffer: dict[int, T] = {}
    for read_index, (item, run) in enumerate(zip(slices, run_of_each_slice, strict=True)):
        buffer[read_index] = item
        buffer.pop(read_index - 2 * radius - 1, None)
        stop = run.stop if read_index == run[-1] else read_index - radius + 1
        for center in range(max(run.start, read_index - radius), stop):
            yield tuple(buffer[index] for index in get_window_indices(center, run, radius))


def stack_windows(windows: Iterable[Sequence[np.ndarray]]) -> np.ndarray:
    """Stack B windows of C `(H, W)` images into one `(B, H, W, C)` float32 array."""
    return np.stack([np.stack(window, -1, dtype=np.float32) for window in windows])
