"""Making SIGTERM end the process within a bounded time, whatever its threads are doing.

A Python signal handler never runs while native code holds the GIL, but the interpreter still
writes the signal's number to its wakeup file descriptor. A watchdog process reads that descriptor.
This file is also the watchdog's script, so it imports only the standard library.
"""

import os
import select
import signal
import sys
import time
from collections.abc import Callable

UNWIND_TIMEOUT = 4.0
"""Seconds from SIGTERM until the process is told to exit without joining its threads."""
EXIT_TIMEOUT = 2.0
"""Further seconds until SIGKILL."""


def install_sigterm_handler(remove_temporary_files: Callable[[], None]) -> None:
    """Raise `KeyboardInterrupt` on SIGTERM, and force an exit if unwinding does not finish.

    Args:
        remove_temporary_files: Called before a forced exit.
    """
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if sys.platform == "win32":  # TerminateProcess cannot be caught or delayed.
        return

    def force_exit(*_: object) -> None:
        try:
            remove_temporary_files()
        finally:
            os._exit(128 + signal.SIGTERM)

    def detach_child() -> None:
        signal.set_wakeup_fd(-1)  # A forked child's SIGTERM must not end its parent.
        signal.signal(signal.SIGUSR2, signal.SIG_DFL)

    read_descriptor, write_descriptor = os.pipe()
    os.posix_spawn(
        sys.executable,
        [sys.executable, "-I", "-S", __file__, str(os.getpid())],
        os.environ,
        file_actions=[
            (os.POSIX_SPAWN_DUP2, read_descriptor, 0),
            (os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0),
            (os.POSIX_SPAWN_DUP2, 1, 2),
        ],
        setsigmask=[signal.SIGINT, signal.SIGTERM],  # These are often sent to the process group.
    )
    os.close(read_descriptor)
    os.set_blocking(write_descriptor, False)
    signal.signal(signal.SIGUSR2, force_exit)
    signal.set_wakeup_fd(write_descriptor, warn_on_full_buffer=False)
    os.register_at_fork(after_in_child=detach_child)


def _watch_parent(parent_pid: int) -> None:
    """Escalate a SIGTERM reported on standard input. End of file means that the parent exited."""
    while signal.SIGTERM not in (signal_numbers := os.read(0, 64)):
        if not signal_numbers:
            return
    for timeout, signal_number in (UNWIND_TIMEOUT, signal.SIGUSR2), (EXIT_TIMEOUT, signal.SIGKILL):
        deadline = time.monotonic() + timeout
        while select.select([0], [], [], max(0, deadline - time.monotonic()))[0]:
            if not os.read(0, 64):
                return
        if os.getppid() == parent_pid:
            os.kill(parent_pid, signal_number)


if __name__ == "__main__":
    _watch_parent(int(sys.argv[1]))
