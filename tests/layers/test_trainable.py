import pytest

from wavecnn import layers, recon

ARGUMENTS = {
    "HardThreshold": [1],
    "SoftThreshold": [1],
    "SemiSoftThreshold": [1, 2],
    "Margin": [1],
    "PadToMultiple": [2],
}
CASES = [(getattr(layers, name), ARGUMENTS.get(name, [])) for name in layers.__all__[:-1]]
CASES.append((recon.FBP, [recon.ParallelGeometry(size=8, angles=4)]))


@pytest.mark.parametrize(("layer_class", "arguments"), CASES)
def test_trainable_is_rejected_except_in_stored_config(layer_class, arguments):
    with pytest.raises(ValueError, match="no weights to train"):
        layer_class(*arguments, trainable=True)
    config = layer_class(*arguments).get_config()
    assert layer_class.from_config({**config, "trainable": True}).get_config() == config
    assert not layer_class(*arguments, trainable=False).get_config()["trainable"]
