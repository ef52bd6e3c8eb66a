"""The devices and hosts that train one model together, through `keras.distribution`."""

import contextlib
import ipaddress
import logging
import math
import os
import socket
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from wavecnn.core.errors import InputError, require

logger = logging.getLogger(__name__)

CONNECT_TIMEOUT_SECONDS = 300


@dataclass(frozen=True)
class ProcessGroup:
    """The processes of one run. With one process and one device, every method is a no-op.

    Attributes:
        coordinator: The `HOST:PORT` at which worker 0 listens.
        workers: The number of processes.
        rank: The index of this process.
    """

    coordinator: str | None = None
    workers: int = 1
    rank: int = 0

    def __post_init__(self) -> None:
        require(
            self.workers >= 1, f"`workers` must be at least 1. Received: workers={self.workers}"
        )
        require(
            0 <= self.rank < self.workers,
            f"`rank` must be from 0 to {self.workers - 1}. Received: rank={self.rank}",
        )
        require(
            bool(self.coordinator) == (self.workers > 1),
            "`coordinator` and more than 1 of `workers` must be given together. "
            f"Received: coordinator={self.coordinator!r}, workers={self.workers}",
        )
        if self.coordinator:
            host, _, port = self.coordinator.rpartition(":")
            require(
                host and port.isdecimal() and 0 < int(port) < 2**16,
                f"`coordinator` must be HOST:PORT. Received: coordinator={self.coordinator!r}",
            )

    @property
    def is_chief(self) -> bool:
        return self.rank == 0

    def join(self) -> None:
        """Wait for the other workers. This must come before JAX computes anything."""
        if not self.coordinator:
            return
        import keras

        require(keras.backend.backend() == "jax", "several workers need KERAS_BACKEND=jax")
        import jax

        if not jax.distributed.is_initialized():
            host, _, port = self.coordinator.rpartition(":")
            bind_address = None
            if self.is_chief:
                default = f"{get_bind_host(host)}:{port}"
                bind_address = os.environ.get("JAX_COORDINATOR_BIND_ADDRESS", default)
                _check_bindable(bind_address)
            else:
                _wait_for_coordinator(self.coordinator)
            # That service's signal handler would make the process ignore SIGTERM.
            jax.config.update("jax_enable_preemption_service", False)
            jax.distributed.initialize(
                self.coordinator,
                self.workers,
                self.rank,
                # Under Slurm or Open MPI, detection would limit each process to one GPU.
                cluster_detection_method="deactivate",
                coordinator_bind_address=bind_address,
            )

    @contextlib.contextmanager
    def translate_collective_errors(self) -> Iterator[None]:
        """Raise a one-line `ConnectionError` if a collective operation fails in the context."""
        if self.workers == 1:
            yield
            return
        from jax.errors import JaxRuntimeError

        try:
            yield
        except JaxRuntimeError as error:
            advice = "if a worker was lost, restart all workers with `resume=True`"
            raise ConnectionError(f"a collective operation failed; {advice} ({error})") from error

    @property
    def device_count(self) -> int:
        """The number of devices on all hosts."""
        import keras

        return len(keras.distribution.list_devices()) if keras.backend.backend() == "jax" else 1

    def compute_local_batch_size(self, batch_size: int) -> int:
        """Return this worker's share of `batch_size`, rounded up to divide among the devices."""
        return math.ceil(batch_size / self.device_count) * self.device_count // self.workers

    def create_distribution_scope(self) -> contextlib.AbstractContextManager[Any]:
        """Return a context in which new variables are replicated and `fit` shards its batches."""
        import keras

        if self.device_count == 1:
            return contextlib.nullcontext()
        return keras.distribution.DataParallel(auto_shard_dataset=False).scope()

    def broadcast_value(self, value: float) -> float:
        """Return worker 0's `value`, so that all workers make the same decision from it."""
        if self.workers == 1:
            return value
        from jax.experimental.multihost_utils import broadcast_one_to_all

        return float(broadcast_one_to_all(np.float32(value)))

    def check_digests_match(self, digest: str, description: str) -> None:
        """Raise `InputError` on every worker unless all have the same hexadecimal `digest`."""
        if self.workers > 1:
            from jax.experimental.multihost_utils import process_allgather

            local_digest = np.frombuffer(bytes.fromhex(digest), np.uint8)
            require(
                (process_allgather(local_digest) == local_digest).all(),
                f"the workers differ in {description}",
            )


def get_bind_host(host: str) -> str:
    """Choose the interface on which worker 0 listens. JAX's default is all of them.

    Args:
        host: The coordinator's host name or IP address.

    Returns:
        `host`, unless it is a machine's name that resolves only to loopback addresses there, as
        on Debian and Ubuntu (127.0.1.1). Other hosts resolve it to another interface, which
        cannot be known here, so the result is then the wildcard address.

    Raises:
        InputError: If `host` does not resolve.
    """
    name = host.strip("[]")
    addresses = [entry[4][0] for entry in _resolve_address(f"{host}:0")]
    is_explicit = name in addresses or name.lower().rstrip(".").split(".")[-1] == "localhost"
    if is_explicit or not all(ipaddress.ip_address(address).is_loopback for address in addresses):
        return host
    logger.warning(
        "%s resolves to %s here, so worker 0 listens on all interfaces; "
        "give `coordinator` an IP address to listen on one",
        host,
        addresses[0],
    )
    return "0.0.0.0"


def _resolve_address(address: str) -> list[Any]:
    host, _, port = address.rpartition(":")
    try:
        return socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_STREAM)
    except socket.gaierror as error:
        raise InputError(f"cannot resolve the coordinator's host {host!r}: {error}") from error


def _check_bindable(address: str) -> None:
    """Raise `InputError` if `address` cannot be bound, where JAX would abort the process."""
    family, *_, socket_address = _resolve_address(address)[0]
    try:
        socket.create_server(socket_address, family=family).close()
    except OSError as error:
        raise InputError(f"worker 0 cannot listen at {address}: {error}") from error


def _wait_for_coordinator(address: str) -> None:
    """Wait until `address` accepts connections. On a timeout JAX would abort the process."""
    socket_addresses = [entry[4][:2] for entry in _resolve_address(address)]
    deadline = time.monotonic() + CONNECT_TIMEOUT_SECONDS
    while time.monotonic() < deadline:
        for socket_address in socket_addresses:
            with contextlib.suppress(OSError):
                return socket.create_connection(socket_address, 5).close()
        time.sleep(0.5)
    raise InputError(f"worker 0 did not answer at {address} within {CONNECT_TIMEOUT_SECONDS} s")


def disable_distribution(function: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap `function` to run on the local device, even within a distribution scope."""
    import keras

    @contextlib.contextmanager
    def suspend_distribution() -> Iterator[None]:
        distribution = keras.distribution.distribution()
        keras.distribution.set_distribution(None)
        try:
            yield
        finally:
            keras.distribution.set_distribution(distribution)

    return suspend_distribution()(function)
