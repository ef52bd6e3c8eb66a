"""Iterative solvers for any `Operator`, in any number of dimensions, written in `keras.ops`.

Each function solves the items of a batch independently. Below, `A` is the operator and `W` the
`weighting`: a symmetric, positive definite map of measurements, such as a ramp filter.
"""

from collections.abc import Callable

import numpy as np
from keras import ops

from wavecnn.layers.base import Tensor
from wavecnn.recon.protocols import Operator

EPSILON = 1e-20
POWER_ITERATIONS = 10
TV_PRIMAL_STEP = 0.35

Weighting = Callable[[Tensor], Tensor]


def _apply_identity(measurements: Tensor) -> Tensor:
    return measurements


def solve_sirt(
    operator: Operator, measurements: Tensor, iterations: int, voxel_size: float = 1.0
) -> Tensor:
    """Run non-negative SIRT: Landweber steps from zero, scaled by `A`'s row and column sums.

    Args:
        operator: A map with non-negative elements.
        measurements: `(B, *range_shape)`.
        iterations: The number of steps.
        voxel_size: The scale of `A`'s elements. Rays shorter than half of it are ignored.

    Returns:
        `(B, *domain_shape)`.
    """
    row_sums = operator.project(ops.ones((1, *operator.domain_shape), measurements.dtype))
    ray_weights = ops.where(row_sums > 0.5 * voxel_size, 1 / (row_sums + EPSILON), 0.0)
    voxel_weights = 1 / (operator.backproject(ops.ones_like(row_sums)) + 1e-3 * voxel_size)

    def update_images(_: Tensor, images: Tensor) -> Tensor:
        residuals = measurements - operator.project(images)
        return ops.relu(images + voxel_weights * operator.backproject(ray_weights * residuals))

    return ops.fori_loop(0, iterations, update_images, _create_zeros(operator, measurements))


def solve_total_variation(
    operator: Operator,
    measurements: Tensor,
    initial_images: Tensor,
    weight: Tensor,
    iterations: int,
    weighting: Weighting = _apply_identity,
) -> Tensor:
    """Minimize `(Ax - y)' W (Ax - y) / 2 + weight * TV(x)` for `x >= 0`, by Chambolle and Pock.

    The total variation is isotropic over all axes of `domain_shape`.

    Args:
        operator: `A`.
        measurements: `(B, *range_shape)`.
        initial_images: `(B, *domain_shape)`.
        weight: A scalar, or `(B,)` weights.
        iterations: The number of primal-dual steps.
        weighting: `W`. The step sizes suit a norm of `A'WA` near 1, which a ramp filter gives.

    Returns:
        `(B, *domain_shape)`.
    """
    rank = len(operator.domain_shape)
    axes = range(1, rank + 1)
    bound = _expand_to_rank(ops.cast(weight, measurements.dtype), rank) + EPSILON
    data_step = 0.6 / TV_PRIMAL_STEP / estimate_squared_norm(operator, weighting)
    gradient_step = 0.3 / TV_PRIMAL_STEP / (4 * rank)  # 4 * rank bounds the squared gradient norm.

    def update_state(_: Tensor, state: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        images, extrapolated, data_dual, *duals = state
        residuals = operator.project(extrapolated) - measurements
        data_dual = (data_dual + data_step * residuals) / (1 + data_step)
        duals = [
            dual + gradient_step * _compute_forward_differences(extrapolated, axis)
            for dual, axis in zip(duals, axes, strict=True)
        ]
        divisor = ops.maximum(ops.sqrt(sum(ops.square(dual / bound) for dual in duals)), 1.0)
        duals = [dual / divisor for dual in duals]
        divergence = sum(
            dual - ops.roll(dual, 1, axis) for dual, axis in zip(duals, axes, strict=True)
        )
        gradient = operator.backproject(weighting(data_dual)) - divergence
        updated = ops.relu(images - TV_PRIMAL_STEP * gradient)
        return updated, 2 * updated - images, data_dual, *duals

    duals = [ops.zeros_like(initial_images)] * rank
    state = (initial_images, initial_images, ops.zeros_like(measurements), *duals)
    return ops.fori_loop(0, iterations, update_state, state)[0]


def solve_conjugate_gradients(
    operator: Operator,
    measurements: Tensor,
    iterations: int,
    weighting: Weighting = _apply_identity,
) -> Tensor:
    """Minimize `(Ax - y)' W (Ax - y)` from zero, by conjugate gradients on the normal equations.

    The loop is unrolled, so the result is differentiable.

    Args:
        operator: `A`.
        measurements: `(B, *range_shape)`, at any scale.
        iterations: The number of steps.
        weighting: `W`.

    Returns:
        `(B, *domain_shape)`.
    """
    domain_rank, range_rank = len(operator.domain_shape), len(operator.range_shape)
    # Normalizing keeps the squared norms within the range of float32.
    scale = ops.stop_gradient(ops.max(ops.abs(measurements), _get_item_axes(measurements))) + 1e-30
    weighted_residuals = weighting(measurements / _expand_to_rank(scale, range_rank))
    images = direction = _create_zeros(operator, measurements)
    previous_norm = 1.0
    for _ in range(iterations):
        gradient = operator.backproject(weighted_residuals)
        norm = _compute_inner_products(gradient, gradient)
        direction = gradient + _expand_to_rank(norm / previous_norm, domain_rank) * direction
        previous_norm = norm + EPSILON
        projection = operator.project(direction)
        weighted_projection = weighting(projection)
        step = norm / (_compute_inner_products(projection, weighted_projection) + EPSILON)
        images += _expand_to_rank(step, domain_rank) * direction
        weighted_residuals -= _expand_to_rank(step, range_rank) * weighted_projection
    return images * _expand_to_rank(scale, domain_rank)


def compute_consistency_update(
    operator: Operator,
    images: Tensor,
    measurements: Tensor,
    iterations: int,
    weighting: Weighting = _apply_identity,
) -> Tensor:
    """Return the change to `images` that makes their projections fit `measurements` better.

    Args:
        operator: `A`.
        images: `(B, *domain_shape)`.
        measurements: `(B, *range_shape)`.
        iterations: The number of conjugate-gradient steps.
        weighting: `W`.

    Returns:
        `(B, *domain_shape)`, to be added to `images`.
    """
    residuals = measurements - operator.project(images)
    return solve_conjugate_gradients(operator, residuals, iterations, weighting)


def estimate_squared_norm(operator: Operator, weighting: Weighting = _apply_identity) -> Tensor:
    """Return the largest eigenvalue of `A'WA` as a scalar tensor, by the power method."""

    def update_vector(_: Tensor, vector: Tensor) -> Tensor:
        projection = operator.project(vector / ops.sqrt(ops.sum(vector * vector)))
        return ops.reshape(operator.backproject(weighting(projection)), vector.shape)

    noise = np.random.default_rng(0).standard_normal((1, *operator.domain_shape), np.float32)
    vector = ops.fori_loop(0, POWER_ITERATIONS, update_vector, ops.convert_to_tensor(noise))
    return ops.sqrt(ops.sum(vector * vector))


def estimate_projection_noise(measurements: Tensor) -> Tensor:
    """Return the `(B,)` noise levels of line integrals, from fourth differences along the bins.

    The most attenuated rays have the most weight, and a mean of square roots is robust to edges.
    """
    axes, differences = _get_item_axes(measurements), measurements
    for _ in range(4):
        differences = differences - ops.roll(differences, 1, axes[-1])
    peaks = ops.max(ops.abs(measurements), axes, keepdims=True)
    weights = ops.square(measurements / (peaks + EPSILON))
    weights /= ops.sum(weights, axes, keepdims=True) + EPSILON
    return ops.square(ops.sum(ops.sqrt(ops.abs(differences)) * weights, axes))


def _create_zeros(operator: Operator, measurements: Tensor) -> Tensor:
    return ops.zeros((ops.shape(measurements)[0], *operator.domain_shape), measurements.dtype)


def _get_item_axes(batch: Tensor) -> tuple[int, ...]:
    return tuple(range(1, len(batch.shape)))


def _compute_inner_products(first: Tensor, second: Tensor) -> Tensor:
    return ops.sum(first * second, _get_item_axes(first))


def _expand_to_rank(values: Tensor, item_rank: int) -> Tensor:
    """Reshape a scalar or `(B,)` values to broadcast against items with `item_rank` axes."""
    return ops.reshape(values, (-1,) + (1,) * item_rank)


def _compute_forward_differences(batch: Tensor, axis: int) -> Tensor:
    """Return the forward differences along `axis`, with zero at the last index."""
    mask_shape = [1] * len(batch.shape)
    mask_shape[axis] = length = batch.shape[axis]
    mask = (np.arange(length) < length - 1).astype(np.float32).reshape(mask_shape)
    return (ops.roll(batch, -1, axis) - batch) * mask
