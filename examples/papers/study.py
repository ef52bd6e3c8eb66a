"""Shared code of the five reproductions: arguments, equal training budgets, tables and figures."""

import argparse
import dataclasses
import logging
import time
from pathlib import Path

import keras
import numpy as np
from matplotlib.figure import Figure

import wavecnn
from wavecnn.datasets import add_noise
from wavecnn.datasets.augmentation import sample_training_images
from wavecnn.datasets.in_memory import TrainingImage, create_in_memory_pairs
from wavecnn.datasets.normalization import normalize_to_unit_range
from wavecnn.evaluation import figures, score
from wavecnn.training import Stage, read_recipe

UNIT_RANGE_ATTRIBUTES = {"units": "any", "data_range": (0, 1)}


class Study(logging.Handler):
    """The reproduction of one paper. As a log handler, it records the validation curves."""

    def __init__(self, description, steps):
        super().__init__()
        parser = argparse.ArgumentParser(description=description.splitlines()[0])
        parser.add_argument("data", type=Path, help="ct, mri and ultrasound: train, val and test")
        parser.add_argument("output", type=Path, help="a directory; a second run reuses its models")
        parser.add_argument("--steps", type=int, default=steps, help="per learned method")
        parser.add_argument("--images", type=int, default=7, help="maximum per table")
        parser.add_argument("--precision", default="float32", choices=["float32", "bfloat16"])
        parser.add_argument(
            "--full", action="store_true", help="the published schedule, whole images"
        )
        parser.add_argument("--seed", type=int, default=0)
        parser.parse_args(namespace=self)
        self.output.mkdir(parents=True, exist_ok=True)
        self.curves, self.notes = {}, []
        logging.getLogger("wavecnn").setLevel(logging.INFO)
        logging.getLogger("wavecnn.training").addHandler(self)

    def emit(self, record):
        if record.msg.startswith("epoch"):
            _, seconds, _, error, _ = record.args
            self.curve.append((seconds, error))

    def read_series(self, modality, split):
        return wavecnn.io.read_all(self.data / modality / split)

    def sample_training_pairs(self, **fractions):
        sources = {
            name: self.read_series(name, "train") for name in fractions if name != "photograph"
        }
        return sample_training_images(sources, 6000 if self.full else 400, self.seed, fractions)

    def load_clean_images(self, modality, split="test"):
        """Return evenly spaced images scaled to 0..1, cropped to 256 pixels in a short run."""
        images = [
            normalize_to_unit_range(series, image)
            for series in self.read_series(modality, split)
            for image in series
        ]
        return [self.crop_center(image, 256) for image in self.subsample(images)]

    def subsample(self, items):
        count = len(items) if self.full else min(self.images, len(items))
        return [items[index] for index in np.linspace(0, len(items) - 1, count).astype(int)]

    def crop_center(self, image, side):
        if self.full:
            return image
        return image[
            tuple(slice(max(size - side, 0) // 2, (size + side) // 2) for size in image.shape)
        ]

    def create_validation_pairs(self, modality, kind, level):
        examples = create_noisy_examples(self.load_clean_images(modality, "val")[:2], kind, level)
        return create_in_memory_pairs(
            [TrainingImage(np.array(example), "validation") for example in examples],
            UNIT_RANGE_ATTRIBUTES,
        )

    def train_model(
        self, label, build, pairs, val, degrade=None, stages=None, **short_run_settings
    ):
        """Train with a budget that is equal for all methods, or with `--full` as published."""
        path = self.output / f"{label}.keras"
        if not path.exists():
            keras.utils.set_random_seed(self.seed)
            model = build()
            published_recipe = read_recipe(wavecnn.presets.get_recipe_path(model.card.name))
            short_stage = Stage(
                **{"epochs": 4, "steps": max(1, self.steps // 4), "patch": 48, "batch": 8},
                **{"optimizer": "soap", "learning_rate": 2e-3, "schedule": "linear"},
                targets=published_recipe[0].targets,
            )
            recipe = [
                dataclasses.replace(short_stage, **{**short_run_settings, **overrides})
                for overrides in stages or [{}]
            ]
            common_settings = {"degrade": degrade, "precision": self.precision}
            recipe = [
                dataclasses.replace(stage, **common_settings)
                for stage in (published_recipe if self.full else recipe)
            ]
            self.curve = self.curves[label] = []
            wavecnn.train(
                pairs, model, path, val=val, recipe=recipe, seed=self.seed, overwrite=True
            )
            self.notes.append(f"{label} trained for {self.curve[-1][0]:.0f} s in its last stage.\n")
        return wavecnn.load_model(path)

    def compare_methods(self, title, examples, methods, window=(0, 1), display_window=None):
        """Score `(input, truth)` examples, plot the middle one, and return the scores by method."""
        methods = {name: wavecnn.load_model(method) for name, method in methods.items()}
        lines = [
            f"## {title}\n",
            "| Method | PSNR (dB) | SSIM | RMSE | ms per image |",
            "|---" * 5 + "|",
        ]
        scores, displayed_images, middle_index = {}, {}, len(examples) // 2
        for name, model in {"input": None, **methods}.items():
            results, seconds = [], []
            for x, _ in examples:
                start = time.perf_counter()
                results.append(x if model is None else wavecnn.restore(x, model))
                seconds.append(time.perf_counter() - start)
            pairs = zip(results, examples, strict=True)
            scores[name] = np.array([score(y, truth, window=window) for y, (_, truth) in pairs])
            columns = zip(
                scores[name].mean(0), scores[name].std(0), (".2f", ".3f", ".3g"), strict=True
            )
            cells = [f"{mean:{spec}} ± {std:{spec}}" for mean, std, spec in columns]
            lines.append(f"| {name} | {' | '.join(cells)} | {1000 * min(seconds):.0f} |")
            displayed_images[name] = results[middle_index]
        self.append_note("\n".join(lines) + f"\n\nMean ± std over {len(examples)} image(s).")
        figure = figures.plot_error_maps(
            examples[middle_index][1], displayed_images, display_window or window, "value"
        )
        figure.savefig(self.output / f"{title.replace(' ', '-').replace(',', '')}.png", dpi=60)
        return scores

    def report_difference(self, scores, name, reference_name):
        """Report the paired PSNR difference, which varies far less than the scores do."""
        differences = scores[name][:, 0] - scores[reference_name][:, 0]
        mean, std = differences.mean(), differences.std()
        self.append_note(f"{name} minus {reference_name}: {mean:+.2f} ± {std:.2f} dB.")

    def append_note(self, text):
        print(text, end="\n\n", flush=True)
        self.notes.append(text + "\n")

    def write_results(self):
        (self.output / "tables.md").write_text("\n".join(self.notes), "utf-8")
        if self.curves:
            axes = Figure(layout="constrained").subplots()
            for label, curve in self.curves.items():
                axes.semilogy(range(1, len(curve) + 1), [error for _, error in curve], label=label)
            axes.set(xlabel="epoch", ylabel="validation RMSE")
            axes.legend()
            axes.figure.savefig(self.output / "curves.png")


def create_noisy_examples(images, kind, level):
    return [(add_noise(x, kind, level, seed), x) for seed, x in enumerate(images)]


def create_noise_settings(kinds, low, high):
    return {"with": "noise", "kinds": kinds, "levels": [low, high], "correlated": 0}


def select_installed_baselines(*names):
    """Return those of the classical methods whose optional packages are installed."""
    return {name: name for name in names if wavecnn.baselines.BASELINES[name]().is_installed()}
