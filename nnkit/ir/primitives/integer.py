"""Quantised arithmetic. A quantised number q stands for (q - zero) * scale; scales and zero points are operands.

The products take integers and give exact integer sums. What follows (bias, scale, rounding, the next zero point) is
ordinary elementwise maths, which fuses into the product as its epilogue.
"""

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from nnkit.ir.dtypes import FLOAT32, FLOAT64, INT32, INT64, Array, DType, extremes, is_float, is_integer
from nnkit.ir.formula import apply, arg, cast
from nnkit.ir.graph import Value
from nnkit.ir.primitive import PRIMITIVES, Type, broadcast_shapes, composite, primitive, require
from nnkit.ir.primitives.products import conv, matmul

if TYPE_CHECKING:
    from nnkit.ir.builder import Builder

BYTES = (np.dtype(np.int8), np.dtype(np.uint8))
ACTIVATIONS = (*BYTES, np.dtype(np.int16))
"""The dtypes of an integer product's first operand. Its second is one of `BYTES`."""

FLOAT32_DEPTH = 2**24 // 255**2
"""So many products of two bytes, less their zero points, have a sum that float32 holds exactly."""


def _check_parameters(x: Value, scale: Value, zero: Value) -> None:
    fits = is_float(scale.dtype) and is_integer(zero.dtype) and x.rank == scale.rank == zero.rank
    fits = fits and broadcast_shapes(x.shape, scale.shape, zero.shape) == x.shape
    require(fits, "scale {} and zero point {} do not fit {}", scale, zero, x)


def _quantize_type(x: Value, scale: Value, zero: Value) -> Type:
    _check_parameters(x, scale, zero)
    require(x.dtype == scale.dtype, "scale {} does not have the dtype of {}", scale, x)
    return zero.dtype, x.shape


@composite(_quantize_type)
def quantize(g: Builder, x: Value, scale: Value, zero: Value) -> Value:
    """round(x / scale) + zero, saturated to the dtype of `zero`. Halves go to the even neighbour."""
    wide = FLOAT64 if zero.dtype.itemsize > 2 or x.dtype == FLOAT64 else FLOAT32
    steps = g.map("round", g.cast(x / scale, wide)) + g.cast(zero, wide)
    return g.cast(g.clip(steps, *extremes(zero.dtype)), zero.dtype)


def _dequantize_type(q: Value, scale: Value, zero: Value) -> Type:
    _check_parameters(q, scale, zero)
    require(q.dtype == zero.dtype, "zero point {} does not have the dtype of {}", zero, q)
    return scale.dtype, q.shape


@composite(_dequantize_type)
def dequantize(g: Builder, q: Value, scale: Value, zero: Value) -> Value:
    """(q - zero) * scale, in the dtype of `scale`."""
    wide = FLOAT64 if scale.dtype == FLOAT64 else FLOAT32
    if not (q.constant and scale.constant and zero.constant):
        return g.cast((g.cast(q, wide) - g.cast(zero, wide)) * g.cast(scale, wide), scale.dtype)
    # Weights take one formula, since the result of each op would be folded and kept.
    codes, step, middle = (cast(arg(place, value.dtype), wide) for place, value in enumerate((q, scale, zero)))
    return g.elementwise(cast(apply("mul", apply("sub", codes, middle), step), scale.dtype), q, scale, zero)


def _blocked_type(x: Value, q: Value, scale: Value, zero: Value) -> Type:
    dtype, _ = _dequantize_type(q, scale, zero)
    fits = q.rank == 3 and scale.shape[1] == zero.shape[1] == 1 and x.shape[-1:] == (q.shape[0] * q.shape[1],)
    require(fits and x.dtype == dtype, "cannot multiply {} by blocks {} with scales {}", x, q, scale)
    return dtype, (*x.shape[:-1], q.shape[2])


@composite(_blocked_type, multiply_adds=lambda node: node.output.size * node.inputs[0].shape[-1])
def blocked_matmul(g: Builder, x: Value, q: Value, scale: Value, zero: Value) -> Value:
    """Floats times quantised weights of [blocks, size, N], whose scales and zero points hold along a block."""
    return x @ g.reshape(dequantize(g, q, scale, zero), (x.shape[-1], q.shape[2]))


def _product_type(op: str, x: Value, w: Value, x_zero: Value, w_zero: Value, **attrs: Any) -> Type:
    fits = x.dtype in ACTIVATIONS and w.dtype in BYTES and (x_zero.dtype, w_zero.dtype) == (x.dtype, w.dtype)
    fits = fits and x_zero.shape == (1,) and w_zero.shape in ((1,), w.shape[-1:])
    require(fits, "cannot multiply {} and {} with zero points {} and {}", x, w, x_zero, w_zero)
    _, shape = PRIMITIVES[op].infer(x, Value(x.dtype, w.shape), precision="float32", **attrs)
    return INT32 if x.dtype in BYTES else INT64, shape  # type: ignore[return-value]


def _as_floats(x: Array, w: Array, x_zero: Array, w_zero: Array, depth: int) -> list[Array]:
    """The operands less their zero points, as floats with room for every sum: numpy multiplies only those quickly."""
    dtype: DType = FLOAT32 if x.dtype in BYTES and depth <= FLOAT32_DEPTH else FLOAT64
    return [np.subtract(operand, zero, dtype=dtype) for operand, zero in ((x, x_zero), (w, w_zero))]


@primitive(lambda *operands: _product_type("matmul", *operands), multiply_adds=PRIMITIVES["matmul"].multiply_adds)
def integer_matmul(a: Array, b: Array, a_zero: Array, b_zero: Array) -> Array:
    """`matmul` of a - a_zero and b - b_zero: int32, which wraps, or int64 for int16 activations.

    `a_zero` has shape [1], and `b_zero` [1] or [N]. Each has its operand's dtype, and need not be constant.
    """
    return matmul(*_as_floats(a, b, a_zero, b_zero, a.shape[-1]), precision="float32").astype(INT64)


@primitive(
    lambda *operands, **attrs: _product_type("conv", *operands, **attrs), multiply_adds=PRIMITIVES["conv"].multiply_adds
)
def integer_conv(x: Array, w: Array, x_zero: Array, w_zero: Array, **attrs: Any) -> Array:
    """`conv` as `integer_matmul` is `matmul`, with its strides, dilations, pads and groups. Padding holds `x_zero`."""
    operands = _as_floats(x, w, x_zero, w_zero, math.prod(w.shape[:-1]))
    return conv(*operands, **attrs, precision="float32", algorithm="direct").astype(INT64)
