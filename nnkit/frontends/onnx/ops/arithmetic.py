"""Elementwise maths, comparisons, logic and bit ops."""

import functools
from collections.abc import Callable

import numpy as np

from nnkit.frontends.onnx.attributes import check_choice
from nnkit.frontends.onnx.table import onnx_op
from nnkit.ir import Builder, Value
from nnkit.ir.dtypes import FLOAT64, accumulator, is_float

# Ops that are one scalar op, under another name.
# fmt: off
_UNARY = {
    "Abs": "abs", "Neg": "neg", "Sign": "sign", "Floor": "floor", "Ceil": "ceil", "Round": "round",
    "Sqrt": "sqrt", "Exp": "exp", "Log": "log", "Expm1": "expm1", "Log1p": "log1p", "Sigmoid": "sigmoid",
    "IsNaN": "isnan", "Not": "not", "BitwiseNot": "not",
    "Sin": "sin", "Cos": "cos", "Tan": "tan", "Asin": "asin", "Acos": "acos", "Atan": "atan",
    "Sinh": "sinh", "Cosh": "cosh", "Tanh": "tanh", "Asinh": "asinh", "Acosh": "acosh", "Atanh": "atanh",
}
_BINARY = {
    "Add": "add", "Sub": "sub", "Mul": "mul", "Div": "div", "Equal": "eq", "Less": "lt", "LessOrEqual": "le",
    "And": "and", "Or": "or", "Xor": "xor", "BitwiseAnd": "and", "BitwiseOr": "or", "BitwiseXor": "xor",
}
# fmt: on


def _unary(op: str) -> Callable[..., Value]:
    def function(g: Builder, x: Value) -> Value:
        return g.map(op, x)

    return function


def _binary(op: str) -> Callable[..., Value]:
    def function(g: Builder, a: Value, b: Value) -> Value:
        return g.map(op, a, b)

    return function


def _aligned(function: Callable[..., Value]) -> Callable[..., Value]:
    """Before opset 7, an attribute said where the second operand's axes start among the first's."""

    def legacy(g: Builder, a: Value, b: Value, *, broadcast: int = 0, axis: int | None = None) -> Value:
        if broadcast and axis is not None:
            b = g.reshape(b, b.shape + (1,) * (a.rank - g.axis(axis, a.rank) - b.rank))
        return function(g, a, b)

    return legacy


for _name, _op in _UNARY.items():
    onnx_op(_name)(_unary(_op))

for _name, _op in _BINARY.items():
    onnx_op(_name)(_aligned(_binary(_op)))
    onnx_op(_name, since=7)(_binary(_op))


@onnx_op("Greater", since=7)
def greater(g: Builder, a: Value, b: Value) -> Value:
    return a > b


@onnx_op("GreaterOrEqual")
def greater_or_equal(g: Builder, a: Value, b: Value) -> Value:
    return a >= b


@onnx_op("Pow", since=7)
def power(g: Builder, x: Value, y: Value) -> Value:
    """The exponent may have another dtype; the result has that of the base."""
    if is_float(x.dtype) and y.constant and y.size == 1 and y.rank <= x.rank and y.data.item() in (1, 2, 3):
        wide = g.cast(x, accumulator(x.dtype))
        return g.cast(functools.reduce(Value.__mul__, [wide] * int(y.data.item())), x.dtype)
    if x.dtype == y.dtype:
        return g.map("pow", x, y)
    if is_float(x.dtype) or is_float(y.dtype):
        exact = is_float(x.dtype) and is_float(y.dtype) and y.dtype != FLOAT64
        common = accumulator(x.dtype) if exact else FLOAT64
    else:
        common = np.dtype(np.int64)
    return g.cast(g.map("pow", g.cast(x, common), g.cast(y, common)), x.dtype)


onnx_op("Greater")(_aligned(greater))
onnx_op("Pow")(_aligned(power))


@onnx_op("Erf")
def erf(g: Builder, x: Value) -> Value:
    return g.map("erf", x) if is_float(x.dtype) else g.cast(g.map("erf", g.cast(x, FLOAT64)), x.dtype)


@onnx_op("Reciprocal")
def reciprocal(g: Builder, x: Value) -> Value:
    return 1 / x


@onnx_op("Mod")
def mod(g: Builder, a: Value, b: Value, *, fmod: int = 0) -> Value:
    return g.map("fmod" if fmod else "mod", a, b)


@onnx_op("BitShift")
def bit_shift(g: Builder, x: Value, y: Value, *, direction: str) -> Value:
    check_choice("direction", direction, ("LEFT", "RIGHT"))
    return g.map("shl" if direction == "LEFT" else "shr", x, y)


@onnx_op("IsInf")
def is_inf(g: Builder, x: Value, *, detect_negative: int = 1, detect_positive: int = 1) -> Value:
    if detect_negative and detect_positive:
        return g.map("isinf", x)
    if not detect_negative and not detect_positive:
        return g.full(x.shape, False, np.dtype(np.bool_))
    return g.map("eq", g.cast(x, accumulator(x.dtype)), np.inf if detect_positive else -np.inf)


@onnx_op("Where")
def where(g: Builder, condition: Value, a: Value, b: Value) -> Value:
    return g.where(condition, a, b)


@onnx_op("Max")
def maximum(g: Builder, *xs: Value) -> Value:
    return functools.reduce(functools.partial(g.map, "max"), xs)


@onnx_op("Min")
def minimum(g: Builder, *xs: Value) -> Value:
    return functools.reduce(functools.partial(g.map, "min"), xs)


def _wide_sum(g: Builder, xs: tuple[Value, ...]) -> Value:
    return functools.reduce(Value.__add__, [g.cast(x, accumulator(x.dtype)) for x in xs])


@onnx_op("Sum")
def total(g: Builder, *xs: Value) -> Value:
    return g.cast(_wide_sum(g, xs), xs[0].dtype)


@onnx_op("Mean")
def mean(g: Builder, *xs: Value) -> Value:
    return g.cast(_wide_sum(g, xs) / len(xs), xs[0].dtype)
