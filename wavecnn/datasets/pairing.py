"""Pair files from a user's own degraded and clean images."""

import hashlib
import itertools
import math
from collections.abc import Generator, Iterable, Iterator, Sequence, Set
from pathlib import Path
from typing import NamedTuple, Unpack

import numpy as np
from numpy.typing import ArrayLike

from wavecnn.core.errors import InputError, require
from wavecnn.core.fov_mask import mark_fov_padding, select_ct_series
from wavecnn.core.patients import apply_key, hash_patient
from wavecnn.core.series import Series, Slice
from wavecnn.core.units import HU_RANGE
from wavecnn.datasets.alignment import AlignmentCheck
from wavecnn.datasets.matching import SliceKey
from wavecnn.datasets.pair_file import Condition, SliceBatch, Stack, write_pair_file
from wavecnn.datasets.pairs import Pairs, open_pairs
from wavecnn.datasets.reading import (
    WriteResult,
    combine_errors,
    discover_readable_series,
    iterate_slices,
    write_readable_series,
)
from wavecnn.datasets.series_matching import (
    SeriesMatch,
    describe_nearest_slices,
    match_series,
    require_aligned,
)
from wavecnn.datasets.volumes import compute_layout, compute_pixel_size, create_array_layout
from wavecnn.io.options import ReadKeywords, SeriesNumbers
from wavecnn.io.output.atomic import PathLike, check_output
from wavecnn.recon.geometry import Geometry
from wavecnn.runtime.streams import prefetch_items

CONDITION_LABEL = "degraded"


class _SlicePair(NamedTuple):
    degraded: Slice
    clean: Slice
    patient: str
    pixel_size: float
    layout_record: np.void
    key: SliceKey | None = None
    sinogram: np.ndarray | None = None


def pair(
    degraded: PathLike,
    clean: PathLike,
    output: PathLike,
    *,
    degraded_series: SeriesNumbers = None,
    clean_series: SeriesNumbers = None,
    check_alignment: bool = True,
    overwrite: bool = False,
    progress: bool = False,
    **options: Unpack[ReadKeywords],
) -> WriteResult:
    """Write a pair file from degraded images and their clean versions.

    DICOM slices are matched by patient ID and position, and other files by their relative path
    without the extension. Unmatched slices are logged and skipped.

    Args:
        degraded: A file or directory of degraded images.
        clean: A file or directory of clean images.
        output: The new HDF5 file.
        degraded_series: The series numbers to use from `degraded`, as `wavecnn info` lists them.
        clean_series: The series numbers to use from `clean`.
        check_alignment: Whether to refuse matched slices whose pixels are offset from each other.
        overwrite: Whether to replace an existing `output`.
        progress: Whether to show a progress bar.
        **options: See `wavecnn.io.ReadOptions`.

    Returns:
        The number of pairs written. An unreadable series is omitted with its counterpart, logged
        and listed in the result's `failures`.

    Raises:
        InputError: `output` exists, no readable slices match, or a match is ambiguous, misaligned
            or on different grids. Nothing is written.

    Examples:
        >>> np.save("noisy.npy", np.random.default_rng(0).normal(size=(2, 32, 32)))
        >>> np.save("reference.npy", np.zeros((2, 32, 32)))
        >>> pair("noisy.npy", "reference.npy", "own.h5")
        2
    """
    check_output(output, overwrite, [degraded, clean])
    degraded_sources, failures = discover_readable_series(degraded, degraded_series, **options)
    clean_sources, clean_failures = discover_readable_series(clean, clean_series, **options)
    failures += clean_failures
    input_files = [
        file for series in degraded_sources + clean_sources for file in series.input_files
    ]
    check_output(output, overwrite, input_files)
    units = "any"
    if any(series.units == "hu" for series in degraded_sources + clean_sources):
        units = "hu"
        degraded_sources, clean_sources = (
            [mark_fov_padding(series) for series in select_ct_series(sources, "a pairing with CT")]
            for sources in (degraded_sources, clean_sources)
        )
    by_name = Path(degraded).is_dir() or Path(clean).is_dir()
    matches = match_series(degraded_sources, clean_sources, by_name)
    if not matches and failures:
        raise combine_errors(failures)
    if not matches:
        raise InputError(
            f"no slice in {degraded} has the patient and position, or name, of one in {clean}"
            + describe_nearest_slices(degraded_sources, clean_sources)
        )

    def write_without(omitted: Set[Series]) -> int:
        readable = [match for match in matches if omitted.isdisjoint((match.degraded, match.clean))]
        slice_pairs = itertools.chain.from_iterable(
            _read_match(match, series_id, check_alignment)
            for series_id, match in enumerate(readable)
        )
        if pair_count := sum(len(match.keys) for match in readable):
            _write_slice_pairs(slice_pairs, pair_count, output, units, overwrite, progress)
        return pair_count

    matched_series = {series: None for match in matches for series in (match.degraded, match.clean)}
    return write_readable_series(write_without, list(matched_series), failures)


def from_arrays(
    degraded: ArrayLike,
    clean: ArrayLike,
    output: PathLike,
    *,
    units: str,
    patients: Sequence[str] | None = None,
    volumes: Sequence[object] | None = None,
    slice_spacing: float | None = None,
    sinograms: ArrayLike | None = None,
    geometry: Geometry | None = None,
    overwrite: bool = False,
) -> Pairs:
    """Write a pair file from two arrays, and open it.

    Args:
        degraded: `(slices, H, W)`. It is read one slice at a time, so it may be a memory map.
        clean: The ground truth, of the same shape.
        output: The new HDF5 file.
        units: `"hu"` or `"any"`.
        patients: The patient ID of each slice, which is stored as a hash. By default each volume
            counts as a patient, so without `volumes` a split can separate neighboring slices.
        volumes: The volume label of each slice. Consecutive slices with the same label and patient
            form a regularly spaced volume. By default no slice has neighbors.
        slice_spacing: The distance between the slices of a volume, in mm.
        sinograms: Line integrals of `(slices, views, bins)`, for training a sinogram model.
        geometry: The geometry of `sinograms`.
        overwrite: Whether to replace an existing `output`.

    Returns:
        The pairs of the new file.

    Raises:
        InputError: The arguments are inconsistent, an array is not finite, or `output` exists.

    Examples:
        >>> clean = np.zeros((4, 16, 16))
        >>> with from_arrays(clean + 1, clean, "arrays.h5", units="hu", volumes="aaab") as pairs:
        ...     pairs[0].volume, pairs[0].input_window.shape
        (range(0, 3), (16, 16, 5))
    """
    require(units in ("hu", "any"), f"`units` must be hu or any. Received: units={units!r}")
    inputs = Series.from_array(degraded, name="`degraded`")
    truths = Series.from_array(clean, name="`clean`")
    slice_count = len(inputs)
    require(
        inputs.shape == truths.shape,
        "`degraded` and `clean` must have the same shape. "
        f"Received: {inputs.shape} and {truths.shape}",
    )
    volumes = range(slice_count) if volumes is None else volumes
    for name, labels in {"patients": patients, "volumes": volumes}.items():
        if labels is not None:
            require(
                len(labels) == slice_count,
                f"`{name}` must have one entry for each of the {slice_count} slices. "
                f"Received: {len(labels)} entries",
            )
    require(
        slice_spacing is None or 0 < slice_spacing < math.inf,
        f"`slice_spacing` must be positive and finite. Received: slice_spacing={slice_spacing}",
    )
    sinogram_slices = _iterate_sinograms(sinograms, geometry, inputs)
    layout = create_array_layout(volumes, slice_spacing or math.nan)
    pixel_size = geometry.pixel_size if geometry else math.nan
    if units == "hu":
        inputs, truths = mark_fov_padding(inputs), mark_fov_padding(truths)

    def generate_slice_pairs() -> Iterator[_SlicePair]:
        rows = zip(inputs, truths, layout, sinogram_slices, strict=True)
        for index, (image, truth, record, sinogram) in enumerate(rows):
            if patients is not None:
                patient = hash_patient(str(patients[index]))
            elif record["slice_index"] == 0:
                patient = apply_key(hashlib.sha256(truth.pixels.tobytes()).hexdigest()[:16])
            yield _SlicePair(image, truth, patient, pixel_size, record, sinogram=sinogram)

    _write_slice_pairs(
        generate_slice_pairs(), slice_count, output, units, overwrite, False, geometry
    )
    return open_pairs(output)


def _iterate_sinograms(
    sinograms: ArrayLike | None, geometry: Geometry | None, images: Series
) -> Iterable[np.ndarray | None]:
    """Validate `sinograms`, and return the sinogram or None for each slice of `images`."""
    require(
        (sinograms is None) == (geometry is None),
        "`sinograms` and `geometry` must be passed together. "
        f"Received: only `{'geometry' if geometry else 'sinograms'}`",
    )
    if geometry is None:
        return [None] * len(images)
    series = Series.from_array(sinograms, name="`sinograms`")
    actual = (len(series), *series.shape[-2:]), images.shape[-2:]
    expected = (len(images), *geometry.sinogram_shape), (geometry.size,) * 2
    require(
        actual == expected,
        f"`geometry` requires `sinograms` of {expected[0]} and slices of {expected[1]}. "
        f"Received: {actual[0]} and {actual[1]}",
    )
    return (sinogram.pixels for sinogram in series)


def _read_match(match: SeriesMatch, series_id: int, check_alignment: bool) -> Iterator[_SlicePair]:
    """Yield the slice pairs of `match`, and check their alignment after the last."""
    patient, pixel_size = match.clean.patient, compute_pixel_size(match.clean)
    alignment = AlignmentCheck()
    for degraded, clean, record, key in zip(
        _select_slices(match.degraded, match.degraded_indices),
        _select_slices(match.clean, match.clean_indices),
        compute_layout(match.degraded, series_id)[list(match.degraded_indices)],
        match.keys,
        strict=True,
    ):
        if check_alignment:
            alignment.add_pair(degraded, clean)
        yield _SlicePair(degraded, clean, patient, pixel_size, record, key)
    if check_alignment:
        require_aligned(match, alignment)


def _select_slices(series: Series, indices: Sequence[int]) -> Iterator[Slice]:
    """Yield the slices at the ascending `indices`. All are read, so that any damage is detected."""
    selected = set(indices)
    return (image for index, image in enumerate(iterate_slices(series)) if index in selected)


def _write_slice_pairs(
    slice_pairs: Iterator[_SlicePair],
    pair_count: int,
    output: PathLike,
    units: str,
    overwrite: bool,
    progress: bool,
    geometry: Geometry | None = None,
) -> None:
    def generate_batches(_: Path) -> Generator[SliceBatch, None, None]:
        stack_indices: dict[tuple[int, ...], int] = {}
        for slice_pair in prefetch_items(slice_pairs, 4):
            condition = _create_condition(slice_pair, units, geometry)
            stack_index = stack_indices.setdefault(condition.image.shape, len(stack_indices))
            yield SliceBatch(stack_index, [condition], np.array([slice_pair.layout_record]))

    attributes = {
        "task": "own",
        "units": units,
        **({"data_range": HU_RANGE} if units == "hu" else {}),
    }
    write_pair_file(
        output, generate_batches, attributes, pair_count, overwrite=overwrite, progress=progress
    )


def _create_condition(slice_pair: _SlicePair, units: str, geometry: Geometry | None) -> Condition:
    """Return a condition that holds only `slice_pair`."""
    slices = slice_pair.degraded, slice_pair.clean
    inputs, truths = (np.array([image.fill_padding_if_hu(units)], np.float32) for image in slices)
    padding = np.zeros(truths.shape, bool)
    for image in slices:
        padding |= image.padding if image.padding is not None else False
    values = (slice_pair.patient, slice_pair.pixel_size, *(slice_pair.key or ()))
    stack = Stack(truths, padding, *(np.array([value]) for value in values))
    if geometry is None:
        return Condition(stack, CONDITION_LABEL, inputs)
    sinograms = np.array([slice_pair.sinogram], np.float32)
    return Condition(stack, CONDITION_LABEL, inputs, geometry, sinograms, photons=np.zeros(1))
