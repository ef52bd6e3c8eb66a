"""The secret that keys patient hashes, and the file that stores it."""

import contextlib
import functools
import logging
import os
import re
import secrets
import tempfile
from pathlib import Path

import click

from wavecnn.core.errors import InputError, require

log = logging.getLogger(__name__)

KEY_FILE_VARIABLE = "WAVECNN_PATIENT_KEY_FILE"
PUBLIC = "public"
"""As the value of `KEY_FILE_VARIABLE`, selects unkeyed hashes, for public data sets."""
KEY_BYTES = 32


def get_key() -> bytes | None:
    """Return the user's key, which is created on first use.

    Returns:
        The key, or None if `WAVECNN_PATIENT_KEY_FILE` is `public`.

    Raises:
        InputError: The key file is unreadable or malformed, or cannot be created at the path that
            `WAVECNN_PATIENT_KEY_FILE` gives.
    """
    configured = os.environ.get(KEY_FILE_VARIABLE)
    if configured == PUBLIC:
        return None
    path = Path(configured or Path(click.get_app_dir("wavecnn"), "patient.key"))
    return _load_key(path.expanduser().absolute(), is_default=not configured)


@functools.cache
def _load_key(path: Path, is_default: bool) -> bytes:
    if not os.path.lexists(path):
        try:
            _create_key_file(path)
        except OSError as error:
            problem = f"cannot create the patient key {path} ({error.strerror})"
            remedy = f"set {KEY_FILE_VARIABLE} to a writable path"
            require(is_default, f"{problem}: {remedy}")
            # Containers and batch nodes often have a read-only home directory.
            log.warning("Using a patient key for this run only: %s: %s", problem, remedy)
            return secrets.token_bytes(KEY_BYTES)
    try:
        with path.open("rb") as file:
            content = file.read(4 * KEY_BYTES).strip()
    except OSError as error:
        raise InputError(f"cannot read the patient key {path}: {error.strerror}") from error
    require(
        re.fullmatch(b"[0-9a-fA-F]{%d}" % (2 * KEY_BYTES), content),
        f"the patient key {path} must hold {2 * KEY_BYTES} hexadecimal digits: restore it from a "
        "backup, or delete it to start a new key",
    )
    return bytes.fromhex(content.decode())


def _create_key_file(path: Path) -> None:
    """Publish a complete, owner-only file by a hard link: the first of concurrent callers wins."""
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    descriptor, temporary_path = tempfile.mkstemp(dir=path.parent)
    try:
        with os.fdopen(descriptor, "w", encoding="ascii") as file:
            print(secrets.token_hex(KEY_BYTES), file=file, flush=True)
            os.fsync(descriptor)
        with contextlib.suppress(FileExistsError):
            os.link(temporary_path, path)
    finally:
        Path(temporary_path).unlink()
