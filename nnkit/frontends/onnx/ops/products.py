"""Matrix products and their relatives."""

import numpy as np

from nnkit.frontends.host import bound
from nnkit.frontends.onnx.table import onnx_op
from nnkit.ir import Array, Builder, Value
from nnkit.ir.dtypes import FLOAT64, accumulator, is_float, widened
from nnkit.ir.primitive import broadcast_shapes, require
from nnkit.ir.primitives.movement import index_error


@onnx_op("MatMul")
def matmul(g: Builder, a: Value, b: Value) -> Value:
    return a @ b


@onnx_op("Gemm")
def gemm(
    g: Builder,
    a: Value,
    b: Value,
    c: Value | None = None,
    *,
    alpha: float = 1,
    beta: float = 1,
    transA: int = 0,
    transB: int = 0,
    broadcast: int = 1,
) -> Value:
    require(b.rank == 2, "{} must be a matrix", b)
    y = (g.move_axis(a, -1, -2) if transA and a.rank > 1 else a) @ (g.transpose(b, (1, 0)) if transB else b)
    # Integers are scaled as floats, unless the factors are whole too.
    dtype = a.dtype if is_float(a.dtype) or alpha % 1 == beta % 1 == 0 else FLOAT64

    def scaled(x: Value, factor: float) -> Value:
        return g.cast(x, dtype) if factor == 1 else g.cast(x, dtype) * factor

    y = scaled(y, alpha)
    if c and beta:
        require(broadcast_shapes(y.shape, c.shape) == y.shape, "{} does not fit a product of shape {}", c, y.shape)
        y = y + scaled(c, beta)
    return g.cast(y, a.dtype)


def _grouped_matmul(x: Array, weights: Array, groups: Array, *, transposed: bool) -> Array:
    """One product for each group that is in use, with all the rows that chose it."""
    result = np.empty((*groups.shape, weights.shape[1 if transposed else 2]), x.dtype)
    for group in np.unique(groups).tolist():
        if not 0 <= group < len(weights):
            raise index_error(group, len(weights))
        rows, choices = np.nonzero(groups == group)
        result[rows, choices] = widened(x[rows]) @ widened(weights[group].T if transposed else weights[group])
    return result


@onnx_op("GroupedMatMul")
def grouped_matmul(
    g: Builder, x: Value, weights: Value, groups: Value, bias: Value | None = None, *, transB: int = 0
) -> Value:
    ranks_fit = (x.rank, weights.rank, groups.rank) == (2, 3, 2)
    fits = ranks_fit and x.shape == (groups.shape[0], weights.shape[2 if transB else 1])
    require(fits, "input {}, weights {} and group indices {} do not fit together", x, weights, groups)
    width, wide = weights.shape[1 if transB else 2], g.cast(x, accumulator(x.dtype))
    multiply = bound(_grouped_matmul, transposed=bool(transB))
    (y,) = g.host(multiply, [wide, weights, groups], [(wide.dtype, (*groups.shape, width))])
    if bias:
        require(bias.shape == (weights.shape[0], width), "bias {} does not fit weights {}", bias, weights)
        y = y + g.cast(g.gather(bias, groups, 0), y.dtype)
    return g.cast(y, x.dtype)


def _determinant(x: Array) -> Array:
    return np.asarray(np.linalg.det(widened(x)))


@onnx_op("Det")
def det(g: Builder, x: Value) -> Value:
    require(x.rank >= 2 and x.shape[-1] == x.shape[-2], "{} does not hold square matrices", x)
    return g.host(_determinant, [x], [(x.dtype, x.shape[:-2])])[0]
