"""The ways in which a stage updates weights: gradient descent, or a rule that a model supplies."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, Protocol

import keras
import numpy as np

from wavecnn.core.errors import require
from wavecnn.models.base import Model, UpdateRuleLayer, UpdateStep, iterate_layers
from wavecnn.training.recipe import Stage
from wavecnn.training.soap import Soap


class UpdateRule(Protocol):
    """What a recipe's `optimizer` selects."""

    is_compiled: ClassVar[bool]
    """Whether the rule runs within `train_step`, as a device buffer and distribution require."""

    def create_optimizer(self, stage: Stage) -> keras.optimizers.Optimizer:
        """Return the optimizer that holds the rule's learning rate and state."""

    def train_epoch(
        self, model: keras.Model, patches: keras.utils.PyDataset, callback: keras.callbacks.Callback
    ) -> float:
        """Train on `patches` until they end or `callback` stops, and return the mean loss."""


@dataclass(frozen=True)
class GradientRule:
    """A Keras optimizer, run by `fit`. `momentum_argument` is its name for the momentum."""

    optimizer_factory: Callable[..., keras.optimizers.Optimizer]
    momentum_argument: str
    is_compiled: ClassVar[bool] = True

    def create_optimizer(self, stage: Stage) -> keras.optimizers.Optimizer:
        momentum = {} if stage.momentum is None else {self.momentum_argument: stage.momentum}
        return self.optimizer_factory(weight_decay=stage.weight_decay or None, **momentum)

    def train_epoch(
        self, model: keras.Model, patches: keras.utils.PyDataset, callback: keras.callbacks.Callback
    ) -> float:
        return model.fit(patches, shuffle=False, verbose=0, callbacks=[callback]).history["loss"][0]


@dataclass(frozen=True)
class HostRule:
    """A step function that a model supplies, which runs in NumPy."""

    apply_step: UpdateStep
    is_compiled: ClassVar[bool] = False

    def create_optimizer(self, stage: Stage) -> keras.optimizers.Optimizer:
        return keras.optimizers.SGD()

    def train_epoch(
        self, model: keras.Model, patches: keras.utils.PyDataset, callback: keras.callbacks.Callback
    ) -> float:
        callback.set_model(model)
        model.stop_training, losses = False, []
        for index in range(len(patches)):
            callback.on_train_batch_begin(index)
            learning_rate = float(model.optimizer.learning_rate.numpy())
            losses.append(self.apply_step(model, patches[index], learning_rate))
            callback.on_train_batch_end(index, {"loss": losses[-1]})
            if model.stop_training:
                break
        return float(np.mean(losses))


GRADIENT_RULES = {
    "adam": GradientRule(keras.optimizers.Adam, "beta_1"),
    "soap": GradientRule(Soap, "beta_1"),
    "sgd": GradientRule(keras.optimizers.SGD, "momentum"),
}


def select_update_rule(network: Model, name: str) -> UpdateRule:
    """Return the gradient rule, or the rule of one of `network`'s layers, with this `name`.

    Raises:
        InputError: There is no such rule.
    """
    rules: dict[str, UpdateRule] = {**GRADIENT_RULES}
    for layer in iterate_layers(network):
        if isinstance(layer, UpdateRuleLayer):
            rules |= {key: HostRule(step) for key, step in layer.get_update_rules().items()}
    require(
        name in rules,
        f"`optimizer` must be one of {', '.join(rules)} for {network.card.name}. "
        f"Received: optimizer={name!r}",
    )
    return rules[name]
