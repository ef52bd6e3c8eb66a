import contextlib

import keras
import numpy as np
import pytest


@pytest.fixture
def create_noise():
    """A function that returns seeded float32 noise of a given shape."""
    rng = np.random.default_rng(0)
    return lambda *shape: rng.standard_normal(shape, dtype="float32")


@pytest.fixture
def assert_close():
    """A function that checks the shape, and the error relative to the largest expected value."""

    def assert_arrays_close(actual, expected, tolerance=1e-5):
        actual = np.asarray(actual)
        assert actual.shape == expected.shape
        np.testing.assert_allclose(actual, expected, 0, tolerance * np.abs(expected).max())

    return assert_arrays_close


@pytest.fixture
def call_layer():
    """A function that calls a layer in the back end's fastest mode for one small input."""

    def call(layer, *args, **kwargs):
        if keras.backend.backend() == "jax":
            import jax

            # Eager JAX would compile every operation separately.
            return jax.jit(lambda *args, **kwargs: layer(*args, **kwargs))(*args, **kwargs)
        return layer(*args, **kwargs)

    return call


@pytest.fixture
def enable_float64():
    """Enable float64 computation in the back end."""
    scope = contextlib.nullcontext()
    if keras.backend.backend() == "jax":
        import jax

        scope = jax.enable_x64(True)
    with scope:
        yield
