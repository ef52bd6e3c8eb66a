"""Classical methods, which every function that takes a `model` accepts, by name or as objects."""

from wavecnn.baselines.denoisers import (
    BM3D,
    NLM,
    Denoiser,
    Dictionary,
    DualTreeShrinkage,
    Median,
    WaveletShrinkage,
)
from wavecnn.baselines.methods import FBP, SIRT, TV, Baseline

_DENOISERS: tuple[type[Denoiser], ...] = (
    Median,
    NLM,
    WaveletShrinkage,
    DualTreeShrinkage,
    Dictionary,
    BM3D,
)
BASELINES: dict[str, type[Baseline] | type[Denoiser]] = {
    **{"fbp": FBP, "sirt": SIRT, "tv": TV},
    **{denoiser.name: denoiser for denoiser in _DENOISERS},
}
"""The class of each baseline, by name."""

__all__ = [
    "BASELINES",
    "BM3D",
    "FBP",
    "NLM",
    "SIRT",
    "TV",
    "Baseline",
    "Denoiser",
    "Dictionary",
    "DualTreeShrinkage",
    "Median",
    "WaveletShrinkage",
]
