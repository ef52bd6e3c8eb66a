"""The demo: a simulated sparse-view scan of one clinical slice, and its restoration."""

from importlib import resources
from pathlib import Path

from wavecnn import presets
from wavecnn.datasets.reading import read_ct_series
from wavecnn.datasets.sparse_view import simulate_scan
from wavecnn.degradations.sparse_view import OversampledSlice, oversample_slice
from wavecnn.evaluation.figures import encode_png, plot_comparison
from wavecnn.evaluation.metrics import Score, score
from wavecnn.inference import reconstruct
from wavecnn.io.output.atomic import check_output, write_atomically
from wavecnn.recon.geometry import ParallelGeometry

VIEW_COUNT, MATRIX_SIZE = 90, 256


def load_sample_slice(size: int) -> OversampledSlice:
    """Load an abdominal slice in HU, for a matrix size of `size`.

    It is from The Cancer Imaging Archive's Pancreas-CT collection, which no preset was trained on.
    """
    (series,) = read_ct_series(str(resources.files("data_store") / "data" / "explicit_VR-UN.dcm"))
    (image,) = series
    # The file stores the slice upside down.
    return oversample_slice(series, image._replace(pixels=image.pixels[::-1]), size)


def run_demo(output_path: Path, model: presets.ModelLike) -> dict[str, Score]:
    """Scan the sample slice at 90 views, and plot the results of FBP and of `model`.

    Args:
        output_path: The PNG file to write. An existing file is replaced.
        model: An image or sinogram model: a name, a `.keras` file or a model.

    Returns:
        The scores of FBP and of `model` by label, within -1000 to 1000 HU.

    Raises:
        InputError: `model` cannot be loaded, or `output_path` cannot be written.
    """
    check_output(output_path, overwrite=True)
    model_name = presets.read_model_card(model).name
    sample = load_sample_slice(MATRIX_SIZE)
    geometry = ParallelGeometry(size=MATRIX_SIZE, angles=VIEW_COUNT, pixel_size=sample.pixel_size)
    (scan,) = simulate_scan([sample], [geometry])
    truth = scan.stack.truth[0]
    images = {
        f"FBP, {VIEW_COUNT} views": scan.image[0],
        model_name: reconstruct(scan.sinogram[0], geometry, model, units="hu"),
    }
    scores = {label: score(image, truth) for label, image in images.items()}
    panels = {f"{label}: {scores[label].psnr:.1f} dB": image for label, image in images.items()}
    with write_atomically(output_path, overwrite=True) as temporary_path:
        temporary_path.write_bytes(encode_png(plot_comparison({"truth": truth, **panels})))
    return scores
