"""Measure the time and peak memory of the commands on large synthetic inputs.

python benchmarks/large.py [--only scan|image]
"""

import argparse
import tempfile
from pathlib import Path

import h5py
import numpy as np
from timing import measure_command, print_header, print_row

from wavecnn.recon import ParallelGeometry
from wavecnn.recon.phantoms import Ellipse, project_ellipses

BIN_COUNT, INCIDENT_COUNTS = 2048, 3e4


def print_command_cost(task, *arguments):
    seconds, peak_gb = measure_command(*arguments, "--overwrite")
    print_row(task, f"{seconds:.0f} s", f"{peak_gb:.2f} GB")


def measure_large_scans(directory):
    geometry = ParallelGeometry(size=BIN_COUNT, angles=90, bins=BIN_COUNT)
    scan_path, output_path = directory / "scan.h5", directory / "output.tif"
    cases = [("fbp", 64, 800), ("sparse-view-dc", 3, 800), ("sparse-view-dc", 2, 1200)]
    for model, row_count, object_radius in cases:
        sinogram = project_ellipses([Ellipse(1e-3, object_radius, 700, 40, 20)], geometry)
        counts = np.uint16(INCIDENT_COUNTS * np.exp(-sinogram))
        with h5py.File(scan_path, "w") as file:
            file["exchange/data"] = counts[:, None].repeat(row_count, 1)
            flat_field = np.full((1, row_count, BIN_COUNT), INCIDENT_COUNTS, np.uint16)
            file["exchange/data_white"] = flat_field
        task = f"`reconstruct`, `{model}`, {row_count} rows of {BIN_COUNT:,} bins and 90 views"
        if 2 * object_radius > BIN_COUNT:
            task += ", object wider than the detector"
        print_command_cost(task, "reconstruct", scan_path, "-o", output_path, "--model", model)


def measure_large_image(directory):
    input_path, output_path = directory / "input.npy", directory / "output.npy"
    np.save(input_path, np.random.default_rng(0).integers(-999, 999, (8192, 8192), np.int16))
    task = "`restore`, `sparse-view`, one 8,192 x 8,192 image"
    print_command_cost(task, "restore", input_path, "-o", output_path, "--units", "hu")


BENCHMARKS = {"scan": measure_large_scans, "image": measure_large_image}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", choices=BENCHMARKS)
    args = parser.parse_args()
    print_header("Task", "Time", "Peak memory")
    with tempfile.TemporaryDirectory() as directory:
        for name in [args.only] if args.only else BENCHMARKS:
            BENCHMARKS[name](Path(directory))


if __name__ == "__main__":
    main()
