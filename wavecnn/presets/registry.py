"""The presets, which are found by listing this package's subdirectories.

A preset's directory has its name and holds:

- `recipe.toml`, the default recipe of `wavecnn.train`;
- `model.keras`, the trained model, or for a preset without weights `preset.json`, whose `builder`
  names the function that builds the model, as `module:function`.
"""

from __future__ import annotations

import json
import os
import pkgutil
from pathlib import Path
from typing import TYPE_CHECKING

from wavecnn.baselines import BASELINES
from wavecnn.core.errors import require

if TYPE_CHECKING:
    from wavecnn.models import Model

PRESET_DIRECTORY = Path(__file__).parent


def _list_presets_with_file(file_name: str) -> list[str]:
    return sorted(path.parent.name for path in PRESET_DIRECTORY.glob(f"*/{file_name}"))


def list_trained_presets() -> list[str]:
    """Return the names of the presets that ship weights, in alphabetical order."""
    return _list_presets_with_file("model.keras")


UNTRAINED = tuple(
    name for name in _list_presets_with_file("preset.json") if name not in list_trained_presets()
)
"""The names of the presets that ship no weights, which only `wavecnn.train` accepts."""


def names() -> list[str]:
    """List the names that `wavecnn.load_model` accepts.

    Returns:
        The trained presets, then the classical baselines.

    Examples:
        >>> "fbp" in names()
        True
    """
    return [*list_trained_presets(), *BASELINES]


def build_untrained_model(name: str) -> Model:
    """Build the model of a preset that ships no weights.

    Args:
        name: One of `UNTRAINED`.

    Returns:
        A newly initialized model.

    Raises:
        InputError: `name` is not in `UNTRAINED`.
    """
    require(
        name in UNTRAINED, f"`name` must be one of {', '.join(UNTRAINED)}. Received: name={name!r}"
    )
    manifest = json.loads((PRESET_DIRECTORY / name / "preset.json").read_bytes())
    return pkgutil.resolve_name(manifest["builder"])()


def get_recipe_path(name: str) -> Path | None:
    """Find the recipe that `wavecnn.train` uses for a preset and for models fine-tuned from it.

    Args:
        name: The `name` on a model's card.

    Returns:
        The path of the TOML file, or None if no preset has this name.
    """
    is_preset = name in _list_presets_with_file("recipe.toml")
    return PRESET_DIRECTORY / name / "recipe.toml" if is_preset else None


def resolve_model_path(model: str | os.PathLike[str]) -> Path:
    """Return the absolute path of a trained preset's model file, or of a `.keras` path.

    Raises:
        InputError: `model` is a preset without weights, or is neither a preset nor a `.keras` path.
    """
    if model in list_trained_presets():
        return PRESET_DIRECTORY / model / "model.keras"
    require(
        model not in UNTRAINED,
        f"{model} ships no weights: train it with `model={model}`, and pass the resulting file",
    )
    require(
        Path(model).suffix == ".keras",
        f"unknown model {str(model)!r}: expected a .keras file or one of {', '.join(names())}",
    )
    return Path(model).absolute()
