"""The network of "Medical Image Denoising using Wavelet Transform-Based CNN Model".

DnCNN and a convolutional autoencoder are the paper's baselines.
"""

from keras import layers

from wavecnn.core.card import Card
from wavecnn.core.errors import require
from wavecnn.layers import Margin, SoftThreshold, WaveDec2D, WaveRec2D
from wavecnn.layers.base import Tensor
from wavecnn.models.base import Model
from wavecnn.models.conv_blocks import apply_conv_block, apply_output_conv
from wavecnn.models.normalization import build_normalized_model

SHRINKAGE_RADIUS = 24
NOISE_SCALE = 0.1
"""The scale of the predicted noise."""


def _apply_dncnn(x: Tensor, width: int, depth: int, use_batch_norm: bool) -> Tensor:
    require(
        width >= 1 and depth >= 2,
        f"`width` must be at least 1 and `depth` at least 2. Received: {width=}, {depth=}",
    )
    maps = layers.Rescaling(4, -1, dtype="float32")(x)
    for index in range(depth - 1):
        maps = apply_conv_block(maps, width, index, use_batch_norm and index > 0)
    noise = layers.Rescaling(NOISE_SCALE, dtype="float32")(apply_output_conv(maps, 1))
    return layers.Subtract(dtype="float32")([x, noise])


def wt_dncnn(
    width: int = 64, depth: int = 17, threshold: float = 0.01, use_batch_norm: bool = True
) -> Model:
    """Build untrained WT-DnCNN: soft thresholding of two levels of db4 details, then DnCNN.

    Args:
        width: The number of feature maps in a hidden layer.
        depth: The number of convolutions.
        threshold: As a fraction of the image's intensity range.
        use_batch_norm: Use batch normalization, as published. Otherwise the layers have biases.

    Returns:
        A model from `(B, H, W, 1)` images in any units to the same shape and units.

    Raises:
        InputError: `width` is under 1 or `depth` is under 2.
    """

    def restore_image(x: Tensor, _: Tensor) -> Tensor:
        low, *details = WaveDec2D("db4", level=2)(Margin(SHRINKAGE_RADIUS)(x))
        thresholded = [SoftThreshold(threshold, dtype="float32")(bands) for bands in details]
        x = layers.Cropping2D(SHRINKAGE_RADIUS, dtype="float32")(
            WaveRec2D("db4")([low, *thresholded])
        )
        return _apply_dncnn(x, width, depth, use_batch_norm)

    description = "The published wavelet shrinkage and DnCNN; `denoise` does better"
    return build_normalized_model(
        restore_image, _create_card("wt-dncnn", description, 4, depth + SHRINKAGE_RADIUS)
    )


def dncnn(width: int = 64, depth: int = 17, use_batch_norm: bool = True) -> Model:
    """Build untrained DnCNN, which is `wt_dncnn` without the wavelet thresholding.

    Args:
        width: The number of feature maps in a hidden layer.
        depth: The number of convolutions.
        use_batch_norm: Use batch normalization, as published. Otherwise the layers have biases.

    Returns:
        A model from `(B, H, W, 1)` images in any units to the same shape and units.

    Raises:
        InputError: `width` is under 1 or `depth` is under 2.
    """
    card = _create_card("dncnn", "DnCNN", divisor=1, radius=depth)
    return build_normalized_model(lambda x, _: _apply_dncnn(x, width, depth, use_batch_norm), card)


def cdae(width: int = 64) -> Model:
    """Build an untrained denoising autoencoder with two pooling levels and no skip connections.

    Args:
        width: The number of feature maps in a hidden layer.

    Returns:
        A model from `(B, H, W, 1)` images in any units to the same shape and units.
    """

    def restore_image(x: Tensor, _: Tensor) -> Tensor:
        resampling_layers = [
            layers.MaxPool2D,
            layers.MaxPool2D,
            layers.UpSampling2D,
            layers.UpSampling2D,
        ]
        for index, resampling_layer in enumerate(resampling_layers):
            x = resampling_layer()(apply_conv_block(x, width, index))
        return layers.Rescaling(NOISE_SCALE * 2, dtype="float32")(apply_output_conv(x, 1))

    return build_normalized_model(
        restore_image, _create_card("cdae", "A denoising autoencoder", divisor=4, radius=16)
    )


def _create_card(name: str, description: str, divisor: int, radius: int) -> Card:
    return Card(
        name=name,
        description=description,
        task="denoise",
        units="any",
        divisor=divisor,
        radius=radius,
    )
