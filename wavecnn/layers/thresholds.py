"""Thresholding of transform coefficients."""

import math
from typing import Any

import keras
from keras import ops

from wavecnn.layers.base import Shape, Tensor, WeightlessLayer


class _Threshold(WeightlessLayer):
    """An elementwise function with a threshold."""

    def __init__(self, threshold: float, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if not 0 <= threshold < math.inf:
            raise ValueError(f"`threshold` must be 0 or more. Received: threshold={threshold!r}")
        self.threshold = float(threshold)

    def compute_output_shape(self, x_shape: Shape, scale_shape: Shape | None = None) -> Shape:
        return x_shape

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "threshold": self.threshold}


def _scale_threshold(threshold: float, scale: Tensor) -> Tensor:
    return threshold if scale is None else threshold * scale


@keras.saving.register_keras_serializable(package="wavecnn")
class SoftThreshold(_Threshold):
    """Moves values towards zero by `threshold`, as `pywt.threshold(mode="soft")` does.

    The call's `scale` multiplies the threshold by a tensor, such as a noise level per image.

    Examples:
        >>> ops.convert_to_numpy(SoftThreshold(1)(ops.array([-3.0, 0.5, 2.0]))).tolist()
        [-2.0, 0.0, 1.0]

    Args:
        threshold: In the units of the input.

    Raises:
        ValueError: `threshold` is negative or not finite.
    """

    def call(self, x: Tensor, scale: Tensor = None) -> Tensor:
        limit = _scale_threshold(self.threshold, scale)
        return x - ops.maximum(ops.minimum(x, limit), -limit)


@keras.saving.register_keras_serializable(package="wavecnn")
class HardThreshold(_Threshold):
    """Zeroes magnitudes below `threshold`, as `pywt.threshold(mode="hard")` does.

    The call's `scale` multiplies the threshold by a tensor, such as a noise level per image.

    Args:
        threshold: In the units of the input.

    Raises:
        ValueError: `threshold` is negative or not finite.
    """

    def call(self, x: Tensor, scale: Tensor = None) -> Tensor:
        return ops.where(ops.abs(x) < _scale_threshold(self.threshold, scale), ops.zeros_like(x), x)


@keras.saving.register_keras_serializable(package="wavecnn")
class SemiSoftThreshold(_Threshold):
    """Interpolates between soft and hard thresholding, as `pywt.threshold_firm` does.

    The call's `scale` multiplies the thresholds by a tensor, such as a noise level per image.

    Args:
        threshold: Magnitudes up to this become zero.
        upper: Magnitudes from this on are unchanged. The function is linear between the two.

    Raises:
        ValueError: `0 <= threshold < upper < inf` does not hold.
    """

    def __init__(self, threshold: float, upper: float, **kwargs: Any) -> None:
        super().__init__(threshold, **kwargs)
        if not threshold < upper < math.inf:
            raise ValueError(f"`upper` must exceed `threshold`. Received: {upper=}, {threshold=}")
        self.upper = float(upper)

    def call(self, x: Tensor, scale: Tensor = None) -> Tensor:
        slope, magnitude = self.upper / (self.upper - self.threshold), ops.abs(x)
        return ops.sign(x) * ops.minimum(
            magnitude, slope * ops.relu(magnitude - _scale_threshold(self.threshold, scale))
        )

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "upper": self.upper}
