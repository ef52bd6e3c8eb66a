"""The projector, FBP and iterative solvers as weightless Keras layers."""

from collections.abc import Callable
from typing import Any

import keras

from wavecnn.layers.base import Shape, Tensor, WeightlessLayer
from wavecnn.recon.filters import DEFAULT_FILTER, check_filter
from wavecnn.recon.geometry import Geometry
from wavecnn.recon.operators import KerasOperator, compile_function, get_cached_operator


class GeometryLayer(WeightlessLayer):
    """The base class of layers for one scan geometry. It uses float32 under mixed precision.

    Images are `(B, size, size, 1)` attenuation per mm, and sinograms `(B, views, bins, 1)`.

    Args:
        geometry: The scan, or its `to_dict()`.
        jit: Compile the projector with XLA. Without it the layer is slower, but its export runs
            on an unmodified TensorFlow Serving.
        **kwargs: The arguments of `keras.layers.Layer`, such as `name`.
    """

    def __init__(self, geometry: Geometry | dict[str, Any], jit: bool = True, **kwargs: Any):
        super().__init__(**{"dtype": "float32", **kwargs})
        self.geometry = geometry if isinstance(geometry, Geometry) else Geometry.from_dict(geometry)
        self.jit = jit
        self.built = True

    @property
    def operator(self) -> KerasOperator:
        return get_cached_operator(self.geometry, self.jit)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape[0], *self.geometry.image_shape, 1

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "geometry": self.geometry.to_dict(), "jit": self.jit}

    def _remove_channel_axis(self, batch: Tensor, item_shape: tuple[int, ...]) -> Tensor:
        """Reshape `(B, *item_shape, 1)` to `(B, *item_shape)`, or raise `ValueError`."""
        expected_shape, shape = (*item_shape, 1), tuple(batch.shape)
        if len(shape[1:]) != len(expected_shape) or any(
            size not in (expected_size, None)
            for size, expected_size in zip(shape[1:], expected_shape, strict=True)
        ):
            raise ValueError(
                f"The input of {self.name} must be a batch of {expected_shape}. "
                f"Received: shape {shape}"
            )
        return keras.ops.reshape(batch, (-1, *item_shape))


@keras.saving.register_keras_serializable("wavecnn")
class Project(GeometryLayer):
    """Distance-driven projection of `(B, size, size, 1)` images to `(B, views, bins, 1)`.

    Its gradient is `Backproject`. The arguments are those of `GeometryLayer`.
    """

    def call(self, images: Tensor) -> Tensor:
        images = self._remove_channel_axis(images, self.geometry.image_shape)
        return self.operator.project(images)[..., None]

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape[0], *self.geometry.sinogram_shape, 1


@keras.saving.register_keras_serializable("wavecnn")
class Backproject(GeometryLayer):
    """The exact adjoint of `Project`, from `(B, views, bins, 1)` to `(B, size, size, 1)`.

    The arguments are those of `GeometryLayer`.
    """

    def call(self, sinograms: Tensor) -> Tensor:
        sinograms = self._remove_channel_axis(sinograms, self.geometry.sinogram_shape)
        return self.operator.backproject(sinograms)[..., None]


@keras.saving.register_keras_serializable("wavecnn")
class FBP(GeometryLayer):
    """Filtered back-projection of `(B, views, bins, 1)` to `(B, size, size, 1)` attenuation per mm.

    Args:
        geometry: The scan, or its `to_dict()`.
        filter: `"ram-lak"`, `"shepp-logan"`, `"cosine"` or `"hann"`.
        truncated: Extend each view first, for an object that is wider than the detector.
        jit: As for `GeometryLayer`.
        **kwargs: The arguments of `keras.layers.Layer`, such as `name`.

    Raises:
        InputError: `filter` is unknown.

    Examples:
        >>> from wavecnn.recon import ParallelGeometry
        >>> geometry = ParallelGeometry(size=32, angles=20)
        >>> FBP(geometry, "hann")(keras.Input((*geometry.sinogram_shape, 1))).shape
        (None, 32, 32, 1)
    """

    def __init__(
        self,
        geometry: Geometry | dict[str, Any],
        filter: str = DEFAULT_FILTER,
        truncated: bool = False,
        jit: bool = True,
        **kwargs: Any,
    ):
        super().__init__(geometry, jit, **kwargs)
        check_filter(filter)
        self.filter, self.truncated = filter, truncated

    def call(self, sinograms: Tensor) -> Tensor:
        sinograms = self._remove_channel_axis(sinograms, self.geometry.sinogram_shape)
        return self.operator.fbp(sinograms, self.filter, self.truncated)[..., None]

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "filter": self.filter, "truncated": self.truncated}


class SolverLayer(GeometryLayer):
    """Runs a solver on `(B, views, bins, 1)` sinograms. With `jit` its whole loop is compiled.

    Args:
        geometry: The scan.
        solve: A function of the operator and `(B, views, bins)` sinograms that returns images.
        jit: As for `GeometryLayer`.
    """

    def __init__(
        self, geometry: Geometry, solve: Callable[[KerasOperator, Tensor], Tensor], jit: bool = True
    ) -> None:
        super().__init__(geometry, jit)

        def solve_batch(sinograms: Tensor) -> Tensor:
            return solve(get_cached_operator(geometry, jit), sinograms)

        self._solve_batch = compile_function(solve_batch) if jit else solve_batch

    def call(self, sinograms: Tensor) -> Tensor:
        sinograms = self._remove_channel_axis(sinograms, self.geometry.sinogram_shape)
        return self._solve_batch(sinograms)[..., None]
