"""Training recipes, as values and as TOML."""

from __future__ import annotations

import dataclasses
import math
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from wavecnn.core.errors import require
from wavecnn.degradations.low_dose import RandomDose, VariedDose
from wavecnn.degradations.noise import RandomNoise, VariedNoise
from wavecnn.degradations.protocol import Degradation
from wavecnn.io.output.atomic import PathLike
from wavecnn.io.read_errors import translate_read_errors
from wavecnn.training.field_types import check_field_types

DEGRADATIONS = {
    "noise": RandomNoise,
    "varied-noise": VariedNoise,
    "low-dose": RandomDose,
    "varied-dose": VariedDose,
}
CHOICES = {
    "loss": ("mse", "mae", "rmse", "log-mse", "crossentropy"),
    "schedule": ("constant", "linear"),
    "precision": ("float32", "bfloat16"),
}

WARMUP_STEPS = 100


@dataclass(frozen=True, kw_only=True)
class Stage:
    """One phase of training, with its data sampling, loss and update rule.

    Examples:
        >>> Stage(learning_rate=1e-3, schedule="linear").compute_learning_rate(500, 0.5)
        0.0005

    Attributes:
        part: The index of the subnetwork of an unrolled model to train. By default all in turn.
        start_from: The index of the subnetwork whose weights initialize `part`.
        layers: Train only the layers whose names start with this.
        targets: The name of an intermediate layer on whose output the loss is computed.
        epochs: The number of epochs.
        steps: The number of batches per epoch. By default the training pixels divided by the
            pixels of a batch.
        patch: The side of a patch in pixels, limited to the smallest image.
        batch: The number of patches per batch.
        pool: The number of patches in a buffer on the device, for GPU speed on JAX. Runs with a
            buffer are not reproducible.
        balance: Sample patients in proportion to the square root of their slice count.
        detail: Prefer patches with a higher standard deviation.
        degrade: Create inputs from the clean images. The key `with` names the degradation, and
            the other keys are its arguments.
        loss: `"mse"`, `"mae"`, `"rmse"`, `"log-mse"` or `"crossentropy"`.
        floor: The epsilon of `log(MSE + epsilon**2)`, as a fraction of the data range.
        optimizer: `"adam"`, `"soap"`, `"sgd"`, or an update rule that the model supplies, such as
            the `"minimum-norm"` of `fuzzy-rnn`.
        learning_rate: The peak learning rate.
        momentum: The decay of the first moment. By default the optimizer's own.
        weight_decay: The decoupled weight decay.
        schedule: `"constant"`, or `"linear"` for a warmup of 100 steps and a linear decay.
        end: The final learning rate of the linear schedule, as a fraction of `learning_rate`.
        precision: `"float32"`, or `"bfloat16"` for mixed precision.

    Raises:
        InputError: A value has the wrong type or is out of range.
    """

    part: int | None = None
    start_from: int | None = None
    layers: str | None = None
    targets: str | None = None
    epochs: int = 50
    steps: int | None = None
    patch: int = 64
    batch: int = 16
    pool: int | None = None
    balance: bool = True
    detail: bool = False
    degrade: dict[str, Any] | None = None
    loss: str = "mse"
    floor: float = 0.005
    optimizer: str = "adam"
    learning_rate: float = 1e-4
    momentum: float | None = None
    weight_decay: float = 0
    schedule: str = "constant"
    end: float = 0
    precision: str = "float32"

    def __post_init__(self) -> None:
        check_field_types(Stage, vars(self))
        for name, choices in CHOICES.items():
            value = getattr(self, name)
            require(
                value in choices,
                f"`{name}` must be one of {', '.join(choices)}. Received: {name}={value!r}",
            )
        minimums = {"part": 0, "start_from": 0}
        minimums |= dict.fromkeys(("epochs", "steps", "patch", "batch", "pool"), 1)
        for name, minimum in minimums.items():
            value = getattr(self, name)
            require(
                value is None or value >= minimum,
                f"`{name}` must be at least {minimum}. Received: {name}={value!r}",
            )
        for name in ("learning_rate", "floor"):
            value = getattr(self, name)
            require(
                0 < value < math.inf,
                f"`{name}` must be positive and finite. Received: {name}={value!r}",
            )
        for name in ("momentum", "weight_decay", "end"):
            value = getattr(self, name)
            require(
                value is None or 0 <= value < 1,
                f"`{name}` must be at least 0 and less than 1. Received: {name}={value!r}",
            )
        _ = self.degradation

    @property
    def degradation(self) -> Degradation | None:
        """The degradation that `degrade` describes."""
        if self.degrade is None:
            return None
        settings = dict(self.degrade)
        name = settings.pop("with", None)
        require(
            isinstance(name, str) and name in DEGRADATIONS,
            f"`degrade.with` must be one of {', '.join(DEGRADATIONS)}. Received: with={name!r}",
        )
        field_names = [field.name for field in dataclasses.fields(DEGRADATIONS[name])]
        for key in settings:
            require(
                key in field_names,
                f"the keys of `degrade` with {name!r} must be among {', '.join(field_names)}. "
                f"Received: {key!r}",
            )
        check_field_types(DEGRADATIONS[name], settings)
        return DEGRADATIONS[name](**settings)

    def compute_learning_rate(self, step: int, progress: float) -> float:
        """Return the learning rate at `step`, when the fraction `progress` of the stage is done."""
        if self.schedule == "constant":
            return self.learning_rate
        return (
            self.learning_rate * min(1, (step + 1) / WARMUP_STEPS) * (1 - (1 - self.end) * progress)
        )


def read_recipe(path: PathLike) -> list[Stage]:
    """Read a TOML recipe.

    Examples:
        >>> _ = Path("recipe.toml").write_text("[[stage]]\\nepochs = 3")
        >>> [stage.epochs for stage in read_recipe("recipe.toml")]
        [3]

    Args:
        path: A file of `[[stage]]` tables, whose keys are the attributes of `Stage`.

    Returns:
        The stages, in order.

    Raises:
        InputError: The file is unreadable, or has an unknown key or an invalid value.
    """
    with translate_read_errors(Path(path), "a recipe"):
        tables = tomllib.loads(Path(path).read_text("utf-8-sig"))
        require(
            list(tables) == ["stage"]
            and isinstance(tables["stage"], list)
            and tables["stage"]
            and all(isinstance(table, dict) for table in tables["stage"]),
            f"{path} must hold [[stage]] tables and nothing else",
        )
        field_names = [field.name for field in dataclasses.fields(Stage)]
        for name in (name for table in tables["stage"] for name in table):
            require(
                name in field_names,
                f"{path}: the keys of a stage must be among {', '.join(field_names)}. "
                f"Received: {name!r}",
            )
        return [Stage(**table) for table in tables["stage"]]
