"""The deep residual CNN in the stationary wavelet domain, for low-dose CT, and Image-CNN."""

from typing import Any

import keras
from keras import layers

from wavecnn.core.card import Card
from wavecnn.core.errors import require
from wavecnn.layers import ISWT2D, SWT2D, Margin
from wavecnn.layers.base import Shape, Tensor
from wavecnn.models.base import Model, SupervisedLayer, build_image_model
from wavecnn.models.conv_blocks import apply_conv_block, apply_output_conv

LEVEL = 3
BLOCK_DEPTH = 3
"""The number of convolutions in a residual block."""
NOISE_HU = 50.0


def _compute_filter_radius(wavelet: str) -> int:
    return (SWT2D(wavelet).filter_length - 1) * (2**LEVEL - 1)


@keras.saving.register_keras_serializable("wavecnn")
class Details(keras.layers.Layer):
    """The nine stationary-wavelet detail bands of a symmetrically padded image."""

    def __init__(self, wavelet: str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.wavelet, self.filter_radius = wavelet, _compute_filter_radius(wavelet)
        self.margin, self.transform = Margin(self.filter_radius), SWT2D(wavelet, LEVEL)

    def build(self, shape: Shape) -> None:
        """The sublayers have no weights to create."""

    def call(self, image: Tensor) -> Tensor:
        interior = slice(self.filter_radius, -self.filter_radius)
        return self.transform(self.margin(image))[:, interior, interior, 1:]

    def compute_output_shape(self, shape: Shape) -> Shape:
        return (*shape[:3], 3 * LEVEL)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "wavelet": self.wavelet}


@keras.saving.register_keras_serializable("wavecnn")
class Coefficients(Details, SupervisedLayer):
    """From `[details, noise]`, the denoised details, on which the paper computes its loss."""

    def call(self, inputs: list[Tensor]) -> Tensor:
        return inputs[0] - inputs[1]

    def compute_output_shape(self, shapes: Any) -> Shape:
        return shapes[0]

    def compute_target(self, truth: Tensor, data_range: float) -> Tensor:
        return super().call(truth)


def _predict_noise(
    x: Tensor, output_count: int, width: int, residual_block_count: int, use_batch_norm: bool
) -> Tensor:
    require(
        width >= 1 and residual_block_count >= 0,
        "`width` must be at least 1 and `residual_block_count` at least 0. "
        f"Received: {width=}, {residual_block_count=}",
    )
    x = apply_conv_block(apply_conv_block(x, width, 0), width, 1, use_batch_norm)
    for start in range(2, 2 + BLOCK_DEPTH * residual_block_count, BLOCK_DEPTH):
        shortcut = x
        for index in range(start, start + BLOCK_DEPTH):
            x = apply_conv_block(x, width, index, use_batch_norm)
        x = layers.Add()([x, shortcut])
    x = apply_conv_block(x, width, 2 + BLOCK_DEPTH * residual_block_count, use_batch_norm)
    return layers.Rescaling(NOISE_HU, dtype="float32")(apply_output_conv(x, output_count))


def swt_cnn(
    width: int = 128,
    residual_block_count: int = 4,
    wavelet: str = "haar",
    use_batch_norm: bool = True,
) -> Model:
    """Build the untrained CNN that predicts the noise in three levels of stationary details.

    Args:
        width: The number of feature maps in a hidden layer.
        residual_block_count: The number of blocks of three convolutions. Four more convolutions
            surround them.
        wavelet: A PyWavelets name.
        use_batch_norm: Use batch normalization, as published. Otherwise the layers have biases.

    Returns:
        A model from `(B, H, W, 1)` images in HU to the same shape in HU.

    Raises:
        InputError: `width` is under 1 or `residual_block_count` is negative.
    """
    filter_radius = _compute_filter_radius(wavelet)

    def restore_image(hu: Tensor) -> Tensor:
        details = Details(wavelet, dtype="float32")(hu)
        scales = [2.0**-depth / NOISE_HU for depth in range(LEVEL, 0, -1) for _ in range(3)]
        # Under `channels_first` Keras would move scales of rank 1 to another axis.
        x = layers.Rescaling([[scales]], dtype="float32")(details)
        noise = _predict_noise(x, 3 * LEVEL, width, residual_block_count, use_batch_norm)
        clean = Coefficients(wavelet, dtype="float32", name="coefficients")([details, noise])
        # The transform is linear, so a zero change leaves the approximation band unchanged.
        change = keras.ops.pad(
            clean - details,
            [(0, 0), (filter_radius, filter_radius), (filter_radius, filter_radius), (1, 0)],
        )
        change = layers.Cropping2D(filter_radius, dtype="float32")(ISWT2D(wavelet, LEVEL)(change))
        return layers.Add(dtype="float32")([hu, change])

    description = "The published CNN on stationary wavelet details; `low-dose-ct` does better"
    radius = 4 + BLOCK_DEPTH * residual_block_count + filter_radius
    return build_image_model(
        restore_image, Card(name="swt-cnn", description=description, task="low-dose", radius=radius)
    )


def image_cnn(
    width: int = 128, residual_block_count: int = 4, use_batch_norm: bool = True
) -> Model:
    """Build untrained Image-CNN, which is the network of `swt_cnn` applied to pixels.

    Args:
        width: The number of feature maps in a hidden layer.
        residual_block_count: The number of blocks of three convolutions. Four more convolutions
            surround them.
        use_batch_norm: Use batch normalization, as published. Otherwise the layers have biases.

    Returns:
        A model from `(B, H, W, 1)` images in HU to the same shape in HU.

    Raises:
        InputError: `width` is under 1 or `residual_block_count` is negative.
    """

    def restore_image(hu: Tensor) -> Tensor:
        x = layers.Rescaling(1 / 250, 4, dtype="float32")(hu)
        return layers.Subtract(dtype="float32")(
            [hu, _predict_noise(x, 1, width, residual_block_count, use_batch_norm)]
        )

    radius = 4 + BLOCK_DEPTH * residual_block_count
    card = Card(name="image-cnn", description="Image-CNN", task="low-dose", radius=radius)
    return build_image_model(restore_image, card)
