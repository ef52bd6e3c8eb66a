"""The solvers, on operators whose domain and range are not 2-D."""

import math

import numpy as np
import pytest
from keras import ops

from wavecnn.recon import solvers

VOLUME_SHAPE = (3, 4, 2)


class MatrixOperator:
    """An `Operator` from volumes to vectors."""

    def __init__(self, matrix, domain_shape=VOLUME_SHAPE):
        self.matrix = matrix.astype(np.float32)
        self.domain_shape, self.range_shape = domain_shape, (len(matrix),)

    def project(self, volumes):
        return ops.matmul(ops.reshape(volumes, (-1, math.prod(self.domain_shape))), self.matrix.T)

    def backproject(self, measurements):
        return ops.reshape(ops.matmul(measurements, self.matrix), (-1, *self.domain_shape))


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def operator(rng):
    return MatrixOperator(rng.random((120, 24)) * (rng.random((120, 24)) < 0.15))


@pytest.mark.backends
def test_conjugate_gradients_match_weighted_least_squares_at_any_scale(operator, rng):
    weights, measurement = rng.uniform(0.5, 2, 120).astype("f"), rng.standard_normal(120, "f")
    expected = np.linalg.lstsq(
        operator.matrix * weights[:, None] ** 0.5, measurement * weights**0.5
    )[0]
    scales = np.array([[1], [1e-25], [1e25], [0]], "f")
    volumes = solvers.solve_conjugate_gradients(
        operator, ops.convert_to_tensor(measurement * scales), 24, lambda values: values * weights
    )
    assert volumes.shape == (4, *VOLUME_SHAPE)
    for volume, scale in zip(np.asarray(volumes), scales, strict=True):
        np.testing.assert_allclose(volume.ravel(), expected * scale, atol=1e-3 * scale[0])


def test_consistency_update_removes_the_error(operator, rng):
    expected, estimate = map(ops.convert_to_tensor, rng.random((2, 2, *VOLUME_SHAPE), "f"))
    update = solvers.compute_consistency_update(operator, estimate, operator.project(expected), 24)
    np.testing.assert_allclose(estimate + update, expected, atol=1e-3)


def test_sirt_converges_and_is_non_negative(operator, rng):
    expected = rng.random(VOLUME_SHAPE, "f")
    measurements = operator.project(np.stack([expected, -expected]))
    volumes = np.asarray(solvers.solve_sirt(operator, measurements, 150))
    np.testing.assert_allclose(volumes[0], expected, atol=0.01)
    assert not volumes[1].any()


@pytest.mark.parametrize("axis", range(3))
def test_total_variation_shrinks_a_step_along_each_axis_by_the_analytic_amount(axis):
    shape = (4, 4, 4)
    is_high = np.indices(shape)[axis] >= 2
    volumes = ops.convert_to_tensor(np.stack([1 + is_high] * 2), "float32")
    operator, weights = MatrixOperator(np.eye(64), shape), np.array([0.1, 0.4], "f")
    results = solvers.solve_total_variation(
        operator, operator.project(volumes), volumes, weights, 100
    )
    for result, weight in zip(np.asarray(results), weights, strict=True):
        # Each plateau moves toward the other by the weight over its thickness.
        expected = np.where(is_high, 2 - weight / 2, 1 + weight / 2)
        np.testing.assert_allclose(result, expected, atol=2e-3)


def test_squared_norm_matches_the_largest_singular_value(operator):
    expected = np.linalg.norm(operator.matrix, 2) ** 2
    assert float(solvers.estimate_squared_norm(operator)) == pytest.approx(expected, rel=1e-3)
