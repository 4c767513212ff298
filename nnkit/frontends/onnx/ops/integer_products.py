"""Matrix products and convolutions of quantised operands."""

from typing import Any

from nnkit.frontends.onnx.ops.convolution import biased, channels_last
from nnkit.frontends.onnx.ops.quantisation import dequantize_linear, laid_along, quantize_linear
from nnkit.frontends.onnx.table import onnx_op
from nnkit.ir import Builder, Value
from nnkit.ir.dtypes import FLOAT32, INT32, is_float
from nnkit.ir.primitive import require
from nnkit.ir.quantisation import integer_conv, integer_matmul, requantize


def zero_point(g: Builder, x: Value, zero: Value | None) -> Value:
    return zero or g.constant(0, x.dtype)


def _by_row(g: Builder, parameter: Value) -> Value:
    """A scale or a zero point of a product's left operand. A vector has one for each row."""
    if parameter.size == 1:
        return g.reshape(parameter, ())
    return g.reshape(parameter, (parameter.size, 1)) if parameter.rank == 1 else parameter


def product_scale(g: Builder, a_scale: Value, b_scale: Value) -> Value:
    """What one unit of an integer product stands for, in float32."""
    columns = g.reshape(b_scale, ()) if b_scale.size == 1 else b_scale
    return g.cast(_by_row(g, a_scale), FLOAT32) * g.cast(columns, FLOAT32)


def requantized(g: Builder, sums: Value, scale: Value, y_scale: Value, y_zero: Value) -> Value:
    require(y_scale.size == y_zero.size == 1, "the output must have one scale and one zero point, not {}", y_scale)
    return requantize(g, sums, scale / g.reshape(g.cast(y_scale, FLOAT32), ()), g.reshape(y_zero, ()))


@onnx_op("MatMulInteger")
def matmul_integer(g: Builder, a: Value, b: Value, a_zero: Value | None = None, b_zero: Value | None = None) -> Value:
    a_zero, b_zero = zero_point(g, a, a_zero), zero_point(g, b, b_zero)
    if a_zero.size == 1 and b_zero.size == (b_zero.shape or (1,))[-1]:
        return integer_matmul(g, a, b, a_zero, b_zero)
    # Zero points for each row, or for each matrix of a batch, are too rare for the primitive.
    return (g.cast(a, INT32) - g.cast(_by_row(g, a_zero), INT32)) @ (g.cast(b, INT32) - g.cast(b_zero, INT32))


@onnx_op("QLinearMatMul")
def qlinear_matmul(
    g: Builder,
    a: Value,
    a_scale: Value,
    a_zero: Value,
    b: Value,
    b_scale: Value,
    b_zero: Value,
    y_scale: Value,
    y_zero: Value,
) -> Value:
    if is_float(a.dtype) or is_float(b.dtype) or is_float(y_zero.dtype):
        real = dequantize_linear(g, a, a_scale, a_zero, axis=-2) @ dequantize_linear(g, b, b_scale, b_zero, axis=-1)
        return quantize_linear(g, real, y_scale, y_zero)
    return requantized(g, matmul_integer(g, a, b, a_zero, b_zero), product_scale(g, a_scale, b_scale), y_scale, y_zero)


def _conv_sums(g: Builder, x: Value, w: Value, x_zero: Value | None, w_zero: Value | None, **attrs: Any) -> Value:
    """Channels last."""
    x, w, keywords = channels_last(g, x, w, **attrs)
    return integer_conv(g, x, w, zero_point(g, x, x_zero), zero_point(g, w, w_zero), **keywords)


@onnx_op("ConvInteger")
def conv_integer(
    g: Builder, x: Value, w: Value, x_zero: Value | None = None, w_zero: Value | None = None, **attrs: Any
) -> Value:
    return g.move_axis(_conv_sums(g, x, w, x_zero, w_zero, **attrs), -1, 1)


@onnx_op("QLinearConv")
def qlinear_conv(
    g: Builder,
    x: Value,
    x_scale: Value,
    x_zero: Value,
    w: Value,
    w_scale: Value,
    w_zero: Value,
    y_scale: Value,
    y_zero: Value,
    bias: Value | None = None,
    **attrs: Any,
) -> Value:
    require(x_scale.size == 1, "the input must have one scale, not {}", x_scale)
    sums = biased(g, _conv_sums(g, x, w, x_zero, w_zero, **attrs), bias)
    return requantized(g, sums, product_scale(g, x_scale, laid_along(g, w_scale, sums, 1)), y_scale, y_zero)
