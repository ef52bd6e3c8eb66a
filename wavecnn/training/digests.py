"""Content digests that identify the inputs of a training run."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from wavecnn.datasets.pairs import Pairs

if TYPE_CHECKING:
    import keras

_UNSTABLE_KEYS = {
    "name",
    "keras_history",
    "input_layers",
    "output_layers",
    "shared_object_id",
    "seed",
}


def compute_digest(items: Iterable[str | np.ndarray]) -> str:
    """Hash strings and arrays, with their types and shapes.

    Args:
        items: Consumed one at a time.

    Returns:
        A hexadecimal SHA-256 digest.
    """
    digest = hashlib.sha256()
    for array in map(np.asarray, items):
        digest.update(f"{array.dtype}{array.shape}".encode())
        digest.update(array.tobytes())
    return digest.hexdigest()


def compute_pairs_digest(*subsets: Pairs) -> str:
    """Hash all that training reads from pairs, whichever file holds them.

    Args:
        subsets: Such as the training and the validation pairs.

    Returns:
        A hexadecimal SHA-256 digest.
    """

    def iterate_contents() -> Iterator[str | np.ndarray]:
        for pairs in subsets:
            yield from (str(len(pairs)), np.asarray(pairs.attributes["data_range"], float))
            for pair in pairs:
                yield from (pair.patient, str(pair.pixel_size), pair.input, pair.truth)
                yield np.array([pair.index - pair.volume.start, len(pair.volume)])
                if pair.condition.geometry:
                    yield from (repr(pair.geometry.to_dict()), pair.sinogram)

    return compute_digest(iterate_contents())


def compute_model_digest(model: keras.Model) -> str:
    """Hash a model's card, layer settings and weights, but not its generated layer names.

    Args:
        model: An image or sinogram model.

    Returns:
        A hexadecimal SHA-256 digest.
    """
    return compute_digest([*_iterate_settings(model.get_config()), *model.get_weights()])


def _iterate_settings(config: Any) -> Iterator[str]:
    """Yield the values in a Keras config, except those that differ between equal models."""
    if isinstance(config, dict):
        for key in sorted(config.keys() - _UNSTABLE_KEYS):
            yield from _iterate_settings(config[key])
    elif isinstance(config, list | tuple):
        for value in config:
            yield from _iterate_settings(value)
    else:
        yield str(config)
