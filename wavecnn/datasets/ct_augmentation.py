"""Augmented clean CT slices in HU: the training data of the `swt-cnn` preset."""

from collections.abc import Sequence

import numpy as np

from wavecnn.core.series import Series
from wavecnn.core.units import AIR_HU, HU_RANGE
from wavecnn.datasets.in_memory import TrainingImage, create_in_memory_pairs
from wavecnn.datasets.pairs import Pairs
from wavecnn.datasets.reading import iterate_slices
from wavecnn.datasets.sampling import rotate_image, sample_balanced_indices, zoom_ct_slice
from wavecnn.degradations.sparse_view import clip_to_air
from wavecnn.recon.phantoms import random_phantom

IMAGE_SIZE = 512
PHANTOM_FRACTION = 0.12


def load_ct_slices(sources: Sequence[Series]) -> list[TrainingImage]:
    """Read all slices of the `sources` that state a pixel size, in HU and clipped at air."""
    return [
        TrainingImage(clip_to_air(image), series.patient, series.spacing[0])
        for series in sources
        if series.spacing
        for image in iterate_slices(series)
    ]


def sample_ct_slices(slices: Sequence[TrainingImage], count: int, seed: int = 0) -> Pairs:
    """Sample randomly rotated, zoomed and scaled slices and random phantoms, in memory.

    Args:
        slices: From `load_ct_slices`.
        count: The number of images.
        seed: The seed of all random choices.

    Returns:
        512 x 512 images in HU, each as both input and truth, for use with a `Degradation`.
    """
    rng = np.random.default_rng(seed)
    indices = sample_balanced_indices([image.patient for image in slices], count, rng)
    attributes = {"task": "low-dose", "units": "hu", "data_range": HU_RANGE}
    return create_in_memory_pairs((_augment_slice(slices[i], rng) for i in indices), attributes)


def _augment_slice(image: TrainingImage, rng: np.random.Generator) -> TrainingImage:
    hu, patient, pixel_size = image
    if rng.random() < PHANTOM_FRACTION:
        hu = random_phantom(IMAGE_SIZE, rng, grain=False)
        patient, pixel_size = "phantom", rng.uniform(0.35, 0.7)
    elif rng.random() < 0.5 or hu.shape != (IMAGE_SIZE, IMAGE_SIZE):
        source_width = max(hu.shape) * 2 ** rng.triangular(-1, 0, 0.5)
        hu = zoom_ct_slice(rotate_image(hu, rng.normal(0, 15), AIR_HU), IMAGE_SIZE, source_width)
        pixel_size = pixel_size * source_width / IMAGE_SIZE
    return TrainingImage((hu - AIR_HU) * rng.normal(1, 0.02) + AIR_HU, patient, pixel_size)
