"""Restoring files and directories."""

import dataclasses
import functools
from collections import Counter, defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Unpack

from wavecnn import presets
from wavecnn.core.errors import require
from wavecnn.core.series import Series
from wavecnn.core.version import VERSION
from wavecnn.inference.images import (
    RestoreSettings,
    SliceCallback,
    apply_predictor,
    select_compatible_series,
)
from wavecnn.inference.jobs import Job, JobSummary
from wavecnn.io.discovery.series import Contents, stack_series, survey
from wavecnn.io.options import ReadKeywords, ReadOptions, SeriesNumbers
from wavecnn.io.output.atomic import PathLike
from wavecnn.io.output.target import Window, check_directory_name, is_file_output
from wavecnn.presets import ModelLike
from wavecnn.runtime.cluster import connect_cluster, resolve_worker_path
from wavecnn.runtime.predictor import Predictor
from wavecnn.runtime.windows import Context


def restore_files(
    input: PathLike,
    output: PathLike,
    model: ModelLike | None = None,
    *,
    strength: float = 1,
    context: Context = "auto",
    noise_level: float | None = None,
    observe: SliceCallback | None = None,
    series: SeriesNumbers = None,
    format: str | None = None,
    window: Window | None = None,
    overwrite: bool = False,
    progress: bool = False,
    scheduler: str | None = None,
    **read_options: Unpack[ReadKeywords],
) -> JobSummary:
    """Stream a file or a directory through a model, as `wavecnn restore` does.

    Memory use does not grow with the number of slices. A directory of several series is mirrored in
    `output`, and a rerun with the same settings writes only the series that are missing.

    Args:
        input: An image file, a DICOM series, or a directory of either.
        output: A file, whose extension selects the format, or a directory.
        model: As for `wavecnn.restore`. The default is selected for each series.
        strength: The fraction of the model's correction to apply, from 0 to 1.
        context: As for `wavecnn.restore`. `"auto"` never treats a directory of 2-D image files as a
            volume. `"volume"` makes one volume of each such directory, in natural name order.
        noise_level: The standard deviation of the noise to remove, in the images' units.
        observe: Called with each series, slice index, input slice and restored slice, such as
            `wavecnn.evaluation.Removal()`.
        series: The numbers of the series to restore, from 1, as `wavecnn info` lists them.
        format: The extension of the files in an output directory.
        window: The values that become black and white in PNG or JPEG.
        overwrite: Replace existing outputs.
        progress: Show a progress bar on a terminal.
        scheduler: The address of a Dask scheduler, whose workers then share the series.
        **read_options: The fields of `wavecnn.io.ReadOptions`.

    Returns:
        The counts of what was written, the models used, and an error for each input that could
        not be read and each series that could not be written.

    Raises:
        InputError: An argument is invalid, a model does not accept `noise_level`, or nothing can be
            written.

    Examples:
        >>> import numpy as np
        >>> np.save("noisy.npy", np.random.default_rng(0).normal(size=(3, 32, 32)))
        >>> restore_files("noisy.npy", "restored.npy", "median").slices
        3
    """
    settings = RestoreSettings(
        float(strength), context, None if noise_level is None else float(noise_level)
    )
    require(
        not (observe and scheduler),
        "the residual `report` (the `observe` callback) cannot be combined with `scheduler`",
    )
    input, output = (Path(resolve_worker_path(path, scheduler)) for path in (input, output))
    explicit_card = None if model is None else presets.read_model_card(model)
    if explicit_card:
        settings.check_card(explicit_card)
    contents = survey(input, **read_options)

    def get_model_name(source: Series) -> str:
        return explicit_card.name if explicit_card else presets.select_default_model(source)

    sources = contents.select_series(series)
    models = {name: name if model is None else model for name in map(get_model_name, sources)}
    cards = {name: explicit_card or presets.read_model_card(name) for name in models}
    for card in cards.values():
        settings.check_card(card)
    if explicit_card:
        sources = select_compatible_series(sources, explicit_card)
    else:
        sources = [
            select_compatible_series([source], cards[get_model_name(source)])[0]
            for source in sources
        ]
    if is_file_output(output):
        contents.require_readable(series)
        sources, is_tree = [stack_series(sources, str(input))], False
    else:
        check_directory_name(output)
        is_tree = not _is_single_file_group(sources, contents, series)
        if context == "volume":
            sources = _stack_image_directories(sources, contents, series)

    shared_settings = (VERSION, ReadOptions(**read_options), settings)
    fingerprints = {
        name: repr((name, presets.compute_model_digest(models[name]), shared_settings))
        for name in models
    }
    # A symbolic link can put an input directory anywhere.
    input_directories = {file.parent for source in contents.series for file in source.files}
    job = Job(
        sources,
        output,
        [input, *(input_directories if input.is_dir() else ())],
        tree=is_tree,
        get_fingerprint=lambda source: fingerprints[get_model_name(source)],
        format=format,
        window=window,
        overwrite=overwrite,
    )
    for card in cards.values():
        settings.warn_if_context_ignored(card)
    with connect_cluster(scheduler, sources) as cluster:
        restorers = {
            name: _Restorer(_create_loader(models[name], bool(cluster)), settings, observe)
            for name in set(map(get_model_name, job.pending_series))
        }
        summary = job.run(
            lambda source: restorers[get_model_name(source)].restore(source), progress, cluster
        )
    summary.failures[:0] = contents.damaged
    summary.models = dict(Counter(map(get_model_name, sources)))
    summary.series_with_neighbors = dict.fromkeys(summary.models, 0)
    for source in sources:
        name = get_model_name(source)
        summary.series_with_neighbors[name] += bool(settings.count_neighbors(source, cards[name]))
    return summary


@dataclasses.dataclass
class _Restorer:
    """One model and its settings. It is pickled for Dask workers, which load the model."""

    load_predictor: Callable[[], Predictor]
    settings: RestoreSettings
    slice_callback: SliceCallback | None

    def restore(self, series: Series) -> Series:
        predictor = self.load_predictor()
        restored = apply_predictor(series, predictor, self.settings, self.slice_callback)
        derivation = self.settings.format_derivation(series, predictor.card, self._weights_digest)
        return restored.replace(derivation=derivation)

    @functools.cached_property
    def _weights_digest(self) -> str | None:
        return self.load_predictor().weights_digest


def _is_single_file_group(
    sources: list[Series], contents: Contents, numbers: SeriesNumbers
) -> bool:
    """Return whether the selection is one series of files, which goes directly into `output`."""
    entries = contents.select_entries(numbers)
    are_readable = all(isinstance(entry, Series) for entry in entries)
    return (
        len(sources) == 1
        and sources[0].capabilities.groups_files
        and (len(entries) == 1 or (bool(numbers) and are_readable))
    )


def _stack_image_directories(
    sources: list[Series], contents: Contents, numbers: SeriesNumbers
) -> list[Series]:
    """Replace the 2-D image files of each directory with one series, written under their names."""
    groups: dict[Path | int, list[Series]] = defaultdict(list)
    for index, source in enumerate(sources):
        assert source.origin
        is_image_file = len(source.shape) == 2 and not source.capabilities.groups_files
        groups[source.origin.relative_path.parent if is_image_file else index].append(source)
    stacks = []
    for directory, members in groups.items():
        if isinstance(directory, int) or len(members) == 1:
            stacks.append(members[0])
            continue
        contents.require_readable(numbers)  # An unreadable file would be an undetected gap.
        name = str(members[0].files[0].parent)
        require(
            len({(member.shape, member.storage, member.spacing) for member in members}) == 1,
            f'`context="volume"` needs one shape, dtype and pixel size for the images in {name}',
        )
        stack = stack_series(members, name)
        assert stack.origin
        origin = dataclasses.replace(stack.origin, relative_path=directory)
        stacks.append(stack.replace(origin=origin))
    return stacks


def _create_loader(model: ModelLike, is_remote: bool) -> Callable[[], Predictor]:
    """Return a function that gives the predictor. A local one is loaded now, to fail early."""
    if is_remote:
        return presets.create_predictor_loader(model)
    predictor = presets.load_predictor(model)
    return lambda: predictor
