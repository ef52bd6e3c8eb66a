"""Sliding windows over slices."""

import itertools

import numpy as np
import pytest

from wavecnn.runtime.windows import get_window_indices, iterate_windows


@pytest.mark.parametrize("radius", [0, 1, 2, 3])
def test_windows_are_mirrored_within_each_run(radius):
    runs = list(itertools.starmap(range, itertools.pairwise([0, 9, 10, 12, 15, 16, 20])))
    expected = [
        np.pad(run, radius, "reflect")[offset : offset + 2 * radius + 1].tolist()
        for run in runs
        for offset in range(len(run))
    ]
    assert list(map(list, iterate_windows(range(20), runs, radius))) == expected
    assert [get_window_indices(index, run, radius) for run in runs for index in run] == expected


def test_iterator_reads_only_the_next_window():
    source = iter(range(100))
    assert next(iterate_windows(source, [range(100)], 2)) == (2, 1, 0, 1, 2)
    assert next(source) == 3
