import keras
import numpy as np
import pytest

from wavecnn.layers import CropLike, PadToMultiple, mirror_pad


@pytest.mark.parametrize("multiple", [1, 2, 5, 16])
@pytest.mark.parametrize("size", [(1, 1), (3, 17), (16, 10)])
def test_padding_equals_numpy_and_crop_inverts_it(create_noise, call_layer, size, multiple):
    x = create_noise(2, *size, 3)
    widths = [(0, 0), *((0, -n % multiple) for n in size), (0, 0)]
    padded = call_layer(PadToMultiple(multiple), x)
    np.testing.assert_array_equal(padded, np.pad(x, widths, "symmetric"))
    np.testing.assert_array_equal(call_layer(CropLike(), padded, like=x[..., :1]), x)
    assert mirror_pad(keras.KerasTensor(x.shape), multiple).shape == padded.shape


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int32"])
def test_dtype_is_preserved(dtype):
    for x in (keras.ops.ones((1, 3, 3, 1), dtype), keras.KerasTensor((1, 3, 3, 1), dtype)):
        padded = PadToMultiple(4, dtype="mixed_float16")(x)
        cropped = CropLike(dtype="mixed_float16")(padded, like=x)
        assert padded.dtype == cropped.dtype == x.dtype


def test_invalid_input_is_rejected(create_noise):
    with pytest.raises(ValueError, match=r"positive integer.*multiple=0"):
        PadToMultiple(0)
    with pytest.raises(ValueError, match=r"\(B, H, W, C\).*\(4, 4\)"):
        mirror_pad(create_noise(4, 4), 2)
    with pytest.raises(ValueError, match="no higher or wider"):
        CropLike()(create_noise(1, 4, 4, 1), like=create_noise(1, 4, 5, 1))
