"""Pair files of simulated sparse-view scans of clean CT slices."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Unpack

import numpy as np

from wavecnn.core.errors import require
from wavecnn.core.units import HU_RANGE, MU_WATER, to_attenuation
from wavecnn.datasets.pair_file import Condition, Stack
from wavecnn.datasets.reading import (
    WriteResult,
    discover_readable_series,
    read_ct_series,
)
from wavecnn.datasets.simulation import MAX_CT_SIZE, Simulation, StackPlan
from wavecnn.degradations.resample import downsample_2x
from wavecnn.degradations.scanners import BEAM_KINDS, create_default_geometry
from wavecnn.degradations.sparse_view import (
    OversampledSlice,
    oversample_slice,
    scan_and_reconstruct,
)
from wavecnn.io.discovery.series import Inputs
from wavecnn.io.options import ReadKeywords, SeriesNumbers
from wavecnn.io.output.atomic import PathLike
from wavecnn.recon.filters import check_filter
from wavecnn.recon.geometry import Geometry, select_view_indices
from wavecnn.recon.geometry_file import build_geometry, read_fields
from wavecnn.recon.noise import check_photons
from wavecnn.recon.projector import METHODS, choose_engine
from wavecnn.runtime.streams import compute_batch_size

DEFAULT_VIEW_COUNTS = (90, 120, 180)
DEFAULT_SIZE = 256


def simulate_sparse_view(
    inputs: Inputs,
    output: PathLike,
    views: Sequence[int] | None = None,
    size: int | None = None,
    *,
    photons: float | None = None,
    geometry: PathLike | Geometry = "parallel",
    filter: str = "ram-lak",
    engine: str = "auto",
    seed: int = 0,
    series: SeriesNumbers = None,
    overwrite: bool = False,
    progress: bool = False,
    scheduler: str | None = None,
    **options: Unpack[ReadKeywords],
) -> WriteResult:
    """Write a pair file of sparse-view scans, with one condition for each view count.

    Args:
        inputs: Files and directories of CT, or series in HU.
        output: The new HDF5 file.
        views: The view counts. Defaults to that of `geometry`, or else 90, 120 and 180.
        size: The matrix size of the results. Defaults to that of `geometry`, or else 256.
        photons: Incident photons per view and detector bin. None adds no noise.
        geometry: `"parallel"` or `"fan"` for a scanner that is scaled to each slice; or a geometry
            or its JSON file, in mm, to whose field of view the slices are cropped or padded.
        filter: The FBP filter.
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
            states no pixel size.

    Examples:
        >>> np.save("ct.npy", np.zeros((2, 32, 32)))
        >>> simulate_sparse_view("ct.npy", "pairs.h5", [20], 16, units="hu", pixel_size=1)
        2
    """
    geometries = create_geometries(geometry, views, size)
    size = geometries[0].size
    field_of_view = None if geometry in BEAM_KINDS else size * geometries[0].pixel_size
    require(size <= MAX_CT_SIZE, f"`size` must be at most {MAX_CT_SIZE}. Received: size={size}")
    check_filter(filter)
    if photons is not None:
        check_photons(photons)
    sources, failures = discover_readable_series(inputs, series, scheduler, **options)
    sources = read_ct_series(sources)
    fine_geometries = [scanner.resize_grid(2 * size) for scanner in geometries]
    engine = choose_engine(engine, fine_geometries, sum(map(len, sources)))
    simulation = Simulation(
        lambda source, image, patient: oversample_slice(
            source, image, size, field_of_view, patient
        ),
        lambda batch, rng: simulate_scan(batch, geometries, photons or 0, rng, engine, filter),
        {**create_scan_attributes(engine), "filter": filter},
    )
    plans = [StackPlan(sources, compute_batch_size(4 * size**2, 2**24))]
    return simulation.write(plans, failures, output, seed, overwrite, progress, scheduler)


def simulate_scan(
    slices: Sequence[OversampledSlice],
    geometries: Sequence[Geometry],
    photons: float | np.ndarray = 0,
    rng: np.random.Generator | None = None,
    engine: str = "auto",
    filter: str = "ram-lak",
) -> list[Condition]:
    """Scan `slices` with each of `geometries`, in memory.

    Args:
        slices: Oversampled for the grid size of `geometries`.
        geometries: The scanners, which are scaled to each slice's pixel size.
        photons: Incident photons per view and bin, for all slices or for each. 0 adds no noise.
        rng: The source of the photon noise.
        engine: The projector engine.
        filter: The FBP filter.

    Returns:
        One condition for each geometry, with its sinograms and its FBP images in HU.
    """
    fine, padding, pixel_sizes, patients = map(np.array, zip(*slices, strict=True))
    stack = Stack(downsample_2x(fine), padding, patients, pixel_sizes)
    attenuation = to_attenuation(fine)
    doses = np.broadcast_to(photons, len(fine)).astype(float)
    conditions = []
    for geometry in geometries:
        sinograms, images = scan_and_reconstruct(
            attenuation, pixel_sizes, geometry, doses, rng, engine, filter
        )
        label = f"{geometry.views} views"
        conditions.append(Condition(stack, label, images, geometry, sinograms, doses))
    return conditions


def create_geometries(
    geometry: PathLike | Geometry, views: Sequence[int] | None, size: int | None
) -> list[Geometry]:
    """Return one geometry for each view count, from the arguments of `simulate_sparse_view`."""
    if geometry in BEAM_KINDS:
        size = DEFAULT_SIZE if size is None else size
        # A fan has the same source distances and field of view at every size.
        pixel_size = DEFAULT_SIZE / max(size, 1) if geometry == "fan" else 1
        scanner = create_default_geometry(str(geometry), size, 1, pixel_size=pixel_size)
        angles = None
    else:
        fields = geometry.to_dict() if isinstance(geometry, Geometry) else read_fields(geometry)
        require(
            {"pitch", "pixel_size"} & set(fields),
            f"`geometry` must state a pitch or a pixel_size. Received: {geometry}, with neither",
        )
        defaults = {"angles": 1} if "bins" in fields else {"angles": 1, "size": DEFAULT_SIZE}
        scanner, angles = build_geometry(defaults | fields), fields.get("angles")
        scanner = scanner if size is None else scanner.resize_grid(size)
    if views is None:
        views = DEFAULT_VIEW_COUNTS if angles is None else [scanner.views]
    require(
        0 < len(set(views)) == len(views),
        f"`views` must list at least one view count, and none twice. Received: views={views}",
    )
    if isinstance(angles, list):
        return [scanner[select_view_indices(scanner.views, view_count)] for view_count in views]
    return [scanner.replace(angles=view_count) for view_count in views]


def create_scan_attributes(engine: str) -> dict[str, object]:
    """Return the pair-file attributes of a sparse-view simulation."""
    return {
        "task": "sparse-view",
        "units": "hu",
        "data_range": HU_RANGE,
        "mu_water": MU_WATER,
        "engine": engine,
        "projection": METHODS[engine],
    }
