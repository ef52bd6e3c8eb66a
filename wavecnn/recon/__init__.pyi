from . import phantoms
from .geometry import FanGeometry, Geometry, ParallelGeometry
from .layers import FBP, Backproject, Project
from .noise import add_photon_noise
from .projector import Projector
from .protocols import Operator
from .units import MU_WATER, to_attenuation, to_hu

__all__ = [
    "FBP",
    "MU_WATER",
    "Backproject",
    "FanGeometry",
    "Geometry",
    "Operator",
    "ParallelGeometry",
    "Project",
    "Projector",
    "add_photon_noise",
    "phantoms",
    "to_attenuation",
    "to_hu",
]
