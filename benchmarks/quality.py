"""Measure PSNR against view count and dose, and on fan-beam scans, at a matrix size of 256.

python benchmarks/quality.py DICOM_DIRECTORY [--plot views.png] [--only views|fan]
"""

import argparse

import numpy as np
from matplotlib.figure import Figure

import wavecnn
from wavecnn.datasets.reading import read_ct_series
from wavecnn.datasets.sparse_view import simulate_scan
from wavecnn.degradations.sparse_view import oversample_slice
from wavecnn.evaluation import score
from wavecnn.recon import FanGeometry, ParallelGeometry

MATRIX_SIZE = 256
VIEW_COUNTS = (30, 45, 90, 180, 360, 720)
PHOTONS_BY_LABEL = {"no noise": 0, "1,000,000 photons": 1e6, "50,000 photons": 5e4}
PRESETS = ("sparse-view", "sparse-view-dc")


def compute_mean_psnrs(slices, geometry, photons, model_names):
    """Return the mean PSNR in dB of FBP and of each model, by name."""
    (scans,) = simulate_scan(slices, [geometry], photons, np.random.default_rng(0), "keras")
    sinograms = scans.sinogram / scans.stack.pixel_size[:, None, None]
    results = {"FBP": scans.image}
    for name in model_names:
        results[name] = wavecnn.reconstruct(sinograms, geometry, name, units="hu")
    truths, paddings = scans.stack.truth, scans.stack.padding
    return {
        name: np.mean([quality.psnr for quality in map(score, images, truths, paddings)])
        for name, images in results.items()
    }


def sweep_views_and_doses(slices, plot_path):
    model_names, psnrs = ("tv", *PRESETS), {}
    for views in VIEW_COUNTS:
        geometry = ParallelGeometry(size=MATRIX_SIZE, angles=views)
        for dose, photons in PHOTONS_BY_LABEL.items():
            psnrs[dose, views] = compute_mean_psnrs(slices, geometry, photons, model_names)
            cells = (f"{name} {psnr:.2f}" for name, psnr in psnrs[dose, views].items())
            print(views, dose, *cells, sep=", ", flush=True)
    figure = Figure((11, 3.8), layout="constrained")
    panels = figure.subplots(1, len(PHOTONS_BY_LABEL), sharey=True)
    for axes, dose in zip(panels, PHOTONS_BY_LABEL, strict=True):
        for name in ("FBP", *model_names):
            values = [psnrs[dose, views][name] for views in VIEW_COUNTS]
            axes.plot(VIEW_COUNTS, values, "o-", label=name)
        axes.set(title=dose, xlabel="views", xscale="log")
        axes.set_xticks(VIEW_COUNTS, map(str, VIEW_COUNTS))
        axes.minorticks_off()
        axes.grid(alpha=0.3)
    panels[0].set_ylabel("PSNR (dB)")
    panels[0].legend()
    figure.savefig(plot_path, dpi=100)


def compare_fan_geometries(slices):
    # With an odd view count, no two central rays of a full rotation are collinear.
    for views in (91, 181):
        geometries = {"parallel": ParallelGeometry(size=MATRIX_SIZE, angles=views)}
        for detector, source_to_axis, magnification in (("flat", 400, 2), ("curved", 600, 1.2)):
            geometries[f"{detector} fan, magnification {magnification}"] = FanGeometry(
                size=MATRIX_SIZE,
                angles=views,
                source_to_axis=source_to_axis,
                source_to_detector=source_to_axis * magnification,
                detector=detector,
            )
        for label, geometry in geometries.items():
            psnrs = compute_mean_psnrs(slices, geometry, 0, PRESETS)
            gains = (f"{name} {psnrs[name] - psnrs['FBP']:+.2f}" for name in PRESETS)
            print(views, label, f"FBP {psnrs['FBP']:.2f}", *gains, sep=", ", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("dicom_directory", help="CT images that no preset was trained on")
    parser.add_argument("--plot", default="views.png")
    parser.add_argument("--only", choices=["views", "fan"])
    args = parser.parse_args()
    slices = [
        oversample_slice(series, image, MATRIX_SIZE)
        for series in read_ct_series(args.dicom_directory)
        for image in series
    ]
    if args.only in (None, "views"):
        sweep_views_and_doses(slices, args.plot)
    if args.only in (None, "fan"):
        compare_fan_geometries(slices)


if __name__ == "__main__":
    main()
