"""Time `restore` on DICOM, excluding startup, and measure its peak memory.

    python benchmarks/files.py SERIES_DIRECTORY JPEG2000_DIRECTORY [--only NAME]

The slices of the series are repeated up to the required slice counts.
"""

import argparse
import itertools
import tempfile
from functools import partial
from pathlib import Path

import keras
import numpy as np
import pydicom
from timing import (
    measure_command,
    print_comparison,
    print_comparison_header,
    time_call,
    time_fastest_call,
)

import wavecnn
from wavecnn.runtime.tiling import predict_windows


def write_repeated_series(source_directory, output_directory, slice_count):
    output_directory.mkdir()
    datasets = [pydicom.dcmread(path) for path in wavecnn.io.read(source_directory).files]
    for index, dataset in zip(range(slice_count), itertools.cycle(datasets)):
        dataset.ImagePositionPatient[2], dataset.SOPInstanceUID = index, pydicom.uid.generate_uid()
        dataset.save_as(output_directory / f"{index}.dcm")
    return output_directory


def copy_with_pydicom(input_directory, output_directory):
    """Sort by position, rescale to HU and back, assign new UIDs and save, in plain pydicom."""
    output_directory.mkdir()
    datasets = map(pydicom.dcmread, input_directory.iterdir())
    series_uid = pydicom.uid.generate_uid()
    for index, dataset in enumerate(sorted(datasets, key=lambda ds: ds.ImagePositionPatient[2])):
        slope, intercept = dataset.RescaleSlope, dataset.RescaleIntercept
        hu = (dataset.pixel_array * slope + intercept).astype(np.float32)
        pixels = np.rint((hu - intercept) / slope).astype(dataset.pixel_array.dtype)
        dataset.set_pixel_data(pixels, "MONOCHROME2", dataset.BitsStored)
        dataset.SeriesInstanceUID = series_uid
        dataset.save_as(output_directory / f"{index}.dcm")


def time_identity_model(args, directory):
    source = write_repeated_series(args.series_directory, directory / "input", 300)
    model = wavecnn.models.wrap(keras.layers.Identity(), "hu", radius=0)
    # Both times vary by 20% between runs, so the runs alternate and the medians are reported.
    timings = [
        (
            time_call(partial(wavecnn.restore_files, source, directory / f"wavecnn{index}", model)),
            time_call(partial(copy_with_pydicom, source, directory / f"pydicom{index}")),
        )
        for index in range(7)
    ]
    seconds, pydicom_seconds = np.median(timings, 0)
    task = "Read and write 300 DICOM slices, identity model"
    print_comparison(task, seconds, "a pydicom loop", pydicom_seconds)


def time_io_overlap(args, directory):
    source = write_repeated_series(args.series_directory, directory / "input", 300)
    predictor = wavecnn.presets.load_predictor("wavelet-residual-cnn")
    images = wavecnn.io.read(source).pixels
    predict_windows(predictor, images[:2])
    seconds = time_call(partial(wavecnn.restore_files, source, directory / "output", predictor))
    model_seconds = time_call(partial(predict_windows, predictor, images))
    task = "Restore 300 DICOM slices, `wavelet-residual-cnn`"
    print_comparison(task, seconds, "the model alone", model_seconds)


def time_jpeg2000_decoding(args, directory):
    series = max(wavecnn.io.read_all(args.jpeg2000_directory), key=len)
    seconds = time_fastest_call(lambda: series.pixels, 3)
    pydicom_seconds = time_call(lambda: [pydicom.dcmread(p).pixel_array for p in series.files])
    task = f"Read {len(series)} JPEG 2000 slices"
    print_comparison(task, seconds, "a pydicom loop", pydicom_seconds)


def measure_peak_memory(args, directory):
    for count in (200, 2000):
        source = write_repeated_series(args.series_directory, directory / f"input{count}", count)
        output = directory / f"output{count}"
        seconds, peak_gb = measure_command("restore", source, "-o", output, "--model", args.model)
        print(f"`restore` of {count} slices with {args.model}: {seconds:.1f} s, {peak_gb:.2f} GB")


BENCHMARKS = {
    "plain": time_identity_model,
    "overlap": time_io_overlap,
    "jpeg2000": time_jpeg2000_decoding,
    "memory": measure_peak_memory,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("series_directory", help="an uncompressed CT series")
    parser.add_argument("jpeg2000_directory", help="DICOM compressed as JPEG 2000")
    parser.add_argument("--model", default="wavelet-residual-cnn", help="for the memory benchmark")
    parser.add_argument("--only", choices=BENCHMARKS)
    args = parser.parse_args()
    print_comparison_header()
    for name in [args.only] if args.only else BENCHMARKS:
        with tempfile.TemporaryDirectory() as directory:
            BENCHMARKS[name](args, Path(directory))


if __name__ == "__main__":
    main()
