"""The functions that an export serves, with sample inputs, in any file format."""

from collections.abc import Callable
from typing import NamedTuple

import keras
import numpy as np
from keras import ops

from wavecnn.layers.base import Tensor
from wavecnn.models import Model
from wavecnn.recon.geometry import Geometry
from wavecnn.recon.phantoms import Ellipse, project_ellipses
from wavecnn.recon.reconstructor import Reconstructor

DEFAULT_SIGNATURE = "serving_default"
VOLUME_SIGNATURE = "volume"
OUTPUT_NAME = "restored"
WARMUP_SHAPE = (1, 512, 512)
TEST_SHAPE = (2, 37, 50)
"""A batch whose sides are multiples of no model's divisor."""


class Signature(NamedTuple):
    """One served function of float32 tensors."""

    function: Callable[..., Tensor]
    input_shapes: dict[str, tuple[int | None, ...]]
    """By input name, in the order of the arguments of `function`. None is any size."""
    test_inputs: list[np.ndarray]
    reference: Callable[..., Tensor]
    """What `function` must equal on `test_inputs`."""


class ServedModel(NamedTuple):
    """Everything that a file format needs to write one model."""

    network: keras.Model
    """Owns the variables of all signatures."""
    signatures: dict[str, Signature]
    warmup_input: np.ndarray
    """A realistic input of the default signature."""


def describe_image_model(model: Model) -> ServedModel:
    """Return the default signature of `model`, and the volume signature if it has a submodel."""

    def restore_image(image: Tensor) -> Tensor:
        return model(image, training=False)

    test_inputs = [_generate_noise(*TEST_SHAPE, 1)]
    signatures = {
        DEFAULT_SIGNATURE: Signature(
            restore_image, {"image": model.input_shape}, test_inputs, model
        )
    }
    if model.volume_model is not None:
        signatures[VOLUME_SIGNATURE] = _create_volume_signature(model, model.volume_model)
    return ServedModel(model, signatures, _generate_noise(*WARMUP_SHAPE, 1))


def describe_reconstructor(reconstructor: Reconstructor, geometry: Geometry) -> ServedModel:
    """Return the default signature of `reconstructor` for `geometry`, built without XLA."""
    network = reconstructor.for_geometry(geometry, jit=False)
    radius = geometry.size * geometry.pixel_size / 4
    sinogram = project_ellipses([Ellipse(0.02, radius, radius / 2)], geometry)[None, ..., None]
    signature = Signature(
        lambda sinograms: network(sinograms, training=False),
        {"sinogram": network.input_shape},
        [sinogram],
        reconstructor.for_geometry(geometry),
    )
    return ServedModel(network, {DEFAULT_SIGNATURE: signature}, sinogram)


def _create_volume_signature(model: Model, volume_model: keras.Model) -> Signature:
    """Serve `volume_model`, ignoring any input that the weights were not trained to use."""
    card, slices_shape = model.card, volume_model.input_shape[0]
    slice_count = slices_shape[-1]

    def restore_slices(slices: Tensor, noise_level: Tensor) -> Tensor:
        if not card.context_slices:
            slices = ops.stack([slices[..., slice_count // 2]] * slice_count, -1)
        if not card.accepts_noise_level:
            noise_level = ops.zeros_like(noise_level)
        return volume_model([slices, ops.reshape(noise_level, (-1, 1, 1, 1))], training=False)

    test_inputs = [_generate_noise(*TEST_SHAPE, slice_count), np.array([0, 150], np.float32)]
    input_shapes = {"slices": slices_shape, "noise_level": (None,)}
    return Signature(restore_slices, input_shapes, test_inputs, restore_slices)


def _generate_noise(*shape: int) -> np.ndarray:
    return np.random.default_rng(0).normal(0, 200, shape).astype(np.float32)
