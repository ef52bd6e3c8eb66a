"""From a name or a file to a method. Each subdirectory of this package is one preset."""

from wavecnn.presets.defaults import select_default_model
from wavecnn.presets.loaders import (
    Method,
    ModelLike,
    compute_model_digest,
    is_baseline,
    load_method,
    load_model,
    load_network,
    load_predictor,
    read_model_card,
)
from wavecnn.presets.registry import UNTRAINED, build_untrained_model, get_recipe_path, names
from wavecnn.presets.remote import create_predictor_loader

__all__ = [
    "UNTRAINED",
    "Method",
    "ModelLike",
    "build_untrained_model",
    "compute_model_digest",
    "create_predictor_loader",
    "get_recipe_path",
    "is_baseline",
    "load_method",
    "load_model",
    "load_network",
    "load_predictor",
    "names",
    "read_model_card",
    "select_default_model",
]
