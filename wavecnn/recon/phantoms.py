"""Digital phantoms: ellipses with analytic projections, and random objects for training."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from wavecnn.recon.geometry import Geometry
from wavecnn.recon.random_fields import sample_smooth_field


class Ellipse(NamedTuple):
    """A uniform ellipse. Overlapping ellipses add.

    Attributes:
        value: The attenuation per mm that it adds.
        a: The semi-axis along x before rotation, in mm.
        b: The semi-axis along y before rotation, in mm.
        x: The center's distance to the right of the rotation axis, in mm.
        y: The center's distance above the rotation axis, in mm.
        degrees: The counterclockwise rotation.
    """

    value: float
    a: float
    b: float
    x: float = 0.0
    y: float = 0.0
    degrees: float = 0.0

    def contains(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Return a mask of the points `(x, y)`, in mm, that lie inside the ellipse."""
        cos, sin = float(np.cos(np.radians(self.degrees))), float(np.sin(np.radians(self.degrees)))
        x, y = x - self.x, y - self.y
        return ((x * cos + y * sin) / self.a) ** 2 + ((y * cos - x * sin) / self.b) ** 2 <= 1


def draw_ellipses(ellipses: Iterable[Ellipse], geometry: Geometry) -> np.ndarray:
    """Rasterize ellipses, with 4 x 4 samples per pixel.

    Args:
        ellipses: The phantom.
        geometry: Defines the image grid.

    Returns:
        A float32 `(size, size)` image, in the units of the ellipses' values.
    """
    size = geometry.size
    x = (np.arange(4 * size) + 0.5 - 2 * size) * geometry.pixel_size / 4
    samples = np.sum([ellipse.value * ellipse.contains(x, -x[:, None]) for ellipse in ellipses], 0)
    return samples.reshape(size, 4, size, 4).mean((1, 3)).astype(np.float32)


def project_ellipses(ellipses: Iterable[Ellipse], geometry: Geometry) -> np.ndarray:
    """Compute the analytic sinogram of ellipses, with 8 rays per bin.

    Args:
        ellipses: The phantom.
        geometry: The scan.

    Returns:
        float32 `(views, bins)` line integrals.

    Examples:
        >>> from wavecnn.recon import ParallelGeometry
        >>> geometry = ParallelGeometry(size=64, angles=4)
        >>> sinogram = project_ellipses([Ellipse(0.02, 25, 25)], geometry)
        >>> sinogram.shape, round(float(sinogram.max()), 2)
        ((4, 92), 1.0)
    """
    rays = (np.arange(8 * geometry.bins) + 0.5) / 8 - 0.5
    ray_angles = np.radians(geometry.angles)[:, None] - geometry.compute_fan_angles(rays)
    axis_distances = geometry.compute_axis_distances(rays)
    integrals = np.zeros(ray_angles.shape)
    for value, a, b, x, y, degrees in ellipses:
        distances = axis_distances - x * np.cos(ray_angles) - y * np.sin(ray_angles)
        angles = ray_angles - np.radians(degrees)
        squared_extents = (a * np.cos(angles)) ** 2 + (b * np.sin(angles)) ** 2
        half_chords = np.sqrt(np.maximum(squared_extents - distances**2, 0))
        integrals += 2 * value * a * b * half_chords / squared_extents
    return integrals.reshape(geometry.views, -1, 8).mean(-1).astype(np.float32)


def random_phantom(size: int, rng: np.random.Generator, grain: bool = True) -> np.ndarray:
    """Generate a random body with inclusions, often with a shell of bone like a skull.

    Args:
        size: The number of pixels along each side.
        rng: The source of randomness.
        grain: Give some phantoms a fine texture that resembles scanner noise.

    Returns:
        A float32 `(size, size)` image in HU, with air around the body.
    """
    x = np.linspace(-1, 1, size, dtype=np.float32)
    y = x[:, None]

    def sample_field(cell_count: float) -> np.ndarray:
        return sample_smooth_field((size, size), int(cell_count), rng)

    a, b = rng.uniform(0.45, 0.95, 2).tolist()
    radius = np.hypot(x / a, y / b) + sample_field(rng.uniform(3, 9)) * rng.choice([0, 0.02, 0.08])
    image = np.full((size, size), rng.normal(20, 40), np.float32)
    for _ in range(rng.integers(0, 5)):  # Irregular regions, such as sulci, sinuses or pores.
        contrast = rng.choice([15, 60, 250, 900]) * rng.uniform(-1, 1.2)
        pattern = sample_field(2 ** rng.uniform(2.5, 6.3))
        mask = pattern > rng.uniform(0, 1.6) if rng.random() < 0.7 else np.abs(pattern) < 0.08
        image += np.float32(contrast) * (mask & (sample_field(5) > rng.uniform(-1, 0.7)))
    for _ in range(rng.integers(3, 25)):
        major_axis = 2 ** rng.uniform(-6.5, -1.7)
        contrast = rng.choice([20, 100, 400, 1200]) * rng.uniform(-0.9, 1.1)
        center = rng.uniform(-0.7, 0.7, 2) * (a, b)
        minor_axis = major_axis * rng.choice([1, rng.uniform(0.1, 1)])
        parameters = (major_axis, minor_axis, *center, rng.uniform(0, 180))
        image += np.float32(contrast) * Ellipse(1, *map(float, parameters)).contains(x, y)
    if rng.random() < 0.6:
        outer_radius = rng.uniform(0.92, 1)
        inner_radius = outer_radius - rng.uniform(0.03, 0.1) + 0.012 * sample_field(12)
        is_shell = (radius < outer_radius) & (radius > inner_radius)
        image = np.where(is_shell, rng.uniform(500, 1800) * (1 + 0.15 * sample_field(30)), image)
    image += sample_field(size / rng.uniform(1, 3)) * rng.choice([0, 5, 15]) * grain
    return np.where(radius < 1, np.maximum(image, -1000), -1000).astype(np.float32)
