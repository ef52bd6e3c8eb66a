"""Damaged and incomplete files other than DICOM are refused, never read as zeros."""

from pathlib import Path

import h5py
import nibabel
import numpy as np
import pytest
import tifffile
from PIL import Image

import wavecnn
from wavecnn import InputError, io
from wavecnn.io.output.records import hash_input_files

VOLUME = np.random.default_rng(0).integers(0, 256, (5, 32, 48)).astype(np.uint8)


def write_fletcher32(name):
    with h5py.File(name, "w") as file:
        file.create_dataset("x", data=VOLUME, fletcher32=True)


WRITERS = {
    "a.nii": lambda name: nibabel.Nifti1Image(VOLUME.T, np.eye(4)).to_filename(name),
    "a.nii.gz": lambda name: nibabel.Nifti1Image(VOLUME.T, np.eye(4)).to_filename(name),
    "a.png": lambda name: Image.fromarray(VOLUME[0]).save(name),
    "a.jpg": lambda name: Image.fromarray(VOLUME[0]).save(name),
    "a.npy": lambda name: np.save(name, VOLUME),
    "a.h5": write_fletcher32,
    "deflate.tif": lambda name: tifffile.imwrite(name, VOLUME, compression="zlib", metadata=None),
    "imagej.tif": lambda name: tifffile.imwrite(name, VOLUME, imagej=True),
    "a.ome.tif": lambda name: tifffile.imwrite(name, VOLUME, metadata={"axes": "ZYX"}),
}


@pytest.mark.parametrize("name", WRITERS)
def test_a_truncated_file_gets_one_error_and_no_log_record(name, caplog):
    WRITERS[name](name)
    content = Path(name).read_bytes()
    for size in np.linspace(0, len(content) - 40, 12).astype(int):
        Path(name).write_bytes(content[:size])
        with pytest.raises(InputError, match=name):
            np.asarray(io.read(name))
    assert not caplog.records


@pytest.mark.parametrize("name", ["a.nii.gz", "a.png", "a.h5", "deflate.tif"])
def test_a_failed_checksum_is_refused(name):
    WRITERS[name](name)
    content = bytearray(Path(name).read_bytes())
    content[len(content) - 500] ^= 0x10
    Path(name).write_bytes(content)
    with pytest.raises(InputError, match=name):
        np.asarray(io.read(name))


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_rows": 1}])
def test_a_jpeg_scan_that_ends_early_is_refused(options):
    Image.fromarray(VOLUME[0]).save("a.jpg", **options)
    np.testing.assert_array_equal(io.read("a.jpg"), Image.open("a.jpg"))
    content = Path("a.jpg").read_bytes()
    Path("a.jpg").write_bytes(content[:-60] + content[-2:])
    with pytest.raises(InputError, match="ends before the last pixel"):
        np.asarray(io.read("a.jpg"))


def test_a_missing_tiff_strip_is_refused():
    tifffile.imwrite("a.tif", VOLUME[0], rowsperstrip=16, compression="zlib")
    with tifffile.TiffFile("a.tif", mode="r+") as tiff:
        tag = tiff.pages.first.tags["StripByteCounts"]
        tag.overwrite((tag.value[0], 0))
    with pytest.raises(InputError, match="1 of its 2 strips"):
        io.read("a.tif")


def write_virtual_dataset(region):
    layout = h5py.VirtualLayout(VOLUME.shape, VOLUME.dtype)
    layout[:] = h5py.VirtualSource("source.h5", "x", VOLUME.shape)[region]
    with h5py.File("data/a.h5", "w") as file:
        file.create_virtual_dataset("x", layout)


def write_external_link(target):
    with h5py.File("data/a.h5", "w") as file:
        file["link"] = h5py.ExternalLink("source.h5", target)


@pytest.mark.parametrize(
    ("write_parent", "argument"),
    [
        (write_virtual_dataset, ...),
        (write_virtual_dataset, slice(5)),
        (write_external_link, "x"),
        (write_external_link, "/"),
    ],
)
def test_hdf5_sources_are_followed_and_must_exist(write_parent, argument):
    Path("data").mkdir()
    write_fletcher32("data/source.h5")
    write_parent(argument)
    np.testing.assert_array_equal(io.read("data/a.h5"), VOLUME)
    Path("data/source.h5").unlink()
    with pytest.raises(InputError, match=r"source\.h5, which is missing"):
        io.read("data/a.h5")


@pytest.mark.parametrize("region", [..., slice(5)])
def test_a_short_virtual_source_is_refused(region):
    Path("data").mkdir()
    with h5py.File("data/source.h5", "w") as file:
        file["x"] = VOLUME[:3]
    write_virtual_dataset(region)
    with pytest.raises(InputError, match=r"smaller than the mapped region|insufficient elements"):
        np.asarray(io.read("data/a.h5"))


def test_hdf5_external_storage_must_be_complete():
    Path("raw").write_bytes(VOLUME.tobytes())
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("x", VOLUME.shape, "u1", external="raw")
    np.testing.assert_array_equal(io.read("a.h5"), VOLUME)
    Path("raw").write_bytes(VOLUME[:4].tobytes())
    with pytest.raises(InputError, match="truncated external storage"):
        io.read("a.h5")


def write_nested_virtual_dataset():
    write_virtual_dataset(...)
    layout = h5py.VirtualLayout(VOLUME.shape, VOLUME.dtype)
    layout[:] = h5py.VirtualSource("a.h5", "x", VOLUME.shape)
    with h5py.File("data/outer.h5", "w") as file:
        file.create_virtual_dataset("x", layout)


def write_numbered_virtual_dataset():
    unlimited, properties = h5py.h5s.UNLIMITED, h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    space = h5py.h5s.create_simple(VOLUME.shape, (unlimited, *VOLUME.shape[1:]))
    space.select_hyperslab((0, 0, 0), (unlimited, 1, 1), (len(VOLUME), 1, 1), VOLUME.shape)
    properties.set_virtual(space, b"block%b.h5", b"x", h5py.h5s.create_simple(VOLUME.shape))
    write_fletcher32("data/block0.h5")
    Path("data/block1.h5").symlink_to("source.h5")
    with h5py.File("data/a.h5", "w") as file:
        h5py.h5d.create(file.id, b"x", h5py.h5t.NATIVE_UINT8, space, dcpl=properties)


@pytest.mark.parametrize(
    ("write_parent", "name"),
    [
        (lambda: write_virtual_dataset(...), "a.h5"),
        (lambda: write_external_link("x"), "a.h5"),
        (lambda: write_external_link("/"), "a.h5"),
        (write_nested_virtual_dataset, "outer.h5"),
        (write_numbered_virtual_dataset, "a.h5"),
    ],
)
def test_input_digest_covers_hdf5_sources(write_parent, name):
    Path("data").mkdir()
    write_fletcher32("data/source.h5")
    write_parent()
    digest = hash_input_files(io.read(f"data/{name}"))
    assert hash_input_files(io.read(f"data/{name}")) == digest
    with h5py.File("data/source.h5", "r+") as file:
        file["x"][0] = 0
    assert hash_input_files(io.read(f"data/{name}")) != digest
    with pytest.raises(InputError, match="would replace the input"):
        io.write(io.read(f"data/{name}"), "data/source.h5", overwrite=True)


def test_rerun_detects_a_change_in_hdf5_external_storage(tmp_path):
    Path("data").mkdir()
    Path("raw").write_bytes(VOLUME.tobytes())
    with h5py.File("data/a.h5", "w") as file:
        file.create_dataset("x", VOLUME.shape, "u1", external=str(tmp_path / "raw"))
    assert not wavecnn.restore_files("data", "out", "median").failures
    assert not wavecnn.restore_files("data", "out", "median").failures
    Path("raw").write_bytes(VOLUME[::-1].tobytes())
    (error,) = wavecnn.restore_files("data", "out", "median").failures
    assert "has changed" in str(error)


def test_an_unwritten_hdf5_dataset_is_refused():
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("x", (1000, 9000, 9000), "f4", chunks=True)
    with pytest.raises(InputError, match="never written"):
        io.read("a.h5")


@pytest.mark.parametrize(
    "description",
    [
        "ImageJ=1.53\nimages=2000000000\nslices=2000000000\n",
        '{"shape": [2000000000, 32, 48]}',
        '<?xml version="1.0"?><OME><Image><Pixels DimensionOrder="XYZCT" SizeX="48" '
        'SizeZ="2000000000" '
        'SizeC="1" SizeT="1"/></Image></OME>',
    ],
)
def test_a_tiff_description_that_claims_too_many_pages_is_refused(description):
    tifffile.imwrite("a.tif", VOLUME[0], description=description, metadata=None)
    with pytest.raises(InputError, match=r"describes 2,?000"):
        io.read("a.tif")
