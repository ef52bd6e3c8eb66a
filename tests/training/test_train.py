import runpy
from pathlib import Path
from unittest import mock

import keras
import numpy as np
import pytest

import wavecnn
from wavecnn import InputError
from wavecnn.training import Stage, stagewise
from wavecnn.training.checkpoint import Checkpoint
from wavecnn.training.soap import Soap
from wavecnn.training.stage_model import create_loss

SHORT_STAGE = {"epochs": 2, "steps": 12, "patch": 32, "batch": 4, "learning_rate": 2e-3}


def build_small_model():
    keras.utils.set_random_seed(0)
    return wavecnn.models.wavelet_residual_cnn(width=8, depth=3)


def compute_psnr_gain(pair_file, model):
    rows = [row for row in wavecnn.evaluate(pair_file, model).rows if row.split == "validation"]
    return rows[1].psnr_db - rows[0].psnr_db


def have_equal_weights(a, b):
    return all(map(np.array_equal, a.get_weights(), b.get_weights()))


@pytest.mark.parametrize(
    "options", [{}, {"optimizer": "soap", "loss": "rmse", "precision": "bfloat16"}], ids=str
)
def test_training_improves_validation_psnr(pair_file, tmp_path, options):
    wavecnn.train(
        pair_file,
        build_small_model(),
        tmp_path / "m.keras",
        recipe=[Stage(**SHORT_STAGE, **options)],
    )
    model = wavecnn.load_model(tmp_path / "m.keras")
    assert compute_psnr_gain(pair_file, model) > 0.05
    assert (len(model.card.training_patients), len(model.card.validation_patients)) == (4, 1)
    assert model.card.trained_on["views"] == [20, 30]
    assert {layer.compute_dtype for layer in model.layers} == {"float32"}
    assert [path.name for path in tmp_path.iterdir()] == ["m.keras"]


@pytest.mark.backends
def test_device_buffer_trains_on_jax_only(pair_file, tmp_path):
    recipe = [Stage(**SHORT_STAGE, pool=64, optimizer="soap", loss="rmse")]
    if keras.backend.backend() == "jax":
        wavecnn.train(pair_file, build_small_model(), tmp_path / "m.keras", recipe=recipe)
        assert compute_psnr_gain(pair_file, tmp_path / "m.keras") > 0.2
    else:
        with pytest.raises(InputError, match="KERAS_BACKEND=jax"):
            wavecnn.train(pair_file, build_small_model(), tmp_path / "m.keras", recipe=recipe)
        assert not any(tmp_path.iterdir())


@pytest.mark.backends
def test_resumed_run_equals_uninterrupted_run(pair_file, tmp_path, monkeypatch):
    recipe = [Stage(**SHORT_STAGE, schedule="linear")]
    uninterrupted = wavecnn.train(
        pair_file, build_small_model(), tmp_path / "a.keras", recipe=recipe
    )
    save = Checkpoint.save

    def save_and_interrupt(self, path):
        save(self, path)
        if (self.epoch, self.step) == (1, 5):
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr("wavecnn.training.trainer.CHECKPOINT_INTERVAL_SECONDS", 0)
        patch.setattr(Checkpoint, "save", save_and_interrupt)
        wavecnn.train(pair_file, build_small_model(), tmp_path / "b.keras", recipe=recipe)
    assert not (tmp_path / "b.keras").exists()
    with pytest.raises(InputError, match="`resume=True`"):
        wavecnn.train(pair_file, build_small_model(), tmp_path / "b.keras", recipe=recipe)
    with pytest.raises(InputError, match="recipe or options changed"):
        wavecnn.train(
            pair_file, build_small_model(), tmp_path / "b.keras", recipe=recipe, resume=True, seed=1
        )
    resumed = wavecnn.train(
        pair_file, build_small_model(), tmp_path / "b.keras", recipe=recipe, resume=True
    )
    assert have_equal_weights(resumed, uninterrupted)
    assert not have_equal_weights(resumed, build_small_model())


def test_run_without_improvement_keeps_initial_weights(pair_file, tmp_path):
    recipe = [Stage(**{**SHORT_STAGE, "learning_rate": 30, "steps": 1})]
    assert have_equal_weights(
        wavecnn.train(pair_file, build_small_model(), tmp_path / "m.keras", recipe=recipe),
        build_small_model(),
    )


def test_nan_loss_stops_and_saves_best_weights(pair_file, tmp_path):
    recipe = [Stage(**{**SHORT_STAGE, "learning_rate": 1e30})]
    with pytest.raises(InputError, match="NaN"):
        wavecnn.train(pair_file, build_small_model(), tmp_path / "m.keras", recipe=recipe)
    assert have_equal_weights(wavecnn.load_model(tmp_path / "m.keras"), build_small_model())


def test_preset_is_fine_tuned_unless_from_scratch(pair_file, cli):
    preset = wavecnn.load_model("wavelet-residual-cnn")
    command = ("train", pair_file, "--model", "wavelet-residual-cnn")
    cli(*command, "-o", "tuned.keras", "--epochs", 1)
    cli(*command, "-o", "new.keras", "--from-scratch", "--minutes", 0.001)
    tuned, retrained = wavecnn.load_model("tuned.keras"), wavecnn.load_model("new.keras")
    distances = [
        np.abs(m.get_weights()[2] - preset.get_weights()[2]).max() for m in (tuned, retrained)
    ]
    assert distances[0] < 0.01 < distances[1]
    assert set(tuned.card.training_patients) > set(preset.card.training_patients)
    assert len(retrained.card.training_patients) == 4


def test_unrolled_model_trains_stagewise(pair_file, tmp_path):
    pairs = wavecnn.datasets.open_pairs(pair_file).select(views=20)
    keras.utils.set_random_seed(0)
    model = wavecnn.models.sparse_view_dc(2, 2, (8,), (1,))
    recipe = [Stage(**SHORT_STAGE, part=0), Stage(**SHORT_STAGE, part=1, start_from=0)]
    wavecnn.train(pairs, model, tmp_path / "m.keras", recipe=recipe)
    first, second = (stage.get_weights()[1] for stage in model.stages)
    assert np.abs(model.stages[0].get_weights()[-1]).max() > 0
    assert np.corrcoef(first.ravel(), second.ravel())[0, 1] > 0.9
    assert compute_psnr_gain(pairs, tmp_path / "m.keras") > 0.5


def test_soap_outperforms_adam_on_ill_conditioned_problem():
    rng = np.random.default_rng(0)
    mixing = np.linalg.qr(rng.normal(size=(8, 8)))[0] * np.logspace(0, -2, 8)[:, None]
    x = (rng.normal(size=(64, 8)) @ mixing).astype("f")
    y, losses = x @ rng.normal(size=(8, 8)).astype("f"), []
    for optimizer in (Soap, keras.optimizers.Adam):
        model = keras.Sequential([keras.Input((8,)), keras.layers.Dense(8, None, False, "zeros")])
        model.compile(optimizer(keras.optimizers.schedules.CosineDecay(0.1, 200)), "mse")
        model.fit(np.tile(x, (200, 1)), np.tile(y, (200, 1)), 64, shuffle=False, verbose=0)
        losses.append(np.square(np.asarray(model(x)) - y).mean())
    assert losses[0] < losses[1] / 2


def test_soap_step_is_bounded_when_eigenbases_change():
    weight, optimizer = keras.Variable(np.zeros((6, 6), "f")), Soap(1e-3, precondition_frequency=5)
    rng, largest_step = np.random.default_rng(0), 0
    for step in range(40):
        gradient = np.zeros((6, 6), "f")  # rank 1, until a large new component appears
        gradient[0, 0] = rng.normal()
        gradient[1, 1] = 1e3 * (step == 20)
        previous_weight = weight.numpy()
        optimizer.apply([keras.ops.convert_to_tensor(gradient)], [weight])
        largest_step = max(largest_step, np.linalg.norm(weight.numpy() - previous_weight))
    assert 5e-4 < largest_step < 6e-3


def test_stage_without_part_expands_to_all_subnetworks():
    model = wavecnn.models.sparse_view_dc(3, 1, (2,), (1,))
    recipe = stagewise.expand_recipe(model, [Stage(), Stage(part=1)])
    assert [stage.part for stage in recipe] == [0, 1, 2, 1]
    with pytest.raises(InputError, match="`part` must be from 0 to 2"):
        stagewise.expand_recipe(model, [Stage(part=3)])
    with pytest.raises(InputError, match="`start_from` must be omitted"):
        stagewise.expand_recipe(build_small_model(), [Stage(start_from=0)])


@pytest.mark.parametrize(
    ("loss", "expected"), [("mse", [9, 16]), ("rmse", [3, 4]), ("log-mse", np.log([13, 20]))]
)
def test_loss_is_computed_per_patch(loss, expected):
    errors = np.float32([3, -4])[:, None, None, None] * np.ones((2, 4, 4, 1), "f")
    compute_loss = create_loss(Stage(loss=loss, floor=0.02), data_range=100)
    np.testing.assert_allclose(compute_loss(errors, 0 * errors), expected, rtol=1e-5)


def test_fit_example_trains_and_writes_dicom(
    dicom_directory, tmp_path, monkeypatch, write_ct, phantoms
):
    monkeypatch.chdir(tmp_path)
    wavecnn.simulate_sparse_view(
        [dicom_directory / "0", dicom_directory / "1"], "pairs.h5", [20], 64
    )
    write_ct(tmp_path / "series", phantoms(2, 40))
    fit = keras.Model.fit
    with mock.patch.object(keras.Model, "fit", lambda *a, **k: fit(*a, **{**k, "epochs": 4})):
        variables = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "fit.py"))
    losses = variables["model"].history.history["val_loss"]
    assert min(losses[1:]) < losses[0]
    np.testing.assert_allclose(wavecnn.io.read("restored"), variables["clean"], atol=0.501)
