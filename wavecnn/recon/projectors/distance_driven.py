"""The distance-driven projector and its exact adjoint, in `keras.ops`.

Each view crosses the image's rows, or its columns if those are closer to perpendicular. The
geometry's `RayMapping` maps the edges of a row's pixels to the detector coordinate `t`. A pixel's
weight in a bin is the overlap of their intervals of `t`.

Both directions are loops of gathers and multiply-adds with the slices as the innermost axis, so
that a batch shares one computation of the weights and fills the processor's vector lanes.
"""

import functools
import math
from collections.abc import Callable

import numpy as np
from keras import ops

from wavecnn.layers.base import Tensor
from wavecnn.recon.geometry import Geometry

MIN_UNROLLED_WORKLOAD = 2**20
"""The pixels times views of one sweep, below which compile time outweighs loop unrolling."""

Gather = Callable[[Tensor], Tensor]


class DistanceDrivenOperator:
    """An `Operator` between `(slices, size, size)` images and `(slices, views, bins)` sinograms.

    Args:
        geometry: The scan.
        depth_weighted: Divide each pixel by its relative depth, as a divergent beam's FBP does.
    """

    def __init__(self, geometry: Geometry, depth_weighted: bool = False) -> None:
        self.domain_shape, self.range_shape = geometry.image_shape, geometry.sinogram_shape
        angles = np.radians(geometry.angles)
        crosses_rows = np.abs(np.cos(angles)) >= np.abs(np.sin(angles))
        view_groups = [np.flatnonzero(crosses_rows), np.flatnonzero(~crosses_rows)]
        self._view_order = np.argsort(np.concatenate(view_groups))
        self._sweeps = [
            _Sweep(geometry, view_indices, transposed, depth_weighted)
            for transposed, view_indices in zip((False, True), view_groups, strict=True)
            if len(view_indices)
        ]

    def project(self, images: Tensor) -> Tensor:
        projections = [sweep.project(images) for sweep in self._sweeps]
        return ops.take(ops.concatenate(projections, axis=1), self._view_order, axis=1)

    def backproject(self, sinograms: Tensor) -> Tensor:
        first, *others = (sweep.backproject(sinograms) for sweep in self._sweeps)
        return sum(others, first)


class _Sweep:
    """The views that cross the image's rows or, if `transposed`, its columns."""

    def __init__(
        self, geometry: Geometry, view_indices: np.ndarray, transposed: bool, depth_weighted: bool
    ) -> None:
        self.geometry, self.view_indices = geometry, view_indices
        self.depth_weighted = depth_weighted
        self.axes = (2, 1, 0) if transposed else (1, 2, 0)
        angles = np.radians(geometry.angles)[view_indices]
        self.mapping = geometry.create_ray_mapping(angles, transposed)

        ray_angles = angles[:, None] - geometry.compute_fan_angles(np.arange(geometry.bins))
        cosines = np.abs(np.sin(ray_angles) if transposed else np.cos(ray_angles))
        # Rays parallel to the rows miss the image, so the floor only keeps their scale finite.
        path_lengths = geometry.pixel_size / np.maximum(cosines, 1e-3)
        self.scale = path_lengths / np.diff(self.mapping.bin_edges)

        min_footprint, max_footprint = self.mapping.compute_footprint_range()
        self.pixel_tap_count = min(geometry.size, math.ceil(1 / min_footprint - 1e-6) + 1)
        self.bin_tap_count = min(geometry.bins, math.ceil(max_footprint - 1e-6) + 1)

    def project(self, images: Tensor) -> Tensor:
        to_tensor = functools.partial(ops.convert_to_tensor, dtype=images.dtype)
        mapping, size, tap_count = self.mapping, self.geometry.size, self.pixel_tap_count
        view = [to_tensor(coefficient[:, None]) for coefficient in mapping.coefficients]
        lower, upper = to_tensor(mapping.bin_edges[:-1]), to_tensor(mapping.bin_edges[1:])

        def add_row(total: Tensor, gather_pixels: Gather, row_index: Tensor) -> Tensor:
            across = ops.cast(row_index, images.dtype) - (size - 1) / 2
            start = ops.minimum(
                mapping.map_to_row(view, lower, across), mapping.map_to_row(view, upper, across)
            )
            first_pixel = ops.floor(ops.clip(start + size / 2, 0, size - tap_count))
            along, pixel_indices = first_pixel - size / 2, ops.cast(first_pixel, "int32")
            edges = [
                _clamp_values(mapping.map_to_detector(view, along + tap, across), lower, upper)
                for tap in range(tap_count + 1)
            ]
            for tap in range(tap_count):
                weights = ops.abs(edges[tap + 1] - edges[tap])
                if self.depth_weighted:
                    weights /= mapping.compute_relative_depth(view, along + (tap + 0.5), across)
                total += gather_pixels(pixel_indices + tap) * weights[..., None]
            return total

        rows = ops.transpose(images, self.axes)
        total = _accumulate_lines(add_row, rows, self.scale.shape, tap_count)
        return ops.transpose(total, (2, 0, 1)) * to_tensor(self.scale)

    def backproject(self, sinograms: Tensor) -> Tensor:
        to_tensor = functools.partial(ops.convert_to_tensor, dtype=sinograms.dtype)
        mapping, size, tap_count = self.mapping, self.geometry.size, self.bin_tap_count
        coefficients = [to_tensor(coefficient) for coefficient in mapping.coefficients]
        along = to_tensor(np.arange(size) - size / 2)
        across = to_tensor(np.arange(size)[:, None] - (size - 1) / 2)

        def add_view(total: Tensor, gather_bins: Gather, view_index: Tensor) -> Tensor:
            view = [ops.take(coefficient, view_index) for coefficient in coefficients]
            left = mapping.map_to_detector(view, along, across)
            right = mapping.map_to_detector(view, along + 1, across)
            lower, upper = ops.minimum(left, right), ops.maximum(left, right)
            start = mapping.convert_to_bins(lower) + (self.geometry.center + 0.5)
            first_bin = ops.floor(ops.clip(start, 0, self.geometry.bins - tap_count))
            bin_indices = ops.cast(first_bin, "int32")
            edges = [
                _clamp_values(edge, lower, upper)
                for edge in mapping.compute_bin_edges(first_bin, tap_count + 1)
            ]
            for tap in range(tap_count):
                weights = edges[tap + 1] - edges[tap]
                if self.depth_weighted:
                    weights /= mapping.compute_relative_depth(view, along + 0.5, across)
                total += gather_bins(bin_indices + tap) * weights[..., None]
            return total

        scaled = ops.take(sinograms, self.view_indices, axis=1) * to_tensor(self.scale)
        views = ops.transpose(scaled, (1, 2, 0))
        total = _accumulate_lines(add_view, views, (size, size), tap_count)
        return ops.transpose(total, np.argsort(self.axes).tolist())


def _clamp_values(values: Tensor, lower: Tensor, upper: Tensor) -> Tensor:
    """Clip `values` to the broadcast bounds `lower` and `upper`."""
    return ops.minimum(ops.maximum(values, lower), upper)


def _accumulate_lines(
    add_line: Callable[[Tensor, Gather, Tensor], Tensor],
    lines: Tensor,
    output_shape: tuple[int, ...],
    tap_count: int,
) -> Tensor:
    """Fold `add_line(total, gather, line_index)` over `(line count, line length, slices)`.

    Each iteration adds several lines, since reading and writing the total dominates the run time.
    """
    line_count, line_length = lines.shape[:2]
    is_small = line_count * math.prod(output_shape) < MIN_UNROLLED_WORKLOAD
    unroll = max(1, min(1 if is_small else 8, 24 // tap_count, line_count))
    slice_count = ops.shape(lines)[2]
    padded = ops.pad(lines, ((0, -line_count % unroll), (0, 0), (0, 0)))
    samples = ops.reshape(padded, (-1, slice_count))

    def add_lines(iteration: Tensor, total: Tensor) -> Tensor:
        for offset in range(unroll):
            line_index = iteration * unroll + offset

            def gather(indices: Tensor, start: Tensor = line_index * line_length) -> Tensor:
                return ops.take(samples, indices + start, axis=0)

            total = add_line(total, gather, ops.minimum(line_index, line_count - 1))
        return total

    total = ops.zeros((*output_shape, slice_count), lines.dtype)
    return ops.fori_loop(0, math.ceil(line_count / unroll), add_lines, total)
