"""The model card: the metadata that is stored with the weights of a model."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any, Protocol

from wavecnn.core.errors import require
from wavecnn.core.patients import apply_key, mark_public

FORMAT_VERSION = 2
NEIGHBOR_RADIUS = 2
"""The number of slices on each side that a volume model takes."""


class TrainingData(Protocol):
    """What a card records about a data set."""

    @property
    def patients(self) -> Collection[str]:
        """The hashes of the patients."""

    def get_ranges(self) -> dict[str, list[float]]:
        """Return the minimum and maximum of each acquisition parameter, by name."""


@dataclass(kw_only=True)
class Card:
    """A model's task, units, size constraints and training history.

    Examples:
        >>> card = Card(name="custom", units="any", divisor=8)
        >>> Card.from_dict(card.to_dict()) == card
        True
    """

    name: str
    description: str = ""
    task: str = ""
    takes: str = "image"
    """The input domain: `"image"` or `"sinogram"`."""
    units: str = "hu"
    """The units of the output: `"hu"`, `"attenuation"` or `"any"`."""
    divisor: int = 1
    """The patch model needs a height and a width that are multiples of this."""
    radius: int | None = None
    """The radius of the receptive field in pixels, or None if it is unknown or unbounded."""
    context_slices: int = 0
    """The number of neighboring slices on each side that the weights were trained to use."""
    accepts_noise_level: bool = False
    """Whether the model has an input for the standard deviation of the noise."""
    trained_on: dict[str, list[float]] = field(default_factory=dict)
    """The minimum and maximum `views`, `photons`, `pixel_size` and `size` of the training data."""
    training_patients: list[str] = field(default_factory=list, repr=False)
    validation_patients: list[str] = field(default_factory=list, repr=False)

    def record_training_data(
        self, training: TrainingData, validation: TrainingData | None = None
    ) -> None:
        """Add the parameter ranges and patients of the data sets, and key any format-1 hashes."""
        for name, limits in training.get_ranges().items():
            values = limits + self.trained_on.get(name, [])
            self.trained_on[name] = [min(values), max(values)]
        self.training_patients = [*self.training_patients, *training.patients]
        if validation:
            self.validation_patients = [*self.validation_patients, *validation.patients]
        self.apply_patient_key()

    def apply_patient_key(self) -> None:
        """Replace format-1 hashes, which are reversible, with hashes under the user's key."""
        self._convert_patients(apply_key)

    def mark_patients_public(self) -> None:
        """Exempt format-1 hashes from keying, since they are those of a public data set."""
        self._convert_patients(mark_public)

    def _convert_patients(self, convert: Callable[[str], str]) -> None:
        self.training_patients = sorted(set(map(convert, self.training_patients)))
        self.validation_patients = sorted(set(map(convert, self.validation_patients)))

    def clear_training_history(self) -> None:
        """Remove the recorded parameter ranges and patients."""
        self.trained_on, self.training_patients, self.validation_patients = {}, [], []

    def to_dict(self) -> dict[str, Any]:
        """Return the fields and the format version as JSON values."""
        return {"format_version": FORMAT_VERSION, **dataclasses.asdict(self)}

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> Card:
        """Create a card from the result of `to_dict`.

        Raises:
            InputError: The format version is newer than this version of wavecnn supports.
        """
        fields = dict(fields)
        version = fields.pop("format_version")
        require(
            version <= FORMAT_VERSION,
            f"model {fields.get('name')!r} has format version {version}, and this wavecnn reads "
            f"up to {FORMAT_VERSION}: upgrade wavecnn",
        )
        return cls(**fields)
