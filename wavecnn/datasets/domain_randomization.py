"""Sparse-view scans with randomized anatomy, geometry and dose, for `wavelet-residual-cnn`."""

import dataclasses
from collections.abc import Generator, Sequence, Set
from pathlib import Path

import numpy as np

from wavecnn.core.errors import require
from wavecnn.core.series import Series
from wavecnn.core.units import AIR_HU
from wavecnn.datasets.ct_augmentation import PHANTOM_FRACTION, load_ct_slices
from wavecnn.datasets.in_memory import TrainingImage
from wavecnn.datasets.pair_file import Condition, SliceBatch, check_seed, write_pair_file
from wavecnn.datasets.reading import (
    WriteResult,
    discover_readable_series,
    read_ct_series,
    write_readable_series,
)
from wavecnn.datasets.sampling import (
    apply_dihedral_transform,
    rotate_image,
    sample_balanced_indices,
    zoom_ct_slice,
)
from wavecnn.datasets.sparse_view import create_scan_attributes, simulate_scan
from wavecnn.degradations.low_dose import DICOM_MIN_HU
from wavecnn.degradations.sparse_view import OversampledSlice
from wavecnn.io.discovery.series import Inputs
from wavecnn.io.output.atomic import PathLike, check_output
from wavecnn.recon.geometry import FanGeometry, Geometry, ParallelGeometry
from wavecnn.recon.phantoms import random_phantom
from wavecnn.runtime.streams import map_in_threads

PHANTOM_SIZE = 512


def simulate_varied(
    inputs: Inputs,
    output: PathLike,
    scanners: int = 100,
    seed: int = 0,
    overwrite: bool = False,
    progress: bool = False,
) -> WriteResult:
    """Write a pair file in which each of many random geometries scans 32 or 64 images.

    An image is a randomly rotated, shifted and zoomed slice of `inputs`, or a random phantom, and
    has no neighboring slices.

    Args:
        inputs: Files and directories of CT, or series in HU. They are held in memory.
        output: The new HDF5 file.
        scanners: The number of random geometries.
        seed: The seed of all random choices.
        overwrite: Whether to replace an existing `output`.
        progress: Whether to show a progress bar.

    Returns:
        The number of images written. An unreadable series is omitted, logged and listed in the
        result's `failures`.

    Raises:
        InputError: An argument is invalid, `output` exists, or no CT series is readable.
    """
    require(scanners >= 1, f"`scanners` must be at least 1. Received: scanners={scanners}")
    check_seed(seed)
    sources, failures = discover_readable_series(inputs)
    sources = read_ct_series(sources)
    check_output(output, overwrite, [file for series in sources for file in series.input_files])

    def write_without(omitted: Set[Series]) -> int:
        slices = load_ct_slices([series for series in sources if series not in omitted])
        if not slices:
            return 0
        rngs = [np.random.default_rng([seed, index]) for index in range(scanners)]
        geometries = [_sample_geometry(rng) for rng in rngs]

        def simulate_stack(index: int) -> SliceBatch:
            return SliceBatch(index, [_simulate_scanner(slices, geometries[index], rngs[index])])

        def generate_batches(_: Path) -> Generator[SliceBatch, None, None]:
            yield from map_in_threads(simulate_stack, range(scanners))

        attributes = {**create_scan_attributes("keras"), "seed": seed}
        image_count = sum(map(_get_image_count, geometries))
        write_pair_file(
            output,
            generate_batches,
            attributes,
            image_count,
            overwrite=overwrite,
            progress=progress,
        )
        return image_count

    return write_readable_series(write_without, sources, failures)


def _get_image_count(geometry: Geometry) -> int:
    return 64 if geometry.size == 256 and geometry.views < 260 else 32


def _simulate_scanner(
    slices: Sequence[TrainingImage], geometry: Geometry, rng: np.random.Generator
) -> Condition:
    count = _get_image_count(geometry)
    images = [
        _sample_phantom(geometry.size, rng)
        if rng.random() < PHANTOM_FRACTION
        else _augment_slice(slices[index], geometry.size, rng)
        for index in sample_balanced_indices([image.patient for image in slices], count, rng)
    ]
    photons = 10 ** rng.uniform(4.2, 7, count) * (rng.random(count) < 0.4)
    filter_name = rng.choice(["ram-lak", "shepp-logan", "hann"], p=[0.94, 0.04, 0.02])
    (condition,) = simulate_scan(images, [geometry], photons, rng, "keras", filter_name)
    minima = np.where(rng.random((count, 1, 1)) < 0.08, DICOM_MIN_HU, -np.inf).astype(np.float32)
    return dataclasses.replace(condition, image=np.maximum(condition.image, minima))


def _sample_geometry(rng: np.random.Generator) -> Geometry:
    size = int(rng.choice([256, 320, 384, 512], p=[0.62, 0.08, 0.08, 0.22]))
    low, high = [(28, 60), (60, 220), (220, 720)][rng.choice(3, p=[0.15, 0.72, 0.13])]
    view_count = round(low * (high / low) ** rng.random())
    bin_width = 1 if rng.random() < 0.85 else rng.uniform(0.6, 1.4)
    if rng.random() < 0.2:
        source_to_axis, magnification = size * rng.uniform(1.2, 3), rng.uniform(1.2, 2)
        geometry: Geometry = FanGeometry(
            size=size,
            angles=round(view_count * rng.uniform(1, 2)),
            pitch=bin_width * magnification,
            source_to_axis=source_to_axis,
            source_to_detector=source_to_axis * magnification,
            detector=str(rng.choice(["flat", "curved"])),
        )
        if rng.random() < 0.3:  # a short scan
            fan_angle = 2 * np.degrees(geometry.compute_fan_angles(np.array(geometry.bins)))
            geometry = geometry.replace(angles=np.linspace(0, 180 + fan_angle, geometry.views))
    else:
        geometry = ParallelGeometry(size=size, angles=view_count, pitch=bin_width)
    angles = np.array(geometry.angles)
    if rng.random() < 0.08:  # angular jitter
        angles += rng.uniform(-1, 1, len(angles)) * angles[1]
    if rng.random() < 0.3:
        angles += rng.uniform(0, 360)
        geometry = geometry.replace(center=geometry.center + rng.uniform(-0.5, 0.5))
    return geometry.replace(angles=angles)


def _augment_slice(image: TrainingImage, size: int, rng: np.random.Generator) -> OversampledSlice:
    hu = image.pixels
    if rng.random() < 0.4:
        hu = rotate_image(hu, rng.normal(0, 25), AIR_HU)
    # Padding one side of each axis shifts the center.
    margins = [(0, margin)[:: rng.choice([1, -1])] for margin in 2 * rng.integers(0, 24, 2)]
    transform_index = 4 * (rng.random() < 0.5) + int(rng.integers(4))
    hu = apply_dihedral_transform(np.pad(hu, margins, "minimum"), transform_index)
    hu = (hu - AIR_HU) * np.float32(rng.uniform(0.93, 1.07)) + AIR_HU
    zoom = 1 if rng.random() < 0.3 else 2 ** rng.uniform(-0.45, 0.3)
    source_width = max(image.pixels.shape) * zoom
    fine, padding = zoom_ct_slice(hu, 2 * size, source_width), np.zeros((size, size), bool)
    return OversampledSlice(fine, padding, source_width * image.pixel_size / size, image.patient)


def _sample_phantom(size: int, rng: np.random.Generator) -> OversampledSlice:
    phantom = random_phantom(PHANTOM_SIZE, rng)
    fine = zoom_ct_slice(phantom, 2 * size, PHANTOM_SIZE * rng.uniform(0.9, 1.1))
    pixel_size = rng.uniform(180, 360) / size
    return OversampledSlice(fine, np.zeros((size, size), bool), pixel_size, "phantom")
