"""Reading and writing images. Nothing here imports Keras."""

from wavecnn.core.series import Series
from wavecnn.io.discovery.series import Contents, read, read_all, survey
from wavecnn.io.options import ReadKeywords, ReadOptions, SelectionKeywords
from wavecnn.io.output.target import write

__all__ = [
    "Contents",
    "ReadKeywords",
    "ReadOptions",
    "SelectionKeywords",
    "Series",
    "read",
    "read_all",
    "survey",
    "write",
]
