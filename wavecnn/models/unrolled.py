"""Restoration U-Nets alternating with data consistency, from sinogram to image."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from wavecnn.core.card import NEIGHBOR_RADIUS, Card
from wavecnn.core.errors import InputError
from wavecnn.layers.base import Tensor
from wavecnn.layers.keras_config import use_default_keras_config
from wavecnn.models.base import Model, build_image_model
from wavecnn.models.flagships import BlindNoiseLevel, SplitSlices
from wavecnn.models.keras_predictor import KerasPredictor
from wavecnn.models.restoration_unet import RestorationUNet
from wavecnn.recon.consistency import DataConsistency
from wavecnn.recon.geometry import Geometry
from wavecnn.recon.layers import FBP
from wavecnn.recon.reconstructor import Solver
from wavecnn.runtime.tiling import predict_windows

STAGE = RestorationUNet((48, 64, 96, 96), (2, 2, 2, 2))
CHANGE_GAIN = 4.0
"""Brings the change that data consistency makes to the scale of a stage's other inputs."""
NEIGHBOR_COUNT = 2 * NEIGHBOR_RADIUS


@keras.saving.register_keras_serializable("wavecnn")
class UnrolledModel(keras.Model):
    """Image networks whose weights know no geometry. `for_geometry` gives the model to call.

    Args:
        stages: The first corrects FBP, and each later one its predecessor's image after data
            consistency. A stage's channels are that image, the differences between the neighboring
            slices' FBP and this slice's, the change that data consistency made, and FBP less the
            image.
        steps: The number of conjugate-gradient steps between two stages.
        card: The model's description.
    """

    def __init__(self, stages: list[Model], steps: int, card: Card) -> None:
        super().__init__(name="wavecnn")
        self.stages, self.steps, self.card = list(stages), steps, card
        self.built = True

    @property
    def supports_context(self) -> bool:
        """Whether the stages have input channels for the neighboring slices."""
        return self.stages[0].input_shape[-1] > NEIGHBOR_COUNT

    @use_default_keras_config()
    def for_geometry(
        self, geometry: Geometry, jit: bool = True, truncated: bool = False, context: bool = False
    ) -> Model:
        """Bind the weights to one scan geometry.

        Args:
            geometry: The scan and the image grid.
            jit: Compile the projector with XLA, as for `wavecnn.recon.FBP`.
            truncated: Extend each view before FBP, as for `wavecnn.recon.FBP`.
            context: Take `[sinogram, fbp_slices]`, where `fbp_slices` is the `(B, size, size, 5)`
                FBP of a slice and its neighbors. For a card whose `context_slices` is not 0.

        Returns:
            A model from `(B, views, bins, 1)` line integrals to `(B, size, size, 1)` attenuation,
            which shares these weights and this card.
        """
        sinogram = keras.Input((*geometry.sinogram_shape, 1), dtype="float32", name="sinogram")
        if context:
            shape = (geometry.size, geometry.size, NEIGHBOR_COUNT + 1)
            inputs = [sinogram, keras.Input(shape, dtype="float32", name="fbp_slices")]
            fbp, differences = SplitSlices(dtype="float32")(inputs[1])
        else:
            inputs, differences = sinogram, None
            fbp = FBP(geometry, jit=jit, truncated=truncated)(sinogram)
        consistency = DataConsistency(geometry, self.steps, jit=jit)
        image = self._apply_stages(
            sinogram, fbp, differences, consistency, lambda stage, x: stage(x)
        )
        return Model(inputs, image, self.card)

    def create_solver(
        self, geometry: Geometry, truncated: bool = False, until: int | None = None
    ) -> Solver:
        """Return `for_geometry` as a function of arrays, which runs the stages in tiles.

        Args:
            geometry: The scan and the image grid.
            truncated: As for `for_geometry`.
            until: Return the input of the stage with this index, in place of the result.

        Returns:
            A function of `(B, views, bins, 1)` sinograms and, for slices of a volume,
            `(B, size, size, 5)` FBP images of each slice and its neighbors.
        """
        apply_fbp = FBP(geometry, truncated=truncated)
        consistency = DataConsistency(geometry, self.steps)

        def apply_stage(stage: Model, x: Tensor) -> Tensor:
            return ops.convert_to_tensor(
                predict_windows(KerasPredictor(stage), np.asarray(x))[..., None]
            )

        def solve(sinograms: np.ndarray, fbp_slices: np.ndarray | None = None) -> np.ndarray:
            if fbp_slices is None:
                fbp, differences = apply_fbp(sinograms), None
            else:
                fbp = fbp_slices[..., NEIGHBOR_RADIUS, None]
                differences = np.delete(fbp_slices, NEIGHBOR_RADIUS, -1) - fbp
            return np.asarray(
                self._apply_stages(sinograms, fbp, differences, consistency, apply_stage, until)
            )

        return solve

    def _apply_stages(
        self,
        sinogram: Tensor,
        fbp: Tensor,
        differences: Tensor | None,
        consistency: DataConsistency,
        apply_stage: Callable[[Model, Tensor], Tensor],
        until: int | None = None,
    ) -> Tensor:
        image, change = fbp, None
        for index, stage in enumerate(self.stages):
            if index:
                change = consistency([image, sinogram])
                image = ops.add(image, change)
            stage_input = self._create_stage_input(image, change, fbp, differences)
            if index == until:
                return stage_input
            image = apply_stage(stage, stage_input)
        return image

    def _create_stage_input(
        self, image: Tensor, change: Tensor | None, fbp: Tensor, differences: Tensor | None
    ) -> Tensor:
        zeros = ops.zeros_like(image)
        neighbors = [zeros] * NEIGHBOR_COUNT if differences is None else [differences]
        scaled_change = zeros if change is None else CHANGE_GAIN * change
        return ops.concatenate([image, *neighbors, scaled_change, ops.subtract(fbp, image)], -1)

    def call(self, inputs: Tensor) -> Tensor:
        raise InputError("this model needs a geometry: call model.for_geometry(geometry)")

    def get_config(self) -> dict[str, Any]:
        stages = [stage.get_config() for stage in self.stages]
        return {"stages": stages, "steps": self.steps, "card": self.card.to_dict()}

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> UnrolledModel:
        stages = [Model.from_config(stage, custom_objects) for stage in config["stages"]]
        return cls(stages, config["steps"], Card.from_dict(config["card"]))


def sparse_view_dc(
    stages: int = 4,
    steps: int = 3,
    widths: Sequence[int] | None = None,
    depths: Sequence[int] | None = None,
) -> UnrolledModel:
    """Build an untrained model from sinograms to attenuation at any scale.

    Args:
        stages: The number of U-Nets after FBP.
        steps: The number of conjugate-gradient steps between two U-Nets.
        widths: The number of feature maps at each level. By default `(48, 64, 96, 96)`.
        depths: The number of residual blocks at each level. By default 2 each.

    Returns:
        A model for any geometry. Call its `for_geometry` to get one that takes sinograms.

    Raises:
        InputError: `widths` and `depths` differ in length, or hold a value under 1.
    """
    network = STAGE.resize(widths, depths)

    def correct_image(x: Tensor) -> Tensor:
        image = x[..., :1]
        return image + network(image, x[..., 1:], BlindNoiseLevel(dtype="float32")(x))

    def build_stage(name: str) -> Model:
        card = Card(name=name, units="any", divisor=network.divisor, radius=network.radius)
        return build_image_model(correct_image, card, NEIGHBOR_COUNT + 3, name)

    card = Card(
        name="sparse-view-dc",
        description="Wavelet U-Nets alternating with data consistency, from the sinogram",
        task="sparse-view",
        takes="sinogram",
        units="attenuation",
    )
    return UnrolledModel([build_stage(f"stage_{index}") for index in range(stages)], steps, card)
