"""Pairs that are held in memory instead of a pair file."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from wavecnn.datasets.pair_file import Condition, Stack
from wavecnn.datasets.pairs import Pairs
from wavecnn.datasets.slice_pair import Pair


class TrainingImage(NamedTuple):
    """A single image, without neighboring slices."""

    pixels: np.ndarray
    """`(2, H, W)` for an input and its truth, or `(H, W)` for an image that serves as both."""
    patient: str
    pixel_size: float = np.nan
    """In mm."""


def create_in_memory_pairs(images: Iterable[TrainingImage], attributes: dict[str, Any]) -> Pairs:
    """Create pairs from `images`.

    Args:
        images: Of any sizes.
        attributes: The pair-file attributes, including `units` and `data_range`.

    Returns:
        One pair for each image, grouped by shape.
    """
    images_by_shape = defaultdict(list)
    for image in images:
        images_by_shape[image.pixels.shape].append(image)
    pairs = []
    for shape in list(images_by_shape):
        pixels, patients, pixel_sizes = map(np.array, zip(*images_by_shape.pop(shape), strict=True))
        inputs, truths = pixels.swapaxes(0, 1) if len(shape) == 3 else (pixels, pixels)
        stack = Stack(truths, np.broadcast_to(False, truths.shape), patients, pixel_sizes)
        condition = Condition(stack, "in memory", inputs)
        pairs += [Pair(condition, index) for index in range(len(truths))]
    return Pairs(pairs, attributes)
