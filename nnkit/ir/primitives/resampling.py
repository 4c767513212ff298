"""Interpolation along one axis. Resizing an image is one of these for each axis."""

import numpy as np

from nnkit.ir.dtypes import INT64, Array, is_float, widened
from nnkit.ir.graph import Value
from nnkit.ir.primitive import Type, primitive, require, with_size


def _resample_type(x: Value, indices: Value, weights: Value, *, axis: int) -> Type:
    fits = (
        indices.rank == 2
        and indices.shape[1] > 0
        and indices.dtype == INT64
        and is_float(x.dtype)
        and (weights.dtype, weights.shape) == (x.dtype, indices.shape)
    )
    require(fits, "cannot resample {} at {} with weights {}", x, indices, weights)
    return x.dtype, with_size(x.shape, axis, indices.shape[0])


@primitive(_resample_type, multiply_adds=lambda node: node.output.size * node.inputs[1].shape[1])
def resample(x: Array, indices: Array, weights: Array, *, axis: int) -> Array:
    """out[.., i, ..] is the sum over t of weights[i, t] * x[.., indices[i, t], ..].

    An index that is out of range stands for the nearer end of the axis.
    """
    x, weights = widened(x), widened(weights).reshape(*weights.shape, *[1] * (x.ndim - axis - 1))
    total: Array = np.take(x, indices[:, 0], axis, mode="clip") * weights[:, 0]
    for tap in range(1, indices.shape[1]):
        total += np.take(x, indices[:, tap], axis, mode="clip") * weights[:, tap]
    return total
