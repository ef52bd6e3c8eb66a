"""The default scanners of the CT simulations."""

from wavecnn.core.errors import require
from wavecnn.recon.geometry import CLINICAL_FAN, FanGeometry, Geometry, ParallelGeometry

BEAM_KINDS = ("parallel", "fan")


def create_default_geometry(
    kind: str,
    size: int,
    view_count: int,
    *,
    pixel_size: float = 1,
    bin_width: float = 1,
    detector: str = "flat",
) -> Geometry:
    """Create a scanner whose field of view is the image, with clinical proportions if a fan.

    Args:
        kind: `"parallel"` or `"fan"`.
        size: The side of the image, in pixels.
        view_count: The number of evenly spaced views.
        pixel_size: The width of a pixel, which sets the unit of all lengths.
        bin_width: The width of a detector bin at the rotation axis, in pixels.
        detector: `"flat"` or `"curved"`, for a fan beam.

    Returns:
        A geometry whose detector spans the diagonal of the image.

    Raises:
        InputError: `kind` is unknown, or a count is out of range.
    """
    require(kind in BEAM_KINDS, f"`geometry` must be parallel or fan. Received: geometry={kind!r}")
    pitch = bin_width * pixel_size
    if kind == "parallel":
        return ParallelGeometry(size=size, angles=view_count, pixel_size=pixel_size, pitch=pitch)
    source_to_axis = CLINICAL_FAN["source_to_axis"] * size * pixel_size
    source_to_detector = CLINICAL_FAN["source_to_detector"] * size * pixel_size
    return FanGeometry(
        size=size,
        angles=view_count,
        pixel_size=pixel_size,
        pitch=pitch * CLINICAL_FAN["source_to_detector"] / CLINICAL_FAN["source_to_axis"],
        source_to_axis=source_to_axis,
        source_to_detector=source_to_detector,
        detector=detector,
    )
