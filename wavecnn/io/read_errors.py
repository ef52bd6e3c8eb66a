"""Turning a library's failure on a damaged file into one line that names the file."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from wavecnn.core.errors import InputError, require


@contextlib.contextmanager
def translate_read_errors(path: Path, format_label: str) -> Iterator[None]:
    """Convert any exception in the block to an `InputError` that names `path` and its format."""
    try:
        require(not path.is_symlink() or path.exists(), f"{path} is a dangling link")
        require(path.exists(), f"{path} does not exist")
        yield
    except InputError:
        raise
    except Exception as error:  # decoders raise every kind of exception
        reason = " ".join(str(error).split())[:200] or type(error).__name__
        raise InputError(f"cannot read {path} as {format_label}: {reason}") from error
