"""TIFF images, stacks and hyperstacks, with ImageJ, OME or tifffile metadata."""

from wavecnn.io.formats import Format
from wavecnn.io.tiff.header import CAPABILITIES, FORMAT_NAME
from wavecnn.io.tiff.reader import read
from wavecnn.io.tiff.writer import write

FORMAT = Format(name=FORMAT_NAME, capabilities=CAPABILITIES, read=read, write=write)

__all__ = ["FORMAT", "read", "write"]
