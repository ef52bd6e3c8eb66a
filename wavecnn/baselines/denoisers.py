"""Classical denoisers, which implement `wavecnn.runtime.predictor.Predictor`."""

import abc
import importlib.util
import math
import warnings
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from wavecnn.core.card import Card
from wavecnn.core.errors import require
from wavecnn.runtime.streams import map_in_threads

MIN_IMAGE_SIZE = 16
"""Smaller images are mirror-padded to this many pixels."""
MEDIAN_ABSOLUTE_NORMAL = 0.6745
"""The median of the absolute value of a standard normal variable."""


@dataclass(frozen=True)
class Denoiser(abc.ABC):
    """The base class of the classical denoisers, which scales each image to 0..1 for `denoise`.

    Args:
        sigma: The standard deviation of the noise, in the image's units. By default it is estimated
            for white noise, which underestimates the correlated noise of CT.
    """

    name: ClassVar[str]
    description: ClassVar[str]
    accepts_noise_level: ClassVar[bool] = True
    optional_dependency: ClassVar[tuple[str, str] | None] = None
    """A required module, and the wavecnn extra that installs it."""
    sigma: float | None = None

    @property
    def card(self) -> Card:
        return Card(
            name=self.name,
            description=self.description,
            task="denoise",
            units="any",
            accepts_noise_level=self.accepts_noise_level,
        )

    @property
    def weights_digest(self) -> None:
        return None

    def is_installed(self) -> bool:
        """Return whether the optional dependency, if there is one, can be imported."""
        return not self.optional_dependency or bool(
            importlib.util.find_spec(self.optional_dependency[0])
        )

    def compute_statistics(self, image: np.ndarray) -> None:
        """Return None: these methods are never tiled."""
        return None

    def predict_batch(
        self,
        windows: np.ndarray,
        noise_level: float | None = None,
        statistics: np.ndarray | None = None,
    ) -> np.ndarray:
        """Denoise a batch, with one image for each thread.

        Args:
            windows: `(B, H, W, 1)` images in any units.
            noise_level: Overrides `sigma`.
            statistics: Unused.

        Returns:
            `(B, H, W)` float32 in the same units.

        Raises:
            InputError: The optional dependency is not installed.
        """
        if self.optional_dependency:
            module, extra = self.optional_dependency
            require(
                self.is_installed(),
                f"{self.name} needs the package {module}: install wavecnn with the extra [{extra}]",
            )
        sigma = self.sigma if noise_level is None else noise_level
        results = map_in_threads(lambda image: self._restore_image(image, sigma), windows[..., 0])
        return np.array(list(results), np.float32)

    def _restore_image(self, image: np.ndarray, sigma: float | None) -> np.ndarray:
        (height, width), minimum, value_range = image.shape, image.min(), float(np.ptp(image)) or 1
        padding = [(0, max(0, MIN_IMAGE_SIZE - side)) for side in image.shape]
        scaled = np.pad((image - minimum) / value_range, padding, "symmetric")
        scaled_sigma = _estimate_sigma(scaled) if sigma is None else sigma / value_range
        denoised = self.denoise(scaled, max(scaled_sigma, 1e-5))
        return denoised[:height, :width] * value_range + minimum

    @abc.abstractmethod
    def denoise(self, image: np.ndarray, sigma: float) -> np.ndarray:
        """Denoise one `(H, W)` image on 0..1, whose noise has the standard deviation `sigma`."""


def _estimate_sigma(image: np.ndarray) -> float:
    """Return Donoho's estimate of the noise, excluding constant regions such as padding."""
    import pywt

    diagonal_details = np.abs(pywt.dwtn(image, "db2")["dd"])
    nonzero = diagonal_details[diagonal_details > 1e-6]
    return float(np.median(nonzero)) / MEDIAN_ABSOLUTE_NORMAL if nonzero.size else 0


@dataclass(frozen=True)
class Median(Denoiser):
    """A median filter.

    Args:
        sigma: Unused.
        size: The side of the square window, in pixels.
    """

    name, description = "median", "A median filter"
    accepts_noise_level = False
    size: int = 5

    def denoise(self, image: np.ndarray, sigma: float) -> np.ndarray:
        from scipy.ndimage import median_filter

        return median_filter(image, self.size)


@dataclass(frozen=True)
class NLM(Denoiser):
    """Non-local means, with 7 x 7 patches and a search distance of 7 pixels.

    Args:
        sigma: As for `Denoiser`.

    Examples:
        >>> NLM(sigma=0.1).predict_batch(np.ones((2, 8, 8, 1), np.float32)).shape
        (2, 8, 8)
    """

    name, description = "nlm", "Non-local means, by scikit-image"

    def denoise(self, image: np.ndarray, sigma: float) -> np.ndarray:
        from skimage.restoration import denoise_nl_means

        return denoise_nl_means(image, 7, 7, h=0.6 * sigma, sigma=sigma)


@dataclass(frozen=True)
class WaveletShrinkage(Denoiser):
    """Semi-soft thresholding of up to four levels of db4 detail coefficients.

    Args:
        sigma: As for `Denoiser`.
        thresholds: The lower and upper threshold, in multiples of `sigma`.
    """

    name, description = "wavelet", "Semi-soft shrinkage of db4 details, by PyWavelets"
    thresholds: tuple[float, float] = (2, 6)

    def denoise(self, image: np.ndarray, sigma: float) -> np.ndarray:
        import pywt

        level_count = min(4, pywt.dwtn_max_level(image.shape, "db4"))
        approximation, *details = pywt.wavedec2(image, "db4", level=level_count)
        lower, upper = np.multiply(self.thresholds, sigma)
        thresholded = [
            tuple(pywt.threshold_firm(band, lower, upper) for band in bands) for bands in details
        ]
        return np.nan_to_num(pywt.waverec2([approximation, *thresholded], "db4"))


@dataclass(frozen=True)
class DualTreeShrinkage(Denoiser):
    """Soft thresholding of the double-density dual-tree transform's detail coefficients.

    Args:
        sigma: As for `Denoiser`.
        level: The number of decomposition levels.
        threshold: In multiples of `sigma`.
    """

    name, description = "dual-tree", "Soft shrinkage of double-density dual-tree details"
    level: int = 4
    threshold: float = 1.5

    def denoise(self, image: np.ndarray, sigma: float) -> np.ndarray:
        from wavecnn.layers import Margin
        from wavecnn.layers.dual_tree import dual_tree_shrinkage

        margin = 16
        padded = Margin(margin)(image[None, ..., None])
        denoised = dual_tree_shrinkage(padded, np.float32(sigma), self.threshold, self.level)
        return np.asarray(denoised)[0, margin:, margin:, 0]


@dataclass(frozen=True)
class Dictionary(Denoiser):
    """K-SVD-style denoising of 8 x 8 patches, with scikit-learn's online dictionary updates.

    Args:
        sigma: As for `Denoiser`.
        atoms: The size of the dictionary.
    """

    name, description = "dictionary", "Sparse coding of patches in a dictionary learned from them"
    optional_dependency = "sklearn", "dictionary"
    atoms: int = 128

    def denoise(self, image: np.ndarray, sigma: float) -> np.ndarray:
        patch_size, stride = 8, 3
        rows, columns = (
            np.unique([*range(0, side - patch_size, stride), side - patch_size])
            for side in image.shape
        )
        all_patches = np.lib.stride_tricks.sliding_window_view(image, (patch_size, patch_size))
        patches = all_patches[rows[:, None], columns]
        vectors = patches.reshape(-1, patch_size**2).astype(float) / sigma
        means = vectors.mean(1, keepdims=True)
        denoised = (self._approximate_patches(vectors - means) + means) * sigma
        denoised = denoised.reshape(patches.shape)
        sums, counts = np.zeros((2, *image.shape))
        for row_offset, column_offset in np.ndindex(patch_size, patch_size):
            index = np.ix_(rows + row_offset, columns + column_offset)
            sums[index] += denoised[..., row_offset, column_offset]
            counts[index] += 1
        return sums / counts

    def _approximate_patches(self, patches: np.ndarray) -> np.ndarray:
        """Return the sparse approximations of zero-mean `(N, pixels)` patches with unit noise."""
        from sklearn.decomposition import MiniBatchDictionaryLearning
        from sklearn.linear_model import orthogonal_mp_gram

        energies, tolerance = np.square(patches).sum(1), 1.15**2 * patches.shape[1]
        has_signal, approximations = energies > tolerance, np.zeros_like(patches)
        if not has_signal.any():
            return approximations
        signal_patches = patches[has_signal]
        estimator = MiniBatchDictionaryLearning(
            self.atoms, alpha=3, max_iter=1, fit_algorithm="cd", random_state=0
        )
        with warnings.catch_warnings(action="ignore"):  # Unconverged codes suffice for learning.
            estimator.fit(signal_patches[:: math.ceil(len(signal_patches) / 4096)])
        atoms = estimator.components_
        codes = orthogonal_mp_gram(
            atoms @ atoms.T,
            atoms @ signal_patches.T,
            tol=tolerance,
            norms_squared=energies[has_signal],
        )
        approximations[has_signal] = codes.T @ atoms
        return approximations


@dataclass(frozen=True)
class BM3D(Denoiser):
    """Block matching and 3-D filtering, by the `bm3d` package, which is for non-commercial use.

    Args:
        sigma: As for `Denoiser`.
    """

    name, description = "bm3d", "Block matching and 3-D filtering, by its non-commercial package"
    optional_dependency = "bm3d", "bm3d"

    def denoise(self, image: np.ndarray, sigma: float) -> np.ndarray:
        import bm3d

        return bm3d.bm3d(image, sigma)
