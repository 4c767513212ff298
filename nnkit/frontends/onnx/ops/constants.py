"""Ops that make a tensor from attributes or from a shape."""

import math
from typing import Any

import numpy as np

from nnkit.frontends.onnx.attributes import dtype_of, sizes_in
from nnkit.frontends.onnx.table import onnx_op
from nnkit.frontends.source import Datum
from nnkit.ir import Array, Builder, DType, Value
from nnkit.ir.dtypes import BOOL, FLOAT32, INT64, STRING, accumulator, is_float
from nnkit.ir.limits import counting
from nnkit.ir.primitive import require, with_size

_CONSTANT_DTYPES = {
    "sparse_value": None,
    **dict.fromkeys(["value_float", "value_floats"], FLOAT32),
    **dict.fromkeys(["value_int", "value_ints"], INT64),
    **dict.fromkeys(["value_string", "value_strings"], STRING),
}


@onnx_op("Constant")
def constant(g: Builder, *, value: Array | None = None, **others: Any) -> Value:
    require(len(others) == (value is None), "it must have exactly one value attribute")
    if value is not None:
        return Value.of(value)
    ((kind, data),) = others.items()
    return g.constant(data, _CONSTANT_DTYPES[kind])


@onnx_op("Identity")
def identity(g: Builder, x: Datum) -> Datum:
    return x


@onnx_op("Shape")
def shape(g: Builder, x: Value, *, start: int = 0, end: int | None = None) -> Value:
    return Value.of(np.array(x.shape[start:end], INT64))


@onnx_op("Size")
def size(g: Builder, x: Value) -> Value:
    return g.constant(x.size, INT64)


@onnx_op("ConstantOfShape")
def constant_of_shape(g: Builder, shape: Value, *, value: Array | None = None) -> Value:
    fill = np.zeros((), FLOAT32) if value is None else value
    require(fill.size == 1, "value must have exactly one element, not {}", fill.size)
    return g.full(sizes_in(g, shape), fill.reshape(()), fill.dtype)


@onnx_op("Range")
def range_(g: Builder, start: Value, limit: Value, delta: Value, *, stash_type: int = 1) -> Value:
    if g.varies(start) and start.dtype.kind == "i" and start.size == limit.size == 1:
        span = g.item(g.cast(limit, INT64) - g.cast(start, INT64))
        return g.reshape(start, ()) + g.cast(
            range_(g, g.constant(0, INT64), g.constant(span, INT64), delta), start.dtype
        )
    first, last, step = g.item(start), g.item(limit), g.item(delta)
    require(step != 0, "delta must not be zero")
    if not is_float(start.dtype):
        return Value.of(counting(len(range(first, last, step)), start.dtype) * step + first)
    require(np.isfinite([first, last, step]).all(), "there is no range from {} to {} by {}", first, last, step)
    count = max(math.ceil((last - first) / step), 0)
    return Value.of((counting(count) * step + first).astype(accumulator(start.dtype)).astype(start.dtype))


@onnx_op("EyeLike")
def eye_like(g: Builder, x: Value, *, dtype: int | None = None, k: int = 0) -> Value:
    require(x.rank == 2, "{} is not a matrix", x)
    return g.cast(Value.of(np.eye(x.shape[0], x.shape[1], k, BOOL)), x.dtype if dtype is None else dtype_of(dtype))


def iota(size: int, axis: int, rank: int, dtype: DType = INT64) -> Value:
    """0, 1, 2, ... along one axis of a tensor whose other axes have size 1."""
    return Value.of(counting(size, dtype).reshape(with_size((1,) * rank, axis, size)))
