"""Mirror padding up to a multiple, and the crop that undoes it."""

from typing import Any

import keras
from keras import ops

from wavecnn.layers.base import Shape, Size, Tensor, WeightlessLayer, check_positive_integer
from wavecnn.layers.filtering import HEIGHT_AXIS, WIDTH_AXIS, extend_axis


def mirror_pad(x: Tensor, multiple: int) -> Tensor:
    """Pad the bottom and right of images up to a multiple of `multiple`.

    The edge pixel is repeated, as in NumPy's `symmetric` mode. An image smaller than its padding
    is mirrored repeatedly.

    Examples:
        >>> mirror_pad(keras.Input((30, 47, 1)), 16).shape
        (None, 32, 48, 1)

    Args:
        x: `(B, H, W, C)` images.
        multiple: The divisor of the result's height and width.

    Returns:
        The padded images, in the dtype of `x`.

    Raises:
        ValueError: `multiple` is not a positive integer, or `x` does not have rank 4.
    """
    multiple = check_positive_integer("multiple", multiple)
    if len(x.shape) != 4:
        raise ValueError(f"`x` must be (B, H, W, C) images. Received: shape={tuple(x.shape)}")
    if keras.backend.is_keras_tensor(x):
        return PadToMultiple(multiple)(x)
    # TensorFlow mirrors at most the current size, so an iteration at most doubles it.
    for _ in range((multiple - 1).bit_length()):
        rows, columns = (
            _compute_minimum_size(-size % multiple, size) for size in ops.shape(x)[1:3]
        )
        x = ops.pad(x, [(0, 0), (0, rows), (0, columns), (0, 0)], mode="symmetric")
    return x


def crop_like(x: Tensor, like: Tensor) -> Tensor:
    """Crop the top left of `x` to the height and width of `like`, unless `like` is None."""
    if like is None:
        return x
    compute_cropped_shape(x.shape, like.shape)
    batch, _, _, channels = ops.shape(x)
    return ops.slice(x, (0, 0, 0, 0), (batch, *ops.shape(like)[1:3], channels))


def compute_cropped_shape(shape: Shape, like_shape: Shape | None) -> Shape:
    """Return the output shape of `crop_like`."""
    if like_shape is None:
        return shape
    if len(like_shape) != 4 or any(
        size is not None and like_size is not None and like_size > size
        for size, like_size in zip(shape[1:3], like_shape[1:3], strict=True)
    ):
        raise ValueError(
            f"`like` must be a (B, H, W, C) tensor no higher or wider than {tuple(shape)}. "
            f"Received: like.shape={tuple(like_shape)}"
        )
    return (shape[0], like_shape[1], like_shape[2], shape[3])


def _compute_minimum_size(a: Size, b: Size) -> Size:
    """Return the smaller size, as a Python `int` if both sizes are static."""
    return min(a, b) if isinstance(a, int) and isinstance(b, int) else ops.minimum(a, b)


@keras.saving.register_keras_serializable(package="wavecnn")
class PadToMultiple(WeightlessLayer):
    """`mirror_pad` as a layer. It keeps its input's dtype.

    Args:
        multiple: The divisor of the output's height and width.

    Raises:
        ValueError: `multiple` is not a positive integer.
    """

    def __init__(self, multiple: int, **kwargs: Any) -> None:
        kwargs.setdefault("autocast", False)
        super().__init__(**kwargs)
        self.multiple = check_positive_integer("multiple", multiple)
        self.input_spec = keras.InputSpec(ndim=4)

    def call(self, x: Tensor) -> Tensor:
        return mirror_pad(x, self.multiple)

    def compute_output_spec(self, x: Tensor) -> Tensor:
        height, width = (size and size + -size % self.multiple for size in x.shape[1:3])
        return keras.KerasTensor((x.shape[0], height, width, x.shape[3]), x.dtype)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "multiple": self.multiple}


@keras.saving.register_keras_serializable(package="wavecnn")
class CropLike(WeightlessLayer):
    """Crops the top left of `(B, H, W, C)` to the height and width of `like`, keeping the dtype.

    Examples:
        >>> CropLike()(keras.Input((32, 48, 3)), like=keras.Input((30, 47, 1))).shape
        (None, 30, 47, 3)

    Raises:
        ValueError: `like` is higher or wider than the input.
    """

    def __init__(self, **kwargs: Any) -> None:
        kwargs.setdefault("autocast", False)
        super().__init__(**kwargs)
        self.input_spec = keras.InputSpec(ndim=4)

    def call(self, x: Tensor, like: Tensor) -> Tensor:
        return crop_like(x, like)

    def compute_output_spec(self, x: Tensor, like: Tensor) -> Tensor:
        return keras.KerasTensor(compute_cropped_shape(x.shape, like.shape), x.dtype)


@keras.saving.register_keras_serializable(package="wavecnn")
class Margin(WeightlessLayer):
    """Pads all four sides symmetrically, so that a circular transform does not mix opposite edges.

    Maps `(B, H, W, C)` of any size to `(B, H + 2 * pixels, W + 2 * pixels, C)`.
    `keras.layers.Cropping2D(pixels)` inverts it.

    Args:
        pixels: The width of the padding.

    Raises:
        ValueError: `pixels` is not a positive integer.
    """

    def __init__(self, pixels: int, **kwargs: Any) -> None:
        kwargs.setdefault("autocast", False)
        super().__init__(**kwargs)
        self.pixels = check_positive_integer("pixels", pixels)

    def call(self, x: Tensor) -> Tensor:
        for axis in (HEIGHT_AXIS, WIDTH_AXIS):
            x = extend_axis(x, axis, self.pixels, self.pixels, "symmetric")
        return x

    def compute_output_shape(self, shape: Shape) -> Shape:
        return (shape[0], *(size and size + 2 * self.pixels for size in shape[1:3]), shape[3])

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "pixels": self.pixels}
