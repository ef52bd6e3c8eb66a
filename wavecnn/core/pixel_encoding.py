"""How a file stores pixel values."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike


class PixelEncoding(NamedTuple):
    """The linear mapping `value = stored * slope + intercept`, and the stored dtype."""

    dtype: np.dtype = np.dtype(np.float32)
    slope: float = 1.0
    intercept: float = 0.0
    bits: int | None = None
    """The bit depth of an integer that does not use all the bits of `dtype`."""
    inverted: bool = False
    """Whether the lowest stored integer is the brightest value."""

    @property
    def limits(self) -> tuple[float, float]:
        """The minimum and maximum stored value."""
        if self.dtype.kind == "f":
            return float(np.finfo(self.dtype).min), float(np.finfo(self.dtype).max)
        bits = self.bits or 8 * self.dtype.itemsize
        minimum = -(1 << bits - 1) if self.dtype.kind == "i" else 0
        return minimum, minimum + (1 << bits) - 1

    @property
    def is_scaled(self) -> bool:
        """Whether values differ from stored values by a slope or an intercept."""
        return (self.slope, self.intercept) != (1, 0)

    @property
    def working_dtype(self) -> np.dtype:
        """The dtype of decoded values: float32, unless it cannot distinguish all stored values."""
        needs_float64 = (
            self.is_scaled if self.dtype.kind == "f" else abs(self.intercept / self.slope) > 2**20
        )
        return np.result_type(self.dtype, np.float64 if needs_float64 else np.float32)

    def decode(self, stored: ArrayLike) -> np.ndarray:
        """Return the values of `stored` as a new C-ordered array of `working_dtype`."""
        values = np.array(stored, self.working_dtype, order="C")
        if self.inverted:
            np.subtract(sum(self.limits), values, out=values)
        if self.slope != 1:
            values *= self.slope
        if self.intercept:
            values += self.intercept
        return values

    def encode(self, values: np.ndarray) -> tuple[np.ndarray, int]:
        """Return the nearest stored values, and the count of those clipped to `limits`."""
        stored = np.subtract(values, self.intercept, dtype=self.working_dtype)
        if self.slope != 1:
            stored /= self.slope
        if self.dtype.kind != "f":
            np.rint(stored, out=stored)
        low, high = self.limits
        clipped_count = 0
        if stored.min() < low or stored.max() > high:
            clipped_count = int(np.count_nonzero((stored < low) | (stored > high)))
            np.clip(stored, low, high, out=stored)
        if self.inverted:
            np.subtract(low + high, stored, out=stored)
        return stored.astype(self.dtype, copy=False), clipped_count
