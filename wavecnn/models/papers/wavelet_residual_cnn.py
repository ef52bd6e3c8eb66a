"""The network of "Artifact Reduction in Sparse-view Computed Tomography Image using Residual
Learning Combined with Wavelet Transformation"."""

from keras import layers

from wavecnn.core.card import Card
from wavecnn.core.errors import require
from wavecnn.layers import DWT2D, IDWT2D
from wavecnn.layers.base import Tensor
from wavecnn.models.base import Model, build_image_model

INPUT_HU = 250.0
ARTIFACT_HU = 50.0


def wavelet_residual_cnn(
    width: int = 64, depth: int = 8, wavelet: bool = True, residual: bool = True
) -> Model:
    """Build the untrained CNN that predicts the streaks of an FBP image in the Haar domain.

    Examples:
        >>> wavelet_residual_cnn(width=4, depth=2).output_shape
        (None, None, None, 1)

    Args:
        width: The number of feature maps in a hidden layer.
        depth: The number of convolutions. The last is linear.
        wavelet: If False, the convolutions run on pixels.
        residual: If False, the network predicts the image itself.

    Returns:
        A model from `(B, H, W, 1)` images in HU to the same shape in HU. With `residual`
        it starts as the identity.

    Raises:
        InputError: `width` or `depth` is under 1.
    """
    require(
        width >= 1 and depth >= 1,
        f"`width` and `depth` must be at least 1. Received: {width=}, {depth=}",
    )

    def restore_image(hu: Tensor) -> Tensor:
        # Air becomes 0, which is also what the convolutions pad with.
        x = layers.Rescaling(1 / INPUT_HU, 1000 / INPUT_HU, dtype="float32")(hu)
        x = DWT2D()(x) if wavelet else x
        for _ in range(depth - 1):
            x = layers.Conv2D(
                width, 3, padding="same", activation="relu", kernel_initializer="he_normal"
            )(x)
        x = layers.Conv2D(4 if wavelet else 1, 3, padding="same", kernel_initializer="zeros")(x)
        x = IDWT2D()(x) if wavelet else x
        if not residual:
            return layers.Rescaling(INPUT_HU, -1000, dtype="float32")(x)
        artifact = layers.Rescaling(ARTIFACT_HU, dtype="float32")(x)
        return layers.Subtract(dtype="float32")([hu, artifact])

    card = Card(
        name="wavelet-residual-cnn",
        description="The published wavelet residual CNN, for streaks in FBP images",
        task="sparse-view",
        divisor=2,
        radius=2 * depth + 1,
    )
    return build_image_model(restore_image, card)


def plain_cnn(width: int = 64, depth: int = 8) -> Model:
    """Build the paper's untrained baseline: the same convolutions, with no wavelet or residual.

    Args:
        width: The number of feature maps in a hidden layer.
        depth: The number of convolutions. The last is linear.

    Returns:
        A model from `(B, H, W, 1)` images in HU to the same shape in HU.

    Raises:
        InputError: `width` or `depth` is under 1.
    """
    model = wavelet_residual_cnn(width, depth, wavelet=False, residual=False)
    model.card.name, model.card.description = "plain-cnn", "A plain CNN"
    return model
