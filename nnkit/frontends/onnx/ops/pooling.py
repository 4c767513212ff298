"""Pooling and unpooling."""

import math
from typing import Any

import numpy as np

from nnkit.frontends.onnx.ops.searching import is_peak
from nnkit.frontends.onnx.sliding import Sliding, transposed
from nnkit.frontends.onnx.table import onnx_op
from nnkit.ir import Builder, Value
from nnkit.ir.dtypes import FLOAT32, INT64, accumulator
from nnkit.ir.limits import counting
from nnkit.ir.primitive import require, with_size


def _pool(g: Builder, kind: str, x: Value, sliding: Sliding) -> Value:
    """From channels first to channels last."""
    return g.pool(kind, g.move_axis(x, 1, -1), sliding.window, **sliding.keywords)


@onnx_op("MaxPool")
def max_pool(
    g: Builder, x: Value, *, outputs: tuple[str, ...] = (), ceil_mode: int = 0, storage_order: int = 0, **window: Any
) -> tuple[Value, ...]:
    sliding = Sliding.over(x.shape[2:], **window)
    sliding = sliding.rounded_up() if ceil_mode else sliding
    y = g.move_axis(_pool(g, "max", x, sliding), -1, 1)
    if not any(outputs[1:]):
        return (y,)
    chosen = _places_of_largest(g, x, y, sliding)
    area = math.prod(sliding.space)
    if storage_order:
        chosen = g.gather(Value.of(counting(area).reshape(sliding.space[::-1]).T.ravel()), chosen, 0)
    planes = counting(math.prod(x.shape[:2])).reshape(*x.shape[:2], *[1] * len(sliding.space))
    return y, chosen + Value.of(planes * area)


def _places_of_largest(g: Builder, x: Value, largest: Value, sliding: Sliding) -> Value:
    """In each window, the first place that has the largest element or a NaN, as an index into the flattened space."""
    places, area = sliding.flat_positions(), math.prod(sliding.space)
    if places.shape[-1] == 1:  # torch exports such a pooling to find where each plane starts
        return Value.of(places[..., 0])
    seen = g.gather(g.reshape(g.move_axis(x, 1, -1), (x.shape[0], area, x.shape[1])), Value.of(places), 1)
    found = is_peak(g, seen, g.reshape(g.move_axis(largest, 1, -1), with_size(seen.shape, seen.rank - 2, 1)))
    numbers = g.constant(np.where(places < 0, area, places)[..., None], FLOAT32 if area <= 2**24 else INT64)
    return g.move_axis(g.cast(g.reduce("min", g.where(found, numbers, area), [-2], keep=False), INT64), -1, 1)


@onnx_op("MaxUnpool")
def max_unpool(g: Builder, x: Value, indices: Value, output_shape: Value | None = None, **window: Any) -> Value:
    require(indices.shape == x.shape, "indices {} do not fit input {}", indices, x)
    inferred = (*x.shape[:2], *transposed(x.shape[2:], **window).space)
    shape = tuple(g.ints(output_shape)) if output_shape else inferred
    require(len(shape) == x.rank and min(shape) >= 0, "output_shape {} does not fit input {}", shape, x)
    flat = g.full([math.prod(shape)], 0, x.dtype), g.reshape(indices, [x.size]), g.reshape(x, [x.size])
    return g.reshape(g.emit("scatter", *flat, kind="set"), shape)


@onnx_op("AveragePool")
def average_pool(g: Builder, x: Value, *, ceil_mode: int = 0, count_include_pad: int = 0, **window: Any) -> Value:
    padded = Sliding.over(x.shape[2:], **window)
    sliding = padded.rounded_up() if ceil_mode else padded
    counts = sliding.coverage(padded.pads if count_include_pad else ((0, 0),) * len(padded.pads))
    total = _pool(g, "sum", g.cast(x, accumulator(x.dtype)), sliding)
    mean = total * g.constant(1 / np.maximum(counts, 1)[None, ..., None], total.dtype)
    return g.move_axis(g.cast(mean, x.dtype), -1, 1)


def _magnitude_power(g: Builder, x: Value, p: float) -> Value:
    require(p > 0, "p must be positive, not {}", p)
    x = g.cast(x, accumulator(x.dtype))
    return x * x if p == 2 else g.map("pow", g.map("abs", x), p)


@onnx_op("LpPool")
def lp_pool(g: Builder, x: Value, *, p: float = 2, ceil_mode: int = 0, **window: Any) -> Value:
    sliding = Sliding.over(x.shape[2:], **window)
    total = _pool(g, "sum", _magnitude_power(g, x, p), sliding.rounded_up() if ceil_mode else sliding)
    return g.move_axis(g.cast(g.map("pow", total, 1 / p), x.dtype), -1, 1)


@onnx_op("GlobalAveragePool")
def global_average_pool(g: Builder, x: Value) -> Value:
    return g.reduce("mean", x, range(2, x.rank))


@onnx_op("GlobalMaxPool")
def global_max_pool(g: Builder, x: Value) -> Value:
    return g.reduce("max", x, range(2, x.rank))


@onnx_op("GlobalLpPool")
def global_lp_pool(g: Builder, x: Value, *, p: float = 2) -> Value:
    return g.cast(g.map("pow", g.reduce("sum", _magnitude_power(g, x, p), range(2, x.rank)), 1 / p), x.dtype)
