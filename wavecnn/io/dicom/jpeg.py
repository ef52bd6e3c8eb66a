"""JPEG decoding in worker processes.

On a damaged codestream GDCM either aborts its process, or prints a warning to standard error and
returns wrong pixels. Only a separate process can turn both into an exception.
"""

import atexit
import contextlib
import os
import pickle
import queue
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

WORKER_SCRIPT = Path(__file__).with_name("jpeg_worker.py")
MAX_WORKER_COUNT = 4
DAMAGE_WARNING = re.compile(r"(Corrupt JPEG data|Premature end of JPEG).*")


class _Worker:
    def __init__(self) -> None:
        self.parent_id = os.getpid()
        self.log = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self.process = subprocess.Popen(
            [sys.executable, "-P", str(WORKER_SCRIPT)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self.log,
        )
        atexit.register(self.close)

    def decode(self, request: tuple[Any, ...]) -> np.ndarray:
        assert self.process.stdin
        assert self.process.stdout
        log_offset = self.log.tell()
        try:
            pickle.dump(request, self.process.stdin)
            self.process.stdin.flush()
            response = pickle.load(self.process.stdout)
        except (EOFError, OSError, pickle.UnpicklingError):
            response = f"the JPEG decoder aborted with status {self.process.wait()}"
        self.log.seek(log_offset)
        if warning := DAMAGE_WARNING.search(self.log.read().decode("ascii", "replace")):
            raise ValueError(warning.group())
        if isinstance(response, str):
            raise ValueError(response)
        return np.asarray(response)

    def close(self) -> None:
        atexit.unregister(self.close)
        if self.parent_id == os.getpid():
            self.process.kill()
            with contextlib.suppress(OSError, ValueError):
                self.process.communicate()
            self.log.close()


# None stands for a worker that has not been started. Last in, first out reuses running ones.
_idle_workers: queue.LifoQueue[_Worker | None] = queue.LifoQueue()
for _ in range(MAX_WORKER_COUNT):
    _idle_workers.put(None)


def decode_jpeg(syntax: str, frame: bytes, options: dict[str, Any]) -> np.ndarray:
    """Decode one encapsulated `frame` with pydicom's pixel `options`. This is thread-safe.

    Raises:
        ValueError: The decoder failed, aborted or reported corrupt data.
    """
    worker = _idle_workers.get()
    try:
        if worker is None or worker.parent_id != os.getpid() or worker.process.poll() is not None:
            worker = _Worker()
        return worker.decode((syntax, frame, options))
    except BaseException as error:
        # An interrupted exchange leaves a response in the pipe.
        if worker and (not isinstance(error, ValueError) or worker.process.poll() is not None):
            worker.close()
            worker = None
        raise
    finally:
        _idle_workers.put(worker)
