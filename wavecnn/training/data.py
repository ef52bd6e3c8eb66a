"""The source of a run's training signal."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from wavecnn import presets
from wavecnn.core.card import Card
from wavecnn.core.errors import InputError, require
from wavecnn.datasets.pairs import Pairs, open_pairs
from wavecnn.degradations.protocol import Degradation
from wavecnn.io.discovery.series import Inputs
from wavecnn.io.output.atomic import PathLike
from wavecnn.training.distributed import ProcessGroup
from wavecnn.training.recipe import Stage

if TYPE_CHECKING:
    from wavecnn.models import Model

DEFAULT_VALIDATION_FRACTION = 0.2


@dataclass(frozen=True)
class TrainingData:
    """Training and validation pairs with clean targets. Other kinds of supervision subclass it."""

    training: Pairs
    validation: Pairs

    def get_default_recipe_path(self, card: Card) -> Path | None:
        """Return the recipe to use for the model with `card` if the caller gives none."""
        return presets.get_recipe_path(card.name)

    def check_stage(self, stage: Stage) -> None:
        """Raise `InputError` if `stage` cannot be trained on this data."""

    def get_degradation(self, stage: Stage) -> Degradation | None:
        """Return what creates the examples of `stage`, or None to use the stored inputs."""
        return stage.degradation

    def guard_training(
        self, model: Model, group: ProcessGroup
    ) -> contextlib.AbstractContextManager[None]:
        """Return the context in which `model` is trained, which may reject the result."""
        return contextlib.nullcontext()


def load_paired_data(
    pairs: Pairs | Inputs,
    val: float | PathLike | Pairs,
    val_patients: Iterable[str] | None,
    seed: int,
) -> TrainingData:
    """Open `pairs` and select the validation pairs, with the arguments of `wavecnn.train`."""
    pairs = _open_pairs("pairs", pairs)
    if isinstance(val, int | float):
        return TrainingData(*pairs.split(val, seed, val_patients))
    require(val_patients is None, "`val_patients` cannot be combined with a pair file as `val`")
    validation = _open_pairs("val", val)
    pairs.require_disjoint(validation)
    return TrainingData(pairs, validation)


def _open_pairs(name: str, source: Pairs | Inputs) -> Pairs:
    if isinstance(source, Pairs):
        return source
    if not isinstance(source, str | os.PathLike):
        raise InputError(
            f"`{name}` must be a pair file or its pairs. Received: a {type(source).__name__}"
        )
    return open_pairs(source)
