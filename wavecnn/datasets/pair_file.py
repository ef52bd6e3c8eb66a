"""Reading and writing the HDF5 pair file."""

from __future__ import annotations

import contextlib
import functools
import json
import math
from collections.abc import Callable, Generator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np

from wavecnn.core.errors import require
from wavecnn.core.version import VERSION
from wavecnn.datasets.pair_validation import (
    CheckedDataset,
    check_metadata,
    check_shape,
    open_images,
)
from wavecnn.datasets.volumes import LAYOUT_DTYPE, find_volume_bounds
from wavecnn.io.hdf5 import create_hdf5_file
from wavecnn.io.output.atomic import PathLike, write_atomically
from wavecnn.io.read_errors import translate_read_errors
from wavecnn.recon.geometry import Geometry
from wavecnn.runtime.streams import create_progress_bar

FORMAT = "wavecnn-pairs"
FORMAT_VERSION = 2
HASH_DTYPE = "S32"
TILE_SIZE = 64
"""Images are stored in tiles, since training reads patches."""

SliceArray = Any
"""A NumPy array or an HDF5 dataset whose first axis is the slice index."""


@dataclass(frozen=True, eq=False)
class Stack:
    """Clean slices of one shape. The first axis of every field is the slice index."""

    truth: SliceArray
    padding: SliceArray
    patient: np.ndarray
    pixel_size: np.ndarray
    source: np.ndarray | None = None
    """With `position`, the `matching.SliceKey` that identifies a slice among a user's files."""
    position: np.ndarray | None = None
    layout: np.ndarray | None = None
    """`volumes.LAYOUT_DTYPE` records, or None if every slice is a volume of its own."""

    @functools.cached_property
    def volume_bounds(self) -> np.ndarray:
        """`(slices, 2)`: the start and stop index of each slice's volume."""
        return find_volume_bounds(self.layout, self.patient)


@dataclass(frozen=True, eq=False)
class Condition:
    """One degraded copy of a stack."""

    stack: Stack
    label: str
    image: SliceArray
    geometry: Geometry | None = None
    sinogram: SliceArray = None
    photons: SliceArray = None


class SliceBatch(NamedTuple):
    """Slices to append to one stack of a pair file."""

    stack_index: int
    conditions: list[Condition]
    """All degraded copies of the slices. They share one `Stack`."""
    layout: np.ndarray | None = None
    """The `volumes.LAYOUT_DTYPE` records of the slices, in all batches of a stack or in none."""


def check_seed(seed: int) -> None:
    """Raise `InputError` unless `seed` can be stored as a non-negative int64 attribute."""
    require(0 <= seed < 2**63, f"`seed` must be from 0 to 2**63 - 1. Received: seed={seed}")


def read_pair_file(path: PathLike) -> tuple[h5py.File, list[Condition]]:
    """Open a pair file. Images and sinograms stay on disk.

    Args:
        path: A pair file of any format version up to `FORMAT_VERSION`.

    Returns:
        The open file, and the conditions of all its stacks.

    Raises:
        InputError: `path` is not a pair file, is of a later format version, or is corrupt.
    """
    with translate_read_errors(Path(path), "a pair file"), contextlib.ExitStack() as cleanup:
        check_metadata(Path(path), FORMAT)
        file = cleanup.enter_context(h5py.File(path))
        require(file.attrs.get("format") == FORMAT, f"{path} is not a wavecnn pair file")
        require(
            (version := file.attrs["format_version"]) <= FORMAT_VERSION,
            f"{path} has pair-file format version {version}, and this wavecnn reads up to "
            f"{FORMAT_VERSION}: upgrade wavecnn",
        )
        require(
            file.attrs["units"] in ("hu", "any")
            and np.shape(data_range := file.attrs["data_range"]) == (2,)
            and np.isfinite(data_range).all(),
            f"the pair file {path} is corrupt: its units or data_range attribute is invalid",
        )
        conditions = []
        for stack_group in _list_subgroups(file["stacks"]):
            stack = _read_stack(stack_group)
            input_groups = _list_subgroups(stack_group["inputs"])
            conditions += [_read_condition(stack, group) for group in input_groups]
        cleanup.pop_all()
    return file, conditions


def _list_subgroups(group: h5py.Group) -> list[h5py.Group]:
    return [group[str(index)] for index in range(len(group))]


def _read_column(group: h5py.Group, name: str, slice_count: int) -> np.ndarray:
    values = check_shape(group[name], (slice_count,))[()]
    return values.astype(str) if values.dtype.kind in "SO" else values


def _read_stack(group: h5py.Group) -> Stack:
    truth = open_images(group["truth"], None)
    padding = CheckedDataset(check_shape(group["padding"], truth.shape).id, readonly=True)
    names = ["patient", "pixel_size", *(["source", "position"] if "source" in group else [])]
    columns = {name: _read_column(group, name, len(truth)) for name in names}
    if "series_id" in group:
        columns["layout"] = np.zeros(len(truth), LAYOUT_DTYPE)
        for name in LAYOUT_DTYPE.names or ():
            columns["layout"][name] = _read_column(group, name, len(truth))
    return Stack(truth, padding, **columns)


def _read_condition(stack: Stack, group: h5py.Group) -> Condition:
    label, image = group.attrs["label"], open_images(group["image"], stack.truth.shape)
    photons = _read_column(group, "photons", len(image)) if "photons" in group else None
    if "geometry" not in group:
        return Condition(stack, label, image, photons=photons)
    geometry = Geometry.from_dict(json.loads(check_shape(group["geometry"], ())[()]))
    sinogram = open_images(group["sinogram"], (len(image), *geometry.sinogram_shape))
    return Condition(stack, label, image, geometry, sinogram, photons)


def write_pair_file(
    path: PathLike,
    generate_batches: Callable[[Path], Generator[SliceBatch, None, None]],
    attributes: Mapping[str, object],
    slice_count: int,
    *,
    overwrite: bool,
    progress: bool,
) -> None:
    """Stream batches into a pair file, which appears at `path` only if no error occurs.

    Args:
        path: The new file.
        generate_batches: Yields the batches. It is passed a temporary directory beside `path`.
        attributes: The file attributes. `data_range` defaults to the range of the clean images.
        slice_count: The total for the progress bar.
        overwrite: Whether to replace an existing file.
        progress: Whether to show a progress bar.

    Raises:
        InputError: `path` exists, and `overwrite` is false.
    """
    low, high = math.inf, -math.inf
    with (
        write_atomically(path, overwrite) as temporary_path,
        create_hdf5_file(temporary_path, checksums=True) as (file, raise_write_error),
        create_progress_bar(slice_count, progress) as progress_bar,
        contextlib.closing(generate_batches(temporary_path.parent)) as batches,
    ):
        file.attrs.update(format=FORMAT, format_version=FORMAT_VERSION, wavecnn=VERSION)
        for batch in batches:
            _append_batch(file, batch)
            raise_write_error()
            truth = batch.conditions[0].stack.truth
            low, high = min(low, float(truth.min())), max(high, float(truth.max()))
            progress_bar.update(len(truth))
        file.attrs.update({"data_range": (low, high), **attributes})


def _append_batch(file: h5py.File, batch: SliceBatch) -> None:
    group, stack = _require_group(file, "stacks", batch.stack_index), batch.conditions[0].stack
    _append_rows(group, "truth", stack.truth, tile_size=TILE_SIZE)
    _append_rows(group, "padding", stack.padding, compression=1)
    _append_rows(group, "patient", stack.patient.astype(HASH_DTYPE))
    _append_rows(group, "pixel_size", stack.pixel_size)
    if stack.source is not None and stack.position is not None:
        _append_rows(group, "source", stack.source.astype(HASH_DTYPE))
        _append_rows(group, "position", stack.position)
    if batch.layout is not None:
        for name in LAYOUT_DTYPE.names or ():
            _append_rows(group, name, batch.layout[name])
    for index, condition in enumerate(batch.conditions):
        inputs = _require_group(group, "inputs", index)
        inputs.attrs["label"] = condition.label
        _append_rows(inputs, "image", condition.image, tile_size=TILE_SIZE)
        if condition.photons is not None:
            _append_rows(inputs, "photons", condition.photons)
        if condition.geometry:
            _append_rows(inputs, "sinogram", condition.sinogram)
            if "geometry" not in inputs:
                inputs["geometry"] = json.dumps(condition.geometry.to_dict())


def _require_group(group: h5py.Group, name: str, index: int) -> h5py.Group:
    """Return `group[name][index]`, created without timestamps so that a seed fixes the bytes."""
    properties = h5py.h5p.create(h5py.h5p.GROUP_CREATE)
    properties.set_obj_track_times(False)
    for part in (name, str(index)):
        if part not in group:
            h5py.h5g.create(group.id, part.encode(), gcpl=properties)
        group = group[part]
    return group


def _append_rows(
    group: h5py.Group,
    name: str,
    rows: np.ndarray,
    tile_size: int | None = None,
    compression: int | None = None,
) -> None:
    """Extend `group[name]` along its first axis. `compression` is a gzip level."""
    row_shape = rows.shape[1:]
    if name not in group:
        tile_shape = tuple(min(side, tile_size or side) for side in row_shape)
        group.create_dataset(
            name,
            (0, *row_shape),
            rows.dtype,
            maxshape=(None, *row_shape),
            chunks=(1, *tile_shape) if row_shape else (1024,),
            compression=compression,
            fletcher32=True,
        )
    dataset = group[name]
    dataset.resize(len(dataset) + len(rows), axis=0)
    dataset[-len(rows) :] = rows
