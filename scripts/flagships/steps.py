"""Compiled training steps. Each trainer is a function that takes `STEPS_PER_CALL` of them."""

import functools
from concurrent.futures import ThreadPoolExecutor

import banks
import degrade
import jax
import jax.numpy as jnp
import network
import numpy as np
import projector
from muon import update_params

STEPS_PER_CALL = 25
BATCH_SAMPLERS = {
    "denoise": degrade.sample_noise_batch,
    "low-dose-ct": degrade.sample_low_dose_batch,
    "sparse-view": degrade.sample_sparse_view_batch,
}
# As `banks.SPARSE_SCANS`. Each entry costs one compilation of the unrolled model.
UNROLLED_SCANS = {
    (256, 128): (0.48, 64, (90, 90, 120)),
    (256, 64): (0.13, 24, (30, 45, 60)),
    (256, 192): (0.19, 128, (180,)),
    (512, 128): (0.15, 60, (90, 120, 120)),
    (256, 384): (0.05, 192, (240, 360)),
}


def compute_log_error(output, image, target, weight, floor):
    def compute_mse(x):
        return jnp.mean(weight * (x - target) ** 2, (1, 2)) + floor**2

    return jnp.mean(jnp.log(compute_mse(output) / compute_mse(image)))


def create_patch_trainer(settings, dtype, seed):
    task, sizes = settings["task"], (settings["batch_size"], settings["patch_size"])

    def compute_loss(params, inputs, target, weight, noise_level, floor):
        output = network.restore_slices(params, inputs, noise_level, dtype, task == "denoise")
        return compute_log_error(output, inputs[..., network.CENTER], target, weight, floor)

    @jax.jit
    def train_step(bank, entry_count, learning_rate, state, key):
        batch = BATCH_SAMPLERS[task](key, bank, entry_count, settings, *sizes)
        batch = jax.lax.optimization_barrier(batch)
        loss, gradients = jax.value_and_grad(compute_loss)(state[0], *batch)
        state, is_skipped = update_params(state, gradients, learning_rate, dtype)
        return state, jnp.stack([loss, is_skipped])

    def train_steps(state, bank, entry_count, key, learning_rate):
        step = functools.partial(train_step, bank, entry_count, learning_rate)
        keys = jax.random.split(key, STEPS_PER_CALL)
        if is_cpu:
            results = []
            for key in keys:
                state, result = step(state, key)
                results.append(result)
        else:
            state, results = jax.lax.scan(step, state, keys)
        losses, skips = jnp.asarray(results).T
        return state, jnp.nanmean(losses), skips.sum()

    # On a CPU, convolutions inside a compiled loop are about seven times slower.
    is_cpu = jax.default_backend() == "cpu"
    return train_steps if is_cpu else jax.jit(train_steps)


def apply_stages(params, slices, sinograms, scan, matrix, step_count, dtype):
    """Every stage's `(B, H, W)` result, from `(B, H, W, 5)` FBP slices."""
    fbp = slices[..., network.CENTER : network.CENTER + 1]
    neighbors, image, change, results = (
        network.compute_neighbor_differences(slices),
        fbp,
        0 * fbp,
        [],
    )
    for stage in range(len(params["output"])):
        if stage:
            change = projector.compute_consistency_change(
                scan, matrix, image[..., 0].transpose(1, 2, 0), sinograms, step_count
            ).transpose(2, 0, 1)[..., None]
            image += change
        guides = jnp.concatenate([neighbors, 4 * change, fbp - image], -1)
        stage_params = {name: value[stage] for name, value in params.items()}
        image = network.apply_network(stage_params, image, guides, jnp.zeros(len(image)), dtype)
        results.append(image[..., 0])
    return results


def create_unrolled_trainer(settings, dtype, seed):
    rng, executor, compiled = np.random.default_rng(seed), ThreadPoolExecutor(5), {}
    batch_size, base_size = settings["batch_size"], settings["patch_size"]

    @functools.partial(jax.jit, static_argnums=(0, 1))
    def simulate_batch(size, has_context, clean, indices, seed, scan, matrix):
        keys = jax.random.split(jax.random.key(seed), 3)
        slabs = clean[indices] if has_context else clean[indices, 2][:, None]
        slabs = degrade.apply_symmetries(keys[0], slabs)
        truth, images, sinograms = banks.simulate_scan(keys[1], slabs, scan, matrix, size)
        images = jnp.broadcast_to(images, (len(indices), 5, size, size))
        if has_context:
            images = degrade.select_neighbors(keys[2], images, jnp.ones(len(indices), bool))
        return images.transpose(0, 2, 3, 1), sinograms, truth[:, truth.shape[1] // 2]

    def compute_loss(params, slices, sinograms, truth, scan, matrix):
        losses = [
            compute_log_error(result, slices[..., network.CENTER], truth, 1, 0.005)
            for result in apply_stages(
                params, slices, sinograms, scan, matrix, settings["consistency_steps"], dtype
            )
        ]
        return losses[-1] + 0.05 * sum(losses[:-1]), losses[-1]

    @jax.jit
    def train_step(state, batch, scan, matrix, learning_rate):
        gradients, loss = jax.grad(compute_loss, has_aux=True)(state[0], *batch, scan, matrix)
        state, is_skipped = update_params(state, gradients, learning_rate, dtype)
        return state, loss, is_skipped

    def sample_inputs(scan_class, candidates, rng):
        size, capacity = scan_class
        scan, _ = banks.sample_scan(rng, size, capacity, *UNROLLED_SCANS[scan_class][1:])
        matrix = projector.create_filter_matrix(banks.get_bin_count(size))
        indices = rng.choice(candidates, batch_size * base_size**2 // size**2).astype(np.int32)
        return indices, np.int32(rng.integers(2**31)), scan, matrix

    def compile_class(scan_class, state, clean):
        inputs, simulators = sample_inputs(scan_class, [0], np.random.default_rng(0)), []
        for has_context in (False, True):
            lowered = simulate_batch.lower(scan_class[0], has_context, clean, *inputs)
            simulators.append(lowered.compile())
        batch = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), lowered.out_info)
        step = train_step.lower(state, batch, *inputs[-2:], np.float32(0)).compile()
        return simulators, step

    def train_steps(state, bank, entry_count, key, learning_rate):
        if not compiled:
            clean = jax.ShapeDtypeStruct(bank["clean"].shape, bank["clean"].dtype)
            for scan_class in UNROLLED_SCANS:
                compiled[scan_class] = executor.submit(compile_class, scan_class, state, clean)
            next(iter(compiled.values())).result()
        available = {k: v for k, v in UNROLLED_SCANS.items() if compiled[k].done()}
        volumes, results = np.flatnonzero(np.asarray(bank["is_volume"])), []
        for _ in range(STEPS_PER_CALL):
            scan_class = banks.choose_scan_class(rng, available)
            has_context = bool(rng.random() < settings["volume_share"] and len(volumes))
            simulators, step = compiled[scan_class].result()
            inputs = sample_inputs(scan_class, volumes if has_context else entry_count, rng)
            batch = simulators[has_context](bank["clean"], *inputs)
            state, *result = step(state, batch, *inputs[-2:], learning_rate)
            results.append(result)
        losses, skips = np.array(jax.device_get(results), float).T
        return state, np.nanmean(losses), skips.sum()

    return train_steps
