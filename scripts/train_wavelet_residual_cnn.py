"""Train the shipped `wavelet-residual-cnn` from scratch.

    python scripts/train_wavelet_residual_cnn.py DATA_DIRECTORY OUTPUT_DIRECTORY

DATA_DIRECTORY holds the DICOM directories `train` and `val`. OUTPUT_DIRECTORY receives the pair
files (6 GB), the checkpoint and the model, which belongs in the preset's directory as
`model.keras`. Running the command again resumes.
"""

import argparse
import logging
import os
from pathlib import Path

import keras

import wavecnn
from wavecnn.core.patient_key import KEY_FILE_VARIABLE, PUBLIC
from wavecnn.presets.registry import PRESET_DIRECTORY

PRESET = "wavelet-residual-cnn"


def is_near_published_task(pair):
    """The published network lacks the capacity for all doses and geometries."""
    photons, geometry = pair.condition.photons[pair.index], pair.geometry
    is_sparse = 0.23 < geometry.views / geometry.size < 1.2
    return is_sparse and geometry.kind == "parallel" and not 0 < photons < 1e6


def train_preset(data_directory, output_directory):
    os.environ[KEY_FILE_VARIABLE] = PUBLIC  # a preset's patients must match under every key
    training_path, validation_path = output_directory / "train.h5", output_directory / "val.h5"
    if not training_path.exists():
        wavecnn.datasets.simulate_varied(data_directory / "train", training_path, scanners=110)
    if not validation_path.exists():
        wavecnn.simulate_sparse_view(data_directory / "val", validation_path)
    output_path = output_directory / f"{PRESET}.keras"
    keras.utils.set_random_seed(0)
    wavecnn.train(
        wavecnn.datasets.open_pairs(training_path).where(is_near_published_task),
        wavecnn.models.wavelet_residual_cnn(),
        output_path,
        val=validation_path,
        recipe=PRESET_DIRECTORY / PRESET / "shipped.toml",
        resume=Path(f"{output_path}.checkpoint").exists(),
        progress=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("output_directory", type=Path)
    arguments = parser.parse_args()
    logging.basicConfig(format="%(message)s")
    logging.getLogger("wavecnn").setLevel(logging.INFO)
    train_preset(arguments.data_directory, arguments.output_directory)


if __name__ == "__main__":
    main()
