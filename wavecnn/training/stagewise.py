"""Training an unrolled model one subnetwork at a time. An image model is its only subnetwork."""

import dataclasses
import tempfile
from typing import IO

import numpy as np

from wavecnn.core.card import NEIGHBOR_RADIUS
from wavecnn.core.errors import require
from wavecnn.datasets.pairs import Pairs
from wavecnn.datasets.slice_pair import Pair
from wavecnn.models import Model, UnrolledModel
from wavecnn.runtime.streams import compute_batch_size
from wavecnn.training.context import SINGLE_SLICE_INTERVAL
from wavecnn.training.recipe import Stage


def expand_recipe(model: Model | UnrolledModel, recipe: list[Stage]) -> list[Stage]:
    """Return `recipe` with every stage that has no `part` repeated for all subnetworks in turn.

    Raises:
        InputError: A stage's `part` or `start_from` is not the index of a subnetwork.
    """
    part_count = len(model.stages) if isinstance(model, UnrolledModel) else 0
    expected = f"from 0 to {part_count - 1}" if part_count else "omitted"
    stages = []
    for stage in recipe:
        for name, index in (("part", stage.part), ("start_from", stage.start_from)):
            require(
                index is None or index < part_count,
                f"`{name}` must be {expected} for {model.card.name}. Received: {name}={index}",
            )
        if stage.part is None and part_count:
            stages += [dataclasses.replace(stage, part=index) for index in range(part_count)]
        else:
            stages.append(stage)
    return stages


def get_subnetwork(model: Model | UnrolledModel, part: int | None) -> Model:
    """Return the image network with the index `part`, or `model` itself if that is None."""
    return model if part is None else model.stages[part]


def create_subnetwork_pairs(
    model: UnrolledModel, part: int, pairs: Pairs, use_context: bool, is_training: bool
) -> Pairs:
    """Compute the inputs of one subnetwork, in HU + 1000, by running its predecessors.

    They are computed once, into a temporary file, so no gradient passes through the projector.

    Args:
        model: The unrolled model.
        part: The index of the subnetwork.
        pairs: Pairs with sinograms.
        use_context: Give the model the FBP images of the neighboring slices.
        is_training: With `use_context`, also add some of the slices without their neighbors.

    Returns:
        Pairs whose inputs have the subnetwork's channels.
    """
    result = []
    with tempfile.TemporaryFile() as file:
        for group in pairs.group_by_condition():
            result += _compute_group_pairs(model, part, group, use_context, file)
            if use_context and is_training:
                subset = group[:: SINGLE_SLICE_INTERVAL - 1]
                result += _compute_group_pairs(model, part, subset, False, file)
    return Pairs(result, pairs.attributes)


def _compute_group_pairs(
    model: UnrolledModel, part: int, group: list[Pair], use_context: bool, file: IO[bytes]
) -> list[Pair]:
    """Compute the subnetwork's pairs for pairs of one condition."""
    geometry, condition, shape = group[0].geometry, group[0].condition, group[0].shape
    batch_size = compute_batch_size(shape[0] * shape[1], 2**23)

    def read_sinograms(pairs: list[Pair], start: int) -> np.ndarray:
        batch = pairs[start : start + batch_size]
        return np.array([pair.scaled_sinogram for pair in batch], np.float32)[..., None]

    if use_context:
        windows = [pair.get_window(NEIGHBOR_RADIUS) for pair in group]
        neighbors = list(dict.fromkeys(pair for window in windows for pair in window))
        fbp_indices = {pair: index for index, pair in enumerate(neighbors)}
        window_indices = np.array([[fbp_indices[pair] for pair in window] for window in windows])
        fbp_images = _append_array(file, (len(neighbors), *shape))
        compute_fbp = model.create_solver(geometry, until=0)
        for start in range(0, len(neighbors), batch_size):
            sinograms = read_sinograms(neighbors, start)
            fbp_images[start : start + batch_size] = compute_fbp(sinograms)[..., 0]

    solve = model.create_solver(geometry, until=part)
    inputs = _append_array(file, (len(group), *shape, model.stages[part].input_shape[-1]))
    truths = _append_array(file, (len(group), *shape))
    for start in range(0, len(group), batch_size):
        batch = slice(start, start + batch_size)
        fbp_slices = np.moveaxis(fbp_images[window_indices[batch]], 1, -1) if use_context else None
        inputs[batch] = solve(read_sinograms(group, start), fbp_slices)
        truths[batch] = [pair.truth + 1000 for pair in group[batch]]

    indices, stack = [pair.index for pair in group], condition.stack
    stack = dataclasses.replace(
        stack,
        truth=truths,
        patient=stack.patient[indices],
        pixel_size=stack.pixel_size[indices],
        layout=None,
    )
    condition = dataclasses.replace(condition, stack=stack, image=inputs)
    return [Pair(condition, index) for index in range(len(group))]


def _append_array(file: IO[bytes], shape: tuple[int, ...]) -> np.ndarray:
    """Map a new float32 array at the end of `file`. It stays valid after `file` is closed."""
    return np.memmap(file, np.float32, "r+", file.seek(0, 2), shape)


def warm_start(network: Model, source: Model) -> None:
    """Initialize one U-Net from the weights of another.

    If `network` has more input channels, their weights are set to zero. So is the last kernel
    then, which makes `network` the identity.
    """
    weights = source.get_weights()
    input_kernel = np.zeros(network.weights[0].shape, np.float32)
    if input_kernel.shape != weights[0].shape:
        input_kernel[:, :, :: network.input_shape[-1]] = weights[0]
        weights[0], weights[-1] = input_kernel, np.zeros_like(weights[-1])
    network.set_weights(weights)
