"""Spatially smooth random fields."""

import numpy as np
from PIL import Image


def sample_smooth_field(
    shape: tuple[int, ...], cell_count: int, rng: np.random.Generator
) -> np.ndarray:
    """Interpolate a `cell_count` x `cell_count` grid of standard normal values to `(H, W)`."""
    coarse = Image.fromarray(rng.standard_normal((cell_count, cell_count), np.float32))
    return np.asarray(coarse.resize((shape[1], shape[0]), Image.Resampling.BICUBIC))
