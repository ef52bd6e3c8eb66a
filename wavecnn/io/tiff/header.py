"""What the TIFF reader passes to the writer."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from wavecnn.core.capabilities import FormatCapabilities
from wavecnn.io.layout import ArrayLayout
from wavecnn.io.tiff.metadata import TiffMetadata

FORMAT_NAME = "tiff"
CAPABILITIES = FormatCapabilities(has_reliable_spacing=False, max_channel_count=4)


class TiffHeader(NamedTuple):
    """The arrangement of a series in the pages of a file."""

    metadata: TiffMetadata
    page_layout: ArrayLayout
    """YX, or with the axis of samples before or after."""
    options: dict[str, Any]
    """Arguments of `tifffile.imwrite`. Without `planarconfig`, planar samples become pages."""
    color_options: dict[str, Any] | None = None
    """Further arguments for an output that keeps the color channels."""
    color_description: str | None = None
    """The description for such an output, which counts its samples."""

    @property
    def page_shape(self) -> tuple[int, ...]:
        return self.page_layout.shape

    @property
    def is_scaled(self) -> bool:
        return (self.metadata.slope, self.metadata.intercept) != (1, 0)

    @property
    def layout(self) -> ArrayLayout:
        return ArrayLayout(
            self.metadata.codes + self.page_layout.codes,
            self.metadata.page_indices.shape + self.page_shape,
        )

    def iterate_locations(self) -> Iterator[tuple[int, tuple[Any, ...]]]:
        """Yield each slice's page index and its index within that page, in streaming order."""
        page_indices = self.metadata.page_indices
        for key in self.layout.iterate_keys():
            yield int(page_indices[key[: page_indices.ndim]]), key[page_indices.ndim :]
