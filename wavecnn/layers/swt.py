"""The stationary (undecimated) wavelet transform of images, and its inverse."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from wavecnn.layers.base import (
    Shape,
    Tensor,
    WaveletLayer,
    WaveletLike,
    check_positive_integer,
    compute_channels_per_band,
)
from wavecnn.layers.filtering import (
    HEIGHT_AXIS,
    WIDTH_AXIS,
    compute_weighted_sum,
    extend_axis,
    rescale_filters,
    slice_windows,
)


class StationaryLayer(WaveletLayer):
    """A wavelet layer with circular filters whose dilation doubles at every level."""

    def __init__(self, wavelet: WaveletLike = "haar", level: int = 1, **kwargs: Any) -> None:
        super().__init__(wavelet, **kwargs)
        self.level = check_positive_integer("level", level)
        self.band_count = 3 * self.level + 1

    def compute_shifts(self, x: Tensor, axis: int, depth: int, center: int) -> list[Tensor]:
        """Return `x` rolled along `axis` by `(k - center) * 2**depth`, for every tap index `k`."""
        step = 2**depth % ops.shape(x)[axis]
        before, after = self.filter_length - 1 - center, center
        x = extend_axis(x, axis, before * step, after * step, "periodization")
        return slice_windows(x, axis, self.filter_length, step)[::-1]

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "level": self.level}


@keras.saving.register_keras_serializable(package="wavecnn")
class SWT2D(StationaryLayer):
    """The stationary wavelet transform of each channel, circular at any size.

    Maps `(B, H, W, C)` to `(B, H, W, (3 * level + 1) * C)`. The bands are those of
    `pywt.swt2(trim_approx=True, norm=False)`: the coarsest cA, then cH, cV and cD of each level
    from coarse to fine.

    Examples:
        >>> SWT2D("db4", level=3)(keras.Input((50, 47, 2))).shape
        (None, 50, 47, 20)

    Args:
        wavelet: A PyWavelets name, a `pywt.Wavelet`, or four lists of taps.
        level: The number of decomposition levels.

    Raises:
        ValueError: `wavelet` is unknown, or `level` is not a positive integer.
    """

    def call(self, x: Tensor) -> Tensor:
        x = self.cast_to_compute_dtype(x)
        vertical_filters, horizontal_filters = rescale_filters(self.bank[:2])
        details: list[Tensor] = []
        for depth in range(self.level):
            low, high = self._analyze_axis(x, horizontal_filters, WIDTH_AXIS, depth)
            x, h = self._analyze_axis(low, vertical_filters, HEIGHT_AXIS, depth)
            v, d = self._analyze_axis(high, vertical_filters, HEIGHT_AXIS, depth)
            details = [h, v, d, *details]
        # For few channels, a transpose is faster than concatenating along the last axis.
        *sizes, channels = ops.shape(x)
        bands = ops.reshape(ops.stack([x, *details]), (self.band_count, -1, channels))
        return ops.reshape(ops.transpose(bands, (1, 0, 2)), (*sizes, self.band_count * channels))

    def _analyze_axis(self, x: Tensor, filters: np.ndarray, axis: int, depth: int) -> list[Tensor]:
        terms = self.compute_shifts(x, axis, depth, center=self.filter_length // 2)
        return [compute_weighted_sum(taps, terms) for taps in filters]

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        *sizes, channels = input_shape
        return (*sizes, channels and self.band_count * channels)


@keras.saving.register_keras_serializable(package="wavecnn")
class ISWT2D(StationaryLayer):
    """The inverse of `SWT2D`, equal to `pywt.iswt2`.

    Maps `(B, H, W, (3 * level + 1) * C)` to `(B, H, W, C)`.

    Args:
        wavelet: As given to `SWT2D`.
        level: As given to `SWT2D`.

    Raises:
        ValueError: The channel count is not a multiple of `3 * level + 1`.
    """

    def call(self, x: Tensor) -> Tensor:
        compute_channels_per_band(x.shape, self.band_count)
        x, *details = ops.split(self.cast_to_compute_dtype(x), self.band_count, axis=-1)
        # The transform is twice redundant along each axis, hence the halving.
        vertical_filters, horizontal_filters = rescale_filters(self.bank[2:] / 2)
        for depth in reversed(range(self.level)):
            h, v, d, *details = details
            low, high = (
                self._synthesize_axis(pair, horizontal_filters, WIDTH_AXIS, depth)
                for pair in ([x, v], [h, d])
            )
            x = self._synthesize_axis([low, high], vertical_filters, HEIGHT_AXIS, depth)
        return x

    def _synthesize_axis(
        self, bands: Sequence[Tensor], filters: np.ndarray, axis: int, depth: int
    ) -> Tensor:
        center = self.filter_length // 2 - 1
        # One sum per band, so that only one band's slices are in memory at a time.
        low, high = (
            compute_weighted_sum(taps, self.compute_shifts(band, axis, depth, center))
            for taps, band in zip(filters, bands, strict=True)
        )
        return low + high

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (*input_shape[:3], compute_channels_per_band(input_shape, self.band_count))
