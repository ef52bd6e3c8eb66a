"""Train one of the papers' denoising presets from scratch.

    python scripts/train_denoiser.py wt-dncnn DATA_DIRECTORY OUTPUT_DIRECTORY

DATA_DIRECTORY holds `ct`, `mri` and `ultrasound`, each with the subdirectories `train` and `val`.
OUTPUT_DIRECTORY receives the checkpoint and the model, which belongs in the preset's directory as
`model.keras`. Running the command again resumes. On two cores, TF_NUM_INTRAOP_THREADS=1 reduces
the time by about a sixth.
"""

import argparse
import logging
import os
from pathlib import Path

import keras
import numpy as np

import wavecnn
from wavecnn import models
from wavecnn.core.patient_key import KEY_FILE_VARIABLE, PUBLIC
from wavecnn.datasets import add_noise, open_pairs
from wavecnn.datasets.augmentation import sample_training_images
from wavecnn.datasets.ct_augmentation import load_ct_slices, sample_ct_slices
from wavecnn.datasets.in_memory import TrainingImage, create_in_memory_pairs
from wavecnn.datasets.normalization import normalize_to_unit_range
from wavecnn.datasets.reading import read_ct_series
from wavecnn.models.conv_blocks import convert_bias_to_batch_norm
from wavecnn.presets.registry import PRESET_DIRECTORY

# For each preset and modality: the noise kind and level of the validation images.
VALIDATION_NOISE = {
    "wt-dncnn": {"ct": ("gaussian", 0.1), "mri": ("poisson", 0.1)},
    "fuzzy-rnn": {"mri": ("impulse", 0.3)},
    "neural-dwt": {"mri": ("gaussian", 0.1), "ultrasound": ("gaussian", 0.07)},
}
BUILDERS = {
    "wt-dncnn": models.wt_dncnn,
    "fuzzy-rnn": models.fuzzy_rnn,
    "neural-dwt": models.neural_dwt,
    "swt-cnn": models.swt_cnn,
}
# For each preset with batch normalization: the weight of the identity in its initial kernels.
IDENTITY_GAINS = {"wt-dncnn": 0.9, "swt-cnn": 0.6}


def read_series(data_directory, modality, split):
    path = data_directory / modality / split
    return read_ct_series(path) if modality == "ct" else wavecnn.io.read_all(path)


def create_noise_pairs(preset, data_directory):
    """Return clean training images on 0..1, and noisy validation pairs."""
    sources = {
        modality: read_series(data_directory, modality, "train")
        for modality in ("ct", "mri", "ultrasound")
    }
    validation_images = []
    for modality, (kind, level) in VALIDATION_NOISE[preset].items():
        for series in read_series(data_directory, modality, "val")[:3]:
            clean = normalize_to_unit_range(series, next(iter(series)))
            # The MRI validation slices are of a training subject.
            patient = series.patient if modality == "ct" else f"{series.patient} val"
            pixels = np.array([add_noise(clean, kind, level, seed=0), clean])
            validation_images.append(TrainingImage(pixels, patient))
    validation = create_in_memory_pairs(validation_images, {"units": "any", "data_range": (0, 1)})
    return sample_training_images(sources, 6000), validation


def create_dose_pairs(data_directory, output_directory):
    """Return clean training slices in HU, and low-dose validation pairs."""
    path = output_directory / "val-dose.h5"
    if not path.exists():
        wavecnn.simulate_low_dose(data_directory / "ct" / "val", path, 2.5e4, filter="hann")
    slices = load_ct_slices(read_series(data_directory, "ct", "train"))
    return sample_ct_slices(slices, 300), open_pairs(path).where(lambda pair: pair.index % 4 == 0)


def train_model(model, training, validation, recipe_path, output_path):
    """Train, resume or only load the model at `output_path`."""
    if not output_path.exists():
        wavecnn.train(
            training,
            model,
            output_path,
            val=validation,
            recipe=recipe_path,
            resume=Path(f"{output_path}.checkpoint").exists(),
            progress=True,
        )
    return wavecnn.load_model(output_path)


def initialize_near_identity(model, identity_gain):
    """Bias the hidden convolutions towards the identity, so that depth does not slow training."""
    for layer in (model.local or model).layers:
        if layer.name.startswith("conv_"):
            kernel, bias = layer.get_weights()
            if kernel.shape[2] == kernel.shape[3]:
                kernel *= 0.2
                kernel[1, 1] += identity_gain * np.eye(len(bias))
                layer.set_weights([kernel, bias])


def train_preset(preset, data_directory, output_directory):
    os.environ[KEY_FILE_VARIABLE] = PUBLIC  # a preset's patients must match under every key
    keras.utils.set_random_seed(0)
    if preset == "swt-cnn":
        training, validation = create_dose_pairs(data_directory, output_directory)
    else:
        training, validation = create_noise_pairs(preset, data_directory)
    build_model, recipe_path = BUILDERS[preset], PRESET_DIRECTORY / preset / "shipped.toml"
    output_path = output_directory / f"{preset}.keras"
    if preset not in IDENTITY_GAINS:
        train_model(build_model(), training, validation, recipe_path, output_path)
        return
    # On a CPU, biases train faster than batch normalization, and represent the same functions.
    bias_model, bias_path = (
        build_model(use_batch_norm=False),
        output_path.with_stem(f"{preset}-plain"),
    )
    initialize_near_identity(bias_model, IDENTITY_GAINS[preset])
    bias_model = train_model(bias_model, training, validation, recipe_path, bias_path)
    (stage,) = wavecnn.training.read_recipe(recipe_path)
    calibration_patches, _ = training.patches(64, 16, stage.degradation)[0]
    model = build_model()
    convert_bias_to_batch_norm(model, bias_model, calibration_patches)
    model.save(output_path)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("preset", choices=BUILDERS)
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("output_directory", type=Path)
    arguments = parser.parse_args()
    logging.basicConfig(format="%(message)s")
    logging.getLogger("wavecnn").setLevel(logging.INFO)
    train_preset(arguments.preset, arguments.data_directory, arguments.output_directory)


if __name__ == "__main__":
    main()
