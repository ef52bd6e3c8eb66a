"""One degraded slice with its ground truth and its neighbors."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from wavecnn.core.errors import require
from wavecnn.core.units import MU_WATER, to_hu
from wavecnn.datasets.pair_file import Condition
from wavecnn.datasets.volumes import CONTEXT_SLICES
from wavecnn.recon.geometry import Geometry
from wavecnn.runtime.windows import get_window_indices


@dataclass(frozen=True, slots=True)
class Pair:
    """One slice under one condition. Its arrays are read from the file on each access.

    Attributes:
        condition: The degraded copy of a stack that the slice belongs to.
        index: The index of the slice within `condition`.
    """

    condition: Condition
    index: int

    @property
    def input(self) -> np.ndarray:
        """The degraded image, `(H, W)`."""
        return self.condition.image[self.index]

    @property
    def truth(self) -> np.ndarray:
        """The clean image, `(H, W)`."""
        return self.condition.stack.truth[self.index]

    @property
    def padding(self) -> np.ndarray:
        """`(H, W)`: True outside the scanner's field of view."""
        return self.condition.stack.padding[self.index]

    @property
    def shape(self) -> tuple[int, int]:
        """`(H, W)`."""
        return self.condition.stack.truth.shape[1:]

    @property
    def patient(self) -> str:
        """The hashed patient ID."""
        return str(self.condition.stack.patient[self.index])

    @property
    def pixel_size(self) -> float:
        """In mm, or NaN if unknown."""
        return float(self.condition.stack.pixel_size[self.index])

    @property
    def slice_spacing(self) -> float:
        """The distance between the slices of this pair's volume in mm, or NaN if unknown."""
        layout = self.condition.stack.layout
        return math.nan if layout is None else float(layout["slice_spacing"][self.index])

    @property
    def volume(self) -> range:
        """The indices, within `condition`, of the regularly spaced volume that holds this slice."""
        return range(*self.condition.stack.volume_bounds[self.index])

    @property
    def input_window(self) -> np.ndarray:
        """`(H, W, 5)`: the inputs of `get_window()`, as `model.volume_model` takes them."""
        return self.read_input_window(CONTEXT_SLICES)

    @property
    def geometry(self) -> Geometry:
        """The scan geometry, whose lengths are scaled by `pixel_size / geometry.pixel_size`."""
        geometry = self.condition.geometry
        require(geometry, "these pairs hold no sinograms")
        assert geometry
        return geometry

    @property
    def sinogram(self) -> np.ndarray:
        """The measured line integrals, `(views, bins)`."""
        return self.condition.sinogram[self.index]

    @property
    def scaled_sinogram(self) -> np.ndarray:
        """`sinogram`, scaled so that `geometry` reconstructs it to HU + 1000."""
        return self.sinogram * (1000 / MU_WATER * self.geometry.pixel_size / self.pixel_size)

    def to_hu(self, image: np.ndarray) -> np.ndarray:
        """Convert `image`, a reconstruction of `sinogram` with `geometry`, to HU."""
        return to_hu(image * (self.geometry.pixel_size / self.pixel_size))

    def get_window(self, context_slices: int = CONTEXT_SLICES) -> list[Pair]:
        """Return this pair between its neighbors of the same condition, patient and volume.

        The window is mirrored at the ends of the volume without repeating the edge slice. It
        includes neighbors that `Pairs.where` has filtered out.

        Args:
            context_slices: The number of neighbors on either side.

        Returns:
            `2 * context_slices + 1` pairs. For a single image they are all this pair.

        Raises:
            InputError: `context_slices` is negative.
        """
        if context_slices == 0:
            return [self]
        require(
            context_slices > 0,
            f"`context_slices` must not be negative. Received: context_slices={context_slices}",
        )
        indices = get_window_indices(self.index, self.volume, context_slices)
        return [Pair(self.condition, index) for index in indices]

    def read_input_window(self, context_slices: int) -> np.ndarray:
        """Return the inputs of `get_window(context_slices)` as `(H, W, 2 * context_slices + 1)`."""
        window = self.get_window(context_slices)
        inputs = {pair: pair.input for pair in set(window)}
        return np.dstack([inputs[pair] for pair in window])
