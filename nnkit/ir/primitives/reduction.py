"""Primitives that combine the elements along some axes."""

import math

import numpy as np

from nnkit.ir.dtypes import FLOAT32, FLOAT64, Array, extremes, widened
from nnkit.ir.graph import Value
from nnkit.ir.primitive import Type, primitive, require


def _reduce_type(x: Value, *, kind: str, axes: tuple[int, ...]) -> Type:
    require(kind in ("sum", "mean", "prod", "max", "min"), "there is no reduction {}", kind)
    return x.dtype, tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))


@primitive(_reduce_type)
def reduce(x: Array, *, kind: str, axes: tuple[int, ...]) -> Array:
    """The reduced axes stay, with size 1."""
    x = widened(x)
    result: Array
    if kind in ("max", "min"):
        lowest, highest = extremes(x.dtype)
        result = (x.max if kind == "max" else x.min)(axes, keepdims=True, initial=lowest if kind == "max" else highest)
    elif kind == "prod":
        result = x.prod(axes, x.dtype, keepdims=True)
    else:
        # numpy sums pairwise only along the innermost axis; along others, float32 would drift.
        innermost = axes == (x.ndim - 1,) and x.flags.c_contiguous
        result = x.sum(axes, FLOAT64 if x.dtype == FLOAT32 and not innermost else None, keepdims=True)
    return np.asarray(result / math.prod(x.shape[axis] for axis in axes) if kind == "mean" else result)
