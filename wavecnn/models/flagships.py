"""The image models built on the restoration U-Net: `denoise`, `low_dose_ct` and `sparse_view`."""

from collections.abc import Sequence

import keras
from keras import layers, ops

from wavecnn.core.card import NEIGHBOR_RADIUS, Card
from wavecnn.core.units import AIR_HU
from wavecnn.layers import CropLike, PadToMultiple
from wavecnn.layers.base import Shape, Tensor
from wavecnn.layers.keras_config import use_default_keras_config
from wavecnn.models.base import VOLUME_MODEL_NAME, Model, build_image_model
from wavecnn.models.local_filters import find_zero_background
from wavecnn.models.restoration_unet import RestorationUNet

SLICE_COUNT = 2 * NEIGHBOR_RADIUS + 1
DENOISE = RestorationUNet((48, 96, 128, 160), (2, 2, 2, 2), inpaints=True)
LOW_DOSE_CT = RestorationUNet((48, 96, 128, 160), (2, 2, 2, 2))
SPARSE_VIEW = RestorationUNet((64, 96, 128, 160), (3, 3, 2, 2))


@keras.saving.register_keras_serializable("wavecnn")
class BlindNoiseLevel(layers.Layer):
    """For each image of a batch, the `(1, 1, 1)` noise level that selects blind restoration."""

    def call(self, images: Tensor) -> Tensor:
        return ops.zeros_like(images[:, :1, :1, :1])

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (input_shape[0], 1, 1, 1)


@keras.saving.register_keras_serializable("wavecnn")
class SplitSlices(layers.Layer):
    """From `(B, H, W, 5)` adjacent slices, the center one and the others' differences from it."""

    def call(self, slices: Tensor) -> list[Tensor]:
        before, center, after = ops.split(slices, [NEIGHBOR_RADIUS, NEIGHBOR_RADIUS + 1], -1)
        return [center, ops.concatenate([before, after], -1) - center]

    def compute_output_shape(self, input_shape: Shape) -> list[Shape]:
        return [(*input_shape[:3], 1), (*input_shape[:3], SLICE_COUNT - 1)]


@keras.saving.register_keras_serializable("wavecnn")
class KeepZeroBackground(layers.Layer):
    """From `[restored, image]`, `restored` with zeros wherever `image` has a region of zeros."""

    def call(self, inputs: list[Tensor]) -> Tensor:
        restored, image = inputs
        return ops.where(find_zero_background(image), image, restored)

    def compute_output_shape(self, input_shapes: list[Shape]) -> Shape:
        return input_shapes[0]


def denoise(widths: Sequence[int] | None = None, depths: Sequence[int] | None = None) -> Model:
    """Build an untrained blind denoiser of `(B, H, W, 1)` images in any units.

    Args:
        widths: The number of feature maps at each level. By default `(48, 96, 128, 160)`.
        depths: The number of residual blocks at each level. By default 2 each.

    Returns:
        A model whose result has the shape and units of its input.

    Raises:
        InputError: `widths` and `depths` differ in length, or hold a value under 1.
    """
    card = Card(
        name="denoise",
        description="A blind denoiser, for any image in any units",
        task="denoise",
        units="any",
        accepts_noise_level=True,
    )
    return _build_model(DENOISE.resize(widths, depths), card)


def low_dose_ct(widths: Sequence[int] | None = None, depths: Sequence[int] | None = None) -> Model:
    """Build an untrained denoiser of `(B, H, W, 1)` CT in HU.

    Args:
        widths: The number of feature maps at each level. By default `(48, 96, 128, 160)`.
        depths: The number of residual blocks at each level. By default 2 each.

    Returns:
        A model from HU to HU.

    Raises:
        InputError: `widths` and `depths` differ in length, or hold a value under 1.
    """
    card = Card(
        name="low-dose-ct",
        description="A wavelet U-Net, for CT noise at any dose, kernel and pixel size",
        task="low-dose",
        accepts_noise_level=True,
    )
    return _build_model(LOW_DOSE_CT.resize(widths, depths), card)


def sparse_view(widths: Sequence[int] | None = None, depths: Sequence[int] | None = None) -> Model:
    """Build an untrained model that removes streaks from `(B, H, W, 1)` FBP images in HU.

    Args:
        widths: The number of feature maps at each level. By default `(64, 96, 128, 160)`.
        depths: The number of residual blocks at each level. By default `(3, 3, 2, 2)`.

    Returns:
        A model from HU to HU.

    Raises:
        InputError: `widths` and `depths` differ in length, or hold a value under 1.
    """
    card = Card(
        name="sparse-view",
        description="A wavelet U-Net, for streaks in FBP images",
        task="sparse-view",
    )
    return _build_model(SPARSE_VIEW.resize(widths, depths), card)


@use_default_keras_config()
def _build_model(network: RestorationUNet, card: Card) -> Model:
    """Return the single-image model, which passes its input as all slices of the volume model."""
    card.divisor, card.radius = network.divisor, network.radius
    slices = keras.Input((None, None, SLICE_COUNT), dtype="float32", name="slices")
    noise_level = keras.Input((1, 1, 1), dtype="float32", name="noise_level")
    padded = PadToMultiple(card.divisor, dtype="float32")(slices)
    center, differences = SplitSlices(dtype="float32")(padded)
    if card.units == "hu":
        restored = center + network(center - AIR_HU, differences, noise_level)
    else:
        restored = center + network(center, differences, noise_level)
        restored = KeepZeroBackground(dtype="float32")([restored, center])
    restored = CropLike(dtype="float32")(restored, like=slices)
    volume_model = keras.Model([slices, noise_level], restored, name=VOLUME_MODEL_NAME)

    def restore_image(image: Tensor, noise_level: Tensor) -> Tensor:
        return volume_model([ops.concatenate([image] * SLICE_COUNT, -1), noise_level])

    return build_image_model(restore_image, card, statistics=BlindNoiseLevel)
