"""Measured scans are reconstructed correctly or rejected with the cause."""

import json
import subprocess
import sys

import h5py
import nibabel
import numpy as np
import pytest
import tifffile

import wavecnn
from wavecnn.core.errors import InputError
from wavecnn.recon import FanGeometry, ParallelGeometry, add_photon_noise
from wavecnn.recon.phantoms import Ellipse, draw_ellipses, project_ellipses
from wavecnn.recon.scans.center import find_center

BODY = [Ellipse(0.02, 26, 20, 1, -2), Ellipse(0.02, 4, 4, 14, 5), Ellipse(-0.01, 6, 3, -10, -8)]
HALF_ROTATION = np.arange(0, 180, 2.0)
FULL_ROTATION = np.arange(0, 360, 3.0)
BEAM_LEVEL = 10_000


@pytest.fixture(autouse=True)
def enter_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def project_phantom(angles=HALF_ROTATION, phantom=BODY, scale=1, bins=64, **fields):
    geometry_class = FanGeometry if "source_to_axis" in fields else ParallelGeometry
    geometry = geometry_class(size=64, bins=bins, angles=angles, pixel_size=1 / scale, **fields)
    return project_ellipses(phantom, geometry).astype(np.float32)


def convert_to_counts(sinogram):
    return np.rint(BEAM_LEVEL * np.exp(-sinogram[:, None].repeat(2, 1))).astype(np.uint16)


def create_fields(*levels):
    return np.array([np.full((2, 64), level, np.uint16) for level in levels])


def write_exchange(data, extra=(), **datasets):
    with h5py.File("scan.h5", "w") as file:
        file.update({f"exchange/{name}": values for name, values in datasets.items()})
        file.update({"exchange/data": data, **dict(extra)})
    return "scan.h5"


def write_tiff(sinogram):
    tifffile.imwrite("scan.tif", sinogram)
    return "scan.tif"


def assert_matches_phantom(scan, phantom=BODY):
    image = wavecnn.reconstruct(*scan).reshape(-1, scan.geometry.size, scan.geometry.size)[0]
    expected = draw_ellipses(phantom, scan.geometry)
    mask = expected > 0
    assert np.linalg.norm((image - expected)[mask]) < 0.06 * np.linalg.norm(expected[mask])


@pytest.mark.parametrize("includes_end", [False, True])
@pytest.mark.parametrize("degrees", [180, 360])
def test_missing_angles_are_inferred(degrees, includes_end):
    angles = np.linspace(0, degrees, 90, endpoint=includes_end)
    scan = wavecnn.read_scan(write_tiff(project_phantom(angles, center=33.2)))
    assert scan.geometry.angles == pytest.approx(angles)
    assert scan.geometry.center == pytest.approx(33.2, abs=0.15)


@pytest.mark.parametrize("degrees", [180, 360])
@pytest.mark.parametrize(
    "phantom",
    [
        [Ellipse(0.02, 25, 15)],
        [Ellipse(0.02, 6, 6, 0, 18)],
        [Ellipse(0.02, 24, 24), Ellipse(0.001, 5, 5, 10, 6)],
    ],
)
def test_symmetric_objects_do_not_hide_the_range(phantom, degrees):
    angles = np.arange(90) * degrees / 90
    scan = wavecnn.read_scan(write_tiff(project_phantom(angles, phantom)))
    assert scan.geometry.angles == pytest.approx(angles)


def test_angles_come_from_the_process_group(cli):
    rotation = {"rotation_start": [30.0], "rotation_step": [3.0]}
    extra = {f"process/acquisition/rotation/{name}": value for name, value in rotation.items()}
    counts = convert_to_counts(project_phantom(FULL_ROTATION + 30))
    path = write_exchange(counts, extra, data_white=create_fields(BEAM_LEVEL))
    output = cli("reconstruct", path, "-o", "image.npy")
    assert "from 30 to 387 degrees (from process/acquisition/rotation)" in output
    assert "the mean of 1 (from scan.h5:exchange/data_white)" in output
    assert_matches_phantom(wavecnn.read_scan(path))


@pytest.mark.parametrize("level", [1, 0.3, 40_000])
def test_counts_without_flats_are_normalized_by_air(level):
    assert_matches_phantom(wavecnn.read_scan(write_tiff(level * np.exp(-project_phantom()))))


def test_counts_without_air_need_an_air_level():
    tube = [Ellipse(0.01, 48, 48), Ellipse(-0.01, 38, 38), Ellipse(0.01, 5, 5, 9, 6)]
    sinogram = project_phantom(phantom=tube)
    path = write_exchange(convert_to_counts(sinogram), theta=HALF_ROTATION)
    with pytest.raises(InputError, match=r"raw counts.*`flats` or `air_level`"):
        wavecnn.read_scan(path)
    scan = wavecnn.read_scan(path, air_level=BEAM_LEVEL, skip_checks=True)
    np.testing.assert_allclose(scan.sinograms.pixels[0], sinogram, atol=1e-3)


@pytest.mark.parametrize("defect", ["zero", "no beam", "no object", "dim"])
@pytest.mark.parametrize("views", [slice(85, 90), slice(40, 41)])
def test_outlier_views_are_excluded_and_named(defect, views, caplog):
    counts = convert_to_counts(project_phantom())
    noise = np.random.default_rng(0).integers(1, 9, counts[views].shape)
    defective_counts = {"zero": 0, "no beam": noise, "no object": BEAM_LEVEL + noise}
    counts[views] = defective_counts.get(defect, counts[views] // 2)
    path = write_exchange(counts, data_white=create_fields(BEAM_LEVEL), theta=HALF_ROTATION)
    scan = wavecnn.read_scan(path)
    assert scan.geometry.angles == pytest.approx(np.delete(HALF_ROTATION, views))
    assert scan.geometry.center == pytest.approx(31.5, abs=0.1)
    assert f"were excluded: {views.start}" in caplog.text


def test_outlier_flats_and_darks_are_excluded_and_named(caplog):
    counts = convert_to_counts(project_phantom()) + 500
    flats = create_fields(*[BEAM_LEVEL + 500] * 4, 0)
    flats[1] = convert_to_counts(project_phantom() / 5)[0] + 500
    darks = create_fields(BEAM_LEVEL, 500, 500)
    path = write_exchange(
        counts, data_white_pre=flats[:3], data_white_post=flats[3:], data_dark=darks
    )
    np.testing.assert_allclose(
        wavecnn.read_scan(path).sinograms.pixels[0], project_phantom(), atol=1e-3
    )
    assert "2 outlier flats" in caplog.text
    assert "1 outlier darks" in caplog.text


@pytest.mark.parametrize("angles", [None, slice(0, 180), HALF_ROTATION])
def test_numbered_files_with_a_gap_keep_their_angles(angles, tmp_path, caplog):
    (tmp_path / "views").mkdir()
    view_indices = np.delete(np.arange(90), [30, 31, 32, 70])
    for index, frame in zip(
        view_indices, project_phantom()[view_indices, None].repeat(2, 1), strict=True
    ):
        tifffile.imwrite(f"views/run2_{index + 1}.tif", frame)
    scan = wavecnn.read_scan("views", angles=angles)
    assert scan.geometry.angles == pytest.approx(HALF_ROTATION[view_indices])
    assert "view(s) 30, 31, 32, 70" in caplog.text
    (tmp_path / "views/run2_5.tif").write_bytes(b"")
    with pytest.raises(InputError, match=r"run2_5\.tif"):
        wavecnn.read_scan("views", angles=angles)


@pytest.mark.parametrize("center", [6.3, 31.0])
@pytest.mark.parametrize("kind", ["parallel", "fan"])
def test_an_offset_detector_is_stitched(center, kind, tmp_path):
    source = {"source_to_axis": 200, "source_to_detector": 400} if kind == "fan" else {}
    (tmp_path / "geometry.json").write_text(json.dumps({"kind": kind, **source}))
    sinogram = project_phantom(FULL_ROTATION, bins=38, center=center, **source)
    scan = wavecnn.read_scan(write_tiff(sinogram), geometry="geometry.json", angles=slice(0, 360))
    assert scan.geometry.bins > 60
    assert_matches_phantom(scan)


@pytest.mark.parametrize(
    ("fields", "angles", "message"),
    [
        ({"angles": 120, "source_to_axis": 150, "source_to_detector": 300}, None, "diverges"),
        ({"angles": np.arange(120)}, "0:120", "limited angles"),
        ({"angles": np.arange(120)}, None, "neither 180 nor 360"),
        ({"angles": FULL_ROTATION}, "0:180", "the views fit 360"),
        ({"scale": 4}, "0:180", "far wider than the detector"),
        ({"center": 35.0}, None, "fits the data at bin 35.0"),
    ],
)
def test_unsuitable_scans_are_rejected_unless_checks_are_skipped(
    fields, angles, message, cli, run_failing_command
):
    np.save("scan.npy", project_phantom(**fields))
    command = ["reconstruct", "scan.npy", "-o", "image.npy", *(["--angles", angles] * bool(angles))]
    assert message in run_failing_command(*command)
    assert message in cli(*command, "--skip-checks")


@pytest.mark.parametrize("view_count", [4, 12, 45])
@pytest.mark.parametrize(
    "fields",
    [
        {},
        {"scale": 1.4},
        {"phantom": [Ellipse(0.02, 24, 24)]},
        {"phantom": [Ellipse(0.0005, 24, 20, 3)]},
        {"phantom": [Ellipse(0.04, 45, 3, 2, 2, 25)]},
        {"phantom": [Ellipse(0.02, 3, 3, x, y) for x in (-19, 19) for y in (-19, 19)]},
    ],
)
def test_valid_sinograms_are_unchanged(fields, view_count):
    sinogram = add_photon_noise(project_phantom(view_count, **fields), 3000, 0)
    np.save("scan.npy", sinogram)
    scan = wavecnn.read_scan("scan.npy")
    assert scan.geometry == ParallelGeometry(size=64, bins=64, angles=view_count)
    np.testing.assert_array_equal(scan.sinograms.pixels, sinogram)


def test_the_stated_pixel_size_reaches_all_three_axes():
    path = write_exchange(project_phantom()[:, None].repeat(3, 1), theta=HALF_ROTATION)
    with h5py.File(path, "r+") as file:
        file["measurement/instrument/objective/magnification"] = 2.0
        for axis, size in (("x", 10.0), ("y", 20.0)):
            name = f"measurement/instrument/detector/pixel_size_{axis}"
            file.create_dataset(name, data=size).attrs["units"] = "µm"
    assert wavecnn.reconstruct_files(path, "volume.nii") == (3, "attenuation", None)
    assert nibabel.load("volume.nii").header.get_zooms() == pytest.approx((0.005, 0.005, 0.01))
    for output, options in (("volume.tif", {}), ("volume.h5", {}), ("dicom", {"mu_water": 4})):
        wavecnn.reconstruct_files(path, output, **options)
        assert wavecnn.io.read(output).grid.spacing == pytest.approx((0.01, 0.005, 0.005))


@pytest.mark.parametrize(
    ("shape", "message"), [((17000, 17000), "the limits are"), ((9000, 9000, 9000), "written")]
)
def test_huge_headers_are_rejected(shape, message):
    with h5py.File("scan.h5", "w") as file:
        dataset = file.create_dataset("exchange/data", shape, "u2", chunks=True)
        dataset[(0,) * len(shape)] = 1
    with pytest.raises(InputError, match=message):
        wavecnn.read_scan("scan.h5")


@pytest.mark.parametrize("name", ["data", "data_white", "theta"])
def test_a_missing_linked_file_is_named(name):
    datasets = {
        "data": convert_to_counts(project_phantom()),
        name: h5py.ExternalLink("absent.h5", "x"),
    }
    with pytest.raises(InputError, match=r"absent\.h5"):
        wavecnn.read_scan(write_exchange(**datasets))


def test_the_process_exits_cleanly_with_a_scan_still_referenced():
    path = write_exchange(project_phantom()[:, None].repeat(2, 1), theta=HALF_ROTATION)
    # Keras keeps objects alive past finalization in the same way.
    program = (
        f"import ctypes, wavecnn; scan = wavecnn.read_scan({path!r}); "
        "ctypes.pythonapi.Py_IncRef(ctypes.py_object(scan)); print(scan.sinograms.pixels.shape)"
    )
    process = subprocess.run([sys.executable, "-c", program], capture_output=True, check=False)
    assert (process.returncode, process.stdout.strip()) == (0, b"(2, 90, 64)")


def test_unknown_options_are_rejected():
    with pytest.raises(TypeError, match="Received: centre"):
        wavecnn.read_scan(write_tiff(project_phantom()), centre=31)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("case", ["sparse", "dense", "truncated", "full", "fan", "short fan"])
def test_center_of_rotation_is_estimated(case, seed):
    phantom = [
        Ellipse(0.0192, 90, 70, 10, -6, 20),
        Ellipse(0.015, 14, 9, -30, 10, 60),
        Ellipse(-0.015, 22, 16, 45, -20),
        Ellipse(0.02, 5, 5, 20, 40),
    ]
    fields = {"size": 200, "pixel_size": 1.2, "bins": 130 if case == "truncated" else 240}
    fields["center"] = fields["bins"] / 2 + np.random.default_rng(seed).uniform(-15, 15)
    if "fan" in case:
        angles = np.arange(0, 220 if "short" in case else 360, 2)
        geometry = FanGeometry(**fields, angles=angles, source_to_axis=500, source_to_detector=900)
    else:
        angles = {"sparse": 24, "full": FULL_ROTATION}.get(case, 180)
        geometry = ParallelGeometry(**fields, angles=angles)
    sinogram = add_photon_noise(project_ellipses(phantom, geometry), 1e5, seed) + 0.01
    assert abs(find_center(sinogram, geometry.replace(center=None)) - geometry.center) < 0.4
