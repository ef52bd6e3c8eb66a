import keras
import numpy as np
import pytest
import pywt

from wavecnn.layers import WaveDec2D, WaveRec2D


@pytest.mark.filterwarnings("ignore:Level value")
@pytest.mark.parametrize(
    ("wavelet", "mode", "shape"),
    [
        ("haar", "periodization", (2, 21, 16, 2)),
        ("db2", "periodization", (1, 1, 3, 1)),
        ("db2", "symmetric", (1, 13, 22, 3)),
        ("db2", "reflect", (1, 5, 12, 1)),
        ("db4", "zero", (1, 17, 4, 1)),
    ],
)
def test_equals_pywavelets(create_noise, call_layer, assert_close, wavelet, mode, shape):
    x = create_noise(*shape)
    approximation, *levels = pywt.wavedec2(x.astype(float), wavelet, mode, 3, axes=(1, 2))
    expected = [approximation, *(np.concatenate(level, axis=-1) for level in levels)]
    forward, inverse = WaveDec2D(wavelet, mode, level=3), WaveRec2D(wavelet, mode)
    actual = [np.asarray(c) for c in call_layer(forward, x)]
    assert [c.shape for c in actual] == [c.shape for c in expected]
    assert_close(np.concatenate(actual, axis=None), np.concatenate(expected, axis=None))
    assert forward.compute_output_shape(shape) == [c.shape for c in expected]

    noise = [create_noise(*c.shape) for c in expected]
    nested = [noise[0], *(tuple(np.split(level, 3, axis=-1)) for level in noise[1:])]
    image = pywt.waverec2(nested, wavelet, mode, axes=(1, 2))
    assert_close(call_layer(inverse, noise), image)
    assert inverse([keras.KerasTensor(c.shape) for c in noise]).shape == image.shape


@pytest.mark.parametrize("level", [0, -1, 1.5, True, None])
def test_invalid_level_is_rejected(level):
    with pytest.raises(ValueError, match="`level` must be a positive integer"):
        WaveDec2D(level=level)


def test_inconsistent_coefficients_are_rejected(create_noise):
    a, coarse, fine = WaveDec2D(level=2)(create_noise(1, 16, 16, 1))
    for coefficients in ([a], a, [a, fine, coarse], [a, a], [a, (a, a, a)]):
        with pytest.raises(ValueError, match="as WaveDec2D returns"):
            WaveRec2D()(coefficients)
