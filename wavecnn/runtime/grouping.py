"""Splitting items into batches, and into groups that share a key."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import TypeVar

import numpy as np

T = TypeVar("T")
Key = TypeVar("Key", bound=Hashable)


def split_batches(items: Iterable[T], batch_size: int) -> Iterator[list[T]]:
    """Yield lists of up to `batch_size` consecutive items."""
    iterator = iter(items)
    while batch := list(itertools.islice(iterator, batch_size)):
        yield batch


def map_groups(
    function: Callable[[Key, list[T]], Iterable[np.ndarray]],
    get_key: Callable[[T], Key],
    items: list[T],
) -> list[np.ndarray]:
    """Call `function` once for the items of each key, and return the results in item order."""
    indices_by_key = defaultdict(list)
    for index, item in enumerate(items):
        indices_by_key[get_key(item)].append(index)
    results: dict[int, np.ndarray] = {}
    for key, indices in indices_by_key.items():
        group = [items[index] for index in indices]
        results.update(zip(indices, function(key, group), strict=True))
    return [results[index] for index in range(len(items))]
