"""The pipeline that the simulators share: from series to a pair file, locally or on a cluster."""

import bisect
import contextlib
import functools
import itertools
import math
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from wavecnn.core.errors import InputError
from wavecnn.core.series import Series, Slice
from wavecnn.datasets.pair_file import Condition, SliceBatch, check_seed, write_pair_file
from wavecnn.datasets.reading import WriteResult, iterate_slices, write_readable_series
from wavecnn.datasets.volumes import compute_layout
from wavecnn.io.output.atomic import PathLike, check_output
from wavecnn.runtime.cluster import connect_cluster
from wavecnn.runtime.streams import iterate_batches

T = TypeVar("T")
MAX_CT_SIZE = 2048
"""The largest matrix size of a CT simulation."""


class StackPlan(NamedTuple):
    """The series that form one stack of the pair file."""

    sources: Sequence[Series]
    batch_size: int


class SliceRun(NamedTuple):
    """Consecutive whole batches of one stack, which one worker simulates."""

    sources: Sequence[Series]
    slices: slice
    """The indices of the run within the concatenation of `sources`."""
    first_batch_index: int


@dataclass(frozen=True)
class Simulation(Generic[T]):
    """A simulator's processing steps, and the attributes of its pair file."""

    prepare_slice: Callable[[Series, Slice, str], T]
    """Takes a series, one of its slices and its patient hash."""
    degrade_batch: Callable[[list[T], np.random.Generator], list[Condition]]
    attributes: Mapping[str, object]

    def write(
        self,
        plans: Sequence[StackPlan],
        failures: Sequence[InputError],
        output: PathLike,
        seed: int,
        overwrite: bool,
        progress: bool,
        scheduler: str | None,
    ) -> WriteResult:
        """Simulate the readable series of `plans`, and write them to `output`.

        A batch has the same slices and random numbers locally and on a cluster. `failures` are
        the header errors so far; the other arguments and the result are those of the simulators.
        """
        all_series = [series for plan in plans for series in plan.sources]
        check_seed(seed)
        check_output(
            output, overwrite, [file for series in all_series for file in series.input_files]
        )

        def write_without(omitted: Set[Series]) -> int:
            remaining_plans = [
                StackPlan(sources, plan.batch_size)
                for plan in plans
                if (sources := [series for series in plan.sources if series not in omitted])
            ]
            slice_count = sum(len(series) for plan in remaining_plans for series in plan.sources)
            if slice_count:
                write_pair_file(
                    output,
                    functools.partial(self._generate_batches, remaining_plans, seed, scheduler),
                    {**self.attributes, "seed": seed},
                    slice_count,
                    overwrite=overwrite,
                    progress=progress,
                )
            return slice_count

        return write_readable_series(write_without, all_series, failures)

    def _generate_batches(
        self, plans: Sequence[StackPlan], seed: int, scheduler: str | None, spool_directory: Path
    ) -> Generator[SliceBatch, None, None]:
        series_ids = itertools.count()
        layouts = [
            np.concatenate([compute_layout(series, next(series_ids)) for series in plan.sources])
            for plan in plans
        ]
        all_series = [series for plan in plans for series in plan.sources]
        with connect_cluster(scheduler, all_series) as cluster:
            # Patients are hashed on the client, so that the key never reaches the workers.
            tasks = (
                functools.partial(
                    self._simulate_run,
                    run,
                    [series.patient for series in run.sources],
                    batch_size,
                    stack_index,
                    seed,
                )
                for stack_index, (sources, batch_size) in enumerate(plans)
                for run in plan_slice_runs(sources, batch_size, per_series=bool(cluster))
            )
            local_batches = (batch for task in tasks for batch in task())
            batches: Any = (
                cluster.chain_on_workers(tasks, spool_directory) if cluster else local_batches
            )
            with contextlib.closing(batches):
                for stack_index, conditions, _ in batches:
                    row_count = len(conditions[0].image)
                    layout, layouts[stack_index] = np.split(layouts[stack_index], [row_count])
                    yield SliceBatch(stack_index, conditions, layout)

    def _simulate_run(
        self,
        run: SliceRun,
        patient_hashes: Sequence[str],
        batch_size: int,
        stack_index: int,
        seed: int,
    ) -> Iterator[SliceBatch]:
        slices = (
            (series, image, patient_hash)
            for series, patient_hash in zip(run.sources, patient_hashes, strict=True)
            for image in iterate_slices(series)
        )
        # A reader verifies a trailing checksum only when its stream is exhausted.
        stop = run.slices.stop if run.slices.stop < sum(map(len, run.sources)) else None
        run_slices = itertools.islice(slices, run.slices.start, stop)
        batches = iterate_batches(itertools.starmap(self.prepare_slice, run_slices), batch_size)
        for batch_index, batch in enumerate(batches, run.first_batch_index):
            rng = np.random.default_rng([stack_index, batch_index, seed])
            yield SliceBatch(stack_index, self.degrade_batch(batch, rng))


def plan_slice_runs(
    sources: Sequence[Series], batch_size: int, per_series: bool
) -> Iterator[SliceRun]:
    """Partition the slices of `sources` into one run, or if `per_series` about one per series.

    A series can only be read from its start. A run begins with the first batch that begins in a
    series, so it discards fewer than `batch_size` slices.
    """
    offsets = [0, *itertools.accumulate(map(len, sources))]
    split_points = offsets if per_series else [0, offsets[-1]]
    boundaries = sorted({math.ceil(offset / batch_size) * batch_size for offset in split_points})
    for start, stop in itertools.pairwise(boundaries):
        first, last = bisect.bisect(offsets, start) - 1, bisect.bisect_left(offsets, stop)
        slices = slice(start - offsets[first], stop - offsets[first])
        yield SliceRun(sources[first:last], slices, start // batch_size)
