"""Sending a predictor to a worker process that shares this machine's file system."""

import functools
import pickle
from collections.abc import Callable

from wavecnn.core.errors import require
from wavecnn.presets import loaders
from wavecnn.presets.loaders import ModelLike
from wavecnn.presets.registry import list_trained_presets
from wavecnn.runtime.predictor import Predictor


def create_predictor_loader(model: ModelLike) -> Callable[[], Predictor]:
    """Create a picklable function that returns `load_predictor(model)` in another process.

    Args:
        model: A preset is sent by name, a file by absolute path, and a model in memory by value.

    Returns:
        The function. It raises `InputError` if the worker's copy of a preset or file differs.

    Raises:
        InputError: The name is unknown, or the file is unreadable.
    """
    if loaders.is_baseline(model):
        return functools.partial(loaders.load_predictor, model)
    path = loaders.find_model_file(model)
    if path is None:
        return functools.partial(_unpickle_predictor, pickle.dumps(model))
    reference = model if model in list_trained_presets() else path
    return functools.partial(_load_verified, reference, loaders.compute_model_digest(model))


def _load_verified(model: ModelLike, expected_digest: str) -> Predictor:
    digest = loaders.compute_model_digest(model)
    require(
        digest == expected_digest,
        f"a worker's copy of {model} differs from the client's: expected digest "
        f"{expected_digest[:12]}, found {digest[:12]}",
    )
    return loaders.load_predictor(model)


@functools.lru_cache(1)
def _unpickle_predictor(pickled_model: bytes) -> Predictor:
    import wavecnn.models  # noqa: F401  (registers the serializable classes)

    with loaders.LOAD_LOCK:
        model = pickle.loads(pickled_model)
    return loaders.load_predictor(model)
