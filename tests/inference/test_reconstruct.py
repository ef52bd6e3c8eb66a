"""`reconstruct` and its command, on analytic phantoms."""

import json

import h5py
import numpy as np
import pytest
import tifffile

import wavecnn
from wavecnn.recon import MU_WATER, FanGeometry, ParallelGeometry, Projector, to_attenuation, to_hu
from wavecnn.recon.phantoms import Ellipse, draw_ellipses, project_ellipses

BODY = [
    Ellipse(MU_WATER, 90, 70, 10, -6, 20),
    Ellipse(0.015, 14, 9, -30, 10, 60),
    Ellipse(-0.015, 22, 16, 45, -20),
    Ellipse(0.02, 5, 5, 20, 40),
]
GEOMETRY = ParallelGeometry(size=96, angles=30, pixel_size=2.5)
SINOGRAM, TRUTH = project_ellipses(BODY, GEOMETRY), draw_ellipses(BODY, GEOMETRY)
RNG = np.random.default_rng(0)


def compute_psnr(attenuation, truth=TRUTH):
    """Return the PSNR within -1000 to 1000 HU."""
    error = np.clip(to_hu(attenuation), -1000, 1000) - np.clip(to_hu(truth), -1000, 1000)
    return 10 * np.log10(2000**2 / np.mean(error**2))


@pytest.mark.parametrize(
    ("model", "min_gain_db"), [("sirt", 3), pytest.param("tv", 8, marks=pytest.mark.backends)]
)
def test_iterative_methods_improve_on_fbp_at_any_scale(model, min_gain_db):
    images = wavecnn.reconstruct(np.stack([SINOGRAM, SINOGRAM / 300]), GEOMETRY, model)
    fbp_psnr = compute_psnr(wavecnn.reconstruct(SINOGRAM, GEOMETRY))
    assert compute_psnr(images[0]) > fbp_psnr + min_gain_db
    np.testing.assert_allclose(images[1] * 300, images[0], atol=1e-3 * MU_WATER)


def test_command_writes_hu_and_prints_the_residual(cli):
    np.save("sinogram.npy", SINOGRAM)
    command = ("reconstruct", "sinogram.npy", "--size", 96)
    output = cli(*command, "-o", "hu.npy", "--pixel-size", 2.5, "--model", "tv")
    hu = np.load("hu.npy")
    assert abs(hu[55:62, 30:45].mean()) < 3
    residuals = Projector(GEOMETRY).project(to_attenuation(hu)) - SINOGRAM
    expected_residual = np.linalg.norm(residuals) / np.linalg.norm(SINOGRAM)
    assert float(output.split()[-1]) == pytest.approx(expected_residual, abs=2e-5)
    assert expected_residual < 0.01
    assert "(from --pixel-size)" in output
    cli(*command, "-o", "per_pixel.npy")
    expected = wavecnn.reconstruct(SINOGRAM, GEOMETRY)
    np.testing.assert_allclose(np.load("per_pixel.npy") / 2.5, expected, atol=1e-5)


def test_fan_scan_with_a_geometry_file_is_written_as_dicom(cli, tmp_path):
    geometry = FanGeometry(
        size=96, angles=120, pixel_size=2.5, source_to_axis=500, source_to_detector=900
    )
    (tmp_path / "geometry.json").write_text(json.dumps(geometry.to_dict()))
    np.save("sinogram.npy", project_ellipses(BODY, geometry))
    cli("reconstruct", "sinogram.npy", "-o", "out", "--geometry", "geometry.json", "--units", "hu")
    series = wavecnn.io.read("out")
    assert series.spacing == (2.5, 2.5)
    assert compute_psnr(to_attenuation(series.pixels[0])) > 33


def test_a_grid_smaller_than_the_object_gives_a_crop():
    expected = wavecnn.reconstruct(SINOGRAM, GEOMETRY.replace(size=138), "tv")[49:89, 49:89]
    crop = wavecnn.reconstruct(SINOGRAM, GEOMETRY.replace(size=40), "tv")
    np.testing.assert_allclose(crop, expected, atol=1e-6)
    assert compute_psnr(crop, TRUTH[28:68, 28:68]) > 33


@pytest.mark.parametrize("model", ["fbp", "tv"])
def test_truncated_views_give_no_bright_rim(model):
    geometry = ParallelGeometry(size=56, angles=90, bins=56, pixel_size=2.5)
    sinogram, truth = project_ellipses(BODY, geometry), draw_ellipses(BODY, geometry)
    mask = draw_ellipses([Ellipse(1, 68, 68)], geometry) == 1
    uncorrected = Projector(geometry).fbp(sinogram)
    corrected = wavecnn.reconstruct(sinogram, geometry, model)
    assert np.std((corrected - truth)[mask]) < 0.5 * np.std((uncorrected - truth)[mask])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"units": "HU "}, "`units` must be"),
        ({"mu_water": 0}, "`mu_water` must be"),
        ({"filter": "ramp"}, "`filter` must be one of"),
        ({"engine": "cuda"}, "`engine` must be one of"),
        ({"context": "slices"}, "`context` must be one of"),
        ({"model": "tv", "filter": "hann"}, "tv takes no `filter`"),
        ({"model": "tv", "noise_level": 1}, "`noise_level`"),
    ],
)
def test_invalid_arguments_are_rejected(arguments, message):
    with pytest.raises(wavecnn.InputError, match=message):
        wavecnn.reconstruct(SINOGRAM, GEOMETRY, **arguments)


SCAN_GEOMETRY = ParallelGeometry(size=110, angles=120, bins=110, pixel_size=2.5, center=58.3)


@pytest.fixture(scope="module")
def counts():
    """Projections, flats and darks of three rows, with a dead pixel and a zero reading."""
    rows = np.stack(
        [project_ellipses(BODY, SCAN_GEOMETRY) * scale for scale in (0.3, 0.4, 0.5)], axis=1
    )
    beam, dark = RNG.uniform(3e4, 4e4, (3, 110)), RNG.uniform(90, 110, (3, 110))
    beam[1, 40] = 0
    data = beam * np.exp(-rows) + dark
    data[7, 1, 70] = 0
    return [np.rint(frames).astype(np.uint16) for frames in (data, [beam + dark] * 2, [dark] * 2)]


def write_data_exchange(counts, theta, units=None, **storage):
    with h5py.File("scan.h5", "w") as file:
        for name, values in zip(("data", "data_white", "data_dark"), counts, strict=False):
            file.create_dataset(f"exchange/{name}", data=values, **storage)
        file["exchange/theta"] = theta
        if units:
            file["exchange/theta"].attrs["units"] = units
    return "scan.h5"


def assert_is_middle_row(path):
    expected = wavecnn.reconstruct(project_ellipses(BODY, SCAN_GEOMETRY), SCAN_GEOMETRY)
    assert compute_psnr(np.load(path)[0] / 0.4 / 2.5, expected) > 45


@pytest.mark.parametrize(
    ("convert", "units", "options", "storage"),
    [
        (np.array, None, [], {}),
        (np.radians, np.bytes_("radians"), [], {"chunks": (2, 2, 64), "compression": "gzip"}),
        (np.radians, None, ["--angle-units", "radians"], {}),
    ],
)
def test_data_exchange_scan_is_reconstructed(cli, counts, convert, units, options, storage):
    scan = write_data_exchange(counts, convert(SCAN_GEOMETRY.angles), units, **storage)
    assert "axis is at bin 58.3" in cli(
        "reconstruct", scan, "-o", "images.npy", "--rows", "1:", *options
    )
    assert np.load("images.npy").shape == (2, 110, 110)
    assert_is_middle_row("images.npy")


def test_tiff_directory_with_an_angle_file_is_reconstructed(cli, counts, tmp_path):
    (tmp_path / "views").mkdir()
    order = RNG.permutation(120)
    for index, view in enumerate(order):
        tifffile.imwrite(f"views/p{index}.TIF", counts[0][view])
    np.savetxt("angles.txt", np.array(SCAN_GEOMETRY.angles)[order])
    tifffile.imwrite("flats.tif", counts[1])
    tifffile.imwrite("darks.tif", counts[2])
    options = ("--flats", "flats.tif", "--darks", "darks.tif", "--angles", "angles.txt")
    cli("reconstruct", "views", "-o", "images.npy", "--rows", "1:2", *options)
    assert_is_middle_row("images.npy")


def test_selected_views_keep_their_angles(tmp_path):
    np.save(tmp_path / "sinogram.npy", SINOGRAM)
    scan = wavecnn.read_scan(tmp_path / "sinogram.npy", angles=slice(10, 190), views=10)
    assert scan.geometry.angles == pytest.approx(range(10, 190, 18))
    np.testing.assert_array_equal(scan.sinograms, SINOGRAM[::3])


def test_ring_removal_reduces_the_error(cli):
    geometry = ParallelGeometry(size=400, angles=60, bins=400)
    clean = project_ellipses(
        [ellipse._replace(a=ellipse.a * 1.5, b=ellipse.b * 1.5) for ellipse in BODY], geometry
    )
    np.save("sinogram.npy", clean + 0.15 * np.isin(np.arange(400), [85, 152, 153, 275]))
    expected = wavecnn.reconstruct(clean, geometry)
    cli("reconstruct", "sinogram.npy", "-o", "uncorrected.npy")
    cli("reconstruct", "sinogram.npy", "-o", "corrected.npy", "--rings")
    assert np.std(np.load("corrected.npy") - expected) < 0.4 * np.std(
        np.load("uncorrected.npy") - expected
    )


def test_invalid_scans_are_rejected(run_failing_command, counts, tmp_path):
    def get_error(scan, *options):
        return run_failing_command("reconstruct", scan, "-o", "images.npy", *options)

    assert "span of 3.115 degrees" in get_error(
        write_data_exchange(counts, np.radians(SCAN_GEOMETRY.angles))
    )
    assert "must span 15 to 750" in get_error(
        write_data_exchange(counts, SCAN_GEOMETRY.angles, "rad")
    )
    assert "within 0:3" in get_error(
        write_data_exchange(counts, SCAN_GEOMETRY.angles), "--rows", "2:9"
    )
    assert "views=500" in get_error("scan.h5", "--views", 500)
    with pytest.raises(ValueError, match="raw counts"):
        wavecnn.reconstruct(np.exp(-SINOGRAM), GEOMETRY)
    np.save("sinogram.npy", np.where(SINOGRAM > 3, np.nan, SINOGRAM))
    assert "NaN" in get_error("sinogram.npy")
    np.save("sinogram.npy", SINOGRAM)
    (tmp_path / "geometry.json").write_text('{"kind": "parallel", "angles": 31, "bins": 138}')
    assert "(30, 138) views and bins, but the geometry has (31, 138)" in get_error(
        "sinogram.npy", "--geometry", "geometry.json"
    )
