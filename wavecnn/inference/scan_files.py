"""Reconstructing a scan from file to file."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, Unpack

from wavecnn import presets
from wavecnn.core.units import MU_WATER
from wavecnn.inference.jobs import Job
from wavecnn.inference.sinograms import Reconstruction
from wavecnn.io.output.atomic import PathLike, check_paths_disjoint
from wavecnn.recon.filters import check_filter
from wavecnn.recon.scans import ScanOptions, open_scan
from wavecnn.runtime.windows import Context, check_context

log = logging.getLogger(__name__)


class ReconstructionResult(NamedTuple):
    """What `reconstruct_files` wrote."""

    slice_count: int
    units: str
    """`"hu"` or `"attenuation"`."""
    residual: float | None
    """`Reconstruction.residual`, for the methods that fit the measurements."""


def reconstruct_files(
    scan: PathLike,
    output: PathLike,
    model: presets.ModelLike = "fbp",
    *,
    units: str | None = None,
    mu_water: float | None = None,
    filter: str | None = None,
    engine: str = "auto",
    context: Context = "auto",
    format: str | None = None,
    window: tuple[float, float] | None = None,
    overwrite: bool = False,
    progress: bool = False,
    report: Callable[[str], None] = log.info,
    **scan_options: Unpack[ScanOptions],
) -> ReconstructionResult:
    """Reconstruct a scan and write its slices, as `wavecnn reconstruct` does.

    Args:
        scan: `.npy` sinograms, Data Exchange HDF5, or TIFF projections in a file or a directory.
        output: The file or directory to write.
        model: As for `reconstruct`.
        units: `"hu"` or `"attenuation"`. The default is HU if `mu_water` is given, or if a `.npy`
            scan is given a `pixel_size`.
        mu_water: The attenuation of water per mm.
        filter: As for `reconstruct`.
        engine: As for `reconstruct`.
        context: As for `reconstruct`. Rows adjacent to a `rows` selection are used as neighbors.
        format: The format of an output directory.
        window: The display window of a PNG or JPEG output.
        overwrite: Replace an existing output.
        progress: Show a progress bar.
        report: Called before the reconstruction with each value used and its source.
        **scan_options: See `wavecnn.recon.scans.ScanOptions`.

    Returns:
        The number of slices written, their units and the residual.

    Raises:
        InputError: An argument is invalid, the scan cannot be read or would not give a correct
            image, or the output cannot be written.

    Examples:
        >>> import numpy as np
        >>> from wavecnn.recon import ParallelGeometry
        >>> from wavecnn.recon.phantoms import Ellipse, project_ellipses
        >>> geometry = ParallelGeometry(size=64, bins=64, angles=90)
        >>> np.save("sinogram.npy", project_ellipses([Ellipse(0.02, 20, 12, 5)], geometry))
        >>> reconstruct_files("sinogram.npy", "image.tif", pixel_size=1.0)
        ReconstructionResult(slice_count=1, units='hu', residual=None)
    """
    scan, output = Path(scan), Path(output)
    # Opening the scan can take minutes, so the other arguments are validated first.
    presets.read_model_card(model)
    check_context(context)
    if filter is not None:
        check_filter(filter)
    sources = [scan, *map(scan_options.get, ("geometry", "flats", "darks", "angles"))]
    input_paths = [Path(source) for source in sources if isinstance(source, str | Path)]
    check_paths_disjoint(output, input_paths)
    (sinograms, geometry), scan_report = open_scan(
        scan, scan_options, needs_scale=units == "hu" and mu_water is None
    )
    if units is None:
        is_scaled_array = scan_options.get("pixel_size") is not None and not sinograms.is_measured
        units = "hu" if mu_water is not None or is_scaled_array else "attenuation"
    reconstruction = Reconstruction(
        sinograms,
        geometry,
        model,
        units=units,
        mu_water=MU_WATER if mu_water is None else mu_water,
        filter=filter,
        engine=engine,
        context=context,
    )
    job = Job(
        [reconstruction.images()],
        output,
        input_paths,
        format=format,
        window=window,
        overwrite=overwrite,
    )
    if reconstruction.uses_context:
        radius = reconstruction.card.context_slices
        scan_report.settings.append(f"Context: up to {radius} neighboring rows on each side")
    scan_report.emit_messages(report)
    slice_count = job.run(lambda images: images, progress=progress).slices
    residual = reconstruction.residual if reconstruction.uses_projector else None
    return ReconstructionResult(slice_count, units, residual)
