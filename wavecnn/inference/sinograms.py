"""Reconstructing sinograms with FBP, an iterative method or a model."""

import functools
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from wavecnn import presets
from wavecnn.baselines import FBP
from wavecnn.core.errors import require
from wavecnn.core.series import Series, Slice
from wavecnn.core.units import MU_WATER, to_attenuation, to_hu
from wavecnn.inference.noise_level import check_noise_level
from wavecnn.recon.filters import DEFAULT_FILTER, check_filter
from wavecnn.recon.geometry import Geometry
from wavecnn.recon.projector import Projector, choose_engine
from wavecnn.recon.reconstructor import Reconstructor, Solver
from wavecnn.recon.scans import ScanSeries
from wavecnn.recon.scans.preprocessing import LINE_INTEGRALS, check_line_integrals
from wavecnn.recon.truncation import fit_grid_to_object, is_truncated
from wavecnn.runtime.grouping import map_groups, split_batches
from wavecnn.runtime.predictor import Predictor
from wavecnn.runtime.streams import compute_batch_size, prefetch_items
from wavecnn.runtime.tiling import predict_windows
from wavecnn.runtime.windows import (
    Context,
    check_context,
    iterate_windows,
    split_context_runs,
    stack_windows,
)

BATCH_PIXELS = 2**23
PREDICTOR_BATCH_PIXELS = 2**20


def reconstruct(
    sinogram: ArrayLike | Series,
    geometry: Geometry,
    model: presets.ModelLike = "fbp",
    *,
    units: str = "attenuation",
    mu_water: float = MU_WATER,
    filter: str | None = None,
    engine: str = "auto",
    context: Context = "auto",
    noise_level: float | None = None,
) -> np.ndarray:
    """Reconstruct line integrals.

    Args:
        sinogram: A `(views, bins)` or `(slices, views, bins)` array, or a series from `read_scan`.
        geometry: The scan and the image grid.
        model: `"fbp"`, `"sirt"`, `"tv"`, a preset's name, a `.keras` file, a model or a baseline.
            An image model is applied after FBP.
        units: The units of the result: `"attenuation"` per mm, or `"hu"`.
        mu_water: The attenuation of water per mm, for `units="hu"`.
        filter: The filter of FBP, alone or before an image model. By default `"ram-lak"`.
        engine: The engine of that FBP. All other methods run on `"keras"`.
        context: Whether a model that was trained with neighboring slices uses them. `"auto"` does
            for the detector rows of a measured scan, `"volume"` declares that the slices of an
            array or a `.npy` file are adjacent too, and `"none"` treats each slice separately.
        noise_level: The standard deviation of the noise that a denoiser removes from FBP, in
            `units`. By default the denoiser estimates it.

    Returns:
        float32 `(size, size)` or `(slices, size, size)` images in `units`.

    Raises:
        InputError: An argument is invalid, the shape does not match `geometry`, or the values are
            raw counts.

    Examples:
        >>> from wavecnn.recon import ParallelGeometry
        >>> from wavecnn.recon.phantoms import Ellipse, project_ellipses
        >>> geometry = ParallelGeometry(size=64, angles=90)
        >>> image = reconstruct(project_ellipses([Ellipse(0.02, 25, 20)], geometry), geometry)
        >>> image.shape, round(float(image[32, 32]), 3)
        ((64, 64), 0.02)
    """
    reconstruction = Reconstruction(
        sinogram if isinstance(sinogram, Series) else Series.from_array(sinogram),
        geometry,
        model,
        units=units,
        mu_water=mu_water,
        filter=filter,
        engine=engine,
        context=context,
        noise_level=noise_level,
    )
    return reconstruction.images().pixels


class _Row(NamedTuple):
    """One slice's measurements, and what has been derived from them."""

    sinogram: np.ndarray
    is_truncated: bool
    grid_size: int
    """The side of the grid on which this slice is reconstructed."""
    fbp: np.ndarray = np.empty((0, 0))
    """On the largest grid of any window that contains this slice. Empty if FBP is not needed."""


_Window = Sequence[_Row]


class Reconstruction:
    """One method applied to a stream of sinograms, in constant memory.

    Args:
        sinograms: `(views, bins)` or `(slices, views, bins)` line integrals.
        geometry: The scan and the image grid.
        model: As for `reconstruct`.
        units: As for `reconstruct`.
        mu_water: As for `reconstruct`.
        filter: As for `reconstruct`.
        engine: As for `reconstruct`.
        context: As for `reconstruct`.
        noise_level: As for `reconstruct`.

    Attributes:
        card: The method's card.
        uses_projector: Whether the method fits the measurements, and so has a `residual`.
        uses_context: Whether `images` passes neighboring slices to the method.

    Raises:
        InputError: An argument is invalid, or the shape does not match `geometry`.
    """

    def __init__(
        self,
        sinograms: Series,
        geometry: Geometry,
        model: presets.ModelLike = "fbp",
        *,
        units: str = "attenuation",
        mu_water: float = MU_WATER,
        filter: str | None = None,
        engine: str = "auto",
        context: Context = "auto",
        noise_level: float | None = None,
    ) -> None:
        require(
            sinograms.shape[-2:] == geometry.sinogram_shape,
            f"{sinograms.name} has {sinograms.shape[-2:]} views and bins, but the geometry has "
            f"{geometry.sinogram_shape}",
        )
        require(
            units in ("hu", "attenuation"),
            f"`units` must be 'hu' or 'attenuation'. Received: units={units!r}",
        )
        require(
            0 < mu_water < math.inf, f"`mu_water` must be positive. Received: mu_water={mu_water}"
        )
        check_context(context)
        self.card = presets.read_model_card(model)
        check_noise_level(noise_level, self.card)
        self.sinograms, self.geometry, self._model = sinograms, geometry, model
        self.units, self.mu_water, self.noise_level = units, mu_water, noise_level
        baseline = presets.load_method(model) if presets.is_baseline(model) else None
        self.uses_projector = self.card.takes == "sinogram" and not isinstance(baseline, FBP)
        require(
            not self.uses_projector or (filter is None and engine in ("auto", "keras")),
            f"{self.card.name} takes no `filter`, and its `engine` must be auto or keras. "
            f"Received: filter={filter!r}, engine={engine!r}",
        )
        self.filter = filter or (baseline.filter if isinstance(baseline, FBP) else DEFAULT_FILTER)
        check_filter(self.filter)
        self.engine = choose_engine(
            "keras" if self.uses_projector else engine, [geometry], len(sinograms)
        )
        is_measured = isinstance(sinograms, ScanSeries) and sinograms.is_measured
        is_volume = context == "volume" or (context == "auto" and is_measured)
        self.uses_context = is_volume and self.card.context_slices > 0
        slice_pixels = max(math.prod(geometry.image_shape), math.prod(geometry.sinogram_shape))
        self._batch_size = compute_batch_size(slice_pixels, BATCH_PIXELS)
        self._solvers: dict[tuple[int, bool], Solver] = {}
        self._squared_residual = self._squared_signal = 0.0

    @functools.cached_property
    def method(self) -> presets.Method:
        """The model or baseline, which is loaded on first use."""
        return presets.load_method(self._model)

    @property
    def residual(self) -> float:
        """The relative residual `|Ax - y| / |y|` of the slices reconstructed so far, or else 0."""
        if not self._squared_signal:
            return 0.0
        return math.sqrt(self._squared_residual / self._squared_signal)

    def images(self) -> Series:
        """Return the `(size, size)` slices as a series that is computed as it is read."""
        geometry = self.geometry
        return Series(
            (*self.sinograms.shape[:-2], *geometry.image_shape),
            self._stream_images,
            units=self.units,
            spacing=(geometry.pixel_size, geometry.pixel_size),
            slice_spacing=self.sinograms.slice_spacing or geometry.pitch / geometry.magnification,
            derivation=f"reconstructed by {self.card.name}",
        )

    def reconstruct_windows(self, windows: np.ndarray) -> np.ndarray:
        """Reconstruct only the center slice of each of several independent stacks.

        Args:
            windows: `(B, C, views, bins)` line integrals, where C is odd and at least
                `2 * card.context_slices + 1`. Neighbors are used if `uses_context`.

        Returns:
            float32 `(B, size, size)` images in `units`.

        Raises:
            InputError: `windows` has another shape.
        """
        radius = self.card.context_slices if self.uses_context else 0
        length = 2 * radius + 1
        require(
            windows.shape[2:] == self.geometry.sinogram_shape
            and windows.shape[1] % 2
            and windows.shape[1] >= length,
            f"`windows` must be (B, C, views, bins) with an odd C of at least {length} and "
            f"{self.geometry.sinogram_shape} views and bins. Received: shape {windows.shape}",
        )
        start = windows.shape[1] // 2 - radius
        sinograms = itertools.chain.from_iterable(windows[:, start : start + length])
        runs = [range(index * length, (index + 1) * length) for index in range(len(windows))]
        all_windows = self._iterate_windows(sinograms, runs, radius)
        center_windows = itertools.islice(all_windows, radius, None, length)
        return np.array(list(self._reconstruct_centers(center_windows)), np.float32)

    def _stream_images(self) -> Iterator[Slice]:
        radius = self.card.context_slices if self.uses_context else 0
        runs = split_context_runs(self.sinograms.grid, "volume")
        before: list[Slice] = []
        after: list[Slice] = []
        if radius and isinstance(self.sinograms, ScanSeries):
            before, after = self.sinograms.read_margins(radius)
            runs = [range(len(before) + len(self.sinograms) + len(after))]
        slices = prefetch_items(itertools.chain(before, self.sinograms, after), self._batch_size)
        windows = self._iterate_windows((item.pixels for item in slices), runs, radius)
        selected = itertools.islice(windows, len(before), len(before) + len(self.sinograms))
        return map(Slice, self._reconstruct_centers(selected))

    def _iterate_windows(
        self, sinograms: Iterable[np.ndarray], runs: Sequence[range], radius: int
    ) -> Iterator[_Window]:
        """Yield the window of each sinogram. Each FBP that the method needs is computed once."""
        rows: Iterator[_Row] = map(self._analyze_sinogram, sinograms)
        if radius or not self.uses_projector:
            rows = self._attach_fbp(iterate_windows(rows, runs, radius))
        return iterate_windows(rows, runs, radius)

    def _analyze_sinogram(self, sinogram: np.ndarray) -> _Row:
        sinogram = np.array(sinogram, np.float32)
        if self.sinograms.units != LINE_INTEGRALS:
            check_line_integrals(sinogram, self.sinograms.name)
        truncated, grid = is_truncated(sinogram), self.geometry
        if self.uses_projector:
            grid = fit_grid_to_object(sinogram, self.geometry, truncated)
        return _Row(sinogram, truncated, grid.size)

    def _attach_fbp(self, windows: Iterable[_Window]) -> Iterator[_Row]:
        """Yield each window's center with its FBP, on a grid that all its neighbors can crop."""

        def get_key(window: _Window) -> tuple[int, bool]:
            return max(row.grid_size for row in window), _get_center(window).is_truncated

        def compute_fbp(key: tuple[int, bool], group: list[_Window]) -> np.ndarray:
            grid_size, truncated = key
            projector = Projector(self.geometry.replace(size=grid_size), self.engine)
            sinograms = [_get_center(window).sinogram for window in group]
            return projector.fbp(sinograms, self.filter, truncated)

        for batch in split_batches(windows, self._batch_size):
            for window, fbp in zip(batch, map_groups(compute_fbp, get_key, batch), strict=True):
                yield _get_center(window)._replace(fbp=fbp)

    def _reconstruct_centers(self, windows: Iterable[_Window]) -> Iterator[np.ndarray]:
        for batch in split_batches(windows, self._batch_size):
            for image in self._apply_method(batch):
                require(np.isfinite(image).all(), f"{self.card.name} returned NaN or infinity")
                yield to_hu(image, self.mu_water) if self.units == "hu" else image

    def _apply_method(self, windows: list[_Window]) -> Iterable[np.ndarray]:
        """Return the attenuation of each window's center slice."""
        if not isinstance(self.method, Reconstructor):
            return self._apply_predictor(self.method, windows)
        if not self.uses_projector:
            return [_get_center(window).fbp for window in windows]

        def get_key(window: _Window) -> tuple[int, bool]:
            return _get_center(window).grid_size, _get_center(window).is_truncated

        return map_groups(functools.partial(self._apply_solver, self.method), get_key, windows)

    def _apply_predictor(
        self, predictor: Predictor, windows: list[_Window]
    ) -> Iterator[np.ndarray]:
        batch_size = compute_batch_size(self.geometry.size**2, PREDICTOR_BATCH_PIXELS)
        noise_level = self.noise_level  # As attenuation.
        if noise_level is not None and self.units == "hu":
            noise_level *= self.mu_water / 1000
        elif noise_level is not None and self.card.units == "hu":
            batch_size = 1  # Each window has its own HU scale, and a batch has one noise level.
        for batch in split_batches(windows, batch_size):
            fbp_slices = _stack_fbp(batch, self.geometry.size)
            if self.card.units != "hu":
                yield from predict_windows(predictor, fbp_slices, noise_level)
                continue
            mu_water = np.fromiter(map(self._choose_mu_water, fbp_slices), np.float32)
            hu_slices = to_hu(fbp_slices / mu_water[:, None, None, None], 1)
            hu_noise_level = noise_level and 1000 * noise_level / float(mu_water[0])
            restored = predict_windows(predictor, hu_slices, hu_noise_level)
            yield from to_attenuation(restored, 1) * mu_water[:, None, None]

    def _choose_mu_water(self, fbp_slices: np.ndarray) -> float:
        """Return the attenuation that an HU model receives as 0 HU, for all slices of a window.

        Without an HU scale it is the mass-weighted mean attenuation of the whole window.
        """
        if self.units == "hu":
            return self.mu_water
        positive = np.maximum(fbp_slices, 0).astype(float)
        return max(np.square(positive).sum() / (positive.sum() + 1e-30), 1e-30)

    def _apply_solver(
        self, reconstructor: Reconstructor, key: tuple[int, bool], windows: list[_Window]
    ) -> Iterator[np.ndarray]:
        grid_size, truncated = key
        grid = self.geometry.replace(size=grid_size)
        if key not in self._solvers:
            self._solvers[key] = reconstructor.create_solver(grid, truncated)
        for batch in split_batches(windows, compute_batch_size(grid_size**2, BATCH_PIXELS)):
            sinograms = np.array([_get_center(window).sinogram for window in batch])
            fbp_slices = _stack_fbp(batch, grid_size) if len(batch[0]) > 1 else None
            images = self._solvers[key](sinograms[..., None], fbp_slices)[..., 0]
            residuals = Projector(grid, "keras").project(images) - sinograms
            self._squared_residual += np.square(residuals, dtype=float).sum()
            self._squared_signal += np.square(sinograms, dtype=float).sum()
            yield from (_crop_center(image, self.geometry.size).copy() for image in images)


def _get_center(window: _Window) -> _Row:
    return window[len(window) // 2]


def _crop_center(image: np.ndarray, size: int) -> np.ndarray:
    margin = (len(image) - size) // 2
    return image[margin : margin + size, margin : margin + size]


def _stack_fbp(windows: Iterable[_Window], size: int) -> np.ndarray:
    """Return the FBP images of B windows of C slices as `(B, size, size, C)`."""
    return stack_windows([_crop_center(row.fbp, size) for row in window] for window in windows)
