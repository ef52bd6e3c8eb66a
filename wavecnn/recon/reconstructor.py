"""The interface of every sinogram-to-image method, learned or classical."""

from __future__ import annotations

from typing import TYPE_CHECKING, Protocol, runtime_checkable

import numpy as np

from wavecnn.core.card import Card
from wavecnn.recon.geometry import Geometry

if TYPE_CHECKING:
    import keras


class Solver(Protocol):
    """A reconstructor bound to one geometry, as a function of NumPy arrays."""

    def __call__(self, sinograms: np.ndarray, fbp_slices: np.ndarray | None = None) -> np.ndarray:
        """Reconstruct a batch.

        Args:
            sinograms: `(B, views, bins, 1)` line integrals.
            fbp_slices: `(B, size, size, 2 * card.context_slices + 1)` FBP images of each slice and
                its neighbors. Only for a card whose `context_slices` is not 0.

        Returns:
            `(B, size, size, 1)` attenuation per mm.
        """


@runtime_checkable
class Reconstructor(Protocol):
    """Reconstructs sinograms of any geometry. `wavecnn.presets.load_method` returns one."""

    @property
    def card(self) -> Card:
        """The method's name, units and capabilities."""

    def create_solver(self, geometry: Geometry, truncated: bool = False) -> Solver:
        """Bind the method to `geometry` for inference.

        Args:
            geometry: The scan and the image grid.
            truncated: Extend each view beyond the detector before FBP.

        Returns:
            A function of NumPy arrays, which runs any network in tiles.
        """

    def for_geometry(
        self, geometry: Geometry, jit: bool = True, truncated: bool = False
    ) -> keras.Model:
        """Bind the method to `geometry` as one graph, for gradients and export.

        Args:
            geometry: The scan and the image grid.
            jit: Compile the projector with XLA.
            truncated: Extend each view beyond the detector before FBP.

        Returns:
            A model from `(B, views, bins, 1)` line integrals to `(B, size, size, 1)` attenuation.
        """
