"""Scaling from any units to the range 0 to 1 and back, for the papers that assume that range."""

import functools
from collections.abc import Callable
from typing import Any

import keras
from keras import layers, ops

from wavecnn.core.card import Card
from wavecnn.layers import mirror_pad
from wavecnn.layers.base import Shape, Tensor
from wavecnn.layers.keras_config import DATA_FORMAT
from wavecnn.models.base import Model, build_image_model
from wavecnn.models.statistics import estimate_range, estimate_white_noise


@keras.saving.register_keras_serializable("wavecnn")
class Range(keras.layers.Layer):
    """An image's minimum, range and relative noise standard deviation, as `(B, 1, 1, 3)`.

    Args:
        pool: The side of the blocks that are averaged before the minimum and range are estimated.
    """

    def __init__(self, pool: int = 1, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.pool = pool

    def call(self, image: Tensor) -> Tensor:
        image = mirror_pad(image, 8)
        low, span = estimate_range(
            mirror_pad(ops.average_pool(image, self.pool, self.pool, data_format=DATA_FORMAT), 8)
        )
        return ops.concatenate([low, span, estimate_white_noise(image) / span], -1)

    def compute_output_shape(self, shape: Shape) -> Shape:
        return (shape[0], 1, 1, 3)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "pool": self.pool}


def build_normalized_model(
    core: Callable[[Tensor, Tensor], Tensor], card: Card, pool: int = 4
) -> Model:
    """Build a model for images in any units.

    Args:
        core: Maps an image scaled to 0..1, and its noise standard deviation, to the result.
        card: The model's description.
        pool: As for `Range`.

    Returns:
        A model whose result has the shape and units of its input.
    """

    def apply_normalized_core(image: Tensor, statistics: Tensor) -> Tensor:
        low, span, noise_level = (statistics[..., index : index + 1] for index in range(3))
        normalized = (image - low) / span
        return (
            image
            + layers.Subtract(dtype="float32")([core(normalized, noise_level), normalized]) * span
        )

    return build_image_model(apply_normalized_core, card, statistics=functools.partial(Range, pool))
