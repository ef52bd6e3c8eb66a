"""The interface of every image-to-image method, learned or classical."""

from typing import Protocol, runtime_checkable

import numpy as np

from wavecnn.core.card import Card


@runtime_checkable
class Predictor(Protocol):
    """Restores batches of NumPy images. `wavecnn.presets.load_predictor` returns one."""

    @property
    def card(self) -> Card:
        """The method's name, units and capabilities."""

    @property
    def weights_digest(self) -> str | None:
        """The SHA-256 of the weights in hexadecimal, or None for a method without weights."""

    def compute_statistics(self, image: np.ndarray) -> np.ndarray | None:
        """Compute the whole-image statistics that all tiles of one image share.

        Args:
            image: `(H, W, C)`, as one item of a batch for `predict_batch`.

        Returns:
            The `statistics` argument of `predict_batch`, or None if the method has none.
        """

    def predict_batch(
        self,
        windows: np.ndarray,
        noise_level: float | None = None,
        statistics: np.ndarray | None = None,
    ) -> np.ndarray:
        """Restore the center slice of each window, without tiling.

        Args:
            windows: `(B, H, W, C)` float32 in the card's units. C is 1 for single images, or
                `2 * card.context_slices + 1` for slices with their neighbors.
            noise_level: The standard deviation of the noise to remove, in the units of `windows`,
                or None to estimate it. Only for a card with `accepts_noise_level`.
            statistics: From `compute_statistics`, if `windows` is one tile of a larger image.

        Returns:
            `(B, H, W)` float32 in the units of `windows`.
        """
