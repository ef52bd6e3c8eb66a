from pathlib import Path

import pytest

import wavecnn
from wavecnn import presets
from wavecnn.training import read_recipe


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ('balance = "false"', "`balance` must be true or false"),
        ("epochs = 0", "`epochs` must be at least 1"),
        ("rate = 1", "keys of a stage.*Received: 'rate'"),
        ('degrade = { with = "noise", level = 1 }', "keys of `degrade`.*Received: 'level'"),
        ("detail = 0", "`detail` must be true or false"),
        ("epochs = true", "`epochs` must be an integer"),
        ("batch = 2.5", "`batch` must be an integer"),
        ('learning_rate = "1e-3"', "`learning_rate` must be a number"),
        ("momentum = false", "`momentum` must be a number"),
        ('layers = ["conv"]', "`layers` must be a string"),
        ('degrade = "noise"', "`degrade` must be a table"),
        ('degrade = { with = ["noise"] }', "`degrade.with` must be one of"),
        ('degrade = { with = "noise", kinds = "gaussian" }', "`kinds` must be a list"),
        ('degrade = { with = "noise", levels = ["0.1", "0.2"] }', "`levels` must be a list"),
    ],
)
def test_invalid_value_is_rejected(tmp_path, line, expected):
    (tmp_path / "recipe.toml").write_text(f"[[stage]]\n{line}")
    with pytest.raises(wavecnn.InputError, match=expected):
        read_recipe(tmp_path / "recipe.toml")


@pytest.mark.parametrize(
    "path",
    sorted(Path(wavecnn.__file__).parent.rglob("*.toml")),
    ids=lambda path: f"{path.parent.name}/{path.name}",
)
def test_shipped_recipe_parses(path):
    assert len(read_recipe(path)) == path.read_text().count("[[stage]]")


def test_every_architecture_has_default_recipe():
    names = [name for name in presets.names() if not presets.is_baseline(name)]
    assert all(presets.get_recipe_path(name).is_file() for name in [*names, *presets.UNTRAINED])


def test_wavelet_residual_cnn_recipe_is_published_schedule():
    (stage,) = read_recipe(presets.get_recipe_path("wavelet-residual-cnn"))
    assert (stage.loss, stage.optimizer) == ("mse", "adam")
    assert (stage.learning_rate, stage.epochs) == (1e-4, 50)
