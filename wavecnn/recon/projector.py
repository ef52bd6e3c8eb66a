"""Projection and FBP of NumPy arrays, on a selectable engine."""

import importlib.util
import math
from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike

from wavecnn.core.errors import require
from wavecnn.recon import numpy_ops
from wavecnn.recon.filters import DEFAULT_FILTER, check_filter
from wavecnn.recon.geometry import Geometry
from wavecnn.recon.protocols import Array, Operator
from wavecnn.recon.truncation import extend_views
from wavecnn.runtime.streams import compute_batch_size

METHODS = {"astra": "distance-driven", "astra-cuda": "joseph", "keras": "distance-driven"}
"""The projection method of each engine."""
ENGINES = ("auto", *METHODS)
MAX_ASTRA_WORKLOAD = 1.5e9
"""The pixels times views that ASTRA processes in the time that Keras takes to start."""
BATCH_PIXELS = 2**24


class _Engine(Operator, Protocol):
    def fbp(self, sinograms: Array, filter: str, /) -> Array: ...


def choose_engine(engine: str, geometries: Sequence[Geometry], slices: int) -> str:
    """Validate `engine`, and resolve `"auto"`.

    Args:
        engine: One of `ENGINES`.
        geometries: The geometries on which each slice is processed.
        slices: The number of slices.

    Returns:
        A key of `METHODS`. `"auto"` gives ASTRA for a small workload that it supports.

    Raises:
        InputError: `engine` is unknown or not installed.
    """
    require(
        engine in ENGINES,
        f"`engine` must be one of {', '.join(ENGINES)}. Received: engine={engine!r}",
    )
    has_astra = importlib.util.find_spec("astra") is not None
    if engine != "auto":
        require(
            has_astra or engine == "keras",
            f'ASTRA is not installed: use `engine="keras"`. Received: engine={engine!r}',
        )
        return engine
    workload = slices * sum(
        geometry.views * math.prod(geometry.image_shape) for geometry in geometries
    )
    is_supported = all(geometry.astra_type for geometry in geometries)
    return "astra" if has_astra and is_supported and workload <= MAX_ASTRA_WORKLOAD else "keras"


class Projector:
    """An `Operator` on NumPy arrays. Each method takes one slice or a stack of slices.

    Args:
        geometry: The scan.
        engine: `"keras"`, `"astra"`, `"astra-cuda"`, or `"auto"` to choose at each call.

    Raises:
        InputError: `engine` is unknown or not installed.

    Examples:
        >>> from wavecnn.recon import ParallelGeometry
        >>> projector = Projector(ParallelGeometry(size=32, angles=45, pixel_size=1.4))
        >>> sinogram = projector.project(np.full((32, 32), 0.02))
        >>> sinogram.shape, round(float(projector.fbp(sinogram)[16, 16]), 3)
        ((45, 46), 0.02)
    """

    def __init__(self, geometry: Geometry, engine: str = "auto") -> None:
        choose_engine(engine, [geometry], 1)
        self.geometry, self.engine = geometry, engine

    @property
    def domain_shape(self) -> tuple[int, ...]:
        """`(size, size)`."""
        return self.geometry.image_shape

    @property
    def range_shape(self) -> tuple[int, ...]:
        """`(views, bins)`."""
        return self.geometry.sinogram_shape

    def project(self, images: ArrayLike) -> np.ndarray:
        """Compute line integrals.

        Args:
            images: `(size, size)` or `(slices, size, size)` attenuation per mm.

        Returns:
            float32 `(views, bins)` or `(slices, views, bins)`.

        Raises:
            InputError: The shape does not match the geometry, or the engine does not support it.
        """
        images = _validate_array("images", images, self.domain_shape)
        return self._run_engine(lambda engine, x: engine.project(x), images, self.domain_shape)

    def backproject(self, sinograms: ArrayLike) -> np.ndarray:
        """Apply the adjoint of `project`.

        Args:
            sinograms: `(views, bins)` or `(slices, views, bins)`.

        Returns:
            float32 `(size, size)` or `(slices, size, size)`.

        Raises:
            InputError: The shape does not match the geometry, or the engine does not support it.
        """
        sinograms = _validate_array("sinograms", sinograms, self.range_shape)
        return self._run_engine(
            lambda engine, y: engine.backproject(y), sinograms, self.range_shape
        )

    def fbp(
        self, sinograms: ArrayLike, filter: str = DEFAULT_FILTER, truncated: bool = False
    ) -> np.ndarray:
        """Reconstruct by filtered back-projection.

        Args:
            sinograms: `(views, bins)` or `(slices, views, bins)` line integrals.
            filter: `"ram-lak"`, `"shepp-logan"`, `"cosine"` or `"hann"`.
            truncated: Extend each view first, for an object that is wider than the detector.

        Returns:
            float32 `(size, size)` or `(slices, size, size)` attenuation per mm.

        Raises:
            InputError: `filter` is unknown, the shape does not match the geometry, or the engine
                does not support it.
        """
        check_filter(filter)
        sinograms = _validate_array("sinograms", sinograms, self.range_shape)
        if truncated:
            extended, geometry = extend_views(sinograms, self.geometry, numpy_ops)
            return Projector(geometry, self.engine).fbp(extended, filter)
        return self._run_engine(
            lambda engine, y: engine.fbp(y, filter), sinograms, self.range_shape
        )

    def _run_engine(
        self,
        apply_engine: Callable[[_Engine, Array], Array],
        values: np.ndarray,
        item_shape: tuple[int, ...],
    ) -> np.ndarray:
        stack = values.reshape(-1, *item_shape)
        engine_name = choose_engine(self.engine, [self.geometry], len(stack))
        if engine_name == "keras":
            result = self._run_keras(apply_engine, stack)
        else:
            from wavecnn.recon.projectors.astra_engine import AstraOperator

            operator = AstraOperator(self.geometry, cuda=engine_name == "astra-cuda")
            result = apply_engine(operator, stack)
        return result[0] if values.shape == item_shape else result

    def _run_keras(
        self, apply_engine: Callable[[_Engine, Array], Array], stack: np.ndarray
    ) -> np.ndarray:
        from keras import ops

        from wavecnn.recon.operators import get_cached_operator

        operator = get_cached_operator(self.geometry, True)
        batch_size = compute_batch_size(math.prod(self.domain_shape), BATCH_PIXELS)
        batches = np.split(stack, range(batch_size, len(stack), batch_size))
        return np.concatenate(
            [np.asarray(apply_engine(operator, ops.convert_to_tensor(batch))) for batch in batches]
        )


def _validate_array(name: str, values: ArrayLike, item_shape: tuple[int, ...]) -> np.ndarray:
    """Return the argument `name` as contiguous float32, if it is one item or a stack of them."""
    array = np.ascontiguousarray(values, np.float32)
    require(
        array.size and item_shape in (array.shape, array.shape[1:]),
        f"`{name}` must have the geometry's shape {item_shape}, or be a non-empty stack of that "
        f"shape. Received: shape {array.shape}",
    )
    return array
