"""Array output, overwriting, and the protection of inputs."""

import numpy as np
import pytest

from wavecnn import InputError, io
from wavecnn.io.output.atomic import check_output, write_atomically

STACK = np.arange(3 * 4 * 5).reshape(3, 4, 5)


@pytest.mark.parametrize("array", [STACK, STACK[0], np.asfortranarray(STACK).astype(">f8")])
def test_arrays_keep_their_shape_and_values(tmp_path, array):
    np.save(tmp_path / "in.npy", array)
    io.write(io.read(tmp_path / "in.npy"), tmp_path / "out.npy")
    np.testing.assert_array_equal(np.load(tmp_path / "out.npy"), array, strict=True)


def test_a_pickle_is_never_loaded(tmp_path):
    np.save(tmp_path / "in.npy", np.array([{}], object))
    with pytest.raises(InputError, match="Python objects"):
        io.read(tmp_path / "in.npy")


def test_failed_write_preserves_the_previous_output(tmp_path):
    np.save(tmp_path / "out.npy", STACK)
    invalid_series = io.Series.from_array(np.where(STACK > 50, np.nan, 0))
    with pytest.raises(InputError, match="slice 2"):
        io.write(invalid_series, tmp_path / "out.npy", overwrite=True)
    np.testing.assert_array_equal(np.load(tmp_path / "out.npy"), STACK)
    assert [file.name for file in tmp_path.iterdir()] == ["out.npy"]


def test_overwrite_replaces_only_matching_files(tmp_path):
    for name in ("1.part", "2.part"):
        with write_atomically(tmp_path / "out", True, ("*.part",)) as temporary_path:
            (temporary_path / name).touch()
    assert [file.name for file in (tmp_path / "out").iterdir()] == ["2.part"]
    (tmp_path / "out" / "thesis.tex").touch()
    with pytest.raises(InputError, match=r"2\.part exists"):
        check_output(tmp_path / "out", False, file_patterns=("*.part",))
    with write_atomically(tmp_path / "out", True, ("*.part",)) as temporary_path:
        (temporary_path / "3.part").touch()
    assert sorted(file.name for file in (tmp_path / "out").iterdir()) == ["3.part", "thesis.tex"]


@pytest.mark.parametrize("output", ["in", "in/out", "link", "."])
def test_output_that_overlaps_an_input_is_refused(tmp_path, output):
    (tmp_path / "in").mkdir()
    (tmp_path / "link").symlink_to(tmp_path / "in")
    with pytest.raises(InputError, match="the input"):
        check_output(tmp_path / output, True, [tmp_path / "in"], file_patterns=("*",))
