"""The restoration U-Net in plain JAX, with kernels stacked so that Muon can batch them.

convert.py turns these parameters into the Keras model, which gives the same result.
"""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

SLICE_COUNT = 5
CENTER = SLICE_COUNT // 2

Params = dict[str, jax.Array]


def init_params(
    widths: Sequence[int],
    depths: Sequence[int],
    feature_count: int,
    seed: int = 0,
) -> Params:
    """Kernels are HWIO. `blocks_N` is `(block, conv, 3, 3, width, width)`, encoder first."""
    rng = np.random.default_rng(seed)

    def sample_kernel(shape, fan_in, gain=1.0):
        return rng.normal(0, gain / np.sqrt(fan_in), shape).astype(np.float32)

    params = {"output": np.zeros((3, 3, widths[0], 8), np.float32)}
    for level, width in enumerate(widths):
        size = 3 if level == 0 else 1
        params[f"input_{level}"] = sample_kernel((size, size, feature_count, width), size**2 * 12)
        blocks = sample_kernel((depths[level], 2, 3, 3, width, width), 9 * width)
        blocks[:, 1] *= 0.2
        params[f"blocks_{level}"] = blocks
        if level:
            previous = widths[level - 1]
            params[f"down_{level}"] = sample_kernel((4 * previous, width), 4 * previous)
            params[f"up_{level}"] = sample_kernel((width, 4 * previous), width, 0.2)
    return jax.tree.map(jnp.asarray, params)


def space_to_depth(x: jax.Array) -> jax.Array:
    """`(B, H, W, C)` to `(B, H/2, W/2, 4C)`, ordered (row, column, channel)."""
    batch, height, width, channels = x.shape
    x = x.reshape(batch, height // 2, 2, width // 2, 2 * channels)
    return x.swapaxes(2, 3).reshape(batch, height // 2, width // 2, 4 * channels)


def depth_to_space(x: jax.Array) -> jax.Array:
    batch, height, width, channels = x.shape
    x = x.reshape(batch, height, width, 2, channels // 2)
    return x.swapaxes(2, 3).reshape(batch, 2 * height, 2 * width, channels // 4)


def compute_haar_bands(x: jax.Array) -> list[jax.Array]:
    """Half of `pywt.dwt2(x, "haar")`: cA, cH, cV and cD. Halving makes cA the block mean."""
    a, b, c, d = jnp.split(space_to_depth(x), 4, -1)
    return [(a + b + c + d) / 4, (a + b - c - d) / 4, (a - b + c - d) / 4, (a - b - c + d) / 4]


def box_filter(x: jax.Array) -> jax.Array:
    """The 3x3 mean over the pixels inside the image, as `average_pool(x, 3, 1, "same")`."""

    def sum_window(values):
        values = jnp.pad(values, ((0, 0), (1, 1), (1, 1), (0, 0)))
        values = values[:, :-2] + values[:, 1:-1] + values[:, 2:]
        return values[:, :, :-2] + values[:, :, 1:-1] + values[:, :, 2:]

    return sum_window(x) / sum_window(jnp.ones((1, *x.shape[1:3], 1), x.dtype))


def compute_inpainting(image: jax.Array) -> jax.Array:
    """The change that replaces each local extreme of `(B, H, W, 1)` by its neighbors' mean."""

    def compute_local_maximum(x):  # over 3x3 blocks of 8x8 pixels
        blocks = jax.lax.reduce_window(
            x, -jnp.inf, jax.lax.max, (1, 8, 8, 1), (1, 8, 8, 1), "VALID"
        )
        blocks = jax.lax.reduce_window(
            blocks, -jnp.inf, jax.lax.max, (1, 3, 3, 1), (1,) * 4, "SAME"
        )
        return blocks.repeat(8, 1).repeat(8, 2)

    high, low = compute_local_maximum(image), -compute_local_maximum(-image)
    tolerance = 0.002 * (high - low) + 1e-30
    valid = jnp.minimum(jnp.minimum(high - image, image - low) / tolerance, 1)
    total, weight = box_filter(valid * image), box_filter(valid)
    total, weight = total + 0.02 * box_filter(total), weight + 0.02 * box_filter(weight)
    return (1 - valid) * (total - weight * image) / (weight + 1e-4)


def compute_features(image, guides, noise_level, level_count, feature_count):
    x, features = jnp.concatenate([image, guides], -1), []
    for _ in range(level_count):
        bands = compute_haar_bands(x)
        x = bands[0]
        mean = x[..., :1]
        details = jnp.concatenate([mean - box_filter(mean), *(b[..., :1] for b in bands[1:])], -1)
        magnitude = box_filter(jnp.abs(details).mean(-1, keepdims=True))
        # The two nonlinear maps have unbounded derivatives where the image is flat.
        fixed_mean, magnitude = jax.lax.stop_gradient((mean, magnitude))
        unit = magnitude + 1e-6 * jnp.abs(fixed_mean) + 1e-30
        intensity = 0.5 * unit * jnp.arcsinh(fixed_mean / (4 * unit))
        differences = [0.5 * band[..., 1:] for band in bands]
        level_map = jnp.broadcast_to(0.5 * noise_level[:, None, None, None], mean.shape)
        maps = jnp.concatenate([details, *differences, magnitude, intensity, level_map], -1)
        features.append(jnp.pad(maps, [(0, 0)] * 3 + [(0, feature_count - maps.shape[-1])]))
    return features


def compute_neighbor_differences(slices):
    neighbors = jnp.concatenate([slices[..., :CENTER], slices[..., CENTER + 1 :]], -1)
    return neighbors - slices[..., CENTER : CENTER + 1]


def apply_network(params, image, guides, noise_level, dtype=jnp.float32, inpaint=False):
    """Restore `(B, H, W, 1)`, given `(B, H, W, K)` guide differences. Returns `(B, H, W, 1)`."""
    params = jax.tree.map(lambda kernel: kernel.astype(dtype), params)
    if inpaint:
        inpainting = compute_inpainting(image)
        guides = jnp.concatenate([guides, 2 * inpainting], -1)
    features = compute_features(image, guides, noise_level, 4, params["input_0"].shape[2])
    features = [x.astype(dtype) for x in features]

    def convolve(x, kernel):
        layout = ("NHWC", "HWIO", "NHWC")
        return jax.lax.conv_general_dilated(x, kernel, (1, 1), "SAME", dimension_numbers=layout)

    def apply_blocks(x, blocks):
        for index in range(len(blocks)):
            x = x + convolve(jax.nn.relu(convolve(x, blocks[index, 0])), blocks[index, 1])
        return x

    def apply_level(x, level):
        blocks = params[f"blocks_{level}"]
        x = apply_blocks(x, blocks[:1])
        if (lower := level + 1) < 4:
            coarse = space_to_depth(x) @ params[f"down_{lower}"]
            coarse += features[lower] @ params[f"input_{lower}"][0, 0]
            x = x + depth_to_space(apply_level(coarse, lower) @ params[f"up_{lower}"])
        return apply_blocks(x, blocks[1:])

    x = apply_level(convolve(features[0], params["input_0"]), 0)
    head = convolve(x, params["output"]).astype(jnp.float32)
    result = image + depth_to_space(head[..., :4])
    if inpaint:
        magnitude = jnp.abs(x.astype(jnp.float32)).mean(-1, keepdims=True)
        # The lower bound matters only to the gradient, which divides by its square.
        logits = head[..., 4:] / jnp.maximum(magnitude, 1e-12)
        result += inpainting * depth_to_space(jax.nn.sigmoid(4 * logits - 3))
    return result


def restore_slices(params, slices, noise_level, dtype=jnp.float32, inpaint=False):
    image, guides = slices[..., CENTER : CENTER + 1], compute_neighbor_differences(slices)
    return apply_network(params, image, guides, noise_level, dtype, inpaint)[..., 0]
