"""Augmented clean images on 0..1: the training data of the papers' denoising presets."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Literal

import numpy as np
from PIL import Image

from wavecnn.core.series import Series
from wavecnn.datasets.in_memory import TrainingImage, create_in_memory_pairs
from wavecnn.datasets.normalization import normalize_to_unit_range
from wavecnn.datasets.pairs import Pairs
from wavecnn.datasets.sampling import rotate_image, sample_balanced_indices
from wavecnn.recon.phantoms import Ellipse, random_phantom
from wavecnn.recon.random_fields import sample_smooth_field

PHOTOGRAPH_NAMES = (
    *("astronaut", "brick", "cell", "chelsea", "coffee", "grass", "gravel"),
    *("hubble_deep_field", "retina", "rocket", "text"),
)
"""The CC0 and public-domain images in scikit-image. `camera` is reserved for testing."""
DEFAULT_FRACTIONS = {
    "mri": 0.39,
    "ct": 0.27,
    "ultrasound": 0.15,
    "photograph": 0.12,
    "phantom": 0.07,
}
SIZE_PROBABILITIES = {96: 0.04, 192: 0.11, 320: 0.6, 448: 0.25}


def sample_training_images(
    sources: Mapping[str, Sequence[Series]],
    count: int,
    seed: int = 0,
    fractions: Mapping[str, float] = DEFAULT_FRACTIONS,
) -> Pairs:
    """Sample randomly zoomed, rotated, cropped and intensity-mapped images, in memory.

    Args:
        sources: Clean series by category: `"ct"`, `"mri"` and `"ultrasound"`.
        count: The number of images, up to rounding in each category.
        seed: The seed of all random choices.
        fractions: The fraction of the result from each category of `sources`, and from
            `"photograph"` and `"phantom"`.

    Returns:
        Square images on 0..1, each as both input and truth, for use with a `Degradation`.
    """
    rng = np.random.default_rng(seed)
    images_by_category = {
        category: [
            TrainingImage(normalize_to_unit_range(series, image), series.patient)
            for series in category_series
            for image in series
        ]
        for category, category_series in sources.items()
    }
    if "photograph" in fractions:
        images_by_category["photograph"] = _load_photographs()

    def generate_images() -> Iterator[TrainingImage]:
        for category, fraction in fractions.items():
            sizes = rng.choice(
                list(SIZE_PROBABILITIES),
                round(fraction * count),
                p=list(SIZE_PROBABILITIES.values()),
            ).tolist()
            if category == "phantom":
                yield from (TrainingImage(_sample_phantom(size, rng), category) for size in sizes)
                continue
            images = images_by_category[category]
            indices = sample_balanced_indices([image.patient for image in images], len(sizes), rng)
            for size, index in zip(sizes, indices, strict=True):
                crop = _sample_crop(images[index].pixels, size, category, rng)
                yield images[index]._replace(pixels=_augment_intensity(crop, category, rng))

    attributes = {"task": "denoise", "units": "any", "data_range": (0, 1)}
    return create_in_memory_pairs(generate_images(), attributes)


def _load_photographs() -> list[TrainingImage]:
    from skimage import color, data, util

    images = (util.img_as_float32(getattr(data, name)()) for name in PHOTOGRAPH_NAMES)
    grayscale_images = (color.rgb2gray(image) if image.ndim == 3 else image for image in images)
    return [TrainingImage(image, "photograph") for image in grayscale_images]


def _sample_crop(x: np.ndarray, size: int, category: str, rng: np.random.Generator) -> np.ndarray:
    if rng.random() < (0.5 if category in ("ct", "ultrasound") else 0.75):
        zoom = 2 ** rng.triangular(-1.1, 0, 0.8 if category == "mri" else 0.4)
        width, height = (np.array(x.shape[::-1]) * zoom * rng.uniform(0.92, 1.08, 2)).astype(int)
        x = np.asarray(Image.fromarray(x).resize((width, height), Image.Resampling.LANCZOS))
        if category != "photograph" and rng.random() < 0.4:
            x = rotate_image(x, rng.uniform(-45, 45))
    margins = [(total // 2, total - total // 2) for total in (size - np.array(x.shape)).clip(0)]
    mode: Literal["reflect", "constant"] = (
        "reflect" if category == "photograph" or rng.random() < 0.6 else "constant"
    )
    x = np.pad(x, margins, mode)
    top, left = (round((side - size) * rng.beta(2, 2)) for side in x.shape)
    return x[top : top + size, left : left + size].clip(0, 1)


def _augment_intensity(x: np.ndarray, category: str, rng: np.random.Generator) -> np.ndarray:
    variant = rng.random()
    if category == "ct":
        if variant < 0.15:  # a display window
            window_width = rng.uniform(0.2, 0.8)
            x = (x - rng.uniform(0.45, 0.55)) / window_width + 0.5
        elif variant < 0.5:
            x = x * rng.uniform(0.7, 1.2)
    elif variant < 0.15:  # a different contrast, such as T2 instead of T1
        knots = [0, *rng.uniform(0.05, 1, 3), rng.uniform(0.4, 1)]
        x = np.interp(x, [0, 0.2, 0.4, 0.65, 1], knots)
    elif variant < 0.75:  # a bias field, gamma and gain
        x = (x * np.exp(0.12 * sample_smooth_field(x.shape, 3, rng))) ** (2 ** rng.normal(0, 0.3))
        x = x * rng.uniform(0.6, 1.15)
    return x.clip(0, 1).astype(np.float32)


def _sample_phantom(size: int, rng: np.random.Generator) -> np.ndarray:
    """Return a CT phantom, or piecewise constant ellipses and rectangles."""
    if rng.random() < 0.5:
        return np.clip(random_phantom(size, rng) / 2000 + 0.5, 0, 1)
    oversampling = int(rng.choice([1, 2]))
    x = np.linspace(-1, 1, oversampling * size, dtype=np.float32)
    y, level_count = x[:, None], rng.choice([2, 11, 256])
    image = np.full((len(x),) * 2, rng.choice([0, rng.random()]), np.float32)
    for _ in range(rng.integers(3, 20)):
        radius_x, radius_y = (2 ** rng.uniform(-7, 0, 2)).tolist()
        center_x, center_y = rng.uniform(-0.7, 0.7, 2).tolist()
        ellipse = Ellipse(1, radius_x, radius_y, center_x, center_y, rng.uniform(0, 180))
        mask = ellipse.contains(x, y)
        if rng.random() < 0.3:
            mask = (np.abs(x - center_x) < radius_x) & (np.abs(y - center_y) < radius_y)
        image[mask] = rng.integers(level_count) / (level_count - 1)
    image[np.hypot(x, y) < rng.uniform(0.05, 0.2)] = 1 - image[0, 0].round()
    return image.reshape(size, oversampling, size, oversampling).mean((1, 3))
