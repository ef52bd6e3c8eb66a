"""Prediction in batches and tiles of bounded size."""

import itertools
import math
import threading

import numpy as np

from wavecnn.runtime.predictor import Predictor
from wavecnn.runtime.streams import BATCH_PIXELS, compute_batch_size

TILE_SIZE = 1024
# One prediction already uses every core, and Keras on JAX is not thread-safe.
_INFERENCE_LOCK = threading.Lock()


def predict_windows(
    predictor: Predictor,
    windows: np.ndarray,
    noise_level: float | None = None,
    tile_size: int = TILE_SIZE,
) -> np.ndarray:
    """Run `predictor` on any number of images of any size, in bounded memory.

    Tiles overlap by the card's receptive radius and lie on its divisor's grid, so tiling changes
    no value. A predictor whose card states no radius is never tiled.

    Args:
        predictor: The method.
        windows: `(B, H, W)` images, or `(B, H, W, C)` as for `Predictor.predict_batch`.
        noise_level: As for `Predictor.predict_batch`.
        tile_size: Images of more than `tile_size ** 2` pixels are split into tiles of this side.

    Returns:
        `(B, H, W)` float32 in the units of `windows`.
    """
    count, height, width = windows.shape[:3]
    windows = np.asarray(windows, np.float32).reshape(count, height, width, -1)
    card, result = predictor.card, np.empty((count, height, width), np.float32)

    def predict_batch(batch: np.ndarray, statistics: np.ndarray | None = None) -> np.ndarray:
        with _INFERENCE_LOCK:
            return predictor.predict_batch(batch, noise_level, statistics)

    if card.radius is None or height * width <= tile_size**2:
        batch_size = compute_batch_size(height * width, BATCH_PIXELS)
        for start in range(0, count, batch_size):
            result[start : start + batch_size] = predict_batch(windows[start : start + batch_size])
        return result
    step, overlap = (math.ceil(n / card.divisor) * card.divisor for n in (tile_size, card.radius))
    for window, output in zip(windows, result, strict=True):
        with _INFERENCE_LOCK:
            statistics = predictor.compute_statistics(window)
        for top, left in itertools.product(range(0, height, step), range(0, width, step)):
            first_row, first_column = max(0, top - overlap), max(0, left - overlap)
            tile = window[first_row : top + step + overlap, first_column : left + step + overlap]
            restored = predict_batch(tile[None], statistics)[0]
            restored = restored[top - first_row :, left - first_column :]
            output[top : top + step, left : left + step] = restored[:step, :step]
    return result
