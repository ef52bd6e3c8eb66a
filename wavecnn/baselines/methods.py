"""Classical reconstruction methods. Keras is imported only when one is bound to a geometry."""

from __future__ import annotations

import abc
import functools
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from wavecnn.core.card import Card
from wavecnn.recon.filters import DEFAULT_FILTER
from wavecnn.recon.geometry import Geometry
from wavecnn.recon.reconstructor import Solver

if TYPE_CHECKING:
    import keras

    from wavecnn.layers.base import Tensor
    from wavecnn.recon.operators import KerasOperator


@dataclass(frozen=True)
class Baseline(abc.ABC):
    """The base class of the `Reconstructor`s that have settings but no weights."""

    name: ClassVar[str]
    description: ClassVar[str]

    @property
    def card(self) -> Card:
        """The method's name, description and units."""
        return Card(
            name=self.name, description=self.description, takes="sinogram", units="attenuation"
        )

    def for_geometry(
        self, geometry: Geometry, jit: bool = True, truncated: bool = False
    ) -> keras.Model:
        """Bind the method to one scan geometry.

        Args:
            geometry: The scan and the image grid.
            jit: Compile with XLA, as for `wavecnn.recon.FBP`.
            truncated: Extend each view before any FBP, as for `wavecnn.recon.FBP`.

        Returns:
            A model from `(B, views, bins, 1)` line integrals to `(B, size, size, 1)` attenuation
            per mm.
        """
        import keras

        sinograms = keras.Input((*geometry.sinogram_shape, 1), dtype="float32", name="sinogram")
        return keras.Model(sinograms, self._create_layer(geometry, jit, truncated)(sinograms))

    def create_solver(self, geometry: Geometry, truncated: bool = False) -> Solver:
        """Return `for_geometry(geometry, truncated=truncated)` as a function of NumPy arrays."""
        model = self.for_geometry(geometry, truncated=truncated)

        def solve(sinograms: np.ndarray, fbp_slices: np.ndarray | None = None) -> np.ndarray:
            return model.predict_on_batch(sinograms)

        return solve

    @abc.abstractmethod
    def _create_layer(self, geometry: Geometry, jit: bool, truncated: bool) -> keras.Layer:
        """Return the layer that `for_geometry` wraps."""


@dataclass(frozen=True)
class FBP(Baseline):
    """Filtered back-projection.

    Args:
        filter: `"ram-lak"`, `"shepp-logan"`, `"cosine"` or `"hann"`.
    """

    name = "fbp"
    description = "Filtered back-projection"
    filter: str = DEFAULT_FILTER

    def _create_layer(self, geometry: Geometry, jit: bool, truncated: bool) -> keras.Layer:
        from wavecnn.recon import layers

        return layers.FBP(geometry, self.filter, truncated, jit)


@dataclass(frozen=True)
class SIRT(Baseline):
    """The simultaneous iterative reconstruction technique, constrained to be non-negative.

    Args:
        iterations: The number of steps, starting from zero.
    """

    name = "sirt"
    description = "Simultaneous iterative reconstruction, non-negative"
    iterations: int = 200

    def _create_layer(self, geometry: Geometry, jit: bool, truncated: bool) -> keras.Layer:
        from wavecnn.recon.layers import SolverLayer
        from wavecnn.recon.solvers import solve_sirt

        solve = functools.partial(
            solve_sirt, iterations=self.iterations, voxel_size=geometry.pixel_size
        )
        return SolverLayer(geometry, solve, jit)


@dataclass(frozen=True)
class TV(Baseline):
    """Non-negative, ramp-weighted least squares with a total-variation penalty, started from FBP.

    Args:
        weight: The penalty relative to an estimate of the scan's noise, so that one value suits
            any intensity scale, dose and view count.
        iterations: The number of primal-dual steps.

    Examples:
        >>> TV(weight=0.2, iterations=100).card.name
        'tv'
    """

    name = "tv"
    description = "Total-variation regularized least squares, non-negative"
    weight: float = 0.06
    iterations: int = 60

    def _create_layer(self, geometry: Geometry, jit: bool, truncated: bool) -> keras.Layer:
        from wavecnn.recon.layers import SolverLayer
        from wavecnn.recon.solvers import estimate_projection_noise, solve_total_variation

        # FBP scales the noise of the line integrals by this factor, up to a constant.
        noise_gain = geometry.magnification / (geometry.pitch * geometry.views**0.5)

        def solve(operator: KerasOperator, sinograms: Tensor) -> Tensor:
            return solve_total_variation(
                operator,
                sinograms,
                operator.fbp(sinograms, truncated=truncated),
                self.weight * noise_gain * estimate_projection_noise(sinograms),
                self.iterations,
                operator.precondition,
            )

        return SolverLayer(geometry, solve, jit)
