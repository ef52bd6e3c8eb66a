"""Patches whose inputs are degraded during training instead of read from the pair file."""

from __future__ import annotations

import math
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple, Unpack

import numpy as np

from wavecnn.datasets.batches import PatchDataset, PatchSource
from wavecnn.datasets.pairs import Pairs, PatchOptions
from wavecnn.datasets.slice_pair import Pair
from wavecnn.degradations.protocol import Degradation, Sample

CHUNK_SIZE = 16
"""The number of samples that are degraded in one call."""
SHUFFLE_BUFFER_CHUNKS = 8
"""The number of chunks that a batch is drawn from."""


class WindowSample(NamedTuple):
    """The distinct slices of a window, as a `Sample` with arrays of `(slices, H, W)`."""

    pairs: list[Pair]

    @property
    def truth(self) -> np.ndarray:
        return np.array([pair.truth for pair in self.pairs])

    @property
    def input(self) -> np.ndarray:
        return np.array([pair.input for pair in self.pairs])

    @property
    def shape(self) -> tuple[int, int]:
        return self.pairs[0].shape

    @property
    def pixel_size(self) -> float:
        return self.pairs[0].pixel_size


class DegradedPatchDataset(PatchDataset):
    """A `PatchDataset` of the examples that `degradation` creates.

    Whole images are degraded in a background thread, one chunk ahead of the shuffle buffer. Each
    contributes several patches, to different batches.
    """

    def __init__(
        self,
        pairs: Pairs,
        size: int,
        batch_size: int,
        degradation: Degradation,
        **options: Unpack[PatchOptions],
    ) -> None:
        super().__init__(pairs, size, batch_size, **options)
        degradation.check_samples(pairs, size)
        self.degradation = degradation
        relative_area = max(1, size / 64) ** 2
        patches_per_chunk = CHUNK_SIZE * degradation.patches_per_example / relative_area
        self._steps_per_chunk = math.ceil(patches_per_chunk / batch_size)
        self._chunks: dict[int, Future[list[PatchSource]]] = {}
        self._request_order: dict[int, int] = {}
        self._request_order_key = (0, 0)
        self._executor = ThreadPoolExecutor(1)

    def _get_step(self, index: int) -> int:
        """Assign steps in the order of the requests, so that shuffling recomputes no chunk."""
        if self._request_order_key != (self.epoch, self.start_step):
            self._request_order, self._request_order_key = {}, (self.epoch, self.start_step)
        return self.start_step + self._request_order.setdefault(index, len(self._request_order))

    def _sample_sources(self, step: int, rng: np.random.Generator) -> list[PatchSource]:
        first_chunk = (self.epoch * self.steps + step) // self._steps_per_chunk
        self._chunks = {
            index: self._chunks.get(index) or self._executor.submit(self._degrade_chunk, index)
            for index in range(first_chunk, first_chunk + SHUFFLE_BUFFER_CHUNKS + 1)
        }
        buffer_size = SHUFFLE_BUFFER_CHUNKS * CHUNK_SIZE
        indices = rng.choice(buffer_size, self.batch_size, replace=self.batch_size > buffer_size)
        return [
            self._chunks[first_chunk + index // CHUNK_SIZE].result()[index % CHUNK_SIZE]
            for index in indices
        ]

    def _degrade_chunk(self, chunk_index: int) -> list[PatchSource]:
        rng = np.random.default_rng([self.seed, 2**32, chunk_index])
        pairs = self._sample_pairs(CHUNK_SIZE, rng)
        windows = [pair.get_window(self.context_slices) for pair in pairs]
        # A mirrored slice is degraded once, since at inference its copies share their noise.
        distinct_windows = [list(dict.fromkeys(window)) for window in windows]
        samples: list[Sample] = [
            WindowSample(window) if self.context_slices else window[0]
            for window in distinct_windows
        ]
        examples = self.degradation(samples, self.pairs.attributes["data_range"], rng)
        sources = []
        for window, distinct, (x, y) in zip(windows, distinct_windows, examples, strict=True):
            inputs, truths = (x, y) if self.context_slices else (x[None], y[None])
            indices = [distinct.index(pair) for pair in window]
            center = indices[self.context_slices]
            statistics = self.measure(inputs[center]) if self.measure else None
            sources.append(PatchSource(inputs, indices, truths[[center]], 0, statistics))
        return sources
