"""Thresholds, shearlets and the dual tree."""

import keras
import numpy as np
import pytest
import pywt

from wavecnn import layers
from wavecnn.layers.dual_tree import FILTER_BANKS

RNG = np.random.default_rng(0)


def create_grating(size, row_frequency, column_frequency):
    k = 2 * np.pi * np.arange(size) / size
    return np.cos(row_frequency * k[:, None] + column_frequency * k)[None, ..., None].astype("f")


def compute_band_energies(bands):
    return np.square(np.asarray(bands)).sum((0, 1, 2))


@pytest.mark.parametrize(
    ("layer", "oracle"),
    [
        (layers.SoftThreshold(0.5), lambda x, s: pywt.threshold(x, 0.5 * s, "soft")),
        (layers.HardThreshold(0.5), lambda x, s: pywt.threshold(x, 0.5 * s, "hard")),
        (layers.SemiSoftThreshold(0.5, 1.2), lambda x, s: pywt.threshold_firm(x, 0.5 * s, 1.2 * s)),
    ],
)
def test_thresholds_equal_pywavelets(layer, oracle):
    x, layer = (
        RNG.normal(size=(3, 9, 9, 2)).astype("f"),
        type(layer).from_config(layer.get_config()),
    )
    np.testing.assert_allclose(layer(x), oracle(x, 1), atol=1e-6)
    np.testing.assert_allclose(layer(x, scale=np.float32([2])), oracle(x, 2), atol=1e-6)


@pytest.mark.parametrize("tight", [False, True])
@pytest.mark.parametrize("shape", [(2, 32, 48, 1), (1, 21, 10, 2), (1, 1, 1, 1)])
def test_shearlets_reconstruct_and_preserve_energy(shape, tight):
    x = RNG.normal(size=shape).astype("f")
    bands = layers.NSST2D(tight=tight)(x)
    assert bands.shape == (*shape[:3], 25 * shape[3])
    np.testing.assert_allclose(layers.INSST2D(tight=tight)(bands), x, atol=1e-5)
    low, high = (1 - 1e-5, 1 + 1e-5) if tight else (0.5, 1.13)
    assert low < compute_band_energies(bands).sum() / np.square(x).sum() < high


def test_shearlets_are_shift_equivariant():
    x, layer = RNG.normal(size=(1, 32, 48, 1)).astype("f"), layers.NSST2D()
    np.testing.assert_allclose(
        layer(np.roll(x, (3, 7), (1, 2))), np.roll(layer(x), (3, 7), (1, 2)), atol=1e-5
    )


@pytest.mark.parametrize(("scale", "frequency"), [(0, 12), (1, 24), (2, 56)])
def test_grating_energy_is_in_matching_shearlet_band(scale, frequency):
    slopes = np.array([-3, -1, 1, 3]) * frequency // 4
    waves = [*((n, frequency) for n in slopes), *((frequency, -n) for n in slopes)]
    bands = np.asarray(
        layers.NSST2D()(np.concatenate([create_grating(128, *wave) for wave in waves]))
    )
    for direction, band in enumerate(bands):
        energy_fractions = (
            compute_band_energies(band[None]) / compute_band_energies(band[None]).sum()
        )
        assert energy_fractions[1 + 8 * scale + direction] > 0.75


def test_shearlet_lowpass_has_maxflat_support():
    impulse = np.zeros((1, 31, 31, 1), "f")
    impulse[0, 15, 15] = 1
    taps = np.asarray(layers.NSST2D(level=1)(impulse))[0, ..., 0]
    assert np.ptp(np.argwhere(np.abs(taps) > 2e-7), axis=0).tolist() == [12, 12]
    assert taps.sum() == pytest.approx(1, abs=1e-5)


@pytest.mark.skipif(keras.backend.backend() != "jax", reason="TensorFlow's switch is global")
@pytest.mark.backends
def test_dual_tree_disables_tf32():
    import jax

    def run_round_trip(x):
        return layers.DualTreeIDWT2D()(layers.DualTreeDWT2D(1)(x))

    program = jax.jit(run_round_trip).lower(np.zeros((1, 8, 8, 1), "f")).as_text()
    convolutions = [line for line in program.splitlines() if ".convolution" in line]
    assert ["HIGHEST" in line for line in convolutions] == [True, True]


@pytest.mark.parametrize("filters", ["dddtf1", "self1"])
@pytest.mark.parametrize("complex", [False, True])
def test_dual_tree_reconstructs_and_preserves_energy(complex, filters):
    options = {"complex": complex, "filters": filters}
    for shape in [(1, 21, 3, 2), (2, 32, 24, 1)]:
        x = RNG.normal(size=shape).astype("f")
        bands = layers.DualTreeDWT2D(3, **options)(x)
        np.testing.assert_allclose(layers.DualTreeIDWT2D(**options)(bands, like=x), x, atol=1e-5)
    assert sum(compute_band_energies(band).sum() for band in bands) == pytest.approx(
        np.square(x).sum(), 1e-5
    )


def test_real_dual_tree_equals_pywavelets():
    def analyze_level(x, bank):
        def analyze_axis(x, axis):
            pairs = [pywt.Wavelet(filter_bank=[bank[0], h, bank[0], h]) for h in bank[1:]]
            (low, first), (_, second) = (pywt.dwt(x, w, "periodization", axis) for w in pairs)
            return low, first, second

        return np.stack([band for rows in analyze_axis(x, 0) for band in analyze_axis(rows, 1)], -1)

    x = RNG.normal(size=(32, 48))
    low, coarse, fine = layers.DualTreeDWT2D(2, complex=False)(x[None, ..., None].astype("f"))
    trees = [x[..., None] / 2**0.5] * 2
    for name, actual in (("first", fine), ("dddtf1", coarse)):
        a, b = trees = [
            analyze_level(t[..., 0], h)
            for t, h in zip(trees, FILTER_BANKS[name]["trees"], strict=True)
        ]
        expected = np.concatenate([(a + b)[..., 1:], (a - b)[..., 1:]], -1) / 2**0.5
        np.testing.assert_allclose(actual[0], expected, atol=1e-5)
    np.testing.assert_allclose(low[0], np.stack([a[..., 0], b[..., 0]], -1), atol=1e-5)


def test_complex_bands_separate_diagonals():
    layer = layers.DualTreeDWT2D(3, filters="self1")
    rising, falling = (
        compute_band_energies(layer(create_grating(128, 11, n))[1]).reshape(2, 2, 8)
        for n in (11, -11)
    )
    energy_fractions = sorted(band.sum((0, 2))[0] / band.sum() for band in (rising, falling))
    assert energy_fractions[0] < 0.02 < 0.98 < energy_fractions[1]


def test_dual_tree_is_more_shift_invariant_than_dwt():
    steps = np.float32(np.arange(64) // 1 >= np.arange(24, 32)[:, None]) * (np.arange(64) < 56)
    x = np.repeat(steps[:, None, :, None], 8, 1).astype("f")
    x = np.stack([np.roll(x[0], n, 1) for n in range(8)])
    dual_tree_energies, dwt_energies = (
        np.square(layer(x)[1]).sum((1, 2, 3))
        for layer in (layers.DualTreeDWT2D(3), layers.WaveDec2D("db4", level=3))
    )
    assert np.ptp(dual_tree_energies) / dual_tree_energies.mean() < 0.05
    assert np.ptp(dwt_energies) / dwt_energies.mean() > 0.5


def test_noise_gains_match_measurement():
    layer = layers.DualTreeDWT2D(2)
    _, *levels = layer(RNG.normal(size=(4, 128, 128, 1)).astype("f"))
    for bands, gains in zip(levels, layer.noise_gains(), strict=True):
        np.testing.assert_allclose(np.std(np.asarray(bands), (0, 1, 2)), gains, rtol=0.06)


def test_layers_train_reload_and_export_at_any_size(tmp_path):
    image = keras.Input((None, None, 1))
    x = keras.layers.Conv2D(1, 1, use_bias=False, kernel_initializer="ones")(image)
    x = layers.INSST2D(1, 4)(layers.SoftThreshold(0)(layers.NSST2D(1, 4)(x)))
    x = layers.DualTreeIDWT2D()(layers.DualTreeDWT2D(1)(x), like=x)
    model = keras.Model(image, layers.SemiSoftThreshold(0, 1)(layers.HardThreshold(0)(x)))
    model.compile(keras.optimizers.SGD(0.3), "mse")
    x = RNG.normal(size=(2, 9, 12, 1)).astype("f")
    model.fit(x, 2 * x, epochs=15, verbose=0)
    model.save(tmp_path / "m.keras")
    model = keras.saving.load_model(tmp_path / "m.keras")
    np.testing.assert_allclose(model(x), 2 * x, atol=1e-3)
    if keras.backend.backend() == "tensorflow":
        import tensorflow as tf

        spec = tf.TensorSpec((None, None, None, 1))
        model.export(str(tmp_path / "served"), input_signature=[spec], verbose=False)
        loaded = tf.saved_model.load(str(tmp_path / "served"))
        for image in (x, x[:1, :4, :7]):
            np.testing.assert_allclose(loaded.serve(image), 2 * image, atol=1e-3)
