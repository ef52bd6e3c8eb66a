"""Time the denoisers on one 512x512 image, against BM3D and the FFDNet and DnCNN architectures.

    python benchmarks/denoisers.py

This requires the `bm3d` extra. The peers have no batch normalization layers, as if those were
folded into the convolutions, which is their fastest form.
"""

import argparse
from functools import partial

import keras
from keras import layers
from skimage import data
from timing import print_comparison, print_comparison_header, time_fastest_call

import wavecnn
from wavecnn.layers import DWT2D, IDWT2D

FFDNET, DNCNN = "FFDNet architecture", "DnCNN architecture"
PEERS_BY_PRESET = {
    "denoise": (FFDNET, DNCNN, "BM3D"),
    "low-dose-ct": (FFDNET, DNCNN, "BM3D"),
    "neural-dwt": ("BM3D",),
    "fuzzy-rnn": ("BM3D",),
}


def apply_conv_stack(x, depth, output_channels):
    for _ in range(depth - 1):
        x = layers.Conv2D(64, 3, padding="same", activation="relu")(x)
    return layers.Conv2D(output_channels, 3, padding="same")(x)


def main():
    argparse.ArgumentParser(description=__doc__.splitlines()[0]).parse_args()
    import bm3d

    image = keras.Input((None, None, 1))
    noisy = wavecnn.datasets.add_noise(data.camera() / 255, "gaussian", 0.1, 0)
    networks = {
        FFDNET: keras.Model(image, IDWT2D()(apply_conv_stack(DWT2D()(image), 15, 4))),
        DNCNN: keras.Model(image, apply_conv_stack(image, 17, 1)),
        **{name: wavecnn.load_model(name) for name in PEERS_BY_PRESET},
    }
    functions = {
        name: partial(network.predict_on_batch, noisy[None, ..., None])
        for name, network in networks.items()
    }
    # The rounds are interleaved, so that background load affects all networks equally.
    rounds = [
        {name: time_fastest_call(function, 3) for name, function in functions.items()}
        for _ in range(3)
    ]
    seconds = {name: min(timings[name] for timings in rounds) for name in functions}
    seconds["BM3D"] = time_fastest_call(partial(bm3d.bm3d, noisy, 0.1), 2)
    print_comparison_header()
    for name, peers in PEERS_BY_PRESET.items():
        for peer in peers:
            print_comparison(f"`{name}`", seconds[name], peer, seconds[peer])


if __name__ == "__main__":
    main()
