"""The interface that every scan geometry implements, and the registry of geometry kinds."""

from __future__ import annotations

import abc
import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, ClassVar, NamedTuple, Self, TypeVar

import numpy as np

from wavecnn.core.errors import InputError, require
from wavecnn.recon.protocols import Array, Operator

MAX_SIZE = 8192
MAX_BINS = 16384
MAX_VIEWS = 20000

GeometryClass = TypeVar("GeometryClass", bound="type[Geometry]")
_GEOMETRY_CLASSES: dict[str, type[Geometry]] = {}


def register_geometry(geometry_class: GeometryClass) -> GeometryClass:
    """Class decorator that lets geometry files and `Geometry.from_dict` name the class's `kind`."""
    _GEOMETRY_CLASSES[geometry_class.kind] = geometry_class
    return geometry_class


def get_geometry_class(kind: object) -> type[Geometry]:
    """Return the class that is registered for `kind`.

    Raises:
        InputError: No class is registered for `kind`.
    """
    require(
        isinstance(kind, str) and kind in _GEOMETRY_CLASSES,
        f"The geometry's `kind` must be one of {', '.join(sorted(_GEOMETRY_CLASSES))} (cone-beam "
        f"and helical scans are not supported). Received: kind={kind!r}",
    )
    return _GEOMETRY_CLASSES[str(kind)]


class AngularCoverage(NamedTuple):
    """The part of the circle that a scan's views sample. All angles are in radians."""

    view_weights: np.ndarray
    """`(views, 1)`: the angular interval that each view represents."""
    is_complete: bool
    """Whether the views cover the geometry's period."""
    start: float
    """The angle at which an incomplete scan begins."""
    span: float
    """The length of an incomplete scan."""


class RayMapping(abc.ABC):
    """Maps image coordinates to detector coordinates, for the distance-driven projector.

    `along` runs along an image row and `across` counts rows, both in pixels from the rotation
    axis. `t` is the position on a flat detector, in bins from the projection of the axis. `view`
    is `coefficients`, or one view's elements of them, converted to tensors by the projector.

    Args:
        geometry: The scan.
        angles: `(views,)` angles in radians.
        transposed: Whether the views cross the image's columns instead of its rows.

    Attributes:
        coefficients: The `(views,)` arrays that define the mapping.
        bin_edges: The `(bins + 1,)` edges of the detector bins in `t`.
    """

    def __init__(self, geometry: Geometry, angles: np.ndarray, transposed: bool) -> None:
        self.geometry = geometry
        bins_per_pixel = geometry.pixel_size * geometry.magnification / geometry.pitch
        directions = np.array([np.cos(angles), -np.sin(angles)])
        self.coefficients = list((directions[::-1] if transposed else directions) * bins_per_pixel)
        self.bin_edges = np.arange(geometry.bins + 1) - 0.5 - geometry.center

    @abc.abstractmethod
    def map_to_detector(self, view: Sequence[Array], along: Array, across: Array) -> Array:
        """Return `t` of the ray through an image point."""

    @abc.abstractmethod
    def map_to_row(self, view: Sequence[Array], t: Array, across: Array) -> Array:
        """Return `along` at which the ray to `t` crosses a row: `map_to_detector`'s inverse."""

    @abc.abstractmethod
    def compute_footprint_range(self) -> tuple[float, float]:
        """Return the minimum and the maximum number of bins that one pixel spans."""

    def compute_relative_depth(self, view: Sequence[Array], along: Array, across: Array) -> Array:
        """Return a point's distance from the source along the central ray, over the axis's."""
        return 1.0

    def convert_to_bins(self, t: Array) -> Array:
        """Return `t` in bins along the detector's surface."""
        return t

    def compute_bin_edges(self, first_bin: Array, edge_count: int) -> list[Array]:
        """Return `t` of `edge_count` consecutive edges, from the lower edge of `first_bin`."""
        return [first_bin + (offset - 0.5 - self.geometry.center) for offset in range(edge_count)]


@dataclass(frozen=True, kw_only=True, repr=False)
class Geometry(abc.ABC):
    """A square image grid centered on the rotation axis, and the rays that cross it.

    Geometries compare by value, and `geometry[::4]` selects views.

    Args:
        size: The number of pixels along each side of the image.
        angles: The angle of each view in degrees, or a number of views evenly spaced over `period`.
        bins: The number of detector bins. By default the detector spans the image's diagonal.
        pixel_size: The width of a pixel in mm.
        pitch: The width of a bin at the detector in mm. By default one magnified pixel.
        center: The zero-based bin that the axis projects to. By default the detector's midpoint.

    Raises:
        InputError: A field is out of range.
    """

    kind: ClassVar[str]
    """The name in geometry files."""
    period: ClassVar[float]
    """The degrees that a complete scan covers."""
    is_divergent: ClassVar[bool]
    """Whether the rays of a view diverge. If not, opposite views are mirror images."""
    astra_type: ClassVar[str | None] = None
    """ASTRA's name for the geometry, if the `astra` engines support it."""

    size: int
    # `__post_init__` converts `angles` to a tuple, `bins` to int, `pitch` and `center` to float.
    angles: Any
    bins: Any = None
    pixel_size: float = 1.0
    pitch: Any = None
    center: Any = None

    def __post_init__(self) -> None:
        self._set_fields(
            size=validate_count("size", self.size, MAX_SIZE),
            pixel_size=validate_length("pixel_size", self.pixel_size),
            angles=self._normalize_angles(),
        )
        self._validate_source()
        pitch = self.pixel_size * self.magnification if self.pitch is None else self.pitch
        self._set_fields(pitch=validate_length("pitch", pitch))
        bins = self._compute_default_bin_count() if self.bins is None else self.bins
        self._set_fields(bins=validate_count("bins", bins, MAX_BINS))
        center = (self.bins - 1) / 2 if self.center is None else self.center
        require(
            isinstance(center, Real) and -0.5 <= float(center) <= self.bins - 0.5,
            f"`center` must lie on the detector, from -0.5 to {self.bins - 0.5:g}. "
            f"Received: center={center!r}",
        )
        self._set_fields(center=float(center))

    @property
    def views(self) -> int:
        """The number of views."""
        return len(self.angles)

    @property
    def image_shape(self) -> tuple[int, ...]:
        """`(size, size)`."""
        return self.size, self.size

    @property
    def sinogram_shape(self) -> tuple[int, int]:
        """`(views, bins)`."""
        return self.views, self.bins

    @property
    def magnification(self) -> float:
        """The ratio of a length at the detector to the same length at the axis."""
        return 1.0

    @property
    def max_grid_radius(self) -> float:
        """The largest half width in mm to which the image grid may be expanded."""
        return math.inf

    @abc.abstractmethod
    def compute_fan_angles(self, bins: np.ndarray) -> np.ndarray:
        """Return the radians between the central ray and the rays to the fractional `bins`."""

    @abc.abstractmethod
    def compute_axis_distances(self, bins: np.ndarray) -> np.ndarray:
        """Return the signed mm between the axis and the rays to the fractional `bins`."""

    @abc.abstractmethod
    def compute_ray_weights(self) -> np.ndarray:
        """Return the `(views, bins)` weights that FBP applies before its filter.

        They are the radians that each view represents, divided among rays on the same line.
        """

    def compute_bin_weights(self) -> np.ndarray:
        """Return the `(bins,)` weights after FBP's filter, which make the adjoint an inverse."""
        return np.cos(self.compute_fan_angles(np.arange(self.bins))) / self.pixel_size**2

    def compute_kernel_weights(self, lags: np.ndarray) -> np.ndarray:
        """Return the factors of the ramp filter's spatial kernel at `lags` bins."""
        return np.ones(len(lags))

    def compute_angular_coverage(self) -> AngularCoverage:
        """Return the views' quadrature weights, and the arc of `period` that they cover."""
        period = np.radians(self.period)
        angles = np.radians(self.angles) % period
        order = np.argsort(angles)
        gaps = np.diff(angles[order], append=angles[order[0]] + period)
        median_gap = np.median(gaps[gaps > 1e-6])
        is_unscanned = gaps > max(np.radians(15), 2.5 * median_gap)
        intervals = np.where(is_unscanned, median_gap, gaps)
        view_weights = np.empty((self.views, 1))
        view_weights[order, 0] = (intervals + np.roll(intervals, 1)) / 2
        start = angles[order[(gaps.argmax() + 1) % len(gaps)]] - median_gap / 2
        span = period - gaps.max() + median_gap
        return AngularCoverage(view_weights, not is_unscanned.any(), start, span)

    @abc.abstractmethod
    def create_ray_mapping(self, angles: np.ndarray, transposed: bool) -> RayMapping:
        """Return the `RayMapping` of the views at `angles` radians."""

    def create_operator(self, depth_weighted: bool = False) -> Operator:
        """Return the uncompiled projector in `keras.ops`. This imports Keras.

        Args:
            depth_weighted: Divide each pixel by its relative depth, as a divergent beam's FBP does.
        """
        from wavecnn.recon.projectors.distance_driven import DistanceDrivenOperator

        return DistanceDrivenOperator(self, depth_weighted)

    def replace(self, **changes: Any) -> Self:
        """Return a copy in which the fields named in `changes` are replaced."""
        return dataclasses.replace(self, **changes)

    def resize_grid(self, size: int) -> Self:
        """Return a geometry with the same rays and field of view, and `size` pixels per side."""
        size = validate_count("size", size, MAX_SIZE)
        return self.replace(size=size, pixel_size=self.pixel_size * self.size / size)

    def __getitem__(self, views: int | slice | Sequence[int] | np.ndarray) -> Self:
        """Return the geometry of the views that a NumPy index selects."""
        return self.replace(angles=np.atleast_1d(np.array(self.angles)[views]))

    def __repr__(self) -> str:
        fields = {**dataclasses.asdict(self), "angles": f"<{self.views} views>"}
        arguments = ", ".join(f"{name}={value}" for name, value in fields.items())
        return f"{type(self).__name__}({arguments})"

    def to_dict(self) -> dict[str, Any]:
        """Return `kind` and the fields, as a geometry file stores them."""
        return {"kind": self.kind, **dataclasses.asdict(self), "angles": list(self.angles)}

    @staticmethod
    def from_dict(fields: dict[str, Any]) -> Geometry:
        """Build a geometry from the result of `to_dict`.

        Args:
            fields: `kind`, and the constructor arguments of that kind's class.

        Returns:
            An instance of the class that is registered for `kind`.

        Raises:
            InputError: The kind is not registered, or a field is unknown, missing or out of range.
        """
        fields = dict(fields)
        geometry_class = get_geometry_class(kind := fields.pop("kind", None))
        defaults = {field.name: field.default for field in dataclasses.fields(geometry_class)}
        for name in fields:
            require(
                name in defaults,
                f"A {kind} geometry has no field {name!r}. Expected: {', '.join(defaults)}",
            )
        for name, default in defaults.items():
            require(
                name in fields or default is not dataclasses.MISSING,
                f"A {kind} geometry requires the field {name!r}. Received: {list(fields)}",
            )
        return geometry_class(**fields)

    def _set_fields(self, **values: Any) -> None:
        for name, value in values.items():
            object.__setattr__(self, name, value)

    def _normalize_angles(self) -> tuple[float, ...]:
        if isinstance(self.angles, Integral):
            view_count = validate_count("views", self.angles, MAX_VIEWS)
            return tuple(np.linspace(0, self.period, view_count, endpoint=False).tolist())
        requirement = "`angles` must be a view count or a 1-D sequence of finite degrees"
        try:
            angles = np.asarray(self.angles, float)
        except (TypeError, ValueError) as error:
            raise InputError(f"{requirement}: {error}") from error
        require(angles.ndim == 1, f"{requirement}. Received: shape {angles.shape}")
        require(np.isfinite(angles).all(), f"{requirement}. Received: NaN or infinity")
        validate_count("views", len(angles), MAX_VIEWS)
        return tuple(angles.tolist())

    def _validate_source(self) -> None:  # noqa: B027
        """Validate and normalize the subclass's fields that `magnification` depends on."""

    @abc.abstractmethod
    def _compute_default_bin_count(self) -> int:
        """Return an even number of bins that spans the image's diagonal."""


def select_view_indices(view_count: int, selected_count: int) -> np.ndarray:
    """Return `selected_count` indices below `view_count`, as evenly spaced as possible.

    Raises:
        InputError: `selected_count` is not from 1 to `view_count`.
    """
    require(
        1 <= selected_count <= view_count,
        f"`views` must be from 1 to the scan's {view_count} views. "
        f"Received: views={selected_count}",
    )
    strided = np.arange(0, view_count, round(view_count / selected_count))
    if len(strided) == selected_count:
        return strided
    return np.arange(selected_count) * view_count // selected_count


def validate_count(name: str, value: object, maximum: int) -> int:
    """Return the field `name` as an int, or raise `InputError` unless it is 1 to `maximum`."""
    if isinstance(value, Integral) and 1 <= int(value) <= maximum:
        return int(value)
    raise InputError(f"`{name}` must be an integer from 1 to {maximum}. Received: {name}={value!r}")


def validate_length(name: str, value: object) -> float:
    """Return the field `name` as a float, or raise `InputError` unless it is positive."""
    if isinstance(value, Real) and 0 < float(value) < math.inf:
        return float(value)
    raise InputError(f"`{name}` must be a positive length in mm. Received: {name}={value!r}")
