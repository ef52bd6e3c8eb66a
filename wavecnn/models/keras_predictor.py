"""The `Predictor` that runs a Keras image model."""

import hashlib
from dataclasses import dataclass

import keras
import numpy as np

from wavecnn.core.card import Card
from wavecnn.models.base import Model


@dataclass(frozen=True)
class KerasPredictor:
    """Adapts `model` to `wavecnn.runtime.predictor.Predictor`. It holds no state of its own."""

    model: Model

    @property
    def card(self) -> Card:
        return self.model.card

    @property
    def weights_digest(self) -> str:
        return compute_weights_digest(self.model)

    def compute_statistics(self, image: np.ndarray) -> np.ndarray | None:
        if self.model.local is None or self.model.volume_model is not None:
            return None
        return self.model.measure(image)

    def predict_batch(
        self,
        windows: np.ndarray,
        noise_level: float | None = None,
        statistics: np.ndarray | None = None,
    ) -> np.ndarray:
        volume_model, local_model = self.model.volume_model, self.model.local
        if volume_model is not None and (windows.shape[-1] > 1 or noise_level is not None):
            slice_count = volume_model.input_shape[0][-1]
            slices = np.broadcast_to(windows, (*windows.shape[:3], slice_count))
            noise_levels = np.full((len(windows), 1, 1, 1), noise_level or 0, np.float32)
            return self.model.infer_volume(slices, noise_levels)[..., 0]
        if local_model is not None and statistics is not None:
            return local_model.predict_on_batch([windows, statistics[None]])[..., 0]
        return self.model.infer(windows)[..., 0]


def compute_weights_digest(model: keras.Model) -> str:
    """Return the SHA-256 of the values of `model`'s weights, in hexadecimal."""
    return hashlib.sha256(b"".join(weight.tobytes() for weight in model.get_weights())).hexdigest()
