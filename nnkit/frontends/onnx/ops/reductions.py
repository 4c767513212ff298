"""Ops that combine the elements along some axes."""

from collections.abc import Sequence

from nnkit.frontends.onnx.table import onnx_op
from nnkit.ir import Builder, Value


@onnx_op("ReduceMean")
def reduce_mean(
    g: Builder,
    x: Value,
    listed: Value | None = None,
    *,
    axes: Sequence[int] = (),
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> Value:
    axes = (g.ints(listed) if listed else axes) or (() if noop_with_empty_axes else range(x.rank))
    return g.reduce("mean", x, axes, keep=bool(keepdims))
