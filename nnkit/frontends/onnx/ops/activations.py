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
