"""The Keras flagships equal the JAX network that scripts/flagships trains."""

import importlib
from pathlib import Path

import numpy as np
import pytest

import wavecnn

jax = pytest.importorskip("jax")
SIZES = {"widths": [4, 6, 6, 8], "depths": [3, 2, 2, 2]}


@pytest.mark.parametrize(("task", "offset"), [("denoise", 0), ("low-dose-ct", 1000)])
def test_converted_model_equals_the_jax_network(task, offset, monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "scripts" / "flagships")
    network, convert = map(importlib.import_module, ("network", "convert"))
    rng = np.random.default_rng(0)
    params = network.init_params(*SIZES.values(), 32) | {"output": rng.normal(0, 0.1, (3, 3, 4, 8))}
    params = {name: np.float32(np.float16(kernel)) for name, kernel in params.items()}
    slices, noise_level = np.float32(rng.normal(0, 100, (2, 32, 48, 5))), np.float32([0, 50])
    restore_slices = jax.jit(network.restore_slices, static_argnames="inpaint")
    expected = restore_slices(params, slices + offset, noise_level, inpaint=task == "denoise")
    expected = np.asarray(expected) - offset

    model = convert.build_model({"task": task, **SIZES}, params)
    convert.save_as_float16(model, tmp_path / "model.keras")
    volume_model = wavecnn.load_model(tmp_path / "model.keras").volume_model
    result = volume_model([slices, noise_level.reshape(2, 1, 1, 1)])[..., 0]
    assert np.std(expected - slices[..., 2]) > 5
    np.testing.assert_allclose(result, expected, atol=0.2)
