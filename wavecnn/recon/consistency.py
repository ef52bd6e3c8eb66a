"""The data-consistency step of unrolled models, as a Keras layer."""

from typing import Any

import keras

from wavecnn.layers.base import Shape, Tensor
from wavecnn.recon.geometry import Geometry
from wavecnn.recon.layers import GeometryLayer
from wavecnn.recon.solvers import compute_consistency_update


@keras.saving.register_keras_serializable("wavecnn")
class DataConsistency(GeometryLayer):
    """Maps `[images, sinograms]` to the image update that reduces the ramp-weighted residual.

    Scaling both inputs scales the result.

    Args:
        geometry: The scan, or its `to_dict()`.
        steps: The number of conjugate-gradient steps.
        jit: As for `GeometryLayer`.
        **kwargs: The arguments of `keras.layers.Layer`, such as `name`.
    """

    def __init__(
        self, geometry: Geometry | dict[str, Any], steps: int = 4, jit: bool = True, **kwargs: Any
    ):
        super().__init__(geometry, jit, **kwargs)
        self.steps = steps

    def call(self, inputs: list[Tensor]) -> Tensor:
        images = self._remove_channel_axis(inputs[0], self.geometry.image_shape)
        sinograms = self._remove_channel_axis(inputs[1], self.geometry.sinogram_shape)
        update = compute_consistency_update(
            self.operator, images, sinograms, self.steps, self.operator.precondition
        )
        return update[..., None]

    def compute_output_shape(self, input_shape: Any) -> Shape:
        return input_shape[0]

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "steps": self.steps}
