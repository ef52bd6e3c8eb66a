"""Self-supervised training: its data, and the tests of its assumptions about the noise."""

from __future__ import annotations

import contextlib
import copy
import logging
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar, Unpack

import numpy as np
from skimage.measure import block_reduce

from wavecnn import presets
from wavecnn.core.card import Card
from wavecnn.core.errors import InputError, require
from wavecnn.core.fov_mask import mark_fov_padding, select_ct_series
from wavecnn.datasets.in_memory import TrainingImage, create_in_memory_pairs
from wavecnn.datasets.pairs import Pairs
from wavecnn.datasets.slice_pair import Pair
from wavecnn.degradations.protocol import Degradation
from wavecnn.io.discovery.series import Inputs, read_unique_series
from wavecnn.io.options import ReadKeywords
from wavecnn.runtime.tiling import predict_windows
from wavecnn.training.data import TrainingData
from wavecnn.training.distributed import ProcessGroup
from wavecnn.training.noise_model import replace_outliers
from wavecnn.training.recipe import Stage
from wavecnn.training.recorruption import Recorruption, StackFunction, estimate_gain_lower_bound

if TYPE_CHECKING:
    from wavecnn.models import Model

logger = logging.getLogger(__name__)

T = TypeVar("T")

MAX_PIXEL_COUNT = 2**26
"""The limit on the pixels held in memory. A larger input is subsampled evenly."""
MIN_IMAGE_SIZE = 64
MAX_IMAGE_SIZE = 512
"""Larger images are split into tiles."""
VALIDATION_PIXEL_COUNT = 2**20
BLOCK_SIZE = 16
"""The side of the blocks over which correlation and bias are measured."""
MIN_GAIN = 0.01
"""The smallest accepted reduction in squared error, relative to the noise variance."""
MAX_CORRELATION = 0.15
FLAT_FRACTION = 0.15
MAX_BIAS = 0.2
"""The limit on the RMS block mean of what a model removes, relative to its overall RMS."""
ADVICE = "use the model as it is, or train on pairs"


@dataclass(frozen=True)
class SelfSupervisedData(TrainingData):
    """Noisy images, from which recorruption creates inputs and targets.

    Attributes:
        training: Every image as `input`, and its copy with the outliers replaced as `truth`.
        validation: `held_out`, recorrupted with fixed noise. The squared error on these pairs is
            the true one plus a constant.
        held_out: As `training`, for other images.
        seed: Seeds the noise of the acceptance test.
    """

    held_out: Pairs
    seed: int

    def get_default_recipe_path(self, card: Card) -> Path:
        return Path(__file__).with_name("self-supervised.toml")

    def check_stage(self, stage: Stage) -> None:
        require(
            stage.loss == "mse" and stage.degrade is None,
            "with `self_supervised`, a stage must have no `degrade`, and its `loss` must be 'mse', "
            f"which alone is unbiased on noisy targets. Received: loss={stage.loss!r}, "
            f"degrade={stage.degrade}",
        )

    def get_degradation(self, stage: Stage) -> Degradation:
        return Recorruption()

    @contextlib.contextmanager
    def guard_training(self, model: Model, group: ProcessGroup) -> Iterator[None]:
        """Restore the weights and card of `model` on exit, unless its gain is significant.

        The gain must hold on the training images too, since a few held-out images need not
        represent them. An exception also restores the model.

        Raises:
            InputError: The noise has a nonzero mean.
        """
        check_unbiased(_create_stack_function(model), self.training)
        initial_model = type(model).from_config(model.get_config())
        initial_model.set_weights(model.get_weights())
        initial_card, is_improved = copy.deepcopy(model.card), False
        try:
            yield
            baseline, candidate = map(_create_stack_function, (initial_model, model))
            rng = np.random.default_rng([self.seed, 1])
            gains = [
                estimate_gain_lower_bound(baseline, candidate, _sample_pairs(pairs), rng)
                for pairs in (self.held_out, self.training)
            ]
            gain = group.broadcast_value(min(gains))
            is_improved = gain > MIN_GAIN
            if is_improved:
                logger.info(
                    "the squared error fell by at least %.3g times the noise variance", gain
                )
            else:
                logger.warning("no significant gain: the output has the starting weights and card")
        finally:
            if not is_improved:
                model.set_weights(initial_model.get_weights())
                model.card = initial_card


def load_self_supervised_data(
    inputs: Inputs | Pairs, card: Card, seed: int, **read_options: Unpack[ReadKeywords]
) -> SelfSupervisedData:
    """Read noisy images, and split them into training and held-out images.

    Args:
        inputs: Files, directories or series.
        card: The card of the model to adapt.
        seed: Seeds the split and the added noise.
        **read_options: How to read `inputs`.

    Returns:
        The images, in the model's units.

    Raises:
        InputError: The images are too small, or their noise is spatially correlated.
    """
    require(card.takes == "image", f"{card.name} takes sinograms, and cannot adapt to images")
    if isinstance(inputs, Pairs):
        raise InputError("with `self_supervised`, `pairs` must be images. Received: Pairs")
    all_series = read_unique_series(inputs, **read_options)
    if card.units == "hu":
        all_series = list(map(mark_fov_padding, select_ct_series(all_series, card.name)))
    for series in all_series:
        require(
            min(series.shape[-2:]) >= MIN_IMAGE_SIZE,
            f"`self_supervised` needs images of at least {MIN_IMAGE_SIZE} pixels a side. "
            f"Received: {series.name} of shape {series.shape}",
        )
    stride = math.ceil(sum(math.prod(series.shape) for series in all_series) / MAX_PIXEL_COUNT)
    slices = ((series, image) for series in all_series for image in series)
    images = []
    for index, (series, image) in enumerate(slices):
        if index % stride == 0:
            pixels = image.fill_padding_if_hu(series.units)
            tiles = _split_into_tiles(np.asarray(pixels, np.float32))
            images += [TrainingImage(tile, series.patient) for tile in tiles]

    sample = [image.pixels for image in _subsample_items(images, 16)]
    correlation = estimate_noise_correlation(sample)
    require(
        abs(correlation) <= MAX_CORRELATION,
        f"adjacent pixels are correlated by {correlation:.2f} even in the flattest regions (the "
        f"limit is {MAX_CORRELATION}), so the noise is correlated, as in CT, or weaker than the "
        f"texture, and self-supervised training cannot estimate it: {ADVICE}",
    )
    data_range = np.percentile(np.concatenate(sample, axis=None), [0.1, 99.9])
    attributes = {"task": "noisy", "units": card.units, "data_range": tuple(data_range)}
    training, held_out = (
        create_in_memory_pairs(
            (x._replace(pixels=np.array([x.pixels, replace_outliers(x.pixels)])) for x in subset),
            attributes,
        )
        for subset in _split_images(images, np.random.default_rng(seed))
    )
    return SelfSupervisedData(training, _create_validation_pairs(held_out, seed), held_out, seed)


def estimate_noise_correlation(images: Sequence[np.ndarray]) -> float:
    """Estimate the correlation between the noise of adjacent pixels.

    Independent noise has equal second differences at lags 1 and 3.

    Args:
        images: `(H, W)` arrays.

    Returns:
        The correlation coefficient along the axis where its magnitude is larger.

    Raises:
        InputError: The images are constant.
    """
    correlations = []
    for oriented_images in (images, [image.T for image in images]):
        ratios, flat_ratios = [], []
        for x in oriented_images:
            second_differences = (
                x[3 - lag : -3 - lag] + x[3 + lag : len(x) - 3 + lag] - 2 * x[3:-3]
                for lag in (1, 3)
            )
            lag_1, lag_3 = (_average_blocks(np.abs(values)) for values in second_differences)
            lag_1, lag_3 = lag_1[lag_3 > 0], lag_3[lag_3 > 0]
            ratios.append(lag_1 / lag_3)
            flat_indices = np.argsort(lag_1 + lag_3)[: int(FLAT_FRACTION * len(lag_3)) + 1]
            flat_ratios.append(ratios[-1][flat_indices])
        require(any(map(len, ratios)), "the images hold no noise to learn from")
        # A correlation r between adjacent pixels alone scales the lag-1 variance by 1 - 4r/3.
        medians = (float(np.median(np.concatenate(values))) for values in (ratios, flat_ratios))
        # Image content inflates the first estimate, and sampling error the second.
        correlations.append(min((0.75 * (1 - median**2) for median in medians), key=abs))
    return max(correlations, key=abs)


def check_unbiased(restore_stack: StackFunction, pairs: Pairs) -> None:
    """Raise `InputError` if `restore_stack` shifts local means, which implies biased noise."""
    bias_power = total_power = 0.0
    for pair in _subsample_items(list(pairs), 4):
        residual = pair.input - restore_stack(pair.input[None])[0]
        bias_power += np.square(_average_blocks(residual)).mean()
        total_power += _average_blocks(np.square(residual)).mean()
    require(
        bias_power <= MAX_BIAS**2 * total_power,
        "the noise shifts the local mean, as impulses and Rician noise do, and self-supervised "
        f"training would learn to keep that shift: {ADVICE}",
    )


def _create_stack_function(model: Model) -> StackFunction:
    predictor = presets.load_predictor(model)
    return lambda stack: predict_windows(predictor, stack)


def _create_validation_pairs(held_out: Pairs, seed: int) -> Pairs:
    sample = _sample_pairs(held_out)
    repeat_count = VALIDATION_PIXEL_COUNT // sum(pair.input.size for pair in sample)
    pairs = sample * min(8, max(1, repeat_count))
    data_range = held_out.attributes["data_range"]
    examples = Recorruption()(pairs, data_range, np.random.default_rng(seed))
    images = (
        TrainingImage(np.array(example), pair.patient)
        for example, pair in zip(examples, pairs, strict=True)
    )
    return create_in_memory_pairs(images, held_out.attributes)


def _average_blocks(image: np.ndarray) -> np.ndarray:
    """Return the means of the complete blocks of `image`, as a flat array."""
    height, width = (side - side % BLOCK_SIZE for side in image.shape)
    return block_reduce(image[:height, :width], BLOCK_SIZE, np.mean).ravel()


def _sample_pairs(pairs: Pairs) -> list[Pair]:
    """Return evenly spaced pairs with at most about `VALIDATION_PIXEL_COUNT` pixels."""
    return _subsample_items(list(pairs), max(4, VALIDATION_PIXEL_COUNT // pairs[0].input.size))


def _subsample_items(items: list[T], max_count: int) -> list[T]:
    return items[:: math.ceil(len(items) / max_count)]


def _split_into_tiles(pixels: np.ndarray) -> list[np.ndarray]:
    row_count, column_count = (math.ceil(side / MAX_IMAGE_SIZE) for side in pixels.shape)
    strips = np.array_split(pixels, row_count)
    return [tile for strip in strips for tile in np.array_split(strip, column_count, 1)]


def _split_images(
    images: list[TrainingImage], rng: np.random.Generator
) -> tuple[list[TrainingImage], list[TrainingImage]]:
    """Hold out a fifth of the patients, or of one patient's slices, or of one image's rows."""
    if len(images) == 1:
        (image,) = images
        top, bottom = np.split(image.pixels, [len(image.pixels) * 4 // 5])
        return [image._replace(pixels=top)], [image._replace(pixels=bottom)]
    labels = np.array([image.patient for image in images])
    if len(set(labels)) == 1:
        labels = np.arange(len(images))
    unique_labels = list(dict.fromkeys(labels))
    is_held_out = np.isin(labels, rng.permutation(unique_labels)[: max(1, len(unique_labels) // 5)])
    return (
        [images[index] for index in np.flatnonzero(~is_held_out)],
        [images[index] for index in np.flatnonzero(is_held_out)],
    )
