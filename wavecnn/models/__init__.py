"""Architectures. Builders return untrained models; `wavecnn.load_model` gives trained ones."""

from wavecnn.models import format1  # noqa: F401  (registers the classes of stored models)
from wavecnn.models.base import Model, wrap
from wavecnn.models.flagships import denoise, low_dose_ct, sparse_view
from wavecnn.models.papers.fuzzy_rnn import fuzzy_rnn, sigmoid_rnn
from wavecnn.models.papers.neural_dwt import lstm_denoiser, neural_dwt
from wavecnn.models.papers.swt_cnn import image_cnn, swt_cnn
from wavecnn.models.papers.wavelet_residual_cnn import plain_cnn, wavelet_residual_cnn
from wavecnn.models.papers.wt_dncnn import cdae, dncnn, wt_dncnn
from wavecnn.models.unrolled import UnrolledModel, sparse_view_dc

__all__ = [
    "Model",
    "UnrolledModel",
    "cdae",
    "denoise",
    "dncnn",
    "fuzzy_rnn",
    "image_cnn",
    "low_dose_ct",
    "lstm_denoiser",
    "neural_dwt",
    "plain_cnn",
    "sigmoid_rnn",
    "sparse_view",
    "sparse_view_dc",
    "swt_cnn",
    "wavelet_residual_cnn",
    "wrap",
    "wt_dncnn",
]
