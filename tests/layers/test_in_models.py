"""The layers inside Keras: gradients, precision, compilation, saving and export."""

import subprocess
import sys

import keras
import numpy as np
import pytest
import pywt

from wavecnn import layers

tensorflow_only = pytest.mark.skipif(
    keras.backend.backend() != "tensorflow", reason="needs TensorFlow graphs"
)

PAIRS = {
    "haar": (layers.DWT2D, layers.IDWT2D, {}),
    "periodization": (layers.DWT2D, layers.IDWT2D, {"wavelet": "db2"}),
    "symmetric": (layers.DWT2D, layers.IDWT2D, {"wavelet": "db2", "mode": "symmetric"}),
    "reflect": (layers.DWT2D, layers.IDWT2D, {"wavelet": "db2", "mode": "reflect"}),
    "zero": (layers.DWT2D, layers.IDWT2D, {"wavelet": "db2", "mode": "zero"}),
    "swt": (layers.SWT2D, layers.ISWT2D, {"wavelet": "db2", "level": 1}),
}


def create_layer_pair(name, **kwargs):
    forward, inverse, arguments = PAIRS[name]
    return forward(**arguments, **kwargs), inverse(**arguments, **kwargs)


def build_identity_model():
    """Build a model of any input size that applies every layer and its inverse."""
    custom = pywt.Wavelet("custom", filter_bank=pywt.Wavelet("db2").filter_bank)
    x = image = keras.Input((None, None, 2))
    x = layers.IDWT2D(custom, "reflect")(layers.DWT2D(custom, "reflect")(x), like=x)
    x = layers.ISWT2D("haar", 2)(layers.SWT2D("haar", 2)(x))
    x = layers.WaveRec2D()(layers.WaveDec2D(level=2)(x), like=x)
    return keras.Model(image, layers.CropLike()(layers.PadToMultiple(8)(x), like=image))


def compute_vjp(layer, x, cotangent):
    """Return the gradient of `sum(layer(x) * cotangent)`, traced for unknown sizes."""
    if keras.backend.backend() == "jax":
        import jax

        return jax.jit(jax.grad(lambda x: (layer(x) * cotangent).sum()))(x)
    import tensorflow as tf

    @tf.function(input_signature=[tf.TensorSpec((None, None, None, x.shape[-1]))], autograph=False)
    def compute_gradient(x):
        return tf.gradients(layer(x), x, tf.constant(cotangent))[0]

    return compute_gradient(x)


@pytest.mark.parametrize("name", PAIRS)
def test_gradient_is_adjoint(create_noise, call_layer, name):
    x = create_noise(2, 7, 4, 2)
    for layer in create_layer_pair(name):
        y = np.asarray(call_layer(layer, x))
        cotangent = create_noise(*y.shape)
        gradient = np.asarray(compute_vjp(layer, x, cotangent))
        assert np.vdot(gradient, x) == pytest.approx(np.vdot(cotangent, y), abs=1e-3)
        assert not layer.weights
        x = create_noise(*y.shape)


@pytest.mark.usefixtures("enable_float64")
@pytest.mark.parametrize("name", ["periodization", "zero", "swt"])
def test_float64_round_trip(call_layer, assert_close, name):
    x = np.random.default_rng(0).normal(size=(1, 8, 6, 2))
    forward, inverse = create_layer_pair(name, dtype="float64")
    assert_close(call_layer(inverse, call_layer(forward, x)), x, tolerance=1e-13)


@pytest.mark.parametrize("policy", ["mixed_float16", "mixed_bfloat16"])
@pytest.mark.parametrize("name", ["haar", "swt"])
def test_mixed_precision_computes_in_float32(create_noise, call_layer, assert_close, name, policy):
    x = create_noise(1, 8, 6, 2)
    forward, inverse = create_layer_pair(name, dtype=policy)
    assert_close(call_layer(inverse, call_layer(forward, x)), x)
    half = keras.ops.cast(x, policy.removeprefix("mixed_"))
    assert np.asarray(call_layer(forward, half)).dtype == "float32"
    assert forward(keras.KerasTensor(x.shape, half.dtype)).dtype == "float32"


@pytest.mark.backends
def test_compiled_training_through_every_layer(create_noise):
    scale = keras.layers.Conv2D(2, 1, use_bias=False, kernel_initializer="zeros")
    model = keras.Sequential([keras.Input((None, None, 2)), scale, build_identity_model()])
    model.compile(keras.optimizers.SGD(0.5), "mse", jit_compile=True)
    x = create_noise(4, 7, 10, 2)
    model.fit(x, x, epochs=20, verbose=0)
    np.testing.assert_allclose(scale.get_weights()[0][0, 0], np.eye(2), atol=1e-3)


@pytest.mark.backends
@pytest.mark.slow
def test_model_reloads_in_new_process(create_noise, assert_close, tmp_path):
    x = create_noise(1, 9, 6, 2)
    np.save(tmp_path / "x.npy", x)
    build_identity_model().save(tmp_path / "model.keras")
    script = (
        "import sys, os\n"
        "if os.environ.get('KERAS_BACKEND') == 'jax': sys.modules['tensorflow'] = None\n"
        "import keras, numpy, wavecnn.layers\n"
        "model = keras.saving.load_model('model.keras')\n"
        "numpy.save('y.npy', model.predict_on_batch(numpy.load('x.npy')))"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert_close(np.load(tmp_path / "y.npy"), x)


def test_config_contains_arguments():
    bank = [list(taps) for taps in pywt.Wavelet("db2").filter_bank]
    for layer, arguments in [
        (layers.DWT2D, {"wavelet": bank, "mode": "zero"}),
        (layers.WaveDec2D, {"wavelet": "db3", "mode": "reflect", "level": 3}),
        (layers.ISWT2D, {"wavelet": "sym4", "level": 2}),
        (layers.PadToMultiple, {"multiple": 8}),
    ]:
        assert arguments.items() <= layer(**arguments).get_config().items()


@tensorflow_only
@pytest.mark.parametrize("name", PAIRS)
def test_graphs_for_unknown_sizes_equal_eager_calls(create_noise, assert_close, name):
    import tensorflow as tf

    forward, inverse = create_layer_pair(name)
    spec = tf.TensorSpec((None, None, None, 2))
    graph = tf.function(lambda x: (c := forward(x), inverse(c)), autograph=False)
    graph = graph.get_concrete_function(spec)
    assert graph.outputs[1].shape[-1] == 2
    for x in (create_noise(1, 1, 1, 2), create_noise(2, 9, 12, 2)):
        coefficients, image = graph(tf.constant(x))
        assert_close(coefficients, forward(x).numpy())
        assert_close(image[:, : x.shape[1], : x.shape[2]], x)


@tensorflow_only
@pytest.mark.slow
def test_export_takes_any_size_without_xla(create_noise, assert_close, tmp_path):
    import tensorflow as tf

    model = build_identity_model()
    model(create_noise(1, 4, 4, 2))
    spec = tf.TensorSpec((None, None, None, 2))
    model.export(str(tmp_path), input_signature=[spec], verbose=False)
    saved = (tmp_path / "saved_model.pb").read_bytes()
    for name in (b"_XlaMustCompile", b"XlaCallModule", b"PyFunc"):
        assert name not in saved
    loaded = tf.saved_model.load(str(tmp_path))
    for x in (create_noise(1, 1, 1, 2), create_noise(3, 16, 8, 2), create_noise(1, 21, 6, 2)):
        assert_close(loaded.serve(x), x)
