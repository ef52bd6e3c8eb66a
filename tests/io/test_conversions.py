"""Spacing, orientation and axes through every pair of formats."""

from pathlib import Path

import h5py
import nibabel
import numpy as np
import pytest
import tifffile
from PIL import Image

from wavecnn import InputError, io
from wavecnn.core.grid import Axis, PatientGeometry
from wavecnn.core.series import SourceFiles

TCZYX = np.random.default_rng(0).integers(0, 4000, (2, 3, 5, 6, 7)).astype(np.uint16)
VOLUME = TCZYX[0, 0]
SPACING = (0.05, 0.02, 0.01)
VOLUME_FILES = ["a.nii.gz", "a.tif", "a.ome.tif", "a.h5"]


def create_series(axes=(), slice_count=5, step=None):
    volume_count = int(np.prod([axis.size for axis in axes]))
    pixels = TCZYX.reshape(-1, 6, 7)[: volume_count * slice_count]
    placement = None
    if step is not None:
        image_positions = np.tile(
            np.outer(range(slice_count), step) + np.arange(3), (volume_count, 1)
        )
        placement = PatientGeometry(
            image_positions, np.array([0, 0.02, 0]), np.array([0.006, 0, 0.008])
        )
    return io.Series.from_array(
        pixels, spacing=SPACING[1:], slice_spacing=SPACING[0], axes=axes, placement=placement
    )


def convert(source, output_path, **options):
    io.write(source if isinstance(source, io.Series) else io.read(source), output_path, **options)
    return io.read(output_path)


@pytest.mark.parametrize("first", VOLUME_FILES)
@pytest.mark.parametrize("second", VOLUME_FILES)
@pytest.mark.parametrize(
    "series",
    [
        create_series(),
        create_series(slice_count=1, step=[0, 0, 0]),
        create_series((Axis("channel", 3), Axis("time", 2, 1.5)), step=[-0.04, 0, 0.03]),
        create_series((Axis("channel", 3),)),
        create_series((Axis("time", 4, 0.25),), slice_count=1),
        create_series((Axis("time", 2, 1.5), Axis("echo", 3))),
    ],
)
def test_grid_is_preserved_by_every_pair_of_formats(series, first, second):
    result = convert(convert(series, first), f"b{second}")
    assert (result.axes, result.grid.shape) == (series.axes, series.grid.shape)
    np.testing.assert_allclose(result.grid.spacing, SPACING, rtol=1e-5)
    np.testing.assert_array_equal(result.pixels.ravel(), series.pixels.ravel())
    for actual, expected in zip(result.placement or (), series.placement or (), strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-6)


def test_grid_is_readable_by_third_party_libraries():
    series = create_series((Axis("channel", 3), Axis("time", 2, 1.5)))
    ctzyx = series.pixels.reshape(3, 2, 5, 6, 7)
    for name in [*VOLUME_FILES, "a.npy"]:
        io.write(series, name)
    np.testing.assert_array_equal(np.load("a.npy"), ctzyx)
    image = nibabel.load("a.nii.gz")
    np.testing.assert_array_equal(image.get_fdata(), ctzyx.T)
    np.testing.assert_allclose(image.header.get_zooms(), [0.01, 0.02, 0.05, 1.5, 1])
    with tifffile.TiffFile("a.tif") as tiff:
        np.testing.assert_array_equal(tiff.asarray(), ctzyx.transpose(1, 2, 0, 3, 4))
        assert [tiff.imagej_metadata[key] for key in ("unit", "spacing")] == ["cm", 0.005]
        assert tiff.pages.first.resolution == (1000, 500)
    with tifffile.TiffFile("a.ome.tif") as tiff:
        np.testing.assert_array_equal(tiff.asarray(), ctzyx)
        assert 'PhysicalSizeZ="50.0"' in tiff.ome_metadata
    with h5py.File("a.h5") as file:
        np.testing.assert_array_equal(file["images"], ctzyx)
        np.testing.assert_allclose(file["images"].attrs["element_size_um"], [50, 20, 10])


@pytest.mark.parametrize(
    "options",
    [
        {"imagej": True, "resolution": (0.1, 0.05), "metadata": {"unit": "micron", "spacing": 50}},
        {
            "imagej": True,
            "resolution": (0.1, 0.05),
            "metadata": {"unit": r"\u00B5m", "spacing": 50},
        },
        {
            "ome": True,
            "metadata": {
                "PhysicalSizeX": 10,
                "PhysicalSizeY": 2e4,
                "PhysicalSizeYUnit": "nm",
                "PhysicalSizeZ": 50,
            },
        },
    ],
)
def test_tiff_calibration_is_converted_to_nifti(options):
    tifffile.imwrite(
        "a.tif", VOLUME, **options | {"metadata": options["metadata"] | {"axes": "ZYX"}}
    )
    np.testing.assert_allclose(convert("a.tif", "b.nii").grid.spacing, SPACING, rtol=1e-6)


@pytest.mark.parametrize("name", ["a.tif", "a.png", "a.jpg"])
@pytest.mark.parametrize(("dpi", "expected"), [((254, 127), (0.2, 0.1)), ((72, 72), None)])
def test_a_resolution_is_a_spacing_unless_it_is_a_placeholder(name, dpi, expected):
    Image.new("L", (7, 6)).save(name, dpi=dpi)
    assert io.read(name).spacing == (expected and pytest.approx(expected))


@pytest.mark.parametrize("format", ["png", "jpg"])
def test_numbered_images_keep_spacing_and_refuse_extra_axes(format):
    result = convert(create_series(step=[-0.04, 0, 0.03]), "out", format=format, window=(0, 4000))
    assert result.grid.spacing == pytest.approx(SPACING)
    with pytest.raises(InputError, match="axes time"):
        io.write(create_series((Axis("time", 2),)), "other", format=format, window=(0, 4000))


def test_unknown_spacings_stay_unknown_in_nifti(caplog):
    assert convert(io.Series.from_array(VOLUME), "a.nii").grid.spacing == (None, None, None)
    assert "states no pixel size" in caplog.text
    result = convert(io.Series.from_array(VOLUME, spacing=(0.5, 0.5)), "b.nii")
    assert result.grid.spacing == (None, 0.5, 0.5)
    assert "states no slice spacing" in caplog.text


def test_nifti_units_and_a_qform_without_sform_are_read():
    image = nibabel.Nifti1Image(TCZYX[:, 0].T, None)
    image.set_qform(np.diag([10, 10, 50, 1]), "scanner")
    image.header.set_xyzt_units("micron", "msec")
    image.header["pixdim"][4] = 1500
    image.to_filename("a.nii")
    series = io.read("a.nii")
    assert series.axes == (Axis("time", 2, 1.5),)
    assert series.grid.spacing == pytest.approx((0.05, 0.01, 0.01))


def test_nifti_refuses_geometry_that_no_grid_holds():
    origin = SourceFiles(
        "dicom", (), details={"geometry_error": "its images differ in orientation"}
    )
    with pytest.raises(InputError, match="as NIfTI: its images differ in orientation"):
        io.write(create_series().replace(origin=origin), "a.nii")


def test_a_sheared_nifti_is_written_with_a_warning(caplog):
    series = create_series(step=[-0.04, 0.01, 0.03])
    result = convert(series, "a.nii")
    np.testing.assert_allclose(
        result.placement.image_positions, series.placement.image_positions, atol=1e-6
    )
    assert caplog.text.count("ITK") == 1


@pytest.mark.parametrize(
    ("axes", "options"),
    [
        ("TZCYX", {"photometric": "minisblack"}),
        ("CZTYX", {"photometric": "minisblack", "compression": "zlib"}),
        ("TZCYX", {"imagej": True}),
        ("ZCTYX", {"ome": True, "photometric": "minisblack"}),
        ("TZYXC", {"photometric": "minisblack", "planarconfig": "contig"}),
        ("TZCYX", {"photometric": "minisblack", "planarconfig": "separate"}),
        ("TZCYX", {"photometric": "rgb", "planarconfig": "separate"}),
    ],
)
def test_a_hyperstack_is_streamed_by_volume_and_written_in_its_own_order(axes, options):
    stored = TCZYX.transpose(["TCZYX".index(code) for code in axes])
    tifffile.imwrite("a.tif", stored, metadata={"axes": axes}, **options)
    series = io.read("a.tif")
    assert series.axes == (Axis("channel", 3), Axis("time", 2))
    np.testing.assert_array_equal(series.pixels.reshape(series.grid.shape), TCZYX.swapaxes(0, 1))
    io.write(series, "b.tif")
    with tifffile.TiffFile("b.tif") as tiff:
        assert tiff.series[0].axes == axes
        np.testing.assert_array_equal(tiff.asarray(), stored, strict=True)


@pytest.mark.parametrize("metadata", [{}, None])
@pytest.mark.parametrize("shape", [(6, 7, 2), (2, 6, 7, 5)])
def test_extra_samples_are_channels(shape, metadata):
    stored = TCZYX.ravel()[: np.prod(shape)].reshape(shape)
    options = {"photometric": "minisblack", "planarconfig": "contig", "metadata": metadata}
    tifffile.imwrite("a.tif", stored, **options)
    assert convert("a.tif", "b.tif").axes == (Axis("channel", shape[-1]),)
    np.testing.assert_array_equal(tifffile.imread("b.tif"), stored, strict=True)


def test_appended_pages_are_a_stack_and_thumbnails_are_not_slices():
    with tifffile.TiffWriter("a.tif") as tiff:
        for plane in VOLUME:
            tiff.write(plane)
        tiff.write(VOLUME[0, ::2, ::2], subfiletype=1)
    io.write(io.read("a.tif"), "b.tif")
    np.testing.assert_array_equal(tifffile.imread("b.tif"), VOLUME)


def test_ome_positions_are_separate_volumes():
    with tifffile.TiffWriter("a.ome.tif") as tiff:
        for volume in TCZYX[:, 0]:
            tiff.write(volume, metadata={"axes": "ZYX", "PhysicalSizeZ": 50})
        tiff.write(VOLUME[0, ::2, ::2], subfiletype=1)
    assert convert("a.ome.tif", "b.tif").grid.split_volumes() == [range(5), range(5, 10)]
    np.testing.assert_array_equal(tifffile.imread("b.tif"), TCZYX[:, 0])


@pytest.mark.parametrize("is_binary_only", [False, True])
def test_each_file_of_an_ome_dataset_becomes_a_standalone_file(is_binary_only):
    blocks = "".join(
        f'<TiffData FirstC="{c}" FirstZ="{z}" IFD="{4 - z}"><UUID FileName="c{c}.tif">u{c}</UUID>'
        "</TiffData>"
        for c, z in np.ndindex(2, 5)
    )
    image = (
        '<Image><Pixels DimensionOrder="XYZCT" SizeX="7" SizeY="6" SizeZ="5" SizeC="2" SizeT="1" '
        f'PhysicalSizeZ="50">{blocks}</Pixels></Image>'
    )
    Path("set.companion.ome").write_text(f"<OME>{image}</OME>")
    content = '<BinaryOnly MetadataFile="set.companion.ome"/>' if is_binary_only else image
    description = f'<?xml version="1.0"?><OME UUID="u1">{content}</OME>'
    tifffile.imwrite("c1.tif", VOLUME[::-1], description=description, metadata=None)
    assert len(io.read("c1.tif").input_files) == 1 + is_binary_only
    assert convert("c1.tif", "b.tif").grid.slice_spacing == 0.05
    np.testing.assert_array_equal(tifffile.imread("b.tif"), VOLUME, strict=True)


def test_imagej_offset_is_applied_on_read_and_inverted_on_write():
    Path("in").mkdir()
    metadata = {"cf": 0, "c0": -32768.0, "c1": 1.0}
    for index, plane in enumerate(VOLUME):
        tifffile.imwrite(f"in/{index}.tif", plane + 31744, imagej=True, metadata=metadata)
    np.testing.assert_array_equal(convert("in/0.tif", "a.tif"), VOLUME[0] - 1024.0)
    np.testing.assert_array_equal(tifffile.imread("a.tif"), VOLUME[0] + 31744, strict=True)
    np.testing.assert_array_equal(convert("in", "b.tif"), VOLUME - 1024.0)


def test_an_imagej_lookup_table_is_not_color():
    stored, colormap = VOLUME.astype(np.uint8), np.zeros((3, 256), np.uint16)
    colormap[1] = np.arange(256) * 256
    tifffile.imwrite("a.tif", stored, imagej=True, colormap=colormap)
    np.testing.assert_array_equal(convert("a.tif", "b.tif"), stored)
    with tifffile.TiffFile("b.tif") as tiff:
        np.testing.assert_array_equal(tiff.pages.first.colormap, colormap)


@pytest.mark.parametrize("axes", ["tzyxc", "cxyzt"])
def test_hdf5_axes_and_element_size_are_read(axes):
    stored = TCZYX.transpose(["tczyx".index(code) for code in axes])
    with h5py.File("a.h5", "w") as file:
        dataset = file.create_dataset("x", data=stored, chunks=(2,) * 5)
        dataset.attrs.update(axes=axes, element_size_um=[50, 20, 10])
    series = convert("a.h5", "b.h5")
    assert series.grid.spacing == pytest.approx(SPACING)
    np.testing.assert_array_equal(series.pixels.reshape(series.grid.shape), TCZYX.swapaxes(0, 1))
    with h5py.File("b.h5") as file:
        np.testing.assert_array_equal(file["x"][()], stored, strict=True)


def test_raw_values_are_not_labeled_as_hu():
    tifffile.imwrite("a.tif", VOLUME)
    assert convert(io.read("a.tif", intercept=-1024), "b.tif").units is None
