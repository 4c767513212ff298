"""Activation functions."""

import functools
from collections.abc import Callable
from typing import Any

import ml_dtypes

from nnkit.frontends.onnx.attributes import check_choice
from nnkit.frontends.onnx.table import onnx_op
from nnkit.ir import Builder, Value
from nnkit.ir.builder import Operand
from nnkit.ir.dtypes import FLOAT64, accumulator, is_float
from nnkit.ir.primitive import broadcast_shapes, require


def rounded_once(function: Callable[..., Value]) -> Callable[..., Value]:
    """Has an op of several steps compute narrow floats in float32, and integers in float64."""

    @functools.wraps(function)
    def widened(g: Builder, x: Value, *others: Value, **attrs: Any) -> Value:
        dtype = accumulator(x.dtype) if is_float(x.dtype) else FLOAT64
        return g.cast(function(g, *[g.cast(value, dtype) for value in (x, *others)], **attrs), x.dtype)

    return widened


@onnx_op("Relu")
def relu(g: Builder, x: Value) -> Value:
    return g.clip(x, 0, None)


def _clipped(g: Builder, x: Value, low: Operand | None, high: Operand | None) -> Value:
    """A bound that is left out is the largest finite number, so no infinity passes."""
    most = float(ml_dtypes.finfo(x.dtype).max) if is_float(x.dtype) else None
    return g.clip(x, most and -most if low is None else low, most if high is None else high)


@onnx_op("Clip")
def clip_1(g: Builder, x: Value, *, min: float | None = None, max: float | None = None) -> Value:
    return _clipped(g, x, min, max)


@onnx_op("Clip", since=11)
def clip(g: Builder, x: Value, low: Value | None = None, high: Value | None = None) -> Value:
    require(all(bound.size == 1 for bound in (low, high) if bound), "bounds {} and {} must be scalars", low, high)
    return _clipped(g, x, low and g.reshape(low, ()), high and g.reshape(high, ()))


@onnx_op("LeakyRelu")
@rounded_once
def leaky_relu(g: Builder, x: Value, *, alpha: float = 0.01) -> Value:
    return g.where(x < 0, x * alpha, x)


@onnx_op("PRelu", since=7)
def prelu(g: Builder, x: Value, slope: Value) -> Value:
    require(broadcast_shapes(x.shape, slope.shape) == x.shape, "slope {} does not fit {}", slope, x)
    return g.where(x < 0, x * slope, x)


@onnx_op("PRelu")
def prelu_1(g: Builder, x: Value, slope: Value) -> Value:
    """A vector of slopes lay along the channels."""
    return prelu(g, x, g.reshape(slope, slope.shape + (1,) * (x.rank - 2)) if slope.rank == 1 else slope)


@onnx_op("ThresholdedRelu")
@rounded_once
def thresholded_relu(g: Builder, x: Value, *, alpha: float = 1) -> Value:
    return g.where(x > alpha, x, 0)


@onnx_op("Shrink")
@rounded_once
def shrink(g: Builder, x: Value, *, bias: float = 0, lambd: float = 0.5) -> Value:
    return g.where(x < -lambd, x + bias, g.where(x > lambd, x - bias, 0))


@onnx_op("Elu")
@rounded_once
def elu(g: Builder, x: Value, *, alpha: float = 1) -> Value:
    return g.where(x < 0, g.map("expm1", x) * alpha, x)


@onnx_op("Selu")
@rounded_once
def selu(g: Builder, x: Value, *, alpha: float = 1.6732631921768188, gamma: float = 1.0507010221481323) -> Value:
    return elu(g, x, alpha=alpha) * gamma


@onnx_op("Celu")
@rounded_once
def celu(g: Builder, x: Value, *, alpha: float = 1) -> Value:
    require(alpha != 0, "alpha must not be zero")
    return g.where(x < 0, g.map("expm1", x / alpha) * alpha, x)


@onnx_op("HardSigmoid")
@rounded_once
def hard_sigmoid(g: Builder, x: Value, *, alpha: float = 0.2, beta: float = 0.5) -> Value:
    return g.clip(alpha * x + beta, 0, 1)


@onnx_op("HardSwish")
@rounded_once
def hard_swish(g: Builder, x: Value) -> Value:
    return x * hard_sigmoid(g, x, alpha=1 / 6)


@onnx_op("Softsign")
@rounded_once
def softsign(g: Builder, x: Value) -> Value:
    return x / (g.map("abs", x) + 1)


@onnx_op("Softplus")
@rounded_once
def softplus(g: Builder, x: Value) -> Value:
    """log(1 + exp(x)), in a form that cannot overflow."""
    return relu(g, x) + g.map("log1p", g.map("exp", -g.map("abs", x)))


@onnx_op("Mish")
@rounded_once
def mish(g: Builder, x: Value) -> Value:
    """x * tanh(softplus(x)), with one exponential. From 20 on, the tanh is 1 even in float64."""
    power = g.map("exp", g.clip(x, None, 20))
    grown = power * (power + 2)
    return x * (grown / (grown + 2))


@onnx_op("Swish")
@rounded_once
def swish(g: Builder, x: Value, *, alpha: float = 1) -> Value:
    return x * g.map("sigmoid", x if alpha == 1 else x * alpha)


@onnx_op("Gelu")
@rounded_once
def gelu(g: Builder, x: Value, *, approximate: str = "none") -> Value:
    check_choice("approximation", approximate, ("none", "tanh"))
    if approximate == "tanh":  # (1 + tanh(u)) / 2 is sigmoid(2u), which does not cancel where u is negative
        return x * g.map("sigmoid", (x + 0.044715 * (x * x * x)) * (2 * 0.7978845608028654))
    return x * 0.5 * (g.map("erf", x * 0.7071067811865476) + 1)


def _gated(gate: Value, x: Value) -> Value:
    require(gate.shape == x.shape, "the gate has shape {}, but the value has shape {}", gate.shape, x.shape)
    return gate * x


@onnx_op("SwiGLU")
@rounded_once
def swiglu(g: Builder, gate: Value, x: Value, *, alpha: float = 1) -> Value:
    return _gated(swish(g, gate, alpha=alpha), x)


@onnx_op("GeGLU")
@rounded_once
def geglu(g: Builder, gate: Value, x: Value, *, approximate: str = "none") -> Value:
    return _gated(gelu(g, gate, approximate=approximate), x)
