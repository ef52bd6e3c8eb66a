"""Compare self-supervised and supervised fine-tuning on noise that `denoise` was not trained on.

    python benchmarks/adapting.py MRI_DIRECTORY [--minutes 5]

The noise is Student's t with 2 degrees of freedom, whose tails are much heavier than those of any
training noise. MRI_DIRECTORY contains the subdirectories `train`, `val` and `test`.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

import wavecnn
from wavecnn.core.series import Series
from wavecnn.datasets.in_memory import TrainingImage, create_in_memory_pairs
from wavecnn.datasets.normalization import normalize_to_unit_range
from wavecnn.evaluation import score


def create_examples(directory, is_gaussian, rng):
    """Return a `(noisy, clean)` image on [0, 1] for each slice in `directory`."""
    examples = []
    for series in wavecnn.io.read_all(directory):
        for image in series:
            clean = normalize_to_unit_range(series, image)
            if is_gaussian:
                noise = rng.normal(0, 0.1, clean.shape)
            else:
                noise = 0.05 * rng.standard_t(2, clean.shape)
            pixels = np.array([clean + noise, clean], np.float32)
            examples.append(TrainingImage(pixels, directory.name))
    return examples


def print_mean_psnr(label, model, examples):
    psnrs = [
        score(wavecnn.restore(noisy, model), clean, window=(0, 1)).psnr
        for noisy, clean in (example.pixels for example in examples)
    ]
    print(f"{label}: {np.mean(psnrs):.2f} dB", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("--minutes", type=float, default=5)
    parser.add_argument("--model", default="denoise")
    parser.add_argument("--split", default="test")
    parser.add_argument("--gaussian", action="store_true", help="use in-distribution noise")
    parser.add_argument("--only", choices=["self-supervised", "supervised"])
    args = parser.parse_args()
    rng = np.random.default_rng(0)
    training, validation, test = (
        create_examples(args.data_directory / split, args.gaussian, rng)
        for split in ("train", "val", args.split)
    )
    print_mean_psnr("Pretrained", args.model, test)
    with tempfile.TemporaryDirectory() as directory:
        options = {"output": Path(directory, "m.keras"), "minutes": args.minutes, "overwrite": True}
        if args.only != "supervised":
            noisy_series = [Series.from_array(example.pixels[0]) for example in training]
            model = wavecnn.train(noisy_series, args.model, self_supervised=True, **options)
            print_mean_psnr("Self-supervised", model, test)
        if args.only != "self-supervised":
            training_pairs, validation_pairs = (
                create_in_memory_pairs(examples, {"units": "any", "data_range": (0, 1)})
                for examples in (training, validation)
            )
            model = wavecnn.train(training_pairs, args.model, val=validation_pairs, **options)
            print_mean_psnr("Supervised", model, test)


if __name__ == "__main__":
    main()
