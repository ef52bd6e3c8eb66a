"""`qa`: scans of the test objects under each condition, and their analysis for each method."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple, Unpack

import numpy as np
from tqdm import tqdm

from wavecnn import presets
from wavecnn.core.card import Card
from wavecnn.core.errors import require
from wavecnn.core.series import Series
from wavecnn.core.units import MU_WATER
from wavecnn.datasets.pair_file import check_seed
from wavecnn.datasets.reading import read_ct_series
from wavecnn.degradations.sparse_view import OversampledSlice, oversample_slice
from wavecnn.evaluation.context import ContextMode, check_context_mode, count_context_slices
from wavecnn.evaluation.demo import load_sample_slice
from wavecnn.evaluation.qa import phantoms
from wavecnn.evaluation.qa.measurements import Measurements, MethodAnalysis
from wavecnn.evaluation.qa.phantoms import PhantomLayout, ScanObject
from wavecnn.evaluation.qa.results import FBP_LABEL, ConditionResult, QAReport, Settings
from wavecnn.inference.sinograms import Reconstruction
from wavecnn.io.discovery.series import Inputs
from wavecnn.io.options import SelectionKeywords
from wavecnn.presets import Method, ModelLike
from wavecnn.recon.geometry import ParallelGeometry
from wavecnn.recon.projector import Projector
from wavecnn.runtime.streams import create_progress_bar

MATRIX_SIZES = (128, 256, 512)
MAX_CONDITION_COUNT = 36
MAX_SLICE_COUNT = 6
PERTURBATION_RMS_HU = 0.1
PERTURBED_OBJECT = "slice 1"


class _Defaults(NamedTuple):
    views: Sequence[int]
    photons: Sequence[float]
    baseline: str


SPARSE_VIEW_DEFAULTS = _Defaults((90, 120, 180), (1e6,), "tv")
LOW_DOSE_DEFAULTS = _Defaults((360,), (1e5, 4e5, 1.6e6), "nlm")


def qa(
    model: ModelLike,
    *,
    views: Sequence[int] | None = None,
    photons: Sequence[float] | None = None,
    baseline: ModelLike | None = None,
    slices: Inputs | None = None,
    scans: int = 24,
    size: int = 256,
    ascent_steps: int = 16,
    context: ContextMode = "auto",
    seed: int = 0,
    progress: bool = False,
    **read_options: Unpack[SelectionKeywords],
) -> QAReport:
    """Measure the image quality of a CT model, beside FBP and a baseline, on simulated scans.

    Every combination of `views` and `photons` is one condition. The measurements are CT number
    accuracy, uniformity, the noise power spectrum, the task transfer function, low-contrast
    detectability, contrast recovery, false structure and stability.

    Args:
        model: An image or sinogram model: a name, a `.keras` file or a model.
        views: View counts, from 8 to 1440. By default 90, 120 and 180 for a sparse-view model, and
            360 for any other.
        photons: Incident photons for each detector bin and view, from 1e3 to 1e9. By default 1e6
            for a sparse-view model, and 1e5, 4e5 and 1.6e6 for any other.
        baseline: The method to compare with, besides FBP. By default `"tv"` for a sparse-view
            model, and `"nlm"` for any other. A classical denoiser that is given by name receives
            the standard deviation of FBP's noise in the water phantom.
        slices: CT files or series, of which up to six slices are scanned. By default the demo's
            slice.
        scans: The number of repeated scans of the water phantom, from 4 to 200. More scans narrow
            the confidence intervals.
        size: The matrix size: 128, 256 or 512. The phantoms' field of view is always 204.8 mm.
        ascent_steps: The number of gradient ascent steps of the stability test, from 1 to 1000.
        context: With `"auto"`, a model that was trained with neighboring slices is tested on scans
            of five slices with independent noise, in which the phantoms, clinical slices and
            lesions extend unchanged along the rotation axis. With `"none"`, it receives single
            slices. The center slices are the same in both modes.
        seed: Of the noise and of the lesions' positions.
        progress: Show a progress bar on a terminal.
        **read_options: `series` and the fields of `wavecnn.io.ReadOptions`, for `slices`.

    Returns:
        The measurements of each method under each condition, and the model's flags.

    Raises:
        InputError: An argument is out of range, or a model or `slices` cannot be read.
    """
    card = presets.read_model_card(model)
    defaults = SPARSE_VIEW_DEFAULTS if _is_sparse_view_model(card) else LOW_DOSE_DEFAULTS
    conditions = _create_conditions(
        defaults.views if views is None else views, defaults.photons if photons is None else photons
    )
    _check_range("scans", scans, 4, 200)
    _check_range("ascent_steps", ascent_steps, 1, 1000)
    require(size in MATRIX_SIZES, f"`size` must be one of {MATRIX_SIZES}. Received: size={size}")
    check_context_mode(context)
    check_seed(seed)
    for name, value in read_options.items():
        require(
            slices or value is None,
            f"`{name}` applies only to `slices`, which is not set. Received: {name}={value!r}",
        )
    baseline = defaults.baseline if baseline is None else baseline
    models = {FBP_LABEL: "fbp", presets.read_model_card(baseline).name: baseline}
    model_label = f"{card.name} (tested)" if card.name in models else card.name
    models[model_label] = model
    if slices:
        clinical_slices = _select_slices(read_ct_series(slices, **read_options), size)
    else:
        clinical_slices = [load_sample_slice(size)]

    layout = PhantomLayout(size)
    objects = phantoms.create_scan_objects(
        layout, clinical_slices, scans, np.random.default_rng(seed)
    )
    settings = Settings(
        size=size,
        pixel_size=layout.pixel_size,
        scans=scans,
        seed=seed,
        slices=len(clinical_slices),
        change_hu=PERTURBATION_RMS_HU,
        ascent_steps=ascent_steps,
        context="volume" if count_context_slices(card, context) else "none",
    )
    candidates = {label: _load_candidate(value, context) for label, value in models.items()}
    with create_progress_bar(len(conditions) * (len(models) + 1), progress, "step") as progress_bar:
        results = [
            _run_condition(candidates, objects, settings, view_count, dose, progress_bar)
            for view_count, dose in conditions
        ]
    digest = presets.compute_model_digest(candidates[model_label].method)[:12]
    return QAReport(model_label, digest, settings, results, uses_sample_slice=not slices)


class _Candidate(NamedTuple):
    """A method under test.

    Attributes:
        method: The predictor or reconstructor.
        is_network: Whether it has weights, and therefore a gradient.
        needs_noise_level: Whether it is a classical denoiser with default settings. Those estimate
            the noise as if it were white, which underestimates the noise of FBP.
        context_slices: The number of neighboring slices on each side that it receives.
    """

    method: Method
    is_network: bool
    needs_noise_level: bool
    context_slices: int


def _load_candidate(model: ModelLike, context: ContextMode) -> _Candidate:
    method, is_classical = presets.load_method(model), presets.is_baseline(model)
    needs_noise_level = is_classical and isinstance(model, str) and method.card.accepts_noise_level
    context_slices = count_context_slices(method.card, context)
    return _Candidate(method, not is_classical, needs_noise_level, context_slices)


def _is_sparse_view_model(card: Card) -> bool:
    return card.task == "sparse-view" or card.takes == "sinogram" or "views" in card.trained_on


def _check_range(name: str, value: float, low: float, high: float) -> None:
    require(
        low <= value <= high,
        f"`{name}` must be from {low:g} to {high:g}. Received: {name}={value:g}",
    )


def _create_conditions(views: Sequence[int], photons: Sequence[float]) -> list[tuple[int, float]]:
    """Return the distinct combinations of a view count and a photon count."""
    conditions = list(dict.fromkeys(itertools.product(map(int, views), map(float, photons))))
    require(
        1 <= len(conditions) <= MAX_CONDITION_COUNT,
        f"`views` and `photons` must form 1 to {MAX_CONDITION_COUNT} combinations. Received: "
        f"{len(conditions)} combinations",
    )
    for view_count, photon_count in conditions:
        _check_range("views", view_count, 8, 1440)
        _check_range("photons", photon_count, 1e3, 1e9)
    return conditions


def _select_slices(all_series: list[Series], size: int) -> list[OversampledSlice]:
    """Return up to `MAX_SLICE_COUNT` slices, evenly spaced through the concatenated series."""
    locations = [(series, index) for series in all_series for index in range(len(series))]
    count = min(MAX_SLICE_COUNT, len(locations))
    selection = [locations[(2 * n + 1) * len(locations) // (2 * count)] for n in range(count)]
    slices = []
    for series, series_locations in itertools.groupby(selection, lambda location: location[0]):
        assert series.spacing
        field_of_view = max(np.multiply(series.shape[-2:], series.spacing))
        require(
            50 <= field_of_view <= 800,
            f"`slices` must have a field of view of 50 to 800 mm. Received: {series.name} with "
            f"{field_of_view:.0f} mm",
        )
        indices = [index for _, index in series_locations]
        for index, image in enumerate(itertools.islice(series, indices[-1] + 1)):
            if index in indices:
                slices.append(oversample_slice(series, image, size))
    return slices


def _run_condition(
    candidates: dict[str, _Candidate],
    objects: dict[str, ScanObject],
    settings: Settings,
    views: int,
    photons: float,
    progress_bar: tqdm,
) -> ConditionResult:
    """Scan `objects` once, and analyze each candidate's reconstructions. FBP must be the first."""
    layout = PhantomLayout(settings["size"])
    geometry = ParallelGeometry(size=layout.size, angles=views, pixel_size=layout.pixel_size)
    rng = np.random.default_rng([settings["seed"], views, round(photons)])
    context_slices = max(candidate.context_slices for candidate in candidates.values())
    sinograms = phantoms.simulate_repeated_scans(objects, geometry, photons, context_slices, rng)
    boundaries = np.cumsum([scan_object.scan_count for scan_object in objects.values()])
    unperturbed = np.split(sinograms, boundaries)[list(objects).index(PERTURBED_OBJECT)][0]
    perturbed = _perturb_scan(unperturbed, geometry, candidates, settings["ascent_steps"])
    sinograms = np.concatenate([sinograms, perturbed])
    progress_bar.update()

    displayed_names = [name for name, scan_object in objects.items() if scan_object.is_displayed]
    truths = [objects[name].truth for name in displayed_names]
    result = ConditionResult(views, photons, {}, {"truth": truths})
    fbp_analysis: MethodAnalysis | None = None
    for label, candidate in candidates.items():
        noise_std = fbp_analysis.noise_std if fbp_analysis and candidate.needs_noise_level else None
        reconstruction = Reconstruction(
            Series.from_array(sinograms[:, context_slices]),
            geometry,
            candidate.method,
            units="hu",
            engine="keras",
            context="volume" if candidate.context_slices else "none",
            noise_level=noise_std,
        )
        all_images = reconstruction.reconstruct_windows(sinograms)
        *object_images, perturbed_images = np.split(all_images, boundaries)
        images = dict(zip(objects, object_images, strict=True))
        analysis = MethodAnalysis(layout, objects, images, fbp_analysis)
        fbp_analysis = fbp_analysis or analysis
        stability = _measure_stability(
            perturbed_images - images[PERTURBED_OBJECT][0],
            candidate.is_network or label == FBP_LABEL,
        )
        result.methods[label] = {
            **analysis.measure(),
            "stability": stability,
            "context_slices": candidate.context_slices,
        }
        result.images[label] = [images[name][0].copy() for name in displayed_names]
        progress_bar.update()
    return result


def _perturb_scan(
    sinograms: np.ndarray,
    geometry: ParallelGeometry,
    candidates: dict[str, _Candidate],
    step_count: int,
) -> np.ndarray:
    """Return copies of a `(slices, views, bins)` scan, perturbed for FBP and for each network."""
    from wavecnn.evaluation.qa.stability import create_response_function, find_worst_perturbation

    center = len(sinograms) // 2
    targets = [(None, 0)] + [
        (presets.load_network(candidate.method), candidate.context_slices)
        for candidate in candidates.values()
        if candidate.is_network
    ]
    perturbations = [
        find_worst_perturbation(
            create_response_function(
                network, sinograms[center - radius : center + radius + 1], geometry
            ),
            (1, geometry.size, geometry.size),
            PERTURBATION_RMS_HU,
            step_count,
        )
        for network, radius in targets
    ]
    attenuation = np.concatenate(perturbations) * (MU_WATER / 1000)
    return sinograms + Projector(geometry, "keras").project(attenuation)[:, None]


def _measure_stability(changes: np.ndarray, has_gradient: bool) -> Measurements:
    """Summarize the largest of the `(perturbations, size, size)` changes of a result, in HU."""
    change = max(changes, key=np.linalg.norm)
    return {
        "gain": float(np.sqrt(np.square(change, dtype=float).mean())) / PERTURBATION_RMS_HU,
        "largest_change": float(np.abs(change).max()),
        "own_ascent": has_gradient,
    }
