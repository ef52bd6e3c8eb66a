"""Running functions on a Dask cluster whose workers share the client's file system."""

from __future__ import annotations

import contextlib
import importlib.util
import logging
import logging.handlers
import os
import pickle
import sys
import uuid
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from wavecnn.core.errors import InputError, require
from wavecnn.core.series import Series
from wavecnn.core.version import VERSION

if TYPE_CHECKING:
    from distributed import Client

T = TypeVar("T")
log = logging.getLogger(__name__)


class Cluster:
    """A connection to a scheduler. Dask retries the calls of a lost worker on another worker.

    Attributes:
        max_pending_calls: The number of concurrent calls that keeps every worker thread busy.
    """

    def __init__(self, client: Client) -> None:
        self._client, self._logged_messages = client, set[str]()
        thread_count = sum(client.nthreads().values())
        if not thread_count:
            log.warning("The cluster has no workers yet; waiting for one")
        self.max_pending_calls = min(max(8, 2 * thread_count), 256)

    def write_on_worker(self, write: Callable[[Path], object], temporary_path: Path) -> None:
        """Call `write` on a worker, and move its output to `temporary_path`.

        Each attempt writes to its own directory beside `temporary_path`, so an interrupted attempt
        cannot corrupt a retry. The caller removes the parent directory, which contains them all.
        Each distinct message that a worker logs is logged here once.

        Args:
            write: Creates the file, or fills the empty directory, at the path that it is given.
            temporary_path: A path that does not exist, or an empty directory.

        Raises:
            InputError: `write` raised it, the worker's installation differs, or workers keep dying.
            ConnectionError: The scheduler is lost, or cannot deserialize the call.
        """
        from distributed import KilledWorker
        from distributed.client import FutureCancelledError
        from distributed.comm import CommClosedError

        try:
            future = self._client.submit(_run_attempt, write, temporary_path, VERSION, pure=False)
            attempt_path, messages = future.result()
        except KilledWorker as error:
            raise InputError("several workers died while processing the same series") from error
        except (FutureCancelledError, CommClosedError) as error:
            raise ConnectionError("the connection to the scheduler was lost") from error
        except RuntimeError as error:
            if "deserialization of the task graph" not in str(error):
                raise
            raise ConnectionError(
                f"the Dask scheduler cannot load the task: install wavecnn {VERSION} in the "
                "scheduler's environment too"
            ) from error
        for message in sorted(messages - self._logged_messages):
            self._logged_messages.add(message)
            log.warning("%s", message)
        if temporary_path.is_dir():
            temporary_path.rmdir()
        attempt_path.replace(temporary_path)

    def chain_on_workers(
        self, producers: Iterable[Callable[[], Iterable[T]]], scratch_directory: Path
    ) -> Iterator[T]:
        """Run each producer on a worker, and yield the items of all of them in order.

        Args:
            producers: Functions that return picklable items.
            scratch_directory: Holds the items until they are yielded, which keeps memory flat.
                The caller removes it.
        """

        def spool_items(producer: Callable[[], Iterable[T]]) -> Path:
            def write_items(path: Path) -> None:
                with path.open("wb") as file:
                    for item in producer():
                        pickle.dump(item, file, protocol=5)

            spool_path = _create_unique_directory(scratch_directory) / "items"
            self.write_on_worker(write_items, spool_path)
            return spool_path

        with ThreadPoolExecutor(self.max_pending_calls) as pool, self.cancel_on_error():
            for path in pool.map(spool_items, producers):
                with path.open("rb") as file:
                    while file.peek(1):
                        yield pickle.load(file)
                path.unlink()

    @contextlib.contextmanager
    def cancel_on_error(self) -> Iterator[None]:
        """Close the client if the block raises, which unblocks every thread that awaits a call."""
        try:
            yield
        except BaseException:
            self._client.close()
            raise


@contextlib.contextmanager
def connect_cluster(
    scheduler: str | None, series_list: Iterable[Series]
) -> Iterator[Cluster | None]:
    """Connect to a Dask scheduler for the duration of the block.

    Args:
        scheduler: The scheduler's address, or None to run locally.
        series_list: The series that workers will read.

    Yields:
        The cluster, or None if `scheduler` is None.

    Raises:
        InputError: Dask is not installed, the scheduler is unreachable, or a series was read by a
            relative path.
    """
    if scheduler is None:
        yield None
        return
    require(
        importlib.util.find_spec("distributed"),
        "`scheduler` needs Dask: install wavecnn with the extra [dask]",
    )
    for series in series_list:
        require(
            all(file.is_absolute() for file in series.files),
            f"`scheduler` needs absolute paths, and {series.name} was read by a relative one",
        )
    # With an empty address, Dask would start a local cluster.
    require(scheduler, "`scheduler` must be an address. Received an empty string")
    from distributed import Client

    try:
        client = Client(scheduler, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot reach a Dask scheduler at {scheduler}: {error}") from error
    with contextlib.closing(client):
        yield Cluster(client)


def resolve_worker_path(source: T, scheduler: str | None) -> T | Path:
    """Return `source` as an absolute path if it is a path and `scheduler` is set, else as it is."""
    return (
        Path(source).absolute() if scheduler and isinstance(source, str | os.PathLike) else source
    )


def _create_unique_directory(parent: Path) -> Path:
    """Unlike `mkdtemp`, this inherits the ACL of `parent` on Windows, which renamed files keep."""
    directory = parent / uuid.uuid4().hex
    directory.mkdir()
    return directory


def _run_attempt(
    write: Callable[[Path], object], temporary_path: Path, client_version: str
) -> tuple[Path, set[str]]:
    """On a worker, call `write` with a new path. Return that path and the logged messages."""
    require(
        client_version == VERSION,
        f"a worker must have the client's wavecnn {client_version}. Received: {VERSION}",
    )
    require(
        temporary_path.parent.is_dir(),
        f"a worker cannot access {temporary_path.parent}: it must be on a shared file system",
    )
    attempt_path = _create_unique_directory(temporary_path.parent) / temporary_path.name
    if temporary_path.is_dir():
        attempt_path.mkdir()
    logger, handler = logging.getLogger("wavecnn"), logging.handlers.BufferingHandler(sys.maxsize)
    logger.addHandler(handler)
    try:
        write(attempt_path)
    finally:
        logger.removeHandler(handler)
    return attempt_path, {record.getMessage() for record in handler.buffer}
