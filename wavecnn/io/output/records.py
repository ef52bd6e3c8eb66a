"""Completion records, by which a rerun recognizes the outputs that it need not write again."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path

from wavecnn.core.series import Series
from wavecnn.io.output.atomic import write_atomically
from wavecnn.io.read_errors import translate_read_errors


@dataclass(frozen=True)
class CompletionRecord:
    """The digests of one output and of everything that determined it."""

    settings_digest: str
    input_digest: str
    file_digests: dict[str, str]
    """By path relative to the output, which is "." for a single file."""

    @classmethod
    def load(cls, path: Path) -> "CompletionRecord | None":
        """Return the record in `path`, or None if it is missing or malformed."""
        try:
            return cls(**json.loads(path.read_bytes()))
        except (FileNotFoundError, ValueError, TypeError):
            return None

    def save(self, path: Path) -> None:
        """Write the record to `path` atomically."""
        with write_atomically(path, overwrite=True) as temporary_path:
            temporary_path.write_text(json.dumps(asdict(self)))


def hash_values(*values: object) -> str:
    """Return the SHA-256 digest of the `repr` of `values`."""
    return hashlib.sha256(repr(values).encode()).hexdigest()


def hash_file(path: Path) -> str:
    """Return the SHA-256 digest of the contents of `path`.

    Raises:
        InputError: `path` cannot be read.
    """
    with translate_read_errors(path, "a file"), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def hash_input_files(series: Series) -> str:
    """Return the SHA-256 digest of the files of `series` and of those to which they refer.

    Raises:
        InputError: A file cannot be read.
    """
    return hash_values(*map(hash_file, series.input_files))


def hash_output_files(files: Iterable[Path], output: Path) -> dict[str, str]:
    """Return the digests of `files`, by path relative to `output`."""
    return {file.relative_to(output).as_posix(): hash_file(file) for file in files}
