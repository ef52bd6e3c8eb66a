"""NumPy functions with the signatures of `keras.ops`.

Filtering and view extension take this module or `keras.ops` as an argument, so that one
implementation serves both the layers and the ASTRA engine, which must not import Keras.
"""

import numpy as np

convert_to_tensor = np.asarray
pad = np.pad
take = np.take


def rfft(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the real and the imaginary part of the last axis's one-sided spectrum."""
    spectrum = np.fft.rfft(x)
    return spectrum.real, spectrum.imag


def irfft(spectrum: tuple[np.ndarray, np.ndarray], fft_length: int) -> np.ndarray:
    """Return the `fft_length` samples whose `rfft` is `spectrum`."""
    return np.fft.irfft(spectrum[0] + 1j * spectrum[1], fft_length)
