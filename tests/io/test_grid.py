"""The voxel grid: spacing, and the runs of slices that form regular volumes."""

import numpy as np
import pytest

from wavecnn import InputError
from wavecnn.core.grid import Axis, PatientGeometry
from wavecnn.core.series import Series


def create_grid(positions, **fields):
    image_positions = np.outer(positions, [0, 0, 1.0])
    placement = PatientGeometry(image_positions, np.array([0, 0.5, 0]), np.array([0.75, 0, 0]))
    pixels = np.zeros((len(positions), 2, 3))
    return Series.from_array(pixels, spacing=(0.5, 0.75), placement=placement, **fields).grid


@pytest.mark.parametrize(
    ("positions", "expected_lengths", "expected_spacing"),
    [
        ([0], [1], None),
        ([0, 2], [2], 2),
        ([0, 0.62, 1.25, 1.88, 2.5], [5], 0.625),
        ([6, 4, 2, 0], [4], 2),
        ([0, 1, 2, 5, 6, 7], [3, 3], None),
        ([0, 3, 4, 5], [1, 3], None),
        ([0, 1, 2, 4, 6, 7], [3, 1, 2], None),
        ([0, 1, 2, 4, 6, 8], [3, 3], None),
        ([0, 1, 2, 0, 1, 2], [3, 3], None),
        ([0, 0, 1, 1, 2, 2], [1] * 6, None),
        ([5, 5, 5], [1] * 3, None),
    ],
)
def test_runs_never_span_gaps_or_repeated_positions(positions, expected_lengths, expected_spacing):
    grid = create_grid(positions)
    runs = grid.split_volumes()
    assert [len(run) for run in runs] == expected_lengths
    assert [index for run in runs for index in run] == list(range(len(positions)))
    assert grid.spacing == (expected_spacing, 0.5, 0.75)


def test_runs_never_span_time_points():
    axes = (Axis("time", 2),)
    expected = [range(3), range(3, 6)]
    grid = Series.from_array(np.zeros((6, 2, 3)), slice_spacing=2, axes=axes).grid
    assert (grid.shape, grid.split_volumes()) == ((2, 3, 2, 3), expected)
    assert create_grid(range(6), axes=axes).split_volumes() == expected
    assert create_grid([0, 2, 4] * 2, axes=axes).slice_spacing == 2
    with pytest.raises(InputError, match="must divide the slice count 5"):
        create_grid(range(5), axes=axes)


def test_an_array_without_slice_spacing_is_not_a_volume():
    grid = Series.from_array(np.zeros((3, 2, 3)), spacing=(1, 1)).grid
    assert [len(run) for run in grid.split_volumes()] == [1, 1, 1]
