"""How far one tensor is from another."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from nnkit.analysis.statistics import arrays_in, is_numeric
from nnkit.errors import ConfigError
from nnkit.ir import Array
from nnkit.ir.dtypes import is_float

TOLERANCE = 1e-4

_MASK = 1e20
"""A value this large that both tensors share is a mask. It would drown all the others in a norm."""


class Distance(NamedTuple):
    error: float
    """Relative, in the 2-norm. Infinite if the shapes differ, or a NaN or an infinity is on one side only."""
    largest: float
    """The largest difference of two elements."""


def distance(expected: Any, actual: Any) -> Distance:
    """Of two arrays, or the worst of two sequences' arrays."""
    these, those = arrays_in(expected), arrays_in(actual)
    if len(these) != len(those):
        return Distance(math.inf, math.inf)
    return max(map(_between, these, those), default=Distance(0.0, 0.0))


def _between(expected: Array, actual: Array) -> Distance:
    if np.array_equal(expected, actual):
        return Distance(0.0, 0.0)
    if expected.shape != actual.shape or not (is_numeric(expected) and is_numeric(actual)):
        return Distance(math.inf, math.inf)
    with np.errstate(all="ignore"):
        a, b = expected.astype(np.float64).ravel(), actual.astype(np.float64).ravel()
        if not max(a.max(), -a.min()) < _MASK:
            kept = ~((np.isnan(a) & np.isnan(b)) | ((a == b) & (np.abs(a) >= _MASK)))
            a, b = a[kept], b[kept]
        b -= a
        largest = float(np.abs(b).max(initial=0))
        if not largest or not math.isfinite(largest):
            return Distance(math.inf, math.inf) if largest else Distance(0.0, 0.0)
        return Distance(float(np.linalg.norm(b / largest) / np.linalg.norm(a / largest)), largest)


def output_error(expected: Mapping[str, Any], actual: Mapping[str, Any]) -> float:
    """That of the worst output."""
    return max((distance(expected[name], actual[name]).error for name in expected), default=0.0)


def epsilon(array: Array) -> float:
    return float(ml_dtypes.finfo(array.dtype).eps) if is_float(array.dtype) else 0.0


def usual_tolerance(data: Any) -> float:
    """More for a tensor whose own dtype is coarse."""
    return max([TOLERANCE, *(8 * epsilon(array) for array in arrays_in(data))])


def check_bound(name: str, bound: object) -> None:
    if isinstance(bound, bool) or not isinstance(bound, int | float | np.floating) or not bound >= 0:
        raise ConfigError(f"{name} must be a relative error of 0 or more, such as 1e-3, not {bound!r}")
