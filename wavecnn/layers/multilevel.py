"""The decimated wavelet transform over several levels, and its inverse."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from wavecnn.layers.base import Shape, Tensor, WaveletLike, check_positive_integer
from wavecnn.layers.dwt import DecimatedLayer
from wavecnn.layers.padding import compute_cropped_shape, crop_like


@keras.saving.register_keras_serializable(package="wavecnn")
class WaveDec2D(DecimatedLayer):
    """The multi-level wavelet transform of each channel, equal to `pywt.wavedec2`.

    Maps `(B, H, W, C)` to a list of `level + 1` tensors: the coarsest cA, with `C` channels,
    then each level's details from coarse to fine, with `3C`: cH's, cV's and cD's.

    Examples:
        >>> [c.shape for c in WaveDec2D("haar", level=2)(keras.Input((64, 47, 1)))]
        [(None, 16, 12, 1), (None, 16, 12, 3), (None, 32, 24, 3)]

    Args:
        wavelet: A PyWavelets name, a `pywt.Wavelet`, or four lists of taps.
        mode: As in `DWT2D`.
        level: The number of decomposition levels.

    Raises:
        ValueError: `wavelet` or `mode` is unknown, or `level` is not a positive integer.
    """

    def __init__(
        self,
        wavelet: WaveletLike = "haar",
        mode: str = "periodization",
        level: int = 1,
        **kwargs: Any,
    ) -> None:
        super().__init__(wavelet, mode, **kwargs)
        self.level = check_positive_integer("level", level)

    def call(self, x: Tensor) -> list[Tensor]:
        x, levels = self.cast_to_compute_dtype(x), []
        for _ in range(self.level):
            x, *details = self.analyze(x)
            levels.append(ops.concatenate(details, axis=-1))
        return [x, *reversed(levels)]

    def compute_output_shape(self, input_shape: Shape) -> list[Shape]:
        shape, levels = input_shape, []
        for _ in range(self.level):
            levels.append(self.compute_band_shape(shape, band_count=3))
            shape = self.compute_band_shape(shape)
        return [shape, *reversed(levels)]

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "level": self.level}


@keras.saving.register_keras_serializable(package="wavecnn")
class WaveRec2D(DecimatedLayer):
    """The inverse of `WaveDec2D`, equal to `pywt.waverec2`.

    Maps a list of coefficients, of any number of levels, to `(B, H, W, C)`. The call's `like`
    crops the result as in `IDWT2D`.

    Args:
        wavelet: As given to `WaveDec2D`.
        mode: As given to `WaveDec2D`.

    Raises:
        ValueError: The shapes of the coefficients are not those of one decomposition.
    """

    def __init__(
        self, wavelet: WaveletLike = "haar", mode: str = "periodization", **kwargs: Any
    ) -> None:
        super().__init__(wavelet, mode, **kwargs)
        self.input_spec = None

    def call(self, coefficients: Sequence[Tensor], like: Tensor = None) -> Tensor:
        self.compute_output_shape(keras.tree.map_structure(lambda c: tuple(c.shape), coefficients))
        x, *levels = map(self.cast_to_compute_dtype, coefficients)
        for details in levels:
            x = self.synthesize([crop_like(x, details), *ops.split(details, 3, axis=-1)])
        return crop_like(x, like)

    def compute_output_shape(
        self, coefficients_shape: Sequence[Shape], like_shape: Shape | None = None
    ) -> Shape:
        error = ValueError(
            "The coefficients must be a list as WaveDec2D returns for this wavelet and mode: a "
            "(B, H, W, C) approximation, then (B, H, W, 3C) details from coarse to fine. "
            f"Received shapes: {coefficients_shape}"
        )
        if len(coefficients_shape) < 2 or not all(map(_is_image_shape, coefficients_shape)):
            raise error
        shape, *levels = coefficients_shape
        for details in levels:
            # An approximation synthesized from a coarser level has one extra sample at odd sizes.
            extra_rows, extra_columns = (
                _subtract_sizes(shape[axis], details[axis]) for axis in (1, 2)
            )
            if not {extra_rows, extra_columns} <= {0, 1} or _subtract_sizes(
                shape[3] and 3 * shape[3], details[3]
            ):
                raise error
            shape = self.compute_image_shape(details, band_count=3)
        return compute_cropped_shape(shape, like_shape)


def _is_image_shape(shape: Any) -> bool:
    return isinstance(shape, Sequence) and len(shape) == 4


def _subtract_sizes(size: int | None, other: int | None) -> int:
    """Return `size - other`, or 0 if either is unknown."""
    return 0 if size is None or other is None else size - other
