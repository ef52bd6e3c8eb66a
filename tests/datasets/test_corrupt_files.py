import time

import h5py
import numpy as np
import pytest

from wavecnn.datasets import from_arrays

IMAGES = np.random.default_rng(0).normal(0, 50, (2, 16, 16)).astype("f4")
IMAGE_DATASET = "stacks/0/inputs/0/image"


@pytest.fixture(scope="module")
def intact_content(tmp_path_factory):
    path = tmp_path_factory.mktemp("intact") / "pairs.h5"
    with from_arrays(IMAGES + 1, IMAGES, path, units="hu"):
        return path.read_bytes()


@pytest.fixture
def pair_path(tmp_path, intact_content):
    (tmp_path / "pairs.h5").write_bytes(intact_content)
    return tmp_path / "pairs.h5"


def replace_byte(path, marker, offset, value):
    content = bytearray(path.read_bytes())
    content[content.index(marker) + offset] = value
    path.write_bytes(content)


def test_pair_file_holds_no_timestamp(pair_path, tmp_path):
    time.sleep(1)  # the resolution of HDF5 timestamps
    with from_arrays(IMAGES + 1, IMAGES, tmp_path / "later.h5", units="hu"):
        assert (tmp_path / "later.h5").read_bytes() == pair_path.read_bytes()


def test_corrupt_global_heap_is_refused_without_hanging(pair_path, run_failing_command):
    replace_byte(pair_path, b"GCOL", 25, 2)  # the size of the first heap object
    assert f"cannot read {pair_path}" in run_failing_command("evaluate", pair_path)


def test_changed_metadata_fail_their_checksum(pair_path, run_failing_command):
    replace_byte(pair_path, b"EAIB", 15, 0xFF)  # a chunk address
    assert "checksum" in run_failing_command("evaluate", pair_path)


def test_changed_pixel_fails_its_checksum(pair_path, run_failing_command):
    replace_byte(pair_path, IMAGES[1].tobytes(), 0, IMAGES[1].tobytes()[0] ^ 1)
    assert "is corrupt: /stacks/0/truth cannot be read" in run_failing_command(
        "evaluate", pair_path
    )


@pytest.mark.parametrize(
    ("name", "slice_count"),
    [
        (IMAGE_DATASET, 10**9),
        (IMAGE_DATASET, 1),
        ("stacks/0/truth", 10**9),
        ("stacks/0/patient", 10**9),
        ("stacks/0/slice_index", 1),
    ],
)
def test_wrong_slice_count_is_refused(pair_path, run_failing_command, name, slice_count):
    with h5py.File(pair_path, "r+") as file:
        file[name].resize(slice_count, axis=0)
    assert f"is corrupt: /{name}" in run_failing_command("evaluate", pair_path)


def test_huge_slice_is_refused(pair_path, run_failing_command):
    with h5py.File(pair_path, "r+") as file:
        del file["stacks/0/truth"]
        file.create_dataset("stacks/0/truth", (2, 10**6, 10**6), "f4", chunks=(1, 64, 64))
    assert "pixels a slice" in run_failing_command("evaluate", pair_path)
