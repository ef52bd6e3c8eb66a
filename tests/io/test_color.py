"""Color images: file round trips, restoration, and refusal where grayscale is required."""

from importlib import resources
from pathlib import Path

import imagecodecs
import numpy as np
import pydicom
import pytest
import tifffile
from PIL import Image
from pydicom import uid
from pydicom.encaps import encapsulate
from pydicom.pixels import convert_color_space
from scipy import ndimage

import wavecnn
from wavecnn import InputError, io
from wavecnn.core.series import Slice
from wavecnn.inference.color import apply_to_color, fill_overlay

PYDICOM_FILES = resources.files("pydicom") / "data" / "test_files"
RNG = np.random.default_rng(0)
SHAPE = (64, 80)
RGBA = RNG.integers(0, 2**16, (*SHAPE, 4)).astype(np.uint16)
CLEAN_PHOTOGRAPH = np.broadcast_to([170, 90, 130], (*SHAPE, 3))
PHOTOGRAPH = RNG.normal(CLEAN_PHOTOGRAPH, 12).astype(np.uint8)
SPECKLE = RNG.normal(110, 15, (3, *SHAPE)).astype(np.uint8)
OVERLAY = (slice(21, 35), slice(27, 50))


def smooth_series(series):
    def stream():
        return (Slice(ndimage.uniform_filter(image.pixels, 5)) for image in series)

    assert series.channel_count == 1
    return series.replace(stream=stream, derivation="restored by box")


def smooth_file(path, output_path):
    io.write(apply_to_color(io.read(path), smooth_series), output_path)


def create_clip(color=(230, 40, 20)):
    """Return gray frames of which all but the first have an overlay."""
    clip = np.stack([SPECKLE] * 3, axis=-1)
    clip[1:, *OVERLAY] = color
    return clip


def write_ultrasound(path, clip, encoding="RGB"):
    dataset = pydicom.Dataset()
    dataset.SOPClassUID, dataset.Modality = uid.UltrasoundMultiFrameImageStorage, "US"
    dataset.StudyInstanceUID, dataset.SeriesInstanceUID, dataset.FrameTime = "2.25.1", "2.25.2", 40
    dataset.set_pixel_data(clip, "RGB", 8)
    ybr = convert_color_space(clip, "RGB", "YBR_FULL")
    if encoding == "planar":
        dataset.PlanarConfiguration, dataset.PixelData = 1, np.moveaxis(clip, -1, 1).tobytes()
    elif encoding == "YBR_FULL":
        dataset.PhotometricInterpretation, dataset.PixelData = encoding, ybr.tobytes()
    elif encoding == "YBR_FULL_422":
        pixel_pairs = ybr.reshape(-1, 6)[:, [0, 3, 1, 2]]
        dataset.PhotometricInterpretation, dataset.PixelData = encoding, pixel_pairs.tobytes()
    elif encoding == "JPEG":
        frames = [bytes(imagecodecs.jpeg8_encode(frame, 90, subsampling="422")) for frame in clip]
        dataset.PhotometricInterpretation, dataset.PixelData = "YBR_FULL_422", encapsulate(frames)
        dataset.file_meta.TransferSyntaxUID = uid.JPEGBaseline8Bit
    dataset.save_as(path, enforce_file_format=True)
    return pydicom.dcmread(path).pixel_array


def read_image(name):
    is_tiff = name.endswith(".tif")
    return tifffile.imread(name) if is_tiff else imagecodecs.png_decode(Path(name).read_bytes())


@pytest.mark.parametrize("output_name", ["out.png", "out.tif", "out.ome.tif"])
@pytest.mark.parametrize("input_name", ["in.png", "in.tif"])
@pytest.mark.parametrize("pixels", [RGBA, RGBA[..., :3], RGBA.astype(np.uint8), PHOTOGRAPH])
def test_color_round_trip_preserves_channels_and_bit_depth(pixels, input_name, output_name):
    Path("in.png").write_bytes(imagecodecs.png_encode(np.ascontiguousarray(pixels)))
    tifffile.imwrite("in.tif", pixels, photometric="rgb")
    io.write(io.read(input_name, pixel_size=0.123), output_name)
    np.testing.assert_array_equal(read_image(output_name), pixels, strict=True)
    if output_name == "out.png":
        assert io.read(output_name).spacing == (0.123, 0.123)


@pytest.mark.parametrize(
    "options",
    [
        {"metadata": None},
        {"metadata": None, "compression": "jpeg"},
        {"imagej": True, "metadata": {"axes": "TYXS", "finterval": 2}},
        {"ome": True, "metadata": {"axes": "ZYXS", "PhysicalSizeZ": 2}},
    ],
    ids=str,
)
def test_color_tiff_stack_round_trip_preserves_the_grid(options):
    tifffile.imwrite("in.tif", create_clip(), photometric="rgb", **options)
    io.write(source := io.read("in.tif"), "out.tif")
    np.testing.assert_array_equal(tifffile.imread("out.tif"), tifffile.imread("in.tif"))
    result = io.read("out.tif")
    assert (result.axes, result.grid.spacing) == (source.axes, source.grid.spacing)


@pytest.mark.parametrize("name", ["in.png", "in.tif"])
def test_palette_image_is_written_as_rgb(name):
    (image := Image.fromarray(PHOTOGRAPH).quantize(16)).save(name)
    io.write(io.read(name), f"out{name}")
    np.testing.assert_array_equal(read_image(f"out{name}"), image.convert("RGB"))


@pytest.mark.parametrize("name", ["in.png", "in.jpg", "in.tif"])
def test_photograph_is_denoised_in_every_channel_and_keeps_its_profile(name):
    options = {"quality": 98, "subsampling": 0} if name == "in.jpg" else {}
    Image.fromarray(PHOTOGRAPH).save(name, icc_profile=b"profile", **options)
    smooth_file(name, f"out{name}")
    with Image.open(f"out{name}") as image:
        error = np.asarray(image) - CLEAN_PHOTOGRAPH
        assert image.info["icc_profile"] == b"profile"
    assert (error.std(axis=(0, 1)) < 3.5).all()
    assert (np.abs(error.mean(axis=(0, 1))) < 1).all()


def test_stain_on_a_large_white_background_is_denoised():
    pixels = np.full_like(PHOTOGRAPH, 240)
    pixels[:20] = PHOTOGRAPH[:20]
    Image.fromarray(pixels).save("in.png")
    smooth_file("in.png", "out.png")
    assert (read_image("out.png")[:16].std(axis=(0, 1)) < 3.5).all()


@pytest.mark.parametrize("rgb", [PHOTOGRAPH, create_clip()[0], create_clip()[1]])
def test_alpha_is_unchanged(rgb):
    alpha = RGBA[..., 3].astype(np.uint8)
    Image.fromarray(np.dstack([rgb, alpha])).save("in.png")
    smooth_file("in.png", "out.png")
    np.testing.assert_array_equal(read_image("out.png")[..., 3], alpha)
    assert read_image("out.png")[:16, :, 1].std() < 4


@pytest.mark.parametrize("encoding", ["RGB", "planar", "YBR_FULL", "YBR_FULL_422", "JPEG"])
def test_ultrasound_overlay_is_unchanged_and_gray_pixels_are_denoised(encoding):
    source = write_ultrasound("in.dcm", create_clip(), encoding)
    smooth_file("in.dcm", "out.dcm")
    dataset = pydicom.dcmread("out.dcm")
    result, spread = dataset.pixel_array, np.ptp(source, axis=-1)
    assert (dataset.PhotometricInterpretation, dataset.FrameTime) == ("RGB", 40)
    assert "restored by box" in dataset.DerivationDescription
    assert (spread[1:, 22:34, 29:48] > 150).all()
    np.testing.assert_array_equal(result[spread > 16], source[spread > 16])
    assert result[spread <= 4].std() < 0.3 * source[spread <= 4].std()
    np.testing.assert_array_equal(np.ptp(result, axis=-1), spread)


def test_overlay_values_do_not_affect_their_surroundings():
    results = []
    for name, color in {"red": (255, 250, 0), "blue": (0, 0, 40)}.items():
        write_ultrasound(f"{name}.dcm", create_clip(color))
        results.append(apply_to_color(io.read(f"{name}.dcm"), smooth_series).pixels)
        results[-1][1:, *OVERLAY] = 0
    np.testing.assert_array_equal(*results)


def test_filled_overlay_has_the_noise_of_its_surroundings():
    is_overlay = np.zeros(SHAPE, bool)
    is_overlay[OVERLAY] = True
    filled = fill_overlay(np.where(is_overlay, 1e4, SPECKLE[0]), is_overlay)
    assert np.diff(filled[OVERLAY]).std() == pytest.approx(15 * np.sqrt(2), rel=0.2)


def test_tinted_ultrasound_is_unchanged_with_a_warning(caplog):
    source = write_ultrasound("in.dcm", (create_clip() * [1, 0.8, 0.5]).astype(np.uint8))
    np.testing.assert_array_equal(apply_to_color(io.read("in.dcm"), smooth_series), source)
    assert "colored or tinted" in caplog.text


def test_stack_may_mix_gray_and_color_images():
    Path("in").mkdir()
    clip = create_clip()
    for index, pixels in enumerate([SPECKLE[0], *clip[1:]]):
        Image.fromarray(pixels).save(f"in/{index}.png")
    io.write(io.read("in"), "out.tif")
    np.testing.assert_array_equal(tifffile.imread("out.tif"), clip, strict=True)


@pytest.mark.parametrize("output_name", ["out.jpg", "out.npy", "out.nii", "out.h5"])
def test_format_with_too_few_channels_is_refused(output_name):
    Image.fromarray(RGBA.astype(np.uint8)).save("in.png")
    with pytest.raises(InputError, match="color image with 4 channels"):
        io.write(io.read("in.png"), output_name)
    assert [path.name for path in Path().iterdir()] == ["in.png"]


@pytest.mark.parametrize("name", ["examples_rgb_color.dcm", "examples_ybr_color.dcm"])
def test_restore_command_accepts_real_color_ultrasound(cli, name):
    dataset = pydicom.dcmread(PYDICOM_FILES / name)
    output = cli("restore", PYDICOM_FILES / name, "-o", "out.dcm", "--model", "median")
    source = io.read(PYDICOM_FILES / name).resolve_color().pixels.squeeze()
    result, is_colored = pydicom.dcmread("out.dcm").pixel_array, np.ptp(source, axis=-1) > 16
    assert np.abs(source - dataset.pixel_array).mean() < 1
    assert is_colored.any()
    assert "clipped" not in output
    np.testing.assert_array_equal(result[is_colored], source[is_colored])
    assert np.abs(result - source)[~is_colored].mean() > 0.5


@pytest.mark.parametrize(
    "command",
    [
        "restore in.png -o out.png --model low-dose-ct",
        "restore in.png -o out.png --model median --units hu",
        "simulate-noise in.png -o pairs.h5 --kind gaussian --level 0.1",
        "simulate-sparse-view in.png -o pairs.h5",
        "pair in.png clean.png -o pairs.h5",
    ],
)
def test_commands_that_need_grayscale_refuse_color(run_failing_command, command):
    for name in ("in.png", "clean.png"):
        Image.fromarray(PHOTOGRAPH).save(name)
    assert ".png is a color image" in run_failing_command(*command.split())


def test_simulator_refuses_a_color_series():
    Image.fromarray(PHOTOGRAPH).save("in.png")
    with pytest.raises(InputError, match=r"in\.png is a color image"):
        wavecnn.simulate_noise(
            io.read("in.png").resolve_color(), "pairs.h5", kind="gaussian", level=0.1
        )
