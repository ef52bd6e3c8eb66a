"""Training at GPU speed on JAX: patches stay on the device, and one call runs many steps."""

import contextlib
import functools
import math
import queue
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import keras
import numpy as np

from wavecnn.models.base import STATISTICS_LAYER_NAME, Model
from wavecnn.training.soap import Soap, compute_eigenbases

PRODUCER_COUNT = 4
"""The number of threads that sample patches."""
STEPS_PER_EXECUTION = 50
"""The number of steps in one compiled call."""
EIGENBASIS_INTERVAL = 200
"""Steps between updates of SOAP's eigenbases. Until the first, every call updates them."""


def compile_for_cpu(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile `function` for the CPU, where it does not queue behind the training steps."""
    compiled, cpu = jax.jit(function), jax.devices("cpu")[0]
    return lambda x: jax.device_get(compiled(jax.device_put(jax.device_get(x), cpu)))


def build_statistics_function(network: Model) -> Callable[[np.ndarray], np.ndarray]:
    """Return a thread-safe equivalent of `network.measure`."""
    compute_statistics = compile_for_cpu(network.get_layer(STATISTICS_LAYER_NAME).call)
    return lambda image: compute_statistics(np.atleast_3d(np.asarray(image, np.float32))[None])[0]


class DeviceBuffer:
    """A ring buffer of patches, from which batches are sampled without waiting for producers.

    Args:
        model: A compiled model on JAX.
        capacity: The number of patches to keep, rounded up to a multiple of `batch_size`.
        batch_size: The number of patches in a batch.
        seed: Seeds the sampling and the random flips.
    """

    def __init__(self, model: keras.Model, capacity: int, batch_size: int, seed: int) -> None:
        self.model, self.batch_size, self.key = model, batch_size, jax.random.key(seed)
        self.batch_capacity, self.added_batch_count = math.ceil(capacity / batch_size), 0
        self.batch_queue: queue.Queue[Any] = queue.Queue(self.batch_capacity)
        self.patches: Any = None
        self.producers: list[Future[None]] = []
        if isinstance(model.optimizer, Soap):
            # A conditional within the step would make a GPU wait for the host.
            model.optimizer.precondition_frequency = 0
        self._compute_all_eigenbases = compile_for_cpu(
            lambda states: [compute_eigenbases(*state) for state in states]
        )
        self._compiled_steps = jax.jit(self._run_steps)

    @contextlib.contextmanager
    def start_producers(self, streams: Sequence[keras.utils.PyDataset]) -> Iterator[None]:
        """Run one thread per stream that adds its batches, until the context exits."""
        stop_event = threading.Event()

        def produce_batches(stream: keras.utils.PyDataset) -> None:
            while not stop_event.is_set():
                for index in range(len(stream)):
                    while self.batch_queue.full() and not stop_event.wait(0.05):
                        pass
                    if stop_event.is_set():
                        return
                    with contextlib.suppress(queue.Full):
                        self.batch_queue.put_nowait(jax.device_put(stream[index]))
                stream.on_epoch_end()

        with ThreadPoolExecutor(len(streams)) as executor:
            self.producers = [executor.submit(produce_batches, stream) for stream in streams]
            try:
                yield
            finally:
                stop_event.set()

    def train_steps(self, rates: Sequence[float]) -> float:
        """Run one step per learning rate in `rates`, and return the mean loss."""
        self._refill_buffer()
        model, optimizer = self.model, self.model.optimizer
        groups = model.trainable_variables, model.non_trainable_variables, optimizer.variables
        state = [[variable.value for variable in group] for group in groups]
        patch_count = min(self.added_batch_count, self.batch_capacity) * self.batch_size
        state, loss = self._compiled_steps(
            state, self.patches, patch_count, np.array(rates, np.float32)
        )
        for variable, value in zip(jax.tree.leaves(groups), jax.tree.leaves(state), strict=True):
            variable.assign(value)
        step_count = int(optimizer.iterations.numpy())
        if isinstance(optimizer, Soap) and (
            step_count < EIGENBASIS_INTERVAL or step_count % EIGENBASIS_INTERVAL < len(rates)
        ):
            optimizer.update_eigenbases(self._compute_all_eigenbases)
        return float(loss)

    def _refill_buffer(self) -> None:
        while True:
            for producer in self.producers:
                if producer.done():
                    producer.result()
            if self.added_batch_count or self.batch_queue.qsize():
                break
            time.sleep(0.05)
        for _ in range(self.batch_queue.qsize()):
            batch = self.batch_queue.get()
            if self.patches is None:
                self.patches = jax.tree.map(lambda x: jnp.repeat(x, self.batch_capacity, 0), batch)
            self.patches = _store_batch(
                self.patches, batch, self.added_batch_count % self.batch_capacity * self.batch_size
            )
            self.added_batch_count += 1

    def _run_steps(self, state: Any, patches: Any, patch_count: Any, rates: Any) -> tuple[Any, Any]:
        optimizer = self.model.optimizer
        variable_ids = [id(variable) for variable in optimizer.variables]
        step_index, rate_index = (
            variable_ids.index(id(variable))
            for variable in (optimizer.iterations, optimizer.learning_rate)
        )
        metrics = [
            jnp.zeros(variable.shape, variable.dtype) for variable in self.model.metrics_variables
        ]

        def train_step(state: Any, rate: Any) -> tuple[Any, Any]:
            state[2][rate_index] = rate
            index_key, flip_key = jax.random.split(
                jax.random.fold_in(self.key, state[2][step_index])
            )
            indices = jax.random.randint(index_key, (self.batch_size,), 0, patch_count)
            flips = jax.random.bernoulli(flip_key, shape=(3, self.batch_size, 1, 1, 1))
            batch = jax.tree.map(lambda x: _apply_flips(x[indices], flips), patches)
            logs, new_state = self.model.train_step((*state, metrics), batch)
            return [list(group) for group in new_state[:3]], logs["loss"]

        state, losses = jax.lax.scan(train_step, state, rates)
        return state, losses.mean()


def _apply_flips(x: Any, flips: Any) -> Any:
    x = jnp.where(flips[0], x[:, ::-1], x)
    x = jnp.where(flips[1], x[:, :, ::-1], x)
    return jnp.where(flips[2], x.swapaxes(1, 2), x)


@functools.partial(jax.jit, donate_argnums=0)
def _store_batch(patches: Any, batch: Any, start: Any) -> Any:
    update_slice = functools.partial(jax.lax.dynamic_update_slice_in_dim, start_index=start, axis=0)
    return jax.tree.map(update_slice, patches, batch)
