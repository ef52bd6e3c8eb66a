"""Running a recipe, with checkpoints and selection of the best validation weights."""

import contextlib
import logging
import math
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import keras
import numpy as np

from wavecnn.core.card import NEIGHBOR_RADIUS
from wavecnn.core.errors import InputError, require
from wavecnn.datasets.batches import PatchDataset
from wavecnn.models import Model, UnrolledModel
from wavecnn.models.base import disable_context
from wavecnn.models.keras_predictor import compute_weights_digest
from wavecnn.runtime.streams import create_progress_bar
from wavecnn.training import stagewise
from wavecnn.training.checkpoint import Checkpoint
from wavecnn.training.context import MixedContextPatches, enable_context
from wavecnn.training.data import TrainingData
from wavecnn.training.digests import compute_digest, compute_model_digest, compute_pairs_digest
from wavecnn.training.distributed import ProcessGroup, disable_distribution
from wavecnn.training.recipe import Stage
from wavecnn.training.stage_model import StageModel
from wavecnn.training.update_rules import select_update_rule

logger = logging.getLogger(__name__)

CHECKPOINT_INTERVAL_SECONDS = 30

EpochFunction = Callable[[], float]
"""Trains on the remaining steps of the current epoch, and returns their mean loss."""


class DivergenceError(InputError):
    """The loss became NaN or infinite."""


def run_recipe(
    model: Model | UnrolledModel,
    recipe: list[Stage],
    data: TrainingData,
    checkpoint_path: Path,
    group: ProcessGroup,
    *,
    allow_context: bool = True,
    minutes: float | None = None,
    seed: int = 0,
    resume: bool = False,
    progress: bool = False,
) -> None:
    """Train `model` in place. However the run ends, it then holds the best validation weights.

    Args:
        model: The model, whose card is updated too.
        recipe: The stages to run.
        data: The training and validation pairs.
        checkpoint_path: Written periodically, and read if `resume` is set.
        group: The processes that train together.
        allow_context: Train with neighboring slices if `model` and `data` support that.
        minutes: The time limit, which is divided equally between the stages.
        seed: Seeds the patch sampling.
        resume: Continue from the checkpoint.
        progress: Show a progress bar.

    Raises:
        InputError: A stage does not suit the model or the devices, or the checkpoint is invalid.
        DivergenceError: The loss became NaN or infinite.
    """
    recipe = stagewise.expand_recipe(model, recipe)
    for stage in recipe:
        _check_devices(stagewise.get_subnetwork(model, stage.part), stage, group)
    use_context = allow_context and model.supports_context and data.training.has_volumes
    digests = {
        "data": compute_pairs_digest(data.training, data.validation),
        "starting model": compute_model_digest(model),
        "recipe or options": compute_digest([repr((recipe, minutes, seed, allow_context))]),
    }
    state = Checkpoint.load(checkpoint_path, digests) if resume else Checkpoint(digests)
    if use_context:
        logger.info("training with %d neighboring slices on either side", NEIGHBOR_RADIUS)
        enable_context(model)
    initial_weights_digest = compute_weights_digest(model)
    state.best_weights = state.best_weights or model.get_weights()
    model.set_weights(state.best_weights)
    shared_state: list[str | np.ndarray] = [
        *digests.values(),
        *state.best_weights,
        *state.variables,
    ]
    group.check_digests_match(compute_digest(shared_state), "data, weights or options")
    model.card.record_training_data(data.training, data.validation)

    try:
        while state.stage < len(recipe):
            _StageTrainer(
                model,
                recipe[state.stage],
                data,
                state,
                checkpoint_path,
                group,
                use_context=use_context,
                time_limit=60 * minutes / len(recipe) if minutes else math.inf,
                seed=seed + state.stage + (group.rank << 40),
                progress=progress and group.is_chief,
            ).train_stage()
            state = Checkpoint(digests, state.stage + 1, best_weights=state.best_weights)
    finally:
        if not use_context and compute_weights_digest(model) != initial_weights_digest:
            disable_context(model.card)


def _check_devices(network: Model, stage: Stage, group: ProcessGroup) -> None:
    is_compiled = select_update_rule(network, stage.optimizer).is_compiled
    require(
        is_compiled or (group.device_count == 1 and not stage.pool),
        f"optimizer={stage.optimizer!r} needs one device and no `pool`. "
        f"Received: {group.device_count} device(s), pool={stage.pool}",
    )
    require(
        not stage.pool or (keras.backend.backend() == "jax" and group.device_count == 1),
        "`pool` needs KERAS_BACKEND=jax and one device. "
        f"Received: {keras.backend.backend()} with {group.device_count} device(s)",
    )


class _StageTrainer(keras.callbacks.Callback):
    """Runs one stage: sets the learning rate before every step, and validates after every epoch."""

    def __init__(
        self,
        model: Model | UnrolledModel,
        stage: Stage,
        data: TrainingData,
        state: Checkpoint,
        checkpoint_path: Path,
        group: ProcessGroup,
        *,
        use_context: bool,
        time_limit: float,
        seed: int,
        progress: bool,
    ) -> None:
        super().__init__()
        self.full_model, self.stage, self.state, self.group = model, stage, state, group
        self.checkpoint_path, self.time_limit = checkpoint_path, time_limit
        self.seed, self.progress = seed, progress
        self.degradation = data.get_degradation(stage)
        self.training, self.validation = data.training, data.validation
        self.context_slices = NEIGHBOR_RADIUS * use_context
        if stage.part is not None:
            self.training, self.validation = (
                stagewise.create_subnetwork_pairs(
                    model, stage.part, pairs, use_context, is_training
                )
                for pairs, is_training in ((data.training, True), (data.validation, False))
            )
            self.context_slices = 0  # the neighbors are channels of the subnetwork's input

        self.network = stagewise.get_subnetwork(model, stage.part)
        if stage.start_from is not None and not state.variables:
            stagewise.warm_start(self.network, stagewise.get_subnetwork(model, stage.start_from))
        data_range = float(np.ptp(self.training.attributes["data_range"]))
        arguments = self.network, stage, data_range, self.context_slices
        with group.create_distribution_scope():
            self.stage_model = StageModel(*arguments)
        # Validation batches have any size, so they cannot be sharded between devices.
        is_distributed = group.device_count > 1
        self.validation_model = StageModel(*arguments) if is_distributed else self.stage_model

        self.steps_per_epoch = 0
        self.start_time = self.last_save_time = time.monotonic()
        self.progress_bar: Any = None

    def train_stage(self) -> None:
        """Train until the last epoch or the time limit, leaving the best weights in the model."""
        stage, state = self.stage, self.state
        with (self._open_buffer if stage.pool else self._open_stream)() as train_epoch:
            self._initialize_state()
            while state.epoch < stage.epochs and self._get_elapsed_fraction() < 1:
                step_count = self.steps_per_epoch - state.step
                with create_progress_bar(step_count, self.progress, "step") as self.progress_bar:
                    loss = train_epoch()
                self._finish_epoch(loss)

    def _initialize_state(self) -> None:
        state = self.state
        if state.variables:
            for variable, value in zip(self.stage_model.variables, state.variables, strict=True):
                variable.assign(value)
        else:
            state.best_error = self._compute_validation_error()
            state.best_weights = self.full_model.get_weights()
            logger.info(
                "stage %d starts at a validation RMSE of %.4g", state.stage + 1, state.best_error
            )
        self.start_time = time.monotonic() - state.seconds
        self._save_checkpoint()

    def _finish_epoch(self, loss: float) -> None:
        state, weights = self.state, self.stage_model.network.get_weights()
        self.validation_model.network.set_weights(weights)
        error = self._compute_validation_error()
        if not math.isfinite(loss + error):
            raise DivergenceError(f"the loss became NaN or infinite in epoch {state.epoch + 1}")
        state.epoch, state.step = state.epoch + 1, 0
        if is_improved := error < state.best_error:
            self.network.set_weights(weights)
            state.best_error, state.best_weights = error, self.full_model.get_weights()
        self._save_checkpoint()
        message = "epoch %d  %.0f s  loss %.4g  validation RMSE %.4g%s"
        logger.info(message, state.epoch, state.seconds, loss, error, " *" * is_improved)

    def _compute_validation_error(self) -> float:
        return self.group.broadcast_value(self.validation_model.compute_error(self.validation))

    @contextlib.contextmanager
    def _open_stream(self) -> Iterator[EpochFunction]:
        """Train on a deterministic stream of patches, one step per call."""
        patches = self._create_patches(self.seed, disable_distribution(self.network.measure))
        self.steps_per_epoch = len(patches)

        def train_epoch() -> float:
            patches.epoch, patches.start_step = self.state.epoch, self.state.step
            with self.group.create_distribution_scope():
                return self.stage_model.update_rule.train_epoch(
                    self.stage_model.patch_model, self._mix_context(patches), self
                )

        yield train_epoch

    @contextlib.contextmanager
    def _open_buffer(self) -> Iterator[EpochFunction]:
        """Train from a buffer of patches on the device, `STEPS_PER_EXECUTION` steps per call."""
        from wavecnn.training import device_buffer

        assert self.stage.pool
        step_count = device_buffer.STEPS_PER_EXECUTION
        measure = self.network.local and device_buffer.build_statistics_function(self.network)
        rng = np.random.default_rng([self.seed, self.state.epoch, self.state.step])
        buffer_seed, *seeds = rng.integers(2**31, size=1 + device_buffer.PRODUCER_COUNT).tolist()
        streams = [self._mix_context(self._create_patches(seed, measure)) for seed in seeds]
        buffer = device_buffer.DeviceBuffer(
            self.stage_model.patch_model, self.stage.pool, self.stage.batch, buffer_seed
        )
        self.steps_per_epoch = math.ceil(len(streams[0]) / step_count) * step_count

        def train_epoch() -> float:
            losses, should_continue = [], True
            while should_continue and self.state.step < self.steps_per_epoch:
                rates = [self._compute_learning_rate(offset) for offset in range(step_count)]
                losses.append(buffer.train_steps(rates))
                should_continue = self._record_steps(step_count, losses[-1])
            return float(np.mean(losses))

        with buffer.start_producers(streams):
            yield train_epoch

    def _create_patches(
        self, seed: int, measure: Callable[[np.ndarray], np.ndarray] | None
    ) -> PatchDataset:
        stage = self.stage
        patches = self.training.patches(
            min(stage.patch, *(min(pair.shape) for pair in self.training)),
            self.group.compute_local_batch_size(stage.batch),
            self.degradation,
            seed=seed,
            measure=measure if self.network.local else None,
            steps=stage.steps,
            balance=stage.balance,
            detail=stage.detail,
            context_slices=self.context_slices,
        )
        patches.steps = stage.steps or math.ceil(patches.steps / self.group.workers)
        return patches

    def _mix_context(self, patches: PatchDataset) -> keras.utils.PyDataset:
        return MixedContextPatches(patches) if self.context_slices else patches

    def _get_elapsed_fraction(self) -> float:
        """Return the elapsed fraction of the stage's time limit."""
        if self.time_limit == math.inf:
            return 0
        return self.group.broadcast_value((time.monotonic() - self.start_time) / self.time_limit)

    def _compute_learning_rate(self, step_offset: int = 0) -> float:
        step = self.state.epoch * self.steps_per_epoch + self.state.step + step_offset
        step_fraction = step / (self.stage.epochs * self.steps_per_epoch)
        progress = min(1, max(step_fraction, self._get_elapsed_fraction()))
        return self.stage.compute_learning_rate(step, progress)

    def _record_steps(self, step_count: int, loss: float) -> bool:
        """Count finished steps, save a checkpoint if one is due, and return whether to continue."""
        self.progress_bar.update(step_count)
        self.state.step += step_count
        if not math.isfinite(loss) or self._get_elapsed_fraction() >= 1:
            return False
        is_due = time.monotonic() - self.last_save_time > CHECKPOINT_INTERVAL_SECONDS
        if is_due and self.state.step < self.steps_per_epoch:
            _ = self.model  # on JAX, this property copies the training state to the variables
            self._save_checkpoint()
        return True

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        self.model.optimizer.learning_rate.assign(self._compute_learning_rate())

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        if not self._record_steps(1, logs["loss"]):
            self.model.stop_training = True

    def _save_checkpoint(self) -> None:
        self.last_save_time = time.monotonic()
        self.state.seconds = self.last_save_time - self.start_time
        if self.group.is_chief:
            self.state.variables = [variable.numpy() for variable in self.stage_model.variables]
            self.state.save(self.checkpoint_path)
