"""Base classes, argument checks and shape helpers of the transform layers."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any, Self, TypeAlias

import keras
import numpy as np
import pywt
from keras import ops

Tensor = Any
Size = Any  # An int, or a scalar tensor in a graph traced for unknown sizes.
Shape = tuple[int | None, ...]
WaveletLike: TypeAlias = str | pywt.Wavelet | Sequence[Sequence[float]]


class WeightlessLayer(keras.layers.Layer):
    """A layer with no weights, which refuses an explicit `trainable=True`.

    Raises:
        ValueError: If `trainable=True` is passed, since training would not change the layer.
    """

    def __init__(self, **kwargs: Any) -> None:
        if kwargs.get("trainable"):
            raise ValueError(
                f"{type(self).__name__} has no weights to train, so `trainable` must be False or "
                f"omitted. Received: trainable={kwargs['trainable']!r}"
            )
        super().__init__(**kwargs)

    def get_config(self) -> dict[str, Any]:
        return _omit_trainable(super().get_config())

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return super().from_config(_omit_trainable(config))


def _omit_trainable(config: dict[str, Any]) -> dict[str, Any]:
    """Drop the `trainable=True` that Keras stores for every layer by default."""
    return {key: value for key, value in config.items() if key != "trainable" or not value}


class Transform(WeightlessLayer):
    """A layer that computes in at least float32."""

    def __init__(self, **kwargs: Any) -> None:
        kwargs.setdefault("autocast", False)
        super().__init__(**kwargs)

    @property
    def compute_dtype(self) -> str:
        """float64 if the dtype policy asks for it, else float32, even under mixed precision."""
        return "float64" if super().compute_dtype == "float64" else "float32"

    def cast_to_compute_dtype(self, x: Tensor) -> Tensor:
        """Return `x` cast to `compute_dtype`."""
        return ops.cast(x, self.compute_dtype)


class WaveletLayer(Transform):
    """A layer defined by a filter bank.

    Attributes:
        bank: The filters `dec_lo`, `dec_hi`, `rec_lo` and `rec_hi`, as the rows of an array.
        filter_length: The tap count of every filter, which is even.
    """

    def __init__(self, wavelet: WaveletLike = "haar", **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.bank = get_filter_bank(wavelet)
        self.filter_length = self.bank.shape[1]
        self._wavelet_name = wavelet if isinstance(wavelet, str) else None
        self.input_spec = keras.InputSpec(ndim=4)

    @property
    def wavelet(self) -> str | list[list[float]]:
        """The wavelet's name if it was given by name, else its four lists of taps."""
        return self._wavelet_name or self.bank.tolist()

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "wavelet": self.wavelet}


def get_filter_bank(wavelet: WaveletLike) -> np.ndarray:
    """Return the four filters of `wavelet` as a `(4, taps)` array, with an even tap count."""
    if isinstance(wavelet, str):
        try:
            return np.array(pywt.Wavelet(wavelet).filter_bank)
        except (TypeError, ValueError):
            raise ValueError(
                "`wavelet` must name a discrete wavelet, such as 'haar' or 'db4'; "
                f"pywt.wavelist(kind='discrete') lists them. Received: wavelet={wavelet!r}"
            ) from None
    try:
        taps = wavelet.filter_bank if isinstance(wavelet, pywt.Wavelet) else wavelet
        bank = np.array(taps, dtype=float)
    except (TypeError, ValueError):
        bank = np.empty(0)
    if bank.ndim != 2 or len(bank) != 4 or not (np.isfinite(bank).all() and bank.any(1).all()):
        raise ValueError(
            "`wavelet` must be a name, a pywt.Wavelet, or four equally long lists of finite taps "
            f"(dec_lo, dec_hi, rec_lo, rec_hi), none all zero. Received: wavelet={wavelet!r}"
        )
    # PyWavelets also pads an odd filter length with a trailing zero.
    return np.pad(bank, [(0, 0), (0, bank.shape[1] % 2)])


def check_positive_integer(name: str, value: int) -> int:
    """Return `value` as an `int`, or raise `ValueError` naming the parameter `name`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or value < 1:
        raise ValueError(f"`{name}` must be a positive integer. Received: {name}={value!r}")
    return int(value)


def compute_channels_per_band(shape: Shape, band_count: int) -> int | None:
    """Return the channel count of one of the `band_count` bands on the last axis of `shape`."""
    if shape[-1] is None:
        return None
    if shape[-1] % band_count:
        raise ValueError(
            f"The coefficients' channels must be a multiple of {band_count}, the number of bands. "
            f"Received: shape={tuple(shape)}"
        )
    return shape[-1] // band_count


def move_channels_to_batch(x: Tensor, band_count: int) -> Tensor:
    """Reshape `(B, H, W, band_count * C)` to `(B * C, H, W, band_count)`."""
    batch, height, width, _ = ops.shape(x)
    if (channel_count := x.shape[-1] // band_count) == 1:
        return x
    x = ops.transpose(
        ops.reshape(x, (batch, height, width, band_count, channel_count)), (0, 4, 1, 2, 3)
    )
    return ops.reshape(x, (batch * channel_count, height, width, band_count))


def restore_channels(x: Tensor, channel_count: Size) -> Tensor:
    """Invert `move_channels_to_batch`."""
    if channel_count == 1:
        return x
    _, height, width, band_count = ops.shape(x)
    x = ops.transpose(
        ops.reshape(x, (-1, channel_count, height, width, band_count)), (0, 2, 3, 4, 1)
    )
    return ops.reshape(x, (-1, height, width, band_count * channel_count))
