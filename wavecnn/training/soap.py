"""The optimizer of "SOAP: Improving and Stabilizing Shampoo using Adam" (Vyas et al., 2024)."""

import math
from collections.abc import Callable
from typing import Any

import keras
from keras import ops

from wavecnn.layers.base import Tensor


class Soap(keras.optimizers.Optimizer):
    """Adam in the eigenbases of the gradient covariances of every kernel.

    A convolution kernel has three covariances: over taps, input channels and output channels.

    Args:
        learning_rate: A value or a Keras schedule.
        beta_1: The decay of the first moment.
        beta_2: The decay of the second moment and of the covariances.
        precondition_frequency: The number of steps between updates of the eigenbases. With 0,
            only `update_eigenbases` updates them.
    """

    def __init__(
        self,
        learning_rate: float = 3e-3,
        beta_1: float = 0.95,
        beta_2: float = 0.99,
        precondition_frequency: int = 40,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate=learning_rate, **kwargs)
        self.beta_1, self.beta_2, self.precondition_frequency = (
            beta_1,
            beta_2,
            precondition_frequency,
        )

    def build(self, variables: list[keras.Variable]) -> None:
        super().build(variables)
        self._momenta = [self.add_variable_from_reference(v, "momentum") for v in variables]
        self._velocities = [self.add_variable_from_reference(v, "velocity") for v in variables]
        axis_sizes = [_get_axis_sizes(variable.shape) for variable in variables]
        self._covariances = [[self.add_variable((n, n)) for n in sizes] for sizes in axis_sizes]
        self._bases = [
            [self.add_variable((n, n), "identity") for n in sizes] for sizes in axis_sizes
        ]

    def update_step(
        self, gradient: Tensor, variable: keras.Variable, learning_rate: Tensor
    ) -> None:
        index = self._get_variable_index(variable)
        momentum, velocity = self._momenta[index], self._velocities[index]
        covariances, bases = self._covariances[index], self._bases[index]
        gradient = ops.cast(gradient, variable.dtype)
        step = ops.cast(self.iterations + 1, variable.dtype)

        rotated = _rotate_tensor(gradient, bases, covariances, self.beta_2)
        mean = self.beta_1 * momentum + (1 - self.beta_1) * rotated
        second_moment = self.beta_2 * velocity + (1 - self.beta_2) * ops.square(rotated)
        bias_correction = ops.sqrt(1 - self.beta_2**step) / (1 - self.beta_1**step)
        # New eigenbases can rotate momentum into a direction whose second moment is near zero.
        update = ops.clip(bias_correction * mean / (ops.sqrt(second_moment) + 1e-12), -1, 1)
        self.assign_sub(variable, learning_rate * _rotate_back(update, bases))
        self.assign(velocity, second_moment)
        if not self.precondition_frequency:
            self.assign(momentum, mean)
            return

        old_bases = [ops.convert_to_tensor(basis) for basis in bases]
        covariance_values = [ops.convert_to_tensor(covariance) for covariance in covariances]
        is_due = ops.logical_or(
            self.iterations % self.precondition_frequency == 0, self.iterations < 8
        )
        values = ops.cond(
            is_due,
            lambda: compute_eigenbases(mean, old_bases, covariance_values),
            lambda: [mean, *old_bases],
        )
        for target, value in zip([momentum, *bases], values, strict=True):
            self.assign(target, value)

    def update_eigenbases(
        self, compute_all_eigenbases: Callable[[list[Any]], list[list[Tensor]]]
    ) -> None:
        """Update the eigenbases with a function that maps `compute_eigenbases` over a list."""
        states = zip(self._momenta, self._bases, self._covariances, strict=True)
        kernels = [
            (mean, [*bases], [*covariance_values])
            for mean, bases, covariance_values in states
            if bases
        ]
        results = compute_all_eigenbases(
            keras.tree.map_structure(lambda variable: variable.value, kernels)
        )
        for (momentum, bases, _), values in zip(kernels, results, strict=True):
            for target, value in zip([momentum, *bases], values, strict=True):
                target.assign(value)

    def get_config(self) -> dict[str, Any]:
        config = {
            "beta_1": self.beta_1,
            "beta_2": self.beta_2,
            "precondition_frequency": self.precondition_frequency,
        }
        return {**super().get_config(), **config}


def compute_eigenbases(
    momentum: Tensor, bases: list[Tensor], covariances: list[Tensor]
) -> list[Tensor]:
    """Return `momentum` rotated into the eigenbases of `covariances`, then those bases."""
    new_bases = [ops.eigh(covariance)[1] for covariance in covariances]
    return [_rotate_tensor(_rotate_back(momentum, bases), new_bases), *new_bases]


def _get_axis_sizes(shape: tuple[int, ...]) -> list[int]:
    """Return the sizes of the axes to rotate, with all taps as one axis. Biases have none."""
    if len(shape) < 2:
        return []
    return [n for n in (math.prod(shape[:-2]), *shape[-2:]) if n > 1]


def _rotate_tensor(
    x: Tensor, bases: list[Tensor], covariances: Any = None, decay: float = 0
) -> Tensor:
    """Rotate `x` into `bases`, and accumulate `covariances` with `decay` if they are given.

    Every product rotates the first axis and moves it last, which avoids transposing `x`.
    """
    shape = x.shape
    for index, basis in enumerate(bases):
        x = ops.reshape(x, (basis.shape[0], -1))
        if covariances:
            covariances[index].assign(decay * covariances[index] + ops.matmul(x, ops.transpose(x)))
        x = ops.matmul(ops.transpose(x), basis)
    return ops.reshape(x, shape)


def _rotate_back(x: Tensor, bases: list[Tensor]) -> Tensor:
    shape = x.shape
    for basis in reversed(bases):
        x = ops.matmul(basis, ops.transpose(ops.reshape(x, (-1, basis.shape[0]))))
    return ops.reshape(x, shape)
