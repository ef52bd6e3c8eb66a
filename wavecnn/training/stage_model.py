"""The copy of a network that a stage trains, with its loss and its optimizer."""

from collections.abc import Callable

import keras
import numpy as np
from keras import ops

from wavecnn.core.errors import require
from wavecnn.datasets.pairs import Pairs
from wavecnn.layers import CropLike
from wavecnn.layers.base import Tensor
from wavecnn.models.base import Model, SupervisedLayer, get_sublayers
from wavecnn.models.restoration_unet import TRUNK_NAME
from wavecnn.training.recipe import Stage
from wavecnn.training.update_rules import select_update_rule


class StageModel:
    """A trainable copy of a network, so that the original keeps float32 and its best weights.

    Args:
        network: An image model.
        stage: The loss, the update rule and the layers to train.
        data_range: The width of the data's intensity range, which scales the loss constants.
        context_slices: The neighbor count on either side of an input. Unless it is 0, the volume
            model is trained.

    Attributes:
        network: The whole copy.
        patch_model: The compiled submodel from patches to the tensor that the loss compares.
        update_rule: What `stage.optimizer` selects.
    """

    def __init__(self, network: Model, stage: Stage, data_range: float, context_slices: int):
        self.network = type(network).from_config(network.get_config())
        self.network.set_weights(network.get_weights())
        self.context_slices = context_slices
        self.update_rule = select_update_rule(network, stage.optimizer)
        local_model = self.network.local or self.network
        if stage.precision == "bfloat16":
            _use_mixed_precision(local_model)
        if stage.layers:
            for layer in local_model.layers:
                layer.trainable = layer.name.startswith(stage.layers)
            require(
                local_model.trainable_weights,
                "`layers` must be the prefix of the name of a layer with weights. "
                f"Received: layers={stage.layers!r}",
            )
        if context_slices:
            local_model = self.network.volume_model
        output, self._compute_target = local_model.output, lambda truth: truth
        if stage.targets:
            candidates = {x.name: x for x in local_model.layers if isinstance(x, SupervisedLayer)}
            require(
                stage.targets in candidates,
                f"`targets` must be one of {list(candidates)} for {network.card.name}. "
                f"Received: targets={stage.targets!r}",
            )
            target_layer = candidates[stage.targets]
            output = CropLike(dtype="float32")(target_layer.output, like=local_model.inputs[0])
            self._compute_target = lambda truth: target_layer.compute_target(truth, data_range)
        self.patch_model = keras.Model(local_model.input, output)
        loss = create_loss(stage, data_range)
        self.patch_model.compile(
            self.update_rule.create_optimizer(stage),
            lambda truth, result: loss(self._compute_target(truth), result),
        )
        self.patch_model.optimizer.build(self.patch_model.trainable_variables)

    @property
    def variables(self) -> list[keras.Variable]:
        """The weights, then the optimizer's state."""
        return [*self.network.weights, *self.patch_model.optimizer.variables]

    def compute_error(self, pairs: Pairs) -> float:
        """Return the geometric mean of the images' RMSEs, which ranks models as mean PSNR does."""
        images, log_errors = pairs.images(context_slices=self.context_slices), []
        for index in range(len(images)):
            inputs, truth = images[index]
            if self.network.local:
                centers = inputs[..., self.context_slices] if self.context_slices else inputs
                inputs = [inputs, np.array([self.network.measure(image) for image in centers])]
            result = np.asarray(self.patch_model.predict_on_batch(inputs), np.float32)
            squared_errors = np.square(result - np.asarray(self._compute_target(truth)))
            log_errors.append(np.log(squared_errors.mean((1, 2, 3)) + 1e-12))
        return float(np.exp(np.concatenate(log_errors).mean() / 2))


def create_loss(stage: Stage, data_range: float) -> Callable[[Tensor, Tensor], Tensor]:
    """Return `stage.loss` as a function of `(B, H, W, C)` targets and results."""

    def compute_mse(truth: Tensor, result: Tensor) -> Tensor:
        return ops.mean(ops.square(truth - result), (1, 2, 3))

    def compute_rmse(truth: Tensor, result: Tensor) -> Tensor:
        """The root is taken per patch, so that patches with large errors do not dominate."""
        return ops.sqrt(compute_mse(truth, result) + (5e-7 * data_range) ** 2)

    def compute_log_mse(truth: Tensor, result: Tensor) -> Tensor:
        """A decibel has the same weight in every patch whose error exceeds `stage.floor`."""
        return ops.log(compute_mse(truth, result) + (stage.floor * data_range) ** 2)

    return {
        "mse": compute_mse,
        "mae": keras.losses.mean_absolute_error,
        "crossentropy": keras.losses.binary_crossentropy,
        "rmse": compute_rmse,
        "log-mse": compute_log_mse,
    }[stage.loss]


def _use_mixed_precision(layer: keras.layers.Layer) -> None:
    """Switch trunks and layers with weights to bfloat16. Transforms and residuals keep float32."""
    if not isinstance(layer, keras.Model):
        layer.dtype_policy = "mixed_bfloat16"
    for sublayer in get_sublayers(layer):
        if sublayer.weights or layer.name == TRUNK_NAME:
            _use_mixed_precision(sublayer)
