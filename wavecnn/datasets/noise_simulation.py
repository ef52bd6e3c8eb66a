"""Pair files of clean images with added image-domain or low-dose CT noise."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Unpack

import numpy as np

from wavecnn.core.errors import require
from wavecnn.core.fov_mask import mark_fov_padding
from wavecnn.core.series import Series, Slice
from wavecnn.core.units import HU_RANGE, MU_WATER
from wavecnn.datasets.normalization import normalize_to_unit_range
from wavecnn.datasets.pair_file import Condition, Stack
from wavecnn.datasets.reading import (
    WriteResult,
    discover_readable_series,
    read_ct_series,
)
from wavecnn.datasets.simulation import MAX_CT_SIZE, Simulation, StackPlan
from wavecnn.datasets.volumes import compute_pixel_size
from wavecnn.degradations.low_dose import DoseParameters, create_dose_geometry, simulate_dose_noise
from wavecnn.degradations.noise import add_noise, check_noise
from wavecnn.degradations.sparse_view import clip_to_air
from wavecnn.io.discovery.series import Inputs
from wavecnn.io.options import ReadKeywords, SeriesNumbers
from wavecnn.io.output.atomic import PathLike
from wavecnn.recon.filters import WINDOWS, check_filter
from wavecnn.recon.noise import check_electronic, check_photons
from wavecnn.recon.projector import Projector, choose_engine
from wavecnn.runtime.streams import compute_batch_size

StackRow = tuple[np.ndarray, np.ndarray, str, float]
"""The `truth`, `padding`, `patient` and `pixel_size` of one slice of a `Stack`."""


def simulate_noise(
    inputs: Inputs,
    output: PathLike,
    kind: str,
    level: float,
    *,
    correlation: float = 0,
    seed: int = 0,
    series: SeriesNumbers = None,
    overwrite: bool = False,
    progress: bool = False,
    scheduler: str | None = None,
    **options: Unpack[ReadKeywords],
) -> WriteResult:
    """Write a pair file of images that are normalized to 0..1 and degraded by one kind of noise.

    Args:
        inputs: Files, directories and series of clean images.
        output: The new HDF5 file.
        kind: The noise kind of `wavecnn.datasets.add_noise`.
        level: The noise level of `add_noise`.
        correlation: The standard deviation of a Gaussian blur of the noise, in pixels.
        seed: The seed of the noise.
        series: The series numbers to use from each path, as `wavecnn info` lists them.
        overwrite: Whether to replace an existing `output`.
        progress: Whether to show a progress bar.
        scheduler: The address of a Dask scheduler, whose workers then share the series.
        **options: See `wavecnn.io.ReadOptions`.

    Returns:
        The number of slices written. An unreadable series is omitted, logged and listed in the
        result's `failures`.

    Raises:
        InputError: An argument is invalid, `output` exists, or no series is readable.

    Examples:
        >>> np.save("clean.npy", np.ones((3, 32, 32)))
        >>> result = simulate_noise("clean.npy", "noise.h5", "rician", 0.05)
        >>> result, result.failures
        (3, [])
    """
    check_noise(kind, level, correlation)
    sources, failures = discover_readable_series(inputs, series, scheduler, **options)
    sources = [mark_fov_padding(source) if source.units == "hu" else source for source in sources]

    def degrade_stack(stack: Stack, rng: np.random.Generator) -> Condition:
        noisy = np.array([add_noise(image, kind, level, rng, correlation) for image in stack.truth])
        return Condition(stack, f"{kind} {level:g}", noisy)

    attributes = {
        "task": "denoise",
        "units": "any",
        "data_range": (0, 1),
        "correlation": correlation,
    }
    simulation = _create_simulation(normalize_to_unit_range, degrade_stack, attributes)
    plans = _plan_stacks(sources)
    return simulation.write(plans, failures, output, seed, overwrite, progress, scheduler)


def simulate_low_dose(
    inputs: Inputs,
    output: PathLike,
    photons: float = 5e4,
    *,
    electronic: float = 2,
    filter: str = "ram-lak",
    geometry: str = "parallel",
    views: int = 720,
    engine: str = "auto",
    seed: int = 0,
    series: SeriesNumbers = None,
    overwrite: bool = False,
    progress: bool = False,
    scheduler: str | None = None,
    **options: Unpack[ReadKeywords],
) -> WriteResult:
    """Write a pair file of CT slices with the noise of a lower dose added.

    Args:
        inputs: Files and directories of CT, or series in HU. Their pixels must be square.
        output: The new HDF5 file.
        photons: Incident photons per view and detector bin. A bin is one pixel wide.
        electronic: The standard deviation of the electronic noise, in photons.
        filter: The reconstruction filter, which shapes the noise spectrum.
        geometry: `"parallel"`, or `"fan"` with a curved detector.
        views: The number of views.
        engine: The projector engine: `"auto"`, `"keras"`, `"astra"` or `"astra-cuda"`.
        seed: The seed of the noise.
        series: The series numbers to use from each path, as `wavecnn info` lists them.
        overwrite: Whether to replace an existing `output`.
        progress: Whether to show a progress bar.
        scheduler: The address of a Dask scheduler, whose workers then share the series.
        **options: See `wavecnn.io.ReadOptions`.

    Returns:
        The number of slices written. An unreadable series is omitted, logged and listed in the
        result's `failures`.

    Raises:
        InputError: An argument is invalid, `output` exists, no CT series is readable, or a series
            is too large or has pixels that are not square or of unknown size.
    """
    check_photons(photons)
    check_electronic(electronic)
    check_filter(filter)
    sources, failures = discover_readable_series(inputs, series, scheduler, **options)
    sources = read_ct_series(sources)
    for source in sources:
        _check_dose_source(source)
    geometries = {
        side: create_dose_geometry(geometry, _round_up_scanner_size(side), views)
        for side in {max(source.shape[-2:]) for source in sources}
    }
    engine = choose_engine(engine, [geometries[max(geometries)]] * 2, sum(map(len, sources)))

    def degrade_stack(stack: Stack, rng: np.random.Generator) -> Condition:
        slice_count = len(stack.truth)
        projector = Projector(geometries[max(stack.truth.shape[1:])], engine)
        parameters = [DoseParameters(photons, electronic, WINDOWS[filter])] * slice_count
        pixel_sizes = stack.pixel_size.tolist()
        noise = simulate_dose_noise(stack.truth, pixel_sizes, projector, parameters, rng)
        label, doses = f"{photons:g} photons", np.full(slice_count, float(photons))
        return Condition(stack, label, stack.truth + noise * ~stack.padding, photons=doses)

    attributes = {
        "task": "low-dose",
        "units": "hu",
        "data_range": HU_RANGE,
        "mu_water": MU_WATER,
        "engine": engine,
        "filter": filter,
        "electronic": electronic,
        "beam": geometry,
        "views": views,
    }
    simulation = _create_simulation(lambda _, image: clip_to_air(image), degrade_stack, attributes)
    plans = _plan_stacks(sources)
    return simulation.write(plans, failures, output, seed, overwrite, progress, scheduler)


def _check_dose_source(series: Series) -> None:
    assert series.spacing
    require(
        math.isclose(*series.spacing, rel_tol=0.01),
        "a low-dose simulation needs axial slices with square pixels. "
        f"Received: {series.spacing[0]:g} x {series.spacing[1]:g} mm in {series.name}",
    )
    require(
        max(series.shape[-2:]) <= MAX_CT_SIZE,
        f"a low-dose simulation is limited to a matrix size of {MAX_CT_SIZE}. "
        f"Received: shape {series.shape} in {series.name}",
    )


def _round_up_scanner_size(side: int) -> int:
    """Return a power of two or a multiple of 128, since the projector is compiled for each size."""
    return min(2 ** math.ceil(math.log2(side)), 128 * math.ceil(side / 128))


def _create_simulation(
    compute_truth: Callable[[Series, Slice], np.ndarray],
    degrade_stack: Callable[[Stack, np.random.Generator], Condition],
    attributes: Mapping[str, object],
) -> Simulation[StackRow]:
    def prepare_slice(series: Series, image: Slice, patient_hash: str) -> StackRow:
        padding = np.zeros(image.pixels.shape, bool) if image.padding is None else image.padding
        return compute_truth(series, image), padding, patient_hash, compute_pixel_size(series)

    def degrade_batch(rows: list[StackRow], rng: np.random.Generator) -> list[Condition]:
        return [degrade_stack(Stack(*map(np.array, zip(*rows, strict=True))), rng)]

    return Simulation(prepare_slice, degrade_batch, attributes)


def _plan_stacks(sources: Sequence[Series]) -> list[StackPlan]:
    """Group `sources` by slice shape."""
    sources_by_shape = defaultdict(list)
    for series in sources:
        sources_by_shape[series.shape[-2:]].append(series)
    return [
        StackPlan(group, compute_batch_size(math.prod(shape), 2**23))
        for shape, group in sources_by_shape.items()
    ]
