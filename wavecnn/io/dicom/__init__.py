"""DICOM series."""

import sys

from wavecnn.io.formats import Format

# GDCM takes any importable `dl` for Python 2's module, and crashes on a directory of that name.
_dl_module = sys.modules.pop("dl", None)
sys.modules["dl"] = None  # type: ignore[assignment]
try:
    from wavecnn.io.dicom.header import is_dicom
    from wavecnn.io.dicom.reader import CAPABILITIES, FORMAT_NAME, read, scan_files
    from wavecnn.io.dicom.writer import check_series, write
finally:
    del sys.modules["dl"]
    if _dl_module:
        sys.modules["dl"] = _dl_module

FORMAT = Format(
    name=FORMAT_NAME,
    capabilities=CAPABILITIES,
    read=read,
    write=write,
    check_series=check_series,
    scan_files=scan_files,
)

__all__ = ["FORMAT", "is_dicom"]
