"""Producers of training examples for the ring buffers in accelerator memory."""

import functools
from collections import deque
from concurrent.futures import ThreadPoolExecutor

import degrade
import jax
import jax.numpy as jnp
import numpy as np
import projector
from augment import iterate_chunks
from jax import random
from scipy import ndimage

SLAB_SIZE = 512
CHUNK_SIZE = 8
NOISE_VIEWS = 640
# (image size, view capacity): probability, fewest views, common view counts
SPARSE_SCANS = {
    (256, 64): (0.07, 24, (30, 45, 60)),
    (256, 128): (0.31, 64, (90, 90, 120)),
    (256, 192): (0.15, 128, (180,)),
    (256, 512): (0.08, 192, (240, 360, 480)),
    (512, 128): (0.22, 48, (60, 90, 120, 120)),
    (512, 256): (0.12, 128, (180, 240)),
    (512, 512): (0.05, 256, (360, 480)),
}


def get_bin_count(size):
    return size * 13 // 8


def sample_scan(rng, size, view_capacity, fewest_views, common_counts):
    """A parallel or fan geometry, and its views for each pixel of width and half turn."""
    is_fan, is_standard = rng.random() < 0.2, rng.random() < 0.5
    most_views = view_capacity - 6
    view_count = int(fewest_views * (most_views / fewest_views) ** rng.random())
    if is_standard:
        view_count = rng.choice(common_counts)
    period, start = 360 if is_fan else 180, 0 if is_standard else rng.uniform(0, 180)
    scan = projector.create_scan(
        start + np.arange(view_count) * period / view_count,
        view_capacity,
        get_bin_count(size),
        rng.uniform(0.97 if is_fan else 0.9, 1.3) if not is_standard and rng.random() < 0.3 else 1,
        size / rng.uniform(0.1, 0.5) if is_fan else np.inf,
        rng.uniform(-0.5, 0.5) if not is_standard and rng.random() < 0.6 else 0,
    )
    return scan, view_count * 180 / period / size


def add_ct_objects(key, slabs, size):
    """Lesions, specks and metal on `(count, slices, 512, 512)`, for scans of `size` pixels."""

    def add_objects(key, slab):
        draws, zoom = degrade.KeySequence(key), SLAB_SIZE / size
        scale = draws.log_triangular(0.008, 0.025, 0.08)
        objects, _ = degrade.sample_objects(
            draws.next_key(), SLAB_SIZE, scale, 32, draws.bernoulli(0.55), 0.3, zoom
        )
        dense = degrade.sample_dense_objects(draws.next_key(), SLAB_SIZE, 7) * draws.bernoulli(0.12)
        members = slice(None) if len(slab) > 1 else slice(2, 3)
        return jnp.maximum(slab + (objects[members] + dense[members]) * (slab > 0.08), 0)

    return jax.vmap(add_objects)(random.split(key, len(slabs)), slabs.astype(jnp.float32))


def create_fine_grid(key, slabs, size):
    """Slabs on a grid twice as fine as `size`, and their block means."""
    slabs, shape = add_ct_objects(key, slabs, size), slabs.shape[:2]
    if size == SLAB_SIZE:
        slabs = jnp.maximum(jax.image.resize(slabs, (*shape, 2 * size, 2 * size), "lanczos3"), 0)
    return slabs, slabs.reshape(*shape, size, 2, size, 2).mean((3, 5))


def simulate_scan(key, slabs, scan, matrix, size):
    """The truth and FBP, each `(count, slices, size, size)`, and the center slices' sinograms."""
    keys, (count, slice_count) = random.split(key, 8), slabs.shape[:2]
    fine, truth = create_fine_grid(keys[0], slabs, size)
    sinograms = projector.compute_projection(
        scan, fine.reshape(-1, 2 * size, 2 * size).transpose(1, 2, 0), 0.5
    )
    sinograms = sinograms.reshape(*sinograms.shape[:3], count, slice_count)
    attenuation = 0.0192 * 358.4 / size
    photons = 10 ** (7.2 - 3 * random.uniform(keys[1], (count, 1)) ** 1.2)
    deviation = jnp.exp(0.5 * jnp.minimum(sinograms * attenuation, 8)) / jnp.sqrt(photons)
    deviation *= random.bernoulli(keys[2], 0.5, (count, 1)) / attenuation
    noise = random.normal(keys[3], sinograms.shape)
    crosstalk = jnp.maximum(random.uniform(keys[4], (count, 1), minval=-1.2, maxval=0.4), 0)
    noise += crosstalk * (jnp.roll(noise, 1, 2) + jnp.roll(noise, -1, 2))
    gain_errors = random.normal(keys[5], sinograms.shape[2:]) * 0.04
    sinograms += deviation * noise + gain_errors * random.bernoulli(keys[6], 0.06, (count, 1))
    sinograms *= scan["is_used"][..., None, None, None]
    images = projector.compute_fbp(scan, sinograms.reshape(*sinograms.shape[:3], -1), matrix, size)
    return truth, images.transpose(2, 0, 1).reshape(truth.shape), sinograms[..., slice_count // 2]


def crop_pairs(images, target, size):
    pairs = jnp.concatenate([images, target[:, 2:3]], 1).astype(jnp.float16)
    margin = (size - 256) // 7
    corners = sorted({margin, size - 256 - margin})
    return jnp.concatenate([pairs[..., y : y + 256, x : x + 256] for y in corners for x in corners])


@functools.partial(jax.jit, static_argnums=0)
def simulate_sparse_view(size, key, slabs, scan, matrix, view_ratio):
    truth, images, _ = simulate_scan(key, slabs, scan, matrix, size)
    is_clipped = random.bernoulli(random.fold_in(key, 1), 0.08, (len(slabs), 1, 1, 1))
    images = jnp.where(is_clipped, jnp.maximum(images, -0.024), images)
    # A fully sampled scan has no streaks, and is to be left as it is.
    retained = jnp.clip((view_ratio - 1.1) / 0.4, 0, 1)
    return crop_pairs(images, truth + retained * (images - truth), size)


@functools.partial(jax.jit, static_argnums=0)
def simulate_streak_free(size, key, slabs):
    def add_noise(key, slab):
        draws = degrade.KeySequence(key)
        frequency = jnp.hypot(*degrade.get_frequencies(size))
        width = draws.bernoulli(0.35) * draws.uniform(0.2, 0.7)
        slab = degrade.apply_response(slab, jnp.exp(-2 * (jnp.pi * width * frequency) ** 2))
        response = degrade.sample_kernel_response(draws, size) * jnp.sqrt(frequency)
        response = jnp.where(draws.bernoulli(0.2), 1, response)
        noise = degrade.apply_response(random.normal(draws.next_key(), slab.shape), response)
        noise *= draws.bernoulli(0.6) * draws.log_triangular(0.003, 0.012, 0.05) / noise.std()
        slab += noise * jnp.where(slab > 0.3, 1, jnp.minimum(draws.uniform(0.3, 1.3), 1))
        for _ in range(2):
            slab += draws.bernoulli(0.3) * degrade.sample_dense_objects(draws.next_key(), size)
        return slab

    slabs = add_ct_objects(key, slabs, size)
    if size < SLAB_SIZE:
        blocks = slabs.reshape(*slabs.shape[:2], size, 2, size, 2)
        is_subsampled = random.bernoulli(random.fold_in(key, 2), 0.25, (len(slabs), 1, 1, 1))
        slabs = jnp.where(is_subsampled, blocks[:, :, :, 0, :, 0], blocks.mean((3, 5)))
    slabs = jax.vmap(add_noise)(random.split(random.fold_in(key, 1), len(slabs)), slabs)
    return crop_pairs(slabs, slabs, size)


def choose_scan_class(rng, classes):
    probabilities = np.array([value[0] for value in classes.values()])
    return list(classes)[rng.choice(len(classes), p=probabilities / probabilities.sum())]


def compile_simulator(scan_class):
    size, capacity = scan_class
    slabs = np.zeros((CHUNK_SIZE // (size // 256) ** 2, 5, SLAB_SIZE, SLAB_SIZE), np.float16)
    if not capacity:
        return simulate_streak_free(size, random.key(0), slabs)
    scan = projector.create_scan([0, 90], capacity, get_bin_count(size))
    matrix = projector.create_filter_matrix(get_bin_count(size))
    return simulate_sparse_view(size, random.key(0), slabs, scan, matrix, np.float32(0))


def produce_sparse_view_pairs(pool, settings, seed):
    rng, groups = (
        np.random.default_rng(seed),
        iterate_chunks(pool, "sparse-view", SLAB_SIZE, 2, seed),
    )
    with ThreadPoolExecutor(5) as executor:
        list(executor.map(compile_simulator, [*SPARSE_SCANS, (256, 0), (512, 0)]))
    while True:
        size, capacity = scan_class = choose_scan_class(rng, SPARSE_SCANS)
        crop_count = (size // 256) ** 2
        members = [next(groups) for _ in range(CHUNK_SIZE // 2 // crop_count)]
        slabs, _, is_volume = map(np.concatenate, zip(*members, strict=True))
        key = random.key(rng.integers(2**31))
        if rng.random() < settings["streak_free_share"]:
            pairs = simulate_streak_free(size, key, slabs)
        else:
            scan, view_ratio = sample_scan(rng, size, capacity, *SPARSE_SCANS[scan_class][1:])
            name = rng.choice(list(projector.WINDOWS), p=[0.85, 0.07, 0.04, 0.04])
            matrix = projector.create_filter_matrix(get_bin_count(size), str(name))
            pairs = simulate_sparse_view(size, key, slabs, scan, matrix, np.float32(view_ratio))
        yield {"pairs": pairs, "is_volume": np.tile(is_volume, crop_count)}


def produce_slabs(task, size, chunk_size, pool, settings, seed):
    for chunk in iterate_chunks(pool, task, size, chunk_size, seed):
        yield dict(
            zip(("clean", "native_noise", "is_volume"), map(jnp.asarray, chunk), strict=True)
        )


@jax.jit
def simulate_ct_noise(key, slabs, scan, matrix):
    slabs, count, keys = slabs.astype(jnp.float32), len(slabs), random.split(key, 3)
    coarse = jnp.maximum(slabs[:, 2], 0).reshape(count, 128, 4, 128, 4).mean((2, 4))
    line_integrals = projector.compute_projection(scan, coarse.transpose(1, 2, 0), 4.0)
    # An exponent under 1 stands for a bowtie filter and tube current modulation.
    exponent = random.uniform(keys[0], (count,), minval=0.4, maxval=1.05)
    deviation = jnp.exp(0.5 * exponent * jnp.minimum(line_integrals * 0.0192 * 370 / SLAB_SIZE, 10))
    sinograms = deviation[..., None] * random.normal(keys[1], (*deviation.shape, 5))
    sinograms = sinograms.reshape(*deviation.shape[:3], -1)
    noise = projector.compute_fbp(scan, sinograms, matrix, SLAB_SIZE, False)
    noise = noise.transpose(2, 0, 1).reshape(slabs.shape)
    body, axes = (slabs[:, 2:3] > 0.6) + 1e-4, (1, 2, 3)
    variance = (noise**2 * body).mean(axes, keepdims=True) / body.mean(axes, keepdims=True)
    axis = jnp.linspace(-1, 1, SLAB_SIZE)
    inside = (jnp.hypot(axis, axis[:, None]) < 1) | random.bernoulli(keys[2], 0.6, (count, 1, 1, 1))
    return jnp.float16(slabs * inside), jnp.float16(noise / jnp.sqrt(variance) * inside)


def produce_low_dose_slabs(pool, settings, seed):
    rng, bin_count, noise_chunks = np.random.default_rng(seed), 1216, deque(maxlen=8)
    chunks = produce_slabs("low-dose-ct", SLAB_SIZE, CHUNK_SIZE, pool, settings, seed)
    for index, chunk in enumerate(chunks):
        if index >= settings["noise_chunk_limit"]:
            noise = noise_chunks[index % len(noise_chunks)]
            is_in_view = (noise != 0).any(1, keepdims=True)
            yield chunk | {"clean": chunk["clean"] * is_in_view, "noise": noise}
            continue
        is_fan, view_count = rng.random() < 0.5, int(NOISE_VIEWS * rng.uniform(0.56, 0.98))
        scan = projector.create_scan(
            np.arange(view_count) * (360 if is_fan else 180) / view_count,
            NOISE_VIEWS,
            bin_count,
            min(1, rng.uniform(0.65, 1.2)),
            2 * SLAB_SIZE if is_fan else np.inf,
            0.25 * is_fan,
        )
        matrix, key = projector.create_filter_matrix(bin_count), random.key(rng.integers(2**31))
        clean, noise = simulate_ct_noise(key, chunk["clean"], scan, matrix)
        noise_chunks.append(noise)
        yield chunk | {"clean": clean, "noise": noise}


def load_dose_pairs(source_directory):
    """Slabs of the full-dose images in `dose-pairs/*.npz`, and of the noise inserted into them."""
    slabs, noises, sigmas = [], [], []
    for path in sorted(source_directory.glob("dose-pairs/*.npz")):
        full, low = np.split((np.load(path)["pixels"] + 1000) / 1000, 2)
        # The two doses were reconstructed by different software, which differs at low frequencies.
        noise = low - full - ndimage.gaussian_filter(low - full, (0, 5, 5))
        axis = np.linspace(-1, 1, full.shape[-1])
        inside = np.hypot(axis, axis[:, None]) < 1
        for start in range(len(full) - 4):
            slabs.append(full[start : start + 5] * inside)
            noises.append(noise[start : start + 5] * inside)
            sigmas.append(noise[start + 2][full[start + 2] > 0.6].std())
    return {
        "pair_clean": jnp.asarray(np.float16(slabs)),
        "pair_noise": jnp.asarray(np.float16(noises)),
        "pair_sigma": jnp.asarray(np.float32(sigmas)),
    }
