import numpy as np
import pytest
from PIL import Image
from scipy import stats

import wavecnn
from wavecnn import InputError
from wavecnn.datasets import RandomDose, RandomNoise, add_noise, open_pairs
from wavecnn.degradations.noise import VariedNoise

pytestmark = pytest.mark.usefixtures("skip_metadata_probe", "small_online_degradation")

GRAY_IMAGE = np.full((400, 400), 0.4, np.float32)
DISTRIBUTIONS = {
    "gaussian": stats.norm(0.4, 0.2),
    "rician": stats.rice(2, scale=0.2),
    "speckle": stats.uniform(0.4 - 0.08 * 3**0.5, 0.16 * 3**0.5),
    "poisson": stats.rv_discrete(values=(np.arange(60) / 25, stats.poisson(10).pmf(range(60)))),
    "poisson-additive": stats.rv_discrete(
        values=(0.4 + np.arange(20) / 5, stats.poisson(1).pmf(range(20)))
    ),
    "impulse": stats.rv_discrete(values=([0, 0.4, 1], [0.1, 0.8, 0.1])),
}


def compute_neighbor_correlation(noise):
    return np.corrcoef(noise[:, 1:].ravel(), noise[:, :-1].ravel())[0, 1]


@pytest.mark.parametrize("kind", DISTRIBUTIONS)
def test_noise_has_expected_four_moments(kind):
    y = add_noise(GRAY_IMAGE, kind, 0.2, seed=1).astype(float)
    mean, variance, skew, kurtosis = DISTRIBUTIONS[kind].stats(moments="mvsk")
    assert (y.mean(), y.var()) == pytest.approx((mean, variance), rel=0.015)
    assert stats.skew(y, None) == pytest.approx(skew, abs=0.04)
    assert stats.kurtosis(y, None) == pytest.approx(kurtosis, abs=0.1)
    assert abs(compute_neighbor_correlation(y)) < 0.01


@pytest.mark.parametrize("kind", ["gaussian", "poisson", "speckle"])
def test_correlated_noise_keeps_its_level(kind):
    y = add_noise(GRAY_IMAGE, kind, 0.2, seed=1, correlation=1)
    assert y.std() == pytest.approx(DISTRIBUTIONS[kind].std(), rel=0.02)
    assert compute_neighbor_correlation(y) == pytest.approx(np.exp(-1 / 4), abs=0.01)


def test_simulate_noise_scales_each_source_to_the_unit_range(cli, tmp_path, write_ct):
    write_ct(tmp_path / "ct", np.full((2, 40, 40), 200))
    (tmp_path / "in").mkdir()
    Image.fromarray(np.full((30, 50), 51, np.uint8)).save(tmp_path / "in" / "photo.png")
    np.save(tmp_path / "in" / "mri.npy", np.full((40, 40), 700.0))
    for name in ("a.h5", "b.h5"):
        cli("simulate-noise", "ct", "in", "-o", name, "--kind", "gaussian", "--level", 0.1)
    pairs = open_pairs("a.h5")
    assert sorted(round(float(pair.truth.mean()), 4) for pair in pairs) == [0.2, 0.6, 0.6, 1]
    assert [(pair.input - pair.truth).std() for pair in pairs] == pytest.approx([0.1] * 4, 0.06)
    assert (tmp_path / "a.h5").read_bytes() == (tmp_path / "b.h5").read_bytes()


@pytest.mark.parametrize(
    ("arguments", "parameter"),
    [
        (["simulate-noise", "--kind", "pink", "--level", 0.1], "kind"),
        (["simulate-noise", "--kind", "impulse", "--level", 30], "level"),
        (["simulate-noise", "--kind", "gaussian", "--level", "nan"], "level"),
        (["simulate-low-dose", "--photons", 0], "photons"),
        (["simulate-low-dose", "--electronic", -1], "electronic"),
        (["simulate-low-dose", "--geometry", "cone"], "geometry"),
        (["simulate-low-dose", "--filter", "b30"], "filter"),
    ],
)
def test_invalid_option_is_named(run_failing_command, dicom_directory, arguments, parameter):
    assert f"--{parameter} must" in run_failing_command(
        *arguments, dicom_directory, "-o", "pairs.h5"
    )


@pytest.fixture
def simulate_dose_noise(tmp_path, write_ct):
    """Simulates the noise at the center of a water ellipse whose radii are in pixels."""

    def simulate_center_noise(radius_x=40, radius_y=40, pixel_size=2.0, slice_count=12, **options):
        x = np.arange(96) - 47.5
        hu = np.where((x / radius_x) ** 2 + (x[:, None] / radius_y) ** 2 < 1, 0, -1000)
        directory = write_ct(
            tmp_path / str(len(list(tmp_path.iterdir()))),
            [hu] * slice_count,
            spacing=(pixel_size,) * 2,
        )
        options = {"electronic": 0, "views": 180, "engine": "keras", **options}
        wavecnn.simulate_low_dose(directory, f"{directory}.h5", **options)
        pairs = open_pairs(f"{directory}.h5")
        return np.array([pair.input - pair.truth for pair in pairs])[:, 36:60, 36:60]

    return simulate_center_noise


def test_variance_follows_dose_and_pixel_size(simulate_dose_noise):
    reference_variance = simulate_dose_noise(photons=1e5).var()
    assert simulate_dose_noise(photons=2.5e4).var() / reference_variance == pytest.approx(
        4, rel=0.06
    )
    # Half the pixel size: four times the variance for each count, and 80 mm less water.
    assert simulate_dose_noise(
        pixel_size=1, photons=1e5
    ).var() / reference_variance == pytest.approx(4 * np.exp(-0.0192 * 80), rel=0.08)


def test_electronic_noise_adds_its_variance_in_counts(simulate_dose_noise):
    counts = 1e5 * np.exp(-0.0192 * 160)
    ratio = (
        simulate_dose_noise(photons=1e5, electronic=70).var()
        / simulate_dose_noise(photons=1e5).var()
    )
    assert ratio == pytest.approx(1 + 70**2 / counts, rel=0.08)


@pytest.mark.parametrize("geometry", ["parallel", "fan"])
def test_streaks_follow_the_longest_rays(simulate_dose_noise, geometry):
    noise = simulate_dose_noise(46, 18, pixel_size=3, slice_count=2, geometry=geometry)
    assert np.diff(noise, axis=1).var() > 2.5 * np.diff(noise, axis=2).var()


def test_smooth_kernel_gives_weaker_and_coarser_noise(simulate_dose_noise):
    sharp, smooth = simulate_dose_noise(), simulate_dose_noise(filter="hann")
    assert smooth.std() < 0.55 * sharp.std()
    assert compute_neighbor_correlation(smooth[0]) > compute_neighbor_correlation(sharp[0]) + 0.2


def test_dose_noise_matches_astra(simulate_dose_noise):
    astra = pytest.importorskip("astra")
    rays = astra.create_proj_geom("parallel", 1.0, 138, np.linspace(0, np.pi, 180, endpoint=False))
    scan = astra.OpTomo(astra.create_projector("distance_driven", rays, astra.create_vol_geom(96)))
    x = np.arange(96) - 47.5
    clean = scan.FP(np.float32(np.hypot(x, x[:, None]) < 40) * np.float32(0.0192 * 2))
    counts = np.random.default_rng(0).poisson(1e5 * np.exp(-clean), (12, *clean.shape))
    errors = np.float32(np.log(1e5 / counts) - clean)
    expected = np.array([scan.reconstruct("FBP", error) for error in errors]) * 1000 / (0.0192 * 2)
    assert simulate_dose_noise(photons=1e5).std() == pytest.approx(
        expected[:, 36:60, 36:60].std(), rel=0.04
    )


@pytest.mark.parametrize(
    "degradation", [RandomNoise(), VariedNoise(), RandomDose(geometries=["fan"])]
)
def test_online_degradation_varies_and_is_reproducible(sparse_view_pairs, degradation):
    patches, repeat = (sparse_view_pairs.patches(64, 8, degradation, steps=3) for _ in range(2))
    (x, y), (next_x, _) = patches[0], patches[1]
    np.testing.assert_array_equal(repeat[2][0], x)  # the first request gets the first batch
    assert not np.array_equal(x, next_x)
    deviations = (x - y).std((1, 2, 3))
    assert deviations.max() > 1.5 * deviations.min()
    truth_sums = [pair.truth.sum() for pair in sparse_view_pairs]
    assert all(np.isclose(target.sum(), truth_sums).any() for target in y)


@pytest.mark.parametrize("kind", DISTRIBUTIONS)
def test_correlated_noise_is_independent_between_slices(kind):
    first, second = add_noise([GRAY_IMAGE[:128]] * 2, kind, 0.2, seed=1, correlation=1)
    assert abs(np.corrcoef(first.ravel(), second.ravel())[0, 1]) < 0.05
    assert min(compute_neighbor_correlation(first), compute_neighbor_correlation(first.T)) > 0.5


def test_random_dose_requires_hu_and_pixel_size(tmp_path):
    images = np.ones((2, 8, 8))
    pairs = wavecnn.datasets.from_arrays(images, images, tmp_path / "p.h5", units="any")
    with pytest.raises(InputError, match="pixel size"):
        pairs.patches(8, 1, RandomDose())
