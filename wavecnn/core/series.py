"""A stack of images with its units and geometry, streamed one slice at a time."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, TypedDict, Unpack

import numpy as np
from numpy.typing import DTypeLike

from wavecnn.core.capabilities import FormatCapabilities
from wavecnn.core.color import ColorSource, has_color, has_transparency
from wavecnn.core.errors import require
from wavecnn.core.grid import Axis, PatientGeometry, VoxelGrid
from wavecnn.core.patients import hash_patient
from wavecnn.core.pixel_encoding import PixelEncoding
from wavecnn.core.units import AIR_HU

MAX_PIXELS = 2**27
MAX_SLICES = 100_000


class Slice(NamedTuple):
    """One image of a series."""

    pixels: np.ndarray
    """`(H, W)` in the series' units, or `(H, W, channels)` in a color series. The dtype is
    float32, or float64 where float32 cannot distinguish all stored values."""
    padding: np.ndarray | None = None
    """A boolean `(H, W)` mask that is True outside the scanner's field of view."""

    def fill_padding_with_air(self) -> np.ndarray:
        """Return the pixels, which must be in HU, with the padding set to -1000 HU."""
        if self.padding is None:
            return self.pixels
        return np.where(self.padding, np.float32(AIR_HU), self.pixels)

    def fill_padding_if_hu(self, units: str | None) -> np.ndarray:
        """Return `fill_padding_with_air()` if `units` is `"hu"`, and otherwise `pixels`."""
        return self.fill_padding_with_air() if units == "hu" else self.pixels


@dataclass(frozen=True, eq=False)
class SourceFiles:
    """The files from which a series was read."""

    format: str
    """The registered name of the format. Branch on `capabilities`, not on this."""
    files: tuple[Path, ...]
    header: Any = None
    """Private to the format: what its writer needs to reproduce the files' structure."""
    relative_path: Path = Path()
    """The path of the series within the input directory, and so within an output directory."""
    details: dict[str, str] = field(default_factory=dict)
    """Descriptive attributes that distinguish series, as `wavecnn info` prints them."""
    capabilities: FormatCapabilities = field(default_factory=FormatCapabilities)
    dependencies: tuple[Path, ...] = ()
    """Other files that determine the values or metadata, such as HDF5 virtual sources."""
    slice_locations: tuple[tuple[Path, int], ...] = ()
    """Each slice's file and its frame index in that file, if the format groups files."""
    members: tuple[Series, ...] = ()
    """The single-image series that were stacked to form this one."""
    is_encoding_in_header: bool = False
    """The stored values keep their meaning only in a file that copies `header`."""


class SeriesFields(TypedDict, total=False):
    """The optional fields of `Series`, as keyword arguments."""

    units: str | None
    modality: str | None
    spacing: tuple[float, float] | None
    patient_id: str
    name: str
    placement: PatientGeometry | None
    storage: PixelEncoding
    origin: SourceFiles | None
    derivation: str
    slice_spacing: float | None
    axes: tuple[Axis, ...]
    color_source: ColorSource | None
    channel_count: int


class SeriesChanges(SeriesFields, total=False):
    """The keyword arguments of `Series.replace`."""

    shape: tuple[int, ...]
    stream: Callable[[], Iterator[Slice]]


@dataclass(frozen=True, eq=False)
class Series:
    """Images of one size. Iterating streams the slices; `pixels` or `np.asarray` loads them all.

    Raises:
        InputError: `shape` is empty, has the wrong rank or exceeds a limit.

    Examples:
        >>> series = Series.from_array(np.zeros((3, 4, 5)), units="hu", spacing=(0.5, 0.5))
        >>> len(series), next(iter(series)).pixels.shape, series.grid.spacing
        (3, (4, 5), (None, 0.5, 0.5))
    """

    shape: tuple[int, ...]
    """`(H, W)` or `(slices, H, W)`."""
    stream: Callable[[], Iterator[Slice]] = field(repr=False)
    """Returns a new iterator over the slices."""
    units: str | None = None
    """`"hu"`, `"attenuation"`, or None if the file states no units."""
    modality: str | None = None
    """The DICOM modality, such as `"CT"`."""
    spacing: tuple[float, float] | None = None
    """The distances between rows and between columns, in mm."""
    patient_id: str = field(default="", repr=False)
    """In plain text. Only its hash, `patient`, is ever stored or printed."""
    name: str = "the array"
    """The name of the series in messages."""
    placement: PatientGeometry | None = field(default=None, repr=False)
    storage: PixelEncoding = field(default=PixelEncoding(), repr=False)
    origin: SourceFiles | None = field(default=None, repr=False)
    derivation: str = ""
    """A description of the processing applied since the pixels were read."""
    slice_spacing: float | None = None
    """In mm, as the file states it. `grid.slice_spacing` also considers `placement`."""
    axes: tuple[Axis, ...] = ()
    """The non-spatial axes, slowest first. The slices are streamed volume after volume."""
    color_source: ColorSource | None = field(default=None, repr=False)
    """Set if the file may hold color, which `stream` refuses and `resolve_color` exposes."""
    channel_count: int = 1
    """1 for grayscale, 3 for RGB or 4 for RGBA. `shape` does not include the channels."""

    def __post_init__(self) -> None:
        require(
            len(self.shape) in (2, 3) and min(self.shape) > 0,
            f"{self.name} must be (H, W) or (slices, H, W) and not empty. "
            f"Received: shape={self.shape}",
        )
        require(
            math.prod(self.shape[-2:]) <= MAX_PIXELS and len(self) <= MAX_SLICES,
            f"{self.name} has shape {self.shape}; the limits are {MAX_PIXELS:,} pixels a slice "
            f"and {MAX_SLICES:,} slices",
        )

    @classmethod
    def from_stored(
        cls,
        shape: tuple[int, ...],
        read_planes: Callable[[], Iterable[np.ndarray]],
        dtype: DTypeLike,
        **fields: Unpack[SeriesFields],
    ) -> Series:
        """Create a series that decodes stored planes when it is iterated.

        Args:
            shape: `(H, W)` or `(slices, H, W)`.
            read_planes: Returns the `(H, W)` stored values of every slice.
            dtype: The dtype of the stored values. It replaces that of `storage`.
            **fields: Other fields of the series.

        Returns:
            A series whose iteration raises `InputError` at a NaN or infinite value.

        Raises:
            InputError: `shape` is invalid, or `dtype` is not real.
        """
        encoding = fields.get("storage", PixelEncoding())._replace(dtype=np.dtype(dtype))
        fields["storage"] = encoding
        series: Series = cls(
            tuple(shape), lambda: _decode_planes(read_planes(), encoding, series.name), **fields
        )
        require(
            encoding.dtype.kind in "fiu",
            f"{series.name} must hold real numbers. Received: dtype={encoding.dtype}",
        )
        return series

    @classmethod
    def from_array(cls, array: Any, **fields: Unpack[SeriesFields]) -> Series:
        """Wrap an array without reading it.

        Args:
            array: `(H, W)` or `(slices, H, W)`. An object with a NumPy `dtype`, such as an HDF5
                dataset, is indexed lazily. Anything else is converted with `np.asarray`.
            **fields: Other fields of the series.

        Returns:
            A series of the array's values.

        Raises:
            InputError: The shape is invalid, or the dtype is not real.
        """
        if not isinstance(getattr(array, "dtype", None), np.dtype):
            array = np.asarray(array)

        def read_planes() -> Iterator[np.ndarray]:
            keys = range(array.shape[0]) if len(array.shape) == 3 else [...]
            return (array[key] for key in keys)

        return cls.from_stored(array.shape, read_planes, array.dtype, **fields)

    def __len__(self) -> int:
        return self.shape[0] if len(self.shape) == 3 else 1

    def __iter__(self) -> Iterator[Slice]:
        return self.stream()

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self.pixels, dtype)

    @property
    def pixels(self) -> np.ndarray:
        """All slices as one array of `shape`, with a last axis of channels in a color series."""
        channel_shape = (self.channel_count,) if self.channel_count > 1 else ()
        plane_dtype = np.dtype((self.storage.working_dtype, self.shape[-2:] + channel_shape))
        planes = np.fromiter((image.pixels for image in self), plane_dtype, len(self))
        return planes.reshape(self.shape + channel_shape)

    @property
    def grid(self) -> VoxelGrid:
        """The shape, spacing, orientation and non-spatial axes as one value."""
        return VoxelGrid(
            len(self), self.shape[-2:], self.spacing, self.slice_spacing, self.placement, self.axes
        )

    @property
    def patient(self) -> str:
        """The keyed hash of `patient_id`."""
        return hash_patient(self.patient_id)

    @property
    def files(self) -> tuple[Path, ...]:
        """The image files of the series. Empty for an array."""
        return self.origin.files if self.origin else ()

    @property
    def input_files(self) -> tuple[Path, ...]:
        """Every file that determines the series: `files`, and those to which they refer."""
        return self.origin.files + self.origin.dependencies if self.origin else ()

    @property
    def capabilities(self) -> FormatCapabilities:
        """The capabilities of the source's format, or the defaults for an array."""
        return self.origin.capabilities if self.origin else FormatCapabilities()

    def locate_slices(self) -> list[tuple[Path, int]]:
        """Return each slice's file, relative to the input directory, and its index in that file."""
        origin = self.origin or SourceFiles("", ())
        if origin.slice_locations:
            directory = origin.relative_path.parent
            return [(directory / path.name, index) for path, index in origin.slice_locations]
        return [(origin.relative_path, index) for index in range(len(self))]

    def replace(self, **changes: Unpack[SeriesChanges]) -> Series:
        """Return a copy with `changes`. A new `stream` discards the `color_source` of the old."""
        if "stream" in changes:
            changes.setdefault("color_source", None)
        return dataclasses.replace(self, **changes)

    def load_into_memory(self) -> Series:
        """Return an equal series whose slices are computed now and held in memory."""
        slices = list(self)
        return self.replace(stream=lambda: iter(slices))

    def resolve_color(self) -> Series:
        """Expose the color channels, if any pixel is colored or transparent.

        A file with color channels is decoded up to the first slice that has such a pixel.

        Returns:
            A series of `(H, W, channel_count)` RGB or RGBA slices, or else this series.

        Raises:
            InputError: A slice cannot be decoded.
        """
        if (source := self.color_source) is None:
            return self
        planes = source.read_planes()
        first = next(
            (p for p in planes if has_color(p, source.tolerance) or has_transparency(p)), None
        )
        if first is None:
            return self
        channel_count, dtype = first.shape[2], first.dtype

        def stream() -> Iterator[Slice]:
            expanded = (_expand_channels(p, channel_count, dtype) for p in source.read_planes())
            return _decode_planes(expanded, self.storage, self.name)

        return self.replace(stream=stream, channel_count=channel_count)


def _expand_channels(stored: np.ndarray, channel_count: int, dtype: np.dtype) -> np.ndarray:
    """Convert a plane to `channel_count` channels, since a stack may mix gray, RGB and RGBA."""
    stored = np.atleast_3d(stored)
    if stored.shape[2] == channel_count:
        return stored
    opaque_value = 1 if dtype.kind == "f" else np.iinfo(dtype).max
    expanded = np.full((*stored.shape[:2], channel_count), opaque_value, dtype)
    expanded[..., :3] = stored[..., :3] if stored.shape[2] >= 3 else stored[..., :1]
    return expanded


def _decode_planes(
    planes: Iterable[np.ndarray], encoding: PixelEncoding, name: str
) -> Iterator[Slice]:
    for index, plane in enumerate(planes):
        pixels = encoding.decode(plane)
        require(np.isfinite(pixels).all(), f"{name} holds NaN or infinity in slice {index}")
        yield Slice(pixels)
