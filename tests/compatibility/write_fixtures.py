"""Writes the format-1 fixtures: `python write_fixtures.py DIRECTORY`, with wavecnn at 1fdf1b9.

The files stand for those that users have stored. Never regenerate them with a later version.
"""

import json
import sys
import tempfile
import zipfile
from pathlib import Path

import keras
import numpy as np

import wavecnn
from wavecnn.recon.phantoms import random_phantom

PATIENT_IDS = ["000101", "000102", "000103"]
SIZE = 16


def write_pair_files(directory, scratch_directory, rng):
    clean = np.rint([random_phantom(SIZE, rng) for _ in PATIENT_IDS]).astype("f4")
    degraded = clean + rng.normal(0, 20, clean.shape).astype("f4")
    for name, images in {"clean": clean, "degraded": degraded}.items():
        (scratch_directory / name).mkdir()
        for patient_id, image in zip(PATIENT_IDS, images, strict=True):
            np.save(scratch_directory / name / f"{patient_id}.npy", image)
    source, options = scratch_directory / "clean", {"units": "hu", "pixel_size": 10.0}
    datasets = wavecnn.datasets
    datasets.simulate_sparse_view(
        source, directory / "sparse_view.h5", [9], SIZE, photons=1e6, **options
    )
    datasets.simulate_low_dose(source, directory / "low_dose.h5", views=32, **options)
    datasets.simulate_noise(source, directory / "noise.h5", "gaussian", 0.05)
    datasets.pair(scratch_directory / "degraded", source, directory / "pair.h5", **options)
    geometry = wavecnn.recon.ParallelGeometry(size=SIZE, angles=7)
    sinograms = rng.random((len(clean), *geometry.sinogram_shape))
    datasets.from_arrays(
        degraded,
        clean,
        directory / "from_arrays.h5",
        units="hu",
        patients=PATIENT_IDS,
        sinograms=sinograms,
        geometry=geometry,
    )
    return {"degraded": degraded}


def describe_pair_file(path):
    pairs = wavecnn.datasets.open_pairs(path)
    fields = ["input", "truth", "padding", "pixel_size"]
    fields += ["sinogram", "scaled_sinogram"] if pairs[0].condition.geometry else []
    arrays = {field: np.array([getattr(pair, field) for pair in pairs]) for field in fields}
    arrays["psnr_db"] = wavecnn.evaluate(pairs).rows[0].psnr_db
    arrays["validation_indices"] = [pairs.split(seed=seed)[1][0].number for seed in range(6)]
    return {f"{path.stem}.{name}": value for name, value in arrays.items()}


def compress_archive(path):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)


def write_models(directory, rng):
    sizes = {"widths": (4, 4, 4), "depths": (2, 2, 2)}
    layers = [keras.Input((None, None, 1)), keras.layers.Conv2D(1, 3, padding="same")]
    models = {
        name: getattr(wavecnn.models, name)(**sizes)
        for name in ("sparse_view", "sparse_view_dc", "low_dose_ct", "denoise")
    }
    models["wrap"] = wavecnn.models.wrap(keras.Sequential(layers), "hu", "wrapped", divisor=4)
    image = (random_phantom(48, rng)[5:42, 9:38] + rng.normal(0, 20, (37, 29))).astype("f4")
    geometry = wavecnn.recon.ParallelGeometry(size=21, angles=11)
    sinogram = wavecnn.recon.Projector(geometry, "astra").project(image[None, 8:29, 4:25] + 1000)
    arrays = {"image": image, "sinogram": sinogram, "geometry": json.dumps(geometry.to_dict())}
    pairs = wavecnn.datasets.open_pairs(directory / "sparse_view.h5")
    for name, model in models.items():
        model.set_weights([w + rng.normal(0, 0.1, w.shape) for w in model.get_weights()])
        model.card.record(
            pairs.where(lambda p: p.number == 0), pairs.where(lambda p: p.number == 1)
        )
        model.save(directory / f"{name}.keras")
        compress_archive(directory / f"{name}.keras")
        if model.card.takes == "image":
            output = model(image[None, ..., None])
        else:
            output = model.for_geometry(geometry)(sinogram[..., None])
        arrays[f"{name}.output"] = keras.ops.convert_to_numpy(output)
    return arrays


def write_fixtures(directory):
    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as scratch_directory:
        expected = write_pair_files(directory, Path(scratch_directory), rng)
    for path in sorted(directory.glob("*.h5")):
        expected |= describe_pair_file(path)
    np.savez_compressed(directory / "expected.npz", **expected, **write_models(directory, rng))


if __name__ == "__main__":
    write_fixtures(Path(sys.argv[1]))
