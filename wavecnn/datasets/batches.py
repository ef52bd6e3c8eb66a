"""The datasets that `model.fit` reads: random patches and whole images."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import keras
import numpy as np

from wavecnn.core.errors import require
from wavecnn.datasets.pair_file import SliceArray
from wavecnn.datasets.pairs import Pairs
from wavecnn.datasets.sampling import apply_dihedral_transform, compute_balanced_probabilities
from wavecnn.datasets.slice_pair import Pair
from wavecnn.degradations.protocol import Example

Batch = tuple[Any, np.ndarray]
"""The inputs, or a tuple of the inputs and their statistics, and the targets."""


class PatchSource(NamedTuple):
    """The whole images that a patch is cropped from. Only the crop is read from disk."""

    inputs: SliceArray
    input_indices: list[int]
    """The slices of `inputs` that form the channels of the patch."""
    truths: SliceArray
    truth_index: int
    statistics: np.ndarray | None


class PatchDataset(keras.utils.PyDataset):
    """Random square patches, flipped and transposed. `Pairs.patches` describes the arguments.

    Attributes:
        epoch: The current epoch. With `seed` and the step, it determines a batch.
        start_step: The step at which a resumed epoch starts.
        steps: The number of batches in a whole epoch.
    """

    def __init__(
        self,
        pairs: Pairs,
        size: int,
        batch_size: int,
        steps: int | None = None,
        balance: bool = True,
        seed: int = 0,
        detail: bool = False,
        measure: Callable[[np.ndarray], np.ndarray] | None = None,
        context_slices: int = 0,
    ) -> None:
        super().__init__()
        require(len(pairs), "patches need at least one pair. Received: 0 pairs")
        max_size = min(min(pair.shape) for pair in pairs)
        require(
            1 <= size <= max_size,
            f"the patch `size` must be from 1 to {max_size} pixels. Received: size={size}",
        )
        _check_batch_size(batch_size)
        self.pairs, self.size, self.batch_size, self.seed = pairs, size, batch_size, seed
        self.detail, self.measure, self.context_slices = detail, measure, context_slices
        self.epoch = self.start_step = 0
        pixel_count = sum(math.prod(pair.shape) for pair in pairs)
        self.steps = steps or math.ceil(pixel_count / size**2 / batch_size)
        self._statistics: dict[Pair, np.ndarray] = {}
        probabilities = np.full(len(pairs), 1 / len(pairs))
        if balance:
            probabilities = compute_balanced_probabilities([pair.patient for pair in pairs])
        self._cumulative_probabilities = np.cumsum(probabilities)[:-1]

    def __len__(self) -> int:
        return self.steps - self.start_step

    def __getitem__(self, index: int) -> Batch:
        if not 0 <= index < len(self):
            raise IndexError(index)
        step = self._get_step(index)
        rng = np.random.default_rng([self.seed, self.epoch, step])
        sources = self._sample_sources(step, rng)
        x, y = _stack_examples(self._sample_patch(source, rng) for source in sources)
        if self.measure:
            return (x, np.array([source.statistics for source in sources])), y
        return x, y

    def on_epoch_end(self) -> None:
        self.epoch += 1

    def _get_step(self, index: int) -> int:
        return self.start_step + index

    def _sample_pairs(self, count: int, rng: np.random.Generator) -> list[Pair]:
        indices = np.searchsorted(self._cumulative_probabilities, rng.random(count))
        return [self.pairs[index] for index in indices]

    def _sample_sources(self, step: int, rng: np.random.Generator) -> list[PatchSource]:
        sources = []
        for pair in self._sample_pairs(self.batch_size, rng):
            if self.measure and pair not in self._statistics:
                self._statistics[pair] = self.measure(pair.input)
            inputs, truths = pair.condition.image, pair.condition.stack.truth
            indices = [neighbor.index for neighbor in pair.get_window(self.context_slices)]
            statistics = self._statistics.get(pair)
            sources.append(PatchSource(inputs, indices, truths, pair.index, statistics))
        return sources

    def _sample_patch(self, source: PatchSource, rng: np.random.Generator) -> Example:
        def sample_region() -> tuple[list[slice], np.ndarray]:
            starts = (int(rng.integers(side - self.size + 1)) for side in source.truths.shape[1:3])
            region = [slice(start, start + self.size) for start in starts]
            return region, source.truths[source.truth_index, *region]

        region, target = sample_region()
        if self.detail:
            other_region, other_target = sample_region()
            weight, other_weight = (float(y[::4, ::4].std()) for y in (target, other_target))
            if rng.random() * (weight + other_weight) < other_weight:
                region, target = other_region, other_target
        crops = {index: source.inputs[index, *region] for index in set(source.input_indices)}
        window = np.dstack([crops[index] for index in source.input_indices])
        transform_index = int(rng.integers(8))
        x, y = (apply_dihedral_transform(patch, transform_index) for patch in (window, target))
        return x, y


class ImageDataset(keras.utils.PyDataset):
    """Every pair once, in batches of one shape.

    Args:
        pairs: The pairs.
        batch_size: The largest number of pairs in a batch.
        read_example: Returns the input and the target of a pair.
    """

    def __init__(
        self, pairs: Pairs, batch_size: int, read_example: Callable[[Pair], Example]
    ) -> None:
        super().__init__()
        _check_batch_size(batch_size)
        self.pairs, self._read_example = pairs, read_example
        groups = defaultdict(list)
        for pair in pairs:
            groups[pair.shape].append(pair)
        # Keras infers which dimensions vary from the first two batches, so shapes are interleaved.
        starts = sorted(
            (start, shape) for shape in groups for start in range(0, len(groups[shape]), batch_size)
        )
        self._batches = [groups[shape][start : start + batch_size] for start, shape in starts]

    def __len__(self) -> int:
        return len(self._batches)

    def __getitem__(self, index: int) -> Batch:
        return _stack_examples(map(self._read_example, self._batches[index]))


def _check_batch_size(batch_size: int) -> None:
    require(batch_size >= 1, f"`batch_size` must be at least 1. Received: batch_size={batch_size}")


def _stack_examples(examples: Iterable[Example]) -> Batch:
    """Return the inputs and the targets as float32 arrays of `(B, H, W, C)`."""
    x, y = (
        np.array([np.atleast_3d(image) for image in images], np.float32)
        for images in zip(*examples, strict=True)
    )
    return x, y
