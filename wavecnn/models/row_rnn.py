"""Recurrent layers on images."""

import keras
from keras import ops

from wavecnn.layers.base import Shape, Tensor


@keras.saving.register_keras_serializable("wavecnn")
class AlongRows(keras.layers.Wrapper):
    """Applies a sequence-to-sequence layer to all rows of `(B, H, W, C)` as one batch."""

    def build(self, shape: Shape) -> None:
        super().build((None, None, shape[3]))

    def call(self, maps: Tensor) -> Tensor:
        batch, height, width, channels = ops.shape(maps)
        rows = self.layer(ops.reshape(maps, (batch * height, width, channels)))
        return ops.reshape(rows, (batch, height, width, rows.shape[-1]))

    def compute_output_shape(self, shape: Shape) -> Shape:
        return (*shape[:3], self.layer.compute_output_shape((None, None, shape[3]))[-1])
