"""The unit conversions that `wavecnn.recon` exports."""

from wavecnn.core.units import MU_WATER, to_attenuation, to_hu

__all__ = ["MU_WATER", "to_attenuation", "to_hu"]
