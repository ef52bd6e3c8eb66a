"""The sampling weights and geometric transforms that all training data share."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from PIL import Image

from wavecnn.core.units import AIR_HU
from wavecnn.degradations.resample import resample_to_grid


def compute_balanced_probabilities(patients: Sequence[str]) -> np.ndarray:
    """Return the probability of each slice, given the patient of each.

    A patient's total is proportional to the square root of their slice count.
    """
    slice_counts = Counter(patients)
    weights = np.array([slice_counts[patient] ** -0.5 for patient in patients])
    return weights / weights.sum()


def sample_balanced_indices(
    patients: Sequence[str], count: int, rng: np.random.Generator
) -> np.ndarray:
    """Draw `count` slice indices with replacement, by `compute_balanced_probabilities`."""
    return rng.choice(len(patients), count, p=compute_balanced_probabilities(patients))


def apply_dihedral_transform(image: np.ndarray, transform_index: int) -> np.ndarray:
    """Apply one of the 8 combinations of flips and transposition to the first two axes."""
    return np.rot90(image.swapaxes(0, 1) if transform_index > 3 else image, transform_index)


def rotate_image(image: np.ndarray, degrees: float, fill_value: float = 0) -> np.ndarray:
    """Rotate an `(H, W)` image counterclockwise about its center, keeping its shape."""
    rotated = Image.fromarray(image).rotate(degrees, Image.Resampling.BICUBIC, fillcolor=fill_value)
    return np.asarray(rotated)


def zoom_ct_slice(hu: np.ndarray, size: int, source_width: float) -> np.ndarray:
    """Resample the central `source_width` pixels of `hu` to `(size, size)`, clipped at air."""
    resampled = resample_to_grid(np.ascontiguousarray(hu), (1, 1), size, source_width)
    return np.maximum(resampled, AIR_HU)
