"""Pooling over sliding windows."""

import functools

import numpy as np

from nnkit.ir.dtypes import Array, Shape, extremes, widened
from nnkit.ir.graph import Value
from nnkit.ir.primitive import Type, primitive, require
from nnkit.ir.primitives.movement import Pads
from nnkit.ir.windows import taps, window_counts


def _pool_type(x: Value, *, kind: str, window: Shape, strides: Shape, dilations: Shape, pads: Pads) -> Type:
    require(kind in ("max", "sum"), "there is no pooling {}", kind)
    return x.dtype, (x.shape[0], *window_counts(x.shape[1:-1], window, strides, dilations, pads), x.shape[-1])


@primitive(_pool_type)
def pool(x: Array, *, kind: str, window: Shape, strides: Shape, dilations: Shape, pads: Pads) -> Array:
    """The "max" or "sum" of each window of [N, *space, C]. The padding takes no part."""
    combine, border = (np.maximum, extremes(x.dtype)[0]) if kind == "max" else (np.add, 0)
    return functools.reduce(combine, taps(widened(x), window, strides, dilations, pads, border))
