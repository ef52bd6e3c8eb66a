"""Small synthetic scans that the tests share."""

import numpy as np
import pydicom
import pytest
from pydicom import uid

import wavecnn
from wavecnn.cli import run
from wavecnn.recon.phantoms import random_phantom


def _write_ct(directory, hu, patient="DOE-1", spacing=(2.0, 2.0), rescales=None, **tags):
    """A CT series written by pydicom alone, with file names and instance numbers reversed."""
    directory.mkdir(parents=True, exist_ok=True)
    study_uid, series_uid, frame_uid = (uid.generate_uid() for _ in range(3))
    for index, pixels in enumerate(hu):
        slope, intercept = rescales[index] if rescales else (1, -1024)
        dataset = pydicom.Dataset()
        dataset.SOPClassUID, dataset.Modality = uid.CTImageStorage, "CT"
        dataset.StudyInstanceUID, dataset.SeriesInstanceUID, dataset.FrameOfReferenceUID = (
            study_uid,
            series_uid,
            frame_uid,
        )
        dataset.PatientID, dataset.PatientName = patient, "Doe^Jane"
        dataset.ImageType, dataset.InstanceNumber = (
            ["ORIGINAL", "PRIMARY", "AXIAL"],
            len(hu) - index,
        )
        dataset.ImageOrientationPatient = [1, 0, 0, 0, 1, 0]
        dataset.ImagePositionPatient, dataset.PixelSpacing = [0, 0, 2.5 * index - 4], list(spacing)
        dataset.RescaleSlope, dataset.RescaleIntercept = slope, intercept
        dataset.set_pixel_data(
            np.rint((pixels - intercept) / slope).astype(np.int16), "MONOCHROME2", 16
        )
        for keyword, value in tags.items():
            dataset.add_new(
                keyword,
                "SS" if "Pixel" in keyword else pydicom.datadict.dictionary_VR(keyword),
                value,
            )
        dataset.save_as(directory / f"IM{len(hu) - index}", enforce_file_format=True)
    return directory


def _create_phantoms(count, size, seed=0):
    rng = np.random.default_rng(seed)
    return np.rint([random_phantom(size, rng) for _ in range(count)]).astype(np.float32)


@pytest.fixture(scope="session")
def write_ct():
    return _write_ct


@pytest.fixture(scope="session")
def phantoms():
    return _create_phantoms


@pytest.fixture(scope="session")
def dicom_directory(tmp_path_factory):
    """Five patients of two 128 x 128 slices."""
    directory = tmp_path_factory.mktemp("archive")
    for index in range(5):
        _write_ct(
            directory / str(index),
            _create_phantoms(2, 128, index),
            f"DOE-{index}",
            (2 + index / 4,) * 2,
        )
    return directory


@pytest.fixture(scope="session")
def pair_file(dicom_directory, tmp_path_factory):
    path = tmp_path_factory.mktemp("pairs") / "pairs.h5"
    wavecnn.simulate_sparse_view(dicom_directory, path, views=[20, 30], size=64)
    return path


@pytest.fixture(scope="session")
def randomize_weights():
    """A function that perturbs the weights of a new model, which is otherwise the identity."""

    def add_weight_noise(model, standard_deviation=0.05):
        rng = np.random.default_rng(0)
        model.set_weights(
            [w + rng.normal(0, standard_deviation, w.shape) for w in model.get_weights()]
        )
        return model

    return add_weight_noise


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Runs a command that must succeed, in an empty directory, and returns what it captured."""
    monkeypatch.chdir(tmp_path)

    def run_command(*arguments):
        capsys.readouterr()
        status = run([str(argument) for argument in arguments])
        captured = capsys.readouterr()
        assert status == 0, captured.err
        return captured.out + captured.err

    return run_command


@pytest.fixture
def run_failing_command(tmp_path, monkeypatch, capsys):
    """Runs a command that must fail in one line and write nothing, and returns that line."""
    monkeypatch.chdir(tmp_path)

    def run_command(*arguments):
        initial_paths = set(tmp_path.rglob("*"))
        capsys.readouterr()
        assert run([str(argument) for argument in arguments]) != 0
        (line,) = capsys.readouterr().err.splitlines()
        assert set(tmp_path.rglob("*")) == initial_paths
        return line

    return run_command
