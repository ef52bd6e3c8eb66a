"""Independence from the `image_data_format` and `floatx` of the user's keras.json."""

import contextlib
from collections.abc import Iterator

import keras

DATA_FORMAT = "channels_last"
"""Of every tensor. Pass it to each `keras.ops` function that has a `data_format`."""


@contextlib.contextmanager
def use_default_keras_config() -> Iterator[None]:
    """Create layers and optimizers as channels-last and float32, then restore the user's settings.

    A mixed-precision policy, or any other that differs from `floatx`, stays in effect.
    """
    config = keras.config
    data_format, floatx, policy = config.image_data_format(), config.floatx(), config.dtype_policy()
    config.set_image_data_format(DATA_FORMAT)
    config.set_floatx("float32")
    config.set_dtype_policy("float32" if policy.name == floatx else policy)
    try:
        yield
    finally:
        config.set_image_data_format(data_format)
        config.set_floatx(floatx)
        config.set_dtype_policy(policy)
