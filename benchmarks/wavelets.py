"""Time the wavelet layers against PyWavelets and ptwt.

    pip install torch ptwt
    python benchmarks/wavelets.py [--only dwt|swt]

Each time is the sum of the forward and the inverse transform. They are separate calls, so no
compiler can cancel them. Each library receives float32 images in its native layout, and every
result is verified.
"""

import argparse
import itertools

import keras
import numpy as np
import pywt
from timing import print_comparison, print_comparison_header, time_fastest_call

from wavecnn.layers import DWT2D, IDWT2D, ISWT2D, SWT2D

SHAPES = [(16, 512, 512, 1), (8, 64, 64, 32)]
WAVELETS = ["haar", "db4"]
LEVEL = 3


def get_compilers():
    """Return, by name, the back end's functions that compile a layer into a blocking call."""
    if keras.backend.backend() == "jax":
        import jax

        def compile_with_xla(layer):
            function = jax.jit(layer.call)
            return lambda x: function(x).block_until_ready()

        return {"XLA": compile_with_xla}

    import tensorflow as tf

    def trace_graph(layer):
        # As in an export, only the number of channels is known when the graph is traced.
        spec = tf.TensorSpec((None, None, None, layer.input.shape[-1]))
        return tf.function(layer.call, input_signature=[spec])

    return {"XLA": lambda layer: tf.function(layer.call, jit_compile=True), "graph": trace_graph}


def assert_close(actual, expected):
    np.testing.assert_array_less(
        np.abs(np.asarray(actual) - expected).max(), 1e-5 * np.abs(expected).max()
    )


def time_round_trip(forward, inverse, x, repeat_count):
    """Return the seconds for `forward` plus `inverse`, and the coefficients of `x`."""
    coefficients = forward(x)
    assert_close(inverse(coefficients), np.asarray(x))
    seconds = time_fastest_call(lambda: forward(x), repeat_count)
    return seconds + time_fastest_call(lambda: inverse(coefficients), repeat_count), coefficients


def time_pywt_dwt(channels_first, wavelet):
    seconds, (approximation, details) = time_round_trip(
        lambda x: pywt.dwt2(x, wavelet, "periodization"),
        lambda c: pywt.idwt2(c, wavelet, "periodization"),
        channels_first,
        repeat_count=5,
    )
    return seconds, [approximation, *details]


def time_ptwt_dwt(channels_first, wavelet):
    """Time ptwt in its fastest boundary mode, since it has no periodization."""
    import ptwt
    import torch

    return time_round_trip(
        lambda x: ptwt.wavedec2(x, wavelet, level=1, mode="zero"),
        lambda c: ptwt.waverec2(c, wavelet),
        torch.from_numpy(channels_first),
        repeat_count=20,
    )[0]


def time_pywt_swt(channels_first, wavelet):
    seconds, (approximation, *levels) = time_round_trip(
        lambda x: pywt.swt2(x, wavelet, LEVEL, trim_approx=True),
        lambda c: pywt.iswt2(c, wavelet),
        channels_first,
        repeat_count=2,
    )
    return seconds, [approximation, *itertools.chain(*levels)]


def compare_libraries(transform, shape, wavelet):
    """Print one row for each compiler, against the fastest peer."""
    images = np.random.default_rng(0).standard_normal(shape, dtype="float32")
    channels_first = np.ascontiguousarray(images.transpose(0, 3, 1, 2))
    if transform == "dwt":
        name, repeat_count, layers = "DWT", 20, (DWT2D(wavelet), IDWT2D(wavelet))
        seconds, bands = time_pywt_dwt(channels_first, wavelet)
        peer_seconds = {"PyWavelets": seconds, "ptwt": time_ptwt_dwt(channels_first, wavelet)}
    else:
        name, repeat_count = f"{LEVEL}-level SWT", 4
        layers = SWT2D(wavelet, LEVEL), ISWT2D(wavelet, LEVEL)
        seconds, bands = time_pywt_swt(channels_first, wavelet)
        peer_seconds = {"PyWavelets": seconds}
    fastest_peer = min(peer_seconds, key=peer_seconds.get)
    expected = np.concatenate(bands, axis=1).transpose(0, 2, 3, 1)

    layers[1](layers[0](keras.Input(shape[1:])))
    x = keras.ops.convert_to_tensor(images)
    for compiler_name, compile_layer in get_compilers().items():
        seconds, coefficients = time_round_trip(*map(compile_layer, layers), x, repeat_count)
        assert_close(coefficients, expected)
        task = f"{name} and inverse, {wavelet}, {shape}, {compiler_name}"
        print_comparison(task, seconds, fastest_peer, peer_seconds[fastest_peer])


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", choices=["dwt", "swt"], help="time one transform")
    only = parser.parse_args().only
    print_comparison_header()
    for case in itertools.product([only] if only else ["dwt", "swt"], SHAPES, WAVELETS):
        compare_libraries(*case)


if __name__ == "__main__":
    main()
