"""Reading scans: from `.npy`, Data Exchange or TIFF files to line integrals and their geometry."""

from wavecnn.recon.scans.reader import Scan, ScanOptions, open_scan, read_scan
from wavecnn.recon.scans.series import ScanSeries

__all__ = ["Scan", "ScanOptions", "ScanSeries", "open_scan", "read_scan"]
