"""Restoring arrays and series."""

import functools
import logging
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import overload

import numpy as np
from numpy.typing import ArrayLike

from wavecnn import presets
from wavecnn.core.card import Card
from wavecnn.core.errors import require
from wavecnn.core.fov_mask import mark_fov_padding, select_ct_series
from wavecnn.core.series import Series, Slice
from wavecnn.inference.color import apply_to_color
from wavecnn.inference.noise_level import check_noise_level
from wavecnn.io.options import ReadOptions
from wavecnn.presets import ModelLike
from wavecnn.presets.loaders import create_input_domain_error
from wavecnn.runtime.predictor import Predictor
from wavecnn.runtime.streams import BATCH_PIXELS, compute_batch_size, iterate_batches
from wavecnn.runtime.tiling import predict_windows
from wavecnn.runtime.windows import (
    Context,
    check_context,
    iterate_windows,
    split_context_runs,
    stack_windows,
)

log = logging.getLogger(__name__)

MAX_CHANNEL_COUNT = 4
"""A last axis of up to this size is taken for color channels, not for an image's width."""

SliceCallback = Callable[[Series, int, Slice, Slice], None]
"""Called with a series, a slice's index, the input slice and the restored slice."""


@dataclass(frozen=True)
class RestoreSettings:
    """The `strength`, `context` and `noise_level` arguments of `restore`."""

    strength: float = 1.0
    context: Context = "auto"
    noise_level: float | None = None

    def __post_init__(self) -> None:
        require(
            0 <= self.strength <= 1,
            f"`strength` must be from 0 to 1. Received: strength={self.strength:g}",
        )
        check_context(self.context)

    def check_card(self, card: Card) -> None:
        """Raise `InputError` if the model of `card` cannot restore images with these settings."""
        if card.takes != "image":
            raise create_input_domain_error(card)
        check_noise_level(self.noise_level, card)

    def warn_if_context_ignored(self, card: Card) -> None:
        """Log a warning if a volume was declared to a model that takes single slices."""
        if self.context == "volume" and not card.context_slices:
            log.warning('%s uses no neighboring slices: `context="volume"` is ignored', card.name)

    def count_neighbors(self, series: Series, card: Card) -> int:
        """Return the number of slices on each side that the model of `card` sees in `series`."""
        if not card.context_slices:
            return 0
        if self.context == "auto" and series.origin and series.origin.members:
            return 0  # A slice spacing in separate image files does not establish their order.
        runs = split_context_runs(series.grid, self.context)
        return card.context_slices if len(runs) < len(series) else 0

    def format_derivation(self, series: Series, card: Card, weights_digest: str | None) -> str:
        """Return the `Series.derivation` of the restoration of `series` by a model."""
        parts = [f"restored by {card.name}"]
        if weights_digest:
            parts.append(f"weights {weights_digest[:12]}")
        if self.strength != 1:
            parts.append(f"strength {self.strength:g}")
        if self.noise_level is not None:
            parts.append(f"noise level {self.noise_level:g}")
        if neighbor_count := self.count_neighbors(series, card):
            parts.append(f"context {self.context} ({neighbor_count} neighbors on each side)")
        elif self.context != "auto":
            parts.append(f"context {self.context} (no neighbors)")
        return ", ".join(parts)


@overload
def restore(
    images: Series,
    model: ModelLike | None = None,
    strength: float = 1,
    *,
    units: str | None = None,
    context: Context = "auto",
    noise_level: float | None = None,
) -> Series: ...


@overload
def restore(
    images: ArrayLike,
    model: ModelLike | None = None,
    strength: float = 1,
    *,
    units: str | None = None,
    context: Context = "auto",
    noise_level: float | None = None,
) -> np.ndarray: ...


def restore(
    images: Series | ArrayLike,
    model: ModelLike | None = None,
    strength: float = 1,
    *,
    units: str | None = None,
    context: Context = "auto",
    noise_level: float | None = None,
) -> Series | np.ndarray:
    """Remove noise or streaks from images in memory.

    The model sees a CT scanner's padding as air, and the padding is returned unchanged. A model
    that is not for CT also restores a series that was read from color files.

    Args:
        images: A series from `wavecnn.io.read`, or an array of `(H, W)`, `(slices, H, W)` or
            `(slices, H, W, 1)` in the model's units.
        model: A preset's or baseline's name, a `.keras` file or a model. By default `low-dose-ct`
            for DICOM CT, `sparse-view` for other input in HU, and `denoise` for the rest.
        strength: The fraction of the model's correction to apply, from 0 to 1.
        units: `"hu"` for images that state no units, such as an array.
        context: Which slices a model that was trained with neighbors may use as such. `"auto"`:
            those within one regularly spaced volume of a series, and never those of an array.
            `"volume"`: declares the slices one volume, in order. `"none"`: none.
        noise_level: The standard deviation of the noise to remove, in the units of `images`. By
            default the model estimates it.

    Returns:
        A series for a series. Otherwise a floating-point array with the shape of `images`.

    Raises:
        InputError: An argument is out of range, the model does not fit the images, or its card does
            not accept `noise_level`.

    Examples:
        >>> noisy = np.random.default_rng(0).normal(100, 10, (2, 32, 32))
        >>> restored = restore(noisy, "wavelet", noise_level=10)
        >>> restored.shape, bool(restored.std() < 5)
        ((2, 32, 32), True)
    """
    settings = RestoreSettings(strength, context, noise_level)
    if isinstance(images, Series):
        series = images
    else:
        array = np.asarray(images)
        stack = array[..., 0] if array.ndim == 4 and array.shape[-1] == 1 else array
        model_units = None if model is None else presets.read_model_card(model).units
        series = Series.from_array(stack, units=model_units)
    series = ReadOptions(units=units).apply_to(series)
    if model is None:
        model = presets.select_default_model(series)
    card = presets.read_model_card(model)
    settings.check_card(card)
    (series,) = select_compatible_series([series], card)
    settings.warn_if_context_ignored(card)
    predictor = presets.load_predictor(model)
    restored = apply_predictor(series, predictor, settings)
    if not isinstance(images, Series):
        return restored.pixels.reshape(array.shape)
    derivation = settings.format_derivation(series, card, predictor.weights_digest)
    return restored.replace(derivation=derivation).load_into_memory()


def select_compatible_series(series_list: list[Series], card: Card) -> list[Series]:
    """Select the series that an image model can restore, and mark the padding of those in HU.

    Args:
        series_list: The candidates. For a CT model, those that are not CT in HU are logged.
        card: The model's card.

    Returns:
        At least one series, in the order given.

    Raises:
        InputError: No series fits the model, or one has color channels as its last axis.
    """
    if card.takes != "image":
        raise create_input_domain_error(card)
    for series in series_list:
        require(
            len(series.shape) == 2 or not series.shape[2] <= MAX_CHANNEL_COUNT < series.shape[1],
            f"{series.name} must be (slices, H, W), not channels last. Received: "
            f"shape={series.shape}",
        )
    if card.units == "hu":
        series_list = select_ct_series(series_list, card.name, "; a model that fits is denoise")
    return [mark_fov_padding(series) if series.units == "hu" else series for series in series_list]


def restore_series(
    series: Series,
    model: ModelLike,
    strength: float = 1,
    *,
    context: Context = "auto",
    noise_level: float | None = None,
) -> Series:
    """Restore a series lazily, without checking its units or searching it for padding.

    Args:
        series: Images in the model's units, as from `select_compatible_series`.
        model: As for `restore`, but with no default.
        strength: As for `restore`.
        context: As for `restore`.
        noise_level: As for `restore`.

    Returns:
        A series that computes each batch of slices when it is read.

    Raises:
        InputError: An argument is out of range, or the model does not accept it.
    """
    settings = RestoreSettings(strength, context, noise_level)
    predictor = presets.load_predictor(model)
    settings.check_card(predictor.card)
    return apply_predictor(series, predictor, settings)


def apply_predictor(
    series: Series,
    predictor: Predictor,
    settings: RestoreSettings,
    slice_callback: SliceCallback | None = None,
) -> Series:
    """Return the lazy restoration of `series`, which holds a few batches of slices at a time."""
    restore_chroma = functools.partial(_restore_grayscale, predictor=predictor, settings=settings)
    restore_gray = functools.partial(restore_chroma, slice_callback=slice_callback)
    if predictor.card.units == "hu":
        return restore_gray(series)  # Reading a color slice then raises `InputError`.
    return apply_to_color(series, restore_gray, restore_chroma)


def _restore_grayscale(
    series: Series,
    predictor: Predictor,
    settings: RestoreSettings,
    slice_callback: SliceCallback | None = None,
) -> Series:
    card = predictor.card
    radius = settings.count_neighbors(series, card)
    runs = split_context_runs(series.grid, settings.context) if radius else [range(len(series))]
    batch_size = compute_batch_size(math.prod(series.shape[-2:]), BATCH_PIXELS)

    def iterate_inputs() -> Iterator[tuple[Slice, np.ndarray]]:
        for original in series:
            yield original, original.fill_padding_if_hu(series.units)

    def iterate_results() -> Iterator[tuple[Slice, Slice]]:
        for batch in iterate_batches(iterate_windows(iterate_inputs(), runs, radius), batch_size):
            windows = stack_windows([pixels for _, pixels in window] for window in batch)
            outputs = predict_windows(predictor, windows, settings.noise_level)
            require(
                np.isfinite(outputs).all(),
                f"{card.name} returned NaN or infinity for {series.name}",
            )
            for window, center, output in zip(batch, windows[..., radius], outputs, strict=True):
                original, _ = window[radius]
                yield original, blend_result(original, center, output, settings.strength)

    def stream() -> Iterator[Slice]:
        for index, (original, restored) in enumerate(iterate_results()):
            if slice_callback:
                slice_callback(series, index, original, restored)
            yield restored

    return series.replace(stream=stream)


def blend_result(
    original: Slice, model_input: np.ndarray, model_output: np.ndarray, strength: float = 1
) -> Slice:
    """Apply `strength` times a model's correction to `original`, except in its padding."""
    pixels, dtype = model_output, original.pixels.dtype
    if strength != 1 or dtype != model_output.dtype:
        # Adding the correction also preserves the digits of a float64 input.
        pixels = original.pixels + strength * np.subtract(model_output, model_input, dtype=dtype)
    if original.padding is not None:
        pixels = np.where(original.padding, original.pixels, pixels)
    return Slice(pixels, original.padding)
