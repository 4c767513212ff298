"""What the `precision` option means: how the operands of a float32 product are rounded before it."""

import numpy as np

from nnkit.ir.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, Array

INT16_NORM = 46_000
"""Two vectors of at most this 2-norm have a dot product that fits int32, whatever their length."""

INT16_PEAK = 32_767


def int16_steps(x: Array, axis: int) -> Array:
    """The real value of one integer step, for each vector along the axis that the product sums over."""
    norm = np.sqrt(np.square(x, dtype=FLOAT64).sum(axis, keepdims=True))
    steps = np.maximum(norm / INT16_NORM, np.abs(x).max(axis, keepdims=True, initial=0) / INT16_PEAK)
    return np.maximum(steps, np.finfo(FLOAT32).tiny).astype(FLOAT32)  # type: ignore[no-any-return]


def rounded(x: Array, precision: str, axis: int) -> Array:
    """`x` with only the digits that the precision keeps. The product sums over `axis`."""
    if precision == "float32":
        return x
    if precision == "int16":
        steps = int16_steps(x, axis)
        return np.where(np.isfinite(steps), np.rint(x / steps) * steps, x)
    return x.astype(BFLOAT16 if precision == "bfloat16" else FLOAT16).astype(FLOAT32)
