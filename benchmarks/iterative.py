"""Time `sparse-view-dc` against svmbir, on 32 slices at each matrix size.

    pip install svmbir
    python benchmarks/iterative.py DICOM_DIRECTORY [--size 256|512]

Both times exclude one-time setup: compilation for wavecnn, and the system matrix for svmbir.
"""

import argparse
import itertools
import os
import tempfile
import time

import numpy as np
from timing import print_comparison, print_comparison_header, time_call

import wavecnn
from wavecnn.datasets.reading import read_ct_series
from wavecnn.datasets.sparse_view import simulate_scan
from wavecnn.degradations.sparse_view import oversample_slice
from wavecnn.evaluation import score
from wavecnn.recon import ParallelGeometry, to_hu

SLICE_COUNT = 32
VIEWS_BY_SIZE = {256: 90, 512: 120}


def reconstruct_with_svmbir(sinograms, geometry, cache_directory, **options):
    import svmbir

    return svmbir.recon(
        np.ascontiguousarray(sinograms.transpose(1, 0, 2)),
        np.radians(geometry.angles),
        num_rows=geometry.size,
        num_cols=geometry.size,
        snr_db=45,
        sharpness=0.5,
        b_interslice=0,
        roi_radius=0.75 * geometry.size,
        num_threads=os.cpu_count(),
        svmbir_lib_path=cache_directory,
        verbose=0,
        **options,
    ).transpose(0, 2, 1)


def compare_methods(slices, size, cache_directory):
    """Print the time and PSNR of both methods on `slices`, a list of `(series, slice)`."""
    geometry = ParallelGeometry(size=size, angles=VIEWS_BY_SIZE[size])
    (scans,) = simulate_scan([oversample_slice(*item, size) for item in slices], [geometry])
    sinograms = scans.sinogram / scans.stack.pixel_size[:, None, None].astype(np.float32)
    model = wavecnn.load_model("sparse-view-dc")
    methods = {
        "wavecnn": lambda: wavecnn.reconstruct(sinograms, geometry, model),
        "svmbir": lambda: reconstruct_with_svmbir(sinograms, geometry, cache_directory),
    }
    first_call_seconds = time_call(methods["wavecnn"]) / len(slices)
    reconstruct_with_svmbir(sinograms, geometry, cache_directory, max_iterations=1)
    seconds, psnrs = {}, {}
    for name, reconstruct in methods.items():
        start = time.perf_counter()
        images = reconstruct()
        seconds[name] = (time.perf_counter() - start) / len(slices)
        scores = map(score, to_hu(images), scans.stack.truth)
        psnrs[name] = round(float(np.mean([quality.psnr for quality in scores])), 2)
    task = f"`sparse-view-dc`, one {size}x{size} slice, {geometry.views} views"
    print_comparison(task, seconds["wavecnn"], "svmbir", seconds["svmbir"])
    print(f"With compilation: {first_call_seconds * 1000:.0f} ms per slice. PSNR: {psnrs}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("dicom_directory", help="CT images, which are repeated up to 32 slices")
    parser.add_argument("--size", type=int, choices=VIEWS_BY_SIZE, help="the matrix size")
    args = parser.parse_args()
    all_slices = (
        (series, image) for series in read_ct_series(args.dicom_directory) for image in series
    )
    slices = list(itertools.islice(itertools.cycle(all_slices), SLICE_COUNT))
    print_comparison_header()
    with tempfile.TemporaryDirectory() as cache_directory:
        for size in [args.size] if args.size else VIEWS_BY_SIZE:
            compare_methods(slices, size, cache_directory)


if __name__ == "__main__":
    main()
