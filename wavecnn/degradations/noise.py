"""Image-domain noise for images on 0..1, with fixed or randomly drawn parameters."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from wavecnn.core.errors import require
from wavecnn.degradations.protocol import Example, Sample, SampleCollection, sample_log_triangular
from wavecnn.recon.random_fields import sample_smooth_field

NOISE_KINDS = ("gaussian", "poisson", "speckle", "rician", "impulse")
POISSON_ADDITIVE = "poisson-additive"
"""`x + level * Poisson(1)`, the definition of Poisson noise in the WT-DnCNN paper."""


def check_noise(kind: str, level: float, correlation: float = 0) -> None:
    """Raise `InputError` unless `add_noise` accepts these arguments."""
    kinds = (*NOISE_KINDS, POISSON_ADDITIVE)
    require(kind in kinds, f"`kind` must be one of {', '.join(kinds)}. Received: kind={kind!r}")
    max_level = 1 if kind == "impulse" else 10
    require(
        1e-6 <= level <= max_level,
        f"`level` must be from 1e-6 to {max_level}. Received: level={level:g}",
    )
    require(
        0 <= correlation <= 16,
        f"`correlation` must be from 0 to 16 pixels. Received: correlation={correlation:g}",
    )


def add_noise(
    image: np.ndarray,
    kind: str,
    level: float,
    seed: int | np.random.Generator | None = None,
    correlation: float = 0,
) -> np.ndarray:
    """Add noise to an image on 0..1.

    Args:
        image: `(H, W)`, or `(slices, H, W)` for noise that is independent between slices.
        kind: `"gaussian"`, `"poisson"`, `"speckle"` (uniform, multiplicative), `"rician"`,
            `"impulse"` (salt and pepper) or `"poisson-additive"`.
        level: For `"impulse"`, the fraction of pixels that are replaced. Otherwise the standard
            deviation of the noise where the image is 1.
        seed: A seed or a generator. None draws different noise on every call.
        correlation: The standard deviation, in pixels, of a Gaussian blur of the noise that
            preserves its level. Impulses then form clusters.

    Returns:
        A float32 array of the shape of `image`. It is not clipped.

    Raises:
        InputError: `kind` is unknown, or `level` or `correlation` is out of range.

    Examples:
        >>> noisy = add_noise(np.full((256, 256), 0.5), "gaussian", 0.1, seed=0)
        >>> round(float(noisy.std()), 2)
        0.1
    """
    check_noise(kind, level, correlation)
    rng, x = np.random.default_rng(seed), np.asarray(image, np.float32)

    def sample_normal() -> np.ndarray:
        return _correlate_noise(rng.standard_normal(x.shape, np.float32), correlation)

    if kind == "gaussian":
        y = x + level * sample_normal()
    elif kind == "rician":
        y = np.sqrt(np.square(x + level * sample_normal()) + np.square(level * sample_normal()))
    elif kind == "speckle":
        uniform = (2 * rng.random(x.shape, np.float32) - 1) * math.sqrt(3)
        y = x * (1 + level * _correlate_noise(uniform, correlation))
    elif kind == "poisson":
        y = rng.poisson(np.maximum(x, 0) / level**2) * level**2
        y = x + _correlate_noise(y - x, correlation) if correlation else y
    elif kind == POISSON_ADDITIVE:
        y = x + level * (1 + _correlate_noise(rng.poisson(1, x.shape) - 1.0, correlation))
    else:
        from scipy.special import ndtr

        quantile = ndtr(sample_normal()) if correlation else rng.random(x.shape, np.float32)
        y = np.where(quantile < level / 2, 0, np.where(quantile >= 1 - level / 2, 1, x))
    return y.astype(np.float32)


def _correlate_noise(noise: np.ndarray, sigma: float | np.ndarray) -> np.ndarray:
    """Blur the last two axes with one Gaussian `sigma` or one per axis, preserving the variance."""
    if not np.any(sigma):
        return noise
    from scipy import ndimage

    for axis, axis_sigma in enumerate(np.broadcast_to(sigma, 2).clip(1e-3), -2):
        radius = int(3 * axis_sigma + 1)
        taps = np.exp(-0.5 * (np.arange(-radius, radius + 1) / axis_sigma) ** 2)
        noise = ndimage.correlate1d(noise, taps / np.linalg.norm(taps), axis, mode="wrap")
    return noise


@dataclass(frozen=True)
class RandomNoise:
    """A `Degradation` for `Pairs.patches`: a random noise kind and level for each image.

    Args:
        kinds: The kinds of `add_noise`, drawn uniformly. Repeat one to raise its probability.
        levels: The lowest and highest level, as fractions of the pairs' `data_range`. The mode of
            the distribution is their geometric mean.
        correlated: The fraction of the images whose noise is blurred, by 0.3 to 1.6 pixels.

    Raises:
        InputError: An argument is empty, unknown or out of range.
    """

    kinds: Sequence[str] = NOISE_KINDS
    levels: Sequence[float] = (0.01, 0.4)
    correlated: float = 0.2
    patches_per_example: ClassVar[int] = 12

    def __post_init__(self) -> None:
        require(len(self.kinds), f"`kinds` must not be empty. Received: kinds={self.kinds}")
        require(
            len(self.levels) == 2,
            f"`levels` must be (lowest, highest). Received: levels={self.levels}",
        )
        require(
            0 <= self.correlated <= 1,
            f"`correlated` must be from 0 to 1. Received: correlated={self.correlated}",
        )
        for kind in self.kinds:
            for level in self.levels:
                check_noise(kind, level)

    def check_samples(self, samples: SampleCollection, patch_size: int) -> None:
        """Raise `InputError` if the clean images are constant, which leaves levels undefined."""
        low, high = samples.attributes["data_range"]
        require(
            low != high,
            "noise levels are fractions of the range of the clean images, which must not be "
            f"constant. Received: data_range=({low:g}, {high:g})",
        )

    def __call__(
        self, samples: Sequence[Sample], data_range: Sequence[float], rng: np.random.Generator
    ) -> list[Example]:
        """Return the noisy input and the target of each sample, in the samples' units."""
        low, span = float(data_range[0]), float(data_range[1] - data_range[0])
        truths = (sample.truth for sample in samples)
        return [(self._add_noise((x - low) / span, rng) * span + low, x) for x in truths]

    def _add_noise(self, x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        level, kind = sample_log_triangular(self.levels, rng), str(rng.choice(self.kinds))
        return add_noise(x, kind, level, rng, self._sample_correlation(rng))

    def _sample_correlation(self, rng: np.random.Generator) -> float:
        return 0.3 * 5.3 ** rng.random() if rng.random() < self.correlated else 0


@dataclass(frozen=True)
class VariedNoise(RandomNoise):
    """The recipe degradation `varied-noise`: all kinds, with variants, mixtures and quantization.

    Kinds and levels follow `KIND_PROBABILITIES` and `LEVEL_RANGES`, not `kinds` and `levels`.
    """

    correlated: float = 0.16
    KIND_PROBABILITIES: ClassVar = {
        "gaussian": 0.4,
        "rician": 0.16,
        "poisson": 0.15,
        "speckle": 0.15,
        "impulse": 0.08,
        "random-impulse": 0.02,
        "none": 0.04,
    }
    LEVEL_RANGES: ClassVar = {  # minimum, mode, maximum
        "gaussian": (0.004, 0.11, 0.33),
        "rician": (0.004, 0.06, 0.25),
        "poisson": (0.01, 0.11, 0.45),
        "speckle": (0.02, 0.33, 0.7),
        "impulse": (0.002, 0.4, 0.7),
        "random-impulse": (0.002, 0.1, 0.35),
    }

    def _add_noise(self, x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        kinds, probabilities = zip(*self.KIND_PROBABILITIES.items(), strict=True)
        kind = str(rng.choice(kinds, p=probabilities))
        if kind == "none":
            return x
        level = math.exp(rng.triangular(*np.log(self.LEVEL_RANGES[kind])))
        y = self._add_noise_variant(x, kind, level, rng)
        if kind != "impulse" and rng.random() < 0.07:  # spatially varying, as with MRI coils
            y = x + (y - x) * np.exp(0.4 * sample_smooth_field(x.shape[-2:], 3, rng))
        if kind != "gaussian" and rng.random() < 0.1:
            y = add_noise(y, "gaussian", 0.004 * 15 ** rng.random(), rng)
        if rng.random() < 0.1:  # 8-bit quantization
            y = np.round(y.clip(0, 1) * 255) / 255
        if rng.random() < 0.06:  # dead and hot pixels
            y = np.where(rng.random(x.shape, np.float32) < 3e-4, rng.uniform(-0.2, 1.6), y)
        elif rng.random() < 0.02:
            y = add_noise(y, "impulse", 0.003 * 50 ** rng.random(), rng)
        return y.astype(np.float32)

    def _add_noise_variant(
        self, x: np.ndarray, kind: str, level: float, rng: np.random.Generator
    ) -> np.ndarray:
        sigma, variant = self._sample_correlation(rng), rng.random()
        if kind == "random-impulse":  # uniform values, only salt or only pepper
            values = rng.random(x.shape, np.float32) if variant < 0.5 else float(variant < 0.75)
            return np.where(rng.random(x.shape, np.float32) < level, values, x)
        if kind == "speckle" and variant < 0.2:  # multilook speckle
            gamma = rng.gamma(level**-2, level**2, x.shape).astype(np.float32)
            return x * (1 + _correlate_noise(gamma - 1, sigma))
        if kind == "speckle" and variant < 0.4:
            return x * add_noise(np.ones_like(x), "gaussian", level, rng, sigma)
        if kind == "gaussian" and sigma and variant < 0.5:  # anisotropic
            white = rng.standard_normal(x.shape, np.float32)
            noise = _correlate_noise(white, sigma * rng.uniform(0, 1.5, 2))
            if variant < 0.25:  # band-pass, as in CT
                low_pass = _correlate_noise(noise, 2 * sigma + 0.5)
                noise = noise - low_pass * (np.vdot(low_pass, noise) / np.vdot(low_pass, low_pass))
            return x + noise * (level / (noise.std() + 1e-9))
        return add_noise(x, kind, level, rng, min(sigma, 0.8) if kind == "impulse" else sigma)
