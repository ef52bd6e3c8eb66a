"""Restore medical images with wavelet convolutional networks."""

import os
import sys

import lazy_loader

from wavecnn.core.version import VERSION

__version__ = VERSION
# The public names are declared in __init__.pyi, and imported on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

# By default JAX reserves 75% of each GPU, which starves ASTRA and other processes on it.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
if sys.version_info >= (3, 14):
    # This Python needs TensorFlow 2.22, whose oneDNN convolutions are hundreds of times slower than
    # its own on AVX2 processors.
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
if "keras" in sys.modules:  # `keras.saving.load_model` needs the registered classes
    __getattr__("models")
