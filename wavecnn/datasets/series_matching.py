"""Matching the slices of degraded series to those of clean series, and validating the matches."""

import logging
import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from wavecnn.core.errors import InputError, require
from wavecnn.core.grid import PatientGeometry
from wavecnn.core.series import Series
from wavecnn.datasets.alignment import AlignmentCheck
from wavecnn.datasets.matching import SliceIndex, SliceKey, get_slice_keys

log = logging.getLogger(__name__)


class SeriesMatch(NamedTuple):
    """The slices that two series have in common. The three sequences are of equal length."""

    degraded: Series
    clean: Series
    degraded_indices: Sequence[int]
    clean_indices: Sequence[int]
    keys: Sequence[SliceKey]


def match_series(
    degraded: Sequence[Series], clean: Sequence[Series], by_name: bool
) -> list[SeriesMatch]:
    """Match slices by their `SliceKey`. If any match, the unmatched ones are logged.

    Args:
        degraded: The series of degraded images.
        clean: The series of clean images.
        by_name: Whether the paths of files other than DICOM must match.

    Returns:
        One match for each two series that have slices in common.

    Raises:
        InputError: A match is ambiguous, or matched slices are on different pixel grids.
    """
    degraded_entries, clean_entries = (
        [
            (key, (series, index))
            for series in sources
            for index, key in enumerate(get_slice_keys(series, by_name))
        ]
        for sources in (degraded, clean)
    )
    degraded_lookup, clean_lookup = SliceIndex(degraded_entries), SliceIndex(clean_entries)
    slice_matches = defaultdict(list)
    for key, (degraded_series, degraded_index) in degraded_entries:
        if not (clean_candidates := clean_lookup.find_values(key)):
            continue
        for candidates in (degraded_lookup.find_values(key), clean_candidates):
            require(
                len(candidates) == 1,
                f"ambiguous match: {_get_file(*candidates[0])} and {_get_file(*candidates[-1])} "
                "have the same patient and position, or name; select series with "
                "`degraded_series` and `clean_series`",
            )
        ((clean_series, clean_index),) = clean_candidates
        _require_same_grid(degraded_series, degraded_index, clean_series, clean_index)
        slice_matches[degraded_series, clean_series].append((degraded_index, clean_index, key))
    matches = [
        SeriesMatch(*series_pair, *zip(*rows, strict=True))
        for series_pair, rows in slice_matches.items()
    ]
    if matches:
        _log_unmatched_slices([*degraded, *clean], matches)
    return matches


def require_aligned(match: SeriesMatch, alignment: AlignmentCheck) -> None:
    """Raise `InputError` for an offset in the pixels, or one in the headers that they allow.

    Args:
        match: The matched slices.
        alignment: A check to which all slice pairs of `match` have been added.
    """
    degraded, clean = match.degraded, match.clean
    remedy = "register the images, or pass `check_alignment=False`"
    if offset := alignment.find_misalignment(match.clean_indices):
        if offset.transform:
            description, distance = offset.transform, 0.0
        elif offset.slices:
            description = f"{abs(offset.slices)} slice(s)"
            distance = abs(offset.slices) * (clean.grid.slice_spacing or 0)
        else:
            shift = offset.rows, offset.columns
            description = f"{math.hypot(*shift):.1f} pixels in plane"
            distance = math.hypot(*np.multiply(shift, clean.spacing or 0))
        description += f" ({distance:.3g} mm)" if distance else ""
        degraded_file = _get_file(degraded, match.degraded_indices[offset.pair_index])
        clean_file = _get_file(clean, match.clean_indices[offset.pair_index])
        raise InputError(
            f"{degraded_file} and {clean_file} are misaligned by {description}: {remedy}"
        )
    if degraded.placement and clean.placement and not alignment.is_confirmed:
        position_offsets = (
            degraded.placement.image_positions[list(match.degraded_indices)]
            - clean.placement.image_positions[list(match.clean_indices)]
        )
        distance = float(np.linalg.norm(position_offsets, axis=1).max())
        require(
            distance < _get_tolerance(clean.placement),
            f"{degraded.name} and {clean.name} are misaligned by {distance:.3g} mm in their "
            f"headers, and their pixels do not show otherwise: {remedy}",
        )


def describe_nearest_slices(degraded: Sequence[Series], clean: Sequence[Series]) -> str:
    """Return a clause with the smallest distance between DICOM slices of one patient, if any."""
    distances = [
        np.abs(b.placement.image_positions @ b.placement.normal - position).min()
        for a in degraded
        for b in clean
        if a.placement and b.placement and a.modality and a.patient_id == b.patient_id
        for position in a.placement.image_positions @ a.placement.normal
    ]
    return f": the nearest slices are {min(distances):.3g} mm apart" if distances else ""


def _log_unmatched_slices(sources: Sequence[Series], matches: Sequence[SeriesMatch]) -> None:
    matched_counts: Counter[Series] = Counter()
    for match in matches:
        matched_counts.update(dict.fromkeys((match.degraded, match.clean), len(match.keys)))
    for series in sources:
        if count := len(series) - matched_counts[series]:
            log.warning("No match for %d of the %d slice(s) of %s", count, len(series), series.name)


def _get_file(series: Series, slice_index: int) -> Path:
    return series.files[slice_index if len(series.files) > 1 else 0]


def _require_same_grid(
    degraded: Series, degraded_index: int, clean: Series, clean_index: int
) -> None:
    names = f"{_get_file(degraded, degraded_index)} and {_get_file(clean, clean_index)}"
    shape = degraded.shape[-2:]
    require(
        shape == clean.shape[-2:],
        f"{names} must have the same slice shape. Received: {shape} and {clean.shape[-2:]}",
    )
    require(
        degraded.capabilities.groups_files or len(degraded) == len(clean),
        f"{names} must have the same slice count. Received: {len(degraded)} and {len(clean)}",
    )
    if degraded.placement and clean.placement:
        step_differences = (
            degraded.placement.row_step - clean.placement.row_step,
            degraded.placement.column_step - clean.placement.column_step,
        )
        drift = np.linalg.norm(step_differences, axis=1) @ shape
        require(
            drift < _get_tolerance(degraded.placement),
            f"{names} have different fields of view: their pixel spacing or orientation differs, "
            f"by {drift:.3g} mm across the image",
        )


def _get_tolerance(placement: PatientGeometry) -> float:
    """Return the distance in mm within which two headers describe the same pixel."""
    return float(0.5 * np.linalg.norm(placement.row_step) + 0.05)
