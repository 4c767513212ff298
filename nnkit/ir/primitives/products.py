"""Matrix products and convolutions, where a model's arithmetic is."""

import math

import numpy as np

from nnkit.ir.dtypes import Array, Shape, widened
from nnkit.ir.graph import Node, Value
from nnkit.ir.precision import rounded
from nnkit.ir.primitive import Type, broadcast_shapes, primitive, require
from nnkit.ir.primitives.movement import Pads
from nnkit.ir.windows import taps, window_counts

WEIGHTED = frozenset({"conv", "matmul"})
"""Primitives whose second operand is usually a constant, which a backend may want to prepare ahead."""


def _matmul_type(a: Value, b: Value, *, precision: str) -> Type:
    fits = min(a.rank, b.rank) >= 2 and a.shape[-1] == b.shape[-2] and a.dtype == b.dtype
    require(fits, "cannot multiply {} by {}", a, b)
    return a.dtype, (*broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])


@primitive(_matmul_type, multiply_adds=lambda node: node.output.size * node.inputs[0].shape[-1])
def matmul(a: Array, b: Array, *, precision: str) -> Array:
    """[..., M, K] times [..., K, N], with the leading axes broadcast."""
    a, b = rounded(widened(a), precision, -1), rounded(widened(b), precision, -2)
    if b.ndim == 2:  # one large product is faster than a stack of small ones
        return (a.reshape(math.prod(a.shape[:-1]), a.shape[-1]) @ b).reshape(*a.shape[:-1], b.shape[1])
    return a @ b


def _conv_type(x: Value, w: Value, *, strides: Shape, dilations: Shape, pads: Pads, groups: int, **hints: str) -> Type:
    require(x.rank == w.rank >= 3 and x.dtype == w.dtype, "weights {} do not fit input {}", w, x)
    *kernel, inputs, outputs = w.shape
    require(
        groups > 0 and x.shape[-1] == inputs * groups and outputs % groups == 0,
        "the input has {} channels, but the weights take {} in each of {} groups, and give {}",
        *(x.shape[-1], inputs, groups, outputs),
    )
    return x.dtype, (x.shape[0], *window_counts(x.shape[1:-1], tuple(kernel), strides, dilations, pads), outputs)


def _conv_cost(node: Node) -> int:
    return node.output.size * math.prod(node.inputs[1].shape[:-1])


@primitive(_conv_type, multiply_adds=_conv_cost)
def conv(
    x: Array, w: Array, *, strides: Shape, dilations: Shape, pads: Pads, groups: int, precision: str, algorithm: str
) -> Array:
    """Input [N, *space, C] and weights [*kernel, C / groups, M] give [N, *space, M]."""
    *kernel, inputs, outputs = w.shape
    shifted = taps(widened(x), tuple(kernel), strides, dilations, pads, 0)
    space = shifted[0].shape[:-1]
    weights = widened(w).reshape(len(shifted), inputs, outputs)
    if inputs == 1 and outputs == groups and precision == "float32":  # depthwise: no matrix to multiply
        total: Array = shifted[0] * weights[0]
        for tap, weight in zip(shifted[1:], weights[1:]):
            total += tap * weight
        return total
    rows, depth = math.prod(space), len(shifted) * inputs
    patches = np.stack([tap.reshape(*space, groups, inputs) for tap in shifted], -2)
    columns = weights.reshape(depth, groups, outputs // groups).swapaxes(0, 1)
    product = matmul(patches.reshape(rows, groups, depth).swapaxes(0, 1), columns, precision=precision)
    return product.swapaxes(0, 1).reshape(*space, outputs)
