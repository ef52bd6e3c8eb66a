"""Reading the inputs of a pair file, so that an unreadable file costs only its own series."""

from __future__ import annotations

import logging
import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence, Set
from typing import Self, Unpack

from wavecnn.core.color import create_color_error
from wavecnn.core.errors import InputError, require
from wavecnn.core.fov_mask import mark_fov_padding, select_ct_series
from wavecnn.core.series import Series, Slice
from wavecnn.io.common import format_list
from wavecnn.io.discovery.series import Inputs, read_unique_series, survey
from wavecnn.io.options import ReadKeywords, ReadOptions, SeriesNumbers
from wavecnn.runtime.cluster import resolve_worker_path

log = logging.getLogger(__name__)


class WriteResult(int):
    """The number of slices in a new pair file, as an `int` that also lists the read errors.

    Attributes:
        failures: One error for each unreadable input, whose whole series was omitted. It is empty
            if the file is complete.
    """

    failures: list[InputError]

    def __new__(cls, slice_count: int, failures: Sequence[InputError] = ()) -> Self:
        result = super().__new__(cls, slice_count)
        result.failures = list(failures)
        return result


class SliceReadError(InputError):
    """The pixels of a series cannot be read, although its headers could."""


def iterate_slices(series: Series) -> Iterator[Slice]:
    """Yield the slices of `series`, raising its read errors as `SliceReadError`."""
    try:
        yield from series
    except InputError as error:
        raise SliceReadError(str(error)) from error


def discover_readable_series(
    inputs: Inputs,
    numbers: SeriesNumbers = None,
    scheduler: str | None = None,
    **options: Unpack[ReadKeywords],
) -> tuple[list[Series], list[InputError]]:
    """Read the headers of `inputs`.

    Args:
        inputs: Files, directories and series.
        numbers: The series to select from each path. Errors in other series are only logged.
        scheduler: The address of a Dask scheduler, whose workers need absolute paths.
        **options: See `wavecnn.io.ReadOptions`.

    Returns:
        The distinct grayscale series whose headers are readable, and the errors of the others.

    Raises:
        InputError: An argument is invalid, a path does not exist, or no series is readable.
    """
    ReadOptions(**options)  # an invalid option is not a read error
    readable: list[Series] = []
    failures: list[InputError] = []
    for source in [inputs] if isinstance(inputs, str | os.PathLike | Series) else inputs:
        if isinstance(source, Series):
            readable.append(source)
            continue
        require(os.path.lexists(source), f"{source} does not exist")
        try:
            contents = survey(resolve_worker_path(source, scheduler), **options)
        except InputError as error:
            failures.append(error)
            continue
        entries = contents.select_entries(numbers)
        readable += [entry for entry in entries if isinstance(entry, Series)]
        if numbers and all(isinstance(entry, Series) for entry in entries):
            for unselected_error in contents.damaged:
                log.warning("Outside the selected series: %s", unselected_error)
        else:
            failures += contents.damaged
    failures += [create_color_error(series.name) for series in readable if series.channel_count > 1]
    readable = [series for series in readable if series.channel_count == 1]
    if failures and not readable:
        raise combine_errors(failures)
    return read_unique_series(readable), failures


def read_ct_series(
    inputs: Inputs, series: SeriesNumbers = None, **options: Unpack[ReadKeywords]
) -> list[Series]:
    """Return the distinct CT series of `inputs`, with their field-of-view padding marked.

    Args:
        inputs: Files, directories and series.
        series: The series to select from each path.
        **options: See `wavecnn.io.ReadOptions`.

    Returns:
        Lazily read series in HU. Series of other modalities are logged and skipped.

    Raises:
        InputError: A header is unreadable, there is no CT, or a CT series has no pixel size.
    """
    all_series = read_unique_series(inputs, series=series, **options)
    ct_series = select_ct_series(all_series, "a CT simulation")
    for source in ct_series:
        require(source.spacing, f"{source.name} states no pixel size: pass `pixel_size`")
    return [mark_fov_padding(source) for source in ct_series]


def write_readable_series(
    write: Callable[[Set[Series]], int], sources: Sequence[Series], failures: Sequence[InputError]
) -> WriteResult:
    """Call `write`, and once more without the unreadable series if it fails on their pixels.

    Intact inputs are read only once, and the file is the same as if the unreadable series had not
    been given.

    Args:
        write: Writes the file atomically without the series that it is passed, reading the others
            through `iterate_slices`. Returns the slice count, which is 0 if it wrote nothing.
        sources: All series that `write` may read.
        failures: The errors of series that are already omitted.

    Returns:
        The slice count, with all errors. These are also logged as warnings.

    Raises:
        InputError: No slice remains.
    """
    try:
        slice_count = write(set())
    except SliceReadError:
        errors = {source: error for source in sources if (error := _find_read_error(source))}
        failures = [*failures, *errors.values()]
        slice_count = write(errors.keys())
    if not slice_count:
        raise combine_errors(failures)
    unique_failures = list({str(error): error for error in failures}.values())
    for failure in unique_failures:
        log.warning("Omitted an unreadable series: %s", failure)
    return WriteResult(slice_count, unique_failures)


def combine_errors(errors: Sequence[InputError]) -> InputError:
    """Return one error that lists the distinct messages of `errors`."""
    return InputError(format_list(dict.fromkeys(map(str, errors))))


def _find_read_error(series: Series) -> InputError | None:
    try:
        deque(series, maxlen=0)
    except InputError as error:
        return InputError(str(error))  # without the traceback, whose frames hold pixels
    return None
