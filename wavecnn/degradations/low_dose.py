"""The noise that a lower CT dose adds, with fixed or randomly drawn parameters."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from wavecnn.core.errors import require
from wavecnn.core.units import AIR_HU, MU_WATER, to_attenuation
from wavecnn.degradations.protocol import Example, Sample, SampleCollection, sample_log_triangular
from wavecnn.degradations.resample import downsample_2x
from wavecnn.degradations.scanners import BEAM_KINDS, create_default_geometry
from wavecnn.recon.filters import WINDOWS, check_filter
from wavecnn.recon.geometry import Geometry
from wavecnn.recon.noise import add_photon_noise, check_electronic, check_photons
from wavecnn.recon.projector import Projector

REFERENCE_VIEW_COUNT = 720
"""The view count that `RandomDose.photons` refers to."""
ONLINE_VIEW_COUNT = 360
"""Half the views at twice the photons give the same noise statistics within a patch."""
DICOM_MIN_HU = -1024
"""The lowest value that most CT DICOM files can store."""


class DoseParameters(NamedTuple):
    """The acquisition parameters of one slice."""

    photons: float
    """Incident photons per bin and view."""
    electronic: float
    """The standard deviation of the electronic noise, in photons."""
    kernel: Callable[[np.ndarray], np.ndarray]
    """The gain relative to the ramp filter, as a function of the frequency in cycles/bin."""


def create_dose_geometry(kind: str, size: int, view_count: int, bin_width: float = 1) -> Geometry:
    """Return the default scanner with lengths in pixels and, if a fan, a curved detector."""
    return create_default_geometry(kind, size, view_count, bin_width=bin_width, detector="curved")


def simulate_dose_noise(
    hu: np.ndarray,
    pixel_sizes: Sequence[float],
    projector: Projector,
    parameters: Sequence[DoseParameters],
    rng: np.random.Generator,
    half_resolution: bool = False,
) -> np.ndarray:
    """Reconstruct only the measurement error of a scan, so that adding it blurs nothing.

    Args:
        hu: `(slices, H, W)`, in HU.
        pixel_sizes: The pixel size of each slice, in mm.
        projector: For a `create_dose_geometry` of size `max(H, W)` or more.
        parameters: The acquisition parameters of each slice.
        rng: The source of the noise.
        half_resolution: Whether to compute the line integrals, which only set the noise variance,
            at half the resolution.

    Returns:
        The noise, `(slices, H, W)` in HU.
    """
    from scipy import fft

    size, bin_count = projector.geometry.size, projector.geometry.bins
    margins = [((size - side) // 2, (size - side + 1) // 2) for side in hu.shape[1:]]
    attenuation = np.pad(to_attenuation(np.maximum(hu, AIR_HU)), [(0, 0), *margins])
    if half_resolution and size % 2 == 0:
        coarse = projector.geometry.resize_grid(size // 2)
        coarse = coarse.replace(bins=bin_count // 2, pitch=2 * coarse.pitch, center=None)
        sinograms = Projector(coarse, projector.engine).project(downsample_2x(attenuation))
        sinograms = sinograms.repeat(2, -1)
    else:
        sinograms = projector.project(attenuation)
    fft_length = fft.next_fast_len(bin_count + 16, real=True)
    for sinogram, pixel_size, dose in zip(sinograms, pixel_sizes, parameters, strict=True):
        measured = add_photon_noise(sinogram * pixel_size, dose.photons, rng, dose.electronic)
        error = measured / np.float32(pixel_size) - sinogram
        gain = dose.kernel(fft.rfftfreq(fft_length)).astype(np.float32)
        sinogram[:] = fft.irfft(fft.rfft(error, fft_length) * gain, fft_length)[:, :bin_count]
    (top, _), (left, _) = margins
    noise = projector.fbp(sinograms)[:, top : top + hu.shape[1], left : left + hu.shape[2]]
    return noise * np.float32(1000 / MU_WATER)


@dataclass(frozen=True)
class RandomDose:
    """A `Degradation` for `Pairs.patches` on CT in HU: a random dose and kernel for each image.

    Args:
        photons: The lowest and highest incident photon count per bin in each of 720 views. The
            mode of the distribution is their geometric mean.
        electronic: The highest standard deviation of the electronic noise, in photons.
        filters: The reconstruction filters, drawn uniformly.
        geometries: `"parallel"` and `"fan"`, drawn uniformly.

    Raises:
        InputError: An argument is empty, unknown or out of range.
    """

    photons: Sequence[float] = (5e3, 5e5)
    electronic: float = 5
    filters: Sequence[str] = tuple(WINDOWS)
    geometries: Sequence[str] = BEAM_KINDS
    patches_per_example: ClassVar[int] = 40

    def __post_init__(self) -> None:
        require(
            len(self.photons) == 2,
            f"`photons` must be (lowest, highest). Received: photons={self.photons}",
        )
        require(len(self.filters), f"`filters` must not be empty. Received: filters={self.filters}")
        require(
            len(self.geometries) and set(self.geometries) <= set(BEAM_KINDS),
            f"`geometries` must list parallel, fan or both. Received: geometries={self.geometries}",
        )
        check_electronic(self.electronic)
        for photon_count in self.photons:
            check_photons(photon_count)
        for filter_name in self.filters:
            check_filter(filter_name)

    def check_samples(self, samples: SampleCollection, patch_size: int) -> None:
        """Raise `InputError` unless `samples` are in HU and have a pixel size."""
        units = samples.attributes["units"]
        unsized_count = sum(not math.isfinite(sample.pixel_size) for sample in samples)
        require(
            units == "hu" and not unsized_count,
            "low-dose noise needs CT in HU with a pixel size. "
            f"Received: units={units!r}, and {unsized_count} pair(s) without a pixel size",
        )

    def __call__(
        self, samples: Sequence[Sample], data_range: Sequence[float], rng: np.random.Generator
    ) -> list[Example]:
        """Return the noisy input and the target of each sample, in HU."""
        examples: dict[int, Example] = {}
        for shape in sorted({sample.shape for sample in samples}):
            indices = [index for index, sample in enumerate(samples) if sample.shape == shape]
            noisy_images = self._add_noise([samples[index] for index in indices], rng)
            for index, noisy in zip(indices, noisy_images, strict=True):
                examples[index] = noisy, samples[index].truth
        return [examples[index] for index in range(len(samples))]

    def _add_noise(self, samples: Sequence[Sample], rng: np.random.Generator) -> list[np.ndarray]:
        """Scan the slices of `samples`, which all have one `(H, W)`, in a single batch."""
        shape = samples[0].shape
        images = [self._get_source_image(sample) for sample in samples]
        slice_counts = [math.prod(image.shape[:-2]) for image in images]
        hu = np.concatenate([image.reshape(-1, *shape) for image in images])
        projector = Projector(self._sample_geometry(max(shape), rng), "keras")
        parameters = [p for count in slice_counts for p in [self._sample_parameters(rng)] * count]
        pixel_sizes = np.repeat([sample.pixel_size for sample in samples], slice_counts).tolist()
        hu += simulate_dose_noise(hu, pixel_sizes, projector, parameters, rng, half_resolution=True)
        noisy_stacks = np.split(hu, np.cumsum(slice_counts)[:-1])
        return [
            self._apply_storage_limits(noisy.reshape(image.shape), rng)
            for noisy, image in zip(noisy_stacks, images, strict=True)
        ]

    def _get_source_image(self, sample: Sample) -> np.ndarray:
        return sample.truth

    def _sample_geometry(self, size: int, rng: np.random.Generator) -> Geometry:
        return create_dose_geometry(str(rng.choice(self.geometries)), size, ONLINE_VIEW_COUNT)

    def _sample_parameters(self, rng: np.random.Generator) -> DoseParameters:
        view_ratio = REFERENCE_VIEW_COUNT / ONLINE_VIEW_COUNT
        photons = sample_log_triangular(self.photons, rng) * view_ratio
        electronic = self.electronic * rng.random() * math.sqrt(view_ratio)
        return DoseParameters(photons, electronic, WINDOWS[rng.choice(self.filters)])

    def _apply_storage_limits(self, hu: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return hu


@dataclass(frozen=True)
class VariedDose(RandomDose):
    """The recipe degradation `varied-dose`: a wide range of doses, kernels and bin widths.

    The noise is added to each pair's input, so the truth may hold less scanner noise than it.

    Args:
        untouched: The fraction of the images that receive negligible noise.
    """

    photons: Sequence[float] = (2e3, 1.2e6)
    untouched: float = 0.1

    def _get_source_image(self, sample: Sample) -> np.ndarray:
        return sample.input

    def _sample_geometry(self, size: int, rng: np.random.Generator) -> Geometry:
        scanners = [("parallel", 1), ("fan", 1), ("parallel", 1.6), ("fan", 0.8)]
        kind, bin_width = scanners[rng.choice(4, p=[0.6, 0.15, 0.15, 0.1])]
        return create_dose_geometry(kind, size, ONLINE_VIEW_COUNT, bin_width)

    def _sample_parameters(self, rng: np.random.Generator) -> DoseParameters:
        photons, electronic, _ = super()._sample_parameters(rng)
        photons = 1e9 if rng.random() < self.untouched else photons
        if rng.random() < 0.6:
            filter_name = rng.choice(list(WINDOWS), p=[0.4, 0.1, 0.1, 0.4])
            return DoseParameters(photons, electronic, WINDOWS[filter_name])
        cutoff, steepness = 0.13 * 4 ** rng.random(), rng.uniform(1.5, 5)
        edge_boost = rng.choice([0, rng.uniform(0, 2)])

        def compute_vendor_kernel_response(frequency: np.ndarray) -> np.ndarray:
            ratio = frequency / cutoff
            return (1 + edge_boost * ratio**2) * np.exp(-(ratio**steepness))

        return DoseParameters(photons, electronic, compute_vendor_kernel_response)

    def _apply_storage_limits(self, hu: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return np.maximum(hu, DICOM_MIN_HU) if rng.random() < 0.2 else hu
