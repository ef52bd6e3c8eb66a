"""Finding the series of a file whose identifying attributes are lost or damaged."""

import bisect
import itertools
import re
from collections import Counter
from pathlib import Path
from typing import Any

from wavecnn.core.errors import InputError
from wavecnn.io.common import get_natural_sort_key
from wavecnn.io.dicom.files import DamagedFile, ImageFile

IDENTITY_FIELDS = ("SeriesInstanceUID", "patient", "Modality", "rescale", "position")


class DirectoryIndex:
    """The intact images of one directory, from which a damaged file's series is inferred."""

    def __init__(
        self, images: list[tuple[ImageFile, int]], gap_counts: list[int], damaged_count: int
    ) -> None:
        """Index a directory.

        Args:
            images: Each intact image in natural order, with the index of its series.
            gap_counts: For every series, how many instance numbers it lacks.
            damaged_count: The number of files in the directory whose series is unknown.
        """
        # A cine or a radiograph is complete without its neighbors.
        self._images = [
            (image.path, index)
            for image, index in images
            if not image.key.file and image.frames[0].geometry.is_positioned
        ] or [(image.path, index) for image, index in images if not image.key.file]
        self._sort_keys = [get_natural_sort_key(path) for path, _ in self._images]
        self._gap_counts = gap_counts
        indices = [index for _, index in self._images]
        series = frozenset(indices)
        self._has_only_single_files = len(series) == len(indices) != 1
        self._is_interleaved = len(list(itertools.groupby(indices))) > len(series)
        with_gaps = frozenset(index for index in series if gap_counts[index])
        is_explained = sum(gap_counts[index] for index in with_gaps) >= damaged_count
        self._interleaved_candidates = with_gaps if is_explained else series

    def find_series(self, path: Path) -> frozenset[int]:
        """Return the indices of all series that `path` may belong to: none if it is its own."""
        if self._has_only_single_files:
            return frozenset()
        if self._is_interleaved:
            return self._interleaved_candidates
        position = bisect.bisect(self._sort_keys, get_natural_sort_key(path))
        neighbors = self._images[max(position - 1, 0) : position + 1]
        lengths = [_count_common_tokens(path, neighbor) for neighbor, _ in neighbors]
        nearest = [
            index
            for (_, index), length in zip(neighbors, lengths, strict=True)
            if length == max(lengths)
        ]
        return frozenset([index for index in nearest if self._gap_counts[index]] or nearest)


def find_mislabeled_files(images: list[ImageFile]) -> dict[Path, DamagedFile]:
    """Find the files that parse, but that one damaged attribute separates from their series.

    Such a file lacks the SeriesInstanceUID of its neighbors, or is alone in its series and fills
    a gap in the instance numbers of a series from which it differs in one of `IDENTITY_FIELDS`.
    """
    identities = [_get_identity(image) for image in images]
    file_counts = Counter(identities)
    numbers = [image.frames[0].acquisition.instance_number for image in images]
    instances = set(zip(identities, numbers, strict=True))
    series_by_pattern = {
        _mask_field(identity, index): identity
        for identity, file_count in file_counts.items()
        for index in range(len(IDENTITY_FIELDS))
        if file_count > 1 and identity[0]
    }
    mislabeled = {}
    for image, identity, number in zip(images, identities, numbers, strict=True):
        for index, field in enumerate(IDENTITY_FIELDS if file_counts[identity] == 1 else ()):
            if not (series := series_by_pattern.get(_mask_field(identity, index))):
                continue
            is_present = [(series, number + offset) in instances for offset in (-1, 0, 1)]
            if is_present == [True, False, True] or not image.key.uid:
                error = InputError(f"{image.path} is damaged: its {field} differs from its series'")
                mislabeled[image.path] = DamagedFile(image.path, error, series[0] * bool(index))
    return mislabeled


def _get_identity(image: ImageFile) -> tuple[Any, ...]:
    """Return the values of `IDENTITY_FIELDS`, followed by those that must match exactly."""
    key, is_positioned = image.key, image.frames[0].geometry.is_positioned
    fields = (key.uid, key.patient, key.modality, key.in_hu, is_positioned)
    return (*fields, key.shape, key.spacing, key.file, image.path.parent)


def _mask_field(identity: tuple[Any, ...], index: int) -> tuple[Any, ...]:
    # CT values are in HU only with Modality CT, so a damaged Modality changes both fields.
    masked = (2, 3) if IDENTITY_FIELDS[index] == "Modality" else (index,)
    return tuple(None if position in masked else value for position, value in enumerate(identity))


def count_instance_gaps(images: list[ImageFile]) -> int:
    """Return how many instance numbers between 1 and the highest are missing from a series."""
    numbers = {int(image.frames[0].acquisition.instance_number) for image in images}
    return max(0, max(numbers) - len(numbers))


def _count_common_tokens(first: Path, second: Path) -> int:
    """Return how many leading words and numbers two file names share."""
    tokens = (re.findall(r"\d+|\D+", path.name) for path in (first, second))
    pairs = zip(*tokens, strict=False)
    return len(list(itertools.takewhile(lambda pair: pair[0] == pair[1], pairs)))
