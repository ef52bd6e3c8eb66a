"""A report of the residual (input minus output) of a restoration, which needs no ground truth."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from wavecnn.core.series import Series, Slice

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_SAMPLE_COUNT = 12
MAX_CROP_SIZE = 1024


class _Sample(NamedTuple):
    heading: str
    is_hu: bool
    original: np.ndarray
    restored: np.ndarray


class Removal:
    """A slice callback that reports what a restoration removed.

    Pass an instance to `wavecnn.restore_files` as `observe`, then call `to_html`. It keeps the
    slices at the quartiles of each series, 12 at most in total, cropped to the central
    1024 x 1024 pixels.

    Examples:
        >>> import numpy as np, wavecnn
        >>> np.save("noisy.npy", np.random.default_rng(0).normal(size=(32, 32)))
        >>> removal = wavecnn.evaluation.Removal()
        >>> _ = wavecnn.restore_files("noisy.npy", "restored.npy", "median", observe=removal)
        >>> "standard deviation" in removal.to_html()
        True
    """

    def __init__(self) -> None:
        self._samples: list[_Sample] = []

    def __call__(self, series: Series, index: int, original: Slice, restored: Slice) -> None:
        """Record a slice if it is at a quartile of its series.

        Args:
            series: The series that is being restored.
            index: The zero-based index of the slice in `series`.
            original: The slice before restoration.
            restored: The slice after restoration.
        """
        quartile_indices = {len(series) * quarter // 4 for quarter in (1, 2, 3)}
        if index not in quartile_indices or len(self._samples) >= MAX_SAMPLE_COUNT:
            return
        # `series.name` is a path, which can contain a patient's name.
        series_number = series.origin.details.get("number") if series.origin else None
        source = f"Patient {series.patient}, series {series_number}" if series_number else "Image"
        heading = f"{source}, slice {index + 1} of {len(series)}"
        crop = tuple(
            slice(max(0, length - MAX_CROP_SIZE) // 2, (length + MAX_CROP_SIZE) // 2)
            for length in series.shape[-2:]
        )
        is_hu = series.units == "hu"
        crops = (
            image.fill_padding_if_hu(series.units)[crop].copy() for image in (original, restored)
        )
        self._samples.append(_Sample(heading, is_hu, *crops))

    def to_html(self) -> str:
        """Return a self-contained page with the input, output and residual of each sample."""
        from wavecnn.evaluation.reports.pages import render_page

        sections = map(_create_section, self._samples)
        return render_page("residual.html", "wavecnn: what was removed", sections=sections)


def _create_section(sample: _Sample) -> tuple[str, str, Figure]:
    """Return the heading, caption and figure of `sample`."""
    from wavecnn.evaluation.figures import SOFT_TISSUE, plot_residual

    heading, is_hu, original, restored = sample
    low, high = SOFT_TISSUE if is_hu else np.percentile(restored, [0.1, 99.9]).tolist()
    residual, unit = original - restored, " HU" if is_hu else ""
    caption = (
        f"Display window: {low:.4g} to {high:.4g}{unit}. The residual has a mean of "
        f"{residual.mean():.3g}{unit} and a standard deviation of {residual.std():.3g}{unit}."
    )
    return heading, caption, plot_residual(original, restored, (low, high))
