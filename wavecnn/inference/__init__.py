"""Restoration of images and reconstruction of sinograms, in memory or from file to file."""

from wavecnn.inference.image_files import restore_files
from wavecnn.inference.images import restore
from wavecnn.inference.scan_files import reconstruct_files
from wavecnn.inference.sinograms import reconstruct
from wavecnn.recon.scans import read_scan

__all__ = ["read_scan", "reconstruct", "reconstruct_files", "restore", "restore_files"]
