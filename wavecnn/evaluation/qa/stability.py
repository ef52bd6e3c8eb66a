"""Adversarial perturbations: the small change of an object that changes its image the most."""

from collections.abc import Callable

import keras
import numpy as np
from keras import ops

from wavecnn.core.units import MU_WATER, to_hu
from wavecnn.layers.base import Tensor
from wavecnn.models import Model, UnrolledModel
from wavecnn.recon.geometry import Geometry
from wavecnn.recon.operators import get_cached_operator
from wavecnn.recon.projector import Projector

TensorFunction = Callable[[Tensor], Tensor]


def find_worst_perturbation(
    function: TensorFunction, shape: tuple[int, ...], rms: float, step_count: int
) -> np.ndarray:
    """Maximize `|function(x) - function(0)|` over inputs of a fixed RMS, by gradient ascent.

    Each step replaces `x` with the normalized gradient. For a linear function, this is power
    iteration.

    Args:
        function: A differentiable function of one tensor.
        shape: The shape of that tensor.
        rms: The root mean square of the perturbation.
        step_count: The number of gradient evaluations.

    Returns:
        The float32 iterate with the largest effect.
    """
    unperturbed = function(ops.zeros(shape, "float32"))
    compute_loss_and_gradient = _create_gradient_function(
        lambda x: ops.sum(ops.square(function(x) - unperturbed))
    )
    direction = np.random.default_rng(0).standard_normal(shape, np.float32)
    iterates = []
    for _ in range(step_count):
        scale = np.float32(rms / np.sqrt(np.square(direction, dtype=float).mean()))
        perturbation = direction * scale
        loss, gradient = compute_loss_and_gradient(ops.convert_to_tensor(perturbation))
        iterates.append((float(loss), perturbation))
        direction = np.asarray(gradient)
        if not 0 < np.abs(direction).max() < np.inf:
            break
    return max(iterates, key=lambda iterate: iterate[0])[1]


def create_response_function(
    network: Model | UnrolledModel | None, sinograms: np.ndarray, geometry: Geometry
) -> TensorFunction:
    """Build the differentiable map from a perturbation of the scanned object to the result.

    Args:
        network: An image model, which follows FBP; a sinogram model; or None for FBP alone.
        sinograms: The `(slices, views, bins)` scan of the unperturbed object: one slice, or a slice
            between the neighbors that `network` takes. The perturbation is added to all of them.
        geometry: The scan.

    Returns:
        A function from `(1, size, size)` HU to the `(1, size, size, 1)` center slice in HU.
    """
    operators = get_cached_operator(geometry, True)
    has_neighbors = len(sinograms) > 1
    center_sinogram = sinograms[None, len(sinograms) // 2]
    fbp_slices = np.moveaxis(Projector(geometry, "keras").fbp(sinograms), 0, -1)[None]

    def simulate_scan(perturbation: Tensor) -> tuple[Tensor, Tensor]:
        """Return the perturbed center sinogram, and the perturbed FBP images as channels."""
        change = operators.project(perturbation * (MU_WATER / 1000))
        return (change + center_sinogram)[..., None], operators.fbp(change)[..., None] + fbp_slices

    if network is None:
        return lambda perturbation: to_hu(simulate_scan(perturbation)[1])
    if isinstance(network, UnrolledModel):
        sinogram_model = network.for_geometry(geometry, context=has_neighbors)

        def reconstruct(perturbation: Tensor) -> Tensor:
            sinogram, images = simulate_scan(perturbation)
            return to_hu(sinogram_model([sinogram, images] if has_neighbors else sinogram))

        return reconstruct

    def apply_network(images: Tensor) -> Tensor:
        if has_neighbors and network.volume_model:
            return network.volume_model([images, ops.zeros((1, 1, 1, 1), "float32")])
        return network(images)

    if network.card.units == "hu":
        return lambda perturbation: apply_network(to_hu(simulate_scan(perturbation)[1]))
    return lambda perturbation: to_hu(apply_network(simulate_scan(perturbation)[1]))


def _create_gradient_function(
    function: TensorFunction,
) -> Callable[[Tensor], tuple[Tensor, Tensor]]:
    """Return a compiled function that computes the scalar `function` and its gradient."""
    if keras.backend.backend() == "jax":
        import jax

        return jax.jit(jax.value_and_grad(function))
    import tensorflow as tf

    @tf.function(autograph=False)
    def compute_value_and_gradient(x: Tensor) -> tuple[Tensor, Tensor]:
        value = function(x)
        return value, tf.gradients(value, x, unconnected_gradients="zero")[0]

    return compute_value_and_gradient
