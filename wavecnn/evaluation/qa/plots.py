"""The figures of the `qa` page."""

import math

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from wavecnn.evaluation.figures import draw_image, draw_legend, draw_square
from wavecnn.evaluation.qa.measurements import PATCH_WINDOW
from wavecnn.evaluation.qa.regions import crop_roi
from wavecnn.evaluation.qa.results import ConditionResult

ERROR_LIMIT_HU = 100.0


def plot_nps(conditions: list[ConditionResult]) -> Figure:
    """Plot the methods' noise power spectra, in one panel for each condition."""
    figure, panels = _create_panels(conditions, "noise power spectrum (HU² mm²)")
    for axes, condition in zip(panels, conditions, strict=True):
        for measurements in condition.methods.values():
            axes.semilogy(measurements["noise"]["frequency"], measurements["noise"]["curve"])
    draw_legend(panels[0], dict(zip(conditions[0].methods, panels[0].lines, strict=True)))
    return figure


def plot_ttf(conditions: list[ConditionResult]) -> Figure:
    """Plot the methods' task transfer functions, in one panel for each condition."""
    figure, panels = _create_panels(conditions, "TTF (dashed: low contrast)")
    for axes, condition in zip(panels, conditions, strict=True):
        for measurements in condition.methods.values():
            high, low = (measurements["transfer"][contrast] for contrast in ("high", "low"))
            (line,) = axes.plot(high["frequency"], high["curve"])
            axes.plot(low["frequency"], low["curve"], "--", color=line.get_color())
        axes.set_ylim(0, 1.25)
    draw_legend(panels[0], dict(zip(conditions[0].methods, panels[0].lines[::2], strict=True)))
    return figure


def plot_worst_patches(condition: ConditionResult, patch_size: int) -> Figure:
    """Plot the tested model's worst patch in each displayed object.

    Args:
        condition: The results.
        patch_size: The side length of a patch, in pixels.

    Returns:
        A figure with one row for each object: the model's result, the patch in the ground truth
        and in each method's result, and the model's error.
    """
    model_label, measurements = list(condition.methods.items())[-1]
    row_count, column_count = len(measurements["worst_patches"]), len(condition.images) + 2
    figure = Figure((2 * column_count, 2.15 * row_count), layout="constrained")
    grid = figure.subplots(row_count, column_count, squeeze=False)
    for index, patch in enumerate(measurements["worst_patches"]):
        full_axes, *patch_axes, error_axes = grid[index]
        row, column = patch["row"], patch["column"]
        crops = {
            label: crop_roi(images[index], row, column, patch_size)
            for label, images in condition.images.items()
        }
        draw_image(full_axes, condition.images[model_label][index], "gray", PATCH_WINDOW)
        draw_square(full_axes, row - patch_size // 2, column - patch_size // 2, patch_size)
        for axes, crop in zip(patch_axes, crops.values(), strict=True):
            draw_image(axes, crop, "gray", PATCH_WINDOW)
        error = crops[model_label] - crops["truth"]
        draw_image(error_axes, error, "RdBu_r", (-ERROR_LIMIT_HU, ERROR_LIMIT_HU))
        for axes, title in zip(grid[index], [patch["image"], *crops, "model error"], strict=True):
            axes.set_title(title, fontsize="small", parse_math=False)
    return figure


def _create_panels(conditions: list[ConditionResult], y_label: str) -> tuple[Figure, list[Axes]]:
    column_count = min(3, len(conditions))
    row_count = math.ceil(len(conditions) / column_count)
    figure = Figure((4 * column_count, 3.2 * row_count), layout="constrained")
    for index, condition in enumerate(conditions):
        axes = figure.add_subplot(row_count, column_count, index + 1)
        axes.set(xlabel="spatial frequency (cycles/mm)", ylabel=y_label)
        axes.set_title(condition.label, fontsize="medium")
    return figure, figure.axes
