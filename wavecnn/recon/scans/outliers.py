"""Detecting dropped and wrongly exposed frames among flats, darks and projections."""

import numpy as np


def find_outlier_flats(profiles: np.ndarray) -> np.ndarray:
    """Return a mask of the flats that differ from the others in exposure or in shape.

    Args:
        profiles: `(frames, bins)`, each frame's mean over its rows.
    """
    levels = profiles.mean(1, float)
    reference = np.argsort(levels)[len(levels) // 2]
    is_outlier = np.abs(levels - levels[reference]) > 0.25 * abs(levels[reference])
    if levels[reference] > 0:
        shapes = profiles[~is_outlier] / levels[~is_outlier, None]
        deviations = (shapes - np.median(shapes, axis=0)).std(1)
        typical_deviation = np.quantile(deviations, 0.6, method="nearest")
        is_outlier[~is_outlier] = deviations > max(0.02, 5 * typical_deviation)
    return is_outlier


def find_outlier_darks(profiles: np.ndarray, beam_level: float) -> np.ndarray:
    """Return a mask of the darks whose level differs from the others' by 2% of `beam_level`."""
    levels = profiles.mean(1, float)
    reference = np.sort(levels)[(len(levels) - 1) // 2]
    return np.abs(levels - reference) > 0.02 * abs(beam_level - reference)


def find_blank_views(readings: np.ndarray) -> np.ndarray:
    """Return a mask of the constant views in `(rows, views, bins)` readings, unless all are."""
    is_blank = np.ptp(readings, axis=2).max(0) == 0
    return is_blank & ~is_blank.all()


def find_outlier_views(sinogram: np.ndarray) -> np.ndarray:
    """Return a mask of the views that lack the object, or whose exposure jumps.

    A change of exposure adds one constant to all line integrals of a view. An object that rotates
    into the detector's edge does not, and changes them gradually.
    """
    if len(sinogram) < 8:
        return np.zeros(len(sinogram), bool)
    floors, peaks = np.quantile(sinogram, [0.05, 0.99], axis=1)
    contrast = np.median(peaks - floors)
    masses = sinogram.mean(1, float)
    typical_mass = np.median(masses)
    mass_spread = np.median(np.abs(masses - typical_mass))
    is_outlier = (np.abs(masses) < 0.1 * typical_mass) & (typical_mass > 20 * mass_spread)
    lower, upper = np.quantile(np.diff(sinogram, axis=0), [0.02, 0.98], axis=1)
    jumps = np.maximum(np.maximum(lower, -upper), 0)
    threshold = max(0.1 * contrast, 15 * np.quantile(jumps, 0.7), 1e-30)
    deviations = np.abs(floors - np.median(floors))
    for run in np.split(np.arange(len(sinogram)), np.flatnonzero(jumps > threshold) + 1):
        is_outlier[run] |= len(run) < len(sinogram) / 2 and deviations[run].min() > threshold
    return is_outlier
