"""From a name, a file or a model to its card, its digest, its method or its Keras model.

Keras is imported only when a network is loaded.
"""

from __future__ import annotations

import functools
import hashlib
import json
import os
import threading
import zipfile
from pathlib import Path
from typing import TYPE_CHECKING, Protocol, TypeAlias, Union, runtime_checkable

from wavecnn.baselines import BASELINES, Baseline, Denoiser
from wavecnn.core.card import Card
from wavecnn.core.errors import InputError, require
from wavecnn.io.read_errors import translate_read_errors
from wavecnn.presets.registry import list_trained_presets, resolve_model_path
from wavecnn.recon.reconstructor import Reconstructor
from wavecnn.runtime.predictor import Predictor

if TYPE_CHECKING:
    from wavecnn.models import Model, UnrolledModel

Method: TypeAlias = Predictor | Reconstructor
"""Anything that produces images: from images, or from sinograms."""
ModelLike: TypeAlias = Union[str, os.PathLike[str], "Model", Method]
"""A preset's or baseline's name, the path of a `.keras` file, a model, or a method."""

LOAD_LOCK = threading.Lock()
"""Held while a shared model is deserialized, so that concurrent threads load it once."""


@runtime_checkable
class _HasCard(Protocol):
    @property
    def card(self) -> Card: ...


def is_baseline(model: ModelLike) -> bool:
    """Return whether `model` is a classical baseline or the name of one, without loading it."""
    return model in BASELINES if isinstance(model, str) else isinstance(model, Baseline | Denoiser)


def find_model_file(model: ModelLike) -> Path | None:
    """Return the `.keras` file that `model` refers to, or None for a baseline or an object."""
    if isinstance(model, str | os.PathLike) and not is_baseline(model):
        return resolve_model_path(model)
    return None


def read_model_card(model: ModelLike) -> Card:
    """Read a model's card without loading the model.

    Args:
        model: A preset's or baseline's name, a `.keras` file, a model, or a method.

    Returns:
        The card. That of a model in memory is not copied.

    Raises:
        InputError: The name is unknown, the file is unreadable, or the model has no card.

    Examples:
        >>> read_model_card("fbp").takes
        'sinogram'
    """
    path = find_model_file(model)
    if path is None:
        return load_model(model).card
    with translate_read_errors(path, "a Keras model"), zipfile.ZipFile(path) as archive:
        config = json.loads(archive.read("config.json"))["config"]
        require("card" in config, f"{path} has no card: save it from wavecnn.models.wrap(network)")
        card = Card.from_dict(config["card"])
    require(
        card.takes == "image" or "stages" in config,
        f"{path} is fixed to one geometry: save the model on which for_geometry was called",
    )
    if model in list_trained_presets():
        card.mark_patients_public()
    return card


def compute_model_digest(model: ModelLike) -> str:
    """Compute a digest that identifies a model, without loading it.

    Args:
        model: As for `read_model_card`.

    Returns:
        A SHA-256 in hexadecimal: of the bytes of a file or preset, of the weights of a model in
        memory, or of a baseline's settings. A file and its loaded model therefore differ.

    Raises:
        InputError: The name is unknown, or the file is unreadable.
    """
    if path := find_model_file(model):
        with translate_read_errors(path, "a Keras model"):
            return hashlib.sha256(path.read_bytes()).hexdigest()
    weights_digest = None
    if isinstance(model, Predictor):
        weights_digest = model.weights_digest
    elif not is_baseline(model):
        from wavecnn.models.keras_predictor import compute_weights_digest

        weights_digest = compute_weights_digest(model)
    return weights_digest or hashlib.sha256(repr(model).encode()).hexdigest()


def load_model(model: ModelLike) -> Model | UnrolledModel | Method:
    """Load a preset, a baseline or a model file.

    Args:
        model: One of `wavecnn.presets.names()`, or the path of a `.keras` file. A model or a method
            is returned as it is.

    Returns:
        A new, uncompiled `keras.Model` with a `card`, or a baseline with its default settings.

    Raises:
        InputError: The name is unknown, the file is unreadable, or the model has no card.

    Examples:
        >>> load_model("median").card.description
        'A median filter'
    """
    if not isinstance(model, str | os.PathLike):
        require(
            isinstance(model, _HasCard),
            f"`model` has no card: pass wavecnn.models.wrap(network). Received: {type(model)}",
        )
        return model
    if is_baseline(model):
        return BASELINES[str(model)]()
    card, path = read_model_card(model), resolve_model_path(model)

    import keras

    import wavecnn.models  # noqa: F401  (registers the serializable classes)

    with translate_read_errors(path, "a Keras model"):
        network = keras.saving.load_model(path, compile=False, safe_mode=True)
    network.card = card
    return network


def load_network(model: ModelLike) -> Model | UnrolledModel:
    """Load a Keras model for training, gradients or export.

    Args:
        model: As for `load_model`, or a predictor from `load_predictor`.

    Returns:
        The Keras model. A name or a file gives a new copy, which the caller may modify.

    Raises:
        InputError: As for `load_model`, or `model` is a classical baseline.
    """
    loaded = load_model(model)
    if not is_baseline(loaded):
        import keras

        from wavecnn.models.keras_predictor import KerasPredictor

        network = loaded.model if isinstance(loaded, KerasPredictor) else loaded
        if isinstance(network, keras.Model):
            return network
    raise InputError(f"{loaded.card.name} has no weights: `model` must be a Keras model")


def load_method(model: ModelLike) -> Method:
    """Load a model for inference. The last few files are cached, so do not modify the result.

    Args:
        model: As for `load_model`.

    Returns:
        A `Predictor` if the model takes images, and a `Reconstructor` if it takes sinograms.

    Raises:
        InputError: As for `load_model`.
    """
    loaded = _load_cached_model(model)
    if isinstance(loaded, Reconstructor | Predictor):
        return loaded
    from wavecnn.models.keras_predictor import KerasPredictor

    return KerasPredictor(loaded)


def load_predictor(model: ModelLike) -> Predictor:
    """Load a model that takes images, as `load_method` does.

    Args:
        model: As for `load_model`.

    Returns:
        The predictor.

    Raises:
        InputError: As for `load_model`, or the model takes sinograms.
    """
    method = load_method(model)
    if isinstance(method, Reconstructor):
        raise create_input_domain_error(method.card)
    return method


def create_input_domain_error(card: Card) -> InputError:
    """Return the error for images that were passed to the sinogram model of `card`."""
    return InputError(
        f"{card.name} needs sinograms, not images: use it with reconstruct or evaluate"
    )


def _load_cached_model(model: ModelLike) -> Model | UnrolledModel | Method:
    """Return `load_model(model)`, from a cache if a file with the same bytes was loaded."""
    path = find_model_file(model)
    if path is None:
        return load_model(model)
    with LOAD_LOCK:
        return _load_file(path, compute_model_digest(path))


@functools.lru_cache(4)
def _load_file(path: Path, digest: str) -> Model | UnrolledModel | Method:
    """Load `path`. `digest` is only part of the cache key, so that a rewritten file is reloaded."""
    return load_model(path)
