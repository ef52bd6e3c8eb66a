"""Training with neighboring slices."""

import keras
import numpy as np

from wavecnn.core.card import NEIGHBOR_RADIUS
from wavecnn.datasets.batches import PatchDataset
from wavecnn.models import Model, UnrolledModel
from wavecnn.models.base import iterate_layers
from wavecnn.models.restoration_unet import TRUNK_NAME, zero_guide_weights

SINGLE_SLICE_INTERVAL = 5
"""One training example in this many has no neighbors, which preserves single-image quality."""


def enable_context(model: Model | UnrolledModel) -> None:
    """Make `model` take neighboring slices, without changing any of its results.

    Weights that were not trained on neighbors are arbitrary, so they are set to zero.
    """
    if model.card.context_slices:
        return
    for layer in iterate_layers(model):
        if layer.name == TRUNK_NAME:
            zero_guide_weights(layer, 2 * NEIGHBOR_RADIUS)
    model.card.context_slices = NEIGHBOR_RADIUS


class MixedContextPatches(keras.utils.PyDataset):
    """Five-slice patches, of which some are replaced by five copies of their center slice.

    Args:
        patches: A dataset of `((slices, noise_level), truth)` batches.
    """

    def __init__(self, patches: PatchDataset) -> None:
        super().__init__()
        self.patches = patches

    def __len__(self) -> int:
        return len(self.patches)

    def __getitem__(self, index: int) -> tuple[tuple[np.ndarray, np.ndarray], np.ndarray]:
        (slices, noise_level), truth = self.patches[index]
        # Patches are drawn at random, so selecting by position is unbiased and resumes exactly.
        step = self.patches.epoch * self.patches.steps + self.patches.start_step + index
        is_single = (
            step * len(slices) + np.arange(1, len(slices) + 1)
        ) % SINGLE_SLICE_INTERVAL == 0
        slices[is_single] = slices[is_single][..., NEIGHBOR_RADIUS, None]
        return (slices, noise_level), truth

    def on_epoch_end(self) -> None:
        self.patches.on_epoch_end()
