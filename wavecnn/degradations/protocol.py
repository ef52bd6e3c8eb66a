"""The interface between `Pairs.patches` and a degradation that is applied during training."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, Protocol

import numpy as np

Example = tuple[np.ndarray, np.ndarray]
"""A network input and its target, of the same shape."""


class Sample(Protocol):
    """One image of `(H, W)`, or the distinct slices of one window as `(slices, H, W)`."""

    @property
    def truth(self) -> np.ndarray:
        """The clean pixels."""

    @property
    def input(self) -> np.ndarray:
        """The stored degraded pixels."""

    @property
    def shape(self) -> tuple[int, int]:
        """`(H, W)`."""

    @property
    def pixel_size(self) -> float:
        """In mm, or NaN if unknown."""


class SampleCollection(Protocol):
    """The samples that a degradation will be applied to, such as `wavecnn.datasets.Pairs`."""

    attributes: dict[str, Any]
    """Includes `units` and `data_range`."""

    def __iter__(self) -> Iterator[Sample]: ...


class Degradation(Protocol):
    """Creates training examples from samples, with newly drawn parameters for each sample."""

    @property
    def patches_per_example(self) -> int:
        """The number of 64 x 64 patches to draw from one example before it is replaced."""

    def check_samples(self, samples: SampleCollection, patch_size: int, /) -> None:
        """Raise `InputError` unless `samples` can be degraded into patches of `patch_size`."""

    def __call__(
        self, samples: Sequence[Sample], data_range: Sequence[float], rng: np.random.Generator, /
    ) -> list[Example]:
        """Return one example for each of `samples`, in the same order.

        The slices of a window share their parameters and receive independent noise.
        """


def sample_log_triangular(bounds: Sequence[float], rng: np.random.Generator) -> float:
    """Draw a parameter between two positive `bounds`, with the mode at their geometric mean."""
    return bounds[0] * (bounds[1] / bounds[0]) ** rng.triangular(0, 0.5, 1)
