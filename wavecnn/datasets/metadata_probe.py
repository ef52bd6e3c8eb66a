"""A script that parses all metadata of a pair file: `python metadata_probe.py PATH FORMAT`.

On corrupt metadata the HDF5 library can crash, or loop forever while it holds the GIL. This process
fails in place of its parent. It imports nothing from wavecnn, so that it starts quickly.
"""

import faulthandler
import signal
import sys
from pathlib import Path

import h5py

BASE_TIMEOUT_SECONDS = 2
BYTES_PER_SECOND = 1e9


def parse_object(name: str, node: h5py.Group | h5py.Dataset) -> None:
    """Read the attributes, chunk index and variable-length values of `node`."""
    dict(node.attrs)
    if isinstance(node, h5py.Dataset):
        node.id.get_storage_size()
        if node.dtype.hasobject:
            node[()]


def parse_metadata(path: str, expected_format: str) -> None:
    """Parse every object of the file at `path`, unless it is not of `expected_format`."""
    timeout_seconds = BASE_TIMEOUT_SECONDS + Path(path).stat().st_size / BYTES_PER_SECOND
    if sys.platform == "win32":  # no CPU timer, so allow for slow storage
        faulthandler.dump_traceback_later(10 * timeout_seconds, exit=True)
    else:
        signal.setitimer(signal.ITIMER_PROF, timeout_seconds)
    with h5py.File(path, locking=False) as file:
        if dict(file.attrs).get("format") == expected_format:
            file.visititems(parse_object)


if __name__ == "__main__":
    try:
        parse_metadata(*sys.argv[1:])
    except Exception as error:  # h5py raises many exception types
        print(ascii(str(error))[1:-1])
        sys.exit(1)
