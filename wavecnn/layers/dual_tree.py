"""The double-density dual-tree wavelet transform (Selesnick, 2004), and its inverse."""

import contextlib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras import ops

from wavecnn.layers.base import (
    Shape,
    Tensor,
    Transform,
    check_positive_integer,
    compute_channels_per_band,
    move_channels_to_batch,
    restore_channels,
)
from wavecnn.layers.filtering import HEIGHT_AXIS, WIDTH_AXIS, extend_axis
from wavecnn.layers.keras_config import DATA_FORMAT
from wavecnn.layers.padding import compute_cropped_shape, crop_like, mirror_pad
from wavecnn.layers.thresholds import SoftThreshold

FILTER_BANKS = json.loads(Path(__file__).with_suffix(".json").read_text())
"""For the first level and for either of `FILTERS`: two trees of a lowpass and two highpasses."""
FILTERS = ("dddtf1", "self1")
TREE_A, TREE_B = 0, 1
TREES = {
    False: [(TREE_A, TREE_A), (TREE_B, TREE_B)],
    True: [(TREE_A, TREE_A), (TREE_A, TREE_B), (TREE_B, TREE_A), (TREE_B, TREE_B)],
}
MIXING_MATRICES = {
    False: [[1, 1], [1, -1]],
    True: [[1, 0, 0, 1], [0, 1, 1, 0], [0, 1, -1, 0], [1, 0, 0, -1]],
}
"""The sums and differences of the trees' detail bands that give oriented bands."""


class DualTreeLayer(Transform):
    """Each level is one strided convolution, with the trees as its channels."""

    def __init__(self, complex: bool = True, filters: str = "dddtf1", **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if filters not in FILTERS:
            raise ValueError(f"`filters` must be one of {FILTERS}. Received: filters={filters!r}")
        self.complex, self.filters = bool(complex), filters
        self.tree_count = len(TREES[self.complex])

    def compute_kernel(self, depth: int) -> np.ndarray:
        """Return the kernel from the lowpass bands (the image at `depth` 0) to the next level."""
        banks = np.array(FILTER_BANKS[self.filters if depth else "first"]["trees"])[..., ::-1]
        tree_count, length = self.tree_count, banks.shape[-1]
        bands = np.zeros((length, length, tree_count, tree_count, 9))
        for index, (vertical_tree, horizontal_tree) in enumerate(TREES[self.complex]):
            products = np.einsum("iy,jx->yxij", banks[vertical_tree], banks[horizontal_tree])
            bands[:, :, index, index] = products.reshape(length, length, 9)
        details = np.einsum(
            "mt,yxitb->yximb", MIXING_MATRICES[self.complex], bands[..., 1:]
        ) / np.sqrt(2)
        kernel = np.concatenate(
            [bands[..., 0], details.reshape(length, length, tree_count, -1)], -1
        )
        kernel = kernel if depth else kernel.sum(2, keepdims=True) / np.sqrt(tree_count)
        return kernel.astype(self.compute_dtype)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "complex": self.complex, "filters": self.filters}


def _use_full_precision() -> contextlib.AbstractContextManager[Any]:
    """Return a context in which JAX does not round convolution inputs to TF32 on a GPU."""
    if keras.backend.backend() != "jax":
        return contextlib.nullcontext()
    import jax

    return jax.default_matmul_precision("highest")


def _pad_periodically(x: Tensor, margin: int) -> Tensor:
    for axis in (HEIGHT_AXIS, WIDTH_AXIS):
        x = extend_axis(x, axis, margin, margin, "periodization")
    return x


@keras.saving.register_keras_serializable(package="wavecnn")
class DualTreeDWT2D(DualTreeLayer):
    """The double-density dual-tree transform of each channel. It is circular and tight.

    Maps `(B, H, W, C)` to a list: the trees' lowpasses, then each level's details from coarse to
    fine. The real transform has 2 lowpasses and 16 details; the complex one has 4, and 16 real
    parts followed by their 16 imaginary parts. Sizes are first mirrored up to a multiple of
    `2**level`.

    Examples:
        >>> [c.shape for c in DualTreeDWT2D(level=2)(keras.Input((64, 47, 1)))]
        [(None, 16, 12, 4), (None, 16, 12, 32), (None, 32, 24, 32)]

    Args:
        level: The number of decomposition levels.
        complex: Use four trees rather than two.
        filters: `"dddtf1"`, of Selesnick's software, or the more one-sided `"self1"`.

    Raises:
        ValueError: `level` is not a positive integer, or `filters` is unknown.
    """

    def __init__(
        self, level: int = 2, complex: bool = True, filters: str = "dddtf1", **kwargs: Any
    ) -> None:
        super().__init__(complex, filters, **kwargs)
        self.level = check_positive_integer("level", level)
        self.input_spec = keras.InputSpec(ndim=4)

    def call(self, x: Tensor) -> list[Tensor]:
        channels, levels = x.shape[-1], []
        x = move_channels_to_batch(mirror_pad(self.cast_to_compute_dtype(x), 2**self.level), 1)
        for depth in range(self.level):
            kernel = self.compute_kernel(depth)
            with _use_full_precision():
                bands = ops.conv(
                    _pad_periodically(x, kernel.shape[0] // 2 - 1),
                    kernel,
                    2,
                    data_format=DATA_FORMAT,
                )
            x, details = ops.split(bands, [self.tree_count], axis=-1)
            levels.append(details)
        return [restore_channels(band, channels) for band in (x, *reversed(levels))]

    def noise_gains(self) -> list[np.ndarray]:
        """Compute the standard deviation of the detail bands under white noise of unit variance.

        Returns:
            One array per level, from coarse to fine, with one value per detail band.
        """
        from scipy.signal import fftconvolve

        atoms, gains = np.ones((1, 1, 1)), list[np.ndarray]()
        for depth in range(self.level):
            kernel, dilation = self.compute_kernel(depth), 2**depth
            dilated_kernel = np.zeros((dilation * len(kernel),) * 2 + kernel.shape[2:])
            dilated_kernel[::dilation, ::dilation] = kernel
            atoms = fftconvolve(atoms[..., None], dilated_kernel, axes=(0, 1)).sum(2)
            gains.insert(0, np.linalg.norm(atoms[..., self.tree_count :], axis=(0, 1)).astype("f4"))
            atoms = atoms[..., : self.tree_count]
        return gains

    def compute_output_shape(self, shape: Shape) -> list[Shape]:
        def compute_band_shape(depth: int, count: int) -> Shape:
            sizes = [n and -(-n // 2**self.level) * 2 ** (self.level - depth) for n in shape[1:3]]
            return (shape[0], *sizes, shape[3] and count * self.tree_count * shape[3])

        return [
            compute_band_shape(self.level, 1),
            *(compute_band_shape(depth, 8) for depth in range(self.level, 0, -1)),
        ]

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "level": self.level}


@keras.saving.register_keras_serializable(package="wavecnn")
class DualTreeIDWT2D(DualTreeLayer):
    """The inverse, and the adjoint, of `DualTreeDWT2D`. The call's `like` crops as in `IDWT2D`.

    Args:
        complex: As given to `DualTreeDWT2D`.
        filters: As given to `DualTreeDWT2D`.

    Raises:
        ValueError: The shapes of the coefficients are not those of one decomposition.
    """

    def call(self, coefficients: Sequence[Tensor], like: Tensor = None) -> Tensor:
        channels = self.compute_output_shape([tuple(c.shape) for c in coefficients])[-1]
        low, *levels = map(self.cast_to_compute_dtype, coefficients)
        x = move_channels_to_batch(low, self.tree_count)
        for depth, details in zip(reversed(range(len(levels))), levels, strict=True):
            kernel = self.compute_kernel(depth)
            margin = kernel.shape[0] // 4
            bands = _pad_periodically(
                ops.concatenate([x, move_channels_to_batch(details, 8 * self.tree_count)], -1),
                margin,
            )
            crop = 2 * margin + kernel.shape[0] // 2 - 1
            with _use_full_precision():
                x = ops.conv_transpose(bands, kernel, 2, data_format=DATA_FORMAT)[
                    :, crop:-crop, crop:-crop
                ]
        return crop_like(restore_channels(x, channels), like)

    def compute_output_shape(
        self, coefficients_shape: Sequence[Shape], like_shape: Shape | None = None
    ) -> Shape:
        low, *levels = coefficients_shape
        if not levels or any(band[3] != 8 * (low[3] or 0) for band in levels):
            raise ValueError(
                "The coefficients must be a list as DualTreeDWT2D returns. "
                f"Received shapes: {coefficients_shape}"
            )
        sizes = [size and 2 * size for size in levels[-1][1:3]]
        return compute_cropped_shape(
            (low[0], *sizes, compute_channels_per_band(low, self.tree_count)), like_shape
        )


def dual_tree_shrinkage(x: Tensor, noise: Tensor, threshold: float, level: int) -> Tensor:
    """Soft-threshold the real and imaginary parts of the dual-tree details separately.

    Args:
        x: `(B, H, W, C)` images.
        noise: The standard deviation of their white noise.
        threshold: In standard deviations of a band's noise.
        level: The number of decomposition levels.

    Returns:
        The denoised images, padded to a multiple of `2**level`.
    """
    transform = DualTreeDWT2D(level, dtype="float32")
    low, *details = transform(x)
    thresholded = [
        SoftThreshold(threshold, dtype="float32")(band, scale=noise * gains)
        for band, gains in zip(details, transform.noise_gains(), strict=True)
    ]
    return DualTreeIDWT2D(dtype="float32")([low, *thresholded])
