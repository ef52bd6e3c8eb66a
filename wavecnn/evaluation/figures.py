"""Figures that compare restored images with their input and ground truth."""

import io

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from matplotlib.lines import Line2D
from matplotlib.patches import Rectangle
from scipy import ndimage

Window = tuple[float, float]
"""The `(low, high)` intensities that are displayed as black and white."""
Region = tuple[slice, slice]
"""The rows and columns of a rectangle in an image."""

SOFT_TISSUE = (-300.0, 400.0)
"""The default display window, in HU."""
ANNOTATION_COLOR = "#f5b800"


def plot_comparison(
    images: dict[str, np.ndarray], window: Window = SOFT_TISSUE, panel_size: float = 3.4
) -> Figure:
    """Plot images side by side, above a magnified region of each.

    Args:
        images: `(H, W)` images by title. The first is the ground truth and the second the
            degraded input; their difference selects the magnified region.
        window: The display window, in the images' units.
        panel_size: The width of one image, in inches.

    Returns:
        A figure with two rows and one column for each image.
    """
    figure = Figure((panel_size * len(images), 2 * panel_size + 0.4), layout="constrained")
    _draw_images_with_zoom(figure.subplots(2, len(images), squeeze=False), images, window)
    return figure


def plot_error_maps(
    truth: np.ndarray, results: dict[str, np.ndarray], window: Window, unit: str
) -> Figure:
    """Plot images, magnified regions and error maps, above a line profile through the region.

    Args:
        truth: The `(H, W)` ground truth.
        results: `(H, W)` images by title, starting with the degraded input.
        window: The display window, in the images' units.
        unit: The label of the intensity axes, such as `"HU"`.

    Returns:
        A figure with one column for `truth` and one for each result.
    """
    images = {"truth": truth, **results}
    figure = Figure((max(2.8 * len(images), 8), 11.5), layout="constrained")
    (upper,), (lower,) = figure.subfigures(2, 1, squeeze=False, height_ratios=(3, 1))
    grid = upper.subplots(3, len(images))
    rows, columns = _draw_images_with_zoom(grid, images, window)
    error_limit = (window[1] - window[0]) / 7
    grid[2, 0].set_axis_off()
    for axes, result in zip(grid[2, 1:], results.values(), strict=True):
        error_map = draw_image(axes, result - truth, "RdBu_r", (-error_limit, error_limit))
    colorbar_axes = grid[2, 0].inset_axes((0.5, 0.1, 0.07, 0.8))
    upper.colorbar(error_map, cax=colorbar_axes, label=f"error ({unit})")

    row, axes = (rows.start + rows.stop) // 2, lower.subplots()
    grid[1, 0].axhline(row - rows.start, color=ANNOTATION_COLOR, linewidth=0.8)
    for image in images.values():
        style = {"color": "black", "linewidth": 2} if image is truth else {"linewidth": 1}
        axes.plot(range(columns.start, columns.stop), image[row, columns], **style)
    axes.set(xlabel=f"column, along row {row} (the line in the magnified region)", ylabel=unit)
    draw_legend(axes, dict(zip(images, axes.lines, strict=True)))
    return figure


def plot_residual(original: np.ndarray, restored: np.ndarray, window: Window) -> Figure:
    """Plot an input, its restoration and their difference, above a magnified region of each.

    Args:
        original: The `(H, W)` input.
        restored: The `(H, W)` output.
        window: The display window of both, in their units.

    Returns:
        A figure whose residual is displayed within three standard deviations of zero.
    """
    figure = Figure((12, 8), layout="constrained")
    grid, residual = figure.subplots(2, 3), original - restored
    images = {"output": restored, "input": original}
    region = _draw_images_with_zoom(grid[:, 1::-1], images, window)
    limit = float(3 * residual.std()) or 1
    for axes, image in zip(grid[:, 2], (residual, residual[region]), strict=True):
        residual_map = draw_image(axes, image, "gray", (-limit, limit))
    grid[0, 2].set_title("residual", fontsize="medium")
    figure.colorbar(residual_map, ax=grid[:, 2], shrink=0.6)
    return figure


def encode_png(figure: Figure) -> bytes:
    """Return `figure` as a PNG file's contents, at 100 dots per inch."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=100)
    return buffer.getvalue()


def draw_image(axes: Axes, image: np.ndarray, colormap: str, window: Window) -> AxesImage:
    """Draw an `(H, W)` image without axis decorations, and return its artist."""
    axes.set_axis_off()
    return axes.imshow(image, cmap=colormap, vmin=window[0], vmax=window[1])


def draw_square(axes: Axes, top: int, left: int, size: int) -> None:
    """Outline the `size` x `size` pixels whose first row and column are `top` and `left`."""
    corner = (left - 0.5, top - 0.5)
    axes.add_patch(
        Rectangle(corner, size, size, fill=False, edgecolor=ANNOTATION_COLOR, linewidth=0.8)
    )


def draw_legend(axes: Axes, lines: dict[str, Line2D]) -> None:
    """Draw a legend of `lines` by label. Labels are user input, and are shown literally."""
    # Matplotlib omits a label that starts with an underscore, and parses `$` as math.
    labels = [f" {label}" for label in lines]
    for text in axes.legend(lines.values(), labels, fontsize="small").get_texts():
        text.set_parse_math(False)


def _draw_images_with_zoom(
    grid: np.ndarray, images: dict[str, np.ndarray], window: Window
) -> Region:
    """Draw `images` in row 0 of `grid` and a region of each in row 1, and return that region."""
    truth, degraded, *_ = images.values()
    rows, columns = _find_most_degraded_region(truth, degraded, window)
    for (full_axes, zoom_axes), (title, image) in zip(grid[:2].T, images.items(), strict=True):
        draw_image(full_axes, image, "gray", window)
        draw_image(zoom_axes, image[rows, columns], "gray", window)
        full_axes.set_title(title, fontsize="medium", parse_math=False)
        draw_square(full_axes, rows.start, columns.start, rows.stop - rows.start)
    return rows, columns


def _find_most_degraded_region(truth: np.ndarray, degraded: np.ndarray, window: Window) -> Region:
    """Return the square, a quarter of the image wide, of highest edge-weighted squared error."""
    size = max(1, min(truth.shape) // 4)
    is_in_window = ndimage.minimum_filter((truth > window[0]) & (truth < window[1]), 5)
    gradient = ndimage.gaussian_gradient_magnitude(np.clip(truth, *window), 1) * is_in_window
    weighted_error = np.sqrt(gradient) * np.square(np.clip(degraded, *window) - truth)
    center = np.unravel_index(ndimage.uniform_filter(weighted_error, size).argmax(), truth.shape)
    top, left = np.clip(np.subtract(center, size // 2), 0, np.subtract(truth.shape, size)).tolist()
    return slice(top, top + size), slice(left, left + size)
