"""`evaluate` with models that take neighboring slices."""

import numpy as np
import pytest

import wavecnn
from wavecnn.evaluation import score
from wavecnn.recon import ParallelGeometry, Projector, to_attenuation

GEOMETRY = ParallelGeometry(size=32, angles=20)
VOLUMES = [range(7), range(7, 8), range(8, 10)]


@pytest.fixture(scope="module")
def arrays(phantoms):
    """The ground truth, sinograms and FBP images of ten slices."""
    truths = phantoms(10, GEOMETRY.size)
    sinograms = Projector(GEOMETRY).project(to_attenuation(truths))
    return truths, sinograms, wavecnn.reconstruct(sinograms, GEOMETRY, units="hu")


@pytest.fixture(scope="module")
def pairs(arrays, tmp_path_factory):
    """One patient for each of `VOLUMES`."""
    truths, sinograms, inputs = arrays
    labels = [str(index) for index, volume in enumerate(VOLUMES) for _ in volume]
    path = tmp_path_factory.mktemp("context") / "pairs.h5"
    scans = {"sinograms": sinograms, "geometry": GEOMETRY}
    return wavecnn.datasets.from_arrays(
        inputs, truths, path, units="hu", patients=labels, volumes=labels, **scans
    )


@pytest.fixture(scope="module", params=["image", "sinogram"])
def model(request, randomize_weights):
    if request.param == "image":
        network = wavecnn.models.low_dose_ct(widths=[4], depths=[1])
    else:
        network = wavecnn.models.sparse_view_dc(2, 1, widths=[4], depths=[1])
    network.card.context_slices = 2
    return randomize_weights(network, 0.2)


def compute_expected_rmse(model, arrays, context):
    """Return the RMSE of each slice, from `restore` or `reconstruct` on each volume."""
    truths, sinograms, inputs = arrays
    results = [
        wavecnn.restore(inputs[volume], model, context=context)
        if model.card.takes == "image"
        else wavecnn.reconstruct(sinograms[volume], GEOMETRY, model, units="hu", context=context)
        for volume in VOLUMES
    ]
    return np.array([quality.rmse for quality in map(score, np.concatenate(results), truths)])


@pytest.fixture(scope="module")
def volume_rmse(model, arrays):
    return compute_expected_rmse(model, arrays, "volume")


def test_auto_context_matches_restoring_each_volume(model, pairs, volume_rmse):
    evaluation = wavecnn.evaluate(pairs, {"model": model})
    rmse = {row.slices: row.rmse for row in evaluation.patient_rows if row.method == "model"}
    expected = {len(volume): volume_rmse[volume].mean() for volume in VOLUMES}
    assert rmse == pytest.approx(expected, rel=1e-4)
    assert evaluation.uses_context == {"model": True}
    assert "model received the neighboring slices" in evaluation.to_text()


def test_no_context_matches_restoring_single_slices(model, pairs, arrays, volume_rmse):
    expected = compute_expected_rmse(model, arrays, "none").mean()
    assert expected != pytest.approx(volume_rmse.mean(), rel=1e-3)
    evaluation = wavecnn.evaluate(pairs, model, context="none")
    assert evaluation.rows[1].rmse == pytest.approx(expected, rel=1e-4)
    assert "received single slices" in evaluation.to_text()


def test_filtered_pairs_keep_their_neighbors(model, pairs, volume_rmse):
    indices = [0, 6, 9]
    selection = pairs.where(lambda pair: pair in [pairs[index] for index in indices])
    row = wavecnn.evaluate(selection, model).rows[1]
    assert (row.slices, row.rmse) == (3, pytest.approx(volume_rmse[indices].mean(), rel=1e-4))


def test_model_trained_without_context_ignores_volumes(pairs, randomize_weights):
    model = randomize_weights(wavecnn.models.low_dose_ct(widths=[4], depths=[1]), 0.2)
    evaluation = wavecnn.evaluate(pairs, model)
    assert evaluation.rows == wavecnn.evaluate(pairs, model, context="none").rows
    assert not evaluation.uses_context


def test_invalid_context_is_rejected(pairs):
    with pytest.raises(wavecnn.InputError, match="context='volume'"):
        wavecnn.evaluate(pairs, context="volume")
