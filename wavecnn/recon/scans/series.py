"""The sinograms of a scan's selected detector rows, with access to the adjacent rows."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Unpack

from wavecnn.core.series import Series, SeriesChanges, Slice

Margins = tuple[list[Slice], list[Slice]]
"""The rows before and the rows after a selection, both in ascending order."""


def _read_no_margins(radius: int) -> Margins:
    return [], []


@dataclass(frozen=True, eq=False, kw_only=True)
class ScanSeries(Series):
    """The line integrals that `read_scan` returns: one `(views, bins)` slice per detector row."""

    is_measured: bool
    """Whether the slices are adjacent rows of one detector. A `.npy` stack may hold any slices."""
    read_margins: Callable[[int], Margins] = field(default=_read_no_margins, repr=False)
    """Reads up to the given number of usable rows on each side of the selection."""

    def replace(self, **changes: Unpack[SeriesChanges]) -> Series:
        """Return a modified copy. A new `stream` drops the margins, which would not match it."""
        read_margins = _read_no_margins if "stream" in changes else self.read_margins
        return Series.replace(dataclasses.replace(self, read_margins=read_margins), **changes)

    def load_into_memory(self) -> Series:
        return dataclasses.replace(self, stream=super().load_into_memory().stream)
