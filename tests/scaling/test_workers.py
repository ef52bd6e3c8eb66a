"""Data-parallel training, by two processes of two CPU devices each, on loopback."""

import os
import socket
import subprocess
import sys

import numpy as np
import pytest

import wavecnn

WORKER_SCRIPT = """
import sys
import numpy as np
import wavecnn
from wavecnn.datasets.batches import PatchDataset
from wavecnn.training import Stage
from wavecnn.training.checkpoint import Checkpoint

pairs, model, coordinator, rank = sys.argv[1:]
batches, saves, get_batch, save = [], [], PatchDataset.__getitem__, Checkpoint.save
PatchDataset.__getitem__ = lambda *args: batches.append(get_batch(*args)) or batches[-1]
Checkpoint.save = lambda *args: saves.append(save(*args))
group = {"coordinator": coordinator, "workers": 2, "rank": int(rank)}
stage = Stage(epochs=2, steps=12, patch=32, batch=7, learning_rate=2e-3, schedule="linear")
trained = wavecnn.train(pairs, model, "m.keras", recipe=[stage], minutes=60, **group)
np.savez("../" + rank, *trained.get_weights(), truths=[y for _, y in batches], saves=len(saves))
try:
    wavecnn.train(pairs, model, "other.keras", recipe=[stage], seed=int(rank), **group)
except wavecnn.InputError as error:
    print(error)
"""


@pytest.mark.slow
def test_workers_shard_data_synchronize_weights_and_only_chief_writes(pair_file, tmp_path):
    initial_model = wavecnn.models.wavelet_residual_cnn(width=8, depth=3)
    initial_model.save(tmp_path / "start.keras")
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"127.0.0.1:{server.getsockname()[1]}"
    settings = {"KERAS_BACKEND": "jax", "JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "2"}
    workers = []
    for rank in "01":
        (tmp_path / rank).mkdir()
        command = [
            sys.executable,
            "-c",
            WORKER_SCRIPT,
            pair_file,
            tmp_path / "start.keras",
            address,
            rank,
        ]
        options = {"cwd": tmp_path / rank, "env": os.environ | settings, "text": True}
        workers.append(subprocess.Popen(command, stdout=subprocess.PIPE, **options))
    try:
        outputs = [worker.communicate(timeout=240)[0] for worker in workers]
    finally:
        for worker in workers:
            worker.kill()
    assert [worker.returncode for worker in workers] == [0, 0]

    first, second = (dict(np.load(tmp_path / f"{rank}.npz")) for rank in "01")
    first_truths, second_truths = first.pop("truths"), second.pop("truths")
    assert (
        first_truths.shape[1] == second_truths.shape[1] == 4
    )  # a batch of 7 becomes 2 for each device
    assert not any(map(np.array_equal, first_truths, second_truths))
    assert first.pop("saves") > second.pop("saves") == 0
    np.testing.assert_equal(first, second)
    saved_weights = wavecnn.load_model(tmp_path / "0" / "m.keras").get_weights()
    np.testing.assert_equal(saved_weights, list(second.values()))
    assert not np.array_equal(saved_weights[-2], initial_model.get_weights()[-2])
    assert [path.name for path in tmp_path.glob("[01]/*")] == ["m.keras"]
    assert all("the workers differ" in output for output in outputs)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("--workers 2", "together"),
        ("--coordinator 127.0.0.1:1 --workers 2 --rank 2", "from 0 to 1"),
        ("--coordinator 127.0.0.1 --workers 2", "HOST:PORT"),
        ("--coordinator 127.0.0.1:1 --workers 2", "KERAS_BACKEND=jax"),
    ],
)
def test_invalid_process_group_is_rejected(options, expected, pair_file, run_failing_command):
    command = ("train", pair_file, "--model", "wavelet-residual-cnn", "-o", "m.keras")
    assert expected in run_failing_command(*command, *options.split())
