"""The interface between projectors and solvers."""

from typing import Any, Protocol

Array = Any
"""A NumPy array, or a tensor of the Keras backend."""


class Operator(Protocol):
    """A linear map and its adjoint, applied to a batch. The shapes exclude the batch axis."""

    @property
    def domain_shape(self) -> tuple[int, ...]:
        """The shape of one image or volume."""

    @property
    def range_shape(self) -> tuple[int, ...]:
        """The shape of one image's or volume's measurements."""

    def project(self, images: Array, /) -> Array:
        """Map `(B, *domain_shape)` to `(B, *range_shape)`."""

    def backproject(self, measurements: Array, /) -> Array:
        """Map `(B, *range_shape)` to `(B, *domain_shape)` by the adjoint of `project`."""
