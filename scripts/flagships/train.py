"""Train a flagship for a given time, with Muon and a linearly decaying learning rate.

    python sources.py pack DATA ARCHIVES && python sources.py unpack ARCHIVES SOURCES
    python train.py RECIPE SOURCES weights.npz --minutes 10
    WAVECNN_PATIENT_KEY_FILE=public python convert.py RECIPE weights.npz SOURCES model.keras

RECIPE names a table of recipes.toml. The scripts need JAX and OpenCV. Every 20 seconds a moving
average of the weights is saved, from which `--initial-weights` continues.
"""

import argparse
import functools
import time
import tomllib
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import augment
import banks
import jax
import jax.numpy as jnp
import network
import numpy as np
import steps

RECIPES = tomllib.loads(Path(__file__).with_name("recipes.toml").read_text())
PRODUCERS = {
    "denoise": functools.partial(banks.produce_slabs, "denoise", 224, 32),
    "low-dose-ct": banks.produce_low_dose_slabs,
    "sparse-view": banks.produce_sparse_view_pairs,
    "sparse-view-dc": functools.partial(banks.produce_slabs, "sparse-view", 512, 8),
}
WARMUP_STEPS = 300
CHECKPOINT_SECONDS = 20


class RingBuffer:
    """The newest examples of `producer`, on the device. A thread produces chunks in advance."""

    def __init__(self, producer, capacity, prefetch_count):
        executor = ThreadPoolExecutor(1)
        self.submit_chunk = functools.partial(executor.submit, next, producer)
        self.pending = deque(self.submit_chunk() for _ in range(prefetch_count))
        self.capacity, self.inserted_count = capacity, 0
        self.arrays = {
            name: jnp.zeros((capacity, *value.shape[1:]), value.dtype)
            for name, value in self.pending[0].result().items()
        }
        while self.inserted_count < capacity // 24:
            self.insert_chunk()

    @property
    def entry_count(self):
        return min(self.inserted_count, self.capacity)

    def insert_chunk(self):
        chunk = self.pending.popleft().result()
        self.pending.append(self.submit_chunk())
        self.arrays = write_chunk(self.arrays, chunk, self.inserted_count % self.capacity)
        self.inserted_count += len(chunk["is_volume"])

    def refresh_entries(self, chunk_count):
        """Insert up to `chunk_count` chunks, or three times that until full, without waiting."""
        for _ in range(chunk_count * (1 if self.entry_count == self.capacity else 3)):
            if self.pending[0].done():
                self.insert_chunk()


@functools.partial(jax.jit, donate_argnums=0)
def write_chunk(bank, chunk, offset):
    return bank | {
        name: jax.lax.dynamic_update_slice_in_dim(bank[name], value, offset, 0)
        for name, value in chunk.items()
    }


@jax.jit
def update_average(average, params):
    return jax.tree.map(lambda a, p: a + 0.1 * (p - a), average, params)


def save_params(path, params):
    temporary = path.with_suffix(".partial")
    with temporary.open("wb") as file:
        np.savez(file, **{k: np.float16(v) for k, v in jax.device_get(params).items()})
    temporary.replace(path)


def create_params(settings):
    feature_count = 32 if settings["task"] in ("denoise", "sparse-view-dc") else 24
    stages = [
        network.init_params(settings["widths"], settings["depths"], feature_count, seed)
        for seed in range(settings.get("stage_count", 1))
    ]
    if "stage_count" not in settings:
        return stages[0]
    return jax.tree.map(lambda *kernels: jnp.stack(kernels), *stages)


def run_training(train_steps, params, bank, settings, args):
    state = (params, *(jax.tree.map(jnp.zeros_like, params) for _ in range(2)))
    key, average = jax.random.key(args.seed), params
    # A call with a learning rate of 0 compiles the step, outside the time limit.
    state = train_steps(state, bank.arrays, bank.entry_count, key, np.float32(0))[0]
    jax.block_until_ready(state)
    start_time = checkpoint_time = time.monotonic()
    step, losses, skip_count = 0, [], 0
    while (progress := (time.monotonic() - start_time) / (60 * args.minutes)) < 1:
        step += steps.STEPS_PER_CALL
        rate = settings["learning_rate"] * min(step / WARMUP_STEPS, 1, 1.25 * (1 - progress))
        bank.refresh_entries(settings["chunks_per_call"])
        state, loss, skips = train_steps(
            state, bank.arrays, bank.entry_count, jax.random.fold_in(key, step), np.float32(rate)
        )
        average = update_average(average, state[0])
        losses.append(float(loss))
        skip_count += int(skips)
        if time.monotonic() - checkpoint_time > CHECKPOINT_SECONDS:
            gain = -10 * np.mean(losses) / np.log(10)
            print(f"step {step}: gain {gain:.3f} dB, {skip_count} non-finite steps", flush=True)
            save_params(args.output, average)
            checkpoint_time, losses = time.monotonic(), []
    save_params(args.output, state[0])


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("recipe", choices=RECIPES)
    parser.add_argument("source_directory", type=Path)
    parser.add_argument("output", type=Path)
    parser.add_argument("--minutes", type=float, required=True)
    parser.add_argument("--initial-weights", type=Path)
    parser.add_argument("--processes", type=int, default=3, help="for the augmentation")
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    settings = RECIPES[args.recipe]
    with augment.create_pool(args.source_directory, args.processes) as pool:
        producer = PRODUCERS[settings["task"]](pool, settings, args.seed)
        bank = RingBuffer(producer, settings["bank_size"], 3 * settings["chunks_per_call"])
        if "pair_share" in settings:
            bank.arrays |= banks.load_dose_pairs(args.source_directory)
        params = create_params(settings)
        if args.initial_weights:
            params = {k: jnp.float32(v) for k, v in np.load(args.initial_weights).items()}
        dtype = jnp.float32 if jax.default_backend() == "cpu" else jnp.bfloat16
        is_unrolled = "stage_count" in settings
        create_trainer = (
            steps.create_unrolled_trainer if is_unrolled else steps.create_patch_trainer
        )
        run_training(create_trainer(settings, dtype, args.seed), params, bank, settings, args)
        bank.pending[-1].result()  # the producer needs the pool until its last chunk is done


if __name__ == "__main__":
    main()
