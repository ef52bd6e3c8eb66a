"""DICOM geometry reaches the voxel grid, and derived series keep it."""

import itertools
import struct

import nibabel
import numpy as np
import pydicom
import pytest
from pydicom import uid

from wavecnn import InputError, io
from wavecnn.core.grid import Axis

AXIAL, CORONAL = [1, 0, 0, 0, 1, 0], [1, 0, 0, 0, 0, -1]


def create_item(**attributes):
    item = pydicom.Dataset()
    item.update(attributes)
    return item


def write_image(path, pixels, sop_class=uid.MRImageStorage, modality="MR", **attributes):
    dataset = create_item(SOPClassUID=sop_class, Modality=modality, PatientID="P", SeriesNumber=3)
    dataset.StudyInstanceUID, dataset.SeriesInstanceUID = "2.25.1", "2.25.2"
    dataset.set_pixel_data(np.asarray(pixels, np.uint16), "MONOCHROME2", 16)
    dataset.update(attributes)
    path.parent.mkdir(exist_ok=True)
    dataset.save_as(path, enforce_file_format=True)
    return path


def write_slice(path, value, position, orientation=AXIAL, **attributes):
    geometry = {"ImagePositionPatient": position, "ImageOrientationPatient": orientation}
    return write_image(path, np.full((6, 8), value), PixelSpacing=[2, 3], **geometry, **attributes)


def get_slice_values(series):
    return series.pixels[:, 0, 0].tolist()


def check_round_trip(series, output_directory):
    io.write(series, output_directory)
    result = io.read(output_directory)
    np.testing.assert_array_equal(result, series)
    assert (result.axes, result.grid.spacing) == (series.axes, series.grid.spacing)
    assert (len(result.files), result.units) == (len(series.files), series.units)
    return pydicom.dcmread(result.files[0])


def test_echoes_and_time_points_become_axes(tmp_path):
    indices = list(itertools.product(range(2), range(3), range(4)))
    for file_index, value in enumerate(np.random.default_rng(0).permutation(len(indices))):
        echo, time, z = indices[value]
        timing = {"EchoTime": 10 + 20 * echo, "AcquisitionTime": f"1200{2 * time:02}"}
        path = tmp_path / "in" / f"{file_index}.dcm"
        write_slice(path, value, [0, 0, 5 * z], InstanceNumber=file_index, **timing)
    series = io.read(tmp_path / "in")
    assert series.axes == (Axis("echo", 2), Axis("time", 3, 2.0))
    assert (series.grid.spacing, get_slice_values(series)) == ((5, 2, 3), list(range(24)))
    check_round_trip(series, tmp_path / "out")


def test_diffusion_volumes_are_not_time_points(tmp_path):
    for volume, z in itertools.product(range(3), range(2)):
        attributes = {"DiffusionBValue": 500.0 * volume, "AcquisitionTime": f"12000{volume}"}
        write_slice(tmp_path / f"{z}-{volume}.dcm", 2 * volume + z, [0, 0, z], **attributes)
    series = io.read(tmp_path)
    assert (series.axes, get_slice_values(series)) == ((Axis("volume", 3),), list(range(6)))


@pytest.mark.parametrize("file_axis", [0, 1], ids=["file_per_volume", "file_per_slice"])
def test_enhanced_files_form_one_series(tmp_path, file_axis):
    shared = create_item(
        PixelMeasuresSequence=[create_item(PixelSpacing=[2, 3])],
        PlaneOrientationSequence=[create_item(ImageOrientationPatient=AXIAL)],
        MRTimingAndRelatedParametersSequence=[create_item(RepetitionTime=1500)],
    )
    for file_index, values in enumerate(np.moveaxis(np.arange(12).reshape(3, 4), file_axis, 0)):
        groups = [
            create_item(
                PlanePositionSequence=[create_item(ImagePositionPatient=[0, 0, 4 * (value % 4)])],
                FrameContentSequence=[create_item(TemporalPositionIndex=value // 4 + 1)],
            )
            for value in values[::-1].tolist()
        ]
        write_image(
            tmp_path / "in" / f"{file_index}.dcm",
            values[::-1, None, None] * np.ones((6, 8)),
            uid.EnhancedMRImageStorage,
            SharedFunctionalGroupsSequence=[shared],
            PerFrameFunctionalGroupsSequence=groups,
        )
    series = io.read(tmp_path / "in")
    assert (series.axes, get_slice_values(series)) == ((Axis("time", 3, 1.5),), list(range(12)))
    check_round_trip(series, tmp_path / "out")


def test_image_in_another_orientation_is_not_a_slice(tmp_path):
    for index in range(3):
        write_slice(tmp_path / f"{index}.dcm", index, [0, 3 * index, 0], CORONAL)
    write_slice(tmp_path / "9.dcm", 9, [0, 0, 7])
    volume, reference = io.read_all(tmp_path)
    assert (get_slice_values(volume), volume.grid.slice_spacing) == ([0, 1, 2], 3)
    assert get_slice_values(reference) == [9]
    assert volume.origin.relative_path != reference.origin.relative_path


def test_rotating_views_stay_one_series_and_are_refused_as_nifti(tmp_path):
    for index in range(4):
        orientation = [round(np.cos(index), 6), round(np.sin(index), 6), 0, 0, 0, -1]
        write_slice(tmp_path / "in" / f"{index}.dcm", index, [0, 0, 0], orientation)
    series = io.read(tmp_path / "in")
    assert get_slice_values(series) == [0, 1, 2, 3]
    with pytest.raises(InputError, match="differ in orientation"):
        io.write(series, tmp_path / "out.nii")


def test_gantry_tilt_keeps_every_position(tmp_path):
    for index in range(3):
        write_slice(tmp_path / f"{index}.dcm", index, [0, 0, 5 * index], [1, 0, 0, 0, 0.8, 0.6])
    grid = io.read(tmp_path).grid
    np.testing.assert_allclose([*grid.slice_step, grid.slice_spacing], [0, 0, 5, 4])


def create_csa_header(**tags):
    data = b"SV10\4\3\2\1" + struct.pack("<2I", len(tags), 77)
    for name, values in tags.items():
        data += struct.pack("<64si4s3i", name.encode(), len(values), b"FD", 4, len(values), 77)
        for value in values:
            data += struct.pack("<4i8s", 8, 8, 77, 8, str(value).encode())
    return data


@pytest.mark.parametrize("direction", [1, -1])
def test_mosaic_is_read_as_a_volume_and_written_as_a_mosaic(tmp_path, direction):
    pixels = np.kron(np.arange(9).reshape(3, 3), np.ones((6, 8)))
    path = write_slice(tmp_path / "in.dcm", 0, [-36, -18, 0], SpacingBetweenSlices=4)
    dataset = pydicom.dcmread(path)
    dataset.set_pixel_data(pixels.astype(np.uint16), "MONOCHROME2", 16)
    dataset.ImageType = ["ORIGINAL", "PRIMARY", "M", "MOSAIC"]
    dataset.save_as(path)
    with pytest.raises(InputError, match="mosaic"):
        io.write(io.read(path), tmp_path / "out.nii")

    csa_header = create_csa_header(NumberOfImagesInMosaic=[7], SliceNormalVector=[0, 0, direction])
    dataset.private_block(0x29, "SIEMENS CSA HEADER", create=True).add_new(0x10, "OB", csa_header)
    dataset.save_as(path)
    series = io.read(path)
    assert (series.shape, get_slice_values(series)) == ((7, 6, 8), list(range(7))[::direction])
    np.testing.assert_allclose(
        series.placement.image_positions[0], [-12, -6, min(0, 24 * direction)]
    )
    np.testing.assert_array_equal(check_round_trip(series, tmp_path / "out").pixel_array, pixels)


def write_ultrasound(path, *deltas):
    units = {"PhysicalUnitsXDirection": 3, "PhysicalUnitsYDirection": 3}
    regions = [create_item(PhysicalDeltaY=y, PhysicalDeltaX=x, **units) for y, x in deltas]
    attributes = {"FrameTime": 40, "SequenceOfUltrasoundRegions": regions}
    pixels = np.ones((4, 6, 8))
    return write_image(path, pixels, uid.UltrasoundMultiFrameImageStorage, "US", **attributes)


def test_ultrasound_regions_give_the_spacing_unless_they_disagree(tmp_path):
    series = io.read(write_ultrasound(tmp_path / "in.dcm", (0.02, 0.03)))
    assert (series.spacing, series.axes) == ((0.2, 0.3), (Axis("time", 4, 0.04),))
    io.write(series, tmp_path / "out.nii")
    np.testing.assert_allclose(
        nibabel.load(tmp_path / "out.nii").header.get_zooms()[:2], [0.3, 0.2]
    )
    series = io.read(write_ultrasound(tmp_path / "in.dcm", (0.02, 0.03), (0.01, 0.01)))
    with pytest.raises(InputError, match="ultrasound regions"):
        io.write(series, tmp_path / "other.nii")


def test_nuclear_medicine_volume_is_positioned_by_its_detector(tmp_path):
    detector = create_item(ImagePositionPatient=[1, 2, 30], ImageOrientationPatient=AXIAL)
    path = write_image(
        tmp_path / "in.dcm",
        np.arange(3)[:, None, None] * np.ones((6, 8)),
        uid.NuclearMedicineImageStorage,
        "NM",
        ImageType=["ORIGINAL", "PRIMARY", "RECON TOMO", "EMISSION"],
        DetectorInformationSequence=[detector],
        PixelSpacing=[2, 3],
        SpacingBetweenSlices=-4,
        SliceVector=[1, 2, 3],
    )
    series = io.read(path)
    assert series.placement.image_positions[:, 2].tolist() == [22, 26, 30]
    assert get_slice_values(series) == [2, 1, 0]
    assert check_round_trip(series, tmp_path / "out").ImageType[:2] == ["DERIVED", "PRIMARY"]


@pytest.mark.parametrize("keyword", ["ImagerPixelSpacing", "NominalScannedPixelSpacing"])
def test_projection_spacing_is_read(tmp_path, keyword):
    sop_class = uid.ComputedRadiographyImageStorage
    write_image(tmp_path / "in.dcm", np.ones((6, 8)), sop_class, "CR", **{keyword: [0.1, 0.2]})
    assert io.read(tmp_path).spacing == (0.1, 0.2)


def test_new_ct_series_keeps_slice_spacing_and_volumes(tmp_path):
    geometry = {"spacing": (0.5, 0.7), "slice_spacing": 3.0, "axes": (Axis("volume", 2),)}
    series = io.Series.from_array(np.arange(288).reshape(6, 6, 8), units="hu", **geometry)
    io.write(series, tmp_path / "out")
    result = io.read(tmp_path / "out")
    assert (result.grid.shape, result.grid.spacing) == ((2, 3, 6, 8), (3, 0.5, 0.7))
    np.testing.assert_array_equal(result, series)
