"""The non-subsampled shearlet transform (Easley, Labate and Lim, 2008), and its inverse."""

import math
from typing import Any

import keras
from keras import ops

from wavecnn.layers.base import (
    Shape,
    Size,
    Tensor,
    Transform,
    check_positive_integer,
    compute_channels_per_band,
    move_channels_to_batch,
    restore_channels,
)

SQRT_2 = math.sqrt(2)


def _compute_analysis_response(u: Tensor) -> Tensor:
    return (1 + u) * (SQRT_2 + (1 - SQRT_2) * u) / 2


def _compute_synthesis_response(u: Tensor) -> Tensor:
    return (1 + u) * (SQRT_2 + (4 - 3 * SQRT_2) * u + (2 * SQRT_2 - 3) * u * u) / 2


def _compute_halfband_response(frequency: Tensor) -> Tensor:
    return 0.5 + 9 / 16 * ops.cos(frequency) - ops.cos(3 * frequency) / 16


class ShearletLayer(Transform):
    """Real frequency masks: a maxflat pyramid for scale, times smooth wedges for direction."""

    def __init__(
        self, level: int = 3, directions: int = 8, tight: bool = False, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.level = check_positive_integer("level", level)
        self.directions, self.tight = check_positive_integer("directions", directions), bool(tight)
        self.band_count = 1 + self.level * self.directions
        self.input_spec = keras.InputSpec(ndim=4)

    def compute_masks(self, x: Tensor, synthesis: bool = False) -> list[Tensor]:
        """Return the `(H, W)` masks for images shaped as `x`, in band order."""
        row_frequencies, column_frequencies = (
            self._compute_frequencies(size) for size in ops.shape(x)[1:3]
        )
        row_frequencies = row_frequencies[:, None]
        compute_lowpass, compute_highpass = (
            (_compute_synthesis_response, _compute_analysis_response)
            if synthesis and not self.tight
            else (_compute_analysis_response, _compute_synthesis_response)
        )
        low, scales = 1.0, list[Tensor]()
        for depth in range(self.level):
            u = (
                2
                * _compute_halfband_response(2**depth * row_frequencies)
                * _compute_halfband_response(2**depth * column_frequencies)
                - 1
            )
            scales.insert(0, low * compute_highpass(-u))
            low = low * compute_lowpass(u)
        if self.tight:
            norm = ops.sqrt(sum(ops.square(mask) for mask in (low, *scales)))
            low, *scales = (mask / norm for mask in (low, *scales))
        elif synthesis:
            return [low, *scales]  # one mask for all directions of a scale
        wedges = self._compute_wedges(row_frequencies, column_frequencies)
        wedges = [ops.sqrt(mask) for mask in wedges] if self.tight else wedges
        return [low, *(scale * wedge for scale in scales for wedge in wedges)]

    def _compute_frequencies(self, size: Size) -> Tensor:
        index = (ops.arange(size, dtype="int32") + size // 2) % size - size // 2
        return (
            ops.cast(index, self.compute_dtype) * (2 * math.pi) / ops.cast(size, self.compute_dtype)
        )

    def _compute_wedges(self, row_frequencies: Tensor, column_frequencies: Tensor) -> list[Tensor]:
        """Return masks that sum to 1. They are arbitrary at zero frequency, which no scale has."""
        count, is_horizontal = (
            self.directions,
            ops.abs(row_frequencies) <= ops.abs(column_frequencies),
        )
        dominant_frequency = ops.where(is_horizontal, column_frequencies, row_frequencies)
        slope = ops.where(is_horizontal, row_frequencies, -column_frequencies) / ops.where(
            dominant_frequency == 0, 1.0, dominant_frequency
        )
        position = (slope + ops.cast(ops.where(is_horizontal, 1, 3), self.compute_dtype)) * (
            count / 4
        )
        # A frequency lies within one wedge, and may also contribute to the nearest neighbor.
        wedge_index = ops.floor(position)
        offset = position - wedge_index - 0.5
        z = ops.clip(3 * ops.abs(offset) - 1, 0, 1)
        transition = ops.square(ops.square(z)) * (35 + z * (-84 + z * (70 - 20 * z)))
        weight = ops.square(ops.cos(math.pi / 2 * transition))
        wedge_index, neighbor_index = wedge_index % count, (wedge_index + ops.sign(offset)) % count
        wedges = ops.stack(
            [
                ops.where(wedge_index == k, weight, 0.0)
                + ops.where(neighbor_index == k, 1 - weight, 0.0)
                for k in range(count)
            ]
        )
        # At even sizes the Nyquist frequency is its own negative, so symmetrize the wedges.
        negated = wedges
        for axis in (1, 2):
            size = ops.shape(wedges)[axis]
            negated = ops.take(negated, -ops.arange(size, dtype="int32") % size, axis)
        return ops.unstack((wedges + negated) / 2, count)

    def get_config(self) -> dict[str, Any]:
        config = {"level": self.level, "directions": self.directions, "tight": self.tight}
        return {**super().get_config(), **config}


@keras.saving.register_keras_serializable(package="wavecnn")
class NSST2D(ShearletLayer):
    """The non-subsampled shearlet transform of each channel, circular at any size.

    Maps `(B, H, W, C)` to `(B, H, W, (1 + level * directions) * C)`: the lowpass band, then the
    directions of every scale, from coarse to fine.

    Examples:
        >>> NSST2D(level=2, directions=4)(keras.Input((50, 47, 1))).shape
        (None, 50, 47, 9)

    Args:
        level: The number of scales.
        directions: The number of directions per scale.
        tight: Rescale the masks to a Parseval frame, which preserves energy exactly.

    Raises:
        ValueError: `level` or `directions` is not a positive integer.
    """

    def call(self, x: Tensor) -> Tensor:
        planes = move_channels_to_batch(self.cast_to_compute_dtype(x), 1)[..., 0]
        real, imaginary = ops.fft2((planes, ops.zeros_like(planes)))
        masks, bands = self.compute_masks(x), []
        # Bands are real, so one inverse FFT gives two: its real part and its imaginary part.
        for p, q in zip(masks[::2], [*masks[1::2], 0.0], strict=False):
            bands += ops.ifft2((real * p - imaginary * q, imaginary * p + real * q))
        return restore_channels(
            ops.transpose(ops.stack(bands[: self.band_count]), (1, 2, 3, 0)), x.shape[-1]
        )

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (*input_shape[:3], input_shape[3] and self.band_count * input_shape[3])


@keras.saving.register_keras_serializable(package="wavecnn")
class INSST2D(ShearletLayer):
    """The inverse of an `NSST2D` with the same arguments.

    Maps `(B, H, W, (1 + level * directions) * C)` to `(B, H, W, C)`.

    Args:
        level: The number of scales.
        directions: The number of directions per scale.
        tight: Rescale the masks to a Parseval frame, which preserves energy exactly.

    Raises:
        ValueError: The channel count is not a multiple of `1 + level * directions`.
    """

    def call(self, x: Tensor) -> Tensor:
        channels = compute_channels_per_band(x.shape, self.band_count)
        low, *bands = ops.unstack(
            move_channels_to_batch(self.cast_to_compute_dtype(x), self.band_count),
            self.band_count,
            -1,
        )
        if not self.tight:
            starts = range(0, len(bands), self.directions)
            bands = [sum(bands[start : start + self.directions]) for start in starts]
        real = imaginary = 0.0
        for band, mask in zip([low, *bands], self.compute_masks(x, synthesis=True), strict=True):
            spectrum = ops.fft2((band, ops.zeros_like(band)))
            real, imaginary = real + mask * spectrum[0], imaginary + mask * spectrum[1]
        return restore_channels(ops.ifft2((real, imaginary))[0][..., None], channels)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (*input_shape[:3], compute_channels_per_band(input_shape, self.band_count))
