"""Batching, prefetching and progress for streams of slices."""

import itertools
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from tqdm import tqdm

from wavecnn.runtime.grouping import split_batches

T = TypeVar("T")
U = TypeVar("U")

BATCH_PIXELS = 2**20
"""The `max_pixels` of a batch that goes through a network."""
MAX_BATCH_SIZE = 32
MAX_THREAD_COUNT = 32


def iterate_batches(items: Iterable[T], size: int) -> Iterator[list[T]]:
    """Yield lists of up to `size` items, while a background thread reads the next list."""
    batches = split_batches(items, size)

    def read_batch() -> list[T]:
        return next(batches, [])

    with ThreadPoolExecutor(1) as pool:
        next_batch = pool.submit(read_batch)
        while batch := next_batch.result():
            next_batch = pool.submit(read_batch)
            yield batch


def prefetch_items(items: Iterable[T], size: int) -> Iterator[T]:
    """Yield `items`, while a background thread reads up to `2 * size` of them in advance."""
    return itertools.chain.from_iterable(iterate_batches(items, size))


def map_in_threads(function: Callable[[T], U], items: Iterable[T]) -> Iterator[U]:
    """Yield `function(item)` in order, with one thread and two pending results for each core."""
    thread_count, futures = min(os.cpu_count() or 1, MAX_THREAD_COUNT), deque[Future[U]]()
    with ThreadPoolExecutor(thread_count) as pool:
        for item in items:
            futures.append(pool.submit(function, item))
            if len(futures) > 2 * thread_count:
                yield futures.popleft().result()
        yield from (future.result() for future in futures)


def compute_batch_size(pixels_per_slice: int, max_pixels: int) -> int:
    """Return the largest power of two of slices within `max_pixels`, from 1 to `MAX_BATCH_SIZE`.

    Examples:
        >>> compute_batch_size(500 * 500, 2**20)
        4
    """
    return min(MAX_BATCH_SIZE, 1 << max(0, (max_pixels // pixels_per_slice).bit_length() - 1))


def create_progress_bar(total: int, show: bool, unit: str = "slice") -> tqdm:
    """Return a progress bar on standard error, which is drawn only if `show` and on a terminal."""
    return tqdm(total=total, unit=unit, disable=None if show else True, leave=False)
