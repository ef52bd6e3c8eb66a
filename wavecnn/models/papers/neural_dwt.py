"""Denoising and enhancement with dual-tree wavelets and neural networks, and its LSTM baseline."""

import keras
import numpy as np
from keras import layers, ops

from wavecnn.core.card import Card
from wavecnn.layers import NSST2D, Margin
from wavecnn.layers.base import Shape, Tensor
from wavecnn.layers.dual_tree import dual_tree_shrinkage
from wavecnn.layers.keras_config import DATA_FORMAT
from wavecnn.models.base import Model, SupervisedLayer
from wavecnn.models.normalization import build_normalized_model
from wavecnn.models.row_rnn import AlongRows

SCALE_COUNT, DIRECTION_COUNT, LEVEL = 3, 8, 2
MARGIN = 16
EDGE_THRESHOLD = 0.1
"""The minimum gradient of the clean image at an edge, as a fraction of the data range per pixel."""


@keras.saving.register_keras_serializable("wavecnn")
class Energies(keras.layers.Layer):
    """From shearlet bands, one map per scale: the L2 norm over its directions."""

    def call(self, bands: Tensor) -> Tensor:
        groups = np.eye(SCALE_COUNT, dtype="float32").repeat(DIRECTION_COUNT, 0)
        return 16 * ops.sqrt(ops.matmul(ops.square(bands[..., 1:]), groups) + 1e-12)

    def compute_output_shape(self, shape: Shape) -> Shape:
        return (*shape[:3], SCALE_COUNT)


@keras.saving.register_keras_serializable("wavecnn")
class Edges(SupervisedLayer):
    """From two logits, the probability of an edge. The labels are thresholded Sobel gradients."""

    def call(self, logits: Tensor) -> Tensor:
        return ops.sigmoid(logits[..., 1:] - logits[..., :1])  # a two-class softmax

    def compute_output_shape(self, shape: Shape) -> Shape:
        return (*shape[:3], 1)

    def compute_target(self, truth: Tensor, data_range: float) -> Tensor:
        sobel = np.outer([1, 2, 1], [-1, 0, 1]) / 8
        kernel = np.stack([sobel, sobel.T], -1)[:, :, None].astype("float32")
        gradients = ops.conv(Margin(1)(truth), kernel, data_format=DATA_FORMAT)
        return ops.cast(
            ops.sum(ops.square(gradients), -1, True) >= (EDGE_THRESHOLD * data_range) ** 2,
            "float32",
        )


def neural_dwt(width: int = 16, units: int = 10, window: int = 7, threshold: float = 2.0) -> Model:
    """Build untrained NeuralDWT: an edge classifier, dual-tree thresholding and an enhancer.

    Args:
        width: The number of feature maps in the classifier's convolutions.
        units: The number of sigmoid units in the enhancer.
        window: The side of the enhancer's input window, in pixels.
        threshold: In standard deviations of the noise, which is estimated from the image.

    Returns:
        A model from `(B, H, W, 1)` images in any units to the same shape and units.
    """

    def classify_edges(x: Tensor) -> Tensor:
        x = Energies(dtype="float32")(NSST2D(SCALE_COUNT, DIRECTION_COUNT)(x))
        x = layers.Cropping2D(MARGIN - 4, dtype="float32")(x)  # keeps 9 x 9 neighborhoods
        initializers = {"kernel_initializer": keras.initializers.RandomNormal(0, 0.02**0.5)}
        for index in range(3):
            x = layers.Conv2D(
                width, 3, activation="relu", name=f"classifier_{index}", **initializers
            )(x)
        x = layers.MaxPool2D(3, 1)(x)
        x = layers.Conv2D(width, 1, activation="relu", name="classifier_3", **initializers)(x)
        x = layers.Conv2D(2, 1, name="classifier_4", **initializers)(x)
        return Edges(dtype="float32", name="edges")(x)

    def restore_image(x: Tensor, noise: Tensor) -> Tensor:
        padded = Margin(MARGIN)(x)
        smooth = layers.Cropping2D(MARGIN, dtype="float32")(
            dual_tree_shrinkage(padded, noise, threshold, LEVEL)
        )
        merged = smooth + classify_edges(padded) * (x - smooth)
        padded_input = Margin(window // 2)(layers.Rescaling(4, -2, dtype="float32")(merged))
        states = layers.Conv2D(units, window, activation="sigmoid", name="enhancer_0")(padded_input)
        return layers.Conv2D(1, 1, name="enhancer_1")(states)

    description = "The published dual-tree denoiser that keeps edges; `denoise` does better"
    card = Card(name="neural-dwt", description=description, task="denoise", units="any")
    card.divisor, card.radius = 2**LEVEL, 96
    return build_normalized_model(restore_image, card)


def lstm_denoiser(units: int = 16, window: int = 7) -> Model:
    """Build an untrained bidirectional LSTM that predicts the noise along every row.

    Args:
        units: The number of units per direction.
        window: The side of the input window around a pixel.

    Returns:
        A model from `(B, H, W, 1)` images in any units to the same shape and units.
    """

    def restore_image(x: Tensor, _: Tensor) -> Tensor:
        padded_input = Margin(window // 2)(layers.Rescaling(4, -1, dtype="float32")(x))
        recurrent_layer = layers.Bidirectional(
            layers.LSTM(units, return_sequences=True, use_cudnn=False)
        )
        states = AlongRows(recurrent_layer)(layers.Conv2D(2 * units, window)(padded_input))
        noise = layers.Dense(1, kernel_initializer="zeros")(states)
        return x - layers.Rescaling(0.25, dtype="float32")(noise)

    card = Card(name="lstm", description="An LSTM denoiser", task="denoise", units="any")
    return build_normalized_model(restore_image, card)
