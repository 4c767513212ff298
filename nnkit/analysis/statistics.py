"""What is in a tensor, in a few numbers."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from nnkit.ir import Array, Shape
from nnkit.ir.dtypes import BOOL, is_float, is_integer


def arrays_in(data: Any) -> list[Array]:
    """A tensor's array, those of a sequence, or none for an empty optional."""
    if isinstance(data, list | tuple):
        return [array for item in data for array in arrays_in(item)]
    return [] if data is None else [np.asarray(data)]


def is_numeric(array: Array) -> bool:
    return is_float(array.dtype) or is_integer(array.dtype) or array.dtype == BOOL


@dataclass(frozen=True)
class Statistics:
    """The range, mean and deviation are of the finite elements, and NaN if there are none."""

    dtype: str = ""
    shape: Shape = ()
    size: int = 0
    nans: int = 0
    infinities: int = 0
    zeros: int = 0
    finite: int = 0
    min: float = math.nan
    max: float = math.nan
    mean: float = math.nan
    std: float = math.nan

    def __add__(self, other: Statistics) -> Statistics:
        """Those of both tensors' elements together, with the later one's shape."""
        counts = {name: getattr(self, name) + getattr(other, name) for name in _COUNTS}
        parts = [(part, part.finite / counts["finite"]) for part in (self, other) if part.finite]
        if not parts:
            return Statistics(other.dtype, other.shape, **counts)
        mean = sum(part.mean * weight for part, weight in parts)
        std = math.hypot(*(math.hypot(part.std, part.mean - mean) * math.sqrt(weight) for part, weight in parts))
        low, high = min(part.min for part, _ in parts), max(part.max for part, _ in parts)
        return Statistics(other.dtype, other.shape, **counts, min=low, max=high, mean=mean, std=std)


_COUNTS = ("size", "nans", "infinities", "zeros", "finite")


def finite_values(array: Array) -> Array:
    """Flat, in float64."""
    values = array.astype(np.float64).ravel() if is_numeric(array) else np.empty(0)
    kept = np.isfinite(values)
    return values if kept.all() else values[kept]


def statistics(data: Any) -> Statistics:
    """Of an array, or of all the arrays of a sequence."""
    return sum(map(_of_array, arrays_in(data)), Statistics())


def _of_array(array: Array) -> Statistics:
    if not is_numeric(array):
        return Statistics("string" if array.dtype.kind in "OUST" else array.dtype.name, array.shape, array.size)
    values = finite_values(array)
    nans = int(np.isnan(array).sum()) if values.size < array.size else 0
    zeros = values.size - int(np.count_nonzero(values))
    counts = array.size, nans, array.size - values.size - nans, zeros, values.size
    if not values.size:
        return Statistics(array.dtype.name, array.shape, *counts)
    low, high = float(values.min()), float(values.max())
    scale = max(-low, high) if max(-low, high) > 1e150 else 1.0  # squares must not overflow
    values /= scale
    return Statistics(
        array.dtype.name, array.shape, *counts, low, high, scale * float(values.mean()), scale * float(values.std())
    )


def histogram(array: Array, bins: int = 60) -> tuple[Array, Array]:
    """Counts and edges of the finite elements. A narrow range of whole numbers gets a bin for each."""
    values = finite_values(array)
    low, high = (float(values.min()), float(values.max())) if values.size else (0.0, 0.0)
    if not is_float(array.dtype) and high - low < bins:
        low, high, bins = low - 0.5, high + 0.5, int(high - low) + 1
    elif low == high:
        low, high = low - max(abs(low), 1) / 2, high + max(abs(low), 1) / 2
    shares = np.linspace(0, 1, bins + 1)
    edges = np.maximum.accumulate(low * (1 - shares) + high * shares)
    positions = (values / 2 - low / 2) / (high / 2 - low / 2 or 1) * bins
    return np.bincount(np.clip(positions.astype(np.intp), 0, bins - 1), minlength=bins), edges
