"""The preset that `restore` uses when no model is named."""

from wavecnn.core.fov_mask import CT_MODALITIES
from wavecnn.core.series import Series


def select_default_model(series: Series) -> str:
    """Return the name of the preset that fits `series`.

    Args:
        series: The images to restore.

    Returns:
        `low-dose-ct` for DICOM CT, `sparse-view` for other input in HU, and otherwise `denoise`.
    """
    if series.units != "hu" or series.modality not in CT_MODALITIES:
        return "denoise"
    is_scanner_ct = series.capabilities.has_scanner_metadata and series.modality == "CT"
    return "low-dose-ct" if is_scanner_ct else "sparse-view"
