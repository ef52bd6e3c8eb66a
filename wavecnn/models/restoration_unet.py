"""The network of all flagships: a residual U-Net on the Haar decomposition.

It has no biases and only positively homogeneous, local operations. So scaling its inputs scales its
result, and tiling an image changes no value.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
from keras import layers, ops

from wavecnn.core.errors import require
from wavecnn.layers import DWT2D, IDWT2D
from wavecnn.layers.base import Shape, Tensor
from wavecnn.models import local_filters

TRUNK_NAME = "trunk"
"""The submodel that holds the weights. It may compute in bfloat16."""


@keras.saving.register_keras_serializable("wavecnn")
class HaarFeatures(layers.Layer):
    """From `[image, guides, noise_level]`, the input maps of each level of the U-Net.

    The maps are, in order: the image's high-passed cA and its cH, cV and cD; the four bands of the
    guides; the local magnitude of the detail; the log-compressed intensity; and the noise level.

    Args:
        level_count: The number of Haar levels.
    """

    def __init__(self, level_count: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.level_count = level_count
        self.transform = DWT2D(dtype="float32")
        self.built = True

    def call(self, inputs: list[Tensor]) -> list[Tensor]:
        mean, guides, noise_level = inputs
        guides, features = 0.5 * guides, []
        for _ in range(self.level_count):
            # Halving the input of the orthonormal transform makes cA the block mean.
            mean, *details = self.transform.analyze(0.5 * mean)
            guide_bands = self.transform.analyze(0.5 * guides)
            guides = guide_bands[0]
            box_filter = local_filters.create_box_filter(mean)
            details.insert(0, mean - box_filter(mean))
            magnitude = box_filter(sum(map(ops.abs, details)) / 4)
            # The derivatives of these two maps are unbounded where the image is flat.
            magnitude, fixed_mean = ops.stop_gradient(magnitude), ops.stop_gradient(mean)
            unit = magnitude + 1e-6 * ops.abs(fixed_mean) + 1e-30
            intensity = 0.5 * unit * ops.arcsinh(fixed_mean / (4 * unit))
            level_map = 0.5 * noise_level * ops.ones_like(mean)
            maps = [*details, *guide_bands, magnitude, intensity, level_map]
            features.append(ops.concatenate(maps, -1))
        return features

    def compute_output_shape(self, input_shapes: list[Shape]) -> list[Shape]:
        batch, *_, guide_count = input_shapes[1]
        assert guide_count
        return [(batch, None, None, 4 * guide_count + 7)] * self.level_count

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "level_count": self.level_count}


@keras.saving.register_keras_serializable("wavecnn")
class ExtremeInpainting(layers.Layer):
    """The change to `(B, H, W, 1)` that would remove its local extremes, such as impulses."""

    def call(self, image: Tensor) -> Tensor:
        return ops.stop_gradient(local_filters.compute_inpainting(image))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape


@keras.saving.register_keras_serializable("wavecnn")
class DepthToSpace(layers.Layer):
    """From `(B, H, W, 4C)`, ordered by row, column and channel, to `(B, 2H, 2W, C)`."""

    def call(self, x: Tensor) -> Tensor:
        batch, height, width, channels = ops.shape(x)
        rows = ops.reshape(x, (batch, height, width, 2, channels // 2))
        return ops.reshape(ops.swapaxes(rows, 2, 3), (batch, 2 * height, 2 * width, channels // 4))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (input_shape[0], None, None, input_shape[3] and input_shape[3] // 4)


@keras.saving.register_keras_serializable("wavecnn")
class ScaleFreeGate(layers.Layer):
    """From `[logits, features]`, gates in 0 to 1 that do not depend on the inputs' scale."""

    def call(self, inputs: list[Tensor]) -> Tensor:
        logits, features = inputs
        magnitude = ops.mean(ops.abs(features), -1, keepdims=True)
        # The bound keeps the gradient finite, which divides by the square.
        return ops.sigmoid(4 * logits / ops.maximum(magnitude, 1e-18) - 3)

    def compute_output_shape(self, input_shapes: list[Shape]) -> Shape:
        return input_shapes[0]


@dataclass(frozen=True)
class RestorationUNet:
    """The network's size. Calling it adds a new network to a Keras graph.

    Attributes:
        widths: The number of feature maps at each level.
        depths: The number of residual blocks at each level. Each has one rectified convolution.
        inpaints: Whether the network can replace local extremes, which impulse noise needs.
    """

    widths: Sequence[int]
    depths: Sequence[int]
    inpaints: bool = False

    def __post_init__(self) -> None:
        require(
            0 < len(self.widths) == len(self.depths) and min(*self.widths, *self.depths) > 0,
            "`widths` and `depths` must give one positive integer for each level. "
            f"Received: widths={self.widths}, depths={self.depths}",
        )

    def resize(
        self, widths: Sequence[int] | None, depths: Sequence[int] | None
    ) -> "RestorationUNet":
        """Return a resized copy. An omitted argument takes the length of the other."""
        level_count = len(widths if widths is not None else depths or self.depths)

        def fit_length(values: Sequence[int]) -> list[int]:
            return [values[min(level, len(values) - 1)] for level in range(level_count)]

        return RestorationUNet(
            fit_length(self.widths) if widths is None else widths,
            fit_length(self.depths) if depths is None else depths,
            self.inpaints,
        )

    @property
    def divisor(self) -> int:
        """Heights and widths must be multiples of this."""
        return max(2 ** len(self.depths), self.inpaints * local_filters.EXTREME_BLOCK_SIZE)

    @property
    def radius(self) -> int:
        """An upper bound on the receptive radius, in pixels."""
        blocks = sum(4 * 2**level * depth for level, depth in enumerate(self.depths))
        return blocks + 4 + 3 * self.divisor + self.inpaints * local_filters.INPAINTING_RADIUS

    def __call__(self, image: Tensor, guides: Tensor, noise_level: Tensor) -> Tensor:
        """Return the correction to add to `image`.

        Args:
            image: `(B, H, W, 1)`, with zero for no signal.
            guides: `(B, H, W, K)` differences between related images and `image`.
            noise_level: `(B, 1, 1, 1)` RMS of the noise to remove, or 0 for blind restoration.
        """
        if self.inpaints:
            inpainting = ExtremeInpainting(dtype="float32")(image)
            guides = ops.concatenate([guides, 2 * inpainting], -1)
        features = HaarFeatures(len(self.depths), dtype="float32")([image, guides, noise_level])
        outputs = self._build_trunk(features[0].shape[-1])(features)
        if not self.inpaints:
            return IDWT2D(dtype="float32")(outputs)
        bands, gates = outputs
        return IDWT2D(dtype="float32")(bands) + inpainting * DepthToSpace(dtype="float32")(gates)

    def _build_trunk(self, feature_count: int) -> keras.Model:
        features = [keras.Input((None, None, feature_count)) for _ in self.depths]

        def apply_level(x: Tensor, level: int) -> Tensor:
            width = self.widths[level]
            for index in range(self.depths[level]):
                if index == self.depths[level] // 2 and (lower := level + 1) < len(self.depths):
                    # A Haar transform and a 1 x 1 convolution are one convolution of stride 2.
                    coarse = _create_conv(self.widths[lower], 2, f"down_{lower}")(x)
                    bands = _create_conv(self.widths[lower], 1, f"input_{lower}")(features[lower])
                    coarse = apply_level(layers.Add()([coarse, bands]), lower)
                    fine = _create_conv(4 * width, 1, f"up_{lower}", 0.2)(coarse)
                    x = layers.Add()([x, DepthToSpace()(fine)])
                hidden = _create_conv(width, 3, f"block_{level}_{index}_0", activation="relu")(x)
                x = layers.Add()(
                    [x, _create_conv(width, 3, f"block_{level}_{index}_1", 0.2)(hidden)]
                )
            return x

        x = apply_level(_create_conv(self.widths[0], 3, "input_0")(features[0]), 0)
        outputs = _create_conv(8 if self.inpaints else 4, 3, "output_bands", 0)(x)
        if self.inpaints:
            outputs = [outputs[..., :4], ScaleFreeGate()([outputs[..., 4:], x])]
        return keras.Model(features, outputs, name=TRUNK_NAME)


def zero_guide_weights(trunk: keras.Model, guide_count: int) -> None:
    """Zero the input weights of the first `guide_count` guides, so that `trunk` ignores them.

    Results for which those guides are zero do not change.
    """
    for level in range(len(trunk.inputs)):
        convolution = trunk.get_layer(f"conv_input_{level}")
        (kernel,) = convolution.get_weights()
        # The channel order is that of `HaarFeatures`.
        band_starts = 4 + (kernel.shape[2] - 7) // 4 * np.arange(4)
        kernel[:, :, np.add.outer(band_starts, np.arange(guide_count)).ravel()] = 0
        convolution.set_weights([kernel])


def _create_conv(
    width: int, kernel_size: int, name: str, gain: float = 1, activation: str | None = None
) -> layers.Layer:
    return layers.Conv2D(
        width,
        kernel_size,
        strides=2 if kernel_size == 2 else 1,
        padding="same",
        data_format="channels_last",
        activation=activation,
        use_bias=False,
        kernel_initializer=keras.initializers.VarianceScaling(gain**2) if gain else "zeros",
        name=f"conv_{name}",
    )
