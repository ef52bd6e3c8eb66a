"""The distance-driven projector with its geometry as tensors: one compile serves all scans.

Images are `(size, size, slices)`. Sinograms are `(2, views / 2, bins, slices)`: the views that
cross rows, then those that cross columns, each group padded with views of zero weight.
"""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np

WINDOWS = {
    "ram-lak": np.ones_like,
    "shepp-logan": np.sinc,
    "cosine": lambda f: np.cos(np.pi * f),
    "hann": lambda f: np.cos(np.pi * f) ** 2,
}


def create_scan(degrees, view_capacity, bin_count, spacing=1.0, source_distance=np.inf, shift=0.0):
    """Geometry tensors for evenly spaced views. Lengths are in pixels, at the rotation axis."""
    theta = np.radians(degrees)
    by_rows = np.abs(np.cos(theta)) >= np.abs(np.sin(theta))
    angles = np.repeat([[0], [np.pi / 2]], view_capacity // 2, 1)
    is_used = np.zeros(angles.shape)
    for group, members in enumerate((theta[by_rows], theta[~by_rows])):
        angles[group, : len(members)], is_used[group, : len(members)] = members, 1
    cos, sin = np.cos(angles), np.sin(angles)
    terms = np.array(
        [cos / spacing, -sin / spacing, -sin / source_distance, -cos / source_distance]
    )
    terms[:, 1] = terms[[1, 0, 3, 2], 1]
    edges = np.arange(bin_count + 1) - bin_count / 2 - shift
    fan_angles = np.arctan((edges[:-1] + 0.5) * spacing / source_distance)
    slope = np.abs(
        [np.cos(angles[0, :, None] - fan_angles), np.sin(angles[1, :, None] - fan_angles)]
    )
    scan = {
        "terms": terms,
        "edges": edges,
        "scale": is_used[..., None] / slope,
        "is_used": is_used,
        "cosines": np.cos(fan_angles),
        "view_weight": np.pi / len(theta),
    }
    return {name: np.asarray(value, np.float32) for name, value in scan.items()}


@functools.cache
def create_filter_matrix(bin_count, name="ram-lak"):
    length = 1 << (2 * bin_count - 1).bit_length()
    lag = np.minimum(np.arange(length), length - np.arange(length))
    kernel = np.where(lag % 2, -1 / (np.pi * np.maximum(lag, 1)) ** 2, 0)
    kernel[0] = 0.25
    kernel = np.fft.irfft(np.fft.rfft(kernel).real * WINDOWS[name](np.fft.rfftfreq(length)))
    index = np.arange(bin_count)
    return jnp.asarray(kernel[index[:, None] - index], jnp.float32)


def create_integrator(lines):
    """A function for the integral of `(count, length, slices)` step functions up to a position."""
    length, slice_count = lines.shape[1:]
    starts = (jnp.cumsum(lines, 1) - lines).reshape(-1, slice_count)
    tables = jax.lax.optimization_barrier((starts, lines.reshape(-1, slice_count)))

    def integrate(line_index, position):
        position = jnp.clip(position, 0, length)
        cell = jnp.minimum(position.astype(jnp.int32), length - 1)
        index = line_index[:, None, None] * length + cell
        start, value = (
            x.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False) for x in tables
        )
        return start + (position - cell)[..., None] * value

    return integrate


def sum_terms(compute_terms, arguments, shape):
    """Sum `compute_terms(*arguments)` over its first axis, in chunks that bound the memory."""
    count, chunk_count = len(arguments[0]), 1
    limit = 2**22 if jax.default_backend() == "cpu" else 2**27
    while count * math.prod(shape) > limit * chunk_count and count % (2 * chunk_count) == 0:
        chunk_count *= 2
    if chunk_count == 1:
        return compute_terms(*arguments).sum(0)
    chunks = [x.reshape(chunk_count, -1, *x.shape[1:]) for x in arguments]
    return jax.lax.scan(
        lambda total, chunk: (total + compute_terms(*chunk).sum(0), None), jnp.zeros(shape), chunks
    )[0]


def project_group(terms, edges, lines):
    size, (n0, n1, d0, d1), integrate = len(lines), terms[..., None], create_integrator(lines)
    across = jnp.arange(size)[:, None, None] - (size - 1) / 2
    denominator = n0 - edges * d0
    offset, slope, row_weights = jax.lax.optimization_barrier(
        (
            edges / denominator + size / 2,
            (edges * d1 - n1) / denominator,
            1 / (n0 + (n0 * d1 - n1 * d0) * across),
        )
    )

    def compute_terms(row, row_weight):
        position = offset + slope * (row[:, None, None] - (size - 1) / 2)
        return integrate(row, position) * row_weight[..., None]

    shape = (*offset.shape, lines.shape[-1])
    total = sum_terms(compute_terms, (jnp.arange(size), row_weights), shape)
    return jnp.diff(total, axis=1) * (denominator[:, 1:] * denominator[:, :-1])[..., None]


def compute_projection(scan, images, pixel_size=1.0):
    groups = [
        project_group(scan["terms"][:, group] * pixel_size, scan["edges"], lines)
        for group, lines in enumerate((images, images.swapaxes(0, 1)))
    ]
    return jnp.stack(groups) * (scan["scale"] * pixel_size)[..., None]


def backproject_group(terms, edges, lines, size, depth_weighted):
    integrate = create_integrator(lines * jnp.sign(terms[0])[:, None, None])
    along, across = jnp.arange(size + 1) - size / 2, jnp.arange(size)[:, None] - (size - 1) / 2

    def compute_terms(view, n0, n1, d0, d1):
        def compute_depth(along):
            return d0 * along + d1 * across + 1

        def integrate_to(along):
            return integrate(view, (n0 * along + n1 * across) / compute_depth(along) - edges[0])

        if not depth_weighted:
            return integrate_to(along)
        overlap = integrate_to(along[1:]) - integrate_to(along[:-1])
        return overlap / compute_depth(along[:-1] + 0.5)[..., None]

    shape = (size, size + (not depth_weighted), lines.shape[-1])
    total = sum_terms(compute_terms, (jnp.arange(len(lines)), *terms[..., None, None]), shape)
    return total if depth_weighted else jnp.diff(total, axis=1)


def compute_backprojection(scan, sinograms, size, depth_weighted=False):
    rows, columns = (
        backproject_group(scan["terms"][:, group], scan["edges"], lines, size, depth_weighted)
        for group, lines in enumerate(sinograms * scan["scale"][..., None])
    )
    return rows + columns.swapaxes(0, 1)


def apply_filter(scan, sinograms, matrix):
    cosines = scan["cosines"][:, None]
    filtered = jnp.einsum("ab,gvbs->gvas", matrix, sinograms * cosines, precision="highest")
    return filtered * cosines * scan["view_weight"]


def compute_fbp(scan, sinograms, matrix, size, depth_weighted=True):
    return compute_backprojection(scan, apply_filter(scan, sinograms, matrix), size, depth_weighted)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def project(size, scan, images):
    return compute_projection(scan, images)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def backproject(size, scan, sinograms):
    return compute_backprojection(scan, sinograms, size)


project.defvjp(
    lambda size, scan, x: (compute_projection(scan, x), scan),
    lambda size, scan, y: (None, compute_backprojection(scan, y, size)),
)
backproject.defvjp(
    lambda size, scan, y: (compute_backprojection(scan, y, size), scan),
    lambda size, scan, x: (None, compute_projection(scan, x)),
)


def compute_consistency_change(scan, matrix, images, sinograms, step_count):
    """As the `DataConsistency` layer, with step lengths that are constants to the gradient."""

    def dot(a, b):
        return jax.lax.stop_gradient((a * b).reshape(-1, a.shape[-1]).sum(0))

    size = len(images)
    weighted = apply_filter(scan, sinograms - project(size, scan, images), matrix)
    change, direction, previous = 0, 0, 1
    for _ in range(step_count):
        gradient = backproject(size, scan, weighted)
        norm = dot(gradient, gradient)
        direction, previous = gradient + norm / previous * direction, norm + 1e-20
        projection = project(size, scan, direction)
        weighted_projection = apply_filter(scan, projection, matrix)
        length = norm / (dot(projection, weighted_projection) + 1e-20)
        change, weighted = change + length * direction, weighted - length * weighted_projection
    return change
