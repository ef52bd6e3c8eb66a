"""The loss and the acceptance test of self-supervised training.

For an image `y = x + n` and new noise `z` with `t` times the variance of `n`, the noise of the
input `y + z` is independent of the noise of the target `y - z / t`. So for any model the squared
error against that target equals, in expectation, the error against `x` plus a constant.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy import ndimage

from wavecnn.degradations.protocol import Example, Sample, SampleCollection
from wavecnn.training.noise_model import estimate_noise_variance

TRAINING_VARIANCE_RATIO = 0.2
"""`t` in training: a smaller one is closer to the real noise level, and has noisier targets."""
TEST_VARIANCE_RATIO = 0.05
TILE_SIZE = 16
"""Standard errors treat the mean gains of tiles of this size as independent samples."""
MIN_TILE_COUNT = 12
STANDARD_ERROR_COUNT = 3

StackFunction = Callable[[np.ndarray], np.ndarray]
"""Maps a `(count, H, W)` stack to a restored stack."""


@dataclass(frozen=True)
class Recorruption:
    """A degradation for pairs of a noisy image and its copy with the outliers replaced."""

    patches_per_example: ClassVar[int] = 16

    def check_samples(self, pairs: SampleCollection, size: int) -> None:
        """Every patch size is valid."""

    def __call__(
        self, pairs: Sequence[Sample], data_range: Sequence[float], rng: np.random.Generator
    ) -> list[Example]:
        variances = {pair: estimate_noise_variance(pair.truth).estimate for pair in set(pairs)}
        examples = []
        for pair in pairs:
            noise = _draw_noise(TRAINING_VARIANCE_RATIO * variances[pair], rng)
            examples.append((pair.input + noise, pair.truth - noise / TRAINING_VARIANCE_RATIO))
        return examples


def estimate_gain_lower_bound(
    baseline: StackFunction,
    candidate: StackFunction,
    pairs: Sequence[Sample],
    rng: np.random.Generator,
) -> float:
    """Estimate by how much, at least, `candidate` has a lower squared error than `baseline`.

    Args:
        baseline: The starting model.
        candidate: The adapted model.
        pairs: Each noisy image as `input`, and its copy with the outliers replaced as `truth`.
        rng: Draws the added noise.

    Returns:
        A lower confidence bound on the gain, as a fraction of the noise variance, under the least
        favorable noise that is consistent with the images. With too few pixels it is `-inf`.
    """
    gains = np.concatenate(
        [_compute_tile_gains(baseline, candidate, pair, rng) for pair in pairs], 1
    )
    tile_count = gains.shape[1]
    if tile_count < MIN_TILE_COUNT or not np.isfinite(gains).all():
        return -np.inf
    standard_errors = gains.std(1, ddof=1) / np.sqrt(tile_count)
    return float(np.min(gains.mean(1) - STANDARD_ERROR_COUNT * standard_errors))


def _compute_tile_gains(
    baseline: StackFunction, candidate: StackFunction, pair: Sample, rng: np.random.Generator
) -> np.ndarray:
    """Return Stein's unbiased estimate of the gain, as `(hypothesis_count, tile_count)`."""
    variance = estimate_noise_variance(pair.truth)
    if not variance.estimate.any():  # no gain can be shown, so any change counts as a loss
        change = np.square(candidate(pair.input[None]) - baseline(pair.input[None]))[0]
        return np.tile(-_average_tiles(change), (4, 1)) / (variance.upper.mean() or 1)
    probe_variance = TEST_VARIANCE_RATIO * variance.estimate
    probe = _draw_noise(probe_variance, rng)
    inputs = np.array([pair.input, pair.input + probe, pair.input - probe])
    before, after = (np.asarray(model(inputs), np.float64) for model in (baseline, candidate))
    difference = before - after
    # Each pixel's derivative of `before - after` by its own input, from a central difference.
    derivative = np.divide(
        (difference[1] - difference[2]) * probe,
        2 * probe_variance,
        out=np.zeros(probe.shape),
        where=probe_variance > 0,
    )
    # What the baseline removes beyond the noise model is either image content or other noise.
    removed = np.where(pair.input == pair.truth, pair.input - before[0], 0)
    spikes = np.where(np.square(removed) > 16 * variance.estimate, removed, 0)
    unexplained = spikes + ndimage.gaussian_filter(removed - spikes, 2)
    gains = [
        difference[0] * (before[0] + after[0] - 2 * target) + 2 * bound * derivative
        for target in (pair.truth, pair.truth - unexplained)
        for bound in (variance.lower, variance.upper)
    ]
    return np.array([_average_tiles(gain) for gain in gains]) / variance.estimate.mean()


def _draw_noise(variance: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return np.sqrt(variance) * rng.standard_normal(variance.shape, np.float32)


def _average_tiles(image: np.ndarray) -> np.ndarray:
    for axis, side in enumerate(image.shape):
        sections = np.array_split(image, max(1, side // TILE_SIZE), axis)
        image = np.stack([part.mean(axis) for part in sections], axis)
    return image.ravel()
