"""Matrix products and their relatives."""

from nnkit.frontends.onnx.table import onnx_op
from nnkit.ir import Builder, Value
from nnkit.ir.dtypes import FLOAT64, is_float
from nnkit.ir.primitive import broadcast_shapes, require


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
    require(a.rank == b.rank == 2, "{} and {} must be matrices", a, b)
    y = (g.transpose(a, (1, 0)) if transA else a) @ (g.transpose(b, (1, 0)) if transB else b)
    # Integers are scaled as floats, unless the factors are whole too.
    dtype = a.dtype if is_float(a.dtype) or alpha % 1 == beta % 1 == 0 else FLOAT64

    def scaled(x: Value, factor: float) -> Value:
        return g.cast(x, dtype) if factor == 1 else g.cast(x, dtype) * factor

    y = scaled(y, alpha)
    if c and beta:
        require(broadcast_shapes(y.shape, c.shape) == y.shape, "{} does not fit a product of shape {}", c, y.shape)
        y = y + scaled(c, beta)
    return g.cast(y, a.dtype)
