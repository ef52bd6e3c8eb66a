"""Timing functions and Markdown table rows shared by the benchmarks."""

import subprocess
import sys
import time
from pathlib import Path

WAVECNN_COMMAND = [str(Path(sys.executable).with_name("wavecnn"))]
# A child's peak RSS starts at its parent's, so commands are started from a minimal process.
PEAK_RSS_SCRIPT = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""


def time_call(function):
    """Return the wall-clock seconds of one call of `function`."""
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def time_fastest_call(function, repeat_count):
    """Return the wall-clock seconds of the fastest of `repeat_count` calls of `function`."""
    return min(time_call(function) for _ in range(repeat_count))


def measure_command(*arguments):
    """Run `wavecnn` with `arguments`, and return its seconds and peak RSS in GB. Linux only."""
    command = [sys.executable, "-c", PEAK_RSS_SCRIPT, *WAVECNN_COMMAND, *map(str, arguments)]
    start = time.perf_counter()
    peak_kibibytes = int(subprocess.check_output(command))
    return time.perf_counter() - start, peak_kibibytes * 1024 / 1e9


def print_row(*cells):
    print("|", " | ".join(cells), "|", flush=True)


def print_header(*titles):
    print_row(*titles)
    print("|---" * len(titles) + "|")


def print_comparison_header():
    print_header("Task", "wavecnn", "Peer", "Speedup")


def print_comparison(task, seconds, peer_name, peer_seconds):
    """Print the times of wavecnn and of a peer on one task, and their ratio."""
    peer_cell = f"{peer_name} {_format_duration(peer_seconds)}"
    print_row(task, _format_duration(seconds), peer_cell, f"{peer_seconds / seconds:.3g}x")


def _format_duration(seconds):
    return f"{seconds:.3g} s" if seconds >= 1 else f"{seconds * 1000:.3g} ms"
