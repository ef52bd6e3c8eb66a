"""A damaged DICOM file is named, and affects only its own series."""

import os
import time

import imagecodecs
import numpy as np
import pydicom
import pytest
from pydicom import uid
from pydicom.encaps import encapsulate

from wavecnn import InputError, io
from wavecnn.io import dicom
from wavecnn.io.dicom import header, jpeg

HU = np.random.default_rng(0).integers(-500, 500, (4, 20, 30)).astype(float)
STORED = (HU[0] + 1024).astype(np.uint16)
ENCODERS = {
    uid.JPEGLosslessSV1: lambda a: imagecodecs.jpeg8_encode(a, lossless=True, bitspersample=16),
    uid.JPEGLSLossless: imagecodecs.jpegls_encode,
    uid.JPEG2000Lossless: lambda a: imagecodecs.jpeg2k_encode(a, codecformat="j2k"),
}


def replace_bytes(path, old, new):
    data = path.read_bytes()
    assert old in data
    path.write_bytes(data.replace(old, new))


def replace_with_dangling_link(path):
    path.unlink()
    path.symlink_to("missing")


def edit_attributes(path, **attributes):
    dataset = pydicom.dcmread(path)
    dataset.update(attributes)
    dataset.save_as(path)


DAMAGE = {
    "empty": lambda path: os.truncate(path, 0),
    "truncated_in_preamble": lambda path: os.truncate(path, 100),
    "truncated_before_series_uid": lambda path: os.truncate(path, 400),
    "truncated_in_pixels": lambda path: os.truncate(path, path.stat().st_size - 50),
    "zero_filled": lambda path: path.write_bytes(bytes(path.stat().st_size)),
    "dangling_link": replace_with_dangling_link,
    "no_instance_uid": lambda path: replace_bytes(path, b"\x08\0\x18\0", b"\x08\0\x19\0"),
    "no_series_uid": lambda path: replace_bytes(path, b"\x20\0\x0e\0", b"\x20\0\x0f\0"),
    "unknown_vr": lambda path: replace_bytes(path, b"\x20\0\x0e\0UI", b"\x20\0\x0e\0UX"),
    "no_rows": lambda path: replace_bytes(path, b"\x28\0\x10\0", b"\x28\0\x0f\0"),
    "too_few_columns": lambda path: edit_attributes(path, Columns=29),
    "huge_frame_count": lambda path: edit_attributes(path, NumberOfFrames=99_999),
    "huge_frame": lambda path: edit_attributes(path, Rows=11_000, Columns=11_000),
}
LAYOUTS = {
    "directories": "{patient}/IM{number}",
    "prefixes": "{patient}{number}.dcm",
    "consecutive": "IM{total}",
    "interleaved": "{number}{patient}.dcm",
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_affects_one_series_and_preserves_numbering(tmp_path, write_ct, layout, damage):
    for damaged_number in (1, 3):
        root = tmp_path / f"input{damaged_number}"
        for index, patient in enumerate("abc"):
            source = write_ct(tmp_path / "source", HU, patient)
            for number in range(1, 5):
                name = LAYOUTS[layout].format(
                    patient=patient, number=number, total=4 * index + number
                )
                (root / name).parent.mkdir(parents=True, exist_ok=True)
                (source / f"IM{number}").rename(root / name)
                if (patient, number) == ("b", damaged_number):
                    damaged_path = root / name
        DAMAGE[damage](damaged_path)
        (error,) = io.survey(root).damaged
        assert str(damaged_path) in str(error)
        assert [io.read(root, series=number).patient_id for number in (1, 3)] == ["a", "c"]
        with pytest.raises(InputError, match=damaged_path.name):
            io.read(root, series=2)


@pytest.mark.parametrize(
    "attribute",
    [
        {"SeriesInstanceUID": "1.2"},
        {"PatientID": "DOE-!"},
        {"Modality": "CU"},
        {"RescaleIntercept": None},
        {"ImagePositionPatient": None},
    ],
    ids=str,
)
def test_damaged_attribute_does_not_split_a_series(tmp_path, write_ct, attribute):
    edit_attributes(write_ct(tmp_path, HU) / "IM2", **attribute)
    with pytest.raises(InputError, match="IM2 is damaged"):
        io.survey(tmp_path)


def test_empty_files_of_other_types_are_skipped(tmp_path, write_ct):
    write_ct(tmp_path, HU)
    for name in (".gitkeep", "notes2.txt", "DONE"):
        (tmp_path / name).touch()
    contents = io.survey(tmp_path)
    assert (len(contents.skipped), contents.damaged) == (3, [])


def test_scan_time_is_linear_in_the_damaged_file_count(tmp_path, write_ct):
    template = write_ct(tmp_path, HU[:1], SeriesInstanceUID="1.2.1000000") / "IM1"
    data, durations = template.read_bytes(), []
    for count in (60, 600):
        paths = [tmp_path / f"{count}-{index}.dcm" for index in range(count)]
        for index, path in enumerate(paths):
            length = (None, -50, 300)[index % 3]
            path.write_bytes(data.replace(b"1.2.1000000", b"1.2.1%06d" % index)[:length])
        start = time.process_time()
        assert len(dicom.FORMAT.scan_files(paths, tmp_path).errors) == count * 2 // 3
        durations.append(time.process_time() - start)
    assert durations[1] < 25 * durations[0]


@pytest.fixture
def write_compressed(tmp_path, write_ct):
    def write(syntax, codestream):
        path = write_ct(tmp_path, HU[:1]) / "IM1"
        dataset = pydicom.dcmread(path)
        dataset.file_meta.TransferSyntaxUID = syntax
        dataset.PixelRepresentation, dataset.PixelData = 0, encapsulate([bytes(codestream)])
        dataset["PixelData"].VR = "OB"
        dataset.save_as(path)
        return path

    return write


@pytest.mark.parametrize("syntax", ENCODERS, ids=lambda syntax: syntax.keyword)
def test_damaged_codestreams_are_refused_silently(write_compressed, syntax, capfd):
    intact = bytes(ENCODERS[syntax](STORED))
    transposed = ENCODERS[syntax](np.ascontiguousarray(STORED.T))
    for damaged in (intact[: len(intact) // 2] + b"\xff\xd9", intact[:30], bytes(64), transposed):
        with pytest.raises(InputError, match="IM1"):
            np.asarray(io.read(write_compressed(syntax, damaged)))
    np.testing.assert_array_equal(io.read(write_compressed(syntax, intact)), HU[:1])
    assert not capfd.readouterr().err


def test_decoder_abort_becomes_an_error(write_compressed, tmp_path, monkeypatch):
    syntax = uid.JPEGLosslessSV1
    path = write_compressed(syntax, ENCODERS[syntax](STORED))
    script = tmp_path / "abort.py"
    script.write_text("import os, sys; sys.stdin.buffer.read(1); os._exit(134)")
    with monkeypatch.context() as patch:
        patch.setattr(jpeg, "WORKER_SCRIPT", script)
        patch.setattr(jpeg, "_idle_workers", jpeg.queue.LifoQueue())
        jpeg._idle_workers.put(None)
        with pytest.raises(InputError, match=r"IM1.*aborted with status 134"):
            np.asarray(io.read(path))
    np.testing.assert_array_equal(io.read(path), HU[:1])


@pytest.mark.skipif(not hasattr(imagecodecs, "htj2k_encode"), reason="needs an HTJ2K encoder")
def test_high_throughput_jpeg_2000_is_read(write_compressed):
    codestream = imagecodecs.htj2k_encode(STORED, reversible=True)
    np.testing.assert_array_equal(io.read(write_compressed(uid.HTJ2KLossless, codestream)), HU[:1])


def test_rle_of_another_size_is_refused(tmp_path, write_ct):
    path = write_ct(tmp_path, HU[:1]) / "IM1"
    dataset = pydicom.dcmread(path)
    dataset.compress(uid.RLELossless, encoding_plugin="pydicom")
    dataset.save_as(path)
    np.testing.assert_array_equal(io.read(path), HU[:1])
    edit_attributes(path, Columns=29)
    with pytest.raises(InputError, match=r"IM1.*RLE segment of 580 bytes, got 600"):
        np.asarray(io.read(path))


def test_deflated_size_is_limited(tmp_path, write_ct, monkeypatch):
    path = write_ct(tmp_path, HU[:1]) / "IM1"
    dataset = pydicom.dcmread(path)
    dataset.file_meta.TransferSyntaxUID = uid.DeflatedExplicitVRLittleEndian
    dataset.save_as(path)
    np.testing.assert_array_equal(io.read(path), HU[:1])
    monkeypatch.setattr(header, "MAX_INFLATED_BYTES", 1000)
    with pytest.raises(InputError, match="limit of 1,000 bytes"):
        io.read(path)
