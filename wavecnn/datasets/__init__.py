"""Pair files: their simulation and creation, patient splits, and datasets for `model.fit`."""

from wavecnn.datasets.domain_randomization import simulate_varied
from wavecnn.datasets.noise_simulation import simulate_low_dose, simulate_noise
from wavecnn.datasets.pairing import from_arrays, pair
from wavecnn.datasets.pairs import Pairs, open_pairs
from wavecnn.datasets.reading import WriteResult
from wavecnn.datasets.slice_pair import Pair
from wavecnn.datasets.sparse_view import simulate_sparse_view
from wavecnn.degradations.low_dose import RandomDose
from wavecnn.degradations.noise import RandomNoise, add_noise
from wavecnn.degradations.protocol import Degradation

__all__ = [
    "Degradation",
    "Pair",
    "Pairs",
    "RandomDose",
    "RandomNoise",
    "WriteResult",
    "add_noise",
    "from_arrays",
    "open_pairs",
    "pair",
    "simulate_low_dose",
    "simulate_noise",
    "simulate_sparse_view",
    "simulate_varied",
]
