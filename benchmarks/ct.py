"""Time the projector, `simulate-sparse-view` and startup, each against a peer.

python benchmarks/ct.py DICOM_DIRECTORY [--only projector|simulate|start]
"""

import argparse
import subprocess
import sys
import tempfile
import time
from functools import partial

import numpy as np
from timing import (
    WAVECNN_COMMAND,
    measure_command,
    print_comparison,
    print_comparison_header,
    time_fastest_call,
)

from wavecnn.recon import ParallelGeometry, Projector, to_attenuation
from wavecnn.recon.phantoms import random_phantom


def compare_operators(name, operator, astra_operator, inputs):
    """Print the times of both operators on `inputs`, and return ASTRA's output."""
    start = time.perf_counter()
    expected = astra_operator(inputs)
    astra_seconds = time.perf_counter() - start
    relative_error = np.linalg.norm(operator(inputs) - expected) / np.linalg.norm(expected)
    task = f"{name}, 64 slices of 512x512, 180 views (relative difference {relative_error:.1e})"
    print_comparison(task, time_fastest_call(partial(operator, inputs), 3), "ASTRA", astra_seconds)
    return expected


def time_projector():
    rng = np.random.default_rng(0)
    images = to_attenuation(np.stack([random_phantom(512, rng) for _ in range(64)]))
    geometry = ParallelGeometry(size=512, angles=180)
    projector, astra = Projector(geometry, "keras"), Projector(geometry, "astra")
    sinograms = compare_operators("Projection", projector.project, astra.project, images)
    compare_operators("FBP", projector.fbp, astra.fbp, sinograms)


def time_simulation(dicom_directory):
    with tempfile.TemporaryDirectory() as directory:
        command = ["simulate-sparse-view", dicom_directory, "-o", f"{directory}/p.h5"]
        seconds, peak_gb = measure_command(*command)
        astra_seconds, _ = measure_command(*command, "--overwrite", "--engine", "astra")
    task = f"`simulate-sparse-view` (peak {peak_gb:.2f} GB)"
    print_comparison(task, seconds, "`--engine astra`", astra_seconds)


def time_startup():
    seconds, keras_seconds = (
        time_fastest_call(partial(subprocess.run, command, capture_output=True, check=True), 4)
        for command in ([*WAVECNN_COMMAND, "--help"], [sys.executable, "-c", "import keras"])
    )
    print_comparison("`wavecnn --help`", seconds, "`import keras`", keras_seconds)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("dicom_directory", help="CT images to simulate from")
    parser.add_argument("--only", choices=["start", "simulate", "projector"])
    args = parser.parse_args()
    print_comparison_header()
    if args.only in (None, "start"):
        time_startup()
    if args.only in (None, "simulate"):
        time_simulation(args.dicom_directory)
    if args.only in (None, "projector"):
        time_projector()


if __name__ == "__main__":
    main()
