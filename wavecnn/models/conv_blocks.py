"""The 3 x 3 convolution blocks of the papers' deep networks."""

import keras
import numpy as np
from keras import layers

from wavecnn.layers.base import Tensor
from wavecnn.layers.keras_config import DATA_FORMAT
from wavecnn.models.base import Model


def apply_conv_block(x: Tensor, width: int, index: int, use_batch_norm: bool = False) -> Tensor:
    """Apply the convolution `conv_{index}`, optional batch normalization, and a ReLU."""
    x = layers.Conv2D(
        width,
        3,
        padding="same",
        activation=None if use_batch_norm else "relu",
        use_bias=not use_batch_norm,
        kernel_initializer="he_normal",
        name=f"conv_{index}",
    )(x)
    if use_batch_norm:
        x = layers.ReLU()(layers.BatchNormalization(momentum=0.95, name=f"norm_{index}")(x))
    return x


def apply_output_conv(x: Tensor, width: int) -> Tensor:
    """Apply the linear output convolution, whose kernel is initialized to zero."""
    return layers.Conv2D(width, 3, padding="same", kernel_initializer="zeros", name="conv_out")(x)


def convert_bias_to_batch_norm(target: Model, source: Model, sample: np.ndarray) -> None:
    """Set the weights of a model with batch normalization from the same model with biases.

    Every normalization layer gets the statistics of `sample`, and a scale and offset that cancel
    them. So `target` computes the same function as `source`, and can be trained further.

    Args:
        target: Built with `use_batch_norm=True`. It also receives the training history.
        source: Built with `use_batch_norm=False`.
        sample: A `(B, H, W, 1)` batch of typical inputs.
    """
    target_network, source_network = target.local or target, source.local or source
    for layer in source_network.layers:
        if isinstance(layer, layers.Conv2D):
            target_layer = target_network.get_layer(layer.name)
            target_layer.set_weights(layer.get_weights()[: len(target_layer.weights)])
    inputs = [sample, np.array([source.measure(x) for x in sample])] if source.local else sample
    norms = [x for x in target_network.layers if isinstance(x, layers.BatchNormalization)]
    convolutions = [source_network.get_layer(norm.name.replace("norm", "conv")) for norm in norms]
    extractor = keras.Model(source_network.input, [layer.input for layer in convolutions])
    for norm, layer, x in zip(norms, convolutions, extractor.predict_on_batch(inputs), strict=True):
        kernel, bias = layer.get_weights()
        outputs = np.asarray(keras.ops.conv(x, kernel, padding="same", data_format=DATA_FORMAT))
        mean, variance = outputs.mean((0, 1, 2)), outputs.var((0, 1, 2))
        norm.set_weights([np.sqrt(variance + norm.epsilon), mean + bias, mean, variance])
    target.card.trained_on = source.card.trained_on
    target.card.training_patients = source.card.training_patients
    target.card.validation_patients = source.card.validation_patients
