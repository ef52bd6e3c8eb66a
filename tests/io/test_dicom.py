"""Reading and writing DICOM: pixel values, padding, derived headers and series discovery."""

import os
import shutil
import subprocess
import sys
from importlib import resources

import numpy as np
import pydicom
import pytest

from wavecnn import InputError, io
from wavecnn.core.fov_mask import find_padding, mark_fov_padding
from wavecnn.core.series import Slice

PYDICOM_FILES = resources.files("pydicom") / "data" / "test_files"
DATA_STORE_FILES = resources.files("data_store") / "data"
HU = np.random.default_rng(0).integers(-500, 500, (3, 20, 30)) * 2.0
SAMPLE_FILES = [
    PYDICOM_FILES / "CT_small.dcm",
    PYDICOM_FILES / "MR_small_bigendian.dcm",
    PYDICOM_FILES / "MR_small_implicit.dcm",
    PYDICOM_FILES / "MR_small_RLE.dcm",
    PYDICOM_FILES / "693_J2KI.dcm",
    PYDICOM_FILES / "MR_small_jp2klossless.dcm",
    PYDICOM_FILES / "MR_small_jpeg_ls_lossless.dcm",
    PYDICOM_FILES / "J2K_pixelrep_mismatch.dcm",
    PYDICOM_FILES / "examples_overlay.dcm",
    DATA_STORE_FILES / "693_UNCR.dcm",
    DATA_STORE_FILES / "eCT_Supplemental.dcm",
    DATA_STORE_FILES / "emri_small.dcm",
    DATA_STORE_FILES / "emri_small_jpeg_2k_lossless.dcm",
    DATA_STORE_FILES / "MR2_UNCR.dcm",
    DATA_STORE_FILES / "RG3_UNCR.dcm",
    DATA_STORE_FILES / "JPGLosslessP14SV1_1s_1f_8b.dcm",
    DATA_STORE_FILES / "explicit_VR-UN.dcm",
]
needs_dciodvfy = pytest.mark.skipif(not shutil.which("dciodvfy"), reason="needs dicom3tools")


def map_pixels(series, function):
    return series.replace(stream=lambda: (Slice(function(s.pixels), s.padding) for s in series))


def test_slices_are_sorted_by_position_and_rescaled_individually(tmp_path, write_ct):
    rescales = [(1, -1024), (2, 0), (0.5, -1000)]
    series = io.read(write_ct(tmp_path / "in", HU, spacing=(0.5, 0.75), rescales=rescales))
    np.testing.assert_array_equal(series, HU)
    assert (series.units, series.spacing) == ("hu", (0.5, 0.75))
    io.write(series, tmp_path / "out")
    np.testing.assert_array_equal(io.read(tmp_path / "out"), HU)


def test_written_series_is_derived_with_new_uids_and_same_geometry(tmp_path, write_ct):
    series = io.read(write_ct(tmp_path / "in", HU, LargestImagePixelValue=9))
    io.write(series.replace(derivation="restored by x"), tmp_path / "out")
    for source, written in zip(series.files, io.read(tmp_path / "out").files, strict=True):
        original, derived = pydicom.dcmread(source), pydicom.dcmread(written)
        for keyword in (
            "StudyInstanceUID",
            "FrameOfReferenceUID",
            "ImagePositionPatient",
            "PixelData",
        ):
            assert derived[keyword].value == original[keyword].value
        assert derived.SeriesInstanceUID != original.SeriesInstanceUID
        assert (
            derived.SOPInstanceUID
            == derived.file_meta.MediaStorageSOPInstanceUID
            != original.SOPInstanceUID
        )
        assert derived.SourceImageSequence[0].ReferencedSOPInstanceUID == original.SOPInstanceUID
        assert derived.ImageType == ["DERIVED", "SECONDARY", "AXIAL"]
        assert "restored by x" in derived.DerivationDescription
        assert "LargestImagePixelValue" not in derived


@pytest.mark.parametrize("source", SAMPLE_FILES, ids=lambda path: path.name)
def test_round_trip_preserves_pixels(tmp_path, source):
    io.write(io.read(source), tmp_path / "out.dcm")
    original, derived = pydicom.dcmread(source), pydicom.dcmread(tmp_path / "out.dcm")
    np.testing.assert_array_equal(derived.pixel_array, original.pixel_array)


@needs_dciodvfy
@pytest.mark.parametrize("source", SAMPLE_FILES, ids=lambda path: path.name)
def test_round_trip_adds_no_validation_errors(source):
    io.write(io.read(source), "out.dcm")
    assert run_validator("out.dcm") <= run_validator(source)


@needs_dciodvfy
@pytest.mark.parametrize("name", ["examples_rgb_color.dcm", "examples_ybr_color.dcm"])
def test_color_round_trip_adds_no_validation_errors(name):
    io.write(io.read(PYDICOM_FILES / name), "out.dcm")
    assert run_validator("out.dcm") <= run_validator(PYDICOM_FILES / name)


def test_a_deflated_file_is_read():
    source = PYDICOM_FILES / "image_dfl.dcm"
    np.testing.assert_array_equal(io.read(source).pixels[0], pydicom.dcmread(source).pixel_array)


def run_validator(path):
    process = subprocess.run(["dciodvfy", path], capture_output=True, text=True, check=False)
    return {line for line in process.stderr.splitlines() if line.startswith("Error")}


def test_array_in_hu_round_trips_through_dicom(tmp_path):
    io.write(io.Series.from_array(HU, units="hu", spacing=(0.7, 0.7)), tmp_path / "out")
    series = io.read(tmp_path / "out")
    np.testing.assert_array_equal(series, HU)


@needs_dciodvfy
def test_new_ct_series_has_no_validation_errors():
    io.write(io.Series.from_array(HU, units="hu", spacing=(0.7, 0.7)), "out")
    assert not run_validator("out/wavecnn-00001.dcm")


@pytest.mark.parametrize(
    "source", [DATA_STORE_FILES / "693_UNCR.dcm", PYDICOM_FILES / "J2K_pixelrep_mismatch.dcm"]
)
def test_padding_mask_covers_the_area_outside_the_field_of_view(source):
    (image,) = mark_fov_padding(io.read(source))
    assert image.padding[0, 0]
    assert image.padding.mean() == pytest.approx(1 - np.pi / 4, abs=0.02)


def test_streaks_are_not_padding():
    assert find_padding(np.rint(np.random.default_rng(0).normal(-1020, 8, (200, 200)))) is None


def test_measured_pixels_are_never_encoded_as_padding(tmp_path, write_ct):
    hu = HU.copy()
    hu[:, :3] = -3024
    series = io.read(write_ct(tmp_path / "in", hu, PixelPaddingValue=-2000))
    io.write(map_pixels(series, lambda pixels: np.full_like(pixels, -3024)), tmp_path / "out")
    for image in io.read(tmp_path / "out"):
        np.testing.assert_array_equal(image.padding, hu[0] == -3024)


def test_values_out_of_range_are_clipped_and_counted(tmp_path, write_ct, caplog):
    series = io.read(write_ct(tmp_path / "in", HU))
    io.write(map_pixels(series, lambda pixels: pixels + 1e5), tmp_path / "out")
    assert (io.read(tmp_path / "out").pixels == 32767 - 1024).all()
    assert f"{HU.size} pixel(s) were clipped" in caplog.text


def test_directory_is_grouped_into_series_and_skipped_files_are_logged(tmp_path, write_ct, caplog):
    write_ct(tmp_path / "in", HU)
    write_ct(tmp_path / "in" / "thin", HU[:2])
    write_ct(tmp_path / "in" / "scout", HU[:1], ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"])
    (tmp_path / "in" / "notes.dcm").write_text("not DICOM")
    all_series = io.read_all(tmp_path / "in")
    assert [len(series) for series in all_series] == [3, 2]
    assert "Skipped 2 file(s)" in caplog.text
    assert "notes.dcm" in caplog.text
    with pytest.raises(InputError, match="holds 2 series"):
        io.read(tmp_path / "in")
    np.testing.assert_array_equal(io.read(tmp_path / "in", series=2), HU[:2])


def test_file_truncated_at_any_offset_is_reported(tmp_path, write_ct):
    write_ct(tmp_path, HU[:2])
    for length in [1500, *range(900, 131, -2)]:
        os.truncate(tmp_path / "IM2", length)
        with pytest.raises(InputError, match="IM2"):
            np.asarray(io.read(tmp_path))


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (DATA_STORE_FILES / "mlut_18.dcm", "lookup table"),
        (PYDICOM_FILES / "JPGExtended.dcm", "JPEG Extended.*dcmdjpeg"),
        (PYDICOM_FILES / "examples_rgb_color.dcm", "color"),
        (PYDICOM_FILES / "examples_palette.dcm", "color"),
    ],
)
def test_unsupported_pixel_data_error_names_the_cause(source, cause):
    with pytest.raises(InputError, match=cause):
        np.asarray(io.read(source))


def test_enhanced_frames_keep_their_rescale_and_frame_index(tmp_path):
    dataset = pydicom.dcmread(DATA_STORE_FILES / "eCT_Supplemental.dcm")
    assert io.read(DATA_STORE_FILES / "eCT_Supplemental.dcm").units is None
    dataset.SharedFunctionalGroupsSequence[0].PixelValueTransformationSequence[0].RescaleType = "HU"
    frame_rescale = pydicom.Dataset()
    frame_rescale.RescaleSlope, frame_rescale.RescaleIntercept, frame_rescale.RescaleType = (
        2,
        -2000,
        "HU",
    )
    dataset.PerFrameFunctionalGroupsSequence[1].PixelValueTransformationSequence = [frame_rescale]
    dataset.save_as(tmp_path / "in.dcm")
    series, stored = io.read(tmp_path / "in.dcm"), dataset.pixel_array.astype(float)
    assert (series.units, series.spacing) == ("hu", (0.388672, 0.388672))
    np.testing.assert_array_equal(series, [stored[1] * 2 - 2000, stored[0] - 1024])

    io.write(map_pixels(series, lambda pixels: pixels + 10), tmp_path / "out.dcm")
    derived = pydicom.dcmread(tmp_path / "out.dcm")
    np.testing.assert_array_equal(derived.pixel_array, [stored[0] + 10, stored[1] + 5])
    assert derived.ImageType == ["DERIVED", "PRIMARY", "PERFUSION", "RCBF"]


def test_fractional_slope_and_monochrome1_are_decoded(tmp_path):
    stored = pydicom.dcmread(DATA_STORE_FILES / "MR2_UNCR.dcm").pixel_array
    expected = stored * 3.774114 + 0.000061
    np.testing.assert_allclose(
        io.read(DATA_STORE_FILES / "MR2_UNCR.dcm").pixels[0], expected, rtol=1e-6
    )
    stored, series = (
        pydicom.dcmread(DATA_STORE_FILES / "RG3_UNCR.dcm").pixel_array,
        io.read(DATA_STORE_FILES / "RG3_UNCR.dcm"),
    )
    np.testing.assert_array_equal(series.pixels[0], 1023 - stored)
    io.write(series, tmp_path / "out.dcm")
    assert pydicom.dcmread(tmp_path / "out.dcm").PhotometricInterpretation == "MONOCHROME1"


@pytest.mark.skipif(not shutil.which("dcmcjpeg"), reason="needs DCMTK")
def test_lossless_jpeg_from_dcmtk(tmp_path):
    subprocess.run(
        ["dcmcjpeg", "+e1", DATA_STORE_FILES / "693_UNCR.dcm", tmp_path / "j.dcm"], check=True
    )
    np.testing.assert_array_equal(
        io.read(tmp_path / "j.dcm"), io.read(DATA_STORE_FILES / "693_UNCR.dcm")
    )


def test_dicomdir_export_is_grouped_into_series():
    contents = io.survey(PYDICOM_FILES / "dicomdirtests")
    assert not contents.damaged
    assert "DICOMDIR" in [file.name for file in contents.skipped]
    ct_series = {s.files[0].parent.name: s for s in contents.series if s.modality == "CT"}
    assert {name: len(series) for name, series in ct_series.items()} == {"CT2": 4, "CT5N": 5}
    for series in ct_series.values():
        z_positions = [pydicom.dcmread(file).ImagePositionPatient[2] for file in series.files]
        assert z_positions == sorted(z_positions)


def test_repeated_positions_are_all_kept(tmp_path, write_ct):
    write_ct(tmp_path, HU, ImagePositionPatient=[0, 0, 5])
    np.testing.assert_array_equal(io.read(tmp_path), HU[::-1])


def test_directory_named_dl_does_not_break_gdcm_import(tmp_path):
    (tmp_path / "dl").mkdir()
    path = str(PYDICOM_FILES / "CT_small.dcm")
    script = f"import wavecnn.io; wavecnn.io.read({path!r}).pixels; import dl"
    assert subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=False).returncode == 0


def test_derived_series_is_labeled_with_its_model(tmp_path, write_ct):
    attributes = {"SeriesNumber": 4, "SeriesDescription": "T1\\T2", "RescaleType": "US"}
    series = io.read(write_ct(tmp_path / "in", HU, **attributes))
    io.write(
        series.replace(derivation="restored by low-dose-ct_series, weights 1f"), tmp_path / "out"
    )
    result = io.read(tmp_path / "out")
    dataset = pydicom.dcmread(result.files[0])
    assert (dataset.SeriesNumber, dataset.SeriesDescription) == (
        10004,
        "wavecnn low-dose-ct_series: T1/T2",
    )
    (equipment,) = dataset.ContributingEquipmentSequence
    assert equipment.PurposeOfReferenceCodeSequence[0].CodeValue == "109102"
    assert result.units == "hu"


@pytest.mark.parametrize("is_implicit", [True, False])
def test_files_without_preamble_are_read_and_written(tmp_path, write_ct, is_implicit):
    for path in write_ct(tmp_path / "in", HU).iterdir():
        dataset = pydicom.Dataset(pydicom.dcmread(path))
        dataset.preamble = None
        dataset.file_meta = pydicom.dataset.FileMetaDataset()
        pydicom.dcmwrite(path, dataset, implicit_vr=is_implicit, little_endian=True)
        assert b"DICM" not in path.read_bytes()[:132]
    io.write(io.read(tmp_path / "in"), tmp_path / "out")
    np.testing.assert_array_equal(io.read(tmp_path / "out"), HU)


def test_scout_saved_as_secondary_capture_is_skipped(tmp_path, write_ct):
    write_ct(tmp_path, HU)
    image_type = ["DERIVED", "SECONDARY", "REF_SURVIEW"]
    sop_class = pydicom.uid.SecondaryCaptureImageStorage
    write_ct(tmp_path / "scout", HU[:1], ImageType=image_type, SOPClassUID=sop_class)
    np.testing.assert_array_equal(io.read(tmp_path), HU)


def test_multi_frame_output_needs_no_temporary_file(tmp_path, monkeypatch):
    monkeypatch.delattr("tempfile.TemporaryFile")
    series = io.read(DATA_STORE_FILES / "emri_small.dcm")
    io.write(series, tmp_path / "out.dcm")
    np.testing.assert_array_equal(io.read(tmp_path / "out.dcm"), series)
