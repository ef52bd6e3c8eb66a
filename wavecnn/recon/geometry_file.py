"""Reading geometry files (JSON) and angle lists (text or `.npy`)."""

import json
import math
import re
from pathlib import Path
from typing import Any

import numpy as np

from wavecnn.core.errors import require
from wavecnn.io.output.atomic import PathLike
from wavecnn.io.read_errors import translate_read_errors
from wavecnn.recon.geometry import Geometry


def read_fields(path: PathLike) -> dict[str, Any]:
    """Return the non-null fields of a geometry file, which need not form a complete geometry.

    Raises:
        InputError: The file cannot be read, or is not a JSON object.
    """
    with translate_read_errors(Path(path), "a geometry"):
        fields = json.loads(Path(path).read_bytes(), parse_float=_parse_number)
    require(
        isinstance(fields, dict),
        f"{path} must contain one JSON object. Received: {type(fields).__name__}",
    )
    return _drop_none_values(fields)


def build_geometry(fields: dict[str, Any]) -> Geometry:
    """Build a geometry, deriving the image grid from the detector where `fields` omit it.

    Args:
        fields: As for `Geometry.from_dict`. `pixel_size` defaults to the width of a bin at the
            axis, and `size` to the width of the detector.

    Returns:
        An instance of the class that is registered for `fields["kind"]`.

    Raises:
        InputError: A field is unknown, missing or out of range.
    """
    fields = _drop_none_values(fields)
    if "pitch" in fields and "pixel_size" not in fields:
        detector = Geometry.from_dict({**fields, "size": 1, "pixel_size": 1e-9})
        fields["pixel_size"] = detector.pitch / detector.magnification
    if "size" not in fields and "bins" in fields:
        detector = Geometry.from_dict({**fields, "size": 1, "center": None})
        width = 2 * detector.compute_axis_distances(np.array(detector.bins - 0.5))
        fields["size"] = math.ceil(width / detector.pixel_size - 1e-6)
    return Geometry.from_dict(fields)


def read_geometry(
    path: PathLike, *, size: int | None = None, pixel_size: float | None = None
) -> Geometry:
    """Read a geometry file.

    Args:
        path: A JSON file with the fields of `build_geometry`.
        size: The number of pixels per side, instead of the file's.
        pixel_size: The width of a pixel in mm, instead of the file's.

    Returns:
        The geometry.

    Raises:
        InputError: The file cannot be read, or a field is unknown, missing or out of range.
    """
    overrides = _drop_none_values({"size": size, "pixel_size": pixel_size})
    return build_geometry(read_fields(path) | overrides)


def read_angles(path: PathLike) -> np.ndarray:
    """Return the numbers in a `.npy` or text file, skipping header lines and `#` comments.

    Raises:
        InputError: The file cannot be read, or contains other text.
    """
    with translate_read_errors(Path(path), "a list of angles"):
        if Path(path).suffix.lower() == ".npy":
            return np.load(path).astype(float).ravel()
        text = re.sub("#.*", "", Path(path).read_text("utf-8-sig"))
        text = re.sub(r'\A(\s*"?[A-Za-z].*\n)+', "", text)  # Header lines.
        return np.array(re.findall(r'[^\s,;"]+', text), float)


def _parse_number(text: str) -> float:
    """Parse integral values as int, since some programs write counts such as `736.0`."""
    return int(value) if (value := float(text)).is_integer() else value


def _drop_none_values(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}
