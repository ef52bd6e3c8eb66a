"""Scan geometries as immutable values, one module for each kind. docs/ct.md has the conventions.

To add a kind, subclass `Geometry` in a new module, decorate the class with `register_geometry`,
and import it here.
"""

from wavecnn.recon.geometry.base import (
    MAX_BINS,
    MAX_SIZE,
    MAX_VIEWS,
    Geometry,
    RayMapping,
    get_geometry_class,
    register_geometry,
    select_view_indices,
)
from wavecnn.recon.geometry.fan import CLINICAL_FAN, FanGeometry
from wavecnn.recon.geometry.parallel import ParallelGeometry

__all__ = [
    "CLINICAL_FAN",
    "MAX_BINS",
    "MAX_SIZE",
    "MAX_VIEWS",
    "FanGeometry",
    "Geometry",
    "ParallelGeometry",
    "RayMapping",
    "get_geometry_class",
    "register_geometry",
    "select_view_indices",
]
