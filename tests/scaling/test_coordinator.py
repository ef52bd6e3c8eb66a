"""How a worker starts JAX's distributed runtime. Name resolution and sockets are mocks."""

import os
import socket
from unittest import mock

import jax
import keras
import pytest

from wavecnn import InputError
from wavecnn.training.distributed import ProcessGroup


@pytest.fixture
def join_group(monkeypatch):
    """A function that joins with `host` resolving to `ip_address`, and returns JAX's arguments."""
    monkeypatch.delenv("JAX_COORDINATOR_BIND_ADDRESS", raising=False)
    monkeypatch.setattr(keras.backend, "backend", lambda: "jax")
    monkeypatch.setattr(jax.distributed, "initialize", mock.Mock())
    monkeypatch.setattr(socket, "create_server", mock.Mock())
    monkeypatch.setattr(socket, "create_connection", mock.Mock())

    def join(host, ip_address, rank=0):
        entry = (socket.AF_INET, socket.SOCK_STREAM, 0, "", (ip_address, 7700))
        error = None if ip_address else socket.gaierror("unknown name")
        monkeypatch.setattr(
            socket, "getaddrinfo", mock.Mock(return_value=[entry], side_effect=error)
        )
        ProcessGroup(f"{host}:7700", 2, rank).join()
        return jax.distributed.initialize.call_args.kwargs

    return join


@pytest.mark.parametrize(
    ("host", "ip_address", "expected"),
    [
        ("node0", "127.0.1.1", "0.0.0.0:7700"),
        ("node0", "192.0.2.1", "node0:7700"),
        ("localhost", "127.0.0.1", "localhost:7700"),
        ("127.0.0.1", "127.0.0.1", "127.0.0.1:7700"),
        ("[::1]", "::1", "[::1]:7700"),
    ],
)
def test_bind_address_is_reachable_by_other_workers(join_group, host, ip_address, expected):
    assert join_group(host, ip_address)["coordinator_bind_address"] == expected


@pytest.mark.parametrize("rank", [0, 1])
def test_cluster_detection_is_disabled(join_group, rank):
    assert join_group("localhost", "127.0.0.1", rank)["cluster_detection_method"] == "deactivate"
    assert not jax.config.jax_enable_preemption_service


def test_unresolvable_host_is_reported(join_group):
    with pytest.raises(InputError, match="cannot resolve the coordinator's host 'node0'"):
        join_group("node0", None, rank=1)


def test_jax_does_not_preallocate_gpu_memory():
    assert os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] == "false"
