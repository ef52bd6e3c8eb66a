"""Classes that only model files of format 1 refer to.

They are frozen, so that those files keep their results.
"""

from itertools import pairwise
from typing import Any

import keras
from keras import ops

from wavecnn.layers import mirror_pad
from wavecnn.layers.base import Tensor
from wavecnn.layers.keras_config import DATA_FORMAT
from wavecnn.models.statistics import (
    compute_haar_magnitudes,
    compute_spatial_mean,
    estimate_range,
    split_blocks,
)
from wavecnn.models.unrolled import CHANGE_GAIN, UnrolledModel

_KNOTS = (0.0, 0.15, 0.4, 0.8)
"""Intensities, as fractions of the range, at which the noise level is estimated."""
_NOISE_FEATURE_COUNT = 24
_STATISTIC_COUNT = 4 + len(_KNOTS) + _NOISE_FEATURE_COUNT


def _split_statistics(statistics: Tensor) -> list[Tensor]:
    """Split `statistics` into its six groups.

    They are the minimum and the range in the image's units, then the dimensionless noise presence,
    noise level, noise level at `_KNOTS`, and features of the noise type.
    """
    return ops.split(statistics, [1, 2, 3, 4, 4 + len(_KNOTS)], axis=-1)


def _find_extremes(z: Tensor) -> tuple[Tensor, Tensor]:
    """Return masks of the pixels at 0 and at 1, with ramps so that rounding cannot flip them."""
    return ops.clip(2 - 2e3 * ops.abs(z), 0, 1), ops.clip(2 - 2e3 * ops.abs(z - 1), 0, 1)


def _compute_impulse_logit(noise_features: Tensor) -> Tensor:
    """Return a logit for impulse noise: many isolated maximal pixels in dark regions."""
    _, isolation, distance, _ = ops.split(noise_features[..., -4:], 4, axis=-1)
    return ops.minimum(8 * distance + 5, 8) - 40 * ops.relu(0.7 - isolation)


def _compute_knot_weights(brightness: Tensor) -> Tensor:
    """Return the linear interpolation weights of `brightness`, one channel per knot."""
    ramps = [ops.clip((brightness - a) / (b - a), 0, 1) for a, b in pairwise(_KNOTS)]
    return ops.concatenate([a - b for a, b in zip([1, *ramps], [*ramps, 0], strict=True)], -1)


def _average_blocks(x: Tensor, size: int) -> Tensor:
    return ops.average_pool(x, size, size, data_format=DATA_FORMAT)


def _space_to_depth(image: Tensor) -> Tensor:
    """Rearrange the 2 x 2 blocks of `(B, H, W, 1)` as four channels."""
    batch, height, width, _ = ops.shape(image)
    rows = ops.reshape(image, (batch, height // 2, 2, width // 2, 2))
    return ops.concatenate([rows[:, :, 0], rows[:, :, 1]], -1)


def _depth_to_space(blocks: Tensor) -> Tensor:
    batch, height, width, _ = ops.shape(blocks)
    rows = ops.stack([blocks[..., :2], blocks[..., 2:]], 2)
    return ops.reshape(rows, (batch, 2 * height, 2 * width, 1))


def _compute_details(blocks: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """From `_space_to_depth` blocks, return a lowpass base, the residual, and the base's detail.

    The last has an eighth of the image's height and width.
    """
    means = ops.stop_gradient(_compute_block_means(blocks))
    base = ops.image.resize(means, tuple(ops.shape(blocks)[1:3]), data_format=DATA_FORMAT)
    return (
        base,
        blocks - base,
        means - ops.average_pool(means, 5, 1, "same", data_format=DATA_FORMAT),
    )


def _compute_block_means(blocks: Tensor) -> Tensor:
    """Return the means of 8 x 8 pixels, from `_space_to_depth` blocks."""
    batch, height, width, _ = ops.shape(blocks)
    rows = ops.mean(ops.reshape(blocks, (batch, height // 4, 4, width * 4)), 2)
    return ops.mean(ops.reshape(rows, (batch, height // 4, width // 4, 16)), -1, keepdims=True)


def _upsample_nearest(means: Tensor) -> Tensor:
    """Repeat the result of `_compute_block_means` over 4 x 4 blocks."""
    batch, height, width, _ = ops.shape(means)
    cells = ops.reshape(means, (batch, height, 1, width, 1)) * ops.ones((4, 1, 4), means.dtype)
    return ops.reshape(cells, (batch, 4 * height, 4 * width, 1))


@keras.saving.register_keras_serializable("wavecnn")
class NoiseStatistics(keras.layers.Layer):
    """From `(B, H, W, 1)` images to the `(B, 1, 1, 32)` values of `_split_statistics`."""

    def call(self, image: Tensor) -> Tensor:
        image = mirror_pad(image, 8)
        low, span = estimate_range(image)
        z = ops.clip(image - low, -span / 4, span * 1.25) / span
        half, fine, axial = compute_haar_magnitudes(z)
        quarter, middle, _ = compute_haar_magnitudes(half)
        eighth, coarse, _ = compute_haar_magnitudes(quarter)
        middle, coarse = 2 * middle, 4 * coarse
        noise_scale = 0.6 * compute_spatial_mean(fine) + 0.6 * compute_spatial_mean(middle) + 0.002

        # A knot with few pixels at its intensity is regularized towards the global mean.
        weights = _compute_knot_weights(eighth)
        bands = _average_blocks(fine, 4), _average_blocks(middle, 2)
        curves = [
            (compute_spatial_mean(weights * x) + 0.003 * compute_spatial_mean(x))
            / (compute_spatial_mean(weights) + 0.003)
            for x in bands
        ]
        sizes = [
            *curves,
            *(compute_spatial_mean(x) for x in (axial, coarse)),
            ops.sqrt(compute_spatial_mean(ops.square(fine))),
            ops.square(compute_spatial_mean(ops.sqrt(fine + 1e-3))),
            *(1 / compute_spatial_mean(1 / (x + 0.002)) for x in bands),
            1 / ops.sqrt(compute_spatial_mean(1 / ops.square(ops.relu(eighth) + noise_scale / 4))),
        ]
        ratios = ops.log((ops.concatenate(sizes, -1) + 0.002) / noise_scale)
        noise_features = [
            ratios,
            ops.log(noise_scale / 0.04),
            self._compute_impulse_features(z, eighth),
        ]
        # Noise affects nearly every cell of a block, unlike the edges of a synthetic image.
        noisy_cell_fraction = _average_blocks(ops.clip(2e3 * fine - 0.2, 0, 1), 4)
        presence = ops.clip(
            250 * compute_spatial_mean(ops.clip(8 * noisy_cell_fraction - 5.5, 0, 1)) - 0.5, 0, 1
        )
        curve = 0.6 * (curves[0] + curves[1])
        return ops.concatenate([low, span, presence, noise_scale, curve, *noise_features], -1)

    def compute_output_shape(self, shape: tuple[int | None, ...]) -> tuple[int | None, ...]:
        return (shape[0], 1, 1, _STATISTIC_COUNT)

    @staticmethod
    def _compute_impulse_features(z: Tensor, brightness: Tensor) -> Tensor:
        """Return the frequency, isolation and local contrast of extreme pixels."""
        noise_features = []
        for mask, distance in zip(_find_extremes(z), (brightness, 1 - brightness), strict=True):
            a, b, c, d = split_blocks(mask)
            local_fractions = _average_blocks(a + b + c + d, 4) / 4
            fraction = compute_spatial_mean(local_fractions)
            isolation = compute_spatial_mean(ops.abs(a + d - b - c)) / 4
            noise_features += [
                ops.log(fraction + 3e-4) / 2 + 2.5,
                2 * isolation / (fraction + 1e-3),
                ops.log(compute_spatial_mean(local_fractions * ops.square(distance)) + 1e-4) / 2
                + 3,
                4 * isolation,
            ]
        return ops.concatenate(noise_features, -1)


_INPAINTING_ERROR = 0.03
"""The approximate residual error after impulses are inpainted."""


def _sum_neighbors(x: Tensor) -> Tensor:
    """Return a weighted sum of the eight neighbors of every pixel of zero-padded `(B, H, W)`."""
    x = ops.pad(x, [(0, 0), (1, 1), (1, 1)])
    columns = x[:, :-2] + x[:, 2:]
    sides = x[:, 1:-1] + 0.2 * columns
    return columns[:, :, 1:-1] + sides[:, :, :-2] + sides[:, :, 2:]


def _inpaint_pixels(z: Tensor, valid: Tensor) -> Tensor:
    """Interpolate from the nearest valid pixels, or else take the local majority value."""
    total, weight = _sum_neighbors(z * valid), _sum_neighbors(valid)
    majority = ops.clip(4 * (_sum_neighbors(_sum_neighbors(z)) / 4.8**2 - 0.5) + 0.5, 0, 1)
    total += 0.01 * _sum_neighbors(total) + 1e-3 * majority
    return total / (weight + 0.01 * _sum_neighbors(weight) + 1e-3)


@keras.saving.register_keras_serializable("wavecnn")
class BlindInput(keras.layers.Layer):
    """Normalizes an image, removes impulses, and divides the detail by the noise level.

    It takes the image, its statistics, and `(B, 1, 1, 6)` learned settings: a logit that extreme
    pixels are impulses, and five values that are passed to the trunk. It returns the trunk's two
    inputs, then the inputs of `BlindOutput`.
    """

    def call(self, inputs: list[Tensor]) -> list[Tensor]:
        image, statistics, settings = inputs
        low, span, presence, noise_scale, curve, noise_features = _split_statistics(statistics)
        impulse_logit = _compute_impulse_logit(noise_features)
        activity = ops.maximum(
            presence, ops.clip(impulse_logit / 2 + 1, 0, 1)
        )  # 0 for a noise-free image
        impulsive = activity * ops.sigmoid(impulse_logit + settings[..., :1])
        shifted = image - low
        z = (ops.clip(shifted, -1e6 * span, 1e6 * span) / span)[..., 0]
        darkest, brightest = _find_extremes(z)
        inside = ops.clip(z, 0, 1)
        excess = ops.abs(z - inside)
        hot_pixel_mask = ops.clip(4 * excess - 1 - 40 * _sum_neighbors(excess), 0, 1)[..., None]
        fill = _inpaint_pixels(inside, 1 - darkest - brightest)[..., None]
        # The network sees a bounded image. Values beyond the bounds, such as metal, bypass it.
        bounded = ops.clip(shifted, -span, 2 * span)
        bypass = low + (1 - hot_pixel_mask) * (shifted - bounded)
        z = bounded / span
        z += hot_pixel_mask * (fill - z)

        signs = _space_to_depth((brightest - darkest)[..., None])
        masks, z = ops.abs(signs), _space_to_depth(z)
        z += impulsive * (masks * (_space_to_depth(fill) - z))
        noise_scale += impulsive * (_INPAINTING_ERROR - noise_scale)
        base, detail, coarse = _compute_details(z)
        noise = ops.sum(_compute_knot_weights(base) * curve, -1, keepdims=True)
        fixed_scale = ops.stop_gradient(noise_scale)
        feature_maps = [
            detail / noise_scale,
            signs,
            3 * base - 1,
            ops.minimum(noise / fixed_scale, 8) - 1,
            ops.minimum(base / fixed_scale, 4) / 2 - 1,
            ops.matmul(ops.ones_like(base), settings[..., 1:]),
        ]
        output_inputs = [z, activity * detail, masks, activity * noise_scale, span, bypass]
        return [ops.concatenate(feature_maps, -1), coarse / noise_scale, *output_inputs]

    def compute_output_shape(self, shapes: list[Any]) -> list[Any]:
        maps = [(shapes[0][0], None, None, channels) for channels in (16, 1, 4, 4, 4)]
        return [*maps, *[(shapes[0][0], 1, 1, 1)] * 2, shapes[0]]


@keras.saving.register_keras_serializable("wavecnn")
class BlindOutput(keras.layers.Layer):
    """Applies the trunk's 12 maps: a correction, one for extreme pixels, and a gain on detail."""

    def call(self, inputs: list[Tensor]) -> Tensor:
        maps, z, detail, masks, noise_scale, span, bypass = inputs
        correction, extreme_correction, gain = ops.split(maps, 3, axis=-1)
        z = z + noise_scale * (correction + masks * extreme_correction) + ops.tanh(gain) * detail
        return _depth_to_space(z) * span + bypass

    def compute_output_shape(self, shapes: list[Any]) -> Any:
        return shapes[-1]


_NOISE_HU = 40.0
"""The scale of the trunk's inputs and outputs."""


@keras.saving.register_keras_serializable("wavecnn")
class DoseInput(keras.layers.Layer):
    """From HU to the trunk's two inputs and the image's detail as 2 x 2 blocks."""

    def call(self, hu: Tensor) -> list[Tensor]:
        blocks = _space_to_depth(hu)
        base, detail, coarse = _compute_details(blocks)
        a, b, c, d = ops.split(blocks, 4, axis=-1)
        noise_magnitude = ops.average_pool(
            ops.average_pool(ops.abs(a + d - b - c), 4, 4, data_format=DATA_FORMAT),
            3,
            1,
            "same",
            data_format=DATA_FORMAT,
        )
        feature_maps = [
            detail / _NOISE_HU,
            ops.clip(base, -1100, 3000) / 700,
            ops.tanh((a + b + c + d) / 800),
            ops.image.resize(
                ops.log(noise_magnitude / 30 + 0.1),
                tuple(ops.shape(blocks)[1:3]),
                data_format=DATA_FORMAT,
            ),
            ops.ones_like(base),
        ]
        return [ops.concatenate(feature_maps, -1), coarse / (4 * _NOISE_HU), detail]

    def compute_output_shape(self, shape: Any) -> list[Any]:
        return [(shape[0], None, None, channels) for channels in (8, 1, 4)]


@keras.saving.register_keras_serializable("wavecnn")
class DoseOutput(keras.layers.Layer):
    """Applies the trunk's 8 maps, a correction and a gain on detail, less their local mean.

    So the mean of a region much wider than 40 pixels is preserved for any weights.
    """

    def call(self, inputs: list[Tensor]) -> Tensor:
        maps, detail, hu = inputs
        change = _NOISE_HU * maps[..., :4] + ops.tanh(maps[..., 4:]) * detail
        drift = ops.average_pool(
            _compute_block_means(change), 5, 1, "same", data_format=DATA_FORMAT
        )
        return hu + _depth_to_space(change - _upsample_nearest(drift))

    def compute_output_shape(self, shapes: list[Any]) -> Any:
        return shapes[-1]


@keras.saving.register_keras_serializable("wavecnn")
class SinogramModel(UnrolledModel):
    """An unrolled model whose stages see only the image and the data-consistency change."""

    def _create_stage_input(
        self, image: Tensor, change: Tensor | None, fbp: Tensor, differences: Tensor | None
    ) -> Tensor:
        return image if change is None else ops.concatenate([image, CHANGE_GAIN * change], -1)
