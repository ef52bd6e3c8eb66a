"""Hounsfield units and linear attenuation."""

import numpy as np

AIR_HU = -1000.0
HU_RANGE = (-1000.0, 1000.0)
"""The default window in which CT metrics are computed."""
MU_WATER = 0.0192
"""Linear attenuation of water, per mm."""


def to_attenuation(hu: np.ndarray, mu_water: float = MU_WATER) -> np.ndarray:
    """Convert Hounsfield units to linear attenuation.

    Args:
        hu: Values in HU, of any shape.
        mu_water: The linear attenuation of water, per mm.

    Returns:
        The linear attenuation per mm, with the shape of `hu`.

    Examples:
        >>> to_attenuation(np.array([-1000.0, 0.0])).tolist()
        [0.0, 0.0192]
    """
    return (hu / 1000 + 1) * mu_water


def to_hu(attenuation: np.ndarray, mu_water: float = MU_WATER) -> np.ndarray:
    """Convert linear attenuation to Hounsfield units.

    Args:
        attenuation: Values per mm, of any shape.
        mu_water: The linear attenuation of water, per mm.

    Returns:
        The values in HU, with the shape of `attenuation`.

    Examples:
        >>> to_hu(np.array([0.0, 0.0192])).tolist()
        [-1000.0, 0.0]
    """
    return (attenuation / mu_water - 1) * 1000
