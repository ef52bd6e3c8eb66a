"""`evaluate`: the scores of several methods on a pair file."""

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, Unpack

import numpy as np

from wavecnn import presets
from wavecnn.core.card import Card
from wavecnn.core.errors import require
from wavecnn.core.patients import PatientSet, apply_key
from wavecnn.datasets.pairs import Pairs, open_pairs
from wavecnn.datasets.slice_pair import Pair
from wavecnn.evaluation import sources
from wavecnn.evaluation.context import ContextMode, check_context_mode, count_context_slices
from wavecnn.evaluation.metrics import Score, compute_ci_half_width, score, validate_window
from wavecnn.evaluation.results import ALL_PATIENTS, Evaluation, Example, Row
from wavecnn.io.options import ReadKeywords
from wavecnn.io.output.atomic import PathLike
from wavecnn.presets import ModelLike
from wavecnn.runtime.streams import create_progress_bar

INPUT_LABEL = "input"
SPLITS = ("test", "unknown", "validation", "training")
"""In the order of the rows, which is also the order of preference for a condition's example."""

Models = ModelLike | Sequence[ModelLike] | Mapping[str, ModelLike]


class _RowKey(NamedTuple):
    split: str
    condition: str
    method: str


class _SliceScore(NamedTuple):
    patient: str
    score: Score


def evaluate(
    pairs: PathLike | Pairs,
    models: Models = (),
    *,
    results: Mapping[str, PathLike] | None = None,
    window: tuple[float, float] | None = None,
    context: ContextMode = "auto",
    progress: bool = False,
    **read_options: Unpack[ReadKeywords],
) -> Evaluation:
    """Score the degraded inputs and each method, for each condition of a pair file.

    Patients that any of `models` was trained or validated on get rows of their own.

    Args:
        pairs: A pair file, or pairs from `wavecnn.datasets.open_pairs`.
        models: A name, a `.keras` file or a model; a list of them; or a dictionary of them by
            label.
        results: The output files or directories of other programs, by label.
        window: The `(low, high)` data range of the scores. By default -1000 to 1000 HU for CT, and
            otherwise the range of the ground truth.
        context: With `"auto"`, a model that was trained with neighboring slices receives those of
            the volumes that the pair file records. With `"none"`, it receives single slices.
        progress: Show a progress bar on a terminal.
        **read_options: The fields of `wavecnn.io.ReadOptions`, for `results`.

    Returns:
        The mean PSNR, SSIM and RMSE by split, condition and method, overall and by patient.

    Raises:
        InputError: An argument is invalid, a file cannot be read, a model does not fit the pairs,
            or `results` lack a slice.

    Examples:
        >>> import numpy as np, wavecnn
        >>> clean = np.zeros((2, 32, 32))
        >>> noisy = np.random.default_rng(0).normal(0, 20, clean.shape)
        >>> pairs = wavecnn.datasets.from_arrays(noisy, clean, "pairs.h5", units="hu")
        >>> [(row.method, round(row.psnr_db)) for row in wavecnn.evaluate(pairs, "median").rows]
        [('input', 40), ('median', 51)]
    """
    check_context_mode(context)
    pairs = pairs if isinstance(pairs, Pairs) else open_pairs(pairs)
    require(len(pairs), "`pairs` must contain at least one pair. Received: 0 pairs")
    window = validate_window(window or pairs.attributes["data_range"])
    models_by_label = _label_models(models)
    cards = {label: presets.read_model_card(model) for label, model in models_by_label.items()}
    for card in cards.values():
        pairs.require_compatible(card)
    external_sources = {
        label: sources.ExternalResults(path, **read_options)
        for label, path in (results or {}).items()
    }
    labels = [INPUT_LABEL, *models_by_label, *external_sources]
    require(
        len(set(labels)) == len(labels),
        f"the labels of `models` and `results` must be unique, and not {INPUT_LABEL!r}. "
        f"Received: {labels[1:]}",
    )
    for source in external_sources.values():  # A missing result fails before any model runs.
        for condition_pairs in pairs.group_by_condition():
            source.match_slices(condition_pairs)

    model_sources = {
        label: sources.ModelResults(
            presets.load_method(model), count_context_slices(cards[label], context)
        )
        for label, model in models_by_label.items()
    }
    result_sources: dict[str, sources.ResultSource] = {
        INPUT_LABEL: sources.DegradedInputs(),
        **model_sources,
        **external_sources,
    }
    splits = _assign_splits(pairs.patients, list(cards.values()))
    scores, examples = _score_sources(pairs, result_sources, splits, window, progress)
    rows, patient_rows = _aggregate_scores(scores)
    unrecorded_models = [
        label
        for label, model in models_by_label.items()
        if not (cards[label].training_patients or presets.is_baseline(model))
    ]
    uses_context = {
        label: context == "auto" and pairs.has_volumes
        for label, card in cards.items()
        if card.context_slices
    }
    units = pairs.attributes["units"]
    return Evaluation(rows, patient_rows, examples, window, units, unrecorded_models, uses_context)


def _label_models(models: Models) -> dict[str, ModelLike]:
    """Label each model by its file name or card name, adding its position to a duplicate."""
    if isinstance(models, Mapping):
        return dict(models)
    models_by_label: dict[str, ModelLike] = {}
    model_list = (
        models if isinstance(models, Sequence) and not isinstance(models, str) else [models]
    )
    for position, model in enumerate(model_list, 1):
        if isinstance(model, str | os.PathLike):
            name = Path(model).name
        else:
            name = presets.read_model_card(model).name
        is_duplicate = name in (INPUT_LABEL, *models_by_label)
        models_by_label[f"{name} ({position})" if is_duplicate else name] = model
    return models_by_label


def _assign_splits(patient_hashes: list[str], cards: list[Card]) -> dict[str, str]:
    """Return the element of `SPLITS` for each patient hash."""
    training = PatientSet(patient for card in cards for patient in card.training_patients)
    validation = PatientSet(patient for card in cards for patient in card.validation_patients)

    def assign_split(patient_hash: str) -> str:
        if patient_hash in training:
            return "training"
        if patient_hash in validation:
            return "validation"
        is_unseen = training.is_comparable(patient_hash) and validation.is_comparable(patient_hash)
        return "test" if is_unseen else "unknown"

    return {patient_hash: assign_split(patient_hash) for patient_hash in patient_hashes}


def _score_sources(
    pairs: Pairs,
    result_sources: dict[str, sources.ResultSource],
    splits: dict[str, str],
    window: tuple[float, float],
    progress: bool,
) -> tuple[dict[_RowKey, list[_SliceScore]], list[Example]]:
    """Score every source on every pair, and keep the images of one pair for each condition."""
    scores = defaultdict(list)
    examples: dict[str, Example] = {}
    with create_progress_bar(len(pairs) * len(result_sources), progress) as progress_bar:
        for condition_pairs in pairs.group_by_condition():
            condition = condition_pairs[0].condition.label
            example_pair = _select_example_pair(condition_pairs, splits)
            title = f"{condition}, {splits[example_pair.patient]} slice {example_pair.index}"
            examples[condition] = Example(title, example_pair.truth, {})
            for label, source in result_sources.items():
                for pair, result in source.iterate_results(condition_pairs):
                    quality = score(result, pair.truth, pair.padding, window)
                    key = _RowKey(splits[pair.patient], condition, label)
                    scores[key].append(_SliceScore(apply_key(pair.patient), quality))
                    if pair is example_pair:
                        examples[condition].results[label] = result
                    progress_bar.update()
    return scores, list(examples.values())


def _select_example_pair(pairs: list[Pair], splits: dict[str, str]) -> Pair:
    """Return the middle pair of the first of `SPLITS` that has any."""
    split = min((splits[pair.patient] for pair in pairs), key=SPLITS.index)
    candidates = [pair for pair in pairs if splits[pair.patient] == split]
    return candidates[len(candidates) // 2]


def _aggregate_scores(scores: dict[_RowKey, list[_SliceScore]]) -> tuple[list[Row], list[Row]]:
    """Return the rows over all patients, and the rows of each patient."""
    rows, patient_rows = [], []
    for key in sorted(scores, key=lambda key: SPLITS.index(key.split)):
        rows.append(_create_row(key, ALL_PATIENTS, scores[key]))
        scores_by_patient = defaultdict(list)
        for slice_score in scores[key]:
            scores_by_patient[slice_score.patient].append(slice_score)
        for patient, patient_scores in sorted(scores_by_patient.items()):
            patient_rows.append(_create_row(key, patient, patient_scores))
    return rows, patient_rows


def _create_row(key: _RowKey, patient: str, slice_scores: list[_SliceScore]) -> Row:
    patients, scores = zip(*slice_scores, strict=True)
    psnr, ssim, rmse = (
        (float(np.mean(values)), compute_ci_half_width(values, patients))
        for values in zip(*scores, strict=True)
    )
    return Row(*key, patient, len(set(patients)), len(scores), *psnr, *ssim, *rmse)
