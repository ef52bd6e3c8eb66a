"""Listing the files below an input directory, through symbolic links."""

# Unlike pathlib, os.path returns False for an inaccessible path and keeps a "." component.
# ruff: noqa: PTH110, PTH112, PTH113, PTH114, PTH118, PTH208

import logging
import os
from collections import deque
from pathlib import Path
from typing import NamedTuple

from wavecnn.core.errors import InputError
from wavecnn.io.common import format_list, get_natural_sort_key
from wavecnn.io.output.atomic import HIDDEN_PREFIX, get_file_id

log = logging.getLogger(__name__)

IGNORED_PREFIXES = (HIDDEN_PREFIX, "._")
"""Temporary outputs, completion records and macOS resource forks."""
SYSTEM_DIRECTORIES = ("lost+found", "System Volume Information", ".Trashes", ".Spotlight-V100")
"""Created at the root of a volume by the operating system, and unreadable for its users."""


class Listing(NamedTuple):
    """The result of `walk_directory`."""

    files: list[Path]
    """In natural order. Includes dangling links and unreadable files, which readers report."""
    special_files: list[Path]
    """Pipes, sockets and devices, which can block when opened."""
    errors: dict[Path, InputError]
    """The directories that cannot be listed."""


def walk_directory(root: Path) -> Listing:
    """List the files below `root`, visiting each directory once.

    Links to directories are followed last, so a directory that has several names is listed under
    its real one. A link to a visited directory or to an ancestor of `root` is logged and skipped.

    Args:
        root: The input directory.

    Returns:
        The files, and an error for each directory that cannot be listed.
    """
    listing, repeated = Listing([], [], {}), []
    visited = set(map(get_file_id, root.resolve().parents))
    pending = deque([root])
    while pending:
        directory = pending.popleft()
        if (directory_id := get_file_id(directory)) in visited:
            repeated.append(directory)
            continue
        visited.add(directory_id)
        try:
            # The "." component also requires search permission, without which no entry opens.
            names = os.listdir(os.path.join(directory, "."))
        except OSError as error:
            if directory.name not in SYSTEM_DIRECTORIES:
                message = f"cannot read the directory {directory}: {error.strerror}"
                listing.errors[directory] = InputError(message)
            continue
        for name in sorted(name for name in names if not name.startswith(IGNORED_PREFIXES)):
            path = directory / name
            if os.path.isdir(path):
                (pending.append if path.is_symlink() else pending.appendleft)(path)
            elif os.path.isfile(path) or not os.path.exists(path):
                listing.files.append(path)
            else:
                listing.special_files.append(path)
    if repeated:
        log.warning(
            "Skipped %d link(s) to a directory that is already read or contains the input: %s",
            len(repeated),
            format_list(repeated),
        )
    listing.files.sort(key=get_natural_sort_key)
    return listing


def remove_duplicate_links(files: list[Path]) -> list[Path]:
    """Return `files` without the symbolic links whose target is listed under another name."""
    links = {file: os.path.realpath(file) for file in files if os.path.islink(file)}
    if not links:
        return files
    targets = {os.path.realpath(file): file for file in files if file not in links}
    return [
        file
        for file in files
        if file not in links
        or not os.path.exists(file)
        or targets.setdefault(links[file], file) == file
    ]


def has_readable_data(path: Path) -> bool:
    """Return whether the file `path` can be opened and is not empty."""
    try:
        with path.open("rb") as file:
            return bool(file.read(1))
    except OSError:
        return False
