from . import (
    baselines,
    datasets,
    evaluation,
    inference,
    io,
    layers,
    models,
    presets,
    recon,
    training,
)
from .core.errors import InputError
from .datasets import pair, simulate_low_dose, simulate_noise, simulate_sparse_view
from .evaluation import evaluate
from .evaluation.qa import qa
from .export import export_model
from .inference import read_scan, reconstruct, reconstruct_files, restore, restore_files
from .presets import load_model
from .training import train

__version__: str
__all__ = [
    "InputError",
    "baselines",
    "datasets",
    "evaluate",
    "evaluation",
    "export_model",
    "inference",
    "io",
    "layers",
    "load_model",
    "models",
    "pair",
    "presets",
    "qa",
    "read_scan",
    "recon",
    "reconstruct",
    "reconstruct_files",
    "restore",
    "restore_files",
    "simulate_low_dose",
    "simulate_noise",
    "simulate_sparse_view",
    "train",
    "training",
]
