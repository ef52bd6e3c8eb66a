"""The decimated wavelet transform of images, and its inverse."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from wavecnn.layers.base import Shape, Tensor, WaveletLayer, WaveletLike, compute_channels_per_band
from wavecnn.layers.filtering import (
    HEIGHT_AXIS,
    WIDTH_AXIS,
    compute_weighted_sum,
    deinterleave,
    extend_axis,
    interleave,
    pad_axis,
    rescale_filters,
    slice_windows,
)
from wavecnn.layers.padding import compute_cropped_shape, crop_like

MODES = ("periodization", "symmetric", "reflect", "zero")


class DecimatedLayer(WaveletLayer):
    """One level of analysis and of synthesis, for a wavelet and a boundary mode."""

    def __init__(
        self, wavelet: WaveletLike = "haar", mode: str = "periodization", **kwargs: Any
    ) -> None:
        super().__init__(wavelet, **kwargs)
        if mode not in MODES:
            raise ValueError(f"`mode` must be one of {MODES}. Received: mode={mode!r}")
        self.mode = mode
        # A band's size along either axis is half the image's size plus this.
        self._extra_size = 0 if mode == "periodization" else self.filter_length // 2 - 1

    def analyze(self, x: Tensor) -> list[Tensor]:
        """Return the bands cA, cH, cV and cD of `x`."""
        vertical_filters, horizontal_filters = rescale_filters(self.bank[:2, ::-1])
        low, high = self._analyze_axis(x, vertical_filters, HEIGHT_AXIS)
        (a, v), (h, d) = (
            self._analyze_axis(low, horizontal_filters, WIDTH_AXIS),
            self._analyze_axis(high, horizontal_filters, WIDTH_AXIS),
        )
        return [a, h, v, d]

    def synthesize(self, bands: Sequence[Tensor]) -> Tensor:
        """Return the image whose bands are cA, cH, cV and cD."""
        a, h, v, d = bands
        self.compute_image_shape(a.shape)
        vertical_filters, horizontal_filters = rescale_filters(self.bank[2:])
        low, high = (
            self._synthesize_axis([a, v], horizontal_filters, WIDTH_AXIS),
            self._synthesize_axis([h, d], horizontal_filters, WIDTH_AXIS),
        )
        return self._synthesize_axis([low, high], vertical_filters, HEIGHT_AXIS)

    def compute_band_shape(self, shape: Shape, band_count: int = 1) -> Shape:
        """Return the shape of `band_count` stacked bands of an image of `shape`."""
        sizes = [size and (size + 1) // 2 + self._extra_size for size in shape[1:3]]
        return (shape[0], *sizes, shape[3] and band_count * shape[3])

    def compute_image_shape(self, shape: Shape, band_count: int = 1) -> Shape:
        """Return the shape of the image synthesized from `band_count` stacked bands of `shape`."""
        if any(size is not None and size <= self._extra_size for size in shape[1:3]):
            raise ValueError(
                f"With {self.filter_length} taps in mode {self.mode!r}, bands must be at least "
                f"{self._extra_size + 1} high and wide. Received: shape={tuple(shape)}"
            )
        sizes = [size and 2 * (size - self._extra_size) for size in shape[1:3]]
        return (shape[0], *sizes, compute_channels_per_band(shape, band_count))

    def _analyze_axis(self, x: Tensor, filters: np.ndarray, axis: int) -> list[Tensor]:
        """Correlate `x` with each of `filters` along `axis`, with stride 2."""
        half_length = self.filter_length // 2
        margin = half_length - 1 + self._extra_size
        parity = ops.shape(x)[axis] % 2
        if self.mode == "periodization":
            x = extend_axis(
                pad_axis(x, axis, 0, parity, "symmetric"), axis, margin, margin, self.mode
            )
        else:
            x = extend_axis(x, axis, margin, margin + parity, self.mode)
        even_terms, odd_terms = (
            slice_windows(phase, axis, half_length) for phase in deinterleave(x, axis)
        )
        return [
            compute_weighted_sum([*taps[::2], *taps[1::2]], even_terms + odd_terms)
            for taps in filters
        ]

    def _synthesize_axis(self, bands: Sequence[Tensor], filters: np.ndarray, axis: int) -> Tensor:
        """Upsample `bands` along `axis`, convolve them with `filters`, and sum the results."""
        if self.mode == "periodization":
            margin = self.filter_length // 4
            bands = [extend_axis(band, axis, margin, margin, self.mode) for band in bands]
            if self.filter_length % 4 == 0:
                # The image starts on an odd sample of the convolution, so delay the filters.
                filters = np.pad(filters, [(0, 0), (1, 1)])
        terms = [
            term for band in bands for term in slice_windows(band, axis, filters.shape[1] // 2)
        ]
        phases = [
            compute_weighted_sum(filters[:, phase::2][:, ::-1].flat, terms) for phase in (0, 1)
        ]
        return interleave(phases, axis)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "mode": self.mode}


@keras.saving.register_keras_serializable(package="wavecnn")
class DWT2D(DecimatedLayer):
    """One level of the discrete wavelet transform of each channel, equal to `pywt.dwt2`.

    Maps `(B, H, W, C)` to `(B, H', W', 4C)`: all of cA's channels, then cH's, cV's and cD's.
    `H'` is `ceil(H / 2)` in `periodization` mode, and `(H + taps - 1) // 2` in the others.

    Examples:
        >>> DWT2D("db4")(keras.Input((64, 47, 3))).shape
        (None, 32, 24, 12)

    Args:
        wavelet: A PyWavelets name, a `pywt.Wavelet`, or four lists of taps.
        mode: The boundary extension: `"periodization"`, `"symmetric"`, `"reflect"` or `"zero"`.

    Raises:
        ValueError: `wavelet` or `mode` is unknown, or the input does not have rank 4.
    """

    def call(self, x: Tensor) -> Tensor:
        return ops.concatenate(self.analyze(self.cast_to_compute_dtype(x)), axis=-1)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return self.compute_band_shape(input_shape, band_count=4)


@keras.saving.register_keras_serializable(package="wavecnn")
class IDWT2D(DecimatedLayer):
    """The inverse of `DWT2D`, equal to `pywt.idwt2`.

    Maps `(B, H', W', 4C)` to `(B, H, W, C)`. `H` and `W` are even, unless the call's `like`
    gives an image whose height and width the result is cropped to.

    Examples:
        >>> x = keras.Input((64, 47, 3))
        >>> IDWT2D("db4")(DWT2D("db4")(x), like=x).shape
        (None, 64, 47, 3)

    Args:
        wavelet: As given to `DWT2D`.
        mode: As given to `DWT2D`.

    Raises:
        ValueError: The channel count is not a multiple of 4, or `like` exceeds the result.
    """

    def call(self, x: Tensor, like: Tensor = None) -> Tensor:
        compute_channels_per_band(x.shape, 4)
        return crop_like(
            self.synthesize(ops.split(self.cast_to_compute_dtype(x), 4, axis=-1)), like
        )

    def compute_output_shape(self, x_shape: Shape, like_shape: Shape | None = None) -> Shape:
        return compute_cropped_shape(self.compute_image_shape(x_shape, band_count=4), like_shape)
