"""Writing a function's result for many series, with progress, error isolation and resumption."""

import contextlib
import functools
import math
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from wavecnn.core.errors import InputError, require
from wavecnn.core.series import Series, Slice
from wavecnn.io.output.atomic import (
    HIDDEN_PREFIX,
    check_paths_disjoint,
    find_output_files,
    write_atomically,
)
from wavecnn.io.output.commit import list_files
from wavecnn.io.output.records import (
    CompletionRecord,
    hash_input_files,
    hash_output_files,
    hash_values,
)
from wavecnn.io.output.target import OutputTarget, Window, get_relative_output_path
from wavecnn.runtime.cluster import Cluster
from wavecnn.runtime.streams import (
    BATCH_PIXELS,
    compute_batch_size,
    create_progress_bar,
    prefetch_items,
)

LOCAL_THREAD_COUNT = 2
"""One series is read and written while the other is computed."""


@dataclass
class JobSummary:
    """What a run wrote, skipped and failed to write."""

    slices: int = 0
    """The number of slices that this run wrote."""
    series: int = 0
    """The number of series that this run wrote."""
    already_complete: int = 0
    """The number of series whose output an earlier or concurrent run had completed."""
    failures: list[InputError] = field(default_factory=list)
    """An error for each unreadable input and each series that could not be written."""
    models: dict[str, int] = field(default_factory=dict)
    """The number of series assigned to each model, by name."""
    series_with_neighbors: dict[str, int] = field(default_factory=dict)
    """For each of `models`, how many of its series are restored with neighboring slices."""


class _AlreadyComplete(Exception):
    """An earlier or concurrent run has written the same output."""


@dataclass
class _Task:
    """One series and its output. Only a task in a directory tree has a `record_path`."""

    series: Series
    target: OutputTarget
    record_path: Path | None = None
    settings_digest: str = ""
    _input_digest: str = ""

    def get_input_digest(self) -> str:
        if not self._input_digest:
            self._input_digest = hash_input_files(self.series)
        return self._input_digest

    def write_result(
        self,
        function: Callable[[Series], Series],
        temporary_path: Path,
        on_slice: Callable[[], None] = lambda: None,
    ) -> None:
        """Write `function(series)` to `temporary_path`, and call `on_slice` before each slice."""
        result = function(self.series)

        def stream() -> Iterator[Slice]:
            batch_size = compute_batch_size(math.prod(result.shape[-2:]), BATCH_PIXELS)
            for image in prefetch_items(result, batch_size) if len(result) > 1 else result:
                on_slice()
                yield image

        self.target.write_series(result.replace(stream=stream), temporary_path)

    def load_matching_record(self) -> tuple[CompletionRecord | None, list[Path]]:
        """Return the record and the files of the existing output, if there is one.

        Raises:
            InputError: The output exists, and was not written with these settings.
        """
        assert self.record_path
        path = self.target.path
        # A concurrent run writes its record before its files, so they are read in reverse order.
        files = find_output_files(path, self.target.file_patterns)
        if not files:
            return None, []
        record = CompletionRecord.load(self.record_path)
        if record is None:
            raise InputError(f"{path} exists: pass `overwrite=True` to replace it")
        require(
            record.settings_digest == self.settings_digest,
            f"{path} was written with a different model, options or wavecnn version: pass "
            "`overwrite=True` to replace it",
        )
        return record, files

    def is_complete(self) -> bool:
        """Return True for an intact output, and False if files are only missing or empty.

        Raises:
            InputError: Writing the output would replace data that this task does not reproduce.
        """
        record, files = self.load_matching_record()
        if not record:
            return False
        path = self.target.path
        advice = f"delete {path} to write it again, or pass `overwrite=True` to replace all outputs"
        require(
            record.input_digest == self.get_input_digest(),
            f"the input {self.series.name} has changed since its output was written: {advice}",
        )
        digests = hash_output_files((file for file in files if file.stat().st_size), path)
        for name, digest in digests.items():
            require(
                record.file_digests.get(name) == digest,
                f"{path / name} was damaged or modified after it was written: {advice}",
            )
        return digests == record.file_digests

    def save_record(self, overwrite: bool, temporary_path: Path) -> None:
        """Record the new output in `temporary_path`, unless a concurrent run finished first."""
        assert self.record_path
        if not overwrite and self.is_complete():
            raise _AlreadyComplete
        digests = hash_output_files(list_files(temporary_path), temporary_path)
        record = CompletionRecord(self.settings_digest, self.get_input_digest(), digests)
        record.save(self.record_path)


class Job:
    """The outputs of a list of series. The constructor validates them all and writes nothing.

    Args:
        series_list: The input series.
        output: A file or a directory.
        inputs: The paths that `output` must not overlap, besides the files of the series.
        tree: Give each series its own path in the directory `output`, as in the input directory.
            An error in one series is then recorded in the summary, and the others are written.
        get_fingerprint: Describes the function and its settings for a series. In a tree, an intact
            output with the same fingerprint and the same input bytes is not written again.
        format: As for `wavecnn.io.write`.
        window: As for `wavecnn.io.write`.
        overwrite: Replace existing outputs.

    Raises:
        InputError: `output` overlaps an input, exists, or cannot store any of the series.
    """

    def __init__(
        self,
        series_list: list[Series],
        output: Path,
        inputs: list[Path],
        *,
        tree: bool = False,
        get_fingerprint: Callable[[Series], str] = lambda series: "",
        format: str | None = None,
        window: Window | None = None,
        overwrite: bool = False,
    ) -> None:
        self._overwrite, self._is_tree, self._summary = overwrite, tree, JobSummary()
        input_files = [file for series in series_list for file in series.input_files]
        check_paths_disjoint(output, [*inputs, *input_files])
        tasks: dict[Path, _Task] = {}
        for series in series_list:
            task = None
            with self._collect_failure():
                if tree:
                    task = _create_tree_task(
                        series, output, get_fingerprint(series), format, window
                    )
                else:
                    task = _Task(series, OutputTarget.create(series, output, format, window))
            if task:
                first_task = tasks.setdefault(task.target.path, task)
                require(
                    first_task is task,
                    f"the outputs of {first_task.series.name} and {series.name} would collide at "
                    f"{task.target.path}: rename one input",
                )
        if self._summary.failures and not tasks:
            raise self._summary.failures[0]
        for task in tasks.values():
            task.target.check_writable(overwrite or tree, task.series.files[:1])
            if tree and not overwrite:
                task.load_matching_record()  # Different settings refuse the whole job.
        self._tasks: list[_Task] = []
        for task in tasks.values():
            with self._collect_failure():
                if tree and not overwrite and task.is_complete():
                    self._summary.already_complete += 1
                else:
                    self._tasks.append(task)

    @property
    def pending_series(self) -> list[Series]:
        """The series that `run` will process."""
        return [task.series for task in self._tasks]

    def run(
        self,
        function: Callable[[Series], Series],
        progress: bool = False,
        cluster: Cluster | None = None,
    ) -> JobSummary:
        """Write `function(series)` atomically for each pending series.

        Args:
            function: Maps an input series to the series to write.
            progress: Show a progress bar on a terminal.
            cluster: Call `function` and write on its workers, one series for each call.

        Returns:
            The counts of what was written, and the errors of a tree's series.

        Raises:
            InputError: Outside a tree, the series could not be read, computed or written.
        """
        is_cancelled = threading.Event()

        def report_slice() -> None:
            if is_cancelled.is_set():
                raise InterruptedError
            progress_bar.update()

        def write_output(task: _Task) -> None:
            save_record = None
            if self._is_tree:
                if not self._overwrite and task.is_complete():
                    raise _AlreadyComplete
                task.get_input_digest()  # Before reading, so that a later change is detected.
                save_record = functools.partial(task.save_record, self._overwrite)
            target, overwrite = task.target, self._overwrite or self._is_tree
            with write_atomically(
                target.path, overwrite, target.file_patterns, save_record
            ) as temporary_path:
                if cluster:
                    write_result = functools.partial(task.write_result, function)
                    cluster.write_on_worker(write_result, temporary_path)
                    progress_bar.update(len(task.series))
                else:
                    task.write_result(function, temporary_path, report_slice)

        pool = ThreadPoolExecutor(cluster.max_pending_calls if cluster else LOCAL_THREAD_COUNT)
        with create_progress_bar(sum(map(len, self.pending_series)), progress) as progress_bar:
            try:
                with cluster.cancel_on_error() if cluster else contextlib.nullcontext():
                    futures = [pool.submit(write_output, task) for task in self._tasks]
                    for task, future in zip(self._tasks, futures, strict=True):
                        try:
                            with self._collect_failure():
                                future.result()
                                self._summary.series += 1
                                self._summary.slices += len(task.series)
                        except _AlreadyComplete:
                            self._summary.already_complete += 1
            finally:
                is_cancelled.set()
                pool.shutdown(cancel_futures=True)
        return self._summary

    @contextlib.contextmanager
    def _collect_failure(self) -> Iterator[None]:
        """In a tree, add an `InputError` to the summary instead of raising it."""
        try:
            yield
        except InputError as error:
            if not self._is_tree:
                raise
            self._summary.failures.append(error)


def _create_tree_task(
    series: Series, output: Path, fingerprint: str, format: str | None, window: Window | None
) -> _Task:
    assert series.origin
    relative_path = series.origin.relative_path
    if relative_path.name:  # A series that is the whole input directory maps to `output` itself.
        relative_path = get_relative_output_path(series, format)
    return _Task(
        series,
        OutputTarget.create(series, output / relative_path, format, window),
        output / f"{HIDDEN_PREFIX}done" / hash_values(relative_path.as_posix())[:32],
        hash_values(fingerprint, format, window),
    )
