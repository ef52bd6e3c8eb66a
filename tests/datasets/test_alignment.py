import numpy as np
import pydicom
import pytest
from scipy import ndimage

from wavecnn import InputError
from wavecnn.datasets import pair


def create_volume(shape=(7, 96, 80)):
    texture = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=shape), (1.5, 2, 2))
    return np.rint(200 * texture / texture.std())


def add_noise(volume, deviation=30):
    return volume + np.random.default_rng(1).normal(0, deviation, volume.shape)


@pytest.fixture
def pair_series(tmp_path, write_ct):
    """Pairs two CT series, with `offset` mm added to the degraded one's positions."""

    def write_and_pair(degraded, clean, offset=(0, 0, 0), **options):
        for path in write_ct(tmp_path / "low", degraded).iterdir():
            dataset = pydicom.dcmread(path)
            dataset.ImagePositionPatient = np.add(dataset.ImagePositionPatient, offset).tolist()
            dataset.save_as(path)
        write_ct(tmp_path / "full", clean)
        return pair(tmp_path / "low", tmp_path / "full", tmp_path / "pairs.h5", **options)

    return write_and_pair


@pytest.mark.parametrize(
    "degrade",
    [
        add_noise,
        lambda volume: add_noise(volume, 400),
        lambda volume: ndimage.gaussian_filter(volume, (1, 2, 2)),
        lambda volume: 100 - volume / 2,
    ],
)
def test_aligned_pixels_are_accepted_despite_their_headers(pair_series, degrade):
    assert pair_series(degrade(create_volume()), create_volume(), (28, -8, 0)) == 7


@pytest.mark.parametrize(("shift", "size"), [((0, 1), "1.0"), ((-3, 4), "5.0"), ((14, 0), "14.0")])
def test_in_plane_offset_is_refused_with_its_size(pair_series, tmp_path, shift, size):
    volume = create_volume()
    with pytest.raises(InputError, match=rf"misaligned by {size} pixels in plane \([\d.]+ mm\)"):
        pair_series(add_noise(np.roll(volume, shift, (1, 2))), volume)
    assert not (tmp_path / "pairs.h5").exists()


@pytest.mark.parametrize("offset", [1, 3])
def test_slice_offset_is_refused_with_its_size(pair_series, offset):
    volume = create_volume((10, 96, 80))
    with pytest.raises(InputError, match=rf"by {offset} slice\(s\) \({2.5 * offset:g} mm\)"):
        pair_series(add_noise(volume[offset:]), volume[:-offset])


def test_flipped_slices_are_refused(pair_series):
    with pytest.raises(InputError, match="misaligned by a vertical flip"):
        pair_series(add_noise(create_volume()[:, ::-1]), create_volume())


def test_one_shifted_slice_is_named(pair_series):
    degraded = add_noise(create_volume())
    degraded[2] = np.roll(degraded[2], 2, 0)
    with pytest.raises(InputError, match=r"IM5 and .*IM5 are misaligned by 2\.0 pixels"):
        pair_series(degraded, create_volume())


def test_featureless_pixels_leave_the_decision_to_the_headers(pair_series):
    blank = np.zeros((2, 96, 80))
    with pytest.raises(InputError, match="by 8 mm in their headers"):
        pair_series(add_noise(blank), blank, (8, 0, 0))
    assert pair_series(add_noise(blank), blank) == 2


def test_unmatched_positions_are_refused_with_their_distance(pair_series):
    with pytest.raises(InputError, match="nearest slices are 1 mm apart"):
        pair_series(create_volume(), create_volume(), (0, 0, 1))


def test_alignment_check_can_be_disabled(pair_series):
    assert pair_series(np.roll(create_volume(), 3, 1), create_volume(), check_alignment=False) == 7
