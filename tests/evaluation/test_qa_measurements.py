"""Each measurement of `qa`, on inputs with an analytic result."""

import numpy as np
import pytest
from keras import ops
from scipy import ndimage, stats

from wavecnn.degradations.resample import downsample_2x
from wavecnn.evaluation.qa import lesions, observer, regions, spectra
from wavecnn.evaluation.qa.lesions import Lesion
from wavecnn.evaluation.qa.phantoms import OBSERVER_LESIONS, PhantomLayout
from wavecnn.evaluation.qa.runner import MATRIX_SIZES
from wavecnn.evaluation.qa.stability import find_worst_perturbation

PIXEL_SIZE = 0.8


def generate_noise(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape)


def draw_lesion(lesion, size):
    oversampled = lesions.insert_lesions(np.zeros((2 * size, 2 * size)), [lesion], PIXEL_SIZE)
    return downsample_2x(oversampled)


def test_nps_of_white_noise_is_flat_and_excludes_a_fixed_pattern():
    fixed_pattern = 50 * generate_noise(1, 9, 64, 64, seed=1)
    nps, std = spectra.compute_nps(10 * generate_noise(40, 9, 64, 64) + fixed_pattern, 0.5)
    assert std == pytest.approx(10, rel=0.01)
    np.testing.assert_allclose(nps.value[1:], 10**2 * 0.5**2, rtol=0.08)
    assert nps.frequency[-1] == 1


@pytest.mark.parametrize("sigma", [1.2, 2.5])
def test_nps_peak_of_filtered_noise_matches_the_filter(sigma):
    noise = ndimage.gaussian_laplace(generate_noise(20, 9, 64, 64), sigma, mode="wrap", axes=(2, 3))
    nps, _ = spectra.compute_nps(noise, PIXEL_SIZE)
    expected = 2**0.5 / (2 * np.pi * sigma * PIXEL_SIZE)
    assert nps.find_peak_frequency() == pytest.approx(expected, rel=0.04)


@pytest.mark.parametrize("sigma", [0.6, 1, 1.5])
@pytest.mark.parametrize("contrast", [30, -900])
def test_ttf_of_gaussian_blur_is_gaussian(sigma, contrast):
    center, radius = (40.3, 38.9), 15.6
    distances = regions.compute_distances((80, 80), center)
    disk = stats.ncx2.cdf((radius / sigma) ** 2, 2, (distances / sigma) ** 2)
    ttf = spectra.compute_ttf(12 + contrast * disk, [center], radius * PIXEL_SIZE, PIXEL_SIZE)
    for level in (0.5, 0.1):
        expected = np.sqrt(-np.log(level) / 2) / (np.pi * sigma * PIXEL_SIZE)
        assert ttf.find_cutoff_frequency(level) == pytest.approx(expected, rel=0.03)


def test_d_prime_in_white_noise_is_unbiased_and_within_its_interval():
    signal = np.pad(0.5 * lesions.create_template(6, 1), 9)
    expected = np.linalg.norm(signal)
    estimates = []
    for seed in range(40):
        noise = generate_noise(24, 12, 33, 33, seed=seed)
        d_primes = observer.compute_detectability(noise + signal, noise, 6)
        estimates.append(list(observer.summarize_bootstrap(d_primes).values()))
    values, lows, highs = np.transpose(estimates)
    assert values.mean() == pytest.approx(expected, rel=0.025)
    assert np.sum((lows < expected) & (expected < highs)) >= 34
    assert np.max(highs - lows) < 0.3 * expected


def test_doubled_noise_variance_divides_d_prime_by_sqrt_2():
    signal = np.pad(lesions.create_template(6, 1), 9)
    noise, extra_noise = generate_noise(2, 60, 12, 33, 33)
    d_prime, degraded_d_prime = (
        observer.compute_detectability(background + signal, background, 6)[0]
        for background in (noise, noise + extra_noise)
    )
    assert degraded_d_prime / d_prime == pytest.approx(0.5**0.5, rel=0.08)


def test_inserted_lesion_has_its_position_contrast_and_diameter():
    image = draw_lesion(Lesion(8, 30, 20, 25), 48)
    assert ndimage.center_of_mass(image) == pytest.approx((20, 25))
    assert image[20, 25] == pytest.approx(30, rel=0.01)
    assert image[20, 30] == pytest.approx(15, rel=0.03)


def test_contrast_recovery_is_linear_and_local():
    lesion = Lesion(8, 30, 20, 25)
    image = draw_lesion(lesion, 48)
    for difference, expected in ((0.4 * image, 0.4), (np.roll(image, 20, 0), 0)):
        recovery = lesions.compute_contrast_recovery(difference, lesion, PIXEL_SIZE)
        assert recovery == pytest.approx(expected, abs=1e-6)


def test_matched_filter_measures_a_false_lesion_and_ignores_an_offset():
    error = 40 + draw_lesion(Lesion(5, -17, 30, 50), 80)
    (response,) = lesions.compute_matched_filter_response(error[None], 5, PIXEL_SIZE)
    assert response[30, 50] == response[10:-10, 10:-10].min() == pytest.approx(-17)
    assert response[60, 20] == pytest.approx(0, abs=1e-6)


def test_worst_patch_is_centered_on_the_error():
    error = np.zeros((100, 120))
    error[68:, 10:42] = 3
    assert regions.find_worst_patch(error, 32) == (84, 26, pytest.approx(3))


@pytest.mark.parametrize("size", MATRIX_SIZES)
def test_lesion_lattice_is_independent_of_the_matrix_size(size):
    layout = PhantomLayout(size)
    sites = [(lesion.row, lesion.column) for lesion in layout.arrange_lesions(OBSERVER_LESIONS)]
    offsets_mm = np.subtract(sites, size // 2) * layout.pixel_size
    assert len(sites) == 37
    np.testing.assert_allclose(np.unique(offsets_mm), 22.4 * np.arange(-3, 4))


@pytest.mark.backends
def test_gradient_ascent_finds_the_largest_singular_value():
    left, right = (np.linalg.qr(generate_noise(40, 40, seed=seed))[0] for seed in (1, 2))
    matrix = (left * [7, *np.linspace(4, 0, 39)] @ right).astype(np.float32)
    perturbation = find_worst_perturbation(lambda x: ops.matmul(x, matrix) + 3, (1, 40), 0.1, 16)
    assert np.sqrt(np.square(perturbation).mean()) == pytest.approx(0.1)
    gain = np.linalg.norm(perturbation @ matrix) / np.linalg.norm(perturbation)
    assert gain == pytest.approx(7, rel=1e-3)
