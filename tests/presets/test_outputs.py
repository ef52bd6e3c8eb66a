"""Each shipped preset gives its recorded output, and improves the degradation that it is for.

After changing a preset's weights, record the outputs again by running this file as a script.
"""

import json
from pathlib import Path

import numpy as np
import pytest
from skimage import data

import wavecnn
from wavecnn.recon import ParallelGeometry, Projector, phantoms, to_attenuation, to_hu

EXPECTED_PATH = Path(__file__).with_name("expected_outputs.json")
SHIPPED_PRESETS = sorted(
    path.parent.name for path in Path(wavecnn.presets.__file__).parent.glob("*/model.keras")
)
SIZE = 96
GEOMETRY = ParallelGeometry(size=SIZE, angles=np.arange(36) * 5)
# The degradation of each preset, and the least PSNR gain in dB that it must give.
CASES = {
    "denoise": ("gaussian", 6),
    "fuzzy-rnn": ("impulse", 8),
    "low-dose-ct": ("low-dose", 4),
    "neural-dwt": ("gaussian", 4),
    "sparse-view": ("sparse-view", 4),
    "sparse-view-dc": ("sparse-view", 6),
    "swt-cnn": ("low-dose", 2),
    "wavelet-residual-cnn": ("sparse-view", 3),
    "wt-dncnn": ("gaussian", 5),
}


def run_preset(name):
    """Return the ground truth, the degraded image and the preset's result."""
    rng, kind = np.random.default_rng(0), CASES[name][0]
    if kind in ("gaussian", "impulse"):
        truth = data.camera()[80 : 80 + SIZE, 200 : 200 + SIZE] / np.float32(255)
        impulses = np.where(rng.random(truth.shape) < 0.3, rng.integers(0, 2, truth.shape), truth)
        degraded = impulses if kind == "impulse" else truth + rng.normal(0, 0.1, truth.shape)
        return truth, degraded, wavecnn.restore(np.float32(degraded), name)
    truth = phantoms.random_phantom(SIZE, rng)
    if kind == "low-dose":
        degraded = np.float32(truth + rng.normal(0, 40, truth.shape))
        return truth, degraded, wavecnn.restore(degraded, name)
    projector = Projector(GEOMETRY, "keras")
    sinogram = projector.project(to_attenuation(truth))
    result = wavecnn.reconstruct(sinogram, GEOMETRY, name, units="hu")
    return truth, to_hu(projector.fbp(sinogram)), result


def sample_pixels(image):
    return image[7::16, 5::16].ravel()


@pytest.mark.slow
@pytest.mark.parametrize("name", SHIPPED_PRESETS)
def test_preset_gives_its_recorded_output_and_reduces_the_error(name):
    truth, degraded, result = run_preset(name)
    expected = json.loads(EXPECTED_PATH.read_text())[name]
    np.testing.assert_allclose(sample_pixels(result), expected, atol=2e-4 * np.ptp(truth))
    gain = 20 * np.log10(np.linalg.norm(degraded - truth) / np.linalg.norm(result - truth))
    assert gain > CASES[name][1]


if __name__ == "__main__":
    lines = [
        f'"{name}": {np.round(sample_pixels(run_preset(name)[2]).astype(float), 5).tolist()}'
        for name in SHIPPED_PRESETS
    ]
    EXPECTED_PATH.write_text("{\n" + ",\n".join(lines) + "\n}\n")
