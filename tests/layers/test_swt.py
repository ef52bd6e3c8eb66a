import numpy as np
import pytest
import pywt

from wavecnn.layers import ISWT2D, SWT2D


def tile_images(x, level):
    """Tile `x` to a size that PyWavelets accepts."""
    return np.tile(x.astype(float), (1, 2**level, 2**level, 1))


@pytest.fixture
def check_both_directions(create_noise, call_layer, assert_close):
    """A function that compares a layer and its inverse with PyWavelets, each on random input."""

    def check_transform(shape, wavelet, level):
        x, corner = create_noise(*shape), np.s_[:, : shape[1], : shape[2]]
        a, *levels = pywt.swt2(tile_images(x, level), wavelet, level, axes=(1, 2), trim_approx=True)
        expected = np.concatenate([a, *(band for bands in levels for band in bands)], -1)[corner]
        assert_close(call_layer(SWT2D(wavelet, level), x), expected)
        assert SWT2D(wavelet, level).compute_output_shape(shape) == expected.shape

        noise = create_noise(*expected.shape)
        a, *details = np.split(tile_images(noise, level), 3 * level + 1, axis=-1)
        levels = [tuple(details[i : i + 3]) for i in range(0, len(details), 3)]
        expected = pywt.iswt2([a, *levels], wavelet, axes=(1, 2))[corner]
        assert_close(call_layer(ISWT2D(wavelet, level), noise), expected)
        assert ISWT2D(wavelet, level).compute_output_shape(noise.shape) == shape

    return check_transform


@pytest.mark.parametrize(("wavelet", "level"), [("haar", 3), ("db4", 2), ("bior2.2", 1)])
@pytest.mark.parametrize("shape", [(2, 16, 8, 3), (1, 7, 3, 1), (1, 1, 1, 2)])
def test_equals_pywavelets(check_both_directions, shape, wavelet, level):
    check_both_directions(shape, wavelet, level)


@pytest.mark.parametrize(("seed", "wavelet"), list(enumerate(pywt.wavelist(kind="discrete")[::18])))
def test_other_wavelets_at_random_sizes(check_both_directions, seed, wavelet):
    *shape, level = np.random.default_rng(seed).integers(1, (3, 20, 20, 4, 4)).tolist()
    check_both_directions(tuple(shape), wavelet, level)


def test_commutes_with_a_circular_shift(create_noise, assert_close):
    x, layer = create_noise(1, 13, 10, 2), SWT2D("db4", 3)
    assert_close(layer(np.roll(x, (5, -3), (1, 2))), np.roll(layer(x), (5, -3), (1, 2)))


def test_dilation_may_exceed_image_size(create_noise, assert_close):
    x = create_noise(1, 5, 7, 1)
    assert_close(ISWT2D("haar", 24)(SWT2D("haar", 24)(x)), x)


def test_invalid_input_is_rejected(create_noise):
    with pytest.raises(ValueError, match=r"positive integer.*level=0"):
        SWT2D("haar", 0)
    with pytest.raises(ValueError, match="multiple of 7"):
        ISWT2D("haar", 2)(create_noise(1, 4, 4, 4))
