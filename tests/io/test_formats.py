"""Files other than DICOM, created and verified by file format's own library."""

import struct
import zlib
from importlib import resources
from pathlib import Path

import h5py
import imagecodecs
import nibabel
import numpy as np
import pydicom
import pytest
import tifffile
from PIL import Image

from wavecnn import InputError, io
from wavecnn.io import formats

NIBABEL = resources.files("nibabel") / "tests" / "data"
RNG = np.random.default_rng(0)
STACK_16_BIT = RNG.integers(0, 2**16, (4, 9, 14)).astype(np.uint16)
IMAGE_8_BIT = (STACK_16_BIT[0] >> 8).astype(np.uint8)


@pytest.mark.parametrize("axis", [None, 0, 1])
@pytest.mark.parametrize(
    "name", ["functional.nii", "anatomical.nii", "example4d.nii.gz", "example_nifti2.nii.gz"]
)
def test_nifti_keeps_its_values_header_and_extensions(name, axis):
    original, series = nibabel.load(NIBABEL / name), io.read(NIBABEL / name, slice_axis=axis)
    volume = original.get_fdata().reshape(*original.shape[:3], -1)[..., -1]
    last = np.take(volume, -1, 2 if axis is None else axis).T
    np.testing.assert_allclose(series.pixels[-1], last, rtol=1e-6)
    io.write(series, name)
    written = nibabel.load(name)
    np.testing.assert_array_equal(
        written.dataobj.get_unscaled(), original.dataobj.get_unscaled(), strict=True
    )
    assert (written.dataobj.slope, written.dataobj.inter) == (
        original.dataobj.slope,
        original.dataobj.inter,
    )
    assert written.header.binaryblock == original.header.binaryblock
    assert written.header.extensions == original.header.extensions


def test_nifti_slice_axis_is_inferred_from_the_affine():
    affine = np.array([[0, 0.7, 0, 0], [0, 0, 0.7, 0], [3, 0, 0, 0], [0, 0, 0, 1]])
    nibabel.save(nibabel.Nifti1Image(STACK_16_BIT, affine), "in.nii")
    np.testing.assert_array_equal(io.read("in.nii"), STACK_16_BIT.transpose(0, 2, 1))


def test_nan_error_names_the_slice_index():
    with pytest.raises(InputError, match="NaN or infinity in slice 0"):
        np.asarray(io.read(NIBABEL / "resampled_anat_moved.nii"))


def test_dicom_to_nifti_and_back_keeps_every_position(tmp_path, write_ct):
    hu, axes = STACK_16_BIT // 32 - 1000.0, [0.8, 0.6, 0, -0.6, 0.8, 0]
    write_ct(tmp_path / "in", hu, spacing=(0.5, 0.75), ImageOrientationPatient=axes)
    io.write(io.read("in"), "out.nii.gz")
    image = nibabel.load("out.nii.gz")
    assert image.get_fdata()[5, 2, 3] == hu[3, 2, 5]
    position = 5 * 0.75 * np.array(axes[:3]) + 2 * 0.5 * np.array(axes[3:]) + [0, 0, 3.5]
    for affine in (image.get_sform(), image.get_qform()):
        np.testing.assert_allclose((affine @ [5, 2, 3, 1])[:3], position * [-1, -1, 1], atol=1e-5)
    io.write(io.read("out.nii.gz", units="hu"), "result")
    result = pydicom.dcmread("result/wavecnn-00004.dcm")
    np.testing.assert_array_equal(result.pixel_array, hu[3])
    geometry = [*result.ImageOrientationPatient, *result.ImagePositionPatient, *result.PixelSpacing]
    np.testing.assert_allclose(geometry, [*axes, 0, 0, 3.5, 0.5, 0.75], atol=1e-5)

    (tmp_path / "in" / "IM2").unlink()
    with pytest.raises(InputError, match="gaps"):
        io.write(io.read("in"), "irregular.nii")


@pytest.mark.parametrize(
    "options",
    [
        {"photometric": "minisblack", "compression": "lzw"},
        {"photometric": "minisblack", "byteorder": ">", "tile": (16, 16)},
        {"photometric": "rgb", "planarconfig": "separate"},
        {"imagej": True, "metadata": {"spacing": 2.5, "unit": "mm", "axes": "ZYX"}},
        {"ome": True, "metadata": {"PhysicalSizeZ": 2.5, "axes": "ZYX"}},
    ],
    ids=str,
)
@pytest.mark.parametrize("slice_count", [3, 4])
def test_tiff_stack_of_three_or_four_slices_is_not_color(options, slice_count):
    tifffile.imwrite("in.tif", STACK_16_BIT[:slice_count], resolution=(4, 5), **options)
    np.testing.assert_array_equal(io.read("in.tif"), STACK_16_BIT[:slice_count])
    io.write(io.read("in.tif"), "out.tif")
    with tifffile.TiffFile("out.tif") as out:
        np.testing.assert_array_equal(out.asarray(), STACK_16_BIT[:slice_count], strict=True)
        assert (len(out.pages), out.pages[0].resolution) == (slice_count, (4, 5))
        assert "metadata" not in options or "2.5" in out.pages[0].description


@pytest.mark.parametrize("metadata", [{}, None])
def test_truncated_tiff_stack_is_refused(tmp_path, metadata):
    tifffile.imwrite("in.tif", STACK_16_BIT, photometric="minisblack", metadata=metadata)
    (tmp_path / "truncated.tif").write_bytes((tmp_path / "in.tif").read_bytes()[:1300])
    with pytest.raises(InputError, match=r"truncated\.tif"):
        np.asarray(io.read("truncated.tif"))


@pytest.mark.parametrize("channel_count", [1, 3])
def test_a_16_bit_png_keeps_its_depth(tmp_path, channel_count):
    (tmp_path / "in.png").write_bytes(
        imagecodecs.png_encode(np.dstack([STACK_16_BIT[0]] * channel_count))
    )
    io.write(io.read("in.png"), "out.png")
    np.testing.assert_array_equal(np.asarray(Image.open("out.png")), STACK_16_BIT[0], strict=True)


@pytest.mark.parametrize("name", ["in.png", "in.tif"])
@pytest.mark.parametrize("mode", ["L", "LA", "RGB", "RGBA", "P"])
def test_gray_image_has_one_channel_in_every_mode(name, mode):
    image = Image.fromarray(255 - IMAGE_8_BIT if mode == "P" else IMAGE_8_BIT)
    if mode == "P":
        image.putpalette(np.repeat(np.arange(255, -1, -1), 3).tolist())
    image.convert(mode).save(name)
    np.testing.assert_array_equal(io.read(name), IMAGE_8_BIT)
    io.write(io.read(name), f"out{name}")
    np.testing.assert_array_equal(np.asarray(Image.open(f"out{name}")), IMAGE_8_BIT, strict=True)


@pytest.mark.parametrize("name", ["in.png", "in.tif", "in.jpg"])
def test_color_image_is_refused_as_grayscale(name):
    Image.fromarray(np.dstack([IMAGE_8_BIT, IMAGE_8_BIT, 255 - IMAGE_8_BIT])).save(name)
    with pytest.raises(InputError, match=f"{name} is a color image"):
        np.asarray(io.read(name))


def test_jpeg_round_trip_preserves_resolution_and_values():
    Image.fromarray(IMAGE_8_BIT).convert("RGB").save("in.JPG", dpi=(100, 200))
    io.write(io.read("in.JPG"), "out.jpg")
    assert Image.open("out.jpg").info["dpi"] == (100, 200)
    np.testing.assert_allclose(io.read("out.jpg"), io.read("in.JPG"), atol=3)


def test_numbered_images_are_a_stack_in_natural_order(tmp_path):
    (tmp_path / "in").mkdir()
    names = ["s1.png", "s2.PNG", "s10.png", "s11.png"]
    for name, plane in zip(names, STACK_16_BIT, strict=True):
        Image.fromarray(plane).save(f"in/{name}")
    np.testing.assert_array_equal(io.read("in"), STACK_16_BIT)
    io.write(io.read("in"), "out")
    assert {file.name for file in (tmp_path / "out").iterdir()} == set(names)
    np.testing.assert_array_equal(
        np.asarray(Image.open("out/s10.png")), STACK_16_BIT[2], strict=True
    )


def test_hdf5_with_several_arrays_requires_dataset():
    with h5py.File("in.h5", "w") as file:
        file.create_dataset("scan/a", data=STACK_16_BIT, chunks=(3, 4, 4)).attrs["note"] = "kept"
        file["k"], file["angles"] = STACK_16_BIT * 1j, np.arange(4)
    with pytest.raises(InputError, match="`dataset`: k, scan/a"):
        io.read("in.h5")
    with pytest.raises(InputError, match="complex"):
        io.read("in.h5", dataset="k")
    io.write(io.read("in.h5", dataset="/scan/a"), "out.h5")
    with h5py.File("out.h5") as file:
        np.testing.assert_array_equal(file["scan/a"][()], STACK_16_BIT, strict=True)
        assert file["scan/a"].attrs["note"] == "kept"


@pytest.mark.parametrize("name", ["out.h5", "out.tif"])
def test_a_conversion_keeps_hu_and_spacing(name):
    io.write(io.Series.from_array(STACK_16_BIT - 2000.5, units="hu", spacing=(0.5, 0.75)), name)
    result = io.read(name)
    assert (result.units, result.spacing) == ("hu", (0.5, 0.75))
    np.testing.assert_array_equal(result, STACK_16_BIT - 2000.5)


def test_slope_and_intercept_are_applied_on_read_and_inverted_on_write():
    Image.fromarray(STACK_16_BIT[0]).save("in.png")
    series = io.read("in.png", slope=0.5, intercept=-1024)
    assert series.units == "hu"
    np.testing.assert_array_equal(series, STACK_16_BIT[0] / 2 - 1024)
    io.write(series, "out.png")
    np.testing.assert_array_equal(io.read("out.png"), STACK_16_BIT[0])


def test_conversion_that_loses_range_requires_window():
    hu = np.array([[-500.0, -100, 0, 100, 900]])
    for array, name in ((hu, "out.png"), (STACK_16_BIT[0], "out.jpg")):
        with pytest.raises(InputError, match="`window`"):
            io.write(array, name)
    io.write(np.stack([hu, hu]), "out", format="png", window=(-100, 100))
    assert np.asarray(Image.open("out/wavecnn-00002.png")).tolist() == [[0, 0, 32768, 65535, 65535]]


def test_oversized_header_is_refused_before_allocation(tmp_path, write_ct):
    write_ct(tmp_path / "wide", STACK_16_BIT[:1] / 64, Rows=60000, Columns=60000)
    write_ct(tmp_path / "long", STACK_16_BIT[:1] / 64, NumberOfFrames=2**31 - 1)
    with h5py.File("big.h5", "w") as file:
        file.create_dataset("x", (10**6, 512, 512), "f4", chunks=True)
    header = nibabel.Nifti1Header()
    header.set_data_shape((30000, 30000, 30000))
    (tmp_path / "big.nii").write_bytes(header.binaryblock + bytes(99))
    tifffile.imwrite("big.tif", IMAGE_8_BIT)
    with tifffile.TiffFile("big.tif", mode="r+") as tiff:
        for tag in ("ImageWidth", "ImageLength"):
            tiff.pages[0].tags[tag].overwrite(60000)
    png = bytearray(imagecodecs.png_encode(IMAGE_8_BIT))
    png[16:24] = struct.pack(">II", 60000, 60000)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    (tmp_path / "big.png").write_bytes(png)
    for name in ("wide", "long", "big.h5", "big.nii", "big.tif", "big.png"):
        with pytest.raises(InputError, match="limit"):
            io.survey(name)


@pytest.mark.parametrize("extension", formats.EXTENSIONS)
def test_every_registered_format_round_trips_with_its_capabilities(extension):
    file_format, path = formats.load_format(extension), Path(f"image{extension}")
    pixels = np.full((8, 8), 100, np.uint8)
    io.write(io.Series.from_array(pixels, units="hu", spacing=(1, 1)), path)
    series = file_format.read(path, io.ReadOptions())
    assert file_format.name == formats.EXTENSIONS[extension]
    assert file_format.is_source_of(series)
    assert series.capabilities == file_format.capabilities
    assert [index for _, index in series.locate_slices()] == [0]
    np.testing.assert_array_equal(series.pixels.squeeze(), pixels)


def test_read_keywords_match_read_options():
    assert io.ReadKeywords.__annotations__ == io.ReadOptions.__annotations__


@pytest.mark.parametrize(
    ("name", "value"),
    [("units", "mm"), ("slope", 0), ("intercept", np.inf), ("pixel_size", np.nan)],
)
def test_invalid_read_option_error_names_the_parameter_and_value(name, value):
    with pytest.raises(InputError, match=f"`{name}` must .* Received: {name}={value!r}"):
        io.ReadOptions(**{name: value})
