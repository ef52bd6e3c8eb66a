"""Store the weights that train.py wrote as a preset's `model.keras`, in float16.

WAVECNN_PATIENT_KEY_FILE=public python convert.py RECIPE WEIGHTS.npz SOURCE_DIRECTORY MODEL.keras
"""

import argparse
import io
import tomllib
import zipfile
from pathlib import Path

import h5py
import numpy as np

from wavecnn import models
from wavecnn.core.card import NEIGHBOR_RADIUS
from wavecnn.core.patients import hash_patient

# From the pixels of a 2 x 2 block to cA, cH, cV and cD.
HAAR = np.array([[1, 1, 1, 1], [1, 1, -1, -1], [1, -1, 1, -1], [1, -1, -1, 1]]).T / 2
SPARSE_VIEW_RANGES = {"photons": [1.6e4, 1.6e7], "size": [256, 512]}
TRAINING_RANGES = {
    "sparse-view": SPARSE_VIEW_RANGES | {"views": [24, 506]},
    "sparse-view-dc": SPARSE_VIEW_RANGES | {"views": [24, 378]},
}


def get_kernel(params, layer):
    """Return the kernel of a Keras convolution, from the JAX network's parameters."""
    _, role, *indices = layer.name.split("_")
    shape = layer.kernel.shape
    if role == "output":
        kernel = params["output"]
        return np.concatenate([kernel[..., :4] @ HAAR, kernel[..., 4 : shape[-1]]], -1)
    if role == "block":
        return params[f"blocks_{indices[0]}"][int(indices[1]), int(indices[2])]
    kernel = params[f"{role}_{indices[0]}"]
    return kernel[:, :, : shape[2]] if role == "input" else kernel.reshape(shape)


def assign_params(model, params):
    for layer in getattr(model, "layers", ()):
        if layer.name.startswith("conv_"):
            layer.set_weights([get_kernel(params, layer)])
        assign_params(layer, params)


def build_model(settings, params):
    task, sizes = settings["task"], {name: settings[name] for name in ("widths", "depths")}
    params = {name: np.float32(value) for name, value in params.items()}
    params["output"] = params["output"] * settings.get("correction_gain", 1)
    if task == "sparse-view-dc":
        model = models.sparse_view_dc(
            settings["stage_count"], settings["consistency_steps"], **sizes
        )
        for index, stage in enumerate(model.stages):
            assign_params(stage, {name: value[index] for name, value in params.items()})
    else:
        model = getattr(models, task.replace("-", "_"))(**sizes)
        assign_params(model, params)
    model.card.context_slices = settings.get("context_slices", NEIGHBOR_RADIUS)
    model.card.trained_on = TRAINING_RANGES.get(task, {})
    return model


def save_as_float16(model, path):
    """Keras casts stored weights to their variables' type when it loads them."""
    model.save(path)
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    buffer = io.BytesIO()
    with (
        h5py.File(io.BytesIO(members["model.weights.h5"])) as source,
        h5py.File(buffer, "w") as copy,
    ):

        def copy_item(name, item):
            if isinstance(item, h5py.Dataset):
                copy[name] = item[()].astype(np.float16)  # HDF5 itself rounds some values wrongly
            else:
                copy.require_group(name).attrs.update(item.attrs)

        source.visititems(copy_item)
    members["model.weights.h5"] = buffer.getvalue()
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("recipe")
    for name in ("weights", "source_directory", "output"):
        parser.add_argument(name, type=Path)
    args = parser.parse_args()
    recipes = tomllib.loads(Path(__file__).with_name("recipes.toml").read_text())
    model = build_model(recipes[args.recipe], np.load(args.weights))
    paths = [path for name in ("ct", "mri") for path in args.source_directory.glob(f"{name}/*.npz")]
    patients = {str(np.load(path)["patient"]) for path in paths}
    model.card.training_patients = sorted(map(hash_patient, patients))
    save_as_float16(model, args.output)


if __name__ == "__main__":
    main()
