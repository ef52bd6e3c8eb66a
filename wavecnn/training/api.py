"""`wavecnn.train`: from a pair file and a model to a model file."""

from __future__ import annotations

import dataclasses
import math
import os
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Unpack

from wavecnn import presets
from wavecnn.core.errors import InputError, require
from wavecnn.datasets.pairs import Pairs
from wavecnn.io.discovery.series import Inputs
from wavecnn.io.options import ReadKeywords
from wavecnn.io.output.atomic import PathLike, check_output, write_atomically
from wavecnn.training.data import DEFAULT_VALIDATION_FRACTION, TrainingData, load_paired_data
from wavecnn.training.distributed import ProcessGroup
from wavecnn.training.recipe import Stage, read_recipe
from wavecnn.training.self_supervised import load_self_supervised_data

if TYPE_CHECKING:
    from wavecnn.models import Model, UnrolledModel


def train(
    pairs: Pairs | Inputs,
    model: presets.ModelLike,
    output: PathLike,
    *,
    val: float | PathLike | Pairs = DEFAULT_VALIDATION_FRACTION,
    val_patients: Iterable[str] | None = None,
    recipe: PathLike | list[Stage] | None = None,
    epochs: int | None = None,
    minutes: float | None = None,
    context: Literal["auto", "none"] = "auto",
    from_scratch: bool = False,
    self_supervised: bool = False,
    resume: bool = False,
    seed: int = 0,
    overwrite: bool = False,
    progress: bool = False,
    coordinator: str | None = None,
    workers: int = 1,
    rank: int = 0,
    **read_options: Unpack[ReadKeywords],
) -> Model | UnrolledModel:
    """Train or fine-tune a model, and save the weights with the lowest validation error.

    Examples:
        >>> import numpy as np, wavecnn
        >>> truths = np.random.default_rng(0).normal(0, 100, (4, 8, 8))
        >>> pairs = wavecnn.datasets.from_arrays(
        ...     truths + 20, truths, "pairs.h5", units="hu", patients=list("abcd")
        ... )
        >>> model = wavecnn.models.wavelet_residual_cnn(width=2, depth=1)
        >>> len(train(pairs, model, "model.keras", epochs=1).card.training_patients)
        3

    Args:
        pairs: A pair file, or pairs from one. With `self_supervised`, noisy images as files,
            directories or series.
        model: A preset's name, a `.keras` file, or a model, which is then trained in place.
        output: The `.keras` file to write. The checkpoint is `output` plus `.checkpoint`, and is
            deleted when the run ends.
        val: The fraction of the patients to hold out, or separate validation pairs.
        val_patients: The patients to hold out, by ID or by hash.
        recipe: Stages, or their TOML file. By default the recipe of the model's architecture.
        epochs: Replaces the epoch count of every stage.
        minutes: The time limit, to which learning-rate schedules are fitted. With `epochs` or
            `recipe`, the run ends at whichever limit comes first.
        context: With `"auto"`, a model that supports neighboring slices trains with them if the
            pairs hold volumes. Otherwise, and with `"none"`, it trains on single slices and then
            restores single slices. The card's `context_slices` records which.
        from_scratch: Start from random weights.
        self_supervised: Learn from noisy images alone. Their noise must have zero mean and be
            spatially independent, which is tested. The starting weights are kept unless the gain
            is significant.
        resume: Continue from the checkpoint of an identical call.
        seed: Seeds the validation split, the initial weights and the patch sampling.
        overwrite: Replace an existing `output` or checkpoint.
        progress: Show a progress bar.
        coordinator: The `HOST:PORT` of worker 0, for data-parallel training on JAX.
        workers: The number of processes, which all make this call.
        rank: The index of this process. Only worker 0 writes files.
        **read_options: How to read the images, with `self_supervised`.

    Returns:
        The model, with the weights that were saved.

    Raises:
        InputError: An argument is invalid, the data does not suit the model, or `output` or a
            checkpoint exists. Also if the loss diverges, after the best weights have been saved.
        ConnectionError: Another worker failed.
    """
    output, group = Path(output), ProcessGroup(coordinator, workers, rank)
    require(output.suffix == ".keras", f"`output` must end in .keras. Received: {output.name}")
    require(
        minutes is None or 0 < minutes < math.inf,
        f"`minutes` must be positive and finite. Received: {minutes=}",
    )
    require(0 <= seed < 2**32, f"`seed` must be from 0 to 2**32 - 1. Received: {seed=}")
    require(
        context in ("auto", "none"), f"`context` must be 'auto' or 'none'. Received: {context=}"
    )
    input_paths = [Path(x) for x in (pairs, model, val) if isinstance(x, str | os.PathLike)]
    if group.is_chief:
        check_output(output, overwrite, [path for path in input_paths if path.exists()])
    checkpoint_path = output.with_name(f"{output.name}.checkpoint")
    require(
        resume or overwrite or not checkpoint_path.exists(),
        f"{checkpoint_path} belongs to an unfinished run: pass `resume=True` to continue it, or "
        "`overwrite=True` to start again",
    )
    if isinstance(model, str) and model in presets.UNTRAINED:
        group.join()
        model, from_scratch = presets.build_untrained_model(model), True
    card = presets.read_model_card(model)
    require(not presets.is_baseline(model), f"{card.name} has no weights to train")

    data: TrainingData
    if self_supervised:
        require(
            val == DEFAULT_VALIDATION_FRACTION and not val_patients,
            "`self_supervised` splits its own images, so `val` and `val_patients` must be omitted",
        )
        require(
            not from_scratch,
            "`self_supervised` adapts a trained model, so `from_scratch` must be omitted",
        )
        data = load_self_supervised_data(pairs, card, seed, **read_options)
    else:
        for name, value in read_options.items():
            require(value is None, f"`{name}` needs `self_supervised`. Received: {name}={value!r}")
        data = load_paired_data(pairs, val, val_patients, seed)
    data.training.require_compatible(card)
    data.validation.require_compatible(card)

    if minutes and epochs is None and recipe is None:
        epochs = sys.maxsize
    if not isinstance(recipe, list):
        recipe_path = recipe or data.get_default_recipe_path(card)
        recipe = read_recipe(recipe_path) if recipe_path else [Stage()]
    if epochs is not None:
        recipe = [dataclasses.replace(stage, epochs=epochs) for stage in recipe]
    for stage in recipe:
        data.check_stage(stage)

    import keras

    from wavecnn.layers.keras_config import use_default_keras_config
    from wavecnn.training.trainer import DivergenceError, run_recipe

    group.join()
    keras.utils.set_random_seed(seed)
    network = presets.load_network(model)
    if from_scratch:
        network = type(network).from_config(network.get_config())
        network.card.clear_training_history()
        network.card.context_slices = 0

    def save_network() -> None:
        if group.is_chief:
            with write_atomically(output, overwrite) as temporary_path:
                network.save(temporary_path)
            checkpoint_path.unlink(missing_ok=True)

    try:
        with (
            use_default_keras_config(),
            group.translate_collective_errors(),
            data.guard_training(network, group),
        ):
            run_recipe(
                network,
                recipe,
                data,
                checkpoint_path,
                group,
                allow_context=context == "auto",
                minutes=minutes,
                seed=seed,
                resume=resume,
                progress=progress,
            )
    except DivergenceError as error:
        save_network()
        raise InputError(f"{error}; {output} holds the best weights before that") from error
    save_network()
    return network
