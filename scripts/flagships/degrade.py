"""Degradations drawn on the accelerator. Each sampler returns `(inputs, target, loss_floor)`."""

import jax
import jax.numpy as jnp
from jax import random
from jax.scipy.special import ndtr
from network import CENTER, SLICE_COUNT

NOISE_KINDS = ("gaussian", "rician", "poisson", "speckle", "impulse", "heavy-tailed", "none")
NOISE_SHARES = (0.41, 0.17, 0.15, 0.13, 0.09, 0.025, 0.025)
NOISE_LEVELS = (  # minimum, mode and maximum of a log-triangular distribution
    (0.004, 0.11, 0.3),
    (0.005, 0.055, 0.22),
    (0.015, 0.11, 0.45),
    (0.03, 0.33, 0.7),
    (0.015, 0.35, 0.7),
    (0.01, 0.04, 0.12),
    (1, 1, 1.01),
)


class KeySequence:
    """Random draws from successive subkeys."""

    def __init__(self, key):
        self.key = key
        self.values = iter(random.uniform(self.next_key(), (64,)))

    def next_key(self):
        self.key, key = random.split(self.key)
        return key

    def uniform(self, low=0.0, high=1.0):
        return low + (high - low) * next(self.values)

    def bernoulli(self, probability):
        return self.uniform() < probability

    def integer(self, count):
        return jnp.minimum(self.uniform() * count, count - 1).astype(jnp.int32)

    def log_triangular(self, low, mode, high):
        low, mode, high, u = jnp.log(low), jnp.log(mode), jnp.log(high), self.uniform()
        rising = low + jnp.sqrt(u * (high - low) * (mode - low))
        falling = high - jnp.sqrt((1 - u) * (high - low) * (high - mode))
        return jnp.exp(jnp.where(u * (high - low) < mode - low, rising, falling))


def crop_entry(bank, index, top, left, size):
    shape = (1, bank.shape[1], size, size)
    return jax.lax.dynamic_slice(bank, (index, 0, top, left), shape)[0].astype(jnp.float32)


def correlate_slices(noise, width):
    """Give `(..., 5, H, W)` independent fields a Gaussian correlation of `width` slices."""
    index = jnp.arange(SLICE_COUNT)
    mixing = jnp.exp(-0.5 * ((index[:, None] - index) / (width + 1e-3)) ** 2)
    mixing /= jnp.linalg.norm(mixing, axis=1, keepdims=True)
    return sum(mixing[:, i, None, None] * noise[..., i : i + 1, :, :] for i in range(SLICE_COUNT))


def get_frequencies(size):
    return jnp.fft.fftfreq(size)[:, None], jnp.fft.rfftfreq(size)[None]


def apply_response(x, response):
    return jnp.fft.irfft2(jnp.fft.rfft2(x) * response, x.shape[-2:])


def select_neighbors(key, inputs, has_context):
    """Drop, mirror or replace the neighbors of `(B, 5, H, W)`."""

    def select_slices(key, x, other, has_context):
        draws = KeySequence(key)
        orders = jnp.array(
            [[0, 1, 2, 3, 4], [4, 3, 2, 3, 4], [2, 1, 2, 3, 4], [2, 1, 2, 3, 2], [2, 2, 2, 2, 2]]
        )
        order = (draws.uniform() > jnp.array([0.88, 0.94, 0.97])).sum()
        order = orders[jnp.where(has_context, order, 4)]
        x = x[jnp.where(draws.bernoulli(0.5), order, order[::-1])]
        is_replaced = draws.bernoulli(0.05) & (jnp.arange(SLICE_COUNT) != CENTER)
        side = jnp.sign(draws.uniform(-1, 1)) * (jnp.arange(SLICE_COUNT) - CENTER) > 0
        is_replaced &= draws.bernoulli(0.7) | side
        return jnp.where(is_replaced[:, None, None], other, x)

    keys = random.split(key, len(inputs))
    return jax.vmap(select_slices)(keys, inputs, jnp.roll(inputs, 1, 0), has_context)


def apply_symmetries(key, x):
    """A random symmetry of the square for each entry of `(B, C, H, W)`."""
    flags = random.bernoulli(key, 0.5, (3, len(x), 1, 1, 1))
    x = jnp.where(flags[0], x[:, :, ::-1], x)
    x = jnp.where(flags[1], x[..., ::-1], x)
    return jnp.where(flags[2], x.swapaxes(2, 3), x)


def assemble_batch(key, sample_example, batch_size, volume_share):
    """Returns `(inputs, target, pixel_weights, noise_level, loss_floor)`."""
    keys = random.split(key, 4)
    examples = jax.vmap(sample_example)(random.split(keys[3], batch_size))
    inputs, target, weight, noise_level, floor, is_volume = examples
    has_context = is_volume & random.bernoulli(keys[0], volume_share, is_volume.shape)
    inputs = select_neighbors(keys[1], inputs, has_context)
    maps = apply_symmetries(keys[2], jnp.concatenate([inputs, target[:, None], weight[:, None]], 1))
    return maps[:, :-2].transpose(0, 2, 3, 1), maps[:, -2], maps[:, -1], noise_level, floor


def sample_objects(
    key,
    size,
    scale,
    count,
    is_present,
    speck_share,
    zoom=1.0,
    speck_weight=1.0,
    max_speck_radius=1.1,
):
    """`(5, H, W)` specks and lesions with contrasts near `scale`, and their `(H, W)` mask."""
    u = random.uniform(key, (13, count))
    is_speck, is_active = u[0] < speck_share, is_present & (u[1] < 0.25 + 0.75 * u[2, 0])
    position = u[3:5] * size
    position = jnp.where(u[5] < 0.4, jnp.floor(position), position)
    radius = zoom * jnp.where(is_speck, 0.4 + (max_speck_radius - 0.4) * u[6], 1.5 * 6 ** u[6])
    contrast = jnp.where(is_speck, 3.5 * 5 ** u[7], 0.5 * 7 ** u[7] * (3 * zoom / radius) ** 0.5)
    contrast *= scale * jnp.where(u[8] < jnp.where(is_speck, 0.92, 0.5), 1, -1)
    z = jnp.arange(SLICE_COUNT)[:, None] - CENTER
    offset = jnp.where(u[9] < 0.7, 0, jnp.round(4 * u[10] - 2))
    depth = jnp.where(u[11] < 0.6, 0.1, 0.5 + 6 * (u[11] - 0.6))
    profile = jnp.exp(-0.5 * ((z - offset) / depth) ** 2)
    axis = jnp.arange(size, dtype=jnp.float32)
    row, column, radius, is_speck, is_active, edge_width = (
        x[:, None, None] for x in (*position, radius, is_speck, is_active, 0.25 + 0.6 * u[12])
    )
    distance = jnp.hypot(axis[:, None] - row, axis - column)
    shapes = is_active * jnp.where(
        is_speck,
        jnp.exp(-0.5 * (distance / radius) ** 2),
        jax.nn.sigmoid((radius - distance) / (zoom * edge_width)),
    )
    mask = (shapes * jnp.where(is_speck, speck_weight, 1)).max(0)
    return jnp.einsum("zk,kyx->zyx", contrast * profile, shapes), mask


def sample_dense_objects(key, size, max_side=3):
    """`(5, H, W)` with up to three boxes that are far brighter than the rest of an image."""
    u, axis, objects = random.uniform(key, (3, 7)), jnp.arange(size), 0
    for i in range(3):
        corner, sides = jnp.floor(u[i, :2] * size), 1 + jnp.floor(max_side * u[i, 2:4] ** 2)
        rows, columns = ((axis >= corner[k]) & (axis < corner[k] + sides[k]) for k in range(2))
        profile = (jnp.arange(SLICE_COUNT) == CENTER) | (u[i, 4] < 0.5)
        value = 0.4 * 12 ** u[i, 5] * (u[i, 6] < 0.7)
        objects += value * (profile[:, None, None] & rows[:, None] & columns)
    return objects


def blur_image(x):
    x = jnp.concatenate([x[:1], x, x[-1:]])
    x = x[:-2] + 2 * x[1:-1] + x[2:]
    x = jnp.concatenate([x[:, :1], x, x[:, -1:]], 1)
    return jax.lax.optimization_barrier((x[:, :-2] + 2 * x[:, 1:-1] + x[:, 2:]) / 16)


def apply_noise_level(key, noisy, clean, added_rms, native_ratio, blind_fraction, may_differ):
    """The target and the stated noise level of one example. Level 0 is blind restoration.

    A level removes its own share of the noise's variance, and any excess smooths the image.
    `native_ratio` is the variance of the noise in `clean` over that of the added noise.
    """
    draws = KeySequence(key)
    is_given, choice = draws.bernoulli(0.22), draws.uniform()
    factor = jnp.where(choice < 0.3, draws.uniform(0.25, 1), 5 ** draws.uniform() ** 1.5)
    factor = jnp.where((choice < 0.55) & may_differ, factor, 1)
    total_rms = added_rms * jnp.sqrt(1 + native_ratio)
    fraction = jnp.where(is_given, jnp.minimum(factor**2, 1), blind_fraction)
    noise_gain = jnp.maximum(1 - fraction * (1 + native_ratio), -0.35)
    excess = is_given * jnp.maximum(factor**2 - 1, 0) * total_rms**2
    fine = blur_image(clean)
    smoothed = clean
    for band, share in ((clean - fine, 0.6), (fine - blur_image(blur_image(fine)), 0.06)):
        variance = blur_image(blur_image(band**2))
        smoothed -= band * share * excess / (share * excess + variance + 1e-12)
    level = is_given * factor * total_rms * draws.uniform(0.95, 1.05)
    return smoothed + noise_gain * (noisy - clean), level


def sample_poisson(rate, normal):
    """Poisson counts from normal deviates: the inverse CDF below 8, Cornish-Fisher above."""
    quantile, term = ndtr(normal), jnp.exp(-jnp.minimum(rate, 8))
    cumulative, counts = term, jnp.zeros_like(rate)
    for count in range(1, 22):
        counts += quantile > cumulative + 1e-6
        term = term * rate / count
        cumulative += term
    approximate = jnp.round(rate + jnp.sqrt(rate) * normal + (normal**2 - 1) / 6)
    return jnp.where(rate < 8, counts, jnp.maximum(approximate, 0))


def add_image_noise(key, clean, native_noise, settings):
    draws, size = KeySequence(key), clean.shape[-1]
    kind = jnp.searchsorted(
        jnp.cumsum(jnp.array(NOISE_SHARES))[:-1], draws.uniform(), method="compare_all"
    )
    kind = jnp.where((kind == 6) & (native_noise > 0.0035), 0, kind)
    level = draws.log_triangular(*jnp.array(NOISE_LEVELS)[kind])
    # Added noise dominates native noise, or the network would learn to keep real noise.
    level = jnp.maximum(
        level, jnp.minimum(native_noise, 0.03) * jnp.array([1.6, 1.6, 3, 5, 0, 1.6, 0])[kind]
    )

    # A background that is not black shows the network the Rician bias at a low SNR.
    has_pedestal = draws.bernoulli(jnp.where(kind == 1, settings["pedestal_share"], 0.08))
    pedestal = jnp.where(kind == 1, level, 0.04) * draws.uniform(0.4, 2.0)
    clean = jnp.where(has_pedestal, jnp.maximum(clean, pedestal), clean)
    scale = level * jnp.array([1, 1, 0.6, 0.3, 0, 0.5, 0.02])[kind]
    objects, mask = sample_objects(
        draws.next_key(), size, scale, 10, draws.bernoulli(settings["object_share"]), 0.25
    )
    is_inside = clean[CENTER] > 0.06
    has_dense = draws.bernoulli(settings["dense_share"]) & ((kind < 3) | (kind == 6))
    dense = has_dense * sample_dense_objects(draws.next_key(), size)
    clean = jnp.maximum(clean + objects * is_inside, 0) + dense

    rows, columns = get_frequencies(size)
    width = draws.uniform(0.3, 1.4)
    stretch = jnp.where(draws.bernoulli(0.4), draws.uniform(0.2, 1.0), 1)
    blur = jnp.exp(-2 * (jnp.pi * width) ** 2 * (rows**2 + (stretch * columns) ** 2))
    cutoff = draws.uniform(0.24, 0.46)
    zero_filled = jax.nn.sigmoid(
        (cutoff - jnp.maximum(abs(rows), abs(columns))) / draws.uniform(0.005, 0.04)
    )
    ramp = blur * (jnp.hypot(rows, columns) + 0.02) ** 0.5
    choice = draws.uniform()
    response = jnp.where(choice < 0.09, blur, jnp.where(choice < 0.15, zero_filled, ramp))
    response = jnp.where((choice < 0.2) & (kind != 4), response, 1)
    response /= jnp.sqrt(jnp.mean(response**2))
    fields = random.normal(draws.next_key(), (2, *clean.shape))
    slice_width = jnp.where(draws.bernoulli(0.2) & (kind != 4), draws.uniform(0.3, 0.9), 0)
    first, second = correlate_slices(apply_response(fields, response), slice_width)

    axis = jnp.linspace(-1, 1, size)
    ripple = jnp.sin(
        draws.uniform(-2.5, 2.5) * axis[:, None]
        + draws.uniform(-2.5, 2.5) * axis
        + draws.uniform(0, 6.3)
    )
    sigma = level * jnp.exp(ripple * draws.bernoulli(0.15) * draws.uniform(0.1, 0.6))
    variant, uniform = draws.uniform(), ndtr(first)
    factor = jnp.where(variant < 0.55, 1 + sigma * (2 * uniform - 1) * 3**0.5, 1 + sigma * first)
    factor = jnp.where(
        variant > 0.78, jnp.maximum(1 - sigma**2 / 9 + sigma * first / 3, 0) ** 3, factor
    )
    read_noise = draws.bernoulli(0.35) * level * draws.uniform(0.02, 0.4)
    extreme = jnp.where(
        variant < 0.8, second > 0, jnp.where(variant < 0.9, ndtr(second), variant < 0.95)
    )
    impulse_noise = draws.bernoulli(0.15) * draws.uniform(0.005, 0.05)
    candidates = [
        clean + sigma * first,
        jnp.hypot(clean + sigma * first, sigma * second),
        sample_poisson(jnp.maximum(clean, 0) / level**2, first) * level**2 + read_noise * second,
        clean * factor + 0.2 * read_noise * second,
        jnp.where(uniform < level, extreme, clean + impulse_noise * jnp.roll(second, 7, -1)),
        clean + sigma * first * jnp.exp(draws.uniform(0.3, 0.7) * second),
        clean,
    ]
    noisy = jax.lax.select_n(kind, *candidates)
    noisy = jnp.where(
        draws.bernoulli(0.1) & (kind != 6) & ~has_dense,
        jnp.round(jnp.clip(noisy, 0, 1) * 255) / 255,
        noisy,
    )
    is_shifted = draws.bernoulli(0.22) & (kind != 1)
    offset = is_shifted * jnp.sign(draws.uniform(-0.6, 1)) * draws.log_triangular(0.02, 0.7, 100.0)
    sign = jnp.where(is_shifted & draws.bernoulli(0.2), -1, 1)
    input_rmse = jnp.sqrt(jnp.mean((noisy - clean)[CENTER] ** 2))
    target, noise_level = apply_noise_level(
        draws.next_key(), noisy[CENTER], clean[CENTER], input_rmse, 0.0, 1.0, kind != 4
    )
    floor = jnp.clip(0.12 * input_rmse, 0.003, 0.008)
    weight = 1 + settings["object_weight"] * mask * is_inside
    return sign * noisy + offset, sign * target + offset, weight, noise_level, floor


def sample_noise_batch(key, bank, entry_count, settings, batch_size, size):
    def sample_example(key):
        draws = KeySequence(key)
        index, margin = draws.integer(entry_count), bank["clean"].shape[-1] - size + 1
        clean = crop_entry(bank["clean"], index, draws.integer(margin), draws.integer(margin), size)
        example = add_image_noise(draws.next_key(), clean, bank["native_noise"][index], settings)
        return *example, bank["is_volume"][index]

    return assemble_batch(key, sample_example, batch_size, settings["volume_share"])


def sample_kernel_response(draws, size):
    """A reconstruction kernel's gain over the ramp filter's."""
    frequency = jnp.hypot(*get_frequencies(size))
    cutoff = draws.log_triangular(0.11, 0.28, 0.7)
    boost = draws.bernoulli(0.4) * draws.uniform(0, 2)
    vendor = (1 + boost * (frequency / cutoff) ** 2) * jnp.exp(
        -((frequency / cutoff) ** draws.uniform(1.5, 5))
    )
    hann = jnp.cos(jnp.pi * jnp.minimum(frequency, 0.5)) ** 2
    choice = draws.uniform()
    response = jnp.where(choice < 0.62, vendor, jnp.where(choice < 0.78, hann, 1))
    # Iterative reconstruction moves the spectrum towards low frequencies.
    return response * (frequency + 0.03) ** -(draws.bernoulli(0.25) * draws.uniform(0, 0.5))


def sample_low_dose_batch(key, bank, entry_count, settings, batch_size, size):
    """`bank["noise"]` holds five independent ramp-filtered noise fields for each slab."""

    def sample_example(key):
        draws, padded = KeySequence(key), size + 32
        index, margin = draws.integer(entry_count), bank["clean"].shape[-1] - padded + 1
        top, left = (draws.integer(margin) * 3 // 4 + draws.integer(margin) // 4 for _ in range(2))
        clean, noise = (
            crop_entry(bank[name], index, top, left, padded) for name in ("clean", "noise")
        )
        is_in_view = (noise != 0).any(0)
        vector = random.normal(draws.next_key(), (SLICE_COUNT,))  # a Householder reflection
        vector /= jnp.linalg.norm(vector)
        noise -= 2 * vector[:, None, None] * (vector[:, None, None] * noise).sum(0)
        noise = correlate_slices(
            noise, jnp.where(draws.bernoulli(0.7), draws.uniform(0.25, 1.15), 0)
        )
        filtered = apply_response(noise, sample_kernel_response(draws, padded))
        filtered *= noise.std() / (filtered.std() + 1e-9)

        # Noise from real dose pairs goes on their own images, or on any other.
        pair_count = len(bank["pair_noise"])
        has_real_noise = draws.bernoulli(settings["pair_share"])
        is_paired, pair = has_real_noise & draws.bernoulli(0.55), draws.integer(pair_count)
        noise_pair = jnp.where(draws.bernoulli(0.4), pair, draws.integer(pair_count))
        real_noise = crop_entry(bank["pair_noise"], noise_pair, top, left, padded)
        clean = jnp.where(is_paired, crop_entry(bank["pair_clean"], pair, top, left, padded), clean)
        is_in_view = jnp.where(is_paired, (real_noise != 0).any(0), is_in_view)

        native_noise = jnp.minimum(bank["native_noise"][index], 0.06)
        sigma = jnp.maximum(
            draws.log_triangular(0.003, 0.025, 0.25), draws.uniform(1.3, 2.0) * native_noise
        )
        sigma *= ~(draws.bernoulli(0.08) & (native_noise == 0))
        pair_sigma = bank["pair_sigma"][pair] * draws.log_triangular(0.9, 1.0, 1.6)
        sigma = jnp.where(is_paired, pair_sigma, sigma)
        # A quarter dose has four times the variance, of which three parts were inserted.
        native_noise = jnp.where(is_paired, bank["pair_sigma"][pair] / 3**0.5, native_noise)
        noise = jnp.where(has_real_noise, real_noise / bank["pair_sigma"][noise_pair], filtered)
        noise *= sigma * jnp.sign(draws.uniform(-1, 1)) * is_in_view
        clean, noise = clean[:, 16:-16, 16:-16], noise[:, 16:-16, 16:-16]

        is_inside = clean[CENTER] > 0.08
        local_sigma = jnp.sqrt(jnp.mean(noise[CENTER] ** 2))
        objects, mask = sample_objects(
            draws.next_key(),
            size,
            local_sigma,
            14,
            draws.bernoulli(settings["object_share"]),
            0.55,
            speck_weight=settings["speck_weight"],
            max_speck_radius=settings["max_speck_radius"],
        )
        dense = sample_dense_objects(draws.next_key(), size)
        clean += objects * is_inside + dense * draws.bernoulli(settings["dense_share"])
        noisy = clean + noise
        is_clipped = draws.bernoulli(0.5)
        noisy = jnp.where(is_clipped, jnp.maximum(noisy, -0.024 * draws.bernoulli(0.8)), noisy)
        native_ratio = jnp.minimum((native_noise / (sigma + 1e-6)) ** 2, 0.6)
        target, noise_level = apply_noise_level(
            draws.next_key(),
            noisy[CENTER],
            clean[CENTER],
            local_sigma,
            native_ratio,
            1 - settings["texture"],
            True,
        )
        weight = 1 + settings["object_weight"] * mask * is_inside
        floor = jnp.clip(0.2 * sigma, 0.002, 0.02)
        return noisy, target, weight, noise_level, floor, bank["is_volume"][index] | is_paired

    return assemble_batch(key, sample_example, batch_size, settings["volume_share"])


def sample_sparse_view_batch(key, bank, entry_count, settings, batch_size, size):
    """`bank["pairs"]` holds five FBP slices and then the center slice's target."""

    def sample_example(key):
        draws = KeySequence(key)
        index, margin = draws.integer(entry_count), bank["pairs"].shape[-1] - size + 1
        pair = crop_entry(bank["pairs"], index, draws.integer(margin), draws.integer(margin), size)
        return pair[:-1], pair[-1], jnp.ones((size, size)), 0.0, 0.007, bank["is_volume"][index]

    return assemble_batch(key, sample_example, batch_size, settings["volume_share"])
