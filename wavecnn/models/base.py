"""The Keras model that carries a card, and the interfaces between its layers and the trainer."""

from __future__ import annotations

import functools
import logging
from collections.abc import Callable, Iterator
from typing import Any, Protocol, runtime_checkable

import keras
import numpy as np

from wavecnn.core.card import Card
from wavecnn.core.errors import require
from wavecnn.layers import CropLike, PadToMultiple
from wavecnn.layers.base import Tensor
from wavecnn.layers.keras_config import use_default_keras_config

logger = logging.getLogger(__name__)

LOCAL_MODEL_NAME = "local"
STATISTICS_LAYER_NAME = "statistics"
VOLUME_MODEL_NAME = "volume"

UpdateStep = Callable[[keras.Model, Any, float], float]
"""Updates a model's weights in NumPy from a batch and a learning rate, and returns the loss."""


class SupervisedLayer(keras.layers.Layer):
    """A layer on whose output a loss can be computed. A recipe's `targets` selects it by name."""

    def compute_target(self, truth: Tensor, data_range: float) -> Tensor:
        """Return the expected output for `(B, H, W, 1)` clean images that span `data_range`."""
        raise NotImplementedError


class UpdateRuleLayer(keras.layers.Layer):
    """A layer that supplies update rules for the model that contains it."""

    def get_update_rules(self) -> dict[str, UpdateStep]:
        """Return the rules by the name with which a recipe's `optimizer` selects them."""
        raise NotImplementedError


@runtime_checkable
class _PairDataset(Protocol):
    """A dataset from `Pairs.patches`, `Pairs.images` or `Pairs.sinograms`."""

    pairs: Any


@keras.saving.register_keras_serializable("wavecnn")
class Model(keras.Model):
    """A functional model with a `card`, which `fit` keeps up to date.

    Args:
        inputs: The symbolic inputs.
        outputs: The symbolic output.
        card: The model's description.
        name: The Keras name.
    """

    def __init__(self, inputs: Tensor, outputs: Tensor, card: Card, name: str = "wavecnn") -> None:
        super().__init__(inputs=inputs, outputs=outputs, name=name)
        self.card = card
        if self.local is not None:
            # The submodel's class is part of the file format, so it cannot be a subclass.
            self.local.fit = functools.partial(self._fit_network, self.local)

    # Keras creates losses and metrics in `floatx`, and squared errors in HU overflow float16.
    compile = use_default_keras_config()(keras.Model.compile)
    evaluate = use_default_keras_config()(keras.Model.evaluate)

    def fit(self, x: Any = None, *args: Any, **kwargs: Any) -> keras.callbacks.History:
        """Run `keras.Model.fit`, with the same arguments, and update the card.

        The card records the patients and settings of datasets that come from `Pairs`. Training on
        single slices sets `card.context_slices` to 0.

        Returns:
            The Keras training history.
        """
        return self._fit_network(self, x, *args, **kwargs)

    @use_default_keras_config()
    def _fit_network(
        self, network: keras.Model, x: Any = None, *args: Any, **kwargs: Any
    ) -> keras.callbacks.History:
        if isinstance(x, _PairDataset):
            validation = kwargs.get("validation_data")
            self.card.record_training_data(
                x.pairs, validation.pairs if isinstance(validation, _PairDataset) else None
            )
        if len(self.inputs) == 1:  # a second input holds the neighboring slices
            disable_context(self.card)
        return keras.Model.fit(network, x, *args, **kwargs)

    @property
    def local(self) -> keras.Model | None:
        """The submodel that maps `[image, statistics]` to the output, or None if there is none."""
        return next((layer for layer in self.layers if layer.name == LOCAL_MODEL_NAME), None)

    @property
    def volume_model(self) -> keras.Model | None:
        """The submodel that restores a slice from its neighbors, or None if there is none.

        It maps `[slices, noise_level]`, of shapes `(B, H, W, 5)` and `(B, 1, 1, 1)`, to the
        `(B, H, W, 1)` center slice, and shares this model's weights. A level of 0 means unknown.
        """
        layers = self.local.layers if self.local else []
        return next((layer for layer in layers if layer.name == VOLUME_MODEL_NAME), None)

    @property
    def supports_context(self) -> bool:
        """Whether the architecture can take neighboring slices, whatever it was trained on."""
        return self.volume_model is not None

    def measure(self, image: np.ndarray) -> np.ndarray:
        """Compute the whole-image statistics that `local` takes.

        Args:
            image: `(H, W)` or `(H, W, C)`, in the model's units.

        Returns:
            `(1, 1, K)` statistics.

        Raises:
            ValueError: The model has no `local` submodel.
        """
        return self._compute_statistics(np.atleast_3d(np.asarray(image, np.float32))[None])[0]

    @functools.cached_property
    def _compute_statistics(self) -> Callable[[np.ndarray], np.ndarray]:
        statistics = self.get_layer(STATISTICS_LAYER_NAME).output
        return _create_predict_function(keras.Model(self.input, statistics))

    @functools.cached_property
    def infer(self) -> Callable[[np.ndarray], np.ndarray]:
        """An equivalent of `predict_on_batch` that TensorFlow traces once for all shapes."""
        return _create_predict_function(self)

    @functools.cached_property
    def infer_volume(self) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
        """The equivalent of `infer` for `volume_model`, which takes `slices, noise_level`."""
        return _create_predict_function(self.volume_model)

    def get_config(self) -> dict[str, Any]:
        graph = keras.Model(self.input, self.output, name=self.name, trainable=self.trainable)
        return {**graph.get_config(), "card": self.card.to_dict()}

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Model:
        config = dict(config)
        card = Card.from_dict(config.pop("card"))
        graph = keras.Model.from_config(config, custom_objects)
        if card.name == "swt-cnn":
            _expand_channel_scales(graph)
        return cls(graph.input, graph.output, card, name=graph.name)


def disable_context(card: Card) -> None:
    """Mark weights that were trained on single slices as unfit for neighbors, and log that."""
    if card.context_slices:
        card.context_slices = 0
        logger.warning(
            "training on single slices: %s will no longer use neighboring slices", card.name
        )


def get_sublayers(layer: keras.layers.Layer) -> list[keras.layers.Layer]:
    """Return the layers that `layer` directly contains."""
    if isinstance(layer, keras.Model):
        return layer.layers
    return [value for value in vars(layer).values() if isinstance(value, keras.layers.Layer)]


def iterate_layers(layer: keras.layers.Layer) -> Iterator[keras.layers.Layer]:
    """Yield `layer` and all layers nested in it."""
    yield layer
    for sublayer in get_sublayers(layer):
        yield from iterate_layers(sublayer)


def _expand_channel_scales(graph: keras.Model) -> None:
    """Give stored per-channel scales rank 3, which Keras keeps as is under `channels_first`."""
    for layer in graph.layers:
        if isinstance(layer, keras.layers.Rescaling) and np.ndim(layer.scale) == 1:
            layer.scale = [[list(layer.scale)]]


def _create_predict_function(model: keras.Model) -> Callable[..., np.ndarray]:
    """Return a function of one NumPy array per input of `model`."""
    pack_inputs = functools.partial(keras.tree.pack_sequence_as, model.input)
    if keras.backend.backend() != "tensorflow":
        return lambda *arrays: model.predict_on_batch(pack_inputs(arrays))
    import tensorflow as tf

    graph = tf.function(
        lambda *tensors: model(pack_inputs(tensors), training=False),
        input_signature=[tf.TensorSpec(tensor.shape) for tensor in model.inputs],
        autograph=False,
    )
    return lambda *arrays: graph(*(np.asarray(array, np.float32) for array in arrays)).numpy()


@use_default_keras_config()
def build_image_model(
    core: Callable[..., Tensor],
    card: Card,
    channels: int = 1,
    name: str = "wavecnn",
    statistics: Callable[..., keras.layers.Layer] | None = None,
) -> Model:
    """Build a model for any height and width by padding the input of `core` and cropping.

    Args:
        core: Maps an image whose sides are multiples of `card.divisor`, and its statistics if
            there are any, to the result.
        card: The model's description.
        channels: The input's channel count.
        name: The Keras name.
        statistics: Creates a weight-free layer that computes whole-image statistics for `core`.

    Returns:
        A model from `(B, H, W, channels)` to `(B, H, W, 1)`.
    """

    def apply_core(image: Tensor, *image_statistics: Tensor) -> Tensor:
        padded = PadToMultiple(card.divisor, dtype="float32")(image)
        restored = core(padded, *image_statistics)
        return CropLike(dtype="float32", name="restored")(restored, like=image)

    image = keras.Input((None, None, channels), dtype="float32", name="image")
    if statistics is None:
        return Model(image, apply_core(image), card, name=name)
    arguments = [image, statistics(dtype="float32", name=STATISTICS_LAYER_NAME)(image)]
    local_inputs = [keras.Input(tensor.shape[1:], dtype="float32") for tensor in arguments]
    local_model = keras.Model(local_inputs, apply_core(*local_inputs), name=LOCAL_MODEL_NAME)
    return Model(image, local_model(arguments), card, name=name)


def wrap(
    network: keras.Model,
    units: str,
    name: str | None = None,
    divisor: int = 1,
    radius: int | None = None,
) -> Model:
    """Attach a card to your own image network, so that every command accepts it.

    Examples:
        >>> network = keras.Sequential([keras.layers.Conv2D(1, 3, padding="same")])
        >>> wrap(network, units="hu", name="smoother", radius=1).card.name
        'smoother'

    Args:
        network: Maps `(B, H, W, 1)` to the same shape, for any H and W.
        units: `"hu"`, or `"any"` for a network that works on any intensity scale.
        name: The card's name. By default the network's.
        divisor: Images are mirror-padded to multiples of this.
        radius: The receptive radius in pixels. Without it, images are never tiled.

    Returns:
        A model that shares the weights of `network`.

    Raises:
        InputError: `units` is neither `"hu"` nor `"any"`.
    """
    require(units in ("hu", "any"), f"`units` must be 'hu' or 'any'. Received: {units=}")
    card = Card(name=name or network.name, units=units, divisor=divisor, radius=radius)
    return build_image_model(network, card)
