"""The filter of "A study on the Fuzzy Recurrent Neural Networks for the image noise elimination
filter", its minimum-norm learning rule, and its baseline with sigmoid activations.
"""

from typing import Any

import keras
import numpy as np
from keras import layers, ops
from numpy.lib.stride_tricks import sliding_window_view

from wavecnn.core.card import Card
from wavecnn.core.errors import require
from wavecnn.layers import Margin
from wavecnn.layers.base import Shape, Tensor
from wavecnn.models.base import Model, UpdateRuleLayer, UpdateStep
from wavecnn.models.normalization import build_normalized_model
from wavecnn.models.row_rnn import AlongRows

MAX_FEEDBACK_GAIN = 0.8
"""The bound on the sum of a unit's absolute feedback weights, which makes its state decay."""
RADIUS_PER_DELAY = 64
"""The distance in pixels, per delay, over which a state decays by a factor of a million."""
MIN_ERROR = 1e-3
"""The minimum-norm rule ignores errors below this."""


@keras.saving.register_keras_serializable("wavecnn")
def trapezoid(x: Tensor) -> Tensor:
    """The hybrid membership function: it rises from 0 to 1, stays until 2, and is 0 again at 3."""
    return ops.clip(ops.minimum(x, 3 - x), 0, 1)


@keras.saving.register_keras_serializable("wavecnn")
class FeedbackCell(UpdateRuleLayer):
    """The recurrence `X(k) = v(S(k) + sum of W_p X(k - p))`, with diagonal feedback weights."""

    def __init__(self, units: int, delays: int, activation: Any, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.activation, self.bound = keras.activations.get(activation), MAX_FEEDBACK_GAIN / delays
        self.state_size, self.output_size = [units] * delays, units

    def build(self, shape: Shape) -> None:
        self.feedback = self.add_weight((len(self.state_size), self.output_size), "zeros")

    def call(self, sums: Tensor, states: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        weights = ops.clip(self.feedback, -self.bound, self.bound)
        for delay, state in enumerate(states):
            sums += weights[delay] * state
        result = self.activation(sums)
        return result, [result, *states[:-1]]

    def get_update_rules(self) -> dict[str, UpdateStep]:
        return {"minimum-norm": apply_minimum_norm_step} if self.activation is trapezoid else {}

    def get_config(self) -> dict[str, Any]:
        sizes = {"units": self.output_size, "delays": len(self.state_size)}
        activation = keras.activations.serialize(self.activation)
        return {**super().get_config(), **sizes, "activation": activation}


def _build_filter(card: Card, activation: Any, units: int, window: int, delays: int) -> Model:
    require(window % 2 and window >= 3, f"`window` must be odd and at least 3. Received: {window=}")
    require(
        units >= 1 and delays >= 1,
        f"`units` and `delays` must be at least 1. Received: {units=}, {delays=}",
    )
    card.radius = window // 2 + RADIUS_PER_DELAY * delays
    initializers = {
        "bias_initializer": keras.initializers.Constant(0.3 * (activation is trapezoid))
    }

    def restore_image(x: Tensor, _: Tensor) -> Tensor:
        sums = layers.Conv2D(units, window, name="input", **initializers)(Margin(window // 2)(x))
        recurrent_layer = layers.RNN(FeedbackCell(units, delays, activation), return_sequences=True)
        states = AlongRows(recurrent_layer, name="feedback")(sums)
        kernel_initializer = keras.initializers.RandomNormal(0, 0.02)
        return layers.Dense(
            1, activation, kernel_initializer=kernel_initializer, name="output", **initializers
        )(states)

    return build_normalized_model(restore_image, card, pool=1)


def fuzzy_rnn(units: int = 32, window: int = 5, delays: int = 2) -> Model:
    """Build the untrained recurrent filter with trapezoid activations.

    A recipe can train it with `optimizer = "minimum-norm"`, the paper's own rule.

    Args:
        units: The number of hidden units.
        window: The side of the input window around a pixel.
        delays: The number of its previous outputs that are fed back to a unit.

    Returns:
        A model from `(B, H, W, 1)` images in any units to the same shape and units.

    Raises:
        InputError: `window` is even or under 3, or `units` or `delays` is under 1.
    """
    description = "The published fuzzy recurrent filter, for impulses; `denoise` does far better"
    card = Card(name="fuzzy-rnn", description=description, task="denoise", units="any")
    return _build_filter(card, trapezoid, units, window, delays)


def sigmoid_rnn(units: int = 32, window: int = 5, delays: int = 2) -> Model:
    """Build the untrained filter of `fuzzy_rnn` with sigmoid activations.

    Args:
        units: The number of hidden units.
        window: The side of the input window around a pixel.
        delays: The number of its previous outputs that are fed back to a unit.

    Returns:
        A model from `(B, H, W, 1)` images in any units to the same shape and units.

    Raises:
        InputError: `window` is even or under 3, or `units` or `delays` is under 1.
    """
    card = Card(name="sigmoid-rnn", description="A recurrent filter", task="denoise", units="any")
    return _build_filter(card, "sigmoid", units, window, delays)


def apply_minimum_norm_step(model: keras.Model, batch: Any, learning_rate: float) -> float:
    """Scan one batch from left to right, applying the smallest update that meets every target.

    The trapezoid is inverted on its rising flank, where it is the identity. All rows of the batch
    are updated together at every column, and their updates are averaged.

    Args:
        model: The `local` submodel of a `fuzzy_rnn`. Its weights are updated in place.
        batch: `((images, statistics), truth)`, as `Pairs.patches` returns with `measure`.
        learning_rate: The fraction of every update to apply. The paper uses 1.

    Returns:
        The mean squared error of the batch, on the scale 0 to 1.
    """
    (images, statistics), truth = batch
    low, span = statistics[..., :1], statistics[..., 1:2]
    kernel, bias, feedback, output_kernel, output_bias = model.get_weights()
    size, bound = len(kernel), MAX_FEEDBACK_GAIN / len(feedback)
    padded = np.pad(((images - low) / span)[..., 0], [(0, 0), *[(size // 2,) * 2] * 2], "symmetric")
    windows = sliding_window_view(padded, (size, size), (1, 2)).reshape(-1, truth.shape[2], size**2)
    targets = ((truth - low) / span).reshape(len(windows), -1).clip(0, 1)

    # The biases are the weights of a constant input.
    input_weights = np.vstack([kernel.reshape(size**2, -1), bias])
    # Activations are nonnegative, so a unit's contribution to a target must be too.
    output_weights = np.abs(output_kernel[:, 0])
    row_count, (delay_count, unit_count) = len(windows), feedback.shape
    state_history = np.zeros((delay_count, row_count, unit_count), np.float32)
    # The derivatives of the delayed states by the input weights (q) and the feedback weights (p).
    q_history = np.zeros((delay_count, row_count, *input_weights.shape), np.float32)
    p_history = np.zeros((delay_count, row_count, *feedback.shape), np.float32)
    errors = []
    for window, target in zip(windows.swapaxes(0, 1), targets.T, strict=True):
        inputs = np.pad(window, [(0, 0), (0, 1)], constant_values=1)[..., None]
        delayed_states = state_history.swapaxes(0, 1)
        sums = inputs[..., 0] @ input_weights + (feedback * delayed_states).sum(1)
        states = np.clip(np.minimum(sums, 3 - sums), 0, 1)
        errors.append(target - states @ output_weights)
        output_update = _compute_update(errors[-1][:, None], states[..., None], states[..., None])
        output_weights += learning_rate * output_update[:, 0]

        # The pseudo-inverse of the output weights gives every hidden unit a target.
        pseudo_inverse = output_weights / (output_weights @ output_weights)
        unit_errors = np.outer(target, pseudo_inverse).clip(0, 1) - sums
        # The derivative is taken as 1 everywhere, or a saturated unit would never recover.
        q = inputs + np.einsum("du,drnu->rnu", feedback, q_history)
        p = delayed_states + np.einsum("du,drnu->rnu", feedback, p_history)
        input_weights += learning_rate * _compute_update(unit_errors, q, inputs)
        feedback_update = _compute_update(unit_errors, p, delayed_states)
        feedback = (feedback + learning_rate * feedback_update).clip(-bound, bound)
        state_history, q_history, p_history = (
            np.concatenate([[value], history[:-1]])
            for value, history in ((states, state_history), (q, q_history), (p, p_history))
        )
    kernel, bias = input_weights[:-1].reshape(kernel.shape), input_weights[-1]
    model.set_weights([kernel, bias, feedback, output_weights[:, None], 0 * output_bias])
    return float(np.mean(np.square(errors)))


def _compute_update(error: np.ndarray, direction: np.ndarray, signal: np.ndarray) -> np.ndarray:
    """Return the mean over rows of `error * direction / (direction . signal)`, per unit."""
    error = np.where(np.abs(error) < MIN_ERROR, 0, error)
    gain = np.maximum((direction * signal).sum(1), 1)  # bounds the step for a weak signal
    return ((error / gain)[:, None] * direction).mean(0)
