"""Checks that refuse a corrupt pair file before its contents are trusted."""

import math
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from wavecnn.core.errors import InputError, require
from wavecnn.core.series import MAX_PIXELS
from wavecnn.io.hdf5.sources import check_sources

MAX_ITEM_BYTES = 256
PROBE_SCRIPT = Path(__file__).with_name("metadata_probe.py")


def check_metadata(path: Path, expected_format: str) -> None:
    """Parse the HDF5 metadata of `path` in a subprocess that has a timeout.

    Raises:
        InputError: The subprocess failed, crashed or timed out.
    """
    command = [sys.executable, "-P", str(PROBE_SCRIPT), str(path), expected_format]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, sys.path))}
    probe = subprocess.run(command, input=b"", capture_output=True, env=environment, check=False)
    reason = probe.stdout.decode().strip()[:200] or "its HDF5 metadata are corrupt"
    require(probe.returncode == 0, f"cannot read {path} as a pair file: {reason}")


class CheckedDataset(h5py.Dataset):
    """A dataset whose read errors and non-finite values raise an `InputError` naming the file."""

    def __getitem__(self, key: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            values = super().__getitem__(key, *args, **kwargs)
        except OSError as error:
            raise _describe_corruption(self, f"cannot be read: {error}") from error
        if not np.isfinite(values).all():
            raise _describe_corruption(self, "holds NaN or infinity")
        return values


def open_images(dataset: h5py.Dataset, expected_shape: tuple[int, ...] | None) -> CheckedDataset:
    """Return a `(slices, H, W)` dataset for lazy reading.

    Args:
        dataset: Images or sinograms.
        expected_shape: The shape that the rest of the file implies, if any.

    Raises:
        InputError: The shape is unexpected, over the limit, or claims data that are not stored.
    """
    shape = dataset.shape
    if len(shape) != 3 or not 0 < math.prod(shape[1:]) <= MAX_PIXELS:
        problem = (
            f"must be (slices, H, W) with 1 to {MAX_PIXELS:,} pixels a slice. Received: {shape}"
        )
        raise _describe_corruption(dataset, problem)
    check_shape(dataset, expected_shape or shape)
    check_sources(dataset)
    if dataset.chunks:
        chunk_count = math.prod(
            -(-n // size) for n, size in zip(shape, dataset.chunks, strict=True)
        )
        is_stored = dataset.id.get_num_chunks() >= chunk_count
    else:
        is_stored = dataset.is_virtual or dataset.id.get_storage_size() >= dataset.nbytes
    if not is_stored:
        raise _describe_corruption(dataset, f"claims shape {shape}, but stores fewer values")
    return CheckedDataset(dataset.id, readonly=True)


def check_shape(dataset: h5py.Dataset, expected_shape: tuple[int, ...]) -> h5py.Dataset:
    """Return `dataset`, or raise an `InputError` if its shape or item size is unexpected."""
    if dataset.shape != expected_shape:
        raise _describe_corruption(dataset, f"must be {expected_shape}. Received: {dataset.shape}")
    if dataset.dtype.itemsize > MAX_ITEM_BYTES:
        raise _describe_corruption(dataset, f"has items of {dataset.dtype.itemsize} bytes")
    return dataset


def _describe_corruption(dataset: h5py.Dataset, problem: str) -> InputError:
    return InputError(f"the pair file {dataset.file.filename} is corrupt: {dataset.name} {problem}")
