"""Activation functions."""

from nnkit.frontends.onnx.table import onnx_op
from nnkit.ir import Builder, Value


@onnx_op("Relu")
def relu(g: Builder, x: Value) -> Value:
    return g.clip(x, 0, None)


@onnx_op("HardSigmoid")
def hard_sigmoid(g: Builder, x: Value, *, alpha: float = 0.2, beta: float = 0.5) -> Value:
    return g.clip(alpha * x + beta, 0, 1)


@onnx_op("HardSwish")
def hard_swish(g: Builder, x: Value) -> Value:
    return x * hard_sigmoid(g, x, alpha=1 / 6)


@onnx_op("Clip", since=11)
def clip(g: Builder, x: Value, low: Value | None = None, high: Value | None = None) -> Value:
    return g.clip(x, low, high)


@onnx_op("Gelu")
def gelu(g: Builder, x: Value, *, approximate: str = "none") -> Value:
    if approximate == "tanh":
        return x * 0.5 * (g.map("tanh", (x + 0.044715 * (x * x * x)) * 0.7978845608028654) + 1)
    return x * 0.5 * (g.map("erf", x * 0.7071067811865476) + 1)


@onnx_op("Softmax", since=13)
def softmax(g: Builder, x: Value, *, axis: int = -1) -> Value:
    return g.softmax(x, axis)


@onnx_op("Softmax")
def softmax_1(g: Builder, x: Value, *, axis: int = 1) -> Value:
    return g.reshape(g.softmax(g.reshape(x, (*x.shape[: g.axis(axis, x.rank)], -1)), -1), x.shape)
