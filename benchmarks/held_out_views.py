"""Reconstruct every fourth view of a measured scan, and score the prediction of the other views.

python benchmarks/held_out_views.py tooth.h5 [--plot tooth.png]
"""

import argparse

import numpy as np

import wavecnn
from wavecnn.baselines import TV
from wavecnn.evaluation.figures import plot_comparison

PLOTTED_METHODS = ("fbp", "sirt", "tv", "sparse-view-dc")
OTHER_METHODS = ("sparse-view", TV(0.5, iterations=300), TV(2, iterations=300))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("scan", help="a Data Exchange HDF5 file")
    parser.add_argument("--plot", default="tooth.png")
    args = parser.parse_args()
    series, geometry = wavecnn.read_scan(args.scan)
    print(f"The center of rotation is at bin {geometry.center:.2f}")
    sinograms, is_input = series.pixels, np.arange(geometry.views) % 4 == 0
    held_out_projector = wavecnn.recon.Projector(geometry[~is_input], "keras")
    held_out_views = sinograms[:, ~is_input]
    reference = wavecnn.reconstruct(sinograms[0], geometry)
    panels = {f"FBP, all {geometry.views} views": reference}
    for method in (*PLOTTED_METHODS, *OTHER_METHODS):
        images = wavecnn.reconstruct(sinograms[:, is_input], geometry[is_input], method)
        residual = held_out_projector.project(images) - held_out_views
        print(f"{method}: {np.linalg.norm(residual) / np.linalg.norm(held_out_views):.5f}")
        if method in PLOTTED_METHODS:
            panels[f"{method}, {is_input.sum()} views"] = images[0]
    window_high, margin = 1.1 * np.quantile(reference, 0.999), geometry.size // 6
    crops = {title: image[margin:-margin, margin:-margin] for title, image in panels.items()}
    figure = plot_comparison(crops, (-0.1 * window_high, window_high), panel_size=2.6)
    figure.savefig(args.plot, dpi=100)


if __name__ == "__main__":
    main()
