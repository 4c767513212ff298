"""Building quantised arithmetic, for every front end and for passes. See `nnkit.ir.primitives.integer`."""

from collections.abc import Iterable, Sequence

from nnkit.ir.builder import Builder
from nnkit.ir.graph import Value
from nnkit.ir.primitive import require


def quantize(g: Builder, x: Value, scale: Value, zero: Value) -> Value:
    """The scale and the zero point broadcast to `x`, and the latter gives the result its dtype."""
    return g.emit("quantize", x, g.with_rank(scale, x.rank), g.with_rank(zero, x.rank))


def dequantize(g: Builder, q: Value, scale: Value, zero: Value) -> Value:
    """The scale and the zero point broadcast to `q`, and the former gives the result its dtype."""
    return g.emit("dequantize", q, g.with_rank(scale, q.rank), g.with_rank(zero, q.rank))


def requantize(g: Builder, sums: Value, multiplier: Value, zero: Value) -> Value:
    """An integer product on another scale. The multiplier is the product of its operands' scales over the new one."""
    return quantize(g, g.cast(sums, multiplier.dtype) * multiplier, g.constant(1, multiplier.dtype), zero)


def _vector(g: Builder, zero: Value) -> Value:
    return g.reshape(zero, [zero.size])


def integer_matmul(g: Builder, a: Value, b: Value, a_zero: Value, b_zero: Value) -> Value:
    """As numpy's `matmul`, vectors included. `a` has one zero point, and `b` one or one for each column."""
    require(a.rank and b.rank, "cannot multiply {} by {}", a, b)
    left, right = g.with_rank(a, 2), g.reshape(b, (b.size, 1)) if b.rank == 1 else b
    product = g.emit("integer_matmul", left, right, _vector(g, a_zero), _vector(g, b_zero))
    *batch, rows, columns = product.shape
    return g.reshape(product, batch + [rows] * (a.rank > 1) + [columns] * (b.rank > 1))


def integer_conv(
    g: Builder,
    x: Value,
    w: Value,
    x_zero: Value,
    w_zero: Value,
    *,
    strides: Iterable[int],
    dilations: Iterable[int],
    pads: Iterable[Sequence[int]],
    groups: int = 1,
) -> Value:
    """As `Builder.conv`. `x` has one zero point, and `w` one or one for each output channel."""
    window = {"strides": tuple(strides), "dilations": tuple(dilations), "pads": tuple(map(tuple, pads))}
    return g.emit("integer_conv", x, w, _vector(g, x_zero), _vector(g, w_zero), **window, groups=groups)
