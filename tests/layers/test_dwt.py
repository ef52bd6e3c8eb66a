import keras
import numpy as np
import pytest
import pywt

from wavecnn.layers import DWT2D, IDWT2D

MODES = ["periodization", "symmetric", "reflect", "zero"]


def compute_reference(x, wavelet, mode):
    approximation, details = pywt.dwt2(x.astype(float), wavelet, mode, axes=(1, 2))
    return np.concatenate([approximation, *details], axis=-1)


def compute_inverse_reference(coefficients, wavelet, mode):
    approximation, *details = np.split(coefficients.astype(float), 4, axis=-1)
    return pywt.idwt2((approximation, details), wavelet, mode, axes=(1, 2))


@pytest.fixture
def check_both_directions(create_noise, call_layer, assert_close):
    """A function that compares a layer and its inverse with PyWavelets, each on random input."""

    def check_transform(shape, wavelet, mode, oracle=None):
        x = create_noise(*shape)
        forward, inverse = DWT2D(wavelet, mode), IDWT2D(wavelet, mode)
        expected = compute_reference(x, oracle or wavelet, mode)
        assert_close(call_layer(forward, x), expected)
        assert forward.compute_output_shape(shape) == expected.shape
        noise = create_noise(*expected.shape)
        expected = compute_inverse_reference(noise, oracle or wavelet, mode)
        assert_close(call_layer(inverse, noise), expected)
        assert inverse.compute_output_shape(noise.shape) == expected.shape

    return check_transform


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("wavelet", ["haar", "db4", "bior2.2"])
@pytest.mark.parametrize("shape", [(2, 16, 11, 3), (1, 3, 2, 1)])
def test_equals_pywavelets(check_both_directions, shape, wavelet, mode):
    check_both_directions(shape, wavelet, mode)


@pytest.mark.parametrize(("seed", "wavelet"), list(enumerate(pywt.wavelist(kind="discrete")[::9])))
def test_named_wavelets_at_random_sizes(check_both_directions, seed, wavelet):
    shape = np.random.default_rng(seed).integers((1, 2, 2, 1), (3, 40, 40, 5))
    check_both_directions(tuple(shape.tolist()), wavelet, MODES[seed % 4])


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.backends
def test_single_pixel_round_trip(create_noise, call_layer, assert_close, mode):
    x = create_noise(2, 1, 1, 128)
    coefficients = call_layer(DWT2D("db4", mode), x)
    # PyWavelets refuses to reflect a single sample. It can only be repeated.
    assert_close(coefficients, compute_reference(x, "db4", mode.replace("reflect", "symmetric")))
    assert_close(call_layer(IDWT2D("db4", mode), coefficients, like=x), x)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("length", [1, 2, 3, 4, 5])
def test_any_filter_bank(check_both_directions, length, mode):
    bank = np.random.default_rng(length).normal(size=(4, length)).tolist()
    wavelet = pywt.Wavelet("random", filter_bank=bank)
    check_both_directions((1, 7, 6, 2), bank, mode, oracle=wavelet)
    check_both_directions((1, 7, 6, 2), wavelet, mode)


def test_haar_round_trip_is_exact_for_integers(create_noise):
    x = np.round(1000 * create_noise(1, 6, 7, 1))
    np.testing.assert_array_equal(IDWT2D()(DWT2D()(x), like=x), x)


def test_nan_propagates_only_within_filter_support(create_noise):
    x = create_noise(1, 32, 32, 1)
    x[0, 15, 20] = np.nan
    actual, expected = DWT2D("db2")(x), compute_reference(x, "db2", "periodization")
    np.testing.assert_array_equal(np.isnan(actual), np.isnan(expected))


def test_symbolic_shapes():
    x = keras.Input((None, 9, 3))
    coefficients = DWT2D("db4", "zero")(x)
    assert coefficients.shape == (None, None, 8, 12)
    assert IDWT2D("db4", "zero")(coefficients).shape == (None, None, 10, 3)
    assert IDWT2D("db4", "zero")(coefficients, like=x).shape == x.shape


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"wavelet": "db0"}, "discrete wavelet.*'db0'"),
        ({"wavelet": "morl"}, "discrete wavelet.*'morl'"),
        ({"wavelet": None}, "four equally long"),
        ({"wavelet": [[1, 1]] * 3}, "four equally long"),
        ({"wavelet": [[1, 1]] * 3 + [[1]]}, "four equally long"),
        ({"wavelet": [[1, np.nan]] * 4}, "finite"),
        ({"mode": "periodic"}, "one of.*'periodic'"),
    ],
)
def test_invalid_arguments_are_rejected(arguments, message):
    with pytest.raises(ValueError, match=message):
        DWT2D(**arguments)


@pytest.mark.parametrize("create_tensor", [lambda s: np.zeros(s, "float32"), keras.KerasTensor])
def test_invalid_inputs_are_rejected(create_tensor):
    with pytest.raises(ValueError, match="ndim=4"):
        DWT2D()(create_tensor((4, 4, 1)))
    with pytest.raises(ValueError, match="multiple of 4"):
        IDWT2D()(create_tensor((1, 4, 4, 6)))
    with pytest.raises(ValueError, match="at least 4 high"):
        IDWT2D("db4", "zero")(create_tensor((1, 3, 4, 4)))
    with pytest.raises(ValueError, match="no higher or wider"):
        IDWT2D()(create_tensor((1, 4, 4, 4)), like=create_tensor((1, 9, 8, 1)))
