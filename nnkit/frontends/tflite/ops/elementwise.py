"""Elementwise maths, activations and conversions."""

from collections.abc import Callable

import numpy as np

from nnkit.frontends.host import bound
from nnkit.frontends.onnx.ops import activations, arithmetic
from nnkit.frontends.tflite.quantisation import Types
from nnkit.frontends.tflite.table import activate, tflite_op
from nnkit.ir import Array, Builder, DType, Value
from nnkit.ir.dtypes import FLOAT32, FLOAT64, INT32, extremes, is_float, is_integer
from nnkit.ir.primitive import broadcast_shapes, require

# Ops that are one scalar op, under another name.
# fmt: off
_SCALAR_OPS = {
    "ABS": "abs", "NEG": "neg", "SIGN": "sign", "FLOOR": "floor", "CEIL": "ceil", "ROUND": "round", "SQRT": "sqrt",
    "EXP": "exp", "LOG": "log", "SIN": "sin", "COS": "cos", "TANH": "tanh", "LOGISTIC": "sigmoid",
    "MUL": "mul", "DIV": "div", "FLOOR_MOD": "mod", "MAXIMUM": "max", "MINIMUM": "min",
    "EQUAL": "eq", "LESS": "lt", "LESS_EQUAL": "le",
    "LOGICAL_NOT": "not", "LOGICAL_AND": "and", "LOGICAL_OR": "or", "BITWISE_XOR": "xor",
    "STABLEHLO_ADD": "add", "STABLEHLO_MULTIPLY": "mul", "STABLEHLO_MAXIMUM": "max", "STABLEHLO_MINIMUM": "min",
}
# Ops that ONNX has too.
_SHARED: dict[str, Callable[..., Value]] = {
    "POW": arithmetic.power, "ADD_N": arithmetic.total, "GREATER": arithmetic.greater,
    "GREATER_EQUAL": arithmetic.greater_or_equal, "ELU": activations.elu, "HARD_SWISH": activations.hard_swish,
}
# fmt: on


def _scalar_op(op: str) -> Callable[..., Value]:
    return lambda g, *operands: g.map(op, *operands)


def _clip(activation: str) -> Callable[..., Value]:
    return lambda g, x: activate(g, x, activation)


for _name, _op in _SCALAR_OPS.items():
    tflite_op(_name)(_scalar_op(_op))

for _name, _function in _SHARED.items():
    tflite_op(_name)(_function)

for _name in ("RELU", "RELU6", "RELU_N1_TO_1"):
    tflite_op(_name)(_clip(_name))


@tflite_op("RELU_0_TO_1")
def relu_0_to_1(g: Builder, x: Value) -> Value:
    return g.clip(x, 0, 1)


@tflite_op("LEAKY_RELU")
def leaky_relu(g: Builder, x: Value, *, alpha: float = 0) -> Value:
    return activations.leaky_relu(g, x, alpha=alpha)


@tflite_op("PRELU")
def prelu(g: Builder, x: Value, slope: Value) -> Value:
    return activations.prelu(g, g.broadcast(x, broadcast_shapes(x.shape, slope.shape)), slope)


@tflite_op("GELU")
def gelu(g: Builder, x: Value, *, approximate: bool = False) -> Value:
    return activations.gelu(g, x, approximate="tanh" if approximate else "none")


@tflite_op("SQUARE")
def square(g: Builder, x: Value) -> Value:
    return x * x


@tflite_op("SQUARED_DIFFERENCE")
def squared_difference(g: Builder, a: Value, b: Value) -> Value:
    return square(g, a - b)


@tflite_op("RSQRT")
def rsqrt(g: Builder, x: Value) -> Value:
    return 1 / g.map("sqrt", x)


@tflite_op("FLOOR_DIV")
def floor_div(g: Builder, a: Value, b: Value) -> Value:
    if is_float(a.dtype):  # a float32 quotient could round up to a whole number
        return g.map("floor", g.cast(a, FLOAT64) / g.cast(b, FLOAT64))
    quotient = a / b
    rounded_up = ~g.map("eq", quotient * b, a) & ((a < 0) ^ (b < 0))
    return quotient - g.cast(rounded_up, a.dtype)


@tflite_op("RIGHT_SHIFT")
def right_shift(g: Builder, x: Value, distance: Value) -> Value:
    return g.map("shr", x, g.clip(distance, 0, 8 * x.dtype.itemsize - 1))


@tflite_op("ATAN2")
def atan2(g: Builder, y: Value, x: Value) -> Value:
    return g.host(np.arctan2, [y, x], [(y.dtype, broadcast_shapes(y.shape, x.shape))])[0]


@tflite_op("NOT_EQUAL")
def not_equal(g: Builder, a: Value, b: Value) -> Value:
    return ~g.map("eq", a, b)


@tflite_op("SELECT_V2", operands="shared")
def select_v2(g: Builder, condition: Value, a: Value, b: Value) -> Value:
    return g.where(condition, a, b)


@tflite_op("SELECT", operands="shared")
def select(g: Builder, condition: Value, a: Value, b: Value) -> Value:
    """A vector of conditions chooses whole rows."""
    return g.where(g.reshape(condition, condition.shape + (1,) * (a.rank - condition.rank)), a, b)


@tflite_op("QUANTIZE", "DEQUANTIZE")
def convert(g: Builder, x: Value) -> Value:
    """The input arrives as real numbers and the result takes its declared type, so nothing is left to do."""
    return x


@tflite_op("DENSIFY", operands="stored")
def densify(g: Builder, x: Value) -> Value:
    """Loading has done that."""
    return x


@tflite_op("CAST", operands="stored")
def cast(g: Builder, x: Value, *, types: Types) -> Value:
    """A float that is too large for an integer type saturates."""
    (dtype,) = types.dtypes
    assert dtype
    x = real(g, x) if x.dtype.kind == "c" and dtype.kind != "c" else x
    if not (x.dtype == FLOAT32 and is_integer(dtype)):
        return g.cast(x, dtype)
    low, high = extremes(dtype)
    return g.where(x < high, g.where(x <= low, low, g.cast(x, dtype)), high)


def _bits(x: Array, *, dtype: DType) -> Array:
    wide = x.ravel().view(dtype)
    return wide.reshape(_bits_shape(x.shape, x.dtype, dtype))


def _bits_shape(shape: tuple[int, ...], old: DType, new: DType) -> tuple[int, ...]:
    if old.itemsize > new.itemsize:
        return *shape, old.itemsize // new.itemsize
    if old.itemsize < new.itemsize:
        require(shape[-1:] == (new.itemsize // old.itemsize,), "the last axis of {} does not make one {}", shape, new)
        return shape[:-1]
    return shape


@tflite_op("BITCAST", operands="stored")
def bitcast(g: Builder, x: Value, *, types: Types) -> Value:
    """A wider element is a last axis of narrower ones."""
    (dtype,) = types.dtypes
    assert dtype
    return g.host(bound(_bits, dtype=dtype), [x], [(dtype, _bits_shape(x.shape, x.dtype, dtype))])[0]


@tflite_op("FAKE_QUANT")
def fake_quant(g: Builder, x: Value, *, min: float, max: float, num_bits: int, narrow_range: bool) -> Value:
    """Rounds to evenly spaced levels, moved so that one of them is 0."""
    require(min < max and 2 <= num_bits <= 16, "there are no {}-bit levels from {} to {}", num_bits, min, max)
    steps = (1 << num_bits) - 1 - narrow_range
    step = (max - min) / steps
    lowest = -float(np.clip(np.floor(0.5 - min / step), 0, steps)) * step
    return g.clip(g.map("floor", (x - lowest) / step + 0.5), 0, steps) * step + lowest


def _part(g: Builder, function: Callable[[Array], Array], z: Value) -> Value:
    return g.host(function, [z], [(np.zeros((), z.dtype).real.dtype, z.shape)])[0]


@tflite_op("REAL")
def real(g: Builder, z: Value) -> Value:
    return _part(g, np.real, z)


@tflite_op("IMAG")
def imag(g: Builder, z: Value) -> Value:
    return _part(g, np.imag, z)


@tflite_op("COMPLEX_ABS")
def complex_abs(g: Builder, z: Value) -> Value:
    return _part(g, np.abs, z)


def _bucket(x: Array, *, boundaries: tuple[float, ...]) -> Array:
    return np.searchsorted(boundaries, x, "right")


@tflite_op("BUCKETIZE")
def bucketize(g: Builder, x: Value, *, boundaries: tuple[float, ...] = ()) -> Value:
    require(list(boundaries) == sorted(boundaries), "boundaries {} are not in order", boundaries)
    return g.host(bound(_bucket, boundaries=boundaries), [x], [(INT32, x.shape)])[0]
