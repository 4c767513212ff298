"""The one measure of error that the benchmarks use."""

import math

import numpy as np

from benchmarks.models import Arrays


def relative_error(actual: Arrays, expected: Arrays) -> float:
    """The worst output's relative 2-norm error. A wrong name, shape or dtype, or a NaN, makes it infinite."""
    worst = 0.0
    for name, right in expected.items():
        found = actual.get(name)
        if found is None or (found.shape, found.dtype) != (right.shape, right.dtype):
            return math.inf
        right = right.astype(np.float64)
        # Not np.linalg.norm: that wakes BLAS's threads, which then spin beside whatever is timed next.
        error = math.sqrt(np.square(found - right).sum() / (np.square(right).sum() or 1))
        worst = max(worst, math.inf if math.isnan(error) else error)
    return worst
