"""The differentiable CT operator on backend tensors: the `keras` engine."""

import functools
from collections.abc import Callable

import keras
from keras import ops

from wavecnn.layers.base import Tensor
from wavecnn.recon.filters import DEFAULT_FILTER, RampFilter
from wavecnn.recon.geometry import Geometry
from wavecnn.recon.protocols import Operator
from wavecnn.recon.truncation import extend_views

TensorFunction = Callable[[Tensor], Tensor]


class KerasOperator:
    """An `Operator` from attenuation per mm to line integrals, with FBP.

    Args:
        geometry: The scan.
        jit: Compile the projector with XLA, which is many times faster but cannot be exported.
    """

    def __init__(self, geometry: Geometry, jit: bool = True) -> None:
        self.geometry, self.jit = geometry, jit
        operator = geometry.create_operator()
        self.domain_shape, self.range_shape = operator.domain_shape, operator.range_shape
        self.project, self.backproject = _create_adjoint_pair(operator, jit)
        self._fbp_backproject = self.backproject
        if geometry.is_divergent:
            weighted_operator = geometry.create_operator(depth_weighted=True)
            _, self._fbp_backproject = _create_adjoint_pair(weighted_operator, jit)
        self._ramp_filter = RampFilter(geometry, ops)

    def fbp(
        self, sinograms: Tensor, filter: str = DEFAULT_FILTER, truncated: bool = False
    ) -> Tensor:
        """Reconstruct by filtered back-projection.

        Args:
            sinograms: `(B, *range_shape)` line integrals.
            filter: A key of `wavecnn.recon.filters.WINDOWS`.
            truncated: Extend each view first, for an object that is wider than the detector.

        Returns:
            `(B, *domain_shape)` attenuation per mm.
        """
        if truncated:
            sinograms, geometry = extend_views(sinograms, self.geometry, ops)
            return get_cached_operator(geometry, self.jit).fbp(sinograms, filter)
        return self._fbp_backproject(self._ramp_filter.apply(sinograms, filter))

    def precondition(self, sinograms: Tensor) -> Tensor:
        """Apply a symmetric, positive ramp filter `W` such that `backproject(W(y))` is near FBP."""
        return self._ramp_filter.apply_symmetric(sinograms)


@functools.lru_cache(maxsize=8)
def get_cached_operator(geometry: Geometry, jit: bool = True) -> KerasOperator:
    """Return a shared `KerasOperator`, so that each geometry is compiled once."""
    return KerasOperator(geometry, jit)


def compile_function(function: TensorFunction) -> TensorFunction:
    """Compile a function of one batch with XLA, on the current backend."""
    # Keras compiles only whole models, and convolutions are faster outside XLA on a CPU.
    if keras.backend.backend() == "jax":
        import jax

        return jax.jit(function)
    import tensorflow as tf

    @functools.cache
    def trace_function(dtype: tf.DType, *shape: int) -> TensorFunction:
        graph = tf.function(function, jit_compile=True, autograph=False)
        with tf.init_scope():
            return graph.get_concrete_function(tf.TensorSpec((None, *shape), dtype))

    return lambda batch: trace_function(batch.dtype, *batch.shape[1:])(batch)


def _create_adjoint_pair(operator: Operator, jit: bool) -> tuple[TensorFunction, TensorFunction]:
    """Return `project` and `backproject`. When compiled, each is the other's gradient."""
    if not jit:
        return operator.project, operator.backproject
    forward, adjoint = compile_function(operator.project), compile_function(operator.backproject)

    @ops.custom_gradient
    def project(images: Tensor) -> tuple[Tensor, TensorFunction]:
        return forward(ops.stop_gradient(images)), lambda upstream: backproject(upstream)

    @ops.custom_gradient
    def backproject(sinograms: Tensor) -> tuple[Tensor, TensorFunction]:
        return adjoint(ops.stop_gradient(sinograms)), lambda upstream: project(upstream)

    return project, backproject
