"""SIGTERM while native code blocks a thread."""

import os
import signal
import subprocess
import sys

import pytest

SCRIPT = """
import ctypes, sys
from concurrent.futures import ThreadPoolExecutor
import wavecnn.cli
from wavecnn.io.output.atomic import write_atomically

def block_forever():
    libc = getattr(ctypes, sys.argv[1])(None)
    mutex = ctypes.create_string_buffer(128)
    libc.pthread_mutex_init(mutex, None)
    libc.pthread_mutex_lock(mutex)
    with write_atomically("out.npy"):
        print("ready", flush=True)
        libc.pthread_mutex_lock(mutex)

wavecnn.cli.run = lambda: ThreadPoolExecutor().submit(block_forever).result()
wavecnn.cli.main()
"""


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
def test_sigterm_ends_a_process_that_is_blocked_in_native_code(tmp_path):
    processes = {}
    try:
        for loader in ("CDLL", "PyDLL"):  # CDLL releases the GIL, and PyDLL holds it.
            (tmp_path / loader).mkdir()
            processes[loader] = subprocess.Popen(
                [sys.executable, "-c", SCRIPT, loader],
                cwd=tmp_path / loader,
                stdout=subprocess.PIPE,
            )
        for process in processes.values():
            assert process.stdout.readline() == b"ready\n"
            process.terminate()
        assert processes["CDLL"].wait(20) == 128 + signal.SIGTERM
        assert processes["PyDLL"].wait(20) in (-signal.SIGKILL, 128 + signal.SIGTERM)
        assert not list((tmp_path / "CDLL").iterdir())
    finally:
        for process in processes.values():
            process.kill()
            process.communicate()
