"""Ops that pick elements by index."""

from nnkit.frontends.onnx.table import onnx_op
from nnkit.ir import Builder, Value


@onnx_op("Gather")
def gather(g: Builder, x: Value, indices: Value, *, axis: int = 0) -> Value:
    return g.gather(x, indices, axis)
